//! The `geoattn` program.

fn main() {}
