//! The core's checks and plans, for features that stay on a device.

use std::ops::ControlFlow;
use std::sync::Arc;

use geoattn::device::{Data, DevicePlan};
use geoattn::{Features, Layout, Places, RelFlex, Wanted};
use ndarray::{ArrayView, Ix3, Ix4, aview0};
use numpy::{IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::memory::Extent;
use crate::operator::{Kind, Operator, RopeArguments, places, rigs, rope};
use crate::{pool, refusal};

/// Refuses what a forward pass would, given the shapes of q, k and v. An operator with one tensor has it three times.
#[pyfunction]
pub fn check(operator: &Operator, shapes: [Vec<usize>; 3]) -> PyResult<()> {
    if shapes[2].len() == 3 { check_as::<Ix3>(&operator.0, &shapes) } else { check_as::<Ix4>(&operator.0, &shapes) }
}

fn check_as<D: Layout>(kind: &Kind, shapes: &[Vec<usize>; 3]) -> PyResult<()> {
    let nothing = aview0(&());
    let view = |at: usize| -> PyResult<ArrayView<(), D>> {
        let view = nothing.broadcast(&shapes[at][..]).and_then(|view| view.into_dimensionality().ok());
        view.ok_or_else(|| refusal(format!("features have shapes {shapes:?}; expected three or four axes in all")))
    };
    let qkv @ [q, k, v] = [view(0)?, view(1)?, view(2)?];
    match kind {
        Kind::Linear(sides, linear) => {
            linear.with(|relflex| relflex.check_shapes(linear.features.map(|_| [q, k]), v, places(sides)))
        }
        Kind::Turn(index, rope) => rope.check_shape(v.shape(), &index.get().0),
        Kind::Rope(sides, rope, softmax) => softmax.rope(rope).check_shapes(qkv, places(sides)),
        Kind::URope(sides, lifting, softmax) => softmax.urope(lifting).check_shapes(qkv, rigs(sides)),
    }
    .map_err(refusal)
}

/// `[count, size]`.
#[pyfunction]
pub fn favor_directions(py: Python<'_>, count: usize, size: usize, seed: u64) -> PyResult<Bound<'_, PyArray2<f64>>> {
    Ok(Features::favor_directions(count, size, seed).map_err(refusal)?.into_pyarray(py))
}

/// The pairs in each block, and their frequencies, `[1 or H, pairs, n]`.
#[pyfunction]
pub fn frequencies<'py>(
    py: Python<'py>,
    given: RopeArguments,
    heads: usize,
    size: usize,
    axes: usize,
) -> PyResult<(usize, Bound<'py, PyArray3<f64>>)> {
    let (half, frequencies) = rope(given)?.frequencies(heads, size, axes).map_err(refusal)?;
    Ok((half, frequencies.into_pyarray(py)))
}

/// Records become dictionaries, and arrays NumPy's.
fn plain(py: Python<'_>, data: Data) -> PyResult<Bound<'_, PyAny>> {
    match data {
        Data::Number(number) => number.into_bound_py_any(py),
        Data::Integers(array) => Ok(array.into_pyarray(py).into_any()),
        Data::Floats(array) => Ok(array.into_pyarray(py).into_any()),
        Data::Doubles(array) => Ok(array.into_pyarray(py).into_any()),
        Data::List(items) => {
            let items = items.into_iter().map(|item| plain(py, item)).collect::<PyResult<Vec<_>>>()?;
            Ok(PyList::new(py, items)?.into_any())
        }
        Data::Record(fields) => {
            let record = PyDict::new(py);
            fields.into_iter().try_for_each(|(name, field)| record.set_item(name, plain(py, field)?))?;
            Ok(record.into_any())
        }
    }
}

/// About the most that a plan and its lists take for each query and key of each head.
const PLAN_BYTES: usize = 256;

/// An operator under a local mask, its heads, and how many threads and bytes it may take.
struct Setting {
    operator: Py<Operator>,
    heads: usize,
    threads: usize,
    memory: usize,
}

impl Setting {
    fn run<R: Send>(&self, py: Python, work: impl FnOnce(&RelFlex, Places) -> R + Send) -> PyResult<R> {
        let Kind::Linear(sides, linear) = &self.operator.get().0 else {
            return Err(refusal("`operator` has no mask; expected attention or FastMult"));
        };
        let rows = sides.0.get().0.len() + sides.1.as_ref().unwrap_or(&sides.0).get().0.len();
        let lists = Extent { rows, heads: self.heads }.for_all_heads(PLAN_BYTES);
        let bytes = lists.saturating_add(linear.mask.get().table_bytes(self.heads));
        pool::run(py, self.threads, bytes, || linear.with(|relflex| work(&relflex.memory(self.memory), places(sides))))
    }
}

/// See [`DevicePlan`].
#[pyclass(frozen)]
pub struct Plan(DevicePlan, Arc<Setting>);

#[pymethods]
impl Plan {
    #[new]
    fn new(
        operator: Bound<Operator>,
        heads: usize,
        widths: (Option<usize>, usize),
        exact: bool,
        threads: usize,
        memory: usize,
    ) -> PyResult<Self> {
        let (py, setting) = (operator.py(), Setting { operator: operator.unbind(), heads, threads, memory });
        let plan = setting.run(py, |op, places| DevicePlan::new(op, places, heads, widths, exact))?;
        Ok(Self(plan.map_err(refusal)?, Arc::new(setting)))
    }

    fn layout<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        plain(py, self.1.run(py, |op, places| self.0.layout(op, places))?)
    }

    fn program<'py>(
        &self,
        py: Python<'py>,
        transposed: bool,
        positions: bool,
        mask: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let either = |holds: bool, wanted: Wanted| if holds { wanted } else { Wanted::NONE };
        let wanted = either(positions, Wanted::POSITIONS) | either(mask, Wanted::MASK);
        plain(py, self.1.run(py, |op, places| self.0.program(op, places, transposed, wanted))?)
    }

    fn cuts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        plain(py, self.1.run(py, |op, places| self.0.cuts(op, places))?)
    }

    fn sample<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        plain(py, self.1.run(py, |op, places| self.0.sample(op, places))?)
    }

    /// The picked rows, or another plan.
    fn rescue<'py>(
        &self,
        rows: PyReadonlyArray1<'py, i64>,
        levels: PyReadonlyArray1<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, rows, levels) = (rows.py(), rows.as_slice()?, levels.as_slice()?);
        match self.1.run(py, |op, places| self.0.rescue(op, places, rows, levels))? {
            ControlFlow::Continue(picked) => plain(py, picked),
            ControlFlow::Break(plan) => Self(plan, self.1.clone()).into_bound_py_any(py),
        }
    }

    fn tightened(&self, py: Python, refuted: Vec<bool>) -> PyResult<Self> {
        Ok(Self(self.1.run(py, |op, places| self.0.tightened(op, places, &refuted))?, self.1.clone()))
    }

    fn table_gradient<'py>(&self, by_coefficient: PyReadonlyArray1<'py, f64>) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (py, by_coefficient) = (by_coefficient.py(), by_coefficient.as_slice()?);
        Ok(self.1.run(py, |op, places| DevicePlan::table_gradient(op, places, by_coefficient))?.into_pyarray(py))
    }

    fn describe(&self) -> Vec<String> {
        self.0.describe()
    }
}
