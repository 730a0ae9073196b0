//! What a user types and reads: the flags, reports and pictures that the `geoattn` program and `python -m geoattn.train`
//! share. It has no framework.
//!
//! All of it serves those two, and may change in any release.

#[doc(hidden)]
pub mod eval;
#[doc(hidden)]
pub mod figure;
#[doc(hidden)]
pub mod flags;
#[doc(hidden)]
pub mod interrupt;
#[doc(hidden)]
pub mod names;
#[doc(hidden)]
pub mod numbers;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod scores;
#[doc(hidden)]
pub mod submit;
#[doc(hidden)]
pub mod train;
