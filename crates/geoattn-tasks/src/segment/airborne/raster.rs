//! A rectangle of cells with a value in each.

use std::ops::{Index, IndexMut};

use glam::{UVec2, Vec2};

#[derive(Clone)]
pub(super) struct Raster<T> {
    pub size: UVec2,
    /// The cells, row by row.
    pub values: Vec<T>,
}

impl<T: Clone> Raster<T> {
    pub fn filled(size: UVec2, value: T) -> Self {
        Self { size, values: vec![value; size.element_product() as usize] }
    }
}

impl<T> Raster<T> {
    pub fn from_fn(size: UVec2, value: impl FnMut(UVec2) -> T) -> Self {
        Self { size, values: cells(size).map(value).collect() }
    }

    /// A cell's place among the values.
    pub fn number(&self, cell: UVec2) -> usize {
        cell.y as usize * self.size.x as usize + cell.x as usize
    }
}

/// The cells of a rectangle, row by row.
pub(super) fn cells(size: UVec2) -> impl DoubleEndedIterator<Item = UVec2> {
    (0..size.y).flat_map(move |y| (0..size.x).map(move |x| UVec2::new(x, y)))
}

impl Raster<f32> {
    /// The bilinear interpolation at `spot`, where value (i, j) stands at (i, j).
    pub fn at(&self, spot: Vec2) -> f32 {
        let corner = spot.as_uvec2().min(self.size - 2);
        let (share, first) = (spot - corner.as_vec2(), self.number(corner));
        let along = |at: usize| self.values[at] + share.x * (self.values[at + 1] - self.values[at]);
        let (near, far) = (along(first), along(first + self.size.x as usize));
        near + share.y * (far - near)
    }
}

impl<T> Index<UVec2> for Raster<T> {
    type Output = T;

    fn index(&self, cell: UVec2) -> &T {
        &self.values[self.number(cell)]
    }
}

impl<T> IndexMut<UVec2> for Raster<T> {
    fn index_mut(&mut self, cell: UVec2) -> &mut T {
        let number = self.number(cell);
        &mut self.values[number]
    }
}
