//! How many points a scan has on a square metre, and the voxel that suits it.

use glam::{DVec2, I64Vec2};
use rustc_hash::FxHashMap;

use crate::segment::grid::PHASE;

/// The side of the squares that points are counted in, in metres.
const SQUARE: f64 = 8.0;

/// The density at which a run's `voxel` and `crop` hold, in points a square metre.
const REFERENCE: f64 = 30.0;

/// The power of the density by which a voxel shrinks. A half would keep the points in a voxel, and so the cost of each, but
/// would make a sparse scan's voxels as large as houses.
const EXPONENT: f64 = 0.35;

/// The density of the sparsest scans that training makes, in points a square metre.
pub const SPARSEST: f64 = 0.25;

/// How a scan's points are spread in plan, in points a square metre.
#[derive(Clone, Copy)]
pub struct Density {
    /// The density around the median point.
    pub usual: f64,
    /// The density of the median square that has any point. It is far lower where a scanner stood on the ground.
    pub by_area: f64,
    /// The area of the squares that have any point, in m².
    pub area: f64,
}

impl Density {
    /// Measures the points at these `spots`, which are in metres and not negative.
    pub fn of(spots: impl Iterator<Item = DVec2>) -> Self {
        let mut squares = FxHashMap::<I64Vec2, u64>::default();
        spots.for_each(|spot| *squares.entry((spot / SQUARE + 1e-3 * PHASE).as_i64vec2()).or_default() += 1);
        let mut counts = Vec::from_iter(squares.into_values());
        counts.sort_unstable();
        let (total, mut sum) = (counts.iter().sum::<u64>(), 0);
        let usual = counts.iter().find(|&count| {
            sum += count;
            2 * sum >= total
        });
        let [usual, by_area] =
            [usual, counts.get(counts.len() / 2)].map(|count| *count.unwrap_or(&1) as f64 / SQUARE.powi(2));
        Self { usual, by_area, area: counts.len() as f64 * SQUARE.powi(2) }
    }

    /// Whether the scan covers a wide area evenly, as one from the air does.
    pub fn looks_airborne(&self) -> bool {
        self.area >= 9.0 * SQUARE.powi(2) && self.usual < 4.0 * self.by_area && self.usual < 1000.0
    }
}

/// The factor on a run's `voxel` for a scan of this `density`.
pub(super) fn voxel_factor(density: f64) -> f64 {
    (REFERENCE / density.max(0.5 * SPARSEST)).powf(EXPONENT)
}
