//! URoPE attention across cameras.

use burn::tensor::Tensor;
use geoattn::{Anchors, Cameras, Result, Sides};
use ndarray::{Array, ArrayD, Dimension};

use crate::attention::{KeptSides, Qkv, unwrap_backward};
use crate::bridge::{Values, apply};

/// The operator [`geoattn::URope`], with the same options and defaults. It has no weights.
#[derive(Clone, Debug)]
pub struct URope {
    anchors: Anchors,
    base: f64,
    rotate_values: bool,
    scale: Option<f64>,
    view_mask: Option<ArrayD<bool>>,
    key_mask: Option<Vec<bool>>,
}

impl URope {
    /// URoPE in the paper's setting: a base of 100, turned values, and logits scaled by 1/√D.
    pub fn new(anchors: Anchors) -> Self {
        Self { anchors, base: 100.0, rotate_values: true, scale: None, view_mask: None, key_mask: None }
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

    fn operator(&self) -> geoattn::URope<'_> {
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
        operator
    }

    /// Computes attention across the cameras, on `[L, H, D]`.
    pub fn attention<'a>(&self, qkv: [Tensor<3>; 3], rigs: impl Into<Sides<'a, Cameras>>) -> Result<Tensor<3>> {
        self.attend(Qkv::Apart(qkv), rigs.into())
    }

    pub(crate) fn attend(&self, qkv: Qkv, rigs: Sides<Cameras>) -> Result<Tensor<3>> {
        let (inputs, packing) = qkv.into_inputs();
        apply(inputs, |inputs, keeps| {
            let forward = self.operator().attention(packing.views(inputs), rigs)?;
            let (out, settings, kept) = (forward.out.clone().into(), self.clone(), KeptSides::new(rigs, keeps));
            let pullback = move |inputs: &[Values], grad_out: &Values, wanted: &[bool]| {
                let (qkv, rigs) = (packing.views(inputs), kept.sides());
                let found = settings.operator().attention_backward(
                    qkv,
                    rigs,
                    &forward,
                    grad_out.view(),
                    packing.wanted(wanted),
                );
                packing.gradients(&mut unwrap_backward(found))
            };
            Ok((out, Box::new(pullback)))
        })
    }
}
