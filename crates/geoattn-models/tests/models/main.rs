//! The library, from outside.

mod runs;
mod scans;
