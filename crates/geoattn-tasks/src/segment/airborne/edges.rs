//! What the steps in the lowest surface say of each cell, however far away they are.
//!
//! A roof is reached by a step up from every side, and a terrace from one. Two measures tell them apart: the steps along
//! straight lines to the cell, and those around the smooth region that it is part of.

use glam::{I64Vec2, UVec2, Vec3Swizzles};

use super::lowest::Lowest;
use super::raster::{Raster, cells};
use super::terrain::Terrain;
use crate::numbers::{quick_ln, signed_log};

pub(super) const EDGE_FEATURES: usize = 8;

/// The area in m² from which all regions count as equally large, since a scan's edge cuts them off.
const LARGE_AREA: f32 = 3000.0;

/// For each cell, the sum of the steps on the line that reaches it along `direction`. The sum never falls below zero.
fn climbs(heights: &Raster<Option<f32>>, voxel: f32, direction: I64Vec2) -> Raster<f32> {
    #[derive(Clone, Copy, Default)]
    struct Walker {
        height: Option<f32>,
        /// The metres since the last cell with a point.
        gap: f32,
        climb: f32,
    }
    let (mut walkers, stride) = (Raster::filled(heights.size, Walker::default()), voxel * direction.as_vec2().length());
    let visit = |cell: UVec2| {
        let before =
            UVec2::try_from(cell.as_i64vec2() - direction).ok().filter(|before| before.cmplt(heights.size).all());
        let Walker { height, gap, climb } = before.map(|before| walkers[before]).unwrap_or_default();
        walkers[cell] = match heights[cell] {
            None => Walker { height, gap: gap + stride, climb },
            Some(here) => {
                let step = here - height.unwrap_or(here);
                let step = if step.abs() > 0.6 + 0.4 * (gap + stride).min(5.0) { step } else { 0.0 };
                Walker { height: Some(here), gap: 0.0, climb: (climb + step).max(0.0) }
            }
        };
    };
    match (direction.y, direction.x) > (0, 0) {
        true => cells(heights.size).for_each(visit),
        false => cells(heights.size).rev().for_each(visit),
    }
    Raster { size: heights.size, values: walkers.values.iter().map(|walker| walker.climb).collect() }
}

/// Cells that are joined without a step.
#[derive(Clone, Copy, Default)]
struct Region {
    cells: f32,
    /// The sum of the cells' heights over the strict terrain.
    height: f32,
    /// The number of pairs of cells across the region's border, and of those where the outer one is well below or above.
    border: f32,
    drops: f32,
    rises: f32,
}

fn root(parents: &mut [u32], mut cell: usize) -> usize {
    while parents[cell] as usize != cell {
        parents[cell] = parents[parents[cell] as usize];
        cell = parents[cell] as usize;
    }
    cell
}

/// The region of each cell. `over_terrain` is a cell's height over the strict terrain.
fn regions(heights: &Raster<Option<f32>>, voxel: f32, over_terrain: impl Fn(UVec2) -> f32) -> Vec<Region> {
    // Each cell and the next with a point along x and along y, with the rise from one to the other.
    let mut pairs = Vec::with_capacity(2 * heights.values.len());
    for cell in cells(heights.size) {
        let Some(here) = heights[cell] else { continue };
        for axis in UVec2::AXES {
            let ahead = (1..=4).map(|gap| cell + gap * axis).take_while(|next| next.cmplt(heights.size).all());
            let next = ahead.filter_map(|next| Some((heights.number(next), heights[next]? - here))).next();
            pairs.extend(next.map(|(next, rise)| (heights.number(cell), next, rise)));
        }
    }
    let mut parents = Vec::from_iter(0..heights.values.len() as u32);
    for &(first, second, _) in pairs.iter().filter(|(_, _, rise)| rise.abs() < 0.25 + 0.35 * voxel) {
        let [first, second] = [first, second].map(|cell| root(&mut parents, cell));
        parents[first.max(second)] = first.min(second) as u32;
    }
    let roots = Vec::from_iter((0..parents.len()).map(|cell| root(&mut parents, cell)));
    let mut all = vec![Region::default(); roots.len()];
    for cell in cells(heights.size).filter(|&cell| heights[cell].is_some()) {
        let region = &mut all[roots[heights.number(cell)]];
        region.cells += 1.0;
        region.height += over_terrain(cell);
    }
    for (first, second, rise) in pairs.into_iter().filter(|&(first, second, _)| roots[first] != roots[second]) {
        for (cell, rise) in [(first, rise), (second, -rise)] {
            let region = &mut all[roots[cell]];
            region.border += 1.0;
            region.drops += f32::from(rise < -1.5);
            region.rises += f32::from(rise > 1.5);
        }
    }
    roots.into_iter().map(|root| all[root]).collect()
}

/// The features of each cell, which is `voxel` metres wide.
pub(super) fn edge_features(lowest: &Lowest, terrain: &Terrain, voxel: f32) -> Raster<[f32; EDGE_FEATURES]> {
    let over = |surface: &Raster<f32>, cell: UVec2| lowest[cell].map(|point| point.z - surface.at(point.xy()));
    let heights = Raster::from_fn(lowest.size, |cell| over(&terrain.trend, cell));
    let directions = [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)];
    let climbs = directions.map(|direction| climbs(&heights, voxel, direction.into()));
    let regions = regions(&heights, voxel, |cell| over(&terrain.strict, cell).unwrap_or(0.0));
    Raster::from_fn(lowest.size, |cell| {
        let Region { cells, height, border, drops, rises } = regions[lowest.number(cell)];
        let mut climbs = climbs.each_ref().map(|climbs| climbs[cell]);
        climbs.sort_unstable_by(f32::total_cmp);
        let climb = |rank: usize| 0.5 * signed_log(climbs[rank], 1.0);
        let area = 0.3 * quick_ln(1.0 + (cells * voxel * voxel).min(LARGE_AREA)) - 1.5;
        let [drops, rises] = [drops, rises].map(|count| 2.0 * count / (border + 2.0));
        [climb(0), climb(2), climb(4), climb(6), area, drops, rises, 0.5 * signed_log(height / cells.max(1.0), 0.3)]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_roof_is_climbed_from_all_sides_and_a_terrace_from_some() {
        let heights = Raster::from_fn(UVec2::new(60, 40), |cell| {
            let is_roof = (5..25).contains(&cell.x) && (10..30).contains(&cell.y);
            (cell.x != 4).then_some(if is_roof || cell.x >= 40 { 5.0 } else { 0.0 })
        });
        let [roof, terrace] = [UVec2::new(15, 20), UVec2::new(50, 20)];
        let [east, west] = [I64Vec2::X, I64Vec2::NEG_X].map(|direction| climbs(&heights, 1.0, direction));
        assert_eq!([east[roof], west[roof], east[terrace], west[terrace]], [5.0, 5.0, 5.0, 0.0]);
        let region = regions(&heights, 1.0, |_| 2.0)[heights.number(roof)];
        assert_eq!([region.cells, region.height, region.drops, region.rises], [400.0, 800.0, 80.0, 0.0]);
    }
}
