//! Guesses at the terrain: surfaces through the lowest points, refined from wide cells to narrow ones.
//!
//! Each level corrects the one before. It takes a low point of each cell, by its height over that surface, and fits a plane
//! to those around each corner of the cells. Only heights over a surface count, so a slope changes nothing.

use glam::{UVec2, Vec2, Vec3, Vec3Swizzles};

use super::lowest::Lowest;
use super::raster::Raster;
use crate::plane::{Plane, PlaneSums};

/// The number of levels. A cell of level l is 2ˡ of the finest wide.
pub(super) const LEVELS: usize = 7;

/// The level of the trend, which is smooth enough to leave the shapes of things as they are.
const TREND_LEVEL: usize = 4;

/// How far above the surface a point may still be terrain, in widths of its cell. The strict surface passes under buildings
/// and cuts through ridges. The lax one follows ridges, and climbs low roofs.
const STRICT: f32 = 0.13;
const LAX: f32 = 0.4;

/// The surfaces at the corners of the finest cells, in metres.
pub(super) struct Terrain {
    /// The lower envelope of each level, from the finest on. It climbs whatever is wider than a few of its cells.
    pub envelopes: [Raster<f32>; LEVELS],
    pub strict: Raster<f32>,
    pub lax: Raster<f32>,
    pub trend: Raster<f32>,
}

/// Heights at the corners of one level's cells.
struct Surface {
    level: usize,
    corners: Raster<f32>,
}

/// The number of a level's cells that cover `size` of the finest.
fn cells_of(size: UVec2, level: usize) -> UVec2 {
    ((size - 1) >> level as u32) + 1
}

impl Surface {
    /// The height at a `spot` that is given in the finest cells.
    fn at(&self, spot: Vec2) -> f32 {
        self.corners.at(spot / (1 << self.level) as f32)
    }

    fn finest(&self, size: UVec2) -> Raster<f32> {
        Raster::from_fn(size + 1, |corner| self.at(corner.as_vec2()))
    }

    /// A low point of each cell of a `level`, with x and y in those cells and z over this surface. In a wide cell it is not
    /// the very lowest, which may be a clump of noise.
    fn low_points(&self, lowest: &Lowest, level: usize) -> Lowest {
        let (side, mut inside) = (1u32 << level, Vec::new());
        Raster::from_fn(cells_of(lowest.size, level), |cell| {
            let (start, end) = (cell * side, ((cell + 1) * side).min(lowest.size));
            inside.clear();
            for y in start.y..end.y {
                let row = &lowest.values[lowest.number(start.with_y(y))..][..(end.x - start.x) as usize];
                let over = |point: &Vec3| (point.xy() / side as f32).extend(point.z - self.at(point.xy()));
                inside.extend(row.iter().flatten().map(over));
            }
            let rank = (inside.len() as f32).sqrt() as usize / 4;
            (!inside.is_empty()).then(|| *inside.select_nth_unstable_by(rank, |a, b| a.z.total_cmp(&b.z)).1)
        })
    }

    /// The surface of the next level. Points more than `rise` widths of a cell above it are left out. Without a `rise`, those
    /// above their neighbours only count for less.
    fn refined(&self, lowest: &Lowest, voxel: f32, rise: Option<f32>) -> Self {
        let level = self.level - 1;
        let (low, side) = (self.low_points(lowest, level), (1 << level) as f32);
        let reach = 0.08 + rise.unwrap_or(0.12) * side * voxel;
        let weight = |height: f32| {
            let share = height.max(0.0) / reach;
            if rise.is_some() { (1.0 - share * share).max(0.0).powi(2) } else { (1.0 + share * share).powi(-2) }
        };
        let mut near = Vec::with_capacity(16);
        let corners = Raster::from_fn(low.size + 1, |corner| {
            let (start, end) = (corner.saturating_sub(UVec2::splat(2)), (corner + 2).min(low.size));
            near.clear();
            for y in start.y..end.y {
                let row = &low.values[low.number(start.with_y(y))..][..(end.x - start.x) as usize];
                near.extend(row.iter().flatten().map(|&point| {
                    let offset = point - corner.as_vec2().extend(0.0);
                    (offset, (1.0 + 1.5 * offset.xy().length_squared()).powi(-2))
                }));
            }
            let fit = |weight: &dyn Fn(Vec3) -> f32| {
                let mut sums = PlaneSums::default();
                near.iter().for_each(|&(offset, closeness)| sums.add(offset, closeness * weight(offset)));
                sums.fit(if rise.is_some() { 2e-3 } else { 1e-5 }, 0.02)
            };
            let first = fit(&|offset| if rise.is_some() { weight(offset.z) } else { 1.0 });
            let plane = (0..2).fold(first, |plane, _| fit(&|offset| weight(plane.height_of(offset))));
            self.at(corner.as_vec2() * side) + plane.height
        });
        Self { level, corners }
    }

    /// One plane along the low points of the whole raster, from which the levels start.
    fn regional(lowest: &Lowest, voxel: f32) -> Self {
        const LEVEL: usize = 3;
        let mut surface = Self { level: LEVELS, corners: Raster::filled(cells_of(lowest.size, LEVELS) + 1, 0.0) };
        let middle = (lowest.size.as_vec2() / (2 << LEVEL) as f32).extend(0.0);
        for reach in [f32::INFINITY, 8.0, 4.0, 2.0] {
            let mut sums = PlaneSums::default();
            for &point in surface.low_points(lowest, LEVEL).values.iter().flatten() {
                sums.add(point - middle, (1.0 + (point.z.max(0.0) / (reach * voxel)).powi(2)).powi(-2));
            }
            let plane: Plane = sums.fit(1e-6, 0.02);
            surface.corners = Raster::from_fn(surface.corners.size, |corner| {
                surface.corners[corner] + plane.at((corner << (LEVELS - LEVEL) as u32).as_vec2() - middle.xy())
            });
        }
        surface
    }
}

impl Terrain {
    /// The terrain under the `lowest` points of cells that are `voxel` metres wide.
    pub fn new(lowest: &Lowest, voxel: f32) -> Self {
        let widest = Surface::regional(lowest, voxel).refined(lowest, voxel, None);
        // From the finest level on, without the widest.
        let levels = |rise: Option<f32>| {
            let next = |surface: &Surface| (surface.level > 0).then(|| surface.refined(lowest, voxel, rise));
            let mut all = Vec::from_iter(std::iter::successors(next(&widest), next));
            all.reverse();
            all
        };
        let [envelopes, strict, lax] = [None, Some(STRICT), Some(LAX)].map(levels);
        Self {
            envelopes: std::array::from_fn(|level| envelopes.get(level).unwrap_or(&widest).finest(lowest.size)),
            strict: strict[0].finest(lowest.size),
            lax: lax[0].finest(lowest.size),
            trend: strict[TREND_LEVEL].finest(lowest.size),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_terrain_passes_under_a_wide_roof_on_any_slope() {
        for slope in [0.0, 0.6, 1.5] {
            let ground = |spot: Vec2| slope * spot.x + 2.0 * (spot.y / 25.0).sin();
            let lowest = Raster::from_fn(UVec2::new(150, 131), |cell| {
                let spot = cell.as_vec2() + 0.5;
                Some(spot.extend(ground(spot) + if (spot - 70.0).abs().max_element() < 20.0 { 9.0 } else { 0.0 }))
            });
            let terrain = Terrain::new(&lowest, 1.0);
            let error = |surface: &Raster<f32>, spot: Vec2| surface.at(spot) - ground(spot);
            let (roof, edge) = (Vec2::splat(70.0), Vec2::new(149.0, 20.0));
            assert!(error(&terrain.strict, roof).abs() < 1.5, "{slope}: {}", error(&terrain.strict, roof));
            assert!((error(&terrain.envelopes[0], roof) - 9.0).abs() < 0.05);
            assert!(error(&terrain.strict, edge).abs() < 0.05 && error(&terrain.lax, edge).abs() < 0.05);
        }
    }
}
