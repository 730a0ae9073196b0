//! Passing large buffers on from one head to the next.
//!
//! The allocator returns them to the system, and faulting them in again took a quarter of the time on a million points.
//! The list is never waited for, so a process that was forked while it was locked merely goes without.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rayon::prelude::*;

/// The fewest floats in a buffer that is reused. Smaller ones are left to the allocator.
const LARGE: usize = 1 << 19;

static SPARE: Mutex<Vec<Vec<f32>>> = Mutex::new(Vec::new());
static USERS: AtomicUsize = AtomicUsize::new(0);

/// Runs `work`, and reuses the large buffers that it drops. They are freed when no such work is left.
pub(crate) fn recycling<R>(work: impl FnOnce() -> R) -> R {
    struct User;
    impl Drop for User {
        fn drop(&mut self) {
            if USERS.fetch_sub(1, SeqCst) == 1 {
                drop(SPARE.try_lock().map(|mut spare| std::mem::take(&mut *spare)));
            }
        }
    }
    USERS.fetch_add(1, SeqCst);
    let _user = User;
    work()
}

pub(super) fn give(values: Vec<f32>) {
    if values.len() >= LARGE
        && USERS.load(SeqCst) > 0
        && let Ok(mut spare) = SPARE.try_lock()
    {
        spare.push(values);
    }
}

/// `length` floats, which are zero if `is_cleared`, from the spare buffer that is closest in size. As much is freed as has to be allocated anew, so
/// keeping buffers does not raise the peak.
pub(super) fn take(length: usize, is_cleared: bool) -> Option<Vec<f32>> {
    let mut spare = (length >= LARGE).then(|| SPARE.try_lock().ok())??;
    spare.sort_by_key(|values| std::cmp::Reverse(values.len()));
    let misfit = |at: &usize| (spare[*at].len() as f64 / length as f64).log2().abs();
    let closest = (0..spare.len()).min_by(|a, b| misfit(a).total_cmp(&misfit(b))).filter(|at| misfit(at) < 1.0);
    let (values, mut freed) = (closest.map(|at| spare.remove(at)), Vec::new());
    while values.iter().chain(&freed).map(Vec::len).sum::<usize>() < length && !spare.is_empty() {
        freed.extend(spare.pop());
    }
    drop((spare, freed));
    let mut values = values?;
    values.truncate(length);
    values.shrink_to_fit();
    if is_cleared {
        values.par_chunks_mut(LARGE / 4).for_each(|part| part.fill(0.0));
    }
    values.try_reserve_exact(length - values.len()).ok()?;
    values.resize(length, 0.0);
    Some(values)
}
