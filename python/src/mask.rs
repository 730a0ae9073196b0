//! Masks from their kinds' names and their parameters.

use geoattn::{Fit, Spectral};
use ndarray::{ArrayView, ArrayView2, ArrayViewD, Dimension};
use numpy::{IntoPyArray, PyArrayDyn, PyReadonlyArray1, PyReadonlyArrayDyn};
use pyo3::prelude::*;

use crate::memory::guarded;
use crate::refusal;

/// The most that fitting a table takes.
const FIT_BYTES: usize = 160 << 20;

pub type Doubles<'py> = PyReadonlyArrayDyn<'py, f64>;

/// An array with the number of axes that `expected` shows.
pub fn shaped<'a, D: Dimension>(
    name: &str,
    array: ArrayViewD<'a, f64>,
    expected: &str,
) -> PyResult<ArrayView<'a, f64, D>> {
    let shape = array.shape().to_vec();
    array.into_dimensionality().map_err(|_| refusal(format!("`{name}` has shape {shape:?}; expected {expected}")))
}

#[pyclass(frozen)]
pub struct Mask {
    pub mask: geoattn::Mask,
    /// The entries of its table, if it has one.
    entries: usize,
}

impl From<geoattn::Mask> for Mask {
    fn from(mask: geoattn::Mask) -> Self {
        Self { mask, entries: 0 }
    }
}

impl Mask {
    /// About the most that a call on so many heads takes for copies of a table, its gradients and its FFTs.
    pub fn table_bytes(&self, heads: usize) -> usize {
        if self.entries == 0 { 0 } else { self.entries.saturating_mul(heads + 8).saturating_mul(24) + (96 << 20) }
    }
}

/// Why a fit failed: the core's refusal, or what the user's function raised.
struct FitError(PyErr);

impl From<geoattn::Error> for FitError {
    fn from(error: geoattn::Error) -> Self {
        Self(refusal(error))
    }
}

#[pymethods]
impl Mask {
    /// A table's `scale` is its reach, and a ball's its radius.
    #[staticmethod]
    fn local(kind: &str, scale: Doubles, table: Option<Doubles>) -> PyResult<Self> {
        let scale = scale.as_array().to_owned();
        let table = table.as_ref().map(|table| table.as_array());
        let entries = table.as_ref().map_or(0, |table| table.len());
        let mask = guarded(entries.saturating_mul(16), || match (kind, table) {
            ("gaussian", None) => Some(geoattn::Mask::gaussian(scale)),
            ("laplace", None) => Some(geoattn::Mask::laplace(scale)),
            ("poisson", None) => Some(geoattn::Mask::poisson(scale)),
            ("ball", None) => Some(geoattn::Mask::ball(scale)),
            ("radial", Some(table)) => Some(geoattn::Mask::radial(table, scale)),
            ("custom", Some(table)) => Some(geoattn::Mask::custom(table, scale)),
            ("custom_by_head", Some(tables)) => Some(geoattn::Mask::custom_by_head(tables, scale)),
            _ => None,
        })?;
        let mask = mask.ok_or_else(|| refusal(format!("`mask` is {kind:?}; expected one of geoattn.masks")))?;
        Ok(Self { mask: mask.map_err(refusal)?, entries })
    }

    #[staticmethod]
    fn spectral(frequencies: Doubles, weights: Doubles, phases: Option<Doubles>, floor: f64) -> PyResult<Self> {
        let frequencies = shaped("frequencies", frequencies.as_array(), "[H, S, n]")?;
        let mut mask = Spectral::new(frequencies, shaped("weights", weights.as_array(), "[H, S]")?).map_err(refusal)?;
        if let Some(phases) = phases {
            mask = mask.phases(shaped("phases", phases.as_array(), "[H, S]")?).map_err(refusal)?;
        }
        Ok(geoattn::Mask::from(mask.floor(floor).map_err(refusal)?).into())
    }

    #[staticmethod]
    fn uniform() -> Self {
        geoattn::Mask::uniform().into()
    }

    /// The frequencies and weights of the paper's setting.
    #[staticmethod]
    fn paper(
        py: Python<'_>,
        heads: usize,
        axes: usize,
        decay: f64,
        seed: u64,
    ) -> PyResult<[Bound<'_, PyArrayDyn<f64>>; 2]> {
        let mask = Spectral::paper(heads, axes, decay, seed).map_err(refusal)?;
        let (frequencies, weights, _) = mask.parameters();
        Ok([frequencies.into_dyn(), weights.into_dyn()].map(|array| array.to_owned().into_pyarray(py)))
    }

    /// The table that fits `function`, which is called a few times, each with points `[N, n]`.
    #[staticmethod]
    fn fit<'py>(function: Bound<'py, PyAny>, reach: Vec<f64>, radial: bool) -> PyResult<Bound<'py, PyArrayDyn<f64>>> {
        let at_each = |points: ArrayView2<f64>| {
            let values = function.call1((points.to_owned().into_pyarray(function.py()),));
            let values = values.and_then(|values| Ok(values.extract::<PyReadonlyArray1<f64>>()?.as_array().to_owned()));
            values.map_err(FitError)
        };
        let table = guarded(FIT_BYTES, || Fit { reach: &reach, radial }.table(at_each))?;
        Ok(table.map_err(|error| error.0)?.into_pyarray(function.py()))
    }
}
