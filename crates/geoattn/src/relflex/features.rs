//! The feature maps φ, and their definitions in float64.

use ndarray::{Array2, ArrayView2};

use super::favor;
use crate::error::{Error, Result};

const MOST_RANDOM_FEATURES: usize = 4096;

/// The non-negative map φ that is applied to queries and keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Features {
    /// ReLU: max(x, 0).
    #[default]
    Relu,
    /// The map elu(x) + 1, which is always positive.
    Elu,
    /// No map, for features that the caller has made non-negative.
    Identity,
    /// Positive orthogonal random features, whose product estimates exp(q·k / √D). The same seed always gives the
    /// same features. They are scaled so that ε does not swallow them: each feature of the keys to a largest value of
    /// 1 in its cloud, which the queries make up for, and then each query to a largest feature of 1.
    Favor {
        /// The number of features, from 1 to 4096.
        count: usize,
        /// Picks the random directions, which all heads share.
        seed: u64,
    },
}

impl Features {
    pub(super) fn check(self) -> Result<()> {
        match self {
            Self::Favor { count, .. } if !(1..=MOST_RANDOM_FEATURES).contains(&count) => {
                Err(Error::value("features", format!("a count of {count}"), format!("1 to {MOST_RANDOM_FEATURES}")))
            }
            Self::Relu | Self::Elu | Self::Identity | Self::Favor { .. } => Ok(()),
        }
    }

    /// FAVOR's `[count, size]` directions, for a device to project on.
    #[doc(hidden)]
    pub fn favor_directions(count: usize, size: usize, seed: u64) -> Result<Array2<f64>> {
        Self::Favor { count, seed }.check().map(|()| favor::directions(count, size, seed))
    }

    /// φ(q) and φ(k), for one head of one cloud.
    pub(super) fn reference(self, qk: [ArrayView2<f64>; 2]) -> [Array2<f64>; 2] {
        match self {
            Self::Relu => qk.map(|x| x.mapv(|x| if x < 0.0 { 0.0 } else { x })),
            Self::Elu => qk.map(|x| x.mapv(|x| if x > 0.0 { x + 1.0 } else { x.exp() })),
            Self::Identity => qk.map(|x| x.to_owned()),
            Self::Favor { count, seed } => favor::Reference::new(qk, count, seed).phi,
        }
    }

    /// The gradients of q and k, from those of φ(q) and φ(k).
    pub(super) fn reference_backward(self, qk: [ArrayView2<f64>; 2], by_phi: [Array2<f64>; 2]) -> [Array2<f64>; 2] {
        let times = |slope: fn(f64) -> f64| [0, 1].map(|side| &by_phi[side] * qk[side].mapv(slope));
        match self {
            Self::Relu => times(|x| f64::from(x > 0.0)),
            Self::Elu => times(|x| x.min(0.0).exp()),
            Self::Identity => by_phi,
            Self::Favor { count, seed } => favor::Reference::new(qk, count, seed).pull_back(qk[1], by_phi),
        }
    }
}
