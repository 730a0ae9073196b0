//! RelFlexformer against its float64 reference, through the public interface.

mod bad_input;
#[path = "../common/mod.rs"]
mod common;
mod gradients;
mod grids;
mod hard_clouds;
mod keys;
mod layouts;
mod masks;
#[path = "../common/points.rs"]
mod points;
mod properties;
mod real_scans;
mod support;
mod trained_features;
