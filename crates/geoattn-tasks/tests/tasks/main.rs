//! The tasks from outside, with stand-ins for their networks.

mod benchmarks;
mod oracles;
mod refinement;
mod scans;
mod scores;
mod session;

use geoattn_tasks::run::Request;
use geoattn_tasks::{Overrides, Task};

/// A request for a run without a folder.
fn request(task: Task, overrides: Overrides) -> Request {
    Request { overrides, ..Request::new(task, Default::default()) }
}
