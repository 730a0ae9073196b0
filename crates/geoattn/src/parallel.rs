//! Parallel work whose bits do not depend on the number of threads.

use rayon::prelude::*;

/// Jobs run side by side until their working copies take this many bytes. That hides each one's serial steps. A larger
/// job runs alone in the forward pass, where it sets the peak, and with one other in the backward pass, where the
/// gradients do.
const SIDE_BY_SIDE_BYTES: usize = 192 << 20;

/// Runs `work` on each job, which comes with the bytes of its working copies, and returns the results in order. At least
/// `fewest` run side by side.
pub(crate) fn side_by_side<I: Send, R: Send>(
    jobs: Vec<(usize, I)>,
    fewest: usize,
    work: impl Fn(I) -> R + Sync,
) -> Vec<R> {
    let (mut batches, mut bytes) = (vec![Vec::new()], 0);
    for (job_bytes, job) in jobs {
        bytes += job_bytes;
        if bytes > SIDE_BY_SIDE_BYTES && batches.last().is_some_and(|batch| batch.len() >= fewest) {
            bytes = job_bytes;
            batches.push(Vec::new());
        }
        batches.last_mut().expect("there is a batch").push(job);
    }
    let one_batch = |batch: Vec<I>| batch.into_par_iter().with_max_len(1).map(&work).collect::<Vec<_>>();
    crate::simd::recycling(|| batches.into_iter().flat_map(one_batch).collect())
}

/// Maps each item, and combines neighbours along a fixed binary tree. `items` must not be empty.
pub(crate) fn reduce_in_order<I: Send, R: Send>(
    items: &mut [I],
    map: &(impl Fn(&mut I) -> R + Sync),
    combine: &(impl Fn(R, R) -> R + Sync),
) -> R {
    if let [item] = items {
        return map(item);
    }
    let (left, right) = items.split_at_mut(items.len() / 2);
    let (left, right) = rayon::join(|| reduce_in_order(left, map, combine), || reduce_in_order(right, map, combine));
    combine(left, right)
}

/// `sum` += `other`, entry by entry.
pub(crate) fn accumulate<T: Copy + std::ops::AddAssign>(sum: &mut [T], other: &[T]) {
    sum.iter_mut().zip(other).for_each(|(sum, &other)| *sum += other);
}
