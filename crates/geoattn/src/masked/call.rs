//! The arguments of softmax under a mask, checked against each other.

use std::hash::{DefaultHasher, Hash, Hasher};

use ndarray::ArrayView;

use super::{Clouds, MaskedSoftmax};
use crate::error::{Error, Result};
use crate::shapes::{check_key_mask, check_qkv, check_scale, check_tol, width};
use crate::simd::padded;
use crate::tensor::{Element, Layout, inputs, with_width};
use crate::{Gradients, Places, Wanted};

/// One call, without its features.
pub(super) struct Call<'a> {
    pub op: MaskedSoftmax<'a>,
    pub places: Places<'a>,
    /// The number of the queries' heads.
    pub heads: usize,
    /// The number of the queries' heads that share one of the keys'.
    pub group: usize,
    /// The channels of q and k, and those of v.
    pub widths: [usize; 2],
    /// The factor on the logits.
    pub scale: f64,
}

impl<'a> Call<'a> {
    pub fn new<T, D: Layout>(op: MaskedSoftmax<'a>, qkv: &[ArrayView<T, D>; 3], places: Places<'a>) -> Result<Self> {
        let ([heads, key_heads, _], [size, _, values]) =
            (qkv.each_ref().map(|x| x.shape()[1]), qkv.each_ref().map(|x| width(x.shape())));
        places.check(heads)?;
        check_qkv(qkv, places.ends())?;
        if op.mask.spectral().is_some() {
            return Err(Error::unsupported("mask", "softmax under a Spectral mask", "use one that is never negative"));
        }
        op.mask.check(heads, places.queries.axes())?;
        check_tol(op.tol)?;
        check_scale(op.scale)?;
        check_key_mask(op.key_mask, places.keys.len())?;
        let scale = op.scale.unwrap_or((size as f64).sqrt().recip());
        Ok(Self { op, places, heads, group: (heads / key_heads.max(1)).max(1), widths: [size, values], scale })
    }

    /// The channels of one head of the output.
    pub fn out_width(&self) -> usize {
        self.widths[1] + usize::from(self.op.log_sums)
    }

    pub fn out_shape<T, D: Layout>(&self, [q, ..]: &[ArrayView<T, D>; 3]) -> D {
        with_width(q.raw_dim(), self.out_width())
    }

    /// The heads of q, k and v that one of the queries' heads reads.
    pub fn heads_of(&self, head: usize) -> [usize; 3] {
        [head, head / self.group, head / self.group]
    }

    /// Whether a key of a cloud takes part.
    pub fn is_kept(&self, cloud: usize) -> impl Fn(usize) -> bool {
        let mask = self.op.key_mask.map(|mask| &mask[self.places.keys.range(cloud)]);
        move |key| mask.is_none_or(|mask| mask[key])
    }

    /// Whether a cloud has queries, and keys that take part. The outputs and gradients of any other are zero.
    pub fn has_work(&self, cloud: usize) -> bool {
        let has_keys = (0..self.places.keys.range(cloud).len()).any(self.is_kept(cloud));
        has_keys && self.widths[1] > 0 && !self.places.queries.range(cloud).is_empty()
    }

    /// About the bytes of the working copies in one head's forward pass.
    pub fn job_bytes(&self, cloud: usize) -> usize {
        let points = self.places.queries.range(cloud).len() + self.places.keys.range(cloud).len();
        points * (padded(self.widths[0]) + padded(self.widths[1]) + 24) * size_of::<f32>()
    }

    pub fn inputs<'x, T: Element, D: Layout>(&self, [q, k, v]: [ArrayView<'x, T, D>; 3]) -> [Clouds<'x>; 3] {
        let ends = self.places.ends();
        [inputs(q, ends.queries), inputs(k, ends.keys), inputs(v, ends.keys)]
    }

    /// A hash of the shapes, the mask's kind, and the keys that take part.
    pub fn signature(&self) -> u64 {
        let (ends, mut hasher) = (self.places.ends(), DefaultHasher::new());
        (ends.queries, ends.keys, self.heads, self.widths, self.op.mask.name(), self.op.key_mask).hash(&mut hasher);
        hasher.finish()
    }

    /// Checks a backward pass's own arguments, and makes room for the features' gradients.
    pub fn zero_gradients<T: bytemuck::Zeroable, D: Layout>(
        &self,
        qkv: &[ArrayView<T, D>; 3],
        grad_out: &ArrayView<T, D>,
        wanted: Wanted,
    ) -> Result<Gradients<T, D>> {
        self.op.mask.check_wanted(wanted)?;
        wanted.check(Wanted::POSITIONS | Wanted::MASK)?;
        Gradients::zeros(qkv.each_ref().map(|x| Some(x.raw_dim())), self.out_shape(qkv), grad_out, wanted)
    }
}
