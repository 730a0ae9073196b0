//! The threads that the kernels run on.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::memory;

/// The last pool, and the process that made it. It is only locked under the GIL, so no fork finds it locked.
static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);

/// Runs `work` on so many threads, without the GIL. `bytes` are as for [`memory::guarded`].
pub fn run<R: Send>(py: Python, threads: usize, bytes: usize, work: impl FnOnce() -> R + Send) -> PyResult<R> {
    memory::guarded(bytes, || {
        let refusal = |cause| PyMemoryError::new_err(format!("no room to start {threads} threads: {cause}"));
        let pool = pool(threads).map_err(refusal)?;
        Ok(py.detach(|| pool.install(work)))
    })?
}

fn pool(threads: usize) -> Result<Arc<ThreadPool>, rayon::ThreadPoolBuildError> {
    let (mut last, process) = (POOL.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
    // A forked child has its parent's pool but none of its threads, whose locks it must not touch even to drop it.
    std::mem::forget(last.take_if(|(maker, _)| *maker != process));
    if let Some((_, pool)) = last.as_ref().filter(|(_, pool)| pool.current_num_threads() == threads) {
        return Ok(pool.clone());
    }
    let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|at| format!("geoattn-{at}")).build()?;
    Ok(last.insert((process, Arc::new(pool))).1.clone())
}
