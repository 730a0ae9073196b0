//! A transformer block with one of the paper's attentions.

use std::f64::consts::TAU;

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use geoattn::{Mask, PointIndex, Rope, Spectral};
use geoattn_burn::{LayerNorm, Mlp, RelFlex, RelFlexAttention, SoftmaxAttention};
use geoattn_tasks::Result;
use geoattn_tasks::settings::{Attention, HEAD_SIZE, MaskShape, Rotary, Settings};

/// The scales that the first and the last head start with, in the level's cells.
const SCALES: [f64; 2] = [0.8, 2.5];

/// A ball's radius in those scales. It holds what a Gaussian does but for a twentieth, on a surface.
const BALL_SCALES: f64 = 2.5;

/// A transformer block, which has one of the two attentions.
#[derive(Module, Debug)]
pub(super) struct Block {
    norm1: LayerNorm,
    relflex: Option<RelFlexAttention>,
    softmax: Option<SoftmaxAttention>,
    norm2: LayerNorm,
    mlp: Mlp,
}

impl Block {
    /// `extent` is a sample's width in the level's cells, and `seed` picks the sampled frequencies.
    pub fn new(settings: &Settings, width: usize, extent: f64, seed: u64, device: &Device) -> Result<Self> {
        let heads = width / HEAD_SIZE;
        let rotary = match settings.rotary {
            Rotary::None => None,
            Rotary::PointRope => Some(geoattn_burn::Rotary::new(Rope::default())),
            Rotary::String => Some(geoattn_burn::Rotary::string(heads, HEAD_SIZE, 3, 100.0, device)?),
        };
        let scale = |head: usize| SCALES[0] * (SCALES[1] / SCALES[0]).powf(head as f64 / (heads.max(2) - 1) as f64);
        let local = || {
            let scales = Vec::from_iter((0..heads).map(scale));
            match settings.mask.unwrap_or(MaskShape::Gaussian) {
                MaskShape::Gaussian => Mask::gaussian(scales),
                MaskShape::Laplace => Mask::laplace(scales),
                MaskShape::Ball => Mask::ball(Vec::from_iter(scales.iter().map(|scale| BALL_SCALES * scale))),
            }
        };
        let mask = match settings.attention {
            Attention::Softmax => None,
            Attention::Performer => Some(RelFlex::new(&Mask::uniform(), heads, device)?),
            Attention::Relflex => Some(RelFlex::new(&local()?, heads, device)?),
            Attention::Masked => Some(RelFlex::new(&local()?, heads, device)?.softmax()),
            Attention::RelflexSampled => {
                let paper = Spectral::paper(heads, 3, 1.0, seed)?;
                let (frequencies, weights, _) = paper.parameters();
                // They count as radians across a sample. As cycles, they make row sums cross zero, and training suffers.
                let cycles_per_cell = &frequencies / (TAU * extent);
                Some(RelFlex::new(&Spectral::new(cycles_per_cell.view(), weights)?.into(), heads, device)?.no_grad())
            }
        };
        let mut relflex = mask.map(|mask| RelFlexAttention::new(width, mask.tol(settings.tol), device)).transpose()?;
        let mut softmax = relflex.is_none().then(|| SoftmaxAttention::new(width, heads, device)).transpose()?;
        relflex.iter_mut().for_each(|layer| layer.rotary = rotary.clone());
        softmax.iter_mut().for_each(|layer| layer.rotary = rotary.clone());
        let [norm1, norm2] = [(); 2].map(|()| LayerNorm::new(width, device));
        Ok(Self { norm1, relflex, softmax, norm2, mlp: Mlp::new([width, 4 * width, width], device) })
    }

    pub fn forward(&self, mut x: Tensor<2>, index: &PointIndex) -> Result<Tensor<2>> {
        if let Some(layer) = &self.relflex {
            x = layer.fused(x.clone(), index, Some(&self.norm1), Some(x))?;
        }
        if let Some(layer) = &self.softmax {
            x = layer.fused(x.clone(), index, Some(&self.norm1), Some(x))?;
        }
        Ok(self.mlp.fused(x.clone(), Some(&self.norm2), Some(x))?)
    }
}
