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
    /// The gains of the RMS norms on each head's queries and keys, under `qk_norm`.
    q_gain: Option<Param<Tensor<1>>>,
    k_gain: Option<Param<Tensor<1>>>,
    pub mask: Option<RelFlex>,
    /// The layer that reads from each token how deep it lies, for an encoding that learns that.
    pub depth: Option<Linear>,
    #[module(skip)]
    heads: usize,
}

/// Scales each head of `x` to a root mean square of 1, and then by the `gain`. Without one, `x` stays as it is.
fn rms_norm(x: Tensor<3>, gain: &Option<Param<Tensor<1>>>) -> Tensor<3> {
    const FLOOR: f32 = 1e-5;
    let Some(gain) = gain else { return x };
    x.clone() / ((x.clone() * x).mean_dim(2) + FLOOR).sqrt() * gain.val().unsqueeze::<3>()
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

    pub fn new(&Settings { width, heads, qk_norm, .. }: &Settings, focus: f32, device: &Device) -> Self {
        let ([q, k], [v, out]) = (
            [(); 2].map(|()| Self::focused(width, width, focus, device)),
            [(); 2].map(|()| Linear::new(width, width, device)),
        );
        let [q_gain, k_gain] = [(); 2]
            .map(|()| (qk_norm == Some(true)).then(|| Param::from_tensor(Tensor::ones([width / heads], device))));
        Self { norm: LayerNorm::new(width, device), q, k, v, out, q_gain, k_gain, mask: None, depth: None, heads }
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
        let qkv = [
            rms_norm(split(&self.q, queries.clone())?, &self.q_gain),
            rms_norm(split(&self.k, sources.clone())?, &self.k_gain),
            split(&self.v, sources.clone())?,
        ];
        let found = match &self.depth {
            Some(layer) => geometry.attend_at_depths(qkv, layer, [queries, sources])?,
            None => geometry.attend(qkv, self.mask.as_ref())?,
        };
        Ok(self.out.fused(found.reshape(x.dims()), None, Some(x))?)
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
    pub fn new(settings: &Settings, device: &Device) -> Self {
        let width = settings.width;
        Self { norm: LayerNorm::new(width, device), mlp: Mlp::new([width, settings.hidden_width(), width], device) }
    }

    pub fn forward(&self, x: Tensor<2>) -> Result<Tensor<2>> {
        Ok(self.mlp.fused(x.clone(), Some(&self.norm), Some(x))?)
    }
}
