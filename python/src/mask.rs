//! Masks from their kinds' names and their parameters.

use std::cell::RefCell;

use geoattn::Spectral;
use ndarray::{Array2, ArrayView, ArrayViewD, Dimension};
use numpy::{IntoPyArray, PyArrayDyn, PyReadonlyArray1, PyReadonlyArrayDyn};
use pyo3::prelude::*;

use crate::refusal;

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
pub struct Mask(pub geoattn::Mask);

#[pymethods]
impl Mask {
    /// A table's `scale` is its reach.
    #[staticmethod]
    fn local(kind: &str, scale: Doubles, table: Option<Doubles>) -> PyResult<Self> {
        let scale = scale.as_array().to_owned();
        let mask = match (kind, table.as_ref().map(|table| table.as_array())) {
            ("gaussian", None) => geoattn::Mask::gaussian(scale),
            ("laplace", None) => geoattn::Mask::laplace(scale),
            ("poisson", None) => geoattn::Mask::poisson(scale),
            ("radial", Some(table)) => geoattn::Mask::radial(table, scale),
            ("custom", Some(table)) => geoattn::Mask::custom(table, scale),
            ("custom_by_head", Some(tables)) => geoattn::Mask::custom_by_head(tables, scale),
            _ => return Err(refusal(format!("`mask` is {kind:?}; expected one of geoattn.masks"))),
        };
        mask.map(Self).map_err(refusal)
    }

    #[staticmethod]
    fn spectral(frequencies: Doubles, weights: Doubles, phases: Option<Doubles>, floor: f64) -> PyResult<Self> {
        let frequencies = shaped("frequencies", frequencies.as_array(), "[H, S, n]")?;
        let mut mask = Spectral::new(frequencies, shaped("weights", weights.as_array(), "[H, S]")?).map_err(refusal)?;
        if let Some(phases) = phases {
            mask = mask.phases(shaped("phases", phases.as_array(), "[H, S]")?).map_err(refusal)?;
        }
        Ok(Self(mask.floor(floor).map_err(refusal)?.into()))
    }

    #[staticmethod]
    fn uniform() -> Self {
        Self(geoattn::Mask::uniform())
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

    /// The table that fits `function`, which is called once, with all points `[N, n]`.
    #[staticmethod]
    fn fit<'py>(function: Bound<'py, PyAny>, reach: Vec<f64>, radial: bool) -> PyResult<Bound<'py, PyArrayDyn<f64>>> {
        let fit = |at: &dyn Fn(&[f64]) -> f64| match reach[..] {
            [reach] if radial => geoattn::Mask::radial_from_function(|distance| at(&[distance]), reach),
            _ => geoattn::Mask::custom_from_function(at, &reach),
        };
        // The core asks point by point, so it is run once to learn the points, and again for the answers.
        let points = RefCell::new(Array2::zeros((0, reach.len())));
        let note = |point: &[f64]| points.borrow_mut().push_row(point.into()).map_or(f64::NAN, |()| 0.0);
        fit(&note).map_err(refusal)?;
        let values: PyReadonlyArray1<f64> =
            function.call1((points.into_inner().into_pyarray(function.py()),))?.extract()?;
        let values = RefCell::new(values.as_array().into_iter());
        let mask = fit(&|_| values.borrow_mut().next().copied().unwrap_or(f64::NAN)).map_err(refusal)?;
        Ok(mask.table().expect("a fitted mask has a table").into_pyarray(function.py()))
    }
}
