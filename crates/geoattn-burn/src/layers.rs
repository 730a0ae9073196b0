//! Attention layers with their projections. `qkv` holds q, then k, then v, each head after head.

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use geoattn::{Cameras, PointIndex, Result, Rope};

use crate::attention::Qkv;
use crate::bridge::{Values, apply, input, shape_error, value_error};
use crate::cayley::mix_projection;
use crate::dense::{Affine, dense};
use crate::{LayerNorm, Linear, RelFlex, Rotary, URope};

fn projections(channels: usize, heads: usize, device: &Device) -> Result<[Linear; 2]> {
    if channels == 0 || !channels.is_multiple_of(heads) {
        return Err(value_error("channels", channels, format!("a multiple of the {heads} heads")));
    }
    Ok([3 * channels, channels].map(|outputs| Linear::new(channels, outputs, device)))
}

/// The weight and bias of `qkv`, once they fit the heads. The field is public, so any layer may have been put there.
fn checked(qkv: &Linear, heads: usize) -> Result<Affine> {
    let ((weight, bias), rows) = (qkv.affine(), qkv.weight.dims()[0]);
    if rows == 0 || !rows.is_multiple_of(3 * heads) || bias.as_ref().is_some_and(|bias| bias.dims() != [rows]) {
        return Err(shape_error("qkv", &weight.dims(), format!("a multiple of 3 × {heads} outputs, as in its bias")));
    }
    Ok((weight, bias))
}

/// Projects to q, k and v, `[L, 3 H D]`. STRING's matrices go into the weights, which is cheaper than a product for
/// every token.
fn project(qkv: Affine, x: Tensor<2>, norm: Option<&LayerNorm>, rotary: Option<&Rotary>) -> Result<Tensor<2>> {
    let (mut weight, mut bias) = qkv;
    if let Some(mixing) = rotary.map(Rotary::mixing).transpose()?.flatten() {
        let ([heads, size, _], [rows, _]) = (mixing.dims(), weight.dims());
        if rows != 3 * heads * size {
            return Err(value_error(
                "rotary",
                format!("for {heads} heads of {size}"),
                format!("{} channels", rows / 3),
            ));
        }
        bias = bias.map(|bias| mix_projection(bias, mixing.clone())).transpose()?;
        weight = mix_projection(weight, mixing)?;
    }
    dense(x, norm, vec![(weight, bias)], None)
}

/// One of the `parts` that lie side by side in `all`, as `[L, H, D]`.
fn part(all: &Tensor<2>, at: usize, parts: usize, heads: usize) -> Result<Tensor<3>> {
    let [length, stride] = all.dims();
    let width = stride / parts;
    apply(vec![input("x", all.clone())], |inputs, _| {
        let rows: Vec<_> = inputs[0].all().chunks(stride).map(|row| &row[at * width..][..width]).collect();
        let pullback = move |_: &[Values], grad_out: &Values, _: &[bool]| {
            let mut gradient = vec![0.0; length * stride];
            for (to, from) in gradient.chunks_mut(stride).zip(grad_out.all().chunks(width)) {
                to[at * width..][..width].copy_from_slice(from);
            }
            vec![Some(Values::new(gradient, &[length, stride]))]
        };
        Ok((Values::new(rows.concat(), &[length, heads, width / heads]), Box::new(pullback)))
    })
}

fn merge_heads(proj: &Linear, out: Tensor<3>, residual: Option<Tensor<2>>) -> Result<Tensor<2>> {
    let [length, heads, size] = out.dims();
    proj.fused(out.reshape([length, heads * size]), None, residual)
}

/// RelFlexformer self attention on `[L, channels]`, like `geoattn.nn.RelFlexAttention`.
#[derive(Module, Debug)]
#[non_exhaustive]
pub struct RelFlexAttention {
    /// The projection to q, k and v.
    pub qkv: Linear,
    /// The projection of the heads' outputs back to the channels.
    pub proj: Linear,
    /// The operator, with its mask.
    pub mask: RelFlex,
    /// The rotary embedding of q and k, before the feature map. That is not relative, so each cloud is centred on its
    /// mean for it.
    pub rotary: Option<Rotary>,
}

impl RelFlexAttention {
    /// A layer with as many heads as `mask` has, and no rotary embedding.
    pub fn new(channels: usize, mask: RelFlex, device: &Device) -> Result<Self> {
        let [qkv, proj] = projections(channels, mask.heads(), device)?;
        Ok(Self { qkv, proj, mask, rotary: None })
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
        let all = project(checked(&self.qkv, self.mask.heads())?, x, norm, self.rotary.as_ref())?;
        let qkv = match &self.rotary {
            None => Qkv::Fused(all, self.mask.heads()),
            Some(rotary) if rotary.rotates_values() => {
                return Err(value_error("rotary", "set to rotate values", "one that turns q and k alone"));
            }
            Some(rotary) => {
                let ([q, k, v], centred) = ([0, 1, 2].map(|at| part(&all, at, 3, self.mask.heads())), index.centred());
                Qkv::Apart([rotary.turn_mixed(q?, &centred)?, rotary.turn_mixed(k?, &centred)?, v?])
            }
        };
        merge_heads(&self.proj, self.mask.attend(qkv, index.into())?, residual)
    }
}

/// Softmax self attention on `[L, channels]`, within each cloud of an index. Shorter clouds make windows.
#[derive(Module, Debug)]
pub struct SoftmaxAttention {
    /// The projection to q, k and v.
    pub qkv: Linear,
    /// The projection of the heads' outputs back to the channels.
    pub proj: Linear,
    /// The rotary embedding of q and k. Without it, the positions play no part.
    pub rotary: Option<Rotary>,
    heads: usize,
}

impl SoftmaxAttention {
    /// A layer of `heads` heads, with no rotary embedding.
    pub fn new(channels: usize, heads: usize, device: &Device) -> Result<Self> {
        let [qkv, proj] = projections(channels, heads, device)?;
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
        let qkv = Qkv::Fused(project(checked(&self.qkv, self.heads)?, x, norm, self.rotary.as_ref())?, self.heads);
        let out = match &self.rotary {
            Some(rotary) => rotary.attend_mixed(qkv, index.into()),
            None => Rotary::new(Rope::default()).attend_mixed(qkv, (&PointIndex::unplaced(index.offsets())?).into()),
        };
        merge_heads(&self.proj, out?, residual)
    }
}

/// URoPE attention on `[L, channels]`, like `geoattn.nn.URoPEAttention`.
#[derive(Module, Debug)]
pub struct URopeAttention {
    /// The projection to q, k and v.
    pub qkv: Linear,
    /// The projection of the heads' outputs back to the channels.
    pub proj: Linear,
    /// The operator, with its options and masks.
    #[module(skip)]
    pub urope: URope,
    heads: usize,
}

impl URopeAttention {
    /// A layer of `heads` heads, which must divide evenly among the anchors.
    pub fn new(channels: usize, heads: usize, urope: URope, device: &Device) -> Result<Self> {
        let [qkv, proj] = projections(channels, heads, device)?;
        Ok(Self { qkv, proj, urope, heads })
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
        let qkv = Qkv::Fused(project(checked(&self.qkv, self.heads)?, x, norm, None)?, self.heads);
        merge_heads(&self.proj, self.urope.attend(qkv, cameras.into())?, residual)
    }

    /// Attends from the tokens `x` of `cameras` to the tokens `context` of `key_cameras`.
    pub fn across(
        &self,
        x: Tensor<2>,
        cameras: &Cameras,
        context: Tensor<2>,
        key_cameras: &Cameras,
    ) -> Result<Tensor<2>> {
        let (weight, bias) = checked(&self.qkv, self.heads)?;
        let third = weight.dims()[0] / 3;
        let rows = |x: Tensor<2>, first: usize, count: usize| {
            let affine =
                (weight.clone().narrow(0, first, count), bias.clone().map(|bias| bias.narrow(0, first, count)));
            project(affine, x, None, None)
        };
        let (q, kv) = (part(&rows(x, 0, third)?, 0, 1, self.heads)?, rows(context, third, 2 * third)?);
        let (k, v) = (part(&kv, 0, 2, self.heads)?, part(&kv, 1, 2, self.heads)?);
        merge_heads(&self.proj, self.urope.attention([q, k, v], (cameras, key_cameras))?, None)
    }
}
