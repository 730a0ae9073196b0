//! The library, from outside.

mod airborne;
mod runs;
