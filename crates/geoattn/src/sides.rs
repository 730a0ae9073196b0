//! The two sides of an attention: the queries' and the keys'.

use ndarray::{Array3, ArrayView2, s};
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::{Cameras, Gradients, Layout, PointIndex};

/// The geometry of an operator's queries and keys. Pass `&geometry` for self attention, and `(&queries, &keys)` for
/// cross attention.
#[derive(Debug)]
pub struct Sides<'a, T> {
    pub(crate) queries: &'a T,
    pub(crate) keys: &'a T,
    /// Whether the keys' geometry was given apart, and so gets a gradient of its own.
    pub(crate) cross: bool,
}

/// The positions of an operator's queries and keys. Pass `&index` for self attention, and `(&queries, &keys)` for
/// cross attention.
pub type Places<'a> = Sides<'a, PointIndex>;

/// The cameras of an operator's queries and keys. Pass `&cameras` for self attention, and `(&queries, &keys)` for
/// cross attention.
pub type Rigs<'a> = Sides<'a, Cameras>;

impl<T> Clone for Sides<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Sides<'_, T> {}

impl<'a, T> From<&'a T> for Sides<'a, T> {
    fn from(geometry: &'a T) -> Self {
        Self::new(geometry, None)
    }
}

impl<'a, T> From<(&'a T, &'a T)> for Sides<'a, T> {
    fn from((queries, keys): (&'a T, &'a T)) -> Self {
        Self::new(queries, Some(keys))
    }
}

impl<'a, T> Sides<'a, T> {
    /// Cross attention if `keys` is given, and self attention among the `queries` if not.
    pub fn new(queries: &'a T, keys: Option<&'a T>) -> Self {
        Self { queries, keys: keys.unwrap_or(queries), cross: keys.is_some() }
    }

    /// The queries' geometry.
    pub fn queries(self) -> &'a T {
        self.queries
    }

    /// The keys' geometry in cross attention, and `None` in self attention.
    pub fn cross_keys(self) -> Option<&'a T> {
        self.cross.then_some(self.keys)
    }

    pub(crate) fn map<U>(self, of: impl FnMut(&'a T) -> U) -> PerSide<U> {
        PerSide { queries: self.queries, keys: self.keys }.map(of)
    }
}

/// One thing for the queries, and one for the keys.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PerSide<T> {
    pub queries: T,
    pub keys: T,
}

/// Each sequence's cumulative end, among the queries and among the keys.
pub(crate) type Ends<'a> = PerSide<&'a [usize]>;

impl<T> PerSide<T> {
    pub fn map<U>(self, mut of: impl FnMut(T) -> U) -> PerSide<U> {
        PerSide { queries: of(self.queries), keys: of(self.keys) }
    }

    pub fn zip<U>(self, other: PerSide<U>) -> PerSide<(T, U)> {
        PerSide { queries: (self.queries, other.queries), keys: (self.keys, other.keys) }
    }

    pub fn as_ref(&self) -> PerSide<&T> {
        PerSide { queries: &self.queries, keys: &self.keys }
    }

    pub fn as_mut(&mut self) -> PerSide<&mut T> {
        PerSide { queries: &mut self.queries, keys: &mut self.keys }
    }
}

/// One head of one cloud of a batch.
#[derive(Clone, Copy)]
pub(crate) struct HeadId {
    pub cloud: usize,
    pub head: usize,
}

impl<'a> Places<'a> {
    pub(crate) fn ends(self) -> Ends<'a> {
        self.map(PointIndex::offsets)
    }

    /// Sorts every cloud up front. Otherwise each head that starts at once would sort its cloud for itself.
    pub(crate) fn sort(self) {
        for index in [self.queries, self.keys] {
            let slots = (0..index.offsets().len() * index.heads()).into_par_iter();
            slots.for_each(|slot| _ = index.order(slot / index.heads(), slot));
        }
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
pub(crate) struct PositionGradients(PerSide<Array3<f64>>);

impl PositionGradients {
    pub fn new(places: Places) -> Self {
        Self(places.map(PointIndex::zero_gradient))
    }

    /// Adds one head's share in one cloud, `[L, n]` for each side.
    pub fn add(&mut self, places: Places, HeadId { cloud, head }: HeadId, shares: PerSide<&[f64]>) {
        self.0.as_mut().zip(places.map(|index| index)).zip(shares).map(|((sum, index), share)| {
            let mut sum = sum.slice_mut(s![index.range(cloud), head % index.heads(), ..]);
            sum += &ArrayView2::from_shape(sum.dim(), share).expect("a row for each point");
        });
    }

    pub fn finish<T, D: Layout>(self, places: Places, gradients: &mut Gradients<T, D>) {
        let PerSide { mut queries, keys } = self.0;
        if places.cross {
            gradients.key_positions = Some(places.keys.shape_gradient(keys));
        } else {
            queries += &keys;
        }
        gradients.positions = Some(places.queries.shape_gradient(queries));
    }
}
