//! Parallel sums whose bits do not depend on the number of threads.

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
