//! The square images of the benchmarks: the middle of a photograph, perhaps under another focal length.

use std::sync::Arc;

use geoattn_data::Frame;
use glam::{DMat3, DVec2};
use ndarray::Array3;

use super::example::Example;
use crate::error::{Result, unsuitable};
use crate::vision::Viewpoint;

/// The most that an image is shrunk by bilinear samples alone, as the benchmarks shrink theirs. More would skip pixels.
const MOST_SHRINKING: usize = 2;

/// A square that is cut from a scaled image.
struct Square {
    scale: f64,
    /// The square's first corner, in pixels of the scaled image.
    corner: DVec2,
    side: usize,
}

impl Square {
    /// The largest square in the middle of an image of this `size`, scaled to this `side`.
    fn within(size: [usize; 2], side: usize) -> Self {
        let size = DVec2::from(size.map(|length| length as f64));
        let scale = side as f64 / size.min_element();
        Self { scale, corner: (scale * size - side as f64) / 2.0, side }
    }

    /// The middle of a square image with this `side`, once that is scaled by about `zoom` to whole pixels.
    fn zoomed(side: usize, zoom: f64) -> Self {
        let scaled = (side as f64 * zoom).round().max(1.0);
        Self { scale: scaled / side as f64, corner: DVec2::splat(((scaled - side as f64) / 2.0).trunc()), side }
    }

    fn viewpoint(&self, whole: Viewpoint) -> Viewpoint {
        let map = DMat3::from_scale_angle_translation(DVec2::splat(self.scale), 0.0, -self.corner);
        Viewpoint { k: map * whole.k, size: [self.side; 2], ..whole }
    }

    /// The square's pixels. Those outside the `whole` image are black.
    fn image(&self, whole: &Array3<u8>) -> Array3<u8> {
        let taps = |corner: f64, length: usize| {
            let one = |at: usize| {
                let place =
                    Some((at as f64 + 0.5 + corner) / self.scale).filter(|x| (0.0..length as f64).contains(x))?;
                let place = (place - 0.5).clamp(0.0, length as f64 - 1.0);
                Some((place as usize, (place as usize + 1).min(length - 1), place.fract() as f32))
            };
            Vec::from_iter((0..self.side).map(one))
        };
        let (rows, columns) = (taps(self.corner.y, whole.dim().0), taps(self.corner.x, whole.dim().1));
        Array3::from_shape_fn((self.side, self.side, 3), |(row, column, channel)| {
            let Some(((top, bottom, down), (left, right, across))) = rows[row].zip(columns[column]) else { return 0 };
            let level = |row, column| f32::from(whole[(row, column, channel)]);
            let [upper, lower] =
                [top, bottom].map(|row| (1.0 - across) * level(row, left) + across * level(row, right));
            ((1.0 - down) * upper + down * lower).round() as u8
        })
    }
}

/// The size at which a frame's photograph is read for a square with this `side`.
fn source_size(frame: &Frame, side: usize) -> [usize; 2] {
    let size = frame.size.unwrap_or([side; 2]);
    let (shorter, most) = (size[0].min(size[1]), MOST_SHRINKING * side);
    if shorter > most { size.map(|length| (length * most).div_ceil(shorter)) } else { size }
}

/// The camera of the square in the middle of a frame.
pub(super) fn square_viewpoint(frame: &Frame, side: usize) -> Result<Viewpoint> {
    let size = source_size(frame, side);
    Ok(Square::within(size, side).viewpoint(Viewpoint::new(frame, size)?))
}

/// The square in the middle of a frame's image. Transparency is dropped, as the benchmarks drop it.
pub(super) fn square_image(frame: &Frame, side: usize) -> Result<Array3<u8>> {
    frame.check_image()?;
    let size = source_size(frame, side);
    let whole = frame.stored_colors(size)?.ok_or_else(|| unsuitable!("view {:?} has no image", frame.name))?;
    Ok(Square::within(size, side).image(&whole))
}

impl Example {
    /// Multiplies the focal length of each of the example's square views by about its factor in `zooms`.
    pub(super) fn zoom(&mut self, zooms: impl IntoIterator<Item = f64>) {
        let views = self.viewpoints.iter_mut().zip(&mut self.images).zip(zooms);
        for ((viewpoint, image), zoom) in views.filter(|&(_, zoom)| zoom != 1.0) {
            let square = Square::zoomed(viewpoint.size[0], zoom);
            (*viewpoint, *image) = (square.viewpoint(*viewpoint), Arc::new(square.image(image)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_square_shows_each_place_where_its_camera_says() {
        let frame = &geoattn_data::random_rig(0, 1.0).frames[0];
        let whole = Viewpoint::new(frame, [60, 40]).unwrap();
        let ramps = Array3::from_shape_fn((40, 60, 3), |(row, column, channel)| 4 * [column, row, 50][channel] as u8);
        let first = Square::within([60, 40], 25);
        for (zoom, shown) in [(1.0, 625), (1.5, 625), (0.57, 196)] {
            let second = Square::zoomed(25, zoom);
            let (image, k) = (second.image(&first.image(&ramps)), second.viewpoint(first.viewpoint(whole)).k);
            let pixels =
                Vec::from_iter(ndarray::indices((25, 25)).into_iter().filter(|&(y, x)| image[(y, x, 2)] == 200));
            assert_eq!(pixels.len(), shown);
            for (y, x) in pixels {
                let place = whole.k * k.inverse() * glam::DVec3::new(x as f64 + 0.5, y as f64 + 0.5, 1.0);
                let seen = DVec2::new(image[(y, x, 0)].into(), image[(y, x, 1)].into()) / 4.0 + 0.5;
                assert!(seen.abs_diff_eq(place.truncate(), 0.25), "{zoom}: {seen}; expected {place}");
            }
        }
    }
}
