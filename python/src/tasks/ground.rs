//! The heights with which an airborne network looks a second time.

use geoattn_tasks::points::over_likely_ground;
use glam::Vec3;
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::{pool, refusal};

/// The widest sample, in cells. The ground's planes take memory by its area.
const WIDEST: f32 = 2048.0;

/// Each point's features over the likely `ground`. `samples` are each one's number of points and its metres in a cell.
#[pyfunction]
pub fn over_ground<'py>(
    positions: PyReadonlyArray2<'py, f32>,
    ground: PyReadonlyArray1<f32>,
    samples: Vec<(usize, f32)>,
    threads: usize,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let (py, ground) = (positions.py(), ground.as_slice()?);
    let positions = Vec::from_iter(positions.as_slice()?.chunks_exact(3).map(Vec3::from_slice));
    if let Some(far) = positions.iter().find(|position| position.x.max(position.y) > WIDEST) {
        return Err(refusal(format!(
            "`positions` reach {far}; a network with `ground` takes up to {WIDEST} in x and y"
        )));
    }
    Ok(pool::run(py, threads, 0, || over_likely_ground(&positions, ground, samples.into_iter()))?.into_pyarray(py))
}
