//! An operator's arguments, checked against each other.

use std::hash::{DefaultHasher, Hash, Hasher};

use ndarray::{ArrayView, Ix3};

use super::Features;
use crate::error::{Error, Result};
use crate::mask::Kind;
use crate::shapes::{check_qkv, check_rows, width};
use crate::stored::Input;
use crate::tensor::{Element, Layout, View};
use crate::{Gradients, Mask, Places, Wanted};

/// The largest spectral state, in bytes, for all heads of one cloud.
const LARGEST_STATE: f64 = (1 << 30) as f64;

/// One call of attention, or of FastMult, which has no `qk`.
pub(super) struct Call<'a, T, D: Layout> {
    pub mask: &'a Mask,
    pub places: Places<'a>,
    pub heads: usize,
    pub out_shape: D,
    qk: Option<(Features, [ArrayView<'a, T, D>; 2])>,
    pub v: ArrayView<'a, T, D>,
}

/// A call's tensors, each as one `[L, H, D]` view for each cloud. `q` and `k` are empty for FastMult.
pub(super) struct Clouds<'a, V = Input<'a, Ix3>> {
    pub places: Places<'a>,
    pub heads: usize,
    pub q: Vec<V>,
    pub k: Vec<V>,
    pub v: Vec<V>,
}

impl Clouds<'_> {
    /// Whether a cloud has both queries and keys. The outputs and gradients of any other are zero.
    pub fn has_work(&self, cloud: usize) -> bool {
        !self.places.queries.range(cloud).is_empty() && !self.v[cloud].shape().contains(&0)
    }
}

impl<'a, T, D: Layout> Call<'a, T, D> {
    pub fn attention(
        mask: &'a Mask,
        features: Features,
        [q, k, v]: [ArrayView<'a, T, D>; 3],
        places: Places<'a>,
    ) -> Result<Self> {
        check_qkv(&[q, k, v], places.ends())?;
        features.check()?;
        let call = Self { qk: Some((features, [q, k])), ..Self::fast_mult(mask, v, places)? };
        let count = if let Features::Favor { count, .. } = features { count } else { width(q.shape()) };
        call.check_state(count)
    }

    pub fn fast_mult(mask: &'a Mask, u: ArrayView<'a, T, D>, places: Places<'a>) -> Result<Self> {
        let Places { queries, keys, .. } = places;
        let heads = u.shape()[1];
        places.check(heads)?;
        check_rows("u", u.shape(), keys.offsets())?;
        mask.check(heads, queries.axes())?;
        let mut out_shape = u.raw_dim();
        match u.ndim() {
            3 => out_shape[0] = queries.len(),
            _ => out_shape[2] = queries.offsets().first().copied().unwrap_or(u.shape()[2]),
        }
        if check_rows("out", out_shape.slice(), queries.offsets()).is_err() {
            let found = format!("{:?}", queries.offsets());
            return Err(Error::value("offsets", found, "clouds of one length, as the tensors are stacked"));
        }
        Self { mask, places, heads, out_shape, qk: None, v: u }.check_state(1)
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

    /// The same call with other values of the same shape.
    pub fn with_values<'b>(&'b self, v: ArrayView<'b, T, D>) -> Call<'b, T, D> {
        let qk = self.qk.as_ref().map(|(features, [q, k])| (*features, [q.view(), k.view()]));
        Call { mask: self.mask, places: self.places, heads: self.heads, out_shape: self.out_shape, qk, v }
    }

    /// The tensors as the engines take them.
    pub fn inputs(&self) -> Clouds<'a>
    where
        T: Element,
    {
        let Clouds { places, heads, q, k, v } = self.clouds();
        let [q, k, v] = [q, k, v].map(|clouds| clouds.into_iter().map(T::input).collect());
        Clouds { places, heads, q, k, v }
    }

    pub fn clouds(&self) -> Clouds<'a, View<'a, T, Ix3>> {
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

impl<T: bytemuck::Zeroable, D: Layout> Call<'_, T, D> {
    /// Checks a backward pass's own arguments, and makes room for the features' gradients.
    pub fn zero_gradients(&self, grad_out: &ArrayView<T, D>, wanted: Wanted) -> Result<Gradients<T, D>> {
        if wanted.has(Wanted::MASK) && self.mask.0 == Kind::Uniform {
            return Err(Error::unsupported("wanted", "the gradient of the uniform mask", "it has no parameters"));
        }
        wanted.check(Wanted::POSITIONS | Wanted::MASK)?;
        let [q, k] = [0, 1].map(|at| self.qk.as_ref().map(|(_, qk)| qk[at].raw_dim()));
        Gradients::zeros([q, k, Some(self.v.raw_dim())], self.out_shape, grad_out, wanted)
    }
}
