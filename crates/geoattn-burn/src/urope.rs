//! URoPE attention across cameras.

use burn::tensor::Tensor;
use geoattn::{Anchors, Cameras, Result, Sides, Wanted};
use ndarray::{Array, Array2, ArrayD, Dimension, Ix2};

use crate::attention::{KeptSides, Qkv, unwrap_backward};
use crate::bridge::{Values, apply, input};

/// The operator [`geoattn::URope`], with the same options and defaults. It has no weights.
#[derive(Clone, Debug)]
pub struct URope {
    anchors: Anchors,
    base: f64,
    rotate_values: bool,
    scale: Option<f64>,
    view_mask: Option<ArrayD<bool>>,
    key_mask: Option<Vec<bool>>,
    depths: Option<Box<Tensor<2>>>,
}

impl URope {
    /// URoPE in the paper's setting: a base of 100, turned values, and logits scaled by 1/√D.
    pub fn new(anchors: Anchors) -> Self {
        Self { anchors, base: 100.0, rotate_values: true, scale: None, view_mask: None, key_mask: None, depths: None }
    }

    /// Sets the frequencies' base.
    pub fn base(self, base: f64) -> Self {
        Self { base, ..self }
    }

    /// Says whether values are turned too.
    pub fn rotate_values(self, rotate_values: bool) -> Self {
        Self { rotate_values, ..self }
    }

    /// Sets the logits' factor, in place of 1/√D.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Says which views attend to which: `[query views, key views]`, or one such for each rig.
    pub fn view_mask<D: Dimension>(self, mask: Array<bool, D>) -> Self {
        Self { view_mask: Some(mask.into_dyn()), ..self }
    }

    /// Says which keys are attended to, through all rigs.
    pub fn key_mask(self, mask: Vec<bool>) -> Self {
        Self { key_mask: Some(mask), ..self }
    }

    /// Lifts each key to its own depth, as [`geoattn::URope::depths`] does: `[L, 1]` or `[L, H]`, with 0 or NaN for a hole.
    /// Gradients reach the depths, so a network can learn them.
    pub fn depths(self, depths: Tensor<2>) -> Self {
        Self { depths: Some(Box::new(depths)), ..self }
    }

    fn operator<'a>(&'a self, depths: &'a Option<Array2<f64>>) -> geoattn::URope<'a> {
        let mut operator = geoattn::URope::new(&self.anchors).base(self.base).rotate_values(self.rotate_values);
        if let Some(scale) = self.scale {
            operator = operator.scale(scale);
        }
        if let Some(mask) = &self.view_mask {
            operator = operator.view_mask(mask.view());
        }
        if let Some(mask) = &self.key_mask {
            operator = operator.key_mask(mask);
        }
        depths.iter().fold(operator, |operator, depths| operator.depths(depths.view()))
    }

    /// Computes attention across the cameras, on `[L, H, D]`. `k` and `v` may have fewer heads than `q`.
    pub fn attention<'a>(&self, qkv: [Tensor<3>; 3], rigs: impl Into<Sides<'a, Cameras>>) -> Result<Tensor<3>> {
        self.attend(Qkv::Apart(qkv), rigs.into())
    }

    pub(crate) fn kept_keys(&self) -> Option<&[bool]> {
        self.key_mask.as_deref()
    }

    pub(crate) fn attend(&self, qkv: Qkv, rigs: Sides<Cameras>) -> Result<Tensor<3>> {
        let (mut inputs, packing) = qkv.into_inputs();
        inputs.extend(self.depths.clone().map(|depths| input("depths", *depths)));
        apply(inputs, |inputs, keeps| {
            let depths = inputs.get(packing.count()).map(|depths| depths.view::<Ix2>().mapv(f64::from));
            let forward = self.operator(&depths).attention(packing.views(inputs), rigs)?;
            let (out, kept) = (forward.out.clone().into(), KeptSides::new(rigs, keeps));
            // The graph owns the pullback, which therefore must not own a tensor of that graph.
            let settings = Self { depths: None, ..self.clone() };
            let pullback = move |inputs: &[Values], grad_out: &Values, wanted: &[bool]| {
                let (qkv, operator) = (packing.views(inputs), settings.operator(&depths));
                let all = packing.wanted(wanted) | Wanted::DEPTHS.when(wanted[packing.count()..] == [true]);
                let mut found =
                    unwrap_backward(operator.attention_backward(qkv, kept.sides(), &forward, grad_out.view(), all));
                [packing.gradients(&mut found), vec![found.depths.as_ref().map(Values::narrowed)]].concat()
            };
            Ok((out, Box::new(pullback)))
        })
    }
}
