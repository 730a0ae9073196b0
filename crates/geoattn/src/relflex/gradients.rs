//! Asking for gradients, collecting them, and returning them.

use std::ops::BitOr;

use ndarray::{Array, Array2, Array3, ArrayD, ArrayView2, ArrayViewMut3, s};

use crate::tensor::Layout;
use crate::{Mask, MaskGradient, Places, PointIndex};

/// The gradients that a backward pass should compute, joined by `|`. The others cost nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted(u8);

impl Wanted {
    /// None, to build a set from.
    pub const NONE: Self = Self(0);
    /// The queries.
    pub const Q: Self = Self(1);
    /// The keys.
    pub const K: Self = Self(2);
    /// The values, or FastMult's u.
    pub const V: Self = Self(4);
    /// The queries, keys and values.
    pub const QKV: Self = Self(7);
    /// The positions of queries and keys.
    pub const POSITIONS: Self = Self(8);
    /// The mask's parameters. For a table these are its entries, and take time in proportion to the pairs of points
    /// within its reach, whichever engine ran the forward pass.
    pub const MASK: Self = Self(16);

    pub(super) fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Wanted {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The gradients that were [`Wanted`], each in the shape of its input.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gradients<T, D: Layout> {
    /// Of the queries.
    pub q: Option<Array<T, D>>,
    /// Of the keys.
    pub k: Option<Array<T, D>>,
    /// Of the values, or of FastMult's u.
    pub v: Option<Array<T, D>>,
    /// Of the queries' positions. In self attention it includes their part as keys.
    pub positions: Option<ArrayD<f64>>,
    /// Of the keys' positions, in cross attention.
    pub key_positions: Option<ArrayD<f64>>,
    /// Of the mask's parameters.
    pub mask: Option<MaskGradient>,
}

/// Where one cloud's gradients of q, k and v go, each `[L, H, D]`.
pub(super) type Sinks<'a, T> = [Option<ArrayViewMut3<'a, T>>; 3];

impl<T, D: Layout> Gradients<T, D> {
    pub(super) fn sinks(&mut self, places: Places) -> Vec<Sinks<'_, T>> {
        let mut clouds = [(&mut self.q, places.queries), (&mut self.k, places.keys), (&mut self.v, places.keys)]
            .map(|(all, index)| all.as_mut().map(|all| D::clouds_mut(all.view_mut(), index.offsets()).into_iter()));
        places.keys.offsets().iter().map(|_| clouds.each_mut().map(|clouds| clouds.as_mut()?.next())).collect()
    }
}

/// The sums, over heads and clouds, of the gradients of positions and mask parameters.
pub(super) struct GeometryGradients {
    /// Of the queries and of the keys.
    positions: Option<[Array3<f64>; 2]>,
    /// `[H, parameters]`.
    mask: Option<Array2<f64>>,
}

/// One head's share of [`GeometryGradients`] in one cloud. What was not wanted is empty.
#[derive(Default)]
pub(super) struct HeadGradients {
    /// `[L, n]` for the queries and for the keys.
    pub positions: [Vec<f64>; 2],
    pub mask: Vec<f64>,
}

impl GeometryGradients {
    pub fn new(mask: &Mask, places: Places, heads: usize, wanted: Wanted) -> Self {
        let parameters = mask.parameter_count(places.queries.axes());
        Self {
            positions: wanted
                .has(Wanted::POSITIONS)
                .then(|| [places.queries, places.keys].map(PointIndex::zero_gradient)),
            mask: wanted.has(Wanted::MASK).then(|| Array2::zeros((heads, parameters))),
        }
    }

    pub fn wanted(&self) -> Wanted {
        let flag = |is_wanted, flag| if is_wanted { flag } else { Wanted::NONE };
        flag(self.positions.is_some(), Wanted::POSITIONS) | flag(self.mask.is_some(), Wanted::MASK)
    }

    pub fn add(&mut self, places: Places, cloud: usize, head: usize, share: &HeadGradients) {
        let sides = self.positions.iter_mut().flatten().zip([places.queries, places.keys]);
        for ((sum, index), share) in sides.zip(&share.positions) {
            let mut sum = sum.slice_mut(s![index.range(cloud), head % index.heads(), ..]);
            sum += &ArrayView2::from_shape(sum.dim(), share).expect("a row for each point");
        }
        if let Some(sum) = &mut self.mask {
            sum.row_mut(head).iter_mut().zip(&share.mask).for_each(|(sum, share)| *sum += share);
        }
    }

    pub fn finish<T, D: Layout>(self, mask: &Mask, places: Places, gradients: &mut Gradients<T, D>) {
        if let Some([mut queries, keys]) = self.positions {
            if places.cross {
                gradients.key_positions = Some(places.keys.shape_gradient(keys));
            } else {
                queries += &keys;
            }
            gradients.positions = Some(places.queries.shape_gradient(queries));
        }
        gradients.mask = self.mask.and_then(|by_head| mask.gradient(by_head));
    }
}
