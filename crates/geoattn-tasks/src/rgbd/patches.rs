//! An image's patches as points in the camera's space.

use geoattn_data::DepthFrame;
use glam::{DAffine3, DMat3, UVec3, Vec3};
use ndarray::{Array1, Array2, Array3, s};
use rand::Rng;

use crate::config::Config;
use crate::error::Result;
use crate::points::{Sample, likeliest};
use crate::random::Random;
use crate::vision::Viewpoint;

/// The side of a patch, and of the finest cell, in pixels.
pub(super) const PATCH: usize = 4;
pub(super) const CELL: usize = 2 * PATCH;

/// The number of a patch's features: each pixel's colour, relief and whether it has a depth, and then the patch's
/// position.
pub(super) const FEATURES: usize = 5 * PATCH * PATCH + 3;

/// The frame at about this `width`, in whole patches. Colour is averaged. Depths and labels are picked, lest they blur
/// across edges.
pub(super) fn resized(frame: &DepthFrame, width: usize) -> DepthFrame {
    let (rows, columns) = frame.depth.dim();
    let whole = |side: f64| (side / PATCH as f64).round().clamp(1.0, width as f64) as usize * PATCH;
    let (height, width) = (whole(width as f64 * rows as f64 / columns as f64), whole(width as f64));
    let middle = |(y, x): (usize, usize)| ((2 * y + 1) * rows / (2 * height), (2 * x + 1) * columns / (2 * width));
    let span = |at: usize, old: usize, new: usize| at * old / new..((at + 1) * old / new).max(at * old / new + 1);
    let mut small = frame.clone();
    if (height, width) != (rows, columns) {
        small.color = Array3::from_shape_fn((height, width, 3), |(y, x, channel)| {
            let area = frame.color.slice(s![span(y, rows, height), span(x, columns, width), channel]);
            (area.fold(0, |sum, &value| sum + usize::from(value)) / area.len()) as u8
        });
        small.depth = Array2::from_shape_fn((height, width), |pixel| frame.depth[middle(pixel)]);
        small.labels =
            frame.labels.as_ref().map(|labels| Array2::from_shape_fn((height, width), |pixel| labels[middle(pixel)]));
        let ([fx, fy, cx, cy], across, down) =
            (frame.intrinsics, width as f64 / columns as f64, height as f64 / rows as f64);
        small.intrinsics = [fx * across, fy * down, (cx + 0.5) * across - 0.5, (cy + 0.5) * down - 0.5];
    }
    small
}

/// The two of `coarse` entries between which entry `at` of `fine` ones lies, with their weights. Both span one length.
fn taps(at: usize, fine: usize, coarse: usize) -> [(usize, f32); 2] {
    let place = ((at as f32 + 0.5) * coarse as f32 / fine as f32 - 0.5).clamp(0.0, coarse as f32 - 1.0);
    [(place as usize, 1.0 - place.fract()), ((place as usize + 1).min(coarse - 1), place.fract())]
}

/// Each pixel's likeliest class, from probabilities at a smaller size that come patch after patch. They are interpolated,
/// so that borders have no steps.
pub(super) fn enlarged(probabilities: &Array2<f32>, small: (usize, usize), size: (usize, usize)) -> Array2<u16> {
    let mut mixed = Array1::zeros(probabilities.ncols());
    Array2::from_shape_fn(size, |(row, column)| {
        mixed.fill(0.0);
        for (y, down) in taps(row, size.0, small.0) {
            for (x, across) in taps(column, size.1, small.1).into_iter().filter(|tap| tap.1 * down > 0.0) {
                let patch = y / PATCH * (small.1 / PATCH) + x / PATCH;
                mixed.scaled_add(down * across, &probabilities.row((patch * PATCH + y % PATCH) * PATCH + x % PATCH));
            }
        }
        likeliest(mixed.view())
    })
}

/// A patch without any depth takes the farthest of its nearest neighbours', since what casts a sensor's shadow is in front.
fn fill(depths: &mut Array2<f32>, fallback: f32) {
    if depths.iter().all(|&depth| depth == 0.0) {
        depths.fill(fallback);
    }
    while depths.iter().any(|&depth| depth == 0.0) {
        let before = depths.clone();
        for ((y, x), depth) in depths.indexed_iter_mut().filter(|(_, depth)| **depth == 0.0) {
            let around = [(y.wrapping_sub(1), x), (y + 1, x), (y, x.wrapping_sub(1)), (y, x + 1)];
            *depth = around.iter().filter_map(|&at| before.get(at)).fold(0.0, |most, &other| other.max(most));
        }
    }
}

/// Takes the depth from a few rectangles, some over an edge, as glass and a sensor's blind margins do.
pub(super) fn with_holes(mut frame: DepthFrame, random: &mut Random) -> DepthFrame {
    for _ in 0..random.random_range(0..5) {
        let is_tall: bool = random.random();
        let [rows, columns] =
            [(frame.depth.nrows(), is_tall), (frame.depth.ncols(), !is_tall)].map(|(side, is_long)| {
                let (middle, half) =
                    (random.random_range(0..side), random.random_range(0..=side / if is_long { 2 } else { 12 }));
                middle.saturating_sub(half)..side.min(middle + half)
            });
        frame.depth.slice_mut(s![rows, columns]).fill(0.0);
    }
    frame
}

/// The point at a depth of 1 that each place in the image sees, with pixels' centres at whole numbers.
fn rays(frame: &DepthFrame) -> Result<impl Fn([f32; 2]) -> Result<Vec3> + use<>> {
    let ([fx, fy, cx, cy], (height, width)) = (frame.intrinsics, frame.depth.dim());
    let k = DMat3::from_cols_array(&[fx, 0.0, 0.0, 0.0, fy, 0.0, cx, cy, 1.0]);
    let viewpoint = Viewpoint {
        k,
        pose: DAffine3::IDENTITY,
        lens: geoattn::Lens::Pinhole,
        distortion: frame.distortion,
        size: [width, height],
    };
    let lens = (frame.distortion != [0.0; 8]).then(|| viewpoint.camera()).transpose()?;
    Ok(move |[x, y]: [f32; 2]| match &lens {
        Some(camera) => Ok(camera.lift([x.into(), y.into()], 1.0)?.map(|x| x as f32).into()),
        None => Ok(Vec3::new((x - cx as f32) / fx as f32, (y - cy as f32) / fy as f32, 1.0)),
    })
}

pub(super) struct Patches {
    pub width: usize,
    /// The width of a finest cell at the training data's median depth, and that depth, in metres.
    cell: f32,
    depth: f32,
}

impl Patches {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            width: Config::recorded(config.settings.image_width, "image_width")?,
            cell: Config::recorded(config.found.spacing, "spacing")? as f32 * (CELL / PATCH) as f32,
            depth: Config::recorded(config.found.depth, "depth")? as f32,
        })
    }

    /// The patches of a [`resized`] frame as points, row by row. `random` shifts the patches, mirrors the frame, and
    /// changes its colours and its scale.
    pub fn sample(
        &self,
        frame: &DepthFrame,
        random: Option<&mut Random>,
        target: &dyn Fn(i64) -> Option<u16>,
    ) -> Result<Sample> {
        let ((height, width), fx, rays) = (frame.depth.dim(), frame.intrinsics[0] as f32, rays(frame)?);
        let (mut shape, mut corner, mut phase) = ([height / PATCH, width / PATCH], [0; 2], [0; 2]);
        let (mut is_mirrored, mut gains, mut scale) = (false, [1.0; 3], 1.0);
        if let Some(random) = random {
            corner = shape.map(|patches| if patches > 1 { random.random_range(0..=PATCH) } else { 0 });
            (shape, phase) = (shape.map(|patches| patches.max(2) - 1), [(); 2].map(|()| random.random_range(0..8)));
            let brightness = random.random_range(0.7..1.3);
            gains = [(); 3].map(|()| brightness * random.random_range(0.85..1.15));
            (is_mirrored, scale) = (random.random(), random.random_range(0.92..1.08));
        }
        let pixels = |(row, column): (usize, usize)| {
            std::array::from_fn::<_, { PATCH * PATCH }, _>(|at| {
                let x = corner[1] + column * PATCH + at % PATCH;
                (corner[0] + row * PATCH + at / PATCH, if is_mirrored { width - 1 - x } else { x })
            })
        };
        let mut depths = Array2::from_shape_fn(shape, |patch| {
            let mut sorted = pixels(patch).map(|pixel| frame.depth[pixel]);
            sorted.sort_unstable_by(f32::total_cmp);
            sorted[(sorted.partition_point(|&depth| depth == 0.0) + sorted.len() - 1).div_ceil(2).min(sorted.len() - 1)]
        });
        fill(&mut depths, self.depth);

        let (mut positions, mut cells, mut features, mut targets) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (patch, &depth) in depths.indexed_iter() {
            let (places, side) = (pixels(patch), if is_mirrored { -1.0 } else { 1.0 });
            for (y, x) in places {
                features.extend([0, 1, 2].map(|at| f32::from(frame.color[(y, x, at)]) * gains[at] / 128.0 - 1.0));
                // In widths of a patch, so that a slope looks the same from any distance.
                let relief = (frame.depth[(y, x)] / depth - 1.0) * fx / PATCH as f32;
                features.extend(if frame.depth[(y, x)] > 0.0 {
                    [4.0 * relief / (1.0 + relief.abs()), 0.0]
                } else {
                    [0.0, 1.0]
                });
                targets.push(frame.labels.as_ref().and_then(|labels| target(labels[(y, x)].into())));
            }
            let [(top, left), .., (bottom, right)] = places;
            let ray = Vec3::new(side, 1.0, 1.0) * rays([left + right, top + bottom].map(|sum| sum as f32 / 2.0))?;
            let position = ray * depth * scale;
            features.extend((4.0 * (position / self.depth - Vec3::Z)).to_array().map(|x| x.clamp(-12.0, 12.0)));
            positions.push(position / self.cell);
            cells.push(UVec3::new((patch.1 + phase[1]) as u32, (patch.0 + phase[0]) as u32, 0) / (CELL / PATCH) as u32);
        }
        let features = Array2::from_shape_vec((cells.len(), FEATURES), features).expect("a row for each patch");
        Ok(Sample { positions, cells, features, targets, cell_size: 1.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_stands_at_its_depth_whatever_the_size_and_the_holes() {
        let mut frame = geoattn_data::random_frame(0);
        (frame.intrinsics, frame.depth) = ([100.0, 100.0, 79.5, 59.5], Array2::from_elem((120, 160), 2.0));
        frame.depth.slice_mut(s![..30, ..50]).fill(0.0);
        let sample =
            Patches { width: 40, cell: 0.5, depth: 9.0 }.sample(&resized(&frame, 40), None, &|_| None).unwrap();
        // The first patch covers 16 of 160 columns and 15 of 120 rows, and lies in the hole.
        assert!(sample.positions[0].abs_diff_eq(Vec3::new(-0.72, -0.525, 1.0) * 4.0, 1e-5), "{}", sample.positions[0]);
        assert_eq!([sample.features[(0, 4)], sample.features[(79, 4)]], [1.0, 0.0]);
    }

    #[test]
    fn a_patch_lies_on_the_ray_that_its_lens_brings() {
        let mut frame = geoattn_data::random_frame(0);
        (frame.intrinsics, frame.depth) = ([100.0, 100.0, 79.5, 59.5], Array2::from_elem((120, 160), 1.0));
        frame.distortion[0] = 0.2;
        let sample = Patches { width: 40, cell: 1.0, depth: 9.0 }.sample(&resized(&frame, 40), None, &|_| None);
        let ideal = sample.unwrap().positions[0].truncate();
        assert!((ideal * (1.0 + 0.2 * ideal.length_squared())).abs_diff_eq([-0.72, -0.525].into(), 1e-5), "{ideal}");
    }
}
