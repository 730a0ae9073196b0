//! What has been read for training, kept while there is room.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use crate::error::Result;

/// The memory that a task spends on one kind of training items.
pub(crate) const MOST_BYTES: usize = 1 << 30;

struct Held<T> {
    bytes: usize,
    /// The values, by the number of their item and their number within it.
    values: FxHashMap<[usize; 2], Arc<T>>,
}

/// The first values that fit. Training draws evenly, so no order of eviction would do better.
pub(crate) struct Cache<T>(Mutex<Held<T>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::new(Held { bytes: 0, values: FxHashMap::default() }))
    }
}

impl<T> Cache<T> {
    /// The value under a `key`, which is made if it is not held. Without a key the value is not kept.
    pub fn get(
        &self,
        key: Option<[usize; 2]>,
        bytes: fn(&T) -> usize,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let lock = || self.0.lock().expect("no panic while it is held");
        if let Some(known) = key.and_then(|key| lock().values.get(&key).cloned()) {
            return Ok(known);
        }
        let value = Arc::new(make()?);
        let (bytes, mut held) = (bytes(&value), lock());
        if let Some(key) = key.filter(|_| held.bytes + bytes <= MOST_BYTES) {
            held.bytes += bytes;
            held.values.insert(key, value.clone());
        }
        Ok(value)
    }
}
