//! Relative-position masks: their definitions and derivatives, in float64.

mod fit;
mod parameters;
mod scale;
mod spectral;
pub(crate) mod table;

use ndarray::{Array2, Array3, ArrayD, ArrayView, ArrayView2, Axis, Dimension};

use crate::error::{Error, Result};
pub use fit::Fit;
pub use scale::Scale;
pub use spectral::Spectral;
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
    /// A shape that is applied to Δ / scale. A table's scale is its reach.
    Local(Shape, Scale),
    Spectral(Spectral),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shape {
    Curve(Curve),
    Table(Table),
}

impl Shape {
    /// 1 where the heads share it.
    pub fn heads(&self) -> usize {
        if let Self::Table(table) = self { table.heads() } else { 1 }
    }
}

/// The masks with a formula, as functions of the squared scaled distance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Curve {
    Gaussian,
    Laplace,
    Poisson,
}

impl Curve {
    pub fn value(self, square: f64) -> f64 {
        match self {
            Self::Gaussian => (-square / 2.0).exp(),
            Self::Laplace => (-square.sqrt()).exp(),
            Self::Poisson => (1.0 + square).powi(-2),
        }
    }

    /// The gradient at x is `slope` · x.
    fn slope(self, square: f64) -> f64 {
        match self {
            Self::Gaussian => -self.value(square),
            Self::Laplace if square == 0.0 => 0.0,
            Self::Laplace => -self.value(square) / square.sqrt(),
            Self::Poisson => -4.0 * (1.0 + square).powi(-3),
        }
    }
}

/// The gradient of a mask's parameters, each in the shape that it was given in.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum MaskGradient {
    /// Of a Gaussian, Laplace or Poisson mask's scale: `[]`, `[H]` or `[H, n]`.
    Scale(ArrayD<f64>),
    /// Of a Radial or Custom mask's table. The reach is a constant.
    Table(ArrayD<f64>),
    /// Of a Spectral mask.
    #[non_exhaustive]
    Spectral {
        /// `[H, S, n]`.
        frequencies: Array3<f64>,
        /// `[H, S]`.
        weights: Array2<f64>,
        /// `[H, S]`.
        phases: Array2<f64>,
    },
}

impl From<Spectral> for Mask {
    fn from(spectral: Spectral) -> Self {
        Self(Kind::Spectral(spectral))
    }
}

impl Mask {
    /// f = 1: the plain Performer.
    pub fn uniform() -> Self {
        Self(Kind::Uniform)
    }

    /// exp(−‖Δ/s‖² / 2), the heat or RBF kernel.
    pub fn gaussian(scale: impl Into<Scale>) -> Result<Self> {
        Self::curve(Curve::Gaussian, scale.into())
    }

    /// exp(−‖Δ/s‖). Its slope at Δ = 0 counts as zero.
    pub fn laplace(scale: impl Into<Scale>) -> Result<Self> {
        Self::curve(Curve::Laplace, scale.into())
    }

    /// (1 + ‖Δ/s‖²)⁻², whose Fourier transform in 3D is proportional to exp(−2πs‖ξ‖).
    pub fn poisson(scale: impl Into<Scale>) -> Result<Self> {
        Self::curve(Curve::Poisson, scale.into())
    }

    fn curve(curve: Curve, scale: Scale) -> Result<Self> {
        Ok(Self(Kind::Local(Shape::Curve(curve), scale.checked("scale")?)))
    }

    fn tabled(table: Table, reach: Scale) -> Result<Self> {
        Ok(Self(Kind::Local(Shape::Table(table), reach.checked("reach")?)))
    }

    /// A profile of ‖Δ‖: `[N]` or `[H, N]` non-negative cubic B-spline coefficients at even steps from 0 to `reach`.
    /// f(0) is the first entry. The last entry counts as zero, so f is zero from `reach` on.
    pub fn radial<D: Dimension>(table: ArrayView<f64, D>, reach: impl Into<Scale>) -> Result<Self> {
        if !(1..=2).contains(&table.ndim()) {
            return Err(Error::dimensions("table", table.shape(), "[N] or [H, N]"));
        }
        let by_head = table.ndim() == 2;
        Self::tabled(Table::new(table.into_dyn(), true, by_head)?, reach.into())
    }

    /// A [`Self::radial`] mask fitted to a non-negative function of the distance. It has 257 entries, or more if the
    /// function needs them. One that 16,385 cannot follow to 1e-3 is refused.
    pub fn radial_from_function(function: impl Fn(f64) -> f64, reach: f64) -> Result<Self> {
        let at_each = |distances: ArrayView2<f64>| Ok::<_, Error>(distances.column(0).mapv(&function));
        Self::radial(Fit { reach: &[reach], radial: true }.table(at_each)?.view(), reach)
    }

    /// Any function of Δ, even or not: non-negative cubic B-spline coefficients at even steps from −`reach` to `reach`,
    /// with one array axis for each of the 1 to 3 axes of Δ. Entries on the faces count as zero, and f is zero there.
    pub fn custom<D: Dimension>(table: ArrayView<f64, D>, reach: impl Into<Scale>) -> Result<Self> {
        Self::tabled(Table::new(table.into_dyn(), false, false)?, reach.into())
    }

    /// [`Self::custom`] with a table for each head, along a leading axis.
    pub fn custom_by_head<D: Dimension>(tables: ArrayView<f64, D>, reach: impl Into<Scale>) -> Result<Self> {
        Self::tabled(Table::new(tables.into_dyn(), false, true)?, reach.into())
    }

    /// A [`Self::custom`] mask fitted to a smooth non-negative function of Δ. `reach` has a value for each axis. It has
    /// 49 entries an axis, or more if the function needs them. One that a million cannot follow to 1e-3 is refused.
    pub fn custom_from_function(function: impl Fn(&[f64]) -> f64, reach: &[f64]) -> Result<Self> {
        let at_each = |offsets: ArrayView2<f64>| Ok::<_, Error>(offsets.map_axis(Axis(1), |x| function(&x.to_vec())));
        let table = Fit { reach, radial: false }.table(at_each)?;
        Self::custom(table.view(), ndarray::aview1(reach).insert_axis(Axis(0)).to_owned())
    }

    /// A Radial or Custom mask's table, for instance to start learning from a fitted one.
    pub fn table(&self) -> Option<ArrayD<f64>> {
        match &self.0 {
            Kind::Local(Shape::Table(table), _) => Some(table.as_given(table.entries.clone())),
            _ => None,
        }
    }

    /// The kind of mask, in lower case: `"gaussian"`, `"radial"`, `"spectral"` and so on.
    pub fn name(&self) -> &'static str {
        match &self.0 {
            Kind::Uniform => "uniform",
            Kind::Local(Shape::Curve(Curve::Gaussian), _) => "gaussian",
            Kind::Local(Shape::Curve(Curve::Laplace), _) => "laplace",
            Kind::Local(Shape::Curve(Curve::Poisson), _) => "poisson",
            Kind::Local(Shape::Table(Table { radial: true, .. }), _) => "radial",
            Kind::Local(Shape::Table(_), _) => "custom",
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
            Kind::Local(Shape::Table(table), reach) => vec![("table", table.heads()), ("reach", reach.heads())],
            Kind::Spectral(spectral) => vec![("frequencies", spectral.frequencies.dim().0)],
        };
        counts.into_iter()
    }

    fn check_axes(&self, axes: usize) -> Result<()> {
        let own = match &self.0 {
            Kind::Uniform => vec![],
            Kind::Local(..) if !(1..=3).contains(&axes) => {
                return Err(Error::shape("positions", format!("{axes} axes"), "1 to 3, or a Spectral mask"));
            }
            Kind::Local(Shape::Curve(_), scale) => vec![("scale", scale.axes())],
            Kind::Local(Shape::Table(table), reach) => vec![("table", table.axes()), ("reach", reach.axes())],
            Kind::Spectral(spectral) => vec![("frequencies", Some(spectral.frequencies.dim().2))],
        };
        own.into_iter().try_for_each(|(argument, own)| match own {
            Some(own) if own != axes => {
                Err(Error::shape(argument, format!("{own} axes"), format!("{axes}, as the positions have")))
            }
            _ => Ok(()),
        })
    }

    /// Checks that the mask fits `heads` heads and positions of `axes` coordinates.
    pub(crate) fn check(&self, heads: usize, axes: usize) -> Result<()> {
        self.check_axes(axes)?;
        match self.head_counts().find(|&(_, count)| count != 1 && count != heads) {
            Some((argument, count)) => Err(Error::shape(argument, format!("{count} heads"), format!("1 or {heads}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn of_head(&self, head: usize) -> impl Fn(&[f64]) -> f64 {
        let scales = [0, 1, 2].map(|axis| match &self.0 {
            Kind::Local(_, scale) if scale.axes().is_none_or(|axes| axis < axes) => scale.at(head, axis),
            _ => 1.0,
        });
        move |delta| match &self.0 {
            Kind::Uniform => 1.0,
            Kind::Spectral(spectral) => spectral.at(head, delta),
            Kind::Local(shape, _) => {
                let x = [0, 1, 2].map(|axis| delta.get(axis).map_or(0.0, |delta| delta / scales[axis]));
                match shape {
                    Shape::Curve(curve) => curve.value(x.iter().map(|x| x * x).sum()),
                    Shape::Table(table) => table.at(head, x),
                }
            }
        }
    }

    /// How many numbers hold the gradient of one head's parameters.
    pub(crate) fn parameter_count(&self, axes: usize) -> usize {
        match &self.0 {
            Kind::Uniform => 0,
            Kind::Local(Shape::Curve(_), _) => axes,
            Kind::Local(Shape::Table(table), _) => table.entries.len() / table.heads(),
            Kind::Spectral(spectral) => spectral.count() * (axes + 2),
        }
    }

    /// Adds `weight` times the derivatives of f(Δ) to those by Δ and by the head's parameters.
    pub(crate) fn pull_back(&self, head: usize, delta: &[f64], weight: f64, by_delta: &mut [f64], own: &mut [f64]) {
        let (shape, scale) = match &self.0 {
            Kind::Uniform => return,
            Kind::Spectral(spectral) => return spectral.pull_back(head, delta, weight, by_delta, own),
            Kind::Local(shape, scale) => (shape, scale),
        };
        let x = scale.divide(head, delta);
        let by_x = match shape {
            Shape::Curve(curve) => {
                let slope = weight * curve.slope(x.iter().map(|x| x * x).sum());
                for (axis, own) in own.iter_mut().enumerate() {
                    *own -= slope * x[axis] * x[axis] / scale.at(head, axis);
                }
                x.map(|x| slope * x)
            }
            Shape::Table(table) => table.pull_back(head, x, weight, own),
        };
        for (axis, by_delta) in by_delta.iter_mut().enumerate() {
            *by_delta += by_x[axis] / scale.at(head, axis);
        }
    }

    /// Turns `[H, parameter_count]` into the shapes that the parameters were given in, summing over what is shared.
    pub(crate) fn gradient(&self, by_head: Array2<f64>) -> Option<MaskGradient> {
        let fold = |heads: usize| if heads == 1 { by_head.sum_axis(Axis(0)).insert_axis(Axis(0)) } else { by_head };
        Some(match &self.0 {
            Kind::Uniform => return None,
            Kind::Local(Shape::Curve(_), scale) => MaskGradient::Scale(scale.shape_gradient(fold(scale.heads()))),
            Kind::Local(Shape::Table(table), _) => MaskGradient::Table(table.as_given(fold(table.heads()))),
            Kind::Spectral(spectral) => spectral.shape_gradient(fold(spectral.frequencies.dim().0)),
        })
    }
}
