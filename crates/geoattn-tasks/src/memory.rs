//! Asks for memory ahead of need.

/// Whether the system would give so many bytes at once, as it will not under a cap on memory.
pub fn is_granted(bytes: usize) -> bool {
    let mut trial = Vec::<u8>::new();
    let is_granted = trial.try_reserve_exact(bytes).is_ok();
    std::hint::black_box(trial);
    is_granted
}
