//! Keeps what takes longer to make than a crop takes to learn from, so that several crops share it: the scenes of airborne
//! training, and the scans of a set that does not fit in memory.

use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::random::{Random, random};

/// The number of draws in a round, which visits every slot equally often. It has many divisors, so that processes that
/// share out the draws mostly get slots of their own.
pub(super) const ROUND: u64 = 48;

/// A place for one value, with its number.
type Slot<T> = Mutex<Option<(u64, Arc<T>)>>;

/// The values in use. Draws take them in turn.
pub(super) struct Slots<T> {
    slots: Vec<Slot<T>>,
    /// The number of rounds for which a value stays.
    rounds: u64,
    /// The first of the values' random streams. Those of the crops count from 0.
    first_stream: u64,
}

impl<T> Slots<T> {
    /// Up to `most` slots, whose values each serve at least so many `draws`.
    pub fn new(most: u64, draws: u64, first_stream: u64) -> Self {
        let count = (1..=most.min(ROUND)).rfind(|count| ROUND.is_multiple_of(*count)).unwrap_or(1);
        let slots = (0..count).map(|_| Mutex::new(None)).collect();
        Self { slots, rounds: (draws * count).div_ceil(ROUND).max(1), first_stream }
    }

    /// The value for a `draw`. It follows from that and the `seed` alone, so a resumed run and any other process have the
    /// same. `make` is given the value's number, which grows by the number of slots each time that one is renewed.
    pub fn get(&self, seed: u32, draw: u64, make: impl FnOnce(u64, &mut Random) -> Result<T>) -> Result<Arc<T>> {
        let count = self.slots.len() as u64;
        let slot = draw % count;
        // The slots are renewed at different times.
        let number = (draw / ROUND + slot % self.rounds) / self.rounds * count + slot;
        let lock = || self.slots[slot as usize].lock().expect("no thread has panicked");
        lock().take_if(|(kept, _)| *kept != number);
        if let Some((_, kept)) = lock().as_ref().filter(|(kept, _)| *kept == number) {
            return Ok(kept.clone());
        }
        let made = Arc::new(make(number, &mut random(seed, self.first_stream + number))?);
        *lock() = Some((number, made.clone()));
        Ok(made)
    }
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;

    fn value(slots: &Slots<u64>, draw: u64) -> u64 {
        *slots.get(7, draw, |_, random| Ok(random.random())).unwrap()
    }

    #[test]
    fn a_value_is_reused_and_does_not_depend_on_earlier_draws() {
        let slots = Slots::new(48, 8, 1 << 62);
        let all = Vec::from_iter((0..1000).map(|draw| value(&slots, draw)));
        assert!(all[0] == all[7 * 48] && all[0] != all[8 * 48] && all[0] != all[1]);
        assert_eq!(value(&Slots::new(48, 8, 1 << 62), 999), all[999]);
    }

    #[test]
    fn few_slots_serve_as_many_draws_as_were_asked_for() {
        let (slots, mut made) = (Slots::new(5, 24, 0), 0);
        for draw in 0..4800 {
            let make = |_, _: &mut Random| {
                made += 1;
                Ok(0)
            };
            slots.get(7, draw, make).unwrap();
        }
        assert!(slots.slots.len() == 4 && (200..=204).contains(&made), "{made}");
    }
}
