//! The core's checks and constant tables, which the Python package needs for features that stay on a device.

use geoattn::{Features, Layout};
use ndarray::{ArrayView, Ix3, Ix4, aview0};
use numpy::{IntoPyArray, PyArray2, PyArray3};
use pyo3::prelude::*;

use crate::operator::{Kind, Operator, RopeArguments, places, rigs, rope};
use crate::refusal;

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
        Kind::Masked(sides, masked) => masked.operator().check_shapes(qkv, places(sides)),
        Kind::Turn(index, rope) => rope.check_shape(v.shape(), &index.get().0),
        Kind::Rope(sides, rope, softmax) => softmax.rope(rope).check_shapes(qkv, places(sides)),
        Kind::URope(sides, lifting, softmax) => softmax.urope(lifting).check_shapes(qkv, rigs(sides)),
    }
    .map_err(refusal)
}

/// FAVOR's directions, `[count, size]`.
#[pyfunction]
pub fn favor_directions(py: Python<'_>, count: usize, size: usize, seed: u64) -> PyResult<Bound<'_, PyArray2<f64>>> {
    Ok(Features::favor_directions(count, size, seed).map_err(refusal)?.into_pyarray(py))
}

/// The number of pairs in each block of a rotary embedding, and their frequencies, `[1 or H, pairs, n]`.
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
