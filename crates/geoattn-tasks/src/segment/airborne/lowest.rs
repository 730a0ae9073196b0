//! The lowest point of each cell that is not a lone piece of noise.

use glam::{I64Vec3, UVec2, Vec3, Vec3Swizzles};
use rustc_hash::FxHashMap;

use super::raster::Raster;

/// The lowest point of each cell, if it has one. x and y are in cells, and z is in metres.
pub(super) type Lowest = Raster<Option<Vec3>>;

/// The lowest of the `points` in each cell that has so many `others` within about three cells to the side and one and a half
/// up or down. A cell is `voxel` metres wide.
pub(super) fn lowest(points: impl Iterator<Item = Vec3> + Clone, size: UVec2, voxel: f32, others: u32) -> Lowest {
    let scale = Vec3::new(0.5, 0.5, 1.0 / voxel);
    let bin = |point: Vec3| (point * scale).as_i64vec3();
    let key = |bin: I64Vec3| bin.z << 32 ^ bin.y << 16 ^ bin.x;
    let mut counts = FxHashMap::<i64, u32>::default();
    points.clone().for_each(|point| *counts.entry(key(bin(point))).or_default() += 1);
    let has_company = |bin: I64Vec3| {
        let near = (0..27).map(|at| bin.saturating_add(I64Vec3::new(at % 3, at / 3 % 3, at / 9) - 1));
        counts[&key(bin)] > others || near.filter_map(|near| counts.get(&key(near))).sum::<u32>() > others
    };
    let mut found = Lowest::filled(size, None);
    for point in points {
        let least = &mut found[point.xy().as_uvec2()];
        // Ties go by position, so that the order of the points has no effect.
        if least.is_none_or(|least| point.zxy().to_array() < least.zxy().to_array()) && has_company(bin(point)) {
            *least = Some(point);
        }
    }
    found
}
