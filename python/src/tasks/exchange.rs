//! What goes to a PyTorch network and what comes back, as NumPy arrays.

use std::collections::BTreeMap;

use geoattn_tasks::numbers::ends;
use geoattn_tasks::points::Batch;
use geoattn_tasks::run::Arrays;
use geoattn_tasks::views::Example;
use geoattn_tasks::{Error, Result, Task};
use glam::DMat4;
use ndarray::{Array, Array1, Array2, Dimension, s};
use numpy::{Element, IntoPyArray, PyArrayDyn, PyReadonlyArray2, PyReadonlyArrayDyn, ToPyArray};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use super::host::Host;

/// As `with_recipe!`, for the tasks that have a PyTorch network. The expression gives a `Result`.
macro_rules! with_ported {
    ($task:expr, $recipe:ident => $expression:expr) => {
        with_ported!($task, $recipe => $expression, segment::Segment, classify::Classify, rgbd::Rgbd, views::Views)
    };
    ($task:expr, $recipe:ident => $expression:expr, $($module:ident :: $name:ident),*) => {
        match $task {
            $(geoattn_tasks::Task::$name => {
                type $recipe = geoattn_tasks::$module::$name;
                $expression
            })*
            other => Err($crate::tasks::exchange::unported(other)),
        }
    };
}
pub(super) use with_ported;

pub fn unported(task: Task) -> Error {
    Error::Unsuitable(format!("{task} has no PyTorch network; use the program `geoattn`"))
}

type Field = Box<dyn FnOnce(Python) -> Py<PyAny> + Send>;

/// Arrays by name, which are made without the GIL and then given to NumPy without a copy.
#[derive(Default)]
pub struct Fields(Vec<(&'static str, Field)>);

impl Fields {
    fn with<T: Element + 'static, D: Dimension + 'static>(mut self, name: &'static str, array: Array<T, D>) -> Self {
        self.0.push((name, Box::new(|py| array.into_pyarray(py).into_any().unbind())));
        self
    }

    fn list<T: Element + 'static>(self, name: &'static str, values: impl Iterator<Item = T>) -> Self {
        self.with(name, Array1::from_iter(values))
    }

    fn rows<T: Element + 'static, const N: usize>(
        self,
        name: &'static str,
        rows: impl Iterator<Item = [T; N]>,
    ) -> Self {
        self.with(name, Array2::from(Vec::from_iter(rows)))
    }

    fn ends(self, name: &'static str, counts: impl Iterator<Item = usize>) -> Self {
        self.list(name, ends(counts).into_iter().map(|end| end as i64))
    }

    pub fn into_dict(self, py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
        self.0.into_iter().map(|(name, field)| (name, field(py))).into_py_dict(py)
    }
}

/// A recipe's batch or input. `models/_batches.py` reads its fields.
pub trait Given {
    fn fields(&self) -> Fields;
}

impl Given for Batch {
    /// The levels are left out, as the network pools on its own device.
    fn fields(&self) -> Fields {
        let mut features = Array2::zeros((self.features.nrows(), self.features.ncols() - 3));
        features.assign(&self.features.slice(s![.., ..-3]));
        Fields::default()
            .with("features", features)
            .rows("positions", self.positions.iter().map(|position| position.to_array()))
            .ends("offsets", self.orders.iter().map(Vec::len))
            .rows("cells", self.cells.iter().map(|cell| cell.to_array().map(|at| at.min(i32::MAX as u32) as i32)))
            .list("cell_sizes", self.cell_sizes.iter().copied())
            .list("targets", self.targets.iter().map(|target| target.map_or(-1, i64::from)))
    }
}

impl Given for Vec<Example> {
    fn fields(&self) -> Fields {
        let views = || self.iter().flat_map(|example| &example.viewpoints);
        let images = self.iter().flat_map(|example| &example.images).map(|image| image.flatten());
        Fields::default()
            .ends("ends", self.iter().map(|example| example.viewpoints.len()))
            .list("has_truth", self.iter().map(|example| example.images.len() > example.context()))
            .rows("sizes", views().map(|view| view.size.map(|side| side as i64)))
            .rows("intrinsics", views().map(|view| view.k.transpose().to_cols_array()))
            .rows("poses", views().map(|view| DMat4::from(view.pose).transpose().to_cols_array()))
            .list("lenses", views().map(|view| view.lens as i64))
            .rows("distortion", views().map(|view| view.distortion))
            .with("pixels", Array1::from(Vec::from_iter(images.map(|image| image.to_vec())).concat()))
    }
}

/// A recipe's output, from a network's rows.
pub trait Answer: Send + 'static {
    fn from_rows(rows: Array2<f32>) -> Self;
}

impl Answer for Array2<f32> {
    fn from_rows(rows: Array2<f32>) -> Self {
        rows
    }
}

impl Answer for Vec<f32> {
    fn from_rows(rows: Array2<f32>) -> Self {
        rows.into_iter().collect()
    }
}

/// The output of the `host`'s method `predict`.
pub fn predicted<Output: Answer>(host: &Host, input: &impl Given) -> Result<Output> {
    let fields = input.fields();
    host.call(|predictor| {
        let rows = predictor.call_method1("predict", (fields.into_dict(predictor.py())?,))?;
        Ok(Output::from_rows(rows.extract::<PyReadonlyArray2<f32>>()?.as_array().to_owned()))
    })
}

pub type NumpyWeights<'py> = BTreeMap<String, Bound<'py, PyArrayDyn<f32>>>;

pub fn weights_to_numpy<'py>(py: Python<'py>, weights: &Arrays) -> NumpyWeights<'py> {
    weights.iter().map(|(name, array)| (name.clone(), array.to_pyarray(py))).collect()
}

/// A copy of a dictionary of float32 arrays.
pub fn weights_from_numpy(weights: &Bound<PyAny>) -> PyResult<Arrays> {
    let weights: BTreeMap<String, PyReadonlyArrayDyn<f32>> = weights.extract()?;
    Ok(weights.into_iter().map(|(name, array)| (name, array.as_array().as_standard_layout().into_owned())).collect())
}
