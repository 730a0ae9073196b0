//! The matrix micro-kernel that every engine runs on: C[m, n] ← Σₖ A[m, k] · B[k, n].
//!
//! A is read one number at a time, so both of its axes may be strided or listed. The rows of B and C are whole
//! vectors, and may be strided or listed too. Nothing is packed: callers keep their tiles small enough for the cache.
//! Each sum starts from zero and runs in the order of k, so its bits do not depend on how the product is tiled.

#![allow(unsafe_code)]

use super::*;

/// Where the entries along one axis of a matrix are, in floats.
pub(crate) trait Axis: Copy {
    /// The most vectors that fit between two entries, and so in a row along this axis.
    const WIDEST: usize = usize::MAX;

    /// An upper bound on the offsets of the first `count` entries, which must exist.
    fn last(self, count: usize) -> usize;

    /// # Safety
    /// `index` must be below a count that [`Self::last`] has accepted.
    unsafe fn at(self, index: usize) -> usize;
}

/// Entries a constant distance apart, which the compiler folds into addresses.
#[derive(Clone, Copy)]
pub(crate) struct Every<const STEP: usize>;

/// An axis whose numbers lie side by side.
pub(crate) const UNIT: Every<1> = Every;

/// An axis whose single vectors lie side by side.
pub(crate) const PACKED: Every<LANES> = Every;

/// Entries a fixed distance apart.
#[derive(Clone, Copy)]
pub(crate) struct Step(pub usize);

/// An axis whose entry i is at (`ids[i]` − `first`) · `step`.
#[derive(Clone, Copy)]
pub(crate) struct Listed<'a> {
    pub ids: &'a [u32],
    pub first: u32,
    pub step: usize,
}

impl<'a> Listed<'a> {
    #[inline(always)]
    pub fn new(ids: &'a [u32], step: usize) -> Self {
        Self { ids, first: 0, step }
    }
}

impl<const STEP: usize> Axis for Every<STEP> {
    const WIDEST: usize = STEP / LANES;

    #[inline(always)]
    fn last(self, count: usize) -> usize {
        (count - 1).saturating_mul(STEP)
    }
    #[inline(always)]
    unsafe fn at(self, index: usize) -> usize {
        index * STEP
    }
}

impl Axis for Step {
    #[inline(always)]
    fn last(self, count: usize) -> usize {
        (count - 1).saturating_mul(self.0)
    }
    #[inline(always)]
    unsafe fn at(self, index: usize) -> usize {
        index * self.0
    }
}

impl Axis for Listed<'_> {
    #[inline(always)]
    fn last(self, count: usize) -> usize {
        let mut most = 0;
        for id in &self.ids[..count] {
            most = id.wrapping_sub(self.first).max(most);
        }
        (most as usize).saturating_mul(self.step)
    }
    #[inline(always)]
    unsafe fn at(self, index: usize) -> usize {
        // SAFETY: `last` has sliced `ids` to more than `index` entries.
        unsafe { self.ids.get_unchecked(index) }.wrapping_sub(self.first) as usize * self.step
    }
}

/// How a finished sum goes into C.
pub(crate) trait Update: Copy {
    /// The new value of C's vector in the given column of vectors.
    fn apply<S: Simd>(self, old: Vector<S>, sum: Vector<S>, column: usize) -> Vector<S>;
}

macro_rules! updates {
    ($($(#[$doc:meta])* $name:ident: |$old:pat_param, $sum:ident| $new:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name;

        impl Update for $name {
            #[inline(always)]
            fn apply<S: Simd>(self, $old: Vector<S>, $sum: Vector<S>, _: usize) -> Vector<S> {
                $new
            }
        }
    )*};
}

updates! {
    /// C = A B.
    Set: |_, sum| sum;
    /// C += A B.
    Add: |old, sum| old + sum;
    /// C *= A B, entry by entry.
    Times: |old, sum| old * sum;
}

/// C += A B if this is true, and otherwise C = A B.
#[derive(Clone, Copy)]
pub(crate) struct AddIf(pub bool);

impl Update for AddIf {
    #[inline(always)]
    fn apply<S: Simd>(self, old: Vector<S>, sum: Vector<S>, _: usize) -> Vector<S> {
        if self.0 { old + sum } else { sum }
    }
}

/// C += A B, with a factor for each column.
#[derive(Clone, Copy)]
pub(crate) struct AddScaled<'a>(pub &'a [f32]);

impl Update for AddScaled<'_> {
    #[inline(always)]
    fn apply<S: Simd>(self, old: Vector<S>, sum: Vector<S>, column: usize) -> Vector<S> {
        sum.mul_add(load(sum.simd, &self.0[column * LANES..]), old)
    }
}

/// C = C · a factor for each column + A B.
#[derive(Clone, Copy)]
pub(crate) struct Rescale<'a>(pub &'a [f32]);

impl Update for Rescale<'_> {
    #[inline(always)]
    fn apply<S: Simd>(self, old: Vector<S>, sum: Vector<S>, column: usize) -> Vector<S> {
        old.mul_add(load(sum.simd, &self.0[column * LANES..]), sum)
    }
}

impl InstructionSet {
    /// The product of `rows` × `depth` numbers and `depth` × `vectors` vectors. It panics if an operand is too short.
    #[inline]
    pub(crate) fn product(
        self,
        shape: [usize; 3],
        a: (&[f32], impl Axis, impl Axis),
        b: (&[f32], impl Axis),
        c: (&mut [f32], impl Axis),
        update: impl Update,
    ) {
        self.product_fetching(shape, a, b, c, update, &mut Lookahead::default());
    }

    /// [`Self::product`], working through `ahead` as it goes.
    pub(crate) fn product_fetching(
        self,
        shape: [usize; 3],
        a: (&[f32], impl Axis, impl Axis),
        b: (&[f32], impl Axis),
        c: (&mut [f32], impl Axis),
        update: impl Update,
        ahead: &mut Lookahead,
    ) {
        dispatch!(self, simd => product(simd, shape, a, b, c, update, ahead));
    }
}

#[inline(always)]
fn product<S: Simd, B: Axis>(
    simd: S,
    [rows, depth, vectors]: [usize; 3],
    a: (&[f32], impl Axis, impl Axis),
    b: (&[f32], B),
    c: (&mut [f32], impl Axis),
    update: impl Update,
    ahead: &mut Lookahead,
) {
    if rows == 0 || vectors == 0 {
        return;
    }
    assert!(depth > 0 && a.1.last(rows).saturating_add(a.2.last(depth)) < a.0.len());
    assert!(b.1.last(depth).saturating_add(vectors.saturating_mul(LANES)) <= b.0.len());
    assert!(c.1.last(rows).saturating_add(vectors.saturating_mul(LANES)) <= c.0.len());

    // The tile's sums must stay in registers: 32 hold 32 vectors in AVX-512, and 16 hold 8 in AVX2.
    let (wide, roomy) = (is_wide(simd), is_roomy::<S>());
    let mut column = 0;
    while column < vectors {
        let width = if wide { share(vectors - column, B::WIDEST.clamp(1, 4)) } else { 1 };
        let mut row = 0;
        while row < rows {
            let height = match width {
                1 if wide => share(rows - row, 9),
                2 if B::WIDEST == 2 => share(rows - row, 9),
                _ if roomy => share(rows - row, 6),
                _ => share(rows - row, 2),
            };
            // A line for every 32 multiply-adds is about what memory can deliver, and 24 at once what a core can await.
            ahead.fetch((height * width * depth / 32).min(24));
            macro_rules! run {
                ($($n:literal if $possible:expr => [$($m:literal)*];)*) => {
                    match (width, height) {
                        // SAFETY: the tile is inside the shape whose offsets were checked above.
                        $($(($n, $m) if const { $possible } => unsafe {
                            tile::<S, $m, $n>(simd, [row, depth, column], a, b, (&mut *c.0, c.1), update)
                        },)*)*
                        _ => unreachable!(),
                    }
                };
            }
            // The conditions are constants, so that only the tiles that can occur are compiled.
            run! {
                1 if true => [1 2];
                1 if is_roomy::<S>() => [3 4 5 6];
                1 if registers::<S>() == 1 => [7 8 9];
                2 if registers::<S>() == 1 && B::WIDEST >= 2 => [1 2 3 4 5 6];
                2 if registers::<S>() == 1 && B::WIDEST == 2 => [7 8 9];
                3 if registers::<S>() == 1 && B::WIDEST >= 3 => [1 2 3 4 5 6];
                4 if registers::<S>() == 1 && B::WIDEST >= 4 => [1 2 3 4 5 6];
            }
            row += height;
        }
        column += width;
    }
}

/// Whether the registers hold six vectors of sums beside the operands.
pub(crate) const fn is_roomy<S: Simd>() -> bool {
    registers::<S>() <= 2 || cfg!(target_arch = "aarch64")
}

/// The next tile's size. The last two share what is left evenly, since a thin tile waits on its own sums.
#[inline(always)]
pub(crate) fn share(left: usize, most: usize) -> usize {
    match left {
        _ if left <= most => left,
        _ if left < 2 * most => left.div_ceil(2),
        _ => most,
    }
}

/// # Safety
/// Rows `row..row + M`, depths `..depth` and vectors `column..column + N` must be inside all three operands.
#[inline(always)]
unsafe fn tile<S: Simd, const M: usize, const N: usize>(
    simd: S,
    [row, depth, column]: [usize; 3],
    a: (&[f32], impl Axis, impl Axis),
    b: (&[f32], impl Axis),
    c: (&mut [f32], impl Axis),
    update: impl Update,
) {
    let mut sums = [[splat(simd, 0.0); N]; M];
    // SAFETY: every index and offset below is inside the ranges that the caller vouches for.
    unsafe {
        let mut a_rows = [a.0.as_ptr(); M];
        for (m, a_row) in a_rows.iter_mut().enumerate() {
            *a_row = a_row.add(a.1.at(row + m));
        }
        for k in 0..depth {
            let b_row = b.0.as_ptr().add(b.1.at(k) + column * LANES).cast::<[f32; LANES]>();
            let mut factors = [splat(simd, 0.0); N];
            for (n, factor) in factors.iter_mut().enumerate() {
                *factor = Vector::load_array(simd, b_row.add(n).read());
            }
            let offset = a.2.at(k);
            for m in 0..M {
                let entry = splat(simd, a_rows[m].add(offset).read());
                for n in 0..N {
                    sums[m][n] = entry.mul_add(factors[n], sums[m][n]);
                }
            }
        }
        for (m, sums) in sums.iter().enumerate() {
            let c_row = c.0.as_mut_ptr().add(c.1.at(row + m) + column * LANES).cast::<[f32; LANES]>();
            for (n, &sum) in sums.iter().enumerate() {
                let old = Vector::load_array(simd, c_row.add(n).read());
                c_row.add(n).write(update.apply(old, sum, column + n).to_array());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tile_shape_matches_a_plain_loop() {
        // Small whole numbers make every sum exact.
        let numbers =
            |count: usize, seed: usize| (0..count).map(|i| ((i * seed) % 13) as f32 - 6.0).collect::<Vec<_>>();
        for isa in InstructionSet::available() {
            for (rows, vectors) in (1..=20).flat_map(|rows| (1..=9).map(move |vectors| (rows, vectors))) {
                let (depth, width) = (7, vectors * LANES);
                let (a, b, old) = (numbers(rows * depth, 5), numbers(depth * width, 7), numbers(rows * width, 3));
                let reversed: Vec<u32> = (100..100 + rows as u32).rev().collect();
                let mut c = old.clone();
                let c_rows = Listed { ids: &reversed, first: 100, step: width };
                isa.product([rows, depth, vectors], (&a, Step(depth), UNIT), (&b, Step(width)), (&mut c, c_rows), Add);
                for (at, &value) in c.iter().enumerate() {
                    let (m, n) = (rows - 1 - at / width, at % width);
                    let sum: f32 = (0..depth).map(|k| a[m * depth + k] * b[k * width + n]).sum();
                    assert_eq!(value, old[at] + sum, "{isa}, {rows} rows of {vectors} vectors");
                }
            }
        }
    }

    #[test]
    #[should_panic(expected = "assertion failed")]
    fn a_row_outside_its_operand_panics() {
        let c = (&mut [0.0; LANES][..], Listed::new(&[1], LANES));
        InstructionSet::best().product([1, 1, 1], (&[1.0], UNIT, UNIT), (&[0.0; LANES], Step(LANES)), c, Set);
    }
}
