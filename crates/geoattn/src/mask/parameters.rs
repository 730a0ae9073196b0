//! A mask as plain arrays, for a framework to learn.

use ndarray::ArrayD;

use super::{Kind, Mask, MaskGradient, Shape, Spectral, Table};
use crate::error::Result;

#[doc(hidden)]
impl Mask {
    /// The mask's arrays by name: `scale`; or `radius`; or `table` and `reach`; or `frequencies`, `weights` and `phases`.
    pub fn parameters(&self) -> Vec<(&'static str, ArrayD<f64>)> {
        match &self.0 {
            Kind::Uniform => Vec::new(),
            Kind::Local(Shape::Curve(_), scale) => vec![("scale", scale.0.clone())],
            Kind::Local(Shape::Ball, radius) => vec![("radius", radius.0.clone())],
            Kind::Local(Shape::Table(table), reach) => {
                vec![("table", table.as_given(table.entries.clone())), ("reach", reach.0.clone())]
            }
            Kind::Spectral(Spectral { frequencies, weights, phases, .. }) => vec![
                ("frequencies", frequencies.clone().into_dyn()),
                ("weights", weights.clone().into_dyn()),
                ("phases", phases.clone().into_dyn()),
            ],
        }
    }

    /// This kind of mask with the first of its [`Self::parameters`] replaced. Only the phases may be left out.
    pub fn with_parameters(&self, given: &[ArrayD<f64>]) -> Result<Self> {
        match &self.0 {
            Kind::Uniform => Ok(Self::uniform()),
            Kind::Local(Shape::Curve(curve), _) => Self::curve(*curve, given[0].clone().into()),
            Kind::Local(Shape::Ball, _) => Self::ball(given[0].clone()),
            Kind::Local(Shape::Table(table), _) => {
                Self::tabled(Table::new(given[0].view(), table.radial, table.by_head)?, given[1].clone().into())
            }
            Kind::Spectral(start) => {
                let matrix = |at: usize| given.get(at).map(|x| x.view().into_dimensionality().expect("two axes"));
                let frequencies = given[0].view().into_dimensionality().expect("three axes");
                let spectral = Spectral::new(frequencies, matrix(1).expect("weights"))?.floor(start.floor)?;
                Ok(spectral.phases(matrix(2).unwrap_or(start.phases.view()))?.into())
            }
        }
    }
}

#[doc(hidden)]
impl MaskGradient {
    /// The gradients in the order of [`Mask::parameters`]. A reach has none.
    pub fn into_arrays(self) -> Vec<ArrayD<f64>> {
        match self {
            Self::Scale(gradient) | Self::Table(gradient) => vec![gradient],
            Self::Spectral { frequencies, weights, phases } => {
                vec![frequencies.into_dyn(), weights.into_dyn(), phases.into_dyn()]
            }
        }
    }
}
