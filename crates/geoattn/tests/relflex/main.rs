//! RelFlexformer against its float64 reference, through the public interface.

mod bad_input;
mod gradients;
mod hard_clouds;
mod layouts;
mod masks;
mod real_scans;
mod support;
