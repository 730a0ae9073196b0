//! The library, from outside.

mod runs;
