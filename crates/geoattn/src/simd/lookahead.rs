//! Fetching the next tile's rows while this one is being multiplied.
//!
//! Rows of one head, or of one grid cell, are scattered through memory in a way that the hardware cannot foresee.
//! Asked for all at once they would stall the core just the same, so the micro-kernel asks for a few with each tile.

const LINE: usize = 64;

/// Cache lines that will be needed soon. They are only ever hinted at, never read, so they may dangle.
#[derive(Default)]
pub(crate) struct Lookahead {
    lines: Vec<*const u8>,
    fetched: usize,
}

impl Lookahead {
    /// Forgets what is still waiting.
    pub fn clear(&mut self) {
        self.lines.clear();
        self.fetched = 0;
    }

    #[inline]
    pub fn push<T>(&mut self, values: &[T]) {
        let start = values.as_ptr().cast::<u8>();
        let lines = (start.addr() % LINE + size_of_val(values)).div_ceil(LINE);
        self.lines.extend((0..lines).map(|line| start.wrapping_add(line * LINE)));
    }

    pub fn push_rows<T>(&mut self, rows: ndarray::ArrayView2<T>) {
        rows.outer_iter().filter_map(|row| row.to_slice()).for_each(|row| self.push(row));
    }

    #[inline(always)]
    pub(super) fn fetch(&mut self, count: usize) {
        for &line in self.lines[self.fetched..].iter().take(count) {
            prefetch(line);
            self.fetched += 1;
        }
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
