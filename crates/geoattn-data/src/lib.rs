//! Point clouds and camera rigs from files, and procedural scenes.
//!
//! [`read_cloud`] gives the same [`Cloud`] whatever the format: float64 positions, and attributes under common names.
//! [`read_rig`] gives posed cameras with their images. [`room`] and [`room_rig`] give one of each without a file.

mod cloud;
mod error;
mod read;
mod rig;
mod scene;

pub use cloud::{Cloud, Format};
pub use error::{Error, Place};
pub use read::read_cloud;
pub use rig::{Direction, Frame, Rig, RigFormat, is_rig, read_rig};
pub use scene::{room, room_rig};
