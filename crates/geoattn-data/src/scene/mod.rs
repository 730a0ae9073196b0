//! Procedural scenes: surfaces, sampled evenly by area or photographed.

mod floating;
mod furniture;
mod photograph;
mod random;
mod room;
mod surface;
mod traffic;

pub use floating::{random_mixed_rig, random_pair, random_rig};
pub use random::{ROOM_CLASSES, random_frame, random_room, random_shape};
pub use room::{room, room_rig};
pub use traffic::random_drive;
