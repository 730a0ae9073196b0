//! The layer for clouds of points, under a mask.

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use geoattn::{Features, Places, PointIndex, Result};

use super::extra_tokens::ExtraTokens;
use super::heads::{Context, HeadNorm, Heads, Projection, merge_heads, part, select};
use super::{favor, relative};
use crate::attention::Qkv;
use crate::bridge::value_error;
use crate::{LayerNorm, Linear, RelFlex, Rotary};

/// Attention under a mask on `[L, channels]`, like `geoattn.nn.RelFlexAttention` or, if the operator is set to
/// [`softmax`](RelFlex::softmax), like `geoattn.nn.SoftmaxAttention`.
#[derive(Module, Debug)]
#[non_exhaustive]
pub struct RelFlexAttention {
    /// The projection to q, k and v.
    pub qkv: Linear,
    /// The projection of the heads' outputs back to the channels.
    pub proj: Linear,
    /// The norm of each head of q, before any rotation.
    pub q_norm: Option<HeadNorm>,
    /// The norm of each head of k, before any rotation.
    pub k_norm: Option<HeadNorm>,
    /// The operator, with its mask and any key mask.
    pub mask: RelFlex,
    /// The rotary embedding of q and k, before the feature map. That is not relative, so each cloud is centred on its
    /// mean for it. STRING has weights for each key head.
    pub rotary: Option<Rotary>,
    /// Whether `rotary` turns φ(q) and φ(k) instead, and in the numerator only, so that only offsets count. That needs
    /// [`Features::Elu`] and heads of up to 128 channels, and takes three passes in place of one. Under softmax a
    /// rotation is relative as it is.
    #[module(skip)]
    pub relative_rotary: bool,
    /// So many class or register tokens lead each cloud of the queries, and each of the keys. They see, and are seen by,
    /// every token of their cloud, whatever the mask and the rotation. Their positions play no part.
    #[module(skip)]
    pub extra_tokens: [usize; 2],
    #[module(skip)]
    heads: Heads,
}

impl RelFlexAttention {
    /// A layer with as many heads as `mask` has, and no rotary embedding.
    pub fn new(channels: usize, mask: RelFlex, device: &Device) -> Result<Self> {
        let (heads, [qkv, proj]) = Heads::projections(channels, mask.heads(), device)?;
        let (q_norm, k_norm, rotary) = (None, None, None);
        Ok(Self { qkv, proj, q_norm, k_norm, mask, rotary, relative_rotary: false, extra_tokens: [0; 2], heads })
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
        self.check()?;
        let (projection, heads) = (self.projection(), self.heads.queries);
        let is_plain = !self.relative_rotary && self.extra_tokens == [0; 2] && self.mask.kept_keys().is_none();
        let out = match &self.rotary {
            _ if !is_plain || !projection.is_plain() => self.attend(projection.apart(x, norm, None)?, index.into()),
            None => self.mask.attend(projection.of(x, norm)?, index.into()),
            Some(rotary) => {
                let (all, centred) = (projection.mixed(x, norm, Some(rotary))?, index.centred());
                let [q, k, v] =
                    [0, 1, 2].map(|at| part(&all, at * heads..(at + 1) * heads, all.dims()[1] / (3 * heads)));
                let qkv = [rotary.turn_mixed(q?, &centred)?, rotary.turn_mixed(k?, &centred)?, v?];
                self.mask.attend(Qkv::Apart(qkv), index.into())
            }
        };
        merge_heads(&self.proj, out?, residual)
    }

    /// Attends from the tokens `x` at `index` to the tokens `context` at `key_index`. The rows of `context` that the
    /// operator's key mask leaves out may hold anything.
    pub fn across(
        &self,
        x: Tensor<2>,
        index: &PointIndex,
        context: Tensor<2>,
        key_index: &PointIndex,
    ) -> Result<Tensor<2>> {
        self.check()?;
        let qkv =
            self.projection().apart(x, None, Some(Context { tokens: context, key_mask: self.mask.kept_keys() }))?;
        merge_heads(&self.proj, self.attend(qkv, (index, key_index).into())?, None)
    }

    fn check(&self) -> Result<()> {
        if self.rotary.as_ref().is_some_and(Rotary::rotates_values) {
            return Err(value_error("rotary", "set to rotate values", "one that turns q and k alone"));
        }
        match (self.relative_rotary, self.mask.feature_map()) {
            (true, _) if self.rotary.is_none() => Err(value_error("relative_rotary", "set without `rotary`", "both")),
            (true, Some(features)) if features != Features::Elu => {
                let reason = "other features can leave a row with a numerator and no denominator";
                Err(value_error(
                    "features",
                    format!("{features:?}"),
                    format!("Elu beside `relative_rotary`, as {reason}"),
                ))
            }
            _ => Ok(()),
        }
    }

    fn attend(&self, qkv: [Tensor<3>; 3], places: Places) -> Result<Tensor<3>> {
        self.mask.check_shapes(qkv.each_ref().map(Tensor::dims), places)?;
        if qkv.iter().any(|x| x.dims()[0] == 0) {
            return self.mask.attention(qkv, places);
        }
        let extra = ExtraTokens::new(self.extra_tokens, places, self.mask.kept_keys());
        let ([mut q, mut k, v], mut operator) = (qkv, self.mask.clone());
        let turn = |qk: [Tensor<3>; 2]| self.turn(qk, places, &extra);
        let is_relative = self.relative_rotary || operator.feature_map().is_none();
        if !is_relative {
            [q, k] = turn([q, k])?;
        }
        if let Some(Features::Favor { count, seed }) = operator.feature_map().filter(|_| extra.are_any()) {
            [q, k] = favor::features([q, k], count, seed, places, operator.kept_keys())?;
            operator = operator.features(Features::Identity);
        }
        let (to_placed, qkv) = (operator.clone().key_mask(extra.placed_keys.clone()).row_sums(true), [q, k, v]);
        let [q, k, v] = qkv.clone();
        let placed = match operator.feature_map() {
            Some(_) if is_relative => relative::attention(to_placed, [q, k, v], places, turn)?,
            features => {
                let [q, k] = if features.is_none() { turn([q, k])? } else { [q, k] };
                if !extra.are_any() {
                    return operator.attention([q, k, v], places);
                }
                to_placed.attention([q, k, v], places)?
            }
        };
        extra.join(&operator, qkv, places, placed)
    }

    /// Turns q and k from the mean of the keys that have a place and are kept. Extra tokens lie at that mean.
    fn turn(&self, [q, k]: [Tensor<3>; 2], places: Places, extra: &ExtraTokens) -> Result<[Tensor<3>; 2]> {
        let Some(rotary) = &self.rotary else { return Ok([q, k]) };
        let keys = places.cross_keys().unwrap_or(places.queries());
        let placed = keys.filtered(&extra.placed_keys);
        let [at, keys_at] = [(places.queries(), &extra.queries), (keys, &extra.keys)]
            .map(|(index, is_extra)| index.centred_on(&placed, is_extra));
        let (heads, key_heads) = (q.dims()[1], k.dims()[1]);
        let k = rotary.turn(k, &keys_at)?;
        if heads == key_heads || rotary.mixing()?.is_none() {
            return Ok([rotary.turn(q, &at)?, k]);
        }
        // STRING has weights for each key head, so it takes one member of each group of query heads at a time.
        let group = heads / key_heads;
        let member = |member: usize| rotary.turn(select(q.clone(), 1, (member..heads).step_by(group)), &at);
        let by_member = Tensor::cat((0..group).map(member).collect::<Result<_>>()?, 1);
        Ok([select(by_member, 1, (0..heads).map(|head| head % group * key_heads + head / group)), k])
    }
}
