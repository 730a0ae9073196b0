//! Takes a turned and thinned square out of a training scan.

use glam::{DMat2, DVec2, DVec3, I64Vec2, Vec3Swizzles};
use rand::Rng;
use rand::seq::SliceRandom;

use super::density::Density;
use super::raster::Raster;
use crate::random::{Random, random};

/// The side of a bin in metres, and the most bins along a side of a scan.
const BIN: f64 = 8.0;
const MOST_BINS: f64 = 512.0;

/// A square of a scan.
pub(super) struct Window {
    pub centre: DVec3,
    /// The map from the scan's x and y, about the centre, to the square's.
    pub turn: DMat2,
    /// The square's side, in metres.
    pub side: f64,
    /// The share of the points that is taken.
    pub share: f64,
    /// Whether the scan goes on beyond its edges as its mirror image, so that even a small one fills the square.
    pub is_mirrored: bool,
}

/// A scan's points in bins, each in a random order, so that a thinned window costs only what it keeps.
pub struct Bins {
    bins: Raster<Vec<u32>>,
    /// The sides of a bin, in metres.
    sides: DVec2,
    /// The scan's usual number of points a square metre.
    pub(super) density: f64,
}

impl Bins {
    /// Sorts `positions` that start at the origin.
    pub fn new(positions: &[DVec3]) -> Self {
        let extent = positions.iter().fold(DVec2::splat(BIN), |most, position| most.max(position.xy()));
        let size = (extent / BIN).ceil().min(DVec2::splat(MOST_BINS)).as_uvec2();
        let (mut bins, sides) = (Raster::filled(size, Vec::new()), extent / size.as_dvec2());
        for (position, point) in positions.iter().zip(0..) {
            bins[(position.xy() / sides).as_uvec2().min(size - 1)].push(point);
        }
        let mut random = random(0, 0);
        bins.values.iter_mut().for_each(|bin| bin.shuffle(&mut random));
        Self { bins, sides, density: Density::of(positions.iter().map(|position| position.xy())).usual }
    }

    /// The points in a `window`, each with its position about the window's centre.
    pub(super) fn within(&self, positions: &[DVec3], window: &Window, random: &mut Random) -> Vec<(u32, DVec3)> {
        let (size, inverse) = (self.bins.size.as_i64vec2(), window.turn.inverse());
        let reach = (inverse.x_axis.abs() + inverse.y_axis.abs()) * window.side / 2.0;
        let [mut low, mut high] =
            [-reach, reach].map(|reach| ((window.centre.xy() + reach) / self.sides).floor().as_i64vec2());
        if !window.is_mirrored {
            (low, high) = (low.max(I64Vec2::ZERO), high.min(size - 1));
        }
        let mut found = Vec::new();
        for place in (low.y..=high.y).flat_map(|y| (low.x..=high.x).map(move |x| I64Vec2::new(x, y))) {
            let (copy, inside) = (place.div_euclid(size), place.rem_euclid(size));
            let is_flipped = (copy & 1).cmpeq(I64Vec2::ONE);
            let bin = &self.bins[I64Vec2::select(is_flipped, size - 1 - inside, inside).as_uvec2()];
            let start = ((copy + (copy & 1)) * size).as_dvec2() * self.sides - window.centre.xy();
            let sign = DVec2::select(is_flipped, DVec2::NEG_ONE, DVec2::ONE);
            let count = (bin.len() as f64 * window.share + random.random::<f64>()) as usize;
            let (before, after) = bin.split_at(random.random_range(0..=bin.len()));
            for &point in after.iter().chain(before).take(count) {
                let position = positions[point as usize];
                let spot = window.turn * (start + sign * position.xy());
                if spot.abs().max_element() <= window.side / 2.0 {
                    found.push((point, spot.extend(position.z - window.centre.z)));
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirrored_window_is_full_and_has_no_steps() {
        let positions =
            Vec::from_iter((0..1600).map(|at| DVec3::new((at % 40).into(), (at / 40).into(), (at % 40).into()) / 2.0));
        let window = Window { centre: DVec3::ZERO, turn: DMat2::IDENTITY, side: 70.0, share: 0.5, is_mirrored: true };
        let found = Bins::new(&positions).within(&positions, &window, &mut random(0, 0));
        assert!((9_500..10_700).contains(&found.len()), "{}", found.len());
        assert!(found.iter().all(|(_, point)| (point.z - (19.5 - (point.x.abs() - 19.5).abs())).abs() < 1e-9));
    }
}
