//! The masks that the command line offers.

use std::f64::consts::TAU;

use geoattn::{Mask, Spectral};
use ndarray::{Axis, Slice};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// exp(−(r/s)² / 2)
    Gaussian,
    /// exp(−r/s)
    Laplace,
    /// (1 + (r/s)²)⁻²
    Poisson,
    /// 1 up to s, and 0 beyond; it implies --softmax
    Ball,
    /// The paper's setting: 8 random frequencies a head, in radians across s
    Spectral,
    /// 1 everywhere, which gives the plain Performer
    #[value(alias = "performer")]
    Uniform,
}

/// λ in the paper's exp(−λ‖ξ‖), which the paper leaves open.
const DECAY: f64 = 1.0;

impl Kind {
    /// The mask of the heads from `first` on, one for each of `scales`.
    pub fn mask(self, first: usize, scales: &[f64], seed: u64) -> geoattn::Result<Mask> {
        match self {
            Self::Gaussian => Mask::gaussian(scales),
            Self::Laplace => Mask::laplace(scales),
            Self::Poisson => Mask::poisson(scales),
            Self::Ball => Mask::ball(scales),
            Self::Uniform => Ok(Mask::uniform()),
            Self::Spectral => {
                // The heads draw their frequencies in turn, so later ones do not change earlier ones.
                let paper = Spectral::paper(first + scales.len(), 3, DECAY, seed)?;
                let (frequencies, weights, _) = paper.parameters();
                let heads = Slice::from(first..);
                let mut frequencies = frequencies.slice_axis(Axis(0), heads).to_owned();
                frequencies.outer_iter_mut().zip(scales).for_each(|(mut head, &scale)| head /= TAU * scale);
                Ok(Spectral::new(frequencies.view(), weights.slice_axis(Axis(0), heads))?.into())
            }
        }
    }

    /// How many scales from the query are worth a close look. None without a mask.
    pub fn reach(self) -> Option<f64> {
        match self {
            Self::Gaussian | Self::Spectral => Some(4.5),
            Self::Laplace | Self::Poisson => Some(7.0),
            Self::Ball => Some(1.5),
            Self::Uniform => None,
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Gaussian => "Gaussian",
            Self::Laplace => "Laplace",
            Self::Poisson => "Poisson",
            Self::Ball => "Ball",
            Self::Spectral => "Spectral",
            Self::Uniform => "Performer",
        }
    }
}

/// Parses a `--scale`. Beyond these bounds its square would leave float64.
pub fn scale(text: &str) -> Result<f64, &'static str> {
    let scale = text.trim().parse().ok().filter(|scale| (1e-150..=1e150).contains(scale));
    scale.ok_or("expected a length above 0, from 1e-150 to 1e150")
}
