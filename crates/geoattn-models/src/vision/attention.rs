//! The two halves of a transformer block, under any [`Geometry`].

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use geoattn_burn::{LayerNorm, Linear, Mlp, RelFlex};
use geoattn_tasks::Result;
use geoattn_tasks::settings::Settings;

use super::Geometry;

#[derive(Module, Debug)]
pub(crate) struct Attention {
    pub norm: LayerNorm,
    q: Linear,
    k: Linear,
    v: Linear,
    out: Linear,
    pub mask: Option<RelFlex>,
    #[module(skip)]
    heads: usize,
}

impl Attention {
    /// A layer for queries or keys, whose bias starts at `focus`.
    ///
    /// As the two share it, a rotary embedding makes attention local from the first step.
    pub fn focused(inputs: usize, outputs: usize, focus: f32, device: &Device) -> Linear {
        let mut layer = Linear::new(inputs, outputs, device);
        layer.bias = Some(Param::from_tensor(Tensor::full([outputs], focus, device)));
        layer
    }

    pub fn new(&Settings { width, heads, .. }: &Settings, focus: f32, device: &Device) -> Self {
        let ([q, k], [v, out]) = (
            [(); 2].map(|()| Self::focused(width, width, focus, device)),
            [(); 2].map(|()| Linear::new(width, width, device)),
        );
        Self { norm: LayerNorm::new(width, device), q, k, v, out, mask: None, heads }
    }

    /// `x`, plus what `queries` find among `sources`. Both have been through a norm.
    pub fn forward(
        &self,
        x: Tensor<2>,
        queries: Tensor<2>,
        sources: Tensor<2>,
        geometry: &Geometry,
    ) -> Result<Tensor<2>> {
        let split = |layer: &Linear, x: Tensor<2>| -> Result<Tensor<3>> {
            let [count, width] = x.dims();
            Ok(layer.forward(x)?.reshape([count, self.heads, width / self.heads]))
        };
        let qkv = [split(&self.q, queries)?, split(&self.k, sources.clone())?, split(&self.v, sources)?];
        Ok(self.out.fused(geometry.attend(qkv, self.mask.as_ref())?.reshape(x.dims()), None, Some(x))?)
    }

    /// Self attention.
    pub fn within(&self, x: Tensor<2>, geometry: &Geometry) -> Result<Tensor<2>> {
        let normed = self.norm.forward(x.clone())?;
        self.forward(x, normed.clone(), normed, geometry)
    }
}

#[derive(Module, Debug)]
pub(crate) struct Feed {
    norm: LayerNorm,
    mlp: Mlp,
}

impl Feed {
    pub fn new(&Settings { width, expansion, .. }: &Settings, device: &Device) -> Self {
        Self { norm: LayerNorm::new(width, device), mlp: Mlp::new([width, expansion * width, width], device) }
    }

    pub fn forward(&self, x: Tensor<2>) -> Result<Tensor<2>> {
        Ok(self.mlp.fused(x.clone(), Some(&self.norm), Some(x))?)
    }
}
