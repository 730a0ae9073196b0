//! `geoattn._core`: the core crate on NumPy views of PyTorch's tensors. It has no link to PyTorch itself.

mod arrays;
mod call;
mod cameras;
mod device;
mod mask;
mod memory;
mod operator;
mod pool;
mod tasks;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The core's refusals keep their words.
fn refusal(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::call::{Saved, backward, forward};
    #[pymodule_export]
    use super::cameras::{Anchors, Cameras};
    #[pymodule_export]
    use super::device::{check, favor_directions, frequencies};
    #[pymodule_export]
    use super::mask::Mask;
    #[pymodule_export]
    use super::operator::{Index, Operator};
    #[pymodule_export]
    use super::tasks::{
        EvalCommand, Examples, SubmitCommand, TrainCommand, Training, act_as_program, describe, evaluate,
        first_weights, label, learning_rates, mask_seeds, open_run, over_ground, save_run, say, validates_after,
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const version: &str = env!("CARGO_PKG_VERSION");
}
