//! Heights above the lowest surface nearby, which do not depend on where the cloud is.
//!
//! That surface is a morphological opening of the cells' lowest points: it follows slopes, and passes under whatever is
//! narrower than three cells.

use glam::{DVec2, DVec3, I64Vec2, Vec3Swizzles};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::grid::PHASE;

/// The cells' sides, in voxels.
const CELLS: [f64; 4] = [1.0, 3.0, 9.0, 27.0];

pub(super) const FEATURES: usize = CELLS.len() + 1;

type Surface = FxHashMap<I64Vec2, f64>;

fn spread(surface: &Surface, pick: fn(f64, f64) -> f64) -> Surface {
    let around = |cell: I64Vec2| {
        (0..9).filter_map(move |at| surface.get(&cell.wrapping_add(I64Vec2::new(at % 3 - 1, at / 3 - 1))))
    };
    surface.iter().map(|(&cell, &z)| (cell, around(cell).copied().fold(z, pick))).collect()
}

/// Each point's height features. Each `variant` lays the cells out in another way, so that training cannot learn their
/// edges.
pub(super) fn heights(points: &[DVec3], voxel: f64, variant: usize) -> Vec<[f32; FEATURES]> {
    let turn = DVec2::from_angle(variant as f64 * 0.6);
    let above = |side: &f64| {
        let cell = |point: &DVec3| (turn.rotate(point.xy()) / (side * voxel) + PHASE).floor().as_i64vec2();
        let mut lowest = Surface::default();
        for point in points {
            lowest.entry(cell(point)).and_modify(|z| *z = point.z.min(*z)).or_insert(point.z);
        }
        let opened = spread(&spread(&lowest, f64::min), f64::max);
        points.iter().map(|point| ((point.z - opened[&cell(point)]) / voxel) as f32).collect::<Vec<_>>()
    };
    let all: Vec<_> = CELLS.par_iter().map(above).collect();
    // A few centimetres matter near the ground, and only the last keeps a roof's slope.
    let feature = |point: usize, at: usize| match all.get(at) {
        Some(above) => 0.6 * (1.0 + 6.0 * above[point]).ln() - 1.0,
        None => (all[CELLS.len() - 1][point] / 12.0).min(8.0) - 1.0,
    };
    (0..points.len()).into_par_iter().map(|point| std::array::from_fn(|at| feature(point, at))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slope_is_ground_and_a_roof_is_not() {
        let place = |at: usize| DVec2::new((at % 100) as f64, (at / 100) as f64);
        let height = |spot: DVec2| 0.1 * spot.x + if (spot - 50.0).abs().max_element() < 6.0 { 8.0 } else { 0.0 };
        let found = heights(&(0..10_000).map(|at| place(at).extend(height(place(at)))).collect::<Vec<_>>(), 1.0, 0);
        let metres = |feature: f32| (((feature + 1.0) / 0.6).exp() - 1.0) / 6.0;
        let [ground, roof] = [2030, 5050].map(|at| found[at].map(metres));
        assert!(
            ground[0] < 1e-5 && ground[2] < 1.0 && roof[0] < 1e-5 && (7.9..9.0).contains(&roof[2]),
            "{ground:?} {roof:?}"
        );
    }
}
