//! Quick estimates of how many grid cells a set of points occupies, at any spacing.

use std::collections::HashMap;

use glam::{DVec3, Vec3};

use crate::simd::LANES;
use crate::tree::{Bounds, GROUP, Tree};

/// The points in one leaf. Smaller leaves follow sparse regions more closely, and take longer to count.
const LEAF: usize = 4 * LANES;

pub(super) struct Occupancy {
    pub points: f64,
    pub bounds: Bounds,
    /// The points of each leaf.
    counts: Vec<f32>,
    /// The extents of a binary tree's boxes, from the leaves up.
    levels: Vec<Vec<Vec3>>,
    active: [bool; 3],
    /// The counts so far, by the cells' size, as a power of two, and by whether boxes were widened.
    known: HashMap<(i32, bool), f64>,
}

impl Occupancy {
    /// Counts the points of the groups that `included` accepts.
    pub fn new(tree: &Tree, active: [bool; 3], included: impl Fn(usize) -> bool) -> Self {
        let leaf = |first: usize| {
            let points = if included(first / GROUP) { first..tree.len().min(first + LEAF) } else { 0..0 };
            let tiles = points.clone().step_by(LANES).map(|first| tree.bounds_of(1, first / LANES));
            (tiles.fold(Bounds::EMPTY, Bounds::join), points.len() as f32)
        };
        let (mut boxes, counts): (Vec<_>, Vec<_>) = (0..tree.len()).step_by(LEAF).map(leaf).unzip();
        let mut levels = Vec::new();
        loop {
            levels.push(boxes.iter().map(|bounds| bounds.extent().max(DVec3::ZERO).as_vec3()).collect());
            if let [bounds] = boxes[..] {
                let points = counts.iter().map(|&count| f64::from(count)).sum();
                return Self { points, bounds, counts, levels, active, known: HashMap::new() };
            }
            boxes = boxes.chunks(2).map(|pair| pair[0].join(pair[pair.len() - 1])).collect();
        }
    }

    /// The occupied cells of the given `sizes`. A box meets no more cells than it spans, nor more than its children or its points do.
    pub fn count(&self, sizes: DVec3, widened: bool) -> f64 {
        let gains = sizes.recip().as_vec3();
        let bases = Vec3::from(self.active.map(|active| if active && widened { 2.0 } else { 1.0 }));
        let spanned = |extent: &Vec3| (bases + *extent * gains).element_product();
        let each = spanned(&Vec3::ZERO);
        let mut cells: Vec<_> =
            self.counts.iter().zip(&self.levels[0]).map(|(count, extent)| spanned(extent).min(count * each)).collect();
        for level in &self.levels[1..] {
            cells = cells.chunks(2).zip(level).map(|(below, extent)| spanned(extent).min(below.iter().sum())).collect();
        }
        f64::from(cells[0])
    }

    /// The cubes of side `size` that hold a point or, if `widened`, that meet such a cube around a point.
    pub fn cubes(&mut self, size: f64, widened: bool) -> f64 {
        let (octave, share) = (size.log2().floor() as i32, size.log2() - size.log2().floor());
        let [finer, coarser] = [octave, octave + 1].map(|octave| {
            let known = self.known.get(&(octave, widened)).copied();
            let count = known.unwrap_or_else(|| self.count(DVec3::splat(f64::from(octave).exp2()), widened));
            *self.known.entry((octave, widened)).or_insert(count)
        });
        finer.powf(1.0 - share) * coarser.powf(share)
    }
}
