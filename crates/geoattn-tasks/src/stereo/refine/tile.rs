//! A pair at one size, and the tiles that it is matched in, so that memory does not grow with pixels times planes.

use std::ops::Range;

use glam::{DVec2, Vec3A};
use ndarray::{Array2, s};

use crate::stereo::stereogram::Sweep;
use crate::stereo::undistorted::centre;

/// The longest side of the part of a tile that is kept, in pixels.
const SIDE: usize = 160;

/// The pixels around that part over which the paths gather their costs before they enter it.
const MARGIN: usize = 16;

/// A pair at one size. Depth is counted in planes, from 0 at the far end of the sweep.
pub(super) struct Level {
    pub images: [Array2<Vec3A>; 2],
    pub sweep: Sweep,
    /// The plane at the near end of the sweep, which need not be whole.
    pub last: f32,
    /// The plane of each pixel of the first image, by the network or by the last size.
    pub guess: Array2<f32>,
}

impl Level {
    /// Where the second image shows the pixel in this row and column, at a `plane`. `None` outside that image.
    #[inline]
    pub fn landing(&self, pixel: (usize, usize), plane: f32) -> Option<DVec2> {
        let (rows, columns) = self.images[1].dim();
        let is_inside = |at: &DVec2| at.min_element() >= 0.0 && at.x < columns as f64 && at.y < rows as f64;
        self.sweep.at(centre(pixel), f64::from(plane) / f64::from(self.last)).filter(is_inside)
    }
}

/// A pixel's cheapest plane, interpolated, and its summed cost.
#[derive(Clone, Copy, Default)]
pub(super) struct Match {
    pub plane: f32,
    pub cost: i16,
}

/// A part of the first image with its margin, and the planes that are searched in it.
pub(super) struct Tile {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub planes: Range<usize>,
    /// The rows and the columns without the margin.
    kept: [Range<usize>; 2],
}

impl Tile {
    /// The tiles that cover a level. They search this `band` around their guesses, or else every plane.
    pub fn all(level: &Level, band: Option<f32>) -> Vec<Self> {
        let (height, width) = level.guess.dim();
        let cuts = |side: usize| {
            let count = side.div_ceil(SIDE);
            (0..count).map(move |at| at * side / count..(at + 1) * side / count)
        };
        let widened = |kept: &Range<usize>, side: usize| kept.start.saturating_sub(MARGIN)..side.min(kept.end + MARGIN);
        let tile = |kept: [Range<usize>; 2]| {
            let (rows, columns) = (widened(&kept[0], height), widened(&kept[1], width));
            let guesses = level.guess.slice(s![rows.clone(), columns.clone()]);
            let [low, high] = band.map_or([0.0, level.last], |band| {
                [guesses.fold(level.last, |a, &b| a.min(b)) - band, guesses.fold(0.0, |a, &b| b.max(a)) + band]
            });
            Self { rows, columns, planes: low.max(0.0) as usize..high.min(level.last).round() as usize + 1, kept }
        };
        cuts(height).flat_map(|rows| cuts(width).map(move |columns| [rows.clone(), columns])).map(tile).collect()
    }

    /// The numbers of rows and columns.
    pub fn dim(&self) -> (usize, usize) {
        (self.rows.len(), self.columns.len())
    }

    /// The row and the column in the image of one of the tile's pixels.
    pub fn in_image(&self, (row, column): (usize, usize)) -> (usize, usize) {
        (self.rows.start + row, self.columns.start + column)
    }

    /// Copies what was `found` in the tile, without its margin, to its place in the `whole`.
    pub fn paste(&self, found: &Array2<Match>, whole: &mut Array2<Match>) {
        let [rows, columns] = self.kept.clone();
        let inner = |kept: &Range<usize>, all: &Range<usize>| kept.start - all.start..kept.end - all.start;
        let kept = found.slice(s![inner(&rows, &self.rows), inner(&columns, &self.columns)]);
        whole.slice_mut(s![rows, columns]).assign(&kept);
    }
}

/// How unlike two colours are: the mean difference of their channels, in levels.
pub(super) fn difference(a: Vec3A, b: Vec3A) -> f32 {
    (a - b).abs().element_sum() / 3.0
}

/// The weight of a neighbour by its colour: 1 for the same, and a half where the two differ by `half`.
pub(super) fn likeness(a: Vec3A, b: Vec3A, half: f32) -> f32 {
    1.0 / (1.0 + (difference(a, b) / half).powi(2))
}
