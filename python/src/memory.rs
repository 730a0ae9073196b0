//! Raising `MemoryError` where the core runs out of memory, which would otherwise end the interpreter.

use geoattn::reserve::{Allocator, with_reserve};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// Runs `work`, which allocates up to `bytes` beside the core's large arrays. Those see to themselves.
pub fn guarded<R>(bytes: usize, work: impl FnOnce() -> R) -> PyResult<R> {
    with_reserve(bytes, work).map_err(|_| PyMemoryError::new_err("geoattn ran out of memory"))
}

/// The queries and keys of a call together, and its heads.
#[derive(Clone, Copy)]
pub struct Extent {
    pub rows: usize,
    pub heads: usize,
}

impl Extent {
    /// The bytes of a call's trees and lists. A few are held for every head, and most only for the heads at work, which
    /// are two or else have about a million rows.
    pub fn bookkeeping(self) -> usize {
        let at_work = self.for_all_heads(1).min(self.rows.saturating_mul(2).max(1 << 20));
        self.for_all_heads(8).saturating_add(at_work.saturating_mul(160))
    }

    /// So many bytes for each row of each head.
    pub fn for_all_heads(self, bytes: usize) -> usize {
        self.rows.saturating_mul(self.heads).saturating_mul(bytes)
    }
}
