//! Keeps the scenes of airborne training, each of which takes longer to make than a crop takes to learn from.

use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::random::{Random, random};

/// The number of scenes that crops are drawn from in turn, and the number of crops that each gives.
const SLOTS: u64 = 48;
const CROPS: u64 = 8;

/// The first of the scenes' random streams. Those of the crops count from 0.
const FIRST_STREAM: u64 = 1 << 62;

/// A place for one scene, with its number.
type Slot<T> = Mutex<Option<(u64, Arc<T>)>>;

/// The scenes in use.
pub(super) struct Stages<T>(Vec<Slot<T>>);

impl<T> Stages<T> {
    pub fn new() -> Self {
        Self((0..SLOTS).map(|_| Mutex::new(None)).collect())
    }

    /// The scene of a run's crop number `draw`. It follows from that and the `seed` alone, so a resumed run has the same.
    pub fn get(&self, seed: u32, draw: u64, make: impl FnOnce(&mut Random) -> Result<T>) -> Result<Arc<T>> {
        let slot = draw % SLOTS;
        // The slots are renewed at different times.
        let number = (draw / SLOTS + slot % CROPS) / CROPS * SLOTS + slot;
        let lock = || self.0[slot as usize].lock().expect("no thread has panicked");
        if let Some((_, kept)) = lock().as_ref().filter(|(kept, _)| *kept == number) {
            return Ok(kept.clone());
        }
        let made = Arc::new(make(&mut random(seed, FIRST_STREAM + number))?);
        *lock() = Some((number, made.clone()));
        Ok(made)
    }
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;

    #[test]
    fn a_scene_is_reused_and_does_not_depend_on_earlier_draws() {
        let scene = |stages: &Stages<u64>, draw| *stages.get(7, draw, |random| Ok(random.random())).unwrap();
        let stages = Stages::new();
        let all = Vec::from_iter((0..1000).map(|draw| scene(&stages, draw)));
        assert!(all[0] == all[7 * 48] && all[0] != all[8 * 48] && all[0] != all[1]);
        assert_eq!(scene(&Stages::new(), 999), all[999]);
    }
}
