//! From a layer's tokens to the heads of q, k and v, and back.

use std::ops::Range;

use burn::module::{Module, Param};
use burn::tensor::{Device, Int, Tensor, TensorData};
use geoattn::Result;

use crate::attention::Qkv;
use crate::bridge::{Values, apply, input, shape_error, value_error};
use crate::cayley::mix_projection;
use crate::dense::{Affine, dense};
use crate::{LayerNorm, Linear, Rotary};

/// The RMS norm of each head of q or of k, with ε = 1e-5 and a gain that the heads share.
#[derive(Module, Debug)]
#[non_exhaustive]
pub struct HeadNorm {
    /// The gain, `[D]`.
    pub weight: Param<Tensor<1>>,
}

impl HeadNorm {
    /// A norm for heads of `size` channels, with a gain of 1.
    pub fn new(size: usize, device: &Device) -> Self {
        Self { weight: Param::from_tensor(Tensor::ones([size], device)) }
    }

    /// Normalises each head of `[L, H, D]`.
    pub fn forward(&self, x: Tensor<3>) -> Result<Tensor<3>> {
        let [size] = self.weight.dims();
        if x.dims()[2] != size {
            return Err(shape_error("x", &x.dims(), format!("[L, H, {size}]")));
        }
        if x.dims().contains(&0) {
            return Ok(x);
        }
        Ok(x.clone() / (x.square().mean_dim(2) + 1e-5).sqrt() * self.weight.val().unsqueeze())
    }
}

/// The number of a layer's query heads, and that of its heads of k and v.
#[derive(Clone, Copy, Debug)]
pub(super) struct Heads {
    pub queries: usize,
    pub keys: usize,
}

impl Heads {
    /// `qkv` and `proj` for as many heads of k and v as of q.
    pub fn projections(channels: usize, heads: usize, device: &Device) -> Result<(Self, [Linear; 2])> {
        if channels == 0 || !channels.is_multiple_of(heads) {
            return Err(value_error("channels", channels, format!("a multiple of the {heads} heads")));
        }
        let projections = [3 * channels, channels].map(|outputs| Linear::new(channels, outputs, device));
        Ok((Self { queries: heads, keys: heads }, projections))
    }

    /// Gives k and v so many heads, with a new `qkv` to fit.
    pub fn regroup(&mut self, keys: usize, qkv: &mut Linear) -> Result<()> {
        if keys == 0 || !self.queries.is_multiple_of(keys) {
            return Err(value_error("key_heads", keys, format!("a divisor of the {} heads", self.queries)));
        }
        let (size, has_bias) = (self.size(qkv), qkv.bias.is_some());
        self.keys = keys;
        *qkv = Linear::new(qkv.weight.dims()[1], self.all() * size, &qkv.weight.device());
        qkv.bias.take_if(|_| !has_bias);
        Ok(())
    }

    /// The norms of q and of k, for the heads of `qkv`.
    pub fn norms(self, qkv: &Linear) -> [Option<HeadNorm>; 2] {
        [(); 2].map(|()| Some(HeadNorm::new(self.size(qkv), &qkv.weight.device())))
    }

    /// The heads of q, k and v together.
    fn all(self) -> usize {
        self.queries + 2 * self.keys
    }

    fn size(self, qkv: &Linear) -> usize {
        qkv.weight.dims()[0] / self.all()
    }
}

/// A layer's way from its tokens to q, k and v.
pub(super) struct Projection<'a> {
    pub heads: Heads,
    pub qkv: &'a Linear,
    /// The norms of q and of k.
    pub norms: [Option<&'a HeadNorm>; 2],
}

/// The tokens that give a layer's keys and values in cross attention.
pub(super) struct Context<'a> {
    pub tokens: Tensor<2>,
    pub key_mask: Option<&'a [bool]>,
}

impl Projection<'_> {
    /// The weight and bias of `qkv`, once they fit the heads. The field is public, so any layer may have been put there.
    fn checked(&self) -> Result<Affine> {
        let ((weight, bias), rows, all) = (self.qkv.affine(), self.qkv.weight.dims()[0], self.heads.all());
        if rows == 0 || !rows.is_multiple_of(all) || bias.as_ref().is_some_and(|bias| bias.dims() != [rows]) {
            let expected = format!("outputs for {all} heads of q, k and v, as in its bias");
            return Err(shape_error("qkv", &weight.dims(), expected));
        }
        Ok((weight, bias))
    }

    /// Whether q, k and v have as many heads and need no norm, so that they can stay in one tensor.
    pub fn is_plain(&self) -> bool {
        self.heads.keys == self.heads.queries && self.norms.iter().all(Option::is_none)
    }

    /// A plain projection's q, k and v, `[L, 3 H D]`. STRING's matrices go into the weights, which is cheaper than a
    /// product for every token.
    pub fn mixed(&self, x: Tensor<2>, norm: Option<&LayerNorm>, rotary: Option<&Rotary>) -> Result<Tensor<2>> {
        let (mut weight, mut bias) = self.checked()?;
        if let Some(mixing) = rotary.map(Rotary::mixing).transpose()?.flatten() {
            let ([heads, size, _], [rows, _]) = (mixing.dims(), weight.dims());
            if rows != 3 * heads * size {
                let found = format!("for {heads} heads of {size}");
                return Err(value_error("rotary", found, format!("{} channels", rows / 3)));
            }
            bias = bias.map(|bias| mix_projection(bias, mixing.clone())).transpose()?;
            weight = mix_projection(weight, mixing)?;
        }
        dense(x, norm, vec![(weight, bias)], None)
    }

    /// q, k and v for self attention, in one tensor where they can be.
    pub fn of(&self, x: Tensor<2>, norm: Option<&LayerNorm>) -> Result<Qkv> {
        match self.is_plain() {
            true => Ok(Qkv::Fused(self.mixed(x, norm, None)?, self.heads.queries)),
            false => self.apart(x, norm, None).map(Qkv::Apart),
        }
    }

    /// q from `x`, and k and v from the `context` if there is one.
    pub fn apart(&self, x: Tensor<2>, norm: Option<&LayerNorm>, context: Option<Context>) -> Result<[Tensor<3>; 3]> {
        let ((weight, bias), size) = (self.checked()?, self.heads.size(self.qkv));
        let project = |x: Tensor<2>, heads: Range<usize>| {
            let (first, count) = (heads.start * size, heads.len() * size);
            let rows = (weight.clone().narrow(0, first, count), bias.clone().map(|bias| bias.narrow(0, first, count)));
            dense(x, norm, vec![rows], None)
        };
        let (Heads { queries, keys }, all) = (self.heads, self.heads.all());
        let (of_queries, of_keys, first) = match context {
            Some(context) => (project(x, 0..queries)?, project(context.cleared(), queries..all)?, 0),
            None => project(x, 0..all).map(|all| (all.clone(), all, queries))?,
        };
        let normed = |x, norm: Option<&HeadNorm>| norm.into_iter().try_fold(x, |x, norm| norm.forward(x));
        Ok([
            normed(part(&of_queries, 0..queries, size)?, self.norms[0])?,
            normed(part(&of_keys, first..first + keys, size)?, self.norms[1])?,
            part(&of_keys, first + keys..first + 2 * keys, size)?,
        ])
    }
}

impl Context<'_> {
    /// The tokens with zeros for the masked ones. NaN in those would reach the projection's gradient, even times zero.
    fn cleared(self) -> Tensor<2> {
        let ([length, channels], device) = (self.tokens.dims(), self.tokens.device());
        let Some(mask) = self.key_mask.filter(|mask| mask.len() == length && mask.contains(&false)) else {
            return self.tokens;
        };
        let is_masked = TensorData::new(mask.iter().map(|is_kept| !is_kept).collect(), [length, 1]);
        self.tokens
            .mask_fill(Tensor::<2, burn::tensor::Bool>::from_data(is_masked, &device).expand([length, channels]), 0.0)
    }
}

/// Some of the heads of `size` channels that lie side by side in `all`, as `[L, H, D]`.
pub(super) fn part(all: &Tensor<2>, heads: Range<usize>, size: usize) -> Result<Tensor<3>> {
    let ([length, stride], first, width) = (all.dims(), heads.start * size, heads.len() * size);
    apply(vec![input("x", all.clone())], |inputs, _| {
        let rows: Vec<_> = inputs[0].all().chunks(stride).map(|row| &row[first..][..width]).collect();
        let pullback = move |_: &[Values], grad_out: &Values, _: &[bool]| {
            let mut gradient = vec![0.0; length * stride];
            for (to, from) in gradient.chunks_mut(stride).zip(grad_out.all().chunks(width)) {
                to[first..][..width].copy_from_slice(from);
            }
            vec![Some(Values::new(gradient, &[length, stride]))]
        };
        Ok((Values::new(rows.concat(), &[length, heads.len(), size]), Box::new(pullback)))
    })
}

/// The listed entries of `x` along an axis.
pub(super) fn select(x: Tensor<3>, axis: usize, entries: impl IntoIterator<Item = usize>) -> Tensor<3> {
    let entries: Vec<_> = entries.into_iter().map(|entry| entry as i64).collect();
    let entries = Tensor::<1, Int>::from_data(TensorData::from(&entries[..]), &x.device());
    x.select(axis, entries)
}

/// An output with row sums, parted into its values' channels and those sums.
pub(super) fn without_sums(both: Tensor<3>) -> [Tensor<3>; 2] {
    let values = both.dims()[2] - 1;
    [both.clone().narrow(2, 0, values), both.narrow(2, values, 1)]
}

pub(super) fn merge_heads(proj: &Linear, out: Tensor<3>, residual: Option<Tensor<2>>) -> Result<Tensor<2>> {
    let [length, heads, size] = out.dims();
    proj.fused(out.reshape([length, heads * size]), None, residual)
}
