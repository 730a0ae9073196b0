//! The layer for the tokens of images.

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use geoattn::{Cameras, Result};

use super::heads::{Context, HeadNorm, Heads, Projection, merge_heads};
use crate::{LayerNorm, Linear, URope};

/// URoPE attention on `[L, channels]`, like `geoattn.nn.URoPEAttention`. Class and register tokens are the extra tokens of
/// the cameras' views.
#[derive(Module, Debug)]
pub struct URopeAttention {
    /// The projection to q, k and v.
    pub qkv: Linear,
    /// The projection of the heads' outputs back to the channels.
    pub proj: Linear,
    /// The norm of each head of q, before any rotation.
    pub q_norm: Option<HeadNorm>,
    /// The norm of each head of k, before any rotation.
    pub k_norm: Option<HeadNorm>,
    /// The operator, with its options, masks and depths.
    #[module(skip)]
    pub urope: URope,
    #[module(skip)]
    heads: Heads,
}

impl URopeAttention {
    /// A layer of `heads` heads, which must divide evenly among the anchors.
    pub fn new(channels: usize, heads: usize, urope: URope, device: &Device) -> Result<Self> {
        let (heads, [qkv, proj]) = Heads::projections(channels, heads, device)?;
        Ok(Self { qkv, proj, q_norm: None, k_norm: None, urope, heads })
    }

    /// Gives k and v fewer heads than q, by a whole factor. `qkv` is made anew.
    pub fn key_heads(mut self, count: usize) -> Result<Self> {
        self.heads.regroup(count, &mut self.qkv).map(|()| self)
    }

    /// Puts each head of q and of k through a [`HeadNorm`].
    pub fn qk_norm(mut self) -> Self {
        [self.q_norm, self.k_norm] = self.heads.norms(&self.qkv);
        self
    }

    fn projection(&self) -> Projection<'_> {
        Projection { heads: self.heads, qkv: &self.qkv, norms: [self.q_norm.as_ref(), self.k_norm.as_ref()] }
    }

    /// Applies the layer to `[L, channels]`, with no norm and no residual.
    pub fn forward(&self, x: Tensor<2>, cameras: &Cameras) -> Result<Tensor<2>> {
        self.fused(x, cameras, None, None)
    }

    /// Computes `residual` + layer(`norm`(x)), with the norm and the sum fused into the projections.
    pub fn fused(
        &self,
        x: Tensor<2>,
        cameras: &Cameras,
        norm: Option<&LayerNorm>,
        residual: Option<Tensor<2>>,
    ) -> Result<Tensor<2>> {
        merge_heads(&self.proj, self.urope.attend(self.projection().of(x, norm)?, cameras.into())?, residual)
    }

    /// Attends from the tokens `x` of `cameras` to the tokens `context` of `key_cameras`.
    pub fn across(
        &self,
        x: Tensor<2>,
        cameras: &Cameras,
        context: Tensor<2>,
        key_cameras: &Cameras,
    ) -> Result<Tensor<2>> {
        let context = Context { tokens: context, key_mask: self.urope.kept_keys() };
        let qkv = self.projection().apart(x, None, Some(context))?;
        merge_heads(&self.proj, self.urope.attention(qkv, (cameras, key_cameras))?, None)
    }
}
