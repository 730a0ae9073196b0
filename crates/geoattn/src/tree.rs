//! Bounding boxes over sorted points, sixteen to a node, so that one vector tests all of a node's children.

use glam::{DVec3, Vec3};
use ndarray::ArrayView2;
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::simd::*;

/// The furthest that a point may be from the others, in scales. Squared distances must fit a float.
const FURTHEST: f64 = 1e15;

/// The points under one box of level 2. The planner picks an engine for each such group.
pub(crate) const GROUP: usize = LANES * LANES;

/// A position in multiples of the mask's scale, as the sum of two floats. The difference of two is as exact as a
/// float can hold it, however far both are from the origin.
#[derive(Clone, Copy)]
pub(crate) struct Point {
    pub high: Vec3,
    pub low: Vec3,
}

impl Point {
    pub fn new(at: DVec3) -> Self {
        Self { high: at.as_vec3(), low: (at - at.as_vec3().as_dvec3()).as_vec3() }
    }

    pub fn at(&self, axis: usize) -> f64 {
        f64::from(self.high[axis]) + f64::from(self.low[axis])
    }
}

/// The origin and the units in which one head's trees hold one cloud.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub origin: DVec3,
    pub scales: DVec3,
    /// The cloud's number, for errors.
    pub cloud: usize,
}

impl Frame {
    /// The `sorted` positions in this frame. They are the listed `rows` of those `given` as `argument`.
    pub fn points(
        self,
        argument: &'static str,
        given: ArrayView2<f64>,
        rows: &[u32],
        sorted: &[DVec3],
    ) -> Result<Vec<Point>> {
        let point = |&position: &DVec3| Point::new((position - self.origin) / self.scales);
        let points: Vec<_> = sorted.par_iter().with_min_len(8192).map(point).collect();
        let Some(at) = points.iter().position(|point| f64::from(point.high.abs().max_element()) > FURTHEST) else {
            return Ok(points);
        };
        let found =
            format!("{:?} at point {} of cloud {}", given.row(rows[at] as usize).to_vec(), rows[at], self.cloud);
        Err(Error::value(argument, found, format!("points within {FURTHEST:e} mask scales of each other")))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub min: Vec3,
    pub max: Vec3,
}

impl Bounds {
    pub const EMPTY: Self = Self { min: Vec3::INFINITY, max: Vec3::NEG_INFINITY };

    pub fn join(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    pub fn extent(&self) -> DVec3 {
        self.max.as_dvec3() - self.min.as_dvec3()
    }

    pub fn diagonal(&self) -> f64 {
        self.extent().length()
    }
}

/// Sixteen boxes. Lanes past the last one are empty, and infinitely far from everything.
#[derive(Clone, Copy)]
pub(crate) struct Node {
    min: [[f32; LANES]; 3],
    max: [[f32; LANES]; 3],
}

impl Node {
    fn new(boxes: impl Iterator<Item = Bounds>) -> Self {
        let mut node = Self { min: [[f32::INFINITY; LANES]; 3], max: [[f32::NEG_INFINITY; LANES]; 3] };
        for (lane, bounds) in boxes.enumerate() {
            for axis in 0..3 {
                (node.min[axis][lane], node.max[axis][lane]) = (bounds.min[axis], bounds.max[axis]);
            }
        }
        node
    }

    fn bounds(&self) -> Bounds {
        let pick = |lanes: [f32; LANES], sign: f32| {
            lanes.into_iter().fold(lanes[0], |a, b| if b * sign > a * sign { b } else { a })
        };
        Bounds {
            min: self.min.map(|lanes| pick(lanes, -1.0)).into(),
            max: self.max.map(|lanes| pick(lanes, 1.0)).into(),
        }
    }

    /// The squared distance from each box to `other`.
    #[inline(always)]
    pub fn gaps<S: Simd>(&self, simd: S, other: &Bounds) -> Vector<S> {
        let mut square = splat(simd, 0.0);
        for axis in 0..3 {
            let above = load(simd, &self.min[axis]) - other.max[axis];
            let gap = above.max(splat(simd, other.min[axis]) - load(simd, &self.max[axis])).max(0.0);
            square = gap.mul_add(gap, square);
        }
        square
    }

    /// The squared distance between the furthest points of each box and of `other`.
    #[inline(always)]
    pub fn spans<S: Simd>(&self, simd: S, other: &Bounds) -> Vector<S> {
        let mut square = splat(simd, 0.0);
        for axis in 0..3 {
            let above = load(simd, &self.max[axis]) - other.min[axis];
            let span = above.max(splat(simd, other.max[axis]) - load(simd, &self.min[axis]));
            square = span.mul_add(span, square);
        }
        square
    }

    /// The length of each box's diagonal.
    #[inline(always)]
    pub fn diagonals<S: Simd>(&self, simd: S) -> Vector<S> {
        let mut square = splat(simd, 0.0);
        for axis in 0..3 {
            let side = (load(simd, &self.max[axis]) - load(simd, &self.min[axis])).max(0.0);
            square = side.mul_add(side, square);
        }
        square.sqrt()
    }
}

/// A node as a walk meets it. Its boxes are `first..first + 16` of `level`; those of level 0 are single points.
pub(crate) struct Visit<'a, S: Simd> {
    pub level: usize,
    pub first: usize,
    pub node: &'a Node,
    /// The squared distance from each box to the walk's own.
    pub gaps: Vector<S>,
}

/// The trees of the two sides of a pass.
#[derive(Clone, Copy)]
pub(crate) struct Trees<'a> {
    pub targets: &'a Tree,
    pub sources: &'a Tree,
}

impl Trees<'_> {
    pub fn swapped_if(self, swaps: bool) -> Self {
        if swaps { Self { targets: self.sources, sources: self.targets } } else { self }
    }

    /// Whether both sides are one tree, as in self attention.
    pub fn are_same(self) -> bool {
        std::ptr::eq(self.targets, self.sources)
    }

    /// The number of points on both sides together.
    pub fn points(self) -> usize {
        self.targets.len() + self.sources.len()
    }

    /// The box around both sides.
    pub fn bounds(self) -> Bounds {
        self.targets.bounds().join(self.sources.bounds())
    }

    /// The diagonal of the box around both sides.
    pub fn diameter(self) -> f64 {
        self.bounds().diagonal()
    }
}

/// Sorted points, under levels of bounding boxes.
pub(crate) struct Tree {
    pub points: Vec<Point>,
    /// Each point's row in the matrices of a pass.
    pub rows: Vec<u32>,
    /// Whether each point's row is its place.
    pub are_rows_in_order: bool,
    /// The nodes of each level. A box of level ℓ covers 16^ℓ points. The last level has one node.
    levels: Vec<Vec<Node>>,
}

impl Tree {
    /// Builds the boxes over `points`, which are sorted, and not empty.
    pub fn new(points: Vec<Point>, rows: Vec<u32>) -> Self {
        // A point's box is rounded outwards to hold both of its floats.
        let around = |point: &Point| {
            let margin = point.high.abs() * f32::EPSILON;
            Bounds { min: point.high - margin, max: point.high + margin }
        };
        let mut levels = vec![points.chunks(LANES).map(|tile| Node::new(tile.iter().map(around))).collect::<Vec<_>>()];
        while let Some(below) = levels.last().filter(|below| below.len() > 1 || levels.len() < 3) {
            levels.push(below.chunks(LANES).map(|nodes| Node::new(nodes.iter().map(Node::bounds))).collect());
        }
        Self { are_rows_in_order: rows.iter().copied().eq(0..rows.len() as u32), points, rows, levels }
    }

    pub fn subset(&self, places: impl Iterator<Item = usize> + Clone) -> Self {
        Self::new(places.clone().map(|at| self.points[at]).collect(), places.map(|at| self.rows[at]).collect())
    }

    /// The tree's two halves. They are cut where the sort cut, so that both keep their boxes.
    pub fn halves(&self) -> [Self; 2] {
        let middle = self.len().next_power_of_two() / 2;
        [0..middle, middle..self.len()].map(|half| self.subset(half))
    }

    pub fn len(&self) -> usize {
        self.points.len()
    }

    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    /// The number of boxes of a level.
    pub fn boxes(&self, level: usize) -> usize {
        self.len().div_ceil(LANES.pow(level as u32))
    }

    /// The places of the points in a box.
    pub fn span(&self, level: usize, index: usize) -> std::ops::Range<usize> {
        let size = LANES.pow(level as u32);
        index * size..self.len().min((index + 1) * size)
    }

    pub fn bounds_of(&self, level: usize, index: usize) -> Bounds {
        let node = &self.levels[level][index / LANES];
        let lane = |lanes: &[[f32; LANES]; 3]| [0, 1, 2].map(|axis| lanes[axis][index % LANES]).into();
        Bounds { min: lane(&node.min), max: lane(&node.max) }
    }

    pub fn bounds(&self) -> Bounds {
        self.levels[self.depth() - 1][0].bounds()
    }

    /// Goes down from the root, in the points' order. `visit` returns a bit for each box that it wants opened.
    #[inline(always)]
    pub fn walk<S: Simd>(&self, simd: S, from: &Bounds, mut visit: impl FnMut(Visit<S>) -> u32) {
        // For each level, the node that is being opened and its boxes that are still to come.
        let mut pending = [(0, 0u32); 8];
        let (mut level, mut index) = (self.depth() - 1, 0);
        loop {
            let node = &self.levels[level][index];
            let open = visit(Visit { level, first: index * LANES, node, gaps: node.gaps(simd, from) });
            pending[level] = (index, if level == 0 { 0 } else { open });
            while pending[level].1 == 0 {
                level += 1;
                if level == self.depth() {
                    return;
                }
            }
            let (parent, left) = &mut pending[level];
            index = *parent * LANES + left.trailing_zeros() as usize;
            *left &= *left - 1;
            level -= 1;
        }
    }

    /// Whether any tile of 16 points that `counts` is within `reach` of `from`.
    pub fn reaches(&self, isa: InstructionSet, from: &Bounds, reach: f64, counts: impl Fn(usize) -> bool) -> bool {
        let mut found = false;
        dispatch!(isa, simd => self.walk(simd, from, #[inline(always)] |visit| {
            let near = within(visit.gaps, reach);
            found |= visit.level == 1 && bits(near).any(|lane| counts(visit.first + lane));
            if found || visit.level == 1 { 0 } else { near }
        }));
        found
    }

    /// The distance to the nearest point that is outside `from`, or infinity.
    pub fn nearest_apart(&self, isa: InstructionSet, from: &Bounds) -> f64 {
        // A search that starts from no bound at all would open a long run of far boxes first.
        let within_reach = |reach: f64| {
            let mut least = f32::INFINITY;
            dispatch!(isa, simd => self.walk(simd, from, #[inline(always)] |visit| {
                let (near, gaps) = (within(visit.gaps, reach.min(f64::from(least).sqrt())), visit.gaps.to_array());
                if visit.level == 0 {
                    least = bits(near).map(|lane| gaps[lane]).filter(|&gap| gap > 0.0).fold(least, f32::min);
                }
                near
            }));
            least.is_finite().then(|| f64::from(least).sqrt())
        };
        [1.0, 8.0, 64.0, f64::INFINITY].into_iter().find_map(within_reach).unwrap_or(f64::INFINITY)
    }

    /// Roughly how many points are within `reach` of `from`.
    pub fn count_near(&self, isa: InstructionSet, from: &Bounds, reach: f64) -> f64 {
        let mut count = 0.0;
        dispatch!(isa, simd => self.walk(simd, from, #[inline(always)] |visit| {
            let (gaps, diagonals) = (visit.gaps.sqrt(), visit.node.diagonals(simd));
            let large = diagonals.simd_gt(reach as f32 / 2.0) & (gaps + diagonals).simd_gt(reach as f32);
            let open = if visit.level > 0 { within(visit.gaps, reach) & large.to_bitmask() as u32 } else { 0 };
            // A box that stays shut counts if its middle is in reach.
            let counted = diagonals.mul_add(0.35, gaps).simd_lt(reach as f32).to_bitmask() as u32 & !open;
            count += f64::from(counted.count_ones()) * LANES.pow(visit.level as u32) as f64;
            open
        }));
        count.min(self.len() as f64)
    }
}

/// A bit for each squared distance that is below `reach`².
#[inline(always)]
pub(crate) fn within<S: Simd>(squares: Vector<S>, reach: f64) -> u32 {
    squares.simd_lt((reach * reach) as f32).to_bitmask() as u32
}
