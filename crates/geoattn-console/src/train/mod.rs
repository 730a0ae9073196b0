//! The command `train`, apart from its trainer.

mod arguments;
mod picture;
mod progress;

pub use arguments::Arguments;
pub use progress::{Progress, Report};
