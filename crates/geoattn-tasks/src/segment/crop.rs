//! The squares of a scan that the network sees: random ones in training, and overlapping tiles after it.

use glam::{DMat2, DVec2, DVec3, I64Vec2, Vec2, Vec3Swizzles};
use ndarray::Array2;
use rand::Rng;

use super::grid::{COLUMNS, PHASE};
use super::heights::FEATURES;
use super::scan::Scan;
use crate::points::Sample;
use crate::random::Random;

/// The columns along a side of the part that a tile labels. The ring around them is its overlap.
const CORE: i64 = COLUMNS - 2;

/// How a crop is laid before the network.
struct Pose {
    centre: DVec2,
    turn: DMat2,
    /// The shift of the voxel grid, in voxels.
    phase: DVec3,
    heights: usize,
}

fn sample(scan: &Scan, points: &[u32], pose: &Pose, targets: Vec<Option<u16>>) -> Sample {
    let chosen = || points.iter().map(|&point| scan.positions[point as usize]);
    let corner = DVec2::splat(-scan.sizes.crop).extend(chosen().fold(f64::MAX, |lowest, point| point.z.min(lowest)));
    let place = |point: DVec3| ((pose.turn * (point.xy() - pose.centre)).extend(point.z) - corner) / scan.sizes.voxel;
    let width = FEATURES + scan.attributes.ncols();
    let mut features = Vec::with_capacity(points.len() * width);
    for &point in points {
        features.extend(scan.heights[pose.heights][point as usize]);
        features.extend(scan.attributes.row(point as usize));
        if let Some(first) = scan.normals.map(|column| features.len() - width + FEATURES + column) {
            (pose.turn.as_mat2() * Vec2::from_slice(&features[first..])).write_to_slice(&mut features[first..]);
        }
    }
    let features = Array2::from_shape_vec((points.len(), width), features).expect("a row for each point");
    let positions = || chosen().map(|point| place(point) + pose.phase);
    Sample {
        cells: positions().map(|position| position.as_uvec3()).collect(),
        positions: positions().map(|position| position.as_vec3()).collect(),
        features,
        targets,
        cell_size: 1.0,
    }
}

/// A crop that holds the point `seed`. Augmented, it is turned, mirrored, thinned, and its attributes are shifted. It is
/// never stretched upwards, since classes may be defined by height.
pub(super) fn around(scan: &Scan, seed: u32, targets: &[Option<u16>], augments: bool, random: &mut Random) -> Sample {
    let (half, anchor) = (scan.sizes.crop / 2.0, scan.positions[seed as usize].xy());
    let centre = anchor + half * (DVec2::new(random.random(), random.random()) - 0.5);
    let (mut pose, mut kept) = (Pose { centre, turn: DMat2::IDENTITY, phase: DVec3::splat(PHASE), heights: 0 }, 1.0);
    if augments {
        let stretch = DVec2::new(if random.random() { -1.0 } else { 1.0 }, 1.0) * random.random_range(0.9..1.1);
        pose.turn = DMat2::from_scale_angle(stretch, random.random_range(0.0..std::f64::consts::TAU));
        pose.phase = DVec3::from([(); 3].map(|()| random.random_range(0.0..16.0)));
        (pose.heights, kept) = (random.random_range(0..scan.heights.len()), random.random_range(0.7f64..1.2).min(1.0));
    }
    let near = scan.within(scan.column_of(centre - 1.6 * half), scan.column_of(centre + 1.6 * half));
    let is_inside =
        |point: u32| (pose.turn * (scan.positions[point as usize].xy() - centre)).abs().max_element() < half;
    let points: Vec<_> =
        near.filter(|&point| point == seed || (is_inside(point) && random.random_bool(kept))).collect();
    let mut sample = sample(scan, &points, &pose, points.iter().map(|&point| targets[point as usize]).collect());
    if augments {
        scan.shift_attributes(&mut sample.features, random);
    }
    sample
}

/// A square of [`CORE`] columns a side.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tile(I64Vec2);

/// The tiles that hold a point that is `wanted`. Sparse ones share a batch, and so the cost of a call.
pub(super) fn batches(scan: &Scan, wanted: impl Fn(usize) -> bool) -> Vec<Vec<Tile>> {
    const POINTS: usize = 4096;
    let columns = scan.columns.iter().filter(|(_, points)| points.iter().any(|&point| wanted(point as usize)));
    let mut tiles: Vec<_> = columns.map(|(column, _)| Tile(column / CORE)).collect();
    tiles.sort_unstable_by_key(|tile| tile.0.to_array());
    tiles.dedup();
    let (mut batches, mut points) = (Vec::new(), POINTS);
    for tile in tiles {
        if points >= POINTS {
            batches.push(Vec::new());
            points = 0;
        }
        points += tile.points(scan).count();
        batches.last_mut().expect("one was just added").push(tile);
    }
    batches
}

impl Tile {
    /// The tile's points, with those of its overlap.
    fn points(self, scan: &Scan) -> impl Iterator<Item = u32> {
        scan.within(self.0 * CORE - 1, (self.0 + 1) * CORE)
    }

    pub fn owns(&self, scan: &Scan, point: u32) -> bool {
        scan.column_of(scan.positions[point as usize].xy()) / CORE == self.0
    }

    pub fn sample(&self, scan: &Scan) -> (Vec<u32>, Sample) {
        let points: Vec<_> = self.points(scan).collect();
        let centre = ((self.0.as_dvec2() + 0.5) * CORE as f64 - PHASE) * scan.sizes.crop / COLUMNS as f64;
        let pose = Pose { centre, turn: DMat2::IDENTITY, phase: DVec3::splat(PHASE), heights: 0 };
        let sample = sample(scan, &points, &pose, Vec::new());
        (points, sample)
    }
}
