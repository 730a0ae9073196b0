//! The one trainer, which is generic over the task.

mod benchmark;
mod learner;
mod optimiser;
mod training;

pub use benchmark::StepBenchmark;
pub use training::{Trained, Training};
