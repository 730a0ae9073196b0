//! The occupied part of a grid, in blocks of 4 × 4 × 4 nodes.

use glam::DVec3;

use crate::tree::Point;

/// The nodes along one side of a block. Smaller blocks waste fewer nodes around a thin surface, and take longer
/// to find.
pub(super) const EDGE: i32 = 4;

/// Three whole coordinates in one number, which sorts by the first, then the second, then the third.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(pub u128);

impl Key {
    /// Packs coordinates into a key, and leaves its low 32 bits free.
    #[inline]
    pub fn new(at: [i32; 3]) -> Self {
        let [x, y, z] = at.map(|x| u128::from((x ^ i32::MIN) as u32));
        Self(x << 96 | y << 64 | z << 32)
    }

    #[inline]
    pub fn at(self) -> [i32; 3] {
        [96, 64, 32].map(|shift| (self.0 >> shift) as i32 ^ i32::MIN)
    }
}

/// A sorted set of blocks. A block's values are stored at its place in the set, as `[x, y, z, channel]`.
#[derive(Clone, Debug, Default)]
pub(super) struct Blocks(pub Vec<Key>);

impl FromIterator<Key> for Blocks {
    fn from_iter<I: IntoIterator<Item = Key>>(keys: I) -> Self {
        let mut keys: Vec<_> = keys.into_iter().collect();
        keys.dedup();
        keys.sort_unstable();
        keys.dedup();
        Self(keys)
    }
}

impl Blocks {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn find(&self, key: Key) -> Option<usize> {
        self.0.binary_search(&key).ok()
    }
}

/// Where a grid's nodes are, and how points are tied to them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lattice {
    pub origin: DVec3,
    pub spacing: f64,
    /// The splines' order along each axis. It is 1 where all points agree, and such an axis has a single node.
    pub orders: [usize; 3],
}

impl Lattice {
    /// The shape of a block.
    pub fn edges(&self) -> [usize; 3] {
        self.orders.map(|order| if order > 1 { EDGE as usize } else { 1 })
    }

    pub fn block_nodes(&self) -> usize {
        self.edges().iter().product()
    }

    /// The nodes that one point touches.
    pub fn footprint(&self) -> usize {
        self.orders.iter().product()
    }

    /// A point's coordinate along an axis, in cells. The origin is below every point.
    #[inline]
    pub fn coordinate(&self, point: &Point, axis: usize) -> f64 {
        (point.at(axis) - self.origin[axis]) * if self.orders[axis] > 1 { 1.0 / self.spacing } else { 0.0 }
    }

    /// The first and the last block that a cell touches along an axis.
    #[inline]
    fn ends(&self, cell: [i32; 3], axis: usize) -> (i32, i32) {
        (block_of(cell[axis]), block_of(cell[axis] + self.orders[axis] as i32 - 1))
    }

    /// A key that is the same for all cells that touch the same blocks.
    #[inline]
    pub fn span(&self, cell: [i32; 3]) -> Key {
        Key::new([0, 1, 2].map(|axis| self.ends(cell, axis)).map(|(first, last)| first + last))
    }

    pub fn touched_blocks(&self, cell: [i32; 3]) -> impl Iterator<Item = [i32; 3]> + use<> {
        let [xs, ys, zs] = [0, 1, 2].map(|axis| self.ends(cell, axis));
        (xs.0..=xs.1).flat_map(move |x| (ys.0..=ys.1).flat_map(move |y| (zs.0..=zs.1).map(move |z| [x, y, z])))
    }

    pub fn active_axes(&self) -> impl Iterator<Item = usize> {
        (0..3).filter(|&axis| self.orders[axis] > 1)
    }
}

/// The block that holds a node, along one axis.
#[inline]
pub(super) fn block_of(node: i32) -> i32 {
    node.div_euclid(EDGE)
}
