//! Procedural scenes: surfaces, sampled evenly by area or photographed.

mod furniture;
mod photograph;
mod random;
mod room;
mod surface;

pub use random::{ROOM_CLASSES, random_frame, random_room, random_shape};
pub use room::{room, room_rig};
