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

/// A hash: FNV-1a over whole words, which no release of a library can change.
pub fn hash(words: impl IntoIterator<Item = u64>) -> u64 {
    words
        .into_iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, word| (hash ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(29))
}

/// The [`hash`] of some words, as a config records it.
pub(crate) fn digest(words: impl IntoIterator<Item = u64>) -> String {
    format!("{:016x}", hash(words))
}
