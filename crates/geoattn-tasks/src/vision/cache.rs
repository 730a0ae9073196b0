//! Decoded images, kept while there is room.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use crate::error::Result;

const MOST_BYTES: usize = 1 << 30;

/// The bytes that are held, and the values.
type Held<T> = (usize, FxHashMap<[usize; 2], Arc<T>>);

/// Training draws evenly, so no order of eviction would do better than keeping the first.
pub(crate) struct Cache<T>(Mutex<Held<T>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Cache<T> {
    /// Without a key the value is not kept.
    pub fn get(
        &self,
        key: Option<[usize; 2]>,
        bytes: fn(&T) -> usize,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let lock = || self.0.lock().expect("no panic while it is held");
        if let Some(known) = key.and_then(|key| lock().1.get(&key).cloned()) {
            return Ok(known);
        }
        let value = Arc::new(make()?);
        let (bytes, mut held) = (bytes(&value), lock());
        if let Some(key) = key.filter(|_| held.0 + bytes <= MOST_BYTES) {
            held.0 += bytes;
            held.1.insert(key, value.clone());
        }
        Ok(value)
    }
}
