//! Points drawn as discs that hide one another. What is visible is found once, and can be coloured many times.

use glam::DVec3;
use rayon::prelude::*;

use super::{Canvas, Color, Frame, WHITE, Window};

/// The number of samples along each side of a pixel. They give the anti-aliasing.
const SAMPLES: usize = 3;
const EMPTY: u32 = u32::MAX;
/// A disc's radius in pixels: large enough to show its colour, and small enough to read as a point.
const RADII: [f64; 2] = [0.8, 7.0];
/// The most light that creases and edges take away. Without them, a heat map of one colour would have no shape.
const SHADE: f32 = 0.5;

pub struct Splats {
    /// The width of the picture, in samples.
    columns: usize,
    /// The nearest point at each sample.
    nearest: Vec<u32>,
    /// The brightness of each pixel, from 0 to 1.
    light: Vec<f32>,
}

impl Splats {
    /// `points` are projected, with depth towards the viewer. Those that fail `shown` are left out. `radius` is in the
    /// cloud's units, and `size` in pixels.
    pub fn new(points: &[DVec3], shown: impl Fn(DVec3) -> bool, window: Window, radius: f64, size: [f64; 2]) -> Self {
        let [columns, rows] = size.map(|pixels| pixels as usize * SAMPLES);
        let samples_a_unit = columns as f64 / (2.0 * window.reach[0]);
        let radius = (radius * samples_a_unit).max(RADII[0] * SAMPLES as f64).min(RADII[1] * SAMPLES as f64);
        let (mut nearest, mut depths) = (vec![EMPTY; columns * rows], vec![f32::NEG_INFINITY; columns * rows]);
        let covered = |centre: f64, reach: f64, end: usize| {
            (centre - reach).round() as usize..end.min((centre + reach).round() as usize)
        };
        for (number, &point) in points.iter().enumerate().filter(|(_, point)| window.holds(**point) && shown(**point)) {
            let [across, down] = window.fractions([point[0], point[1]]);
            let (x, y, depth) = (across * columns as f64, down * rows as f64, (point[2] * samples_a_unit) as f32);
            for row in covered(y, radius, rows) {
                let chord = (radius.powi(2) - (row as f64 + 0.5 - y).powi(2)).max(0.0).sqrt();
                for sample in covered(x, chord, columns).map(|column| row * columns + column) {
                    if depth > depths[sample] {
                        (depths[sample], nearest[sample]) = (depth, number as u32);
                    }
                }
            }
        }
        Self { columns, nearest, light: light(&depths, columns, radius as f32) }
    }

    /// Draws the visible points. `colors` has an entry for each point.
    pub fn paint(&self, canvas: &mut Canvas, frame: Frame, colors: &[Color]) {
        for y in 0..self.nearest.len() / self.columns / SAMPLES {
            for x in 0..self.columns / SAMPLES {
                let (mut sum, light) = ([0.0; 3], self.light[y * self.columns / SAMPLES + x]);
                for part in 0..SAMPLES * SAMPLES {
                    let sample = (y * SAMPLES + part / SAMPLES) * self.columns + x * SAMPLES + part % SAMPLES;
                    let lit = |color: &Color| color.map(|channel| f32::from(channel) * light);
                    let color = colors.get(self.nearest[sample] as usize).map_or(WHITE.map(f32::from), lit);
                    sum = [0, 1, 2].map(|channel| sum[channel] + color[channel]);
                }
                let color = sum.map(|sum| (sum / (SAMPLES * SAMPLES) as f32).round() as u8);
                canvas.blend([frame.left as i32 + x as i32, frame.top as i32 + y as i32], color, 1.0);
            }
        }
    }
}

/// Ambient occlusion: darkens a pixel that lies behind the midpoint of two on opposite sides of it, which no pixel of a
/// plane does. `depths` and the discs' `radius` are in samples.
fn light(depths: &[f32], columns: usize, radius: f32) -> Vec<f32> {
    const STEPS: [isize; 3] = [1, 2, 4];
    const DIRECTIONS: [[isize; 2]; 4] = [[7, 0], [5, 5], [0, 7], [-5, 5]];
    let lit = |pixel: usize| {
        let width = columns / SAMPLES;
        let [x, y] = [pixel % width, pixel / width].map(|at| at * SAMPLES + SAMPLES / 2);
        let depth = |right: isize, down: isize| {
            let column = x.checked_add_signed(right).filter(|&column| column < columns)?;
            depths.get(y.checked_add_signed(down)? * columns + column).copied().filter(|depth| depth.is_finite())
        };
        let hidden = |step: isize, [right, down]: [isize; 2]| {
            let middle = depth(step * right, step * down)?.midpoint(depth(-step * right, -step * down)?);
            // The discs of one slanted surface make steps of about their own size.
            let rise = (middle - depth(0, 0)? - 1.5 * radius).max(0.0);
            Some(rise / (rise + 8.0 * step as f32))
        };
        let hidden: f32 = STEPS.iter().flat_map(|&step| DIRECTIONS.map(|way| hidden(step, way))).flatten().sum();
        1.0 - SHADE * hidden / (STEPS.len() * DIRECTIONS.len()) as f32
    };
    (0..depths.len() / (SAMPLES * SAMPLES)).into_par_iter().map(lit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearer_point_hides_the_farther_in_either_order() {
        let window = Window { centre: [0.0; 2], reach: [1.0; 2] };
        for (depths, nearer) in [([1.0, 2.0], 1), ([2.0, 1.0], 0)] {
            let splats = Splats::new(&depths.map(|depth| depth * DVec3::Z), |_| true, window, 0.2, [20.0; 2]);
            let mut visible: Vec<_> = splats.nearest.into_iter().filter(|&point| point != EMPTY).collect();
            visible.dedup();
            assert_eq!(visible, [nearer]);
        }
    }
}
