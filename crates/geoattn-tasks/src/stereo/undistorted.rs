//! A view without its lens's distortion, in which epipolar lines are straight.

use std::ops::{Add, Mul};

use geoattn_data::Frame;
use glam::{DAffine3, DMat3, DVec2};
use ndarray::{Array2, Array3};

use crate::error::Result;
use crate::vision::{Viewpoint, level};

/// How far the pinhole's image may reach beyond the photograph's on each side, in its sides. Near the edge of a very wide
/// lens a pinhole would stretch without end.
const MARGIN: f64 = 0.5;

/// The steps along each side of the photograph at which its outline is traced.
const OUTLINE_STEPS: u8 = 32;

/// The photograph is resampled from this many times the working size, which keeps it sharp.
const OVERSAMPLING: usize = 2;

/// A camera, and a pinhole in its place whose image holds all that it sees.
#[derive(Clone, Copy)]
pub(super) struct Undistorted {
    real: Viewpoint,
    pub pinhole: Viewpoint,
}

impl Undistorted {
    /// The pinhole has the same focal lengths, and sides that are multiples of `stride`.
    pub fn new(real: Viewpoint, stride: usize) -> Result<Self> {
        if real.distortion == [0.0; 8] {
            return Ok(Self { real, pinhole: real });
        }
        let (rays, sides) = (real.rays()?, DVec2::from(real.size.map(|side| side as f64)));
        let shares = (0..=OUTLINE_STEPS).map(|step| f64::from(step) / f64::from(OUTLINE_STEPS));
        let grid = shares.clone().flat_map(|y| shares.clone().map(move |x| DVec2::new(x, y) * sides));
        let straightened =
            grid.filter_map(|pixel| rays(pixel.into()).ok()).map(|ray| (real.k * (ray / ray.z)).truncate());
        let low = straightened.clone().fold(sides / 2.0, DVec2::min).max(-MARGIN * sides).floor();
        let high = straightened.fold(sides / 2.0, DVec2::max).min((1.0 + MARGIN) * sides).ceil();
        let size = (high - low).to_array().map(|side| (side as usize).max(1).next_multiple_of(stride));
        Ok(Self {
            real,
            pinhole: Viewpoint { k: DMat3::from_translation(-low) * real.k, distortion: [0.0; 8], size, ..real },
        })
    }

    /// For each of the pinhole's pixels its place in the photograph, in shares of its sides and perhaps outside it.
    fn places(&self) -> Result<Array2<Option<DVec2>>> {
        let (camera, inverse) =
            (Viewpoint { pose: DAffine3::IDENTITY, ..self.real }.camera()?, self.pinhole.k.inverse());
        let ([width, height], sides) = (self.pinhole.size, DVec2::from(self.real.size.map(|side| side as f64)));
        Ok(Array2::from_shape_fn((height, width), |pixel| {
            camera.project((inverse * centre(pixel).extend(1.0)).into()).map(|seen| DVec2::from(seen) / sides)
        }))
    }

    /// The pinhole's image, as [`level`]s. Beyond the photograph it repeats that one's edge.
    pub fn image(&self, frame: &Frame) -> Result<Array3<f32>> {
        if self.real.distortion == [0.0; 8] {
            return Ok(self.real.image(frame)?.mapv(level));
        }
        let size = self.real.size.map(|side| OVERSAMPLING * side);
        let (photograph, places) = (Viewpoint { size, ..self.real }.image(frame)?, self.places()?);
        Ok(Array3::from_shape_fn((places.nrows(), places.ncols(), 3), |(row, column, channel)| {
            let Some(place) = places[(row, column)] else { return 0.0 };
            let pixel = place * DVec2::from(size.map(|side| side as f64));
            bilinear(pixel, size, |(row, column)| level(photograph[(row, column, channel)]))
        }))
    }

    /// The pinhole's depths, from the nearest of the photograph's at any size. They are 0 beyond it.
    pub fn depths(&self, depths: &Array2<f32>) -> Result<Array2<f32>> {
        let ((rows, columns), [width, height]) = (depths.dim(), self.real.size);
        if self.real.distortion == [0.0; 8] {
            let nearest = |at: usize, of: usize, among: usize| (2 * at + 1) * among / (2 * of);
            return Ok(Array2::from_shape_fn((height, width), |(row, column)| {
                depths[(nearest(row, height, rows), nearest(column, width, columns))]
            }));
        }
        let nearest =
            |place: DVec2| depths.get(((place.y * rows as f64) as usize, (place.x * columns as f64) as usize));
        Ok(self.places()?.mapv(|place| {
            place.filter(|place| place.min_element() >= 0.0).and_then(nearest).map_or(0.0, |&depth| depth)
        }))
    }
}

/// The centre of the pixel in this row and column.
pub(super) fn centre((row, column): (usize, usize)) -> DVec2 {
    DVec2::new(column as f64, row as f64) + 0.5
}

/// Interpolates between the four pixels around a place, or the nearest at the image's edge. `value` takes a row and a column.
#[inline]
pub(super) fn bilinear<T>(pixel: DVec2, size: [usize; 2], value: impl Fn((usize, usize)) -> T) -> T
where
    T: Add<Output = T> + Mul<f32, Output = T>,
{
    let around = |place: f64, side: usize| {
        let place = (place - 0.5).max(0.0).min(f64::from(side as u32) - 1.0);
        let first = place as u32;
        (first as usize, (first as usize + 1).min(side - 1), (place - f64::from(first)) as f32)
    };
    let ((left, right, across), (top, bottom, down)) = (around(pixel.x, size[0]), around(pixel.y, size[1]));
    let along = |row: usize| value((row, left)) * (1.0 - across) + value((row, right)) * across;
    along(top) * (1.0 - down) + along(bottom) * down
}
