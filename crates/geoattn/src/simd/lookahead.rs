//! Fetching the next tile's rows while this one is being multiplied.
//!
//! Rows of one head, or of one grid cell, are scattered through memory in a way that the hardware cannot foresee.
//! Asked for all at once they would stall the core just the same, so the micro-kernel asks for a few with each tile.

const LINE: usize = 64;

/// Cache lines that will be needed soon. They are only ever hinted at, never read, so they may dangle.
#[derive(Default)]
pub(crate) struct Lookahead {
    runs: Vec<Run>,
    /// The runs that are done, and the lines that are not.
    done: usize,
    waiting: usize,
}

/// Lines that are evenly spaced.
struct Run {
    next: *const u8,
    step: isize,
    left: usize,
}

impl Lookahead {
    /// Forgets what is still waiting.
    pub fn clear(&mut self) {
        self.runs.clear();
        (self.done, self.waiting) = (0, 0);
    }

    /// The number of lines that have not been fetched yet.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    #[inline]
    pub fn push<T>(&mut self, values: &[T]) {
        let start = values.as_ptr().cast::<u8>();
        self.push_run(Run {
            next: start,
            step: LINE as isize,
            left: (start.addr() % LINE + size_of_val(values)).div_ceil(LINE),
        });
    }

    pub fn push_rows<T>(&mut self, rows: ndarray::ArrayView2<T>) {
        if rows.is_empty() || rows.strides()[1] != 1 {
            return;
        }
        let (first, step) = (rows.as_ptr().cast::<u8>(), rows.strides()[0] * size_of::<T>() as isize);
        for line in 0..(first.addr() % LINE + rows.ncols() * size_of::<T>()).div_ceil(LINE) {
            self.push_run(Run { next: first.wrapping_add(line * LINE), step, left: rows.nrows() });
        }
    }

    #[inline]
    fn push_run(&mut self, run: Run) {
        self.waiting += run.left;
        self.runs.push(run);
    }

    #[inline(always)]
    pub fn fetch(&mut self, count: usize) {
        let mut count = count.min(self.waiting);
        self.waiting -= count;
        while count > 0 {
            let run = &mut self.runs[self.done];
            let lines = count.min(run.left);
            for _ in 0..lines {
                prefetch(run.next);
                run.next = run.next.wrapping_offset(run.step);
            }
            (run.left, count) = (run.left - lines, count - lines);
            self.done += usize::from(run.left == 0);
        }
    }
}

/// Asks at once for both ends of each listed row. Where there is no arithmetic to hide them, misses at least overlap.
#[inline]
pub(crate) fn fetch_rows<T>(from: &ndarray::ArrayView2<T>, rows: &[u32]) {
    let last = (from.ncols() as isize - 1) * from.strides()[1];
    for &row in rows {
        let first = from.as_ptr().wrapping_offset(row as isize * from.strides()[0]);
        [first, first.wrapping_offset(last)].into_iter().for_each(|entry| prefetch(entry.cast()));
    }
}

#[inline(always)]
#[allow(unsafe_code, unused_variables)]
fn prefetch(line: *const u8) {
    // SAFETY: a prefetch cannot fault, and has no effect that the program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.cast());
    }
}
