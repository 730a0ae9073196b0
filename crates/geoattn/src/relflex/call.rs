//! An operator's arguments, checked against each other.

use std::hash::{DefaultHasher, Hash, Hasher};

use ndarray::{ArrayView, Ix3};

use super::{Features, Gradients, Wanted};
use crate::error::{Error, Result};
use crate::mask::Kind;
use crate::tensor::{Layout, View, with_width};
use crate::{Mask, Places, PointIndex};

const LARGEST_HEAD: usize = 256;

/// One call of attention, or of FastMult, which has no `qk`.
pub(super) struct Call<'a, T, D: Layout> {
    pub mask: &'a Mask,
    pub places: Places<'a>,
    pub heads: usize,
    pub out_shape: D,
    qk: Option<(Features, [ArrayView<'a, T, D>; 2])>,
    v: ArrayView<'a, T, D>,
}

/// A call's tensors, each as one `[L, H, D]` view for each cloud. `q` and `k` are empty for FastMult.
pub(super) struct Clouds<'a, T> {
    pub places: Places<'a>,
    pub heads: usize,
    pub q: Vec<View<'a, T, Ix3>>,
    pub k: Vec<View<'a, T, Ix3>>,
    pub v: Vec<View<'a, T, Ix3>>,
}

impl<T> Clouds<'_, T> {
    /// Whether a cloud has both queries and keys. The outputs and gradients of any other are zero.
    pub fn has_work(&self, cloud: usize) -> bool {
        !self.places.queries.range(cloud).is_empty() && !self.v[cloud].is_empty()
    }
}

impl<'a, T, D: Layout> Call<'a, T, D> {
    pub fn attention(
        mask: &'a Mask,
        features: Features,
        [q, k, v]: [ArrayView<'a, T, D>; 3],
        places: Places<'a>,
    ) -> Result<Self> {
        let size = width(q.shape());
        if !(1..=LARGEST_HEAD).contains(&size) {
            return Err(Error::dimensions("q", q.shape(), format!("1 to {LARGEST_HEAD} channels a head")));
        }
        check_rows("q", q.shape(), places.queries)?;
        check_rows("k", k.shape(), places.keys)?;
        if k.shape()[1] != q.shape()[1] || width(k.shape()) != size {
            return Err(Error::dimensions("k", k.shape(), format!("{} heads of {size} channels, as q", q.shape()[1])));
        }
        if with_width(v.raw_dim(), size) != k.raw_dim() {
            return Err(Error::dimensions(
                "v",
                v.shape(),
                format!("that of k, {:?}, but for the last axis", k.shape()),
            ));
        }
        features.check()?;
        Ok(Self { qk: Some((features, [q, k])), ..Self::fast_mult(mask, v, places)? })
    }

    pub fn fast_mult(mask: &'a Mask, u: ArrayView<'a, T, D>, places: Places<'a>) -> Result<Self> {
        let Places { queries, keys, .. } = places;
        let (heads, clouds) = (u.shape()[1], queries.offsets().len());
        if keys.offsets().len() != clouds {
            let found = format!("{} clouds", keys.offsets().len());
            return Err(Error::shape("key_offsets", found, format!("{clouds}, as the queries have")));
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
        check_rows("u", u.shape(), keys)?;
        mask.check(heads, queries.axes())?;
        let mut out_shape = u.raw_dim();
        match u.ndim() {
            3 => out_shape[0] = queries.len(),
            _ => out_shape[2] = queries.offsets().first().copied().unwrap_or(u.shape()[2]),
        }
        if check_rows("out", out_shape.slice(), queries).is_err() {
            let found = format!("{:?}", queries.offsets());
            return Err(Error::value("offsets", found, "clouds of one length, as the tensors are stacked"));
        }
        Ok(Self { mask, places, heads, out_shape, qk: None, v: u })
    }

    /// The feature map and the head size, for attention.
    pub fn features(&self) -> Option<(Features, usize)> {
        self.qk.as_ref().map(|(features, [q, _])| (*features, width(q.shape())))
    }

    pub fn clouds(&self) -> Clouds<'a, T> {
        let (queries, keys) = (self.places.queries.offsets(), self.places.keys.offsets());
        let (q, k) = self.qk.map_or_else(Default::default, |(_, [q, k])| (D::clouds(q, queries), D::clouds(k, keys)));
        Clouds { places: self.places, heads: self.heads, q, k, v: D::clouds(self.v, keys) }
    }

    /// A hash of the shapes, and of the mask's kind and size.
    pub fn signature(&self) -> u64 {
        let Places { queries, keys, .. } = self.places;
        let mut hasher = DefaultHasher::new();
        (queries.offsets(), keys.offsets(), queries.axes(), self.v.shape(), self.features()).hash(&mut hasher);
        (self.mask.name(), self.mask.parameter_count(queries.axes())).hash(&mut hasher);
        hasher.finish()
    }
}

impl<T: Clone + Default, D: Layout> Call<'_, T, D> {
    /// Checks a backward pass's own arguments, and makes room for the features' gradients.
    pub fn zero_gradients(&self, grad_out: &[usize], wanted: Wanted) -> Result<Gradients<T, D>> {
        if grad_out != self.out_shape.slice() {
            let expected = format!("that of the output, {:?}", self.out_shape.slice());
            return Err(Error::dimensions("grad_out", grad_out, expected));
        }
        if wanted.has(Wanted::MASK) && self.mask.0 == Kind::Uniform {
            return Err(Error::unsupported("wanted", "the gradient of the uniform mask", "it has no parameters"));
        }
        let zeros = |which, like: &ArrayView<T, D>| wanted.has(which).then(|| crate::simd::zeros(like.raw_dim()));
        Ok(Gradients {
            q: self.qk.as_ref().and_then(|(_, [q, _])| zeros(Wanted::Q, q)),
            k: self.qk.as_ref().and_then(|(_, [_, k])| zeros(Wanted::K, k)),
            v: zeros(Wanted::V, &self.v),
            positions: None,
            key_positions: None,
            mask: None,
        })
    }
}

fn width(shape: &[usize]) -> usize {
    shape[shape.len() - 1]
}

/// Checks that a tensor has one row for each point of `index`.
fn check_rows(argument: &'static str, shape: &[usize], index: &PointIndex) -> Result<()> {
    let clouds = index.offsets().len();
    let &[batch, _, length, _] = shape else {
        let expected = || format!("[{}, H, D], a row for each position", index.len());
        return if shape[0] == index.len() { Ok(()) } else { Err(Error::dimensions(argument, shape, expected())) };
    };
    if batch != clouds {
        return Err(Error::dimensions(argument, shape, format!("[{clouds}, H, L, D], as there are {clouds} clouds")));
    }
    match (0..clouds).find(|&cloud| index.range(cloud).len() != length) {
        Some(cloud) => {
            let expected = format!("a row for each of the {} positions of cloud {cloud}", index.range(cloud).len());
            Err(Error::dimensions(argument, shape, expected))
        }
        None => Ok(()),
    }
}
