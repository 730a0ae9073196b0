//! Seeded cases for the tests of properties.

use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

pub struct Draw(ChaCha8Rng);

/// Checks `count` cases or, with the variable `GEOATTN_FULL_SWEEP` set, twenty times as many. A failure's output ends
/// with its seed.
pub fn for_each_seed(count: u64, check: impl Fn(&mut Draw)) {
    for seed in 0..count * if std::env::var_os("GEOATTN_FULL_SWEEP").is_some() { 20 } else { 1 } {
        println!("seed {seed}");
        check(&mut Draw::new(seed));
    }
}

impl Draw {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn seed(&mut self) -> u64 {
        self.0.random::<u32>().into()
    }

    pub fn count(&mut self, least: usize, most: usize) -> usize {
        self.0.random_range(least..=most)
    }

    /// A number between `least` and `most`, spread evenly in the logarithm.
    pub fn spread(&mut self, least: f64, most: f64) -> f64 {
        self.0.random_range(least.ln()..most.ln()).exp()
    }

    pub fn pick<T: Clone>(&mut self, all: &[T]) -> T {
        all[self.count(0, all.len() - 1)].clone()
    }

    /// A random permutation of `0..length`.
    pub fn order(&mut self, length: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..length).collect();
        order.shuffle(&mut self.0);
        order
    }
}
