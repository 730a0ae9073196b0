//! The tasks' errors as Python's.

use geoattn_tasks::Error;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

/// `OSError` for a file that could not be written, and `ValueError` for what other input would cure.
pub fn failure(error: impl Into<anyhow::Error>) -> PyErr {
    let error = error.into();
    match error.downcast_ref() {
        None | Some(Error::Write(_)) => PyOSError::new_err(format!("{error:#}")),
        Some(_) => PyValueError::new_err(error.to_string()),
    }
}
