//! Softmax attention within whole clouds or windows.

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use geoattn::{PointIndex, Result, Rope};

use super::heads::{Heads, Projection, merge_heads};
use crate::attention::Qkv;
use crate::{LayerNorm, Linear, Rotary};

/// Softmax self attention on `[L, channels]`, within each cloud of an index. Shorter clouds make windows.
///
/// For softmax under a mask, give [`RelFlexAttention`](crate::RelFlexAttention) an operator that is set to
/// [`softmax`](crate::RelFlex::softmax).
#[derive(Module, Debug)]
pub struct SoftmaxAttention {
    /// The projection to q, k and v.
    pub qkv: Linear,
    /// The projection of the heads' outputs back to the channels.
    pub proj: Linear,
    /// The rotary embedding of q and k. Without it, the positions play no part.
    pub rotary: Option<Rotary>,
    #[module(skip)]
    heads: Heads,
}

impl SoftmaxAttention {
    /// A layer of `heads` heads, with no rotary embedding.
    pub fn new(channels: usize, heads: usize, device: &Device) -> Result<Self> {
        let (heads, [qkv, proj]) = Heads::projections(channels, heads, device)?;
        Ok(Self { qkv, proj, rotary: None, heads })
    }

    /// Applies the layer to `[L, channels]`, with no norm and no residual.
    pub fn forward(&self, x: Tensor<2>, index: &PointIndex) -> Result<Tensor<2>> {
        self.fused(x, index, None, None)
    }

    /// Computes `residual` + layer(`norm`(x)), with the norm and the sum fused into the projections.
    pub fn fused(
        &self,
        x: Tensor<2>,
        index: &PointIndex,
        norm: Option<&LayerNorm>,
        residual: Option<Tensor<2>>,
    ) -> Result<Tensor<2>> {
        let projection = Projection { heads: self.heads, qkv: &self.qkv, norms: [None; 2] };
        let qkv = Qkv::Fused(projection.mixed(x, norm, self.rotary.as_ref())?, self.heads.queries);
        let out = match &self.rotary {
            Some(rotary) => rotary.attend_mixed(qkv, index.into()),
            None => Rotary::new(Rope::default()).attend_mixed(qkv, (&PointIndex::unplaced(index.offsets())?).into()),
        };
        merge_heads(&self.proj, out?, residual)
    }
}
