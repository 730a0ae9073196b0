//! Procedural scenes: surfaces, sampled evenly by area or photographed.

mod photograph;
mod room;
mod surface;

pub use room::{room, room_rig};
