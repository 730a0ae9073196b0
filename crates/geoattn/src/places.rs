//! The positions on both sides of an attention, and their gradients.

use ndarray::{Array3, ArrayView2, s};

use crate::error::{Error, Result};
use crate::{Gradients, Layout, PointIndex};

/// The positions of an operator's queries and keys. Pass `&index` for self attention, and `(&queries, &keys)` for
/// cross attention.
#[derive(Clone, Copy, Debug)]
pub struct Places<'a> {
    pub(crate) queries: &'a PointIndex,
    pub(crate) keys: &'a PointIndex,
    /// Whether the keys' positions were given apart, and so get a gradient of their own.
    pub(crate) cross: bool,
}

impl<'a> From<&'a PointIndex> for Places<'a> {
    fn from(index: &'a PointIndex) -> Self {
        Self { queries: index, keys: index, cross: false }
    }
}

impl<'a> From<(&'a PointIndex, &'a PointIndex)> for Places<'a> {
    fn from((queries, keys): (&'a PointIndex, &'a PointIndex)) -> Self {
        Self { queries, keys, cross: true }
    }
}

impl<'a> Places<'a> {
    /// Each cloud's cumulative end, among the queries and among the keys.
    pub(crate) fn ends(&self) -> [&'a [usize]; 2] {
        [self.queries.offsets(), self.keys.offsets()]
    }

    /// Checks the two sides against each other, and against the tensors' number of heads.
    pub(crate) fn check(&self, heads: usize) -> Result<()> {
        let Self { queries, keys, .. } = self;
        if keys.offsets().len() != queries.offsets().len() {
            let expected = format!("{}, as the queries have", queries.offsets().len());
            return Err(Error::shape("key_offsets", format!("{} clouds", keys.offsets().len()), expected));
        }
        if keys.axes() != queries.axes() {
            let expected = format!("{}, as the queries have", queries.axes());
            return Err(Error::shape("key_positions", format!("{} axes", keys.axes()), expected));
        }
        for (argument, index) in [("positions", queries), ("key_positions", keys)] {
            if index.heads() != 1 && index.heads() != heads {
                return Err(Error::shape(argument, format!("{} heads", index.heads()), format!("1 or {heads}")));
            }
        }
        Ok(())
    }
}

/// The gradients of the queries' and the keys' positions, summed over heads.
pub(crate) struct PositionGradients([Array3<f64>; 2]);

impl PositionGradients {
    pub fn new(places: Places) -> Self {
        Self([places.queries, places.keys].map(PointIndex::zero_gradient))
    }

    /// Adds one head's share in one cloud, `[L, n]` for each side.
    pub fn add(&mut self, places: Places, cloud: usize, head: usize, shares: [&[f64]; 2]) {
        for ((sum, index), share) in self.0.iter_mut().zip([places.queries, places.keys]).zip(shares) {
            let mut sum = sum.slice_mut(s![index.range(cloud), head % index.heads(), ..]);
            sum += &ArrayView2::from_shape(sum.dim(), share).expect("a row for each point");
        }
    }

    pub fn finish<T, D: Layout>(self, places: Places, gradients: &mut Gradients<T, D>) {
        let [mut queries, keys] = self.0;
        if places.cross {
            gradients.key_positions = Some(places.keys.shape_gradient(keys));
        } else {
            queries += &keys;
        }
        gradients.positions = Some(places.queries.shape_gradient(queries));
    }
}
