//! Procedural scenes: surfaces, sampled evenly by area or photographed.

mod cast;
mod furniture;
mod paint;
mod photograph;
mod random;
mod room;
mod staged;
mod surface;
mod traffic;

pub(crate) use cast::Exposure;
pub use random::{ROOM_CLASSES, random_frame, random_room, random_shape};
pub use room::{room, room_rig};
pub use staged::{random_pair, random_rig};
pub use traffic::random_drive;
