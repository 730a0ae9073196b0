//! Point clouds from files, and procedural scenes.
//!
//! [`read_cloud`] gives the same [`Cloud`] whatever the format: float64 positions, and attributes under common names.
//! [`room`] gives one without a file.

mod cloud;
mod error;
mod read;
mod scene;

pub use cloud::{Cloud, Format};
pub use error::{Error, Place};
pub use read::read_cloud;
pub use scene::room;
