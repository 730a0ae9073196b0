//! Scratch space that one task hands on to the next on its thread, while it is still in that core's cache.

use std::sync::{Mutex, PoisonError};

use super::Buffer;

/// A stack of idle buffers for each thread.
pub(crate) struct Pool(Vec<Mutex<Vec<Buffer>>>);

impl Pool {
    pub fn new() -> Self {
        Self((0..rayon::current_num_threads()).map(|_| Mutex::default()).collect())
    }

    /// Lends `work` so many floats, which hold whatever the last task left there.
    pub fn with<R>(&self, length: usize, work: impl FnOnce(&mut [f32]) -> R) -> R {
        let stack = &self.0[rayon::current_thread_index().unwrap_or(0) % self.0.len()];
        let stack = || stack.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = stack().pop().filter(|idle| idle.len() >= length);
        // Some room to grow spares a series of slightly larger tasks a new buffer each.
        let mut buffer = idle.unwrap_or_else(|| Buffer::dirty(length + length / 2));
        let result = work(&mut buffer[..length]);
        stack().push(buffer);
        result
    }
}
