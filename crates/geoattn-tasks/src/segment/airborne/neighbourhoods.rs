//! The shape of the points around each point, at three sizes.
//!
//! A neighbourhood is 3 × 3 × 3 cubes. Its covariance comes from sums over each cube, which add up from one size to the next.

use glam::{DVec3, UVec2, UVec3, Vec2, Vec3, Vec3Swizzles};

use super::raster::Raster;
use crate::numbers::{quick_ln, signed_log};

/// The number of sizes. The cubes of the first are half a voxel wide, and each next size doubles that.
const SIZES: usize = 3;
const FEATURES_OF_SIZE: usize = 12;
pub(super) const SHAPE_FEATURES: usize = SIZES * FEATURES_OF_SIZE;

/// Sums over some points: their number, the number that share their pulse, and the sums of p, p² and (xy, yz, zx).
#[derive(Clone, Copy, Default)]
struct Sums {
    count: f64,
    split: f64,
    sum: DVec3,
    squares: DVec3,
    products: DVec3,
}

impl Sums {
    fn of(point: DVec3, is_split: bool) -> Self {
        Self { count: 1.0, split: is_split.into(), sum: point, squares: point * point, products: point * point.yzx() }
    }

    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.split += other.split;
        self.sum += other.sum;
        self.squares += other.squares;
        self.products += other.products;
    }

    /// The mean, the variances along the principal axes from the largest down, and the last of those axes.
    fn principal_axes(&self) -> (Vec3, Vec3, Vec3) {
        let mean = self.sum / self.count;
        let diagonal = self.squares / self.count - mean * mean;
        let off = self.products / self.count - mean * mean.yzx();
        let trace = diagonal.element_sum();
        let minors = diagonal.dot(diagonal.yzx()) - off.length_squared();
        let determinant = diagonal.element_product() + 2.0 * off.element_product() - diagonal.zxy().dot(off * off);
        // Newton's method rises from zero to the least root of the characteristic polynomial.
        let least = (0..5).fold(0.0, |x: f64, _| {
            let step =
                (((x - trace) * x + minors) * x - determinant) / ((3.0 * x - 2.0 * trace) * x + minors).max(1e-12);
            (x - step).clamp(0.0, trace.max(0.0) / 3.0)
        });
        let half = (trace - least) / 2.0;
        let gap = (half * half - minors + 2.0 * half * least).max(0.0).sqrt();
        let shifted = diagonal - least;
        let rows = [
            DVec3::new(shifted.x, off.x, off.z),
            DVec3::new(off.x, shifted.y, off.y),
            DVec3::new(off.z, off.y, shifted.z),
        ];
        let longer = |a: DVec3, b: DVec3| if a.length_squared() >= b.length_squared() { a } else { b };
        let normal = longer(rows[0].cross(rows[1]), longer(rows[1].cross(rows[2]), rows[2].cross(rows[0])));
        // Fewer than three points span no plane.
        let normal =
            if self.count < 2.5 { Vec3::ZERO } else { (normal.normalize_or_zero() * normal.z.signum()).as_vec3() };
        (mean.as_vec3(), DVec3::new(half + gap, half - gap, least).max(DVec3::ZERO).as_vec3(), normal)
    }
}

/// The cubes of one size that hold points, column by column and from the bottom up.
struct Cubes {
    places: Vec<UVec3>,
    sums: Vec<Sums>,
    /// For each column, the range of its cubes and the number of its points.
    columns: Raster<(u32, u32, f32)>,
}

impl Cubes {
    /// Joins the `members` that have the same place. Also returns the cube of each member.
    fn new(members: &[UVec3], sums_of: impl Fn(usize) -> Sums) -> (Self, Vec<u32>) {
        let size = members.iter().fold(UVec2::ZERO, |most, place| most.max(place.xy())) + 1;
        let mut columns = Raster::filled(size, (0, 0, 0.0));
        let key = |place: &UVec3| (columns.number(place.xy()) as u64) << 16 | u64::from(place.z);
        let mut order = Vec::from_iter(members.iter().zip(0..).map(|(place, member)| key(place) << 28 | member));
        order.sort_unstable();
        let (mut places, mut sums, mut cube_of) = (Vec::new(), Vec::new(), vec![0; members.len()]);
        for run in order.chunk_by(|a, b| a >> 28 == b >> 28) {
            let (mut sum, cube) = (Sums::default(), places.len() as u32);
            let member = |entry: &u64| (entry & ((1 << 28) - 1)) as usize;
            for member in run.iter().map(member) {
                sum.add(&sums_of(member));
                cube_of[member] = cube;
            }
            let place = members[member(&run[0])];
            let (start, end, count) = &mut columns[place.xy()];
            (*start, *end, *count) = (if start == end { cube } else { *start }, cube + 1, *count + sum.count as f32);
            places.push(place);
            sums.push(sum);
        }
        (Self { places, sums, columns }, cube_of)
    }

    /// What lies around a cube, which is `side` voxels wide.
    fn around(&self, place: UVec3, side: f32, scale: Scale) -> Neighbourhood {
        let (mut near, mut below, mut all, mut top) = (Sums::default(), 0.0, 0.0, f32::MIN);
        let (low, high) = (place.xy().saturating_sub(UVec2::ONE), (place.xy() + 2).min(self.columns.size));
        for y in low.y..high.y {
            for x in low.x..high.x {
                let (start, end, count) = self.columns[UVec2::new(x, y)];
                let range = start as usize..end as usize;
                let Some(highest) = self.sums[range.clone()].last() else { continue };
                (all, top) = (all + count, top.max(highest.sum.z as f32 / highest.count as f32));
                for (other, sums) in self.places[range.clone()].iter().zip(&self.sums[range]) {
                    match other.z {
                        z if z + 1 < place.z => below += sums.count as f32,
                        z if z > place.z + 1 => break,
                        _ => near.add(sums),
                    }
                }
            }
        }
        let ((mean, variances, normal), count) = (near.principal_axes(), near.count as f32);
        let spread = variances.map(f32::sqrt);
        let features = [
            0.6 * quick_ln(count / (9.0 * side * side * scale.points_per_column)) + 0.3,
            4.0 * spread.x / side - 3.0,
            4.0 * spread.y / side - 2.5,
            0.7 * signed_log(spread.z * scale.voxel, 0.015) - 1.3,
            2.5 * normal.z - 1.5,
            2.0 * (near.split / near.count) as f32 - 0.5,
            2.0 * (below / all).sqrt(),
            2.0 * ((all - below - count).max(0.0) / all).sqrt(),
        ];
        Neighbourhood { mean, normal, top, features }
    }
}

struct Neighbourhood {
    mean: Vec3,
    normal: Vec3,
    /// The height of the highest cube in the nine columns.
    top: f32,
    /// The features that all points of the cube share.
    features: [f32; 8],
}

/// How large a scene's voxels are, in metres and in points.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub voxel: f32,
    /// The usual number of points in a column of voxels.
    pub points_per_column: f32,
}

/// The neighbourhoods of some points.
pub(super) struct Neighbourhoods {
    voxel: f32,
    /// For each size, the cube of each point or of each smaller cube, and the neighbourhood of each cube.
    sizes: [(Vec<u32>, Vec<Neighbourhood>); SIZES],
}

impl Neighbourhoods {
    /// `positions` are in voxels, from 0 to 512 in plan and to 32,768 in height. `is_split` says whether a point's pulse had
    /// other returns.
    pub fn new(positions: &[Vec3], is_split: impl Fn(usize) -> bool, scale: Scale) -> Self {
        let mut smaller: Option<Cubes> = None;
        let sizes = std::array::from_fn(|size| {
            let (cubes, cube_of) = match &smaller {
                None => Cubes::new(&Vec::from_iter(positions.iter().map(|point| (2.0 * point).as_uvec3())), |at| {
                    Sums::of(positions[at].as_dvec3(), is_split(at))
                }),
                Some(smaller) => {
                    Cubes::new(&Vec::from_iter(smaller.places.iter().map(|place| place / 2)), |at| smaller.sums[at])
                }
            };
            let around =
                cubes.places.iter().map(|&place| cubes.around(place, 0.5 * (1 << size) as f32, scale)).collect();
            smaller = Some(cubes);
            (cube_of, around)
        });
        Self { voxel: scale.voxel, sizes }
    }

    /// The features of a `point` at this `position`. `slope` is that of the surface which the heights are measured from.
    pub fn features(&self, point: usize, position: Vec3, slope: Vec2) -> [f32; SHAPE_FEATURES] {
        let (mut all, mut member) = ([0.0; SHAPE_FEATURES], point);
        for ((cube_of, around), features) in self.sizes.iter().zip(all.as_chunks_mut::<FEATURES_OF_SIZE>().0) {
            member = cube_of[member] as usize;
            let Neighbourhood { mean, normal, top, features: shared } = around[member];
            let offset = (position - mean) * self.voxel;
            let upright = normal.z / (normal - normal.z * slope.extend(0.0)).length().max(1e-6);
            features[..8].copy_from_slice(&shared);
            features[8..].copy_from_slice(&[
                0.6 * signed_log(offset.dot(normal), 0.03),
                0.6 * signed_log(offset.z, 0.05),
                0.4 * signed_log((top - position.z) * self.voxel, 0.1) - 0.5,
                2.5 * upright - 1.5,
            ]);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use glam::DQuat;

    use super::*;

    #[test]
    fn the_principal_axes_of_a_turned_box_are_its_own() {
        let (turn, mut sums) = (DQuat::from_scaled_axis(DVec3::new(0.3, -0.5, 1.0)), Sums::default());
        for corner in 0..8 {
            let signs = DVec3::from([1, 2, 4].map(|bit| if corner & bit == 0 { -1.0 } else { 1.0 }));
            sums.add(&Sums::of(turn * (signs * DVec3::new(2.0, 1.0, 0.2)) + 500.0, false));
        }
        let (mean, variances, normal) = sums.principal_axes();
        assert!(mean.abs_diff_eq(Vec3::splat(500.0), 1e-4) && variances.abs_diff_eq(Vec3::new(4.0, 1.0, 0.04), 1e-5));
        assert!(normal.abs_diff_eq((turn * DVec3::Z).as_vec3(), 1e-5), "{normal}");
    }
}
