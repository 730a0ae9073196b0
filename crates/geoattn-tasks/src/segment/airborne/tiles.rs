//! Applies the network to a whole airborne scan.
//!
//! The scan is cut into tiles, which the network labels one at a time. Blocks of tiles share a scene, whose terrain also
//! takes in a ring of tiles around them.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use glam::{DVec2, I64Vec2, UVec2, Vec3Swizzles};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::density::{Density, voxel_factor};
use super::scene::{Point, Scene};
use crate::error::Result;
use crate::points::{Model, probabilities};
use crate::segment::grid::PHASE;
use crate::segment::scan::Scan;
use crate::segment::verdict::{Verdict, Verdicts};

/// A tile's side, in voxels.
pub const TILE: u32 = 64;

/// The voxels on each side of a tile that the network sees with it. The terrain's features carry what is further away.
const OVERLAP: u32 = 4;

/// The least width that the network sees of a tile that the scan's edge cuts short, in voxels.
const LEAST_VIEW: u32 = 24;

/// A block's side, in tiles.
const BLOCK: i64 = 4;

/// A scan's points by tile.
struct Tiling<'a> {
    scan: &'a Scan,
    voxel: f64,
    density: f64,
    /// What is added to a position so that tiles start at multiples of their side, in metres.
    shift: DVec2,
    tiles: FxHashMap<I64Vec2, Vec<u32>>,
}

/// A scene, and the corner of each of its tiles that is to be labelled, in voxels.
struct Block {
    scene: Scene,
    corners: Vec<UVec2>,
}

impl<'a> Tiling<'a> {
    fn new(scan: &'a Scan) -> Self {
        let density = Density::of(scan.positions.iter().map(|position| position.xy())).usual;
        // In steps, so that the files of one survey mostly get the same.
        let stepped = |value: f64, steps: f64| ((steps * value.log2()).round() / steps).exp2();
        let voxel = scan.sizes.voxel * stepped(voxel_factor(density), 2.0);
        let shift = scan.offset + PHASE * voxel;
        let mut tiles = FxHashMap::<_, Vec<_>>::default();
        for (position, point) in scan.positions.iter().zip(0..) {
            let tile = ((position.xy() + shift) / (voxel * f64::from(TILE))).floor().as_i64vec2();
            tiles.entry(tile).or_default().push(point);
        }
        Self { scan, voxel, density: stepped(density, 1.0), shift, tiles }
    }

    /// The block of these `wanted` tiles, which are all in one.
    fn block(&self, wanted: &[I64Vec2]) -> Block {
        let (first, side) = (wanted[0].div_euclid(I64Vec2::splat(BLOCK)) * BLOCK - 1, BLOCK + 2);
        let around = (0..side * side).map(|at| first + I64Vec2::new(at % side, at / side));
        let present = Vec::from_iter(around.filter_map(|tile| self.tiles.get_key_value(&tile)));
        let low = present.iter().fold(I64Vec2::MAX, |low, (tile, _)| low.min(**tile));
        let (corner, scan) = (low.as_dvec2() * self.voxel * f64::from(TILE), self.scan);
        let sources = present.iter().flat_map(|(_, points)| *points);
        let bottom = sources.clone().fold(f64::MAX, |least, &source| least.min(scan.positions[source as usize].z));
        let mut points = Vec::with_capacity(present.iter().map(|(_, points)| points.len()).sum());
        for (&tile, sources) in present {
            // No rounding may move a point into another tile.
            let start = (tile - low).as_dvec2() * f64::from(TILE);
            let [least, most] = [1e-3, f64::from(TILE) - 1e-3].map(|inset| (start + inset) * self.voxel);
            points.extend(sources.iter().map(|&source| {
                let position = scan.positions[source as usize];
                let spot = (position.xy() + self.shift - corner).clamp(least, most);
                let position = spot.extend(position.z - bottom).as_vec3();
                Point { position, source, target: None, echo: scan.returns[source as usize] }
            }));
        }
        let corners = wanted.iter().map(|tile| (tile - low).as_uvec2() * TILE).collect();
        Block { scene: Scene::new(points, self.voxel as f32, self.density as f32), corners }
    }
}

/// The verdict on each point of the tile at this `corner` of a scene, by its number in the scan.
fn label_tile(model: Model, scan: &Scan, scene: &Scene, corner: UVec2) -> Result<Vec<(u32, Verdict)>> {
    let low = corner.saturating_sub(UVec2::splat(OVERLAP)).min(scene.size.saturating_sub(UVec2::splat(LEAST_VIEW)));
    let (points, sample) = scene.sample(low, corner + TILE + OVERLAP, &scan.attributes);
    let (found, verdicts) = (probabilities(model, vec![sample], 1)?.remove(0), Verdicts::of(model.config));
    let rows = found.as_slice().expect("a new array").chunks_exact(found.ncols());
    let own = points.iter().zip(rows).filter(|(point, _)| scene.spot(point).as_uvec2() / TILE == corner / TILE);
    Ok(own.map(|(point, row)| (point.source, verdicts.on(row))).collect())
}

/// The verdict on each point that is `wanted`. Other points may get any.
pub fn predict(model: Model, scan: &Scan, wanted: impl Fn(usize) -> bool) -> Result<Vec<Verdict>> {
    let (tiling, threads) = (Tiling::new(scan), rayon::current_num_threads());
    let is_wanted = |(_, points): &(_, &Vec<u32>)| points.iter().any(|&point| wanted(point as usize));
    let mut tiles = Vec::from_iter(tiling.tiles.iter().filter(is_wanted).map(|(&tile, _)| tile));
    let block_of = |tile: &I64Vec2| tile.div_euclid(I64Vec2::splat(BLOCK)).to_array();
    tiles.sort_unstable_by_key(|tile| (block_of(tile), tile.to_array()));
    let verdicts = Mutex::new(vec![Verdict::default(); scan.positions.len()]);
    for group in Vec::from_iter(tiles.chunk_by(|a, b| block_of(a) == block_of(b))).chunks(threads) {
        let blocks: Vec<_> = group.par_iter().map(|tiles| tiling.block(tiles)).collect();
        let jobs = blocks.iter().flat_map(|block| block.corners.iter().map(|&corner| (&block.scene, corner)));
        let (jobs, next) = (Vec::from_iter(jobs), AtomicUsize::new(0));
        // A thread that waits inside one tile may start another. A queue bounds their number, and so the memory.
        (0..threads).into_par_iter().try_for_each(|_| -> Result<()> {
            while let Some(&(scene, corner)) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
                let found = label_tile(model, scan, scene, corner)?;
                let mut verdicts = verdicts.lock().expect("no thread has panicked");
                found.into_iter().for_each(|(point, verdict)| verdicts[point as usize] = verdict);
            }
            Ok(())
        })?;
    }
    Ok(verdicts.into_inner().expect("no thread has panicked"))
}
