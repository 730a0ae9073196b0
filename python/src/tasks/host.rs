//! Rust's work on threads of its own, which calls back into Python on the thread that started it.
//!
//! A recipe calls its network from several threads at once. PyTorch keeps its device, autocast and gradient modes by
//! thread, and a thread that waits inside an operator would start another call. So the calls queue for one thread.

use std::sync::mpsc::{Sender, channel};

use geoattn_tasks::{Error, Result};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use rayon::{ThreadBuilder, ThreadPool, ThreadPoolBuilder};

type Job = Box<dyn FnOnce(&Bound<PyAny>) -> PyResult<()> + Send>;

/// The way from any thread to a Python object.
pub struct Host(Sender<Job>);

impl Host {
    /// Waits for `job` to be done with the object. If it raises, [`serve`] does too, and all later calls fail.
    pub fn call<R: Send + 'static>(
        &self,
        job: impl FnOnce(&Bound<PyAny>) -> PyResult<R> + Send + 'static,
    ) -> Result<R> {
        let (reply, answer) = channel();
        // A job that is not done drops its end of the channel.
        let _ = self.0.send(Box::new(move |object| job(object).map(|result| drop(reply.send(result)))));
        answer.recv().map_err(|_| Error::Unsuitable("Python has raised an exception".into()))
    }
}

/// Runs `work` on so many `threads`, or with 0 on one for each core, and serves its calls on `object` meanwhile.
///
/// The threads have ended when it returns, so the process may fork.
pub fn serve<R: Send>(object: &Bound<PyAny>, threads: usize, work: impl FnOnce(&Host) -> R + Send) -> PyResult<R> {
    let (py, object) = (object.py(), object.as_unbound());
    let on_pool = |pool: &ThreadPool| {
        let ((jobs, queue), mut result) = (channel::<Job>(), None);
        let served = pool.in_place_scope(|scope| {
            scope.spawn(|_| result = Some(work(&Host(jobs))));
            queue.into_iter().try_for_each(|job| Python::attach(|py| job(object.bind(py))))
        });
        served.map(|()| result.expect("the scope waits for the work"))
    };
    py.detach(|| ThreadPoolBuilder::new().num_threads(threads).build_scoped(ThreadBuilder::run, on_pool))
        .map_err(|cause| PyMemoryError::new_err(format!("no room to start threads: {cause}")))?
}

/// As [`serve`], for work that needs nothing of Python.
pub fn apart<R: Send>(py: Python, threads: usize, work: impl FnOnce() -> R + Send) -> PyResult<R> {
    serve(py.None().bind(py), threads, |_| work())
}
