//! Random numbers and hashes that are the same in every release.

use rand::SeedableRng;

/// The generator behind every random choice of a run.
pub type Random = rand_chacha::ChaCha8Rng;

/// The random numbers of one purpose, which no other draws on. A resumed run so needs no generator's state.
pub fn random(seed: u32, purpose: u64) -> Random {
    let mut random = Random::seed_from_u64(seed.into());
    random.set_stream(purpose);
    random
}

/// A hash of words that come a few at a time: FNV-1a over whole words.
pub(crate) struct Digest(u64);

impl Digest {
    pub fn new() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }

    pub fn add(&mut self, words: impl IntoIterator<Item = u64>) -> &Self {
        self.0 =
            words.into_iter().fold(self.0, |hash, word| (hash ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(29));
        self
    }

    /// The hash as a config records it.
    pub fn text(&self) -> String {
        format!("{:016x}", self.0)
    }
}

/// A hash of some words, which no release of a library can change.
pub fn hash(words: impl IntoIterator<Item = u64>) -> u64 {
    Digest::new().add(words).0
}

/// The [`hash`] of some words, as a config records it.
pub(crate) fn digest(words: impl IntoIterator<Item = u64>) -> String {
    Digest::new().add(words).text()
}
