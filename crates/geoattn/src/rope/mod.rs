//! Rotary position embeddings along any number of axes.
//!
//! ```text
//! (x, y)ⱼ ↦ R(θⱼ) (x, y)ⱼ        θⱼ = ωⱼ pₐ on the pair's own axis a, or Σₐ ωⱼₐ pₐ where ω is learned
//! ```

mod attention;
pub(crate) mod reference;
mod turn;

use std::{f64::consts::TAU, sync::Arc};

use ndarray::{Array3, ArrayView3, aview0, aview1};

use crate::Wanted;
use crate::error::{Error, Result, check_entries};
use crate::rotation::Rotation;
pub use attention::RopeAttention;

/// The frequencies of a rotary embedding.
///
/// With n axes, each takes a block of 2Q channels, Q = ⌊D / 2n⌋, in which channel j pairs with channel j + Q. Channels
/// left over pass unchanged. Three axes with a base of 100 over voxels are PointRoPE.
///
/// ```
/// use geoattn::{PointIndex, Rope, ndarray::array};
///
/// let index = PointIndex::new(array![[0.5]].view())?;
/// let turned = Rope::wavelengths(2.0, 2.0)?.turn(array![[[1.0f32, 0.0]]].view(), &index)?; // a quarter turn
/// assert!(turned[(0, 0, 0)].abs() < 1e-6 && (turned[(0, 0, 1)] - 1.0).abs() < 1e-6);
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Rope(Frequencies);

#[derive(Clone, Debug, PartialEq)]
enum Frequencies {
    Base(f64),
    Wavelengths([f64; 2]),
    Learned(Array3<f64>),
}

impl Default for Rope {
    /// Frequencies with a base of 100.
    fn default() -> Self {
        Self(Frequencies::Base(100.0))
    }
}

/// Keeps every frequency finite and above zero.
fn is_in_range(value: f64) -> bool {
    (1e-100..=1e100).contains(&value)
}

impl Rope {
    /// Frequencies of ωⱼ = `base`^(−j/Q) radians a unit.
    pub fn base(base: f64) -> Result<Self> {
        check_entries("base", aview0(&base).into_dyn(), "a positive number, such as 100", is_in_range)?;
        Ok(Self(Frequencies::Base(base)))
    }

    /// Frequencies with Q wavelengths in the positions' own units, in even ratios from `shortest` to `longest`.
    pub fn wavelengths(shortest: f64, longest: f64) -> Result<Self> {
        let expected = "two positive lengths, the shortest first";
        check_entries("wavelengths", aview1(&[shortest, longest]).into_dyn(), expected, is_in_range)?;
        if shortest > longest {
            return Err(Error::value("wavelengths", format!("({shortest:?}, {longest:?})"), expected));
        }
        Ok(Self(Frequencies::Wavelengths([shortest, longest])))
    }

    /// Learned frequencies as in STRING: `[H, D/2, n]` or `[1, D/2, n]`, in radians a unit. Channel j pairs with channel
    /// j + D/2, and every pair follows every axis.
    pub fn learned(frequencies: ArrayView3<f64>) -> Result<Self> {
        check_entries("frequencies", frequencies.into_dyn(), "finite numbers", |_| true)?;
        Ok(Self(Frequencies::Learned(frequencies.to_owned())))
    }

    /// One rotation for all heads, or one for each. Without axes it turns nothing.
    pub(crate) fn rotations(
        &self,
        tensor: &'static str,
        heads: usize,
        size: usize,
        axes: usize,
    ) -> Result<Vec<Arc<Rotation>>> {
        let count = size.checked_div(2 * axes).unwrap_or(0);
        let at: &dyn Fn(f64) -> f64 = match &self.0 {
            Frequencies::Learned(given) => {
                if ![(heads, size / 2, axes), (1, size / 2, axes)].contains(&given.dim()) {
                    let expected = format!("[{heads}, {}, {axes}]: heads or 1, half the head size, and axes", size / 2);
                    return Err(Error::dimensions("frequencies", given.shape(), expected));
                }
                return Ok(given.outer_iter().map(|head| Arc::new(Rotation::mixed(head))).collect());
            }
            _ if count == 0 && axes > 0 => {
                let expected = format!("at least {}, a pair for each of {axes} axes", 2 * axes);
                return Err(Error::shape(tensor, format!("{size} channels a head"), expected));
            }
            Frequencies::Base(base) => &move |j| base.powf(-j / count as f64),
            Frequencies::Wavelengths([short, long]) => {
                &move |j| TAU / short * (short / long).powf(j / (count.max(2) - 1) as f64)
            }
        };
        Ok(vec![Arc::new(Rotation::by_axis(axes, &(0..count).map(|j| at(j as f64)).collect::<Vec<_>>()))])
    }

    /// For a device to turn by: the pairs in each block, and their frequencies, `[1 or H, pairs, n]`.
    #[doc(hidden)]
    pub fn frequencies(&self, heads: usize, size: usize, axes: usize) -> Result<(usize, Array3<f64>)> {
        let rotations = self.rotations("x", heads, size, axes)?;
        let half = rotations[0].pairs.first().map_or(0, |[first, second]| second - first);
        let by_head: Vec<_> = rotations.iter().map(|rotation| rotation.frequencies.view()).collect();
        Ok((half, ndarray::stack(ndarray::Axis(0), &by_head).expect("heads have one shape")))
    }

    /// Checks what is wanted, and makes room for the frequencies' gradient if that is.
    fn zero_gradient(&self, wanted: Wanted) -> Result<Option<Array3<f64>>> {
        let learned = if let Frequencies::Learned(given) = &self.0 { Some(given.raw_dim()) } else { None };
        wanted.check(Wanted::POSITIONS | Wanted::FREQUENCIES.when(learned.is_some()))?;
        Ok(learned.filter(|_| wanted.has(Wanted::FREQUENCIES)).map(Array3::zeros))
    }
}
