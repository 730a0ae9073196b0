//! Procedural scenes: surfaces, sampled evenly by area.

mod room;
mod surface;

pub use room::room;
