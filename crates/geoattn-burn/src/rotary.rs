//! Rotary embeddings along any number of axes, alone and under softmax attention.

use std::sync::Arc;

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor, TensorData};
use geoattn::{PointIndex, Result, Rope, RopeAttention, Sides, Wanted};
use ndarray::{Array3, Axis, Ix3};

use crate::attention::{KeptSides, Qkv, unwrap_backward};
use crate::bridge::{Input, Values, apply, input, value_error};
use crate::cayley::cayley;

/// A [`Rope`], or STRING: z ↦ RoPE(r) P z, with learned `frequencies` and P = (I − S)(I + S)⁻¹, S = `skew` − `skew`ᵀ.
#[derive(Module, Debug)]
pub struct Rotary {
    frequencies: Option<Param<Tensor<3>>>,
    skew: Option<Param<Tensor<3>>>,
    #[module(skip)]
    rope: Rope,
    #[module(skip)]
    options: Options,
}

/// The settings of a [`Rotary`]'s attention.
#[derive(Clone, Debug, Default)]
struct Options {
    rotate_values: bool,
    is_causal: bool,
    attn_mask: Option<Arc<Array3<bool>>>,
    key_mask: Option<Vec<bool>>,
}

impl Options {
    fn operator<'a>(&'a self, rope: &'a Rope) -> RopeAttention<'a> {
        let mut operator = RopeAttention::new(rope).rotate_values(self.rotate_values).causal(self.is_causal);
        if let Some(mask) = &self.attn_mask {
            operator = operator.attn_mask(mask.view().insert_axis(Axis(0)));
        }
        self.key_mask.iter().fold(operator, |operator, mask| operator.key_mask(mask))
    }
}

impl Rotary {
    /// An embedding with fixed frequencies. `Rope::default()` over voxels is PointRoPE.
    pub fn new(rope: Rope) -> Self {
        Self { frequencies: None, skew: None, rope, options: Options::default() }
    }

    /// Says whether attention turns values too, and its output back. By default it does not.
    pub fn rotate_values(mut self, rotate_values: bool) -> Self {
        self.options.rotate_values = rotate_values;
        self
    }

    /// Says whether query i of each cloud attends only to its keys 0 to i.
    pub fn causal(mut self, is_causal: bool) -> Self {
        self.options.is_causal = is_causal;
        self
    }

    /// Says which queries attend to which keys: `[H or 1, queries, keys]`, through all clouds. True attends.
    pub fn attn_mask(mut self, mask: Array3<bool>) -> Self {
        self.options.attn_mask = Some(Arc::new(mask));
        self
    }

    /// Says which keys are attended to, through all clouds.
    pub fn key_mask(mut self, mask: Vec<bool>) -> Self {
        self.options.key_mask = Some(mask);
        self
    }

    /// STRING for heads of `size` channels. It starts as `Rope::base(base)` in another order of the channels.
    pub fn string(heads: usize, size: usize, axes: usize, base: f64, device: &Device) -> Result<Self> {
        let (rope, each) = (Rope::base(base)?, size.checked_div(2 * axes).unwrap_or(0));
        if each == 0 {
            return Err(value_error("size", size, format!("at least a pair of channels for each of {axes} axes")));
        }
        let start = Array3::from_shape_fn((heads, size / 2, axes), |(_, pair, axis)| {
            if pair / each == axis { base.powf(-((pair % each) as f64) / each as f64) as f32 } else { 0.0 }
        });
        let frequencies = TensorData::new(start.into_raw_vec_and_offset().0, [heads, size / 2, axes]);
        let skew = Param::from_tensor(Tensor::zeros([heads, size, size], device));
        Ok(Self { frequencies: Some(Param::from_data(frequencies, device)), skew: Some(skew), ..Self::new(rope) })
    }

    pub(crate) fn rotates_values(&self) -> bool {
        self.options.rotate_values
    }

    /// STRING's P for each head.
    pub(crate) fn mixing(&self) -> Result<Option<Tensor<3>>> {
        self.skew.as_ref().map(|skew| cayley(skew.val())).transpose()
    }

    fn mixed(&self, x: Tensor<3>) -> Result<Tensor<3>> {
        let Some(mixing) = self.mixing()? else { return Ok(x) };
        let ([heads, size, _], shape) = (mixing.dims(), x.dims());
        if shape[1..] != [heads, size] {
            return Err(crate::bridge::shape_error("x", &shape, format!("[L, {heads}, {size}]")));
        }
        Ok(x.swap_dims(0, 1).matmul(mixing.transpose()).swap_dims(0, 1))
    }

    fn inputs(&self) -> Option<Input> {
        self.frequencies.as_ref().map(|frequencies| input("frequencies", frequencies.val()))
    }

    fn rope(&self, learned: Option<&Values>) -> Result<Rope> {
        learned.map_or(Ok(self.rope.clone()), |frequencies| {
            Rope::learned(frequencies.view::<Ix3>().mapv(f64::from).view())
        })
    }

    /// Turns `[L, H, D]` by its positions.
    pub fn turn(&self, x: Tensor<3>, index: &PointIndex) -> Result<Tensor<3>> {
        self.turn_mixed(self.mixed(x)?, index)
    }

    pub(crate) fn turn_mixed(&self, x: Tensor<3>, index: &PointIndex) -> Result<Tensor<3>> {
        apply([input("x", x)].into_iter().chain(self.inputs()).collect(), |inputs, keeps| {
            let (rope, kept) = (self.rope(inputs.get(1))?, KeptSides::new(index.into(), keeps));
            let out = rope.turn(inputs[0].view::<Ix3>(), index)?.into();
            let pullback = move |inputs: &[Values], grad_out: &Values, wanted: &[bool]| {
                let all = Wanted::V.when(wanted[0]) | Wanted::FREQUENCIES.when(wanted[1..] == [true]);
                let found = unwrap_backward(rope.turn_backward(
                    inputs[0].view::<Ix3>(),
                    kept.sides().queries(),
                    grad_out.view(),
                    all,
                ));
                vec![found.v.map(Values::from), found.frequencies.as_ref().map(Values::narrowed)]
            };
            Ok((out, Box::new(pullback)))
        })
    }

    /// Softmax attention between turned q and k, on `[L, H, D]`. Under fixed frequencies `k` and `v` may have fewer heads
    /// than `q`. Over [`PointIndex::unplaced`] a fixed one turns nothing.
    pub fn attention<'a>(
        &self,
        [q, k, v]: [Tensor<3>; 3],
        places: impl Into<Sides<'a, PointIndex>>,
    ) -> Result<Tensor<3>> {
        self.attend_mixed(Qkv::Apart([self.mixed(q)?, self.mixed(k)?, v]), places.into())
    }

    pub(crate) fn attend_mixed(&self, qkv: Qkv, places: Sides<PointIndex>) -> Result<Tensor<3>> {
        let (mut inputs, packing) = qkv.into_inputs();
        inputs.extend(self.inputs());
        apply(inputs, |inputs, keeps| {
            let (rope, kept) = (self.rope(inputs.get(packing.count()))?, KeptSides::new(places, keeps));
            let options = self.options.clone();
            let forward = options.operator(&rope).attention(packing.views(inputs), places)?;
            let out = forward.out.clone().into();
            let pullback = move |inputs: &[Values], grad_out: &Values, wanted: &[bool]| {
                let (operator, places) = (options.operator(&rope), kept.sides());
                let all = packing.wanted(wanted) | Wanted::FREQUENCIES.when(wanted[packing.count()..] == [true]);
                let mut found = unwrap_backward(operator.attention_backward(
                    packing.views(inputs),
                    places,
                    &forward,
                    grad_out.view(),
                    all,
                ));
                [packing.gradients(&mut found), vec![found.frequencies.as_ref().map(Values::narrowed)]].concat()
            };
            Ok((out, Box::new(pullback)))
        })
    }
}
