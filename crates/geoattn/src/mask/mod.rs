//! Relative-position masks.
//!
//! A mask is a [`curve`], which is a formula of the distance, or a [`table`], a [`ball`], or a [`Spectral`] sum of waves.

#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

pub(crate) mod ball;
mod curve;
mod parameters;
mod scale;
mod spectral;
mod table;

use glam::DVec3;
use ndarray::{Array2, Array3, ArrayD, Axis};

use crate::Wanted;
use crate::error::{Error, Result};
use crate::tensor::in_three_axes;
pub(crate) use curve::{Curve, Formula, Mixture, OnGrid, Tail, with_formula};
pub use scale::Scale;
pub use spectral::Spectral;
pub use table::Fit;
pub(crate) use table::Lookup;
use table::Table;

/// A function f of the offset Δ = query − key, which multiplies the attention weights.
///
/// ```
/// use geoattn::Mask;
///
/// let mask = Mask::laplace(2.0)?;
/// assert_eq!(mask.value(0, &[0.0, 2.0, 0.0])?, (-1.0f64).exp());
///
/// let cone = Mask::radial_from_function(|r| 1.0 - r / 5.0, 5.0)?;
/// assert!((cone.value(0, &[3.0, 0.0])? - 0.4).abs() < 1e-12);
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Mask(pub(crate) Kind);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Uniform,
    /// A shape that is applied to Δ / scale. A table's scale is its reach, and a ball's its radius.
    Local(Shape, Scale),
    Spectral(Spectral),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shape {
    Curve(Curve),
    Table(Table),
    Ball,
}

impl Shape {
    /// The number of heads that it is given for, which is 1 where they share it.
    pub fn heads(&self) -> usize {
        match self {
            Self::Curve(_) | Self::Ball => 1,
            Self::Table(table) => table.heads(),
        }
    }
}

/// The gradient of a mask's parameters, each in the shape that it was given in.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum MaskGradient {
    /// The gradient of a Gaussian, Laplace or Poisson mask's scale: `[]`, `[H]` or `[H, n]`.
    Scale(ArrayD<f64>),
    /// The gradient of a Radial or Custom mask's table. The reach is a constant.
    Table(ArrayD<f64>),
    /// The gradients of a Spectral mask.
    #[non_exhaustive]
    Spectral {
        /// The gradient of the frequencies, `[H, S, n]`.
        frequencies: Array3<f64>,
        /// The gradient of the weights, `[H, S]`.
        weights: Array2<f64>,
        /// The gradient of the phases, `[H, S]`.
        phases: Array2<f64>,
    },
}

impl From<Spectral> for Mask {
    fn from(spectral: Spectral) -> Self {
        Self(Kind::Spectral(spectral))
    }
}

impl Mask {
    /// The mask f = 1, which gives the plain Performer.
    pub fn uniform() -> Self {
        Self(Kind::Uniform)
    }

    fn curve(curve: Curve, scale: Scale) -> Result<Self> {
        Ok(Self(Kind::Local(Shape::Curve(curve), scale.checked("scale")?)))
    }

    /// A Radial or Custom mask's table, for instance to start learning from a fitted one.
    pub fn table(&self) -> Option<ArrayD<f64>> {
        match &self.0 {
            Kind::Local(Shape::Table(table), _) => Some(table.as_given(table.entries.clone())),
            Kind::Uniform | Kind::Local(Shape::Curve(_) | Shape::Ball, _) | Kind::Spectral(_) => None,
        }
    }

    /// The waves of a Spectral mask.
    #[doc(hidden)]
    pub fn spectral(&self) -> Option<&Spectral> {
        match &self.0 {
            Kind::Spectral(spectral) => Some(spectral),
            Kind::Uniform | Kind::Local(..) => None,
        }
    }

    /// The kind of mask, in lower case: `"gaussian"`, `"radial"`, `"spectral"` and so on.
    pub fn name(&self) -> &'static str {
        match &self.0 {
            Kind::Uniform => "uniform",
            Kind::Local(Shape::Curve(curve), _) => curve.formula().name(),
            Kind::Local(Shape::Table(table), _) => table.name(),
            Kind::Local(Shape::Ball, _) => "ball",
            Kind::Spectral(_) => "spectral",
        }
    }

    /// f(Δ) for one head.
    pub fn value(&self, head: usize, delta: &[f64]) -> Result<f64> {
        if self.check_axes(delta.len()).is_err() {
            return Err(Error::shape("delta", format!("{} axes", delta.len()), "as many as this mask takes"));
        }
        match self.head_counts().find(|&(_, count)| count > 1 && head >= count) {
            Some((_, count)) => Err(Error::value("head", head, format!("one below {count}"))),
            None => Ok(self.of_head(head)(delta)),
        }
    }

    fn head_counts(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let counts = match &self.0 {
            Kind::Uniform => vec![],
            Kind::Local(Shape::Curve(_), scale) => vec![("scale", scale.heads())],
            Kind::Local(Shape::Ball, radius) => vec![("radius", radius.heads())],
            Kind::Local(Shape::Table(table), reach) => vec![("table", table.heads()), ("reach", reach.heads())],
            Kind::Spectral(spectral) => vec![("frequencies", spectral.frequencies.dim().0)],
        };
        counts.into_iter()
    }

    fn check_axes(&self, axes: usize) -> Result<()> {
        let counts = match &self.0 {
            Kind::Uniform => vec![],
            Kind::Local(..) if !(1..=3).contains(&axes) => {
                return Err(Error::shape("positions", format!("{axes} axes"), "1 to 3, or a Spectral mask"));
            }
            Kind::Local(Shape::Curve(_), scale) => vec![("scale", scale.axes())],
            Kind::Local(Shape::Ball, radius) => vec![("radius", radius.axes())],
            Kind::Local(Shape::Table(table), reach) => vec![("table", table.axes()), ("reach", reach.axes())],
            Kind::Spectral(spectral) => vec![("frequencies", Some(spectral.frequencies.dim().2))],
        };
        match counts.into_iter().find_map(|(argument, count)| Some((argument, count.filter(|&count| count != axes)?))) {
            Some((argument, count)) => {
                Err(Error::shape(argument, format!("{count} axes"), format!("{axes}, as the positions have")))
            }
            None => Ok(()),
        }
    }

    /// Checks that the mask fits `heads` heads and positions of `axes` coordinates.
    pub(crate) fn check(&self, heads: usize, axes: usize) -> Result<()> {
        self.check_axes(axes)?;
        match self.head_counts().find(|&(_, count)| count != 1 && count != heads) {
            Some((argument, count)) => Err(Error::shape(argument, format!("{count} heads"), format!("1 or {heads}"))),
            None => Ok(()),
        }
    }

    /// One head's f, for offsets that fit the mask.
    pub(crate) fn of_head(&self, head: usize) -> impl Fn(&[f64]) -> f64 {
        let scales = match &self.0 {
            Kind::Local(_, scale) => scale.of_head(head),
            Kind::Uniform | Kind::Spectral(_) => DVec3::ONE,
        };
        move |delta| match &self.0 {
            Kind::Uniform => 1.0,
            Kind::Spectral(spectral) => spectral.at(head, delta),
            Kind::Local(shape, _) => {
                let x = in_three_axes(delta) / scales;
                match shape {
                    Shape::Curve(curve) => with_formula!(curve, formula => formula.value(x.length_squared())),
                    Shape::Table(table) => table.at(head, x),
                    Shape::Ball => ball::contains(scales, in_three_axes(delta)).into(),
                }
            }
        }
    }

    /// One head's ln f, which under a formula stays finite where f underflows.
    pub(crate) fn log_of_head(&self, head: usize) -> impl Fn(&[f64]) -> f64 {
        let (value, formula) = (self.of_head(head), self.formula(head));
        move |delta| match formula {
            Some((formula, scales)) => formula.log_and_slope((in_three_axes(delta) / scales).length_squared()).0,
            None => value(delta).max(0.0).ln(),
        }
    }

    /// The formula and one head's scales, if the mask is one.
    fn formula(&self, head: usize) -> Option<(&dyn Formula, DVec3)> {
        match &self.0 {
            Kind::Local(Shape::Curve(curve), scale) => Some((curve.formula(), scale.of_head(head))),
            Kind::Uniform | Kind::Local(Shape::Table(_) | Shape::Ball, _) | Kind::Spectral(_) => None,
        }
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.0, Kind::Local(Shape::Table(_), _))
    }

    pub(crate) fn is_ball(&self) -> bool {
        matches!(self.0, Kind::Local(Shape::Ball, _))
    }

    /// Refuses the gradient of parameters that the mask does not have.
    pub(crate) fn check_wanted(&self, wanted: Wanted) -> Result<()> {
        let remedy = match &self.0 {
            _ if !wanted.has(Wanted::MASK) => return Ok(()),
            Kind::Local(Shape::Curve(_) | Shape::Table(_), _) | Kind::Spectral(_) => return Ok(()),
            Kind::Local(Shape::Ball, _) => "its radius has none",
            Kind::Uniform => "it has no parameters",
        };
        Err(Error::unsupported("wanted", format_args!("the gradient of the {} mask", self.name()), remedy))
    }

    /// How many numbers hold the gradient of one head's parameters.
    pub(crate) fn parameter_count(&self, axes: usize) -> usize {
        match &self.0 {
            Kind::Uniform | Kind::Local(Shape::Ball, _) => 0,
            Kind::Local(Shape::Curve(_), _) => axes,
            Kind::Local(Shape::Table(table), _) => table.entries.len() / table.heads(),
            Kind::Spectral(spectral) => spectral.count() * (axes + 2),
        }
    }

    /// Adds `weight` times the derivatives of f(Δ) to those by Δ and by the head's parameters.
    pub(crate) fn pull_back(
        &self,
        head: usize,
        delta: &[f64],
        weight: f64,
        by_delta: &mut [f64],
        by_parameters: &mut [f64],
    ) {
        let (shape, scale) = match &self.0 {
            Kind::Uniform => return,
            Kind::Spectral(spectral) => return spectral.pull_back(head, delta, weight, by_delta, by_parameters),
            Kind::Local(shape, scale) => (shape, scale),
        };
        let scales = scale.of_head(head);
        let x = in_three_axes(delta) / scales;
        let by_x = match shape {
            Shape::Curve(curve) => {
                pull_back_slope(weight * curve.formula().slope(x.length_squared()), x, scales, by_parameters)
            }
            Shape::Table(table) => table.pull_back(head, x, weight, by_parameters),
            Shape::Ball => DVec3::ZERO,
        };
        add_unscaled(by_x, scales, by_delta);
    }

    /// [`Self::pull_back`] for ln f, under any mask but a table or a Spectral one.
    pub(crate) fn pull_back_log(
        &self,
        head: usize,
        delta: &[f64],
        weight: f64,
        by_delta: &mut [f64],
        by_parameters: &mut [f64],
    ) {
        let Some((formula, scales)) = self.formula(head) else { return };
        let x = in_three_axes(delta) / scales;
        let slope = weight * formula.log_and_slope(x.length_squared()).1;
        add_unscaled(pull_back_slope(slope, x, scales, by_parameters), scales, by_delta);
    }

    /// Turns `[H, parameter_count]` into the shapes that the parameters were given in, summing over what is shared.
    pub(crate) fn gradient(&self, by_head: Array2<f64>) -> Option<MaskGradient> {
        let fold = |heads: usize| if heads == 1 { by_head.sum_axis(Axis(0)).insert_axis(Axis(0)) } else { by_head };
        Some(match &self.0 {
            Kind::Uniform | Kind::Local(Shape::Ball, _) => return None,
            Kind::Local(Shape::Curve(_), scale) => MaskGradient::Scale(scale.shape_gradient(fold(scale.heads()))),
            Kind::Local(Shape::Table(table), _) => MaskGradient::Table(table.as_given(fold(table.heads()))),
            Kind::Spectral(spectral) => spectral.shape_gradient(fold(spectral.frequencies.dim().0)),
        })
    }
}

/// Adds to the scales' gradient for a function whose gradient at x = Δ / `scales` is `slope` · x, and returns that one.
fn pull_back_slope(slope: f64, x: DVec3, scales: DVec3, by_scales: &mut [f64]) -> DVec3 {
    for (axis, by_scale) in by_scales.iter_mut().enumerate() {
        *by_scale -= slope * x[axis] * x[axis] / scales[axis];
    }
    slope * x
}

/// Adds to the gradient of Δ, from that of x = Δ / `scales`.
fn add_unscaled(by_x: DVec3, scales: DVec3, by_delta: &mut [f64]) {
    for (axis, by_delta) in by_delta.iter_mut().enumerate() {
        *by_delta += by_x[axis] / scales[axis];
    }
}
