//! An operator's arguments, checked against each other.

use std::hash::{DefaultHasher, Hash, Hasher};

use ndarray::{Array3, ArrayView, Ix2, Ix3};

use super::{Features, RelFlex};
use crate::error::{Error, Result};
use crate::shapes::{check_key_mask, check_qkv, check_rows, width};
use crate::sides::HeadId;
use crate::stored::Input;
use crate::tensor::{Element, Layout, View, with_width};
use crate::{Gradients, Mask, Places, Wanted};

/// The largest spectral state, in bytes, for all heads of one cloud.
const LARGEST_STATE: f64 = (1 << 30) as f64;

/// One call of attention, or of FastMult, which has no `qk`.
pub(super) struct Call<'a, T, D: Layout> {
    pub mask: &'a Mask,
    pub key_mask: Option<&'a [bool]>,
    pub places: Places<'a>,
    /// The number of the queries' heads.
    pub heads: usize,
    pub out_shape: D,
    /// Whether the output ends in a channel that holds the row sums.
    pub has_row_sums: bool,
    qk: Option<(Features, [ArrayView<'a, T, D>; 2])>,
    pub v: ArrayView<'a, T, D>,
}

/// A call's tensors, each as one `[L, H, D]` view for each cloud. `q` and `k` are empty for FastMult.
#[derive(Clone)]
pub(super) struct Clouds<'a, V = Input<'a, Ix3>> {
    pub places: Places<'a>,
    /// The number of the queries' heads.
    pub heads: usize,
    /// The number of consecutive query heads that share a head of `k` and `v`.
    pub group: usize,
    pub q: Vec<V>,
    pub k: Vec<V>,
    pub v: Vec<V>,
}

impl<'a> Clouds<'a> {
    /// Whether a cloud has both queries and keys. The outputs and gradients of any other are zero.
    pub fn has_work(&self, cloud: usize) -> bool {
        !self.places.queries.range(cloud).is_empty() && !self.v[cloud].shape().contains(&0)
    }

    /// The k that a query head reads.
    pub fn k_of(&self, HeadId { cloud, head }: HeadId) -> Input<'a, Ix2> {
        self.k[cloud].head(head / self.group)
    }

    /// The v that a query head reads.
    pub fn v_of(&self, HeadId { cloud, head }: HeadId) -> Input<'a, Ix2> {
        self.v[cloud].head(head / self.group)
    }

    /// The q, k and v of a query head.
    pub fn qkv_of(&self, id: HeadId) -> [Input<'a, Ix2>; 3] {
        [self.q[id.cloud].head(id.head), self.k_of(id), self.v_of(id)]
    }
}

/// A call's tensors in their stored type.
pub(super) type Views<'a, T> = Clouds<'a, View<'a, T, Ix3>>;

pub(super) fn views<T>(clouds: &[Array3<T>]) -> Vec<View<'_, T, Ix3>> {
    clouds.iter().map(|cloud| cloud.view()).collect()
}

impl<'a, T: Element> Views<'a, T> {
    /// The tensors as the engines take them.
    pub fn inputs(&self) -> Clouds<'a> {
        let [q, k, v] = [&self.q, &self.k, &self.v].map(|clouds| clouds.iter().copied().map(T::input).collect());
        Clouds { places: self.places, heads: self.heads, group: self.group, q, k, v }
    }
}

impl<'a, T, D: Layout> Call<'a, T, D> {
    pub fn attention(op: &RelFlex<'a>, [q, k, v]: [ArrayView<'a, T, D>; 3], places: Places<'a>) -> Result<Self> {
        check_qkv(&[q, k, v], places.ends())?;
        op.features.check()?;
        let count = match op.features {
            Features::Favor { .. } if op.has_row_sums => {
                let remedy = "FAVOR scales each row, so map q and k first and use the identity";
                return Err(Error::unsupported("features", "row sums under FAVOR", remedy));
            }
            Features::Favor { count, .. } => count,
            Features::Relu | Features::Elu | Features::Identity => width(q.shape()),
        };
        let call = Self::new(op, v, places, q.shape()[1])?;
        let out_shape = with_width(call.out_shape, width(v.shape()) + usize::from(op.has_row_sums));
        if op.has_row_sums && width(v.shape()) == 0 {
            return Err(Error::dimensions("v", v.shape(), "at least one channel beside the row sums"));
        }
        Self { qk: Some((op.features, [q, k])), out_shape, has_row_sums: op.has_row_sums, ..call }.check_state(count)
    }

    pub fn fast_mult(op: &RelFlex<'a>, u: ArrayView<'a, T, D>, places: Places<'a>) -> Result<Self> {
        Self::new(op, u, places, u.shape()[1])?.check_state(1)
    }

    fn new(op: &RelFlex<'a>, u: ArrayView<'a, T, D>, places: Places<'a>, heads: usize) -> Result<Self> {
        let (Places { queries, keys, .. }, RelFlex { mask, key_mask, .. }) = (places, *op);
        places.check(heads)?;
        check_rows("u", u.shape(), keys.offsets())?;
        if mask.is_ball() {
            let remedy = "use softmax, or a Radial mask, which a grid can follow";
            return Err(Error::unsupported("mask", "linear attention under a Ball", remedy));
        }
        mask.check(heads, queries.axes())?;
        check_key_mask(key_mask, keys.len())?;
        let mut out_shape = u.raw_dim();
        out_shape[1] = heads;
        match u.ndim() {
            3 => out_shape[0] = queries.len(),
            _ => out_shape[2] = queries.offsets().first().copied().unwrap_or(u.shape()[2]),
        }
        if check_rows("out", out_shape.slice(), queries.offsets()).is_err() {
            let found = format!("{:?}", queries.offsets());
            return Err(Error::value("offsets", found, "clouds of one length, as the tensors are stacked"));
        }
        Ok(Self { mask, key_mask, places, heads, out_shape, has_row_sums: false, qk: None, v: u })
    }

    /// Refuses a vast spectral state. It is a product of four sizes, so small arguments can ask for one.
    fn check_state(self, features: usize) -> Result<Self> {
        let Some(spectral) = self.mask.spectral() else { return Ok(self) };
        let sizes = [self.heads, 2 * spectral.count(), features, width(self.v.shape()), size_of::<f32>()];
        let bytes: f64 = sizes.iter().map(|&size| size as f64).product();
        if bytes > LARGEST_STATE {
            let request = format!("a state of {:.1} GiB", bytes / f64::from(1 << 30));
            return Err(Error::unsupported(
                "mask",
                request,
                "use fewer frequencies or smaller heads, for at most 1 GiB",
            ));
        }
        Ok(self)
    }

    /// The feature map and the head size, for attention.
    pub fn features(&self) -> Option<(Features, usize)> {
        self.qk.as_ref().map(|(features, [q, _])| (*features, width(q.shape())))
    }

    pub fn clouds(&self) -> Views<'a, T> {
        let (queries, keys) = (self.places.queries.offsets(), self.places.keys.offsets());
        let (q, k) = self.qk.map_or_else(Default::default, |(_, [q, k])| (D::clouds(q, queries), D::clouds(k, keys)));
        let group = self.heads.checked_div(self.v.shape()[1]).unwrap_or(1);
        Clouds { places: self.places, heads: self.heads, group, q, k, v: D::clouds(self.v, keys) }
    }

    /// A hash of the shapes, of the key mask, and of the mask's kind and size.
    pub fn signature(&self) -> u64 {
        let Places { queries, keys, .. } = self.places;
        let mut hasher = DefaultHasher::new();
        (queries.offsets(), keys.offsets(), queries.axes(), self.v.shape(), self.features()).hash(&mut hasher);
        (self.mask.name(), self.mask.parameter_count(queries.axes()), self.key_mask).hash(&mut hasher);
        hasher.finish()
    }
}

impl<T: bytemuck::Zeroable, D: Layout> Call<'_, T, D> {
    /// Checks a backward pass's own arguments, and makes room for the features' gradients.
    pub fn zero_gradients(&self, grad_out: &ArrayView<T, D>, wanted: Wanted) -> Result<Gradients<T, D>> {
        self.mask.check_wanted(wanted)?;
        wanted.check(Wanted::POSITIONS | Wanted::MASK)?;
        let [q, k] = [0, 1].map(|at| self.qk.as_ref().map(|(_, qk)| qk[at].raw_dim()));
        Gradients::zeros([q, k, Some(self.v.raw_dim())], self.out_shape, grad_out, wanted)
    }
}
