//! What each pixel of a tile costs at each plane.
//!
//! The second image is warped onto the first by the plane, so the views need not be rectified. The two are compared by a
//! census transform, which records which neighbours are brighter and so ignores the exposure, and by their colours.

use glam::Vec3A;
use ndarray::{Array2, Array3, Axis};

use super::tile::{Level, Tile, difference, likeness};
use crate::stereo::undistorted::bilinear;

/// The pixels from the middle of the census's window to its edge.
const RADIUS: usize = 2;

/// The difference of brightness at which a neighbour counts as wholly brighter, in levels. Below it lies noise.
const CONTRAST: f32 = 0.025;

/// The difference of colour at which a neighbour counts half, as it may lie on another surface, in levels.
const LIKENESS: f32 = 0.3;

/// The cost of a census whose neighbours are all off by 1, from equal to brighter. Other costs are relative to it.
const CENSUS_COST: f32 = 100.0;

/// The cost of colours that differ by [`COLOUR_LIMIT`] levels or more.
const COLOUR_COST: f32 = 30.0;
const COLOUR_LIMIT: f32 = 0.2;

/// The cost of a plane that is [`GUESS_LIMIT`] planes or more from the guess. More helps on scenes like those that the network
/// has learned, and harms on others.
const GUESS_COST: f32 = 10.0;
const GUESS_LIMIT: f32 = 6.0;

/// Where a pixel lands outside the second image, it costs this share of its mean over the planes where it does not.
const UNSEEN_SHARE: f32 = 0.8;

/// The mark of such a plane, until that mean is known.
const UNSEEN: i16 = -1;

/// The census of each pixel of a tile in the first image.
struct Census {
    /// The [`sign`] of each neighbour, `[rows, neighbours, columns]`.
    signs: Array3<f32>,
    /// What each of those costs where it is off by 1.
    weights: Array3<f32>,
}

/// The row and column of each neighbour in a pixel's window.
fn neighbours() -> impl Iterator<Item = (usize, usize)> {
    ndarray::indices((2 * RADIUS + 1, 2 * RADIUS + 1)).into_iter().filter(|&place| place != (RADIUS, RADIUS))
}

/// From −1 for a neighbour that is clearly darker to 1 for one that is clearly brighter.
fn sign(neighbour: f32, middle: f32) -> f32 {
    (neighbour - middle).clamp(-1.0, 1.0)
}

/// The brightness in units of [`CONTRAST`].
fn brightness(colour: Vec3A) -> f32 {
    colour.element_sum() * (1.0 / (3.0 * CONTRAST))
}

impl Census {
    /// The census of a tile's `colours`, which have a border of [`RADIUS`].
    fn new(colours: &Array2<Vec3A>) -> Self {
        let places = Vec::from_iter(neighbours());
        let each = |of: fn(Vec3A, Vec3A) -> f32| {
            let shape = (colours.nrows() - 2 * RADIUS, places.len(), colours.ncols() - 2 * RADIUS);
            Array3::from_shape_fn(shape, |(row, at, column)| {
                of(colours[(row + places[at].0, column + places[at].1)], colours[(row + RADIUS, column + RADIUS)])
            })
        };
        let weights = each(|neighbour, middle| likeness(neighbour, middle, LIKENESS));
        let factors = CENSUS_COST / weights.sum_axis(Axis(1)).insert_axis(Axis(1));
        Self {
            signs: each(|neighbour, middle| sign(brightness(neighbour), brightness(middle))),
            weights: weights * factors,
        }
    }

    /// Adds the costs of one `row` of the tile to `sums`, from the `warped` image's brightness with its border.
    fn compare(&self, row: usize, warped: &[f32], sums: &mut [f32]) {
        let (columns, bordered) = (sums.len(), sums.len() + 2 * RADIUS);
        let line = |(down, across): (usize, usize)| &warped[(row + down) * bordered + across..][..columns];
        let [signs, weights] = [&self.signs, &self.weights]
            .map(|all| all.index_axis(Axis(0), row).to_slice().expect("a new array").chunks_exact(columns));
        for (place, (signs, weights)) in neighbours().zip(signs.zip(weights)) {
            let seen =
                line(place).iter().zip(line((RADIUS, RADIUS))).map(|(&neighbour, &middle)| sign(neighbour, middle));
            for ((sum, seen), (own, weight)) in sums.iter_mut().zip(seen).zip(signs.iter().zip(weights)) {
                *sum += weight * (seen - own).abs();
            }
        }
    }
}

/// Gives a pixel's [`UNSEEN`] planes a cost, and adds that of straying from the `guess`, which counts from its first plane.
fn complete(costs: &mut [i16], guess: f32) {
    let seen = costs.iter().filter(|&&cost| cost != UNSEEN).map(|&cost| f32::from(cost));
    let unseen = (UNSEEN_SHARE * seen.clone().sum::<f32>() / seen.count().max(1) as f32) as i16;
    for (cost, plane) in costs.iter_mut().zip(0_u16..) {
        let stray = GUESS_COST * ((f32::from(plane) - guess).abs() / GUESS_LIMIT).min(1.0);
        *cost = if *cost == UNSEEN { unseen } else { *cost } + (stray + 0.5) as i16;
    }
}

/// The costs of a tile, `[rows, columns, planes]`.
pub(super) fn of(level: &Level, tile: &Tile) -> Array3<i16> {
    let ((rows, columns), [first, second]) = (tile.dim(), &level.images);
    let pixels = Array2::from_shape_fn((rows + 2 * RADIUS, columns + 2 * RADIUS), |place| {
        let (row, column) = tile.in_image(place);
        (row.saturating_sub(RADIUS).min(first.nrows() - 1), column.saturating_sub(RADIUS).min(first.ncols() - 1))
    });
    let (own, mut costs) = (pixels.mapv(|pixel| first[pixel]), Array3::zeros((rows, columns, tile.planes.len())));
    let (census, mut sums) = (Census::new(&own), vec![0.0; columns]);
    let sample = |at| bilinear(at, [second.ncols(), second.nrows()], |pixel| second[pixel]);
    for (at, plane) in tile.planes.clone().map(|plane| plane as f32).enumerate() {
        let warped = pixels.mapv(|pixel| level.landing(pixel, plane).map(sample));
        let grey = Vec::from_iter(warped.iter().map(|colour| colour.map_or(0.0, brightness)));
        for row in 0..rows {
            sums.fill(0.0);
            census.compare(row, &grey, &mut sums);
            for (column, sum) in sums.iter().enumerate() {
                let middle = (row + RADIUS, column + RADIUS);
                let seen = |colour| sum + COLOUR_COST * (difference(own[middle], colour) / COLOUR_LIMIT).min(1.0);
                costs[(row, column, at)] = warped[middle].map_or(UNSEEN, |colour| (seen(colour) + 0.5) as i16);
            }
        }
    }
    for (pixel, mut costs) in ndarray::indices(tile.dim()).into_iter().zip(costs.rows_mut()) {
        complete(
            costs.as_slice_mut().expect("a new array"),
            level.guess[tile.in_image(pixel)] - tile.planes.start as f32,
        );
    }
    costs
}
