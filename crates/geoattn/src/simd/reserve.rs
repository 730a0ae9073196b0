//! Running out of memory as an error, for a host that must outlive it, such as a Python interpreter.
//!
//! Rust ends the process where an ordinary allocation fails. So [`with_reserve`] sets untouched memory aside, which
//! [`Allocator`] gives up to let such an allocation succeed. The work then unwinds at its next large array, which is
//! allocated in a way that may fail.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// The bytes that are set aside for small allocations, and kept from call to call.
const BASE_BYTES: usize = 32 << 20;

/// How many milliseconds a failed allocation waits for other threads to unwind and free what they hold.
const WAIT_MILLISECONDS: usize = 200;

/// The memory that is set aside. Nothing is allocated while it is locked.
static RESERVE: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// The bytes that all running calls of [`with_reserve`] have asked for. Each counts for at least one.
static WANTED: AtomicUsize = AtomicUsize::new(0);

/// Whether the reserve has been given up.
static SPENT: AtomicBool = AtomicBool::new(false);

/// The system would not grant the memory that a call needed.
#[derive(Clone, Copy, Debug)]
pub struct OutOfMemory;

/// The system's allocator, which gives up the reserve before it fails. [`with_reserve`] needs it as the global one.
pub struct Allocator;

fn replace_reserve(block: Vec<u8>) {
    *RESERVE.lock().unwrap_or_else(PoisonError::into_inner) = block;
}

fn persist(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let mut memory = allocate();
    if memory.is_null() && WANTED.load(SeqCst) > 0 {
        SPENT.store(true, SeqCst);
        replace_reserve(Vec::new());
        memory = allocate();
        for _ in 0..WAIT_MILLISECONDS {
            if !memory.is_null() {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
            memory = allocate();
        }
    }
    memory
}

// SAFETY: every block comes from `System` and goes back to it, under the caller's own layout.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        persist(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        persist(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: likewise, and an attempt that fails leaves the block as it was.
        persist(|| unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System` with this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Runs `work`, whose ordinary allocations take up to `bytes` between two of this crate's large arrays.
pub fn with_reserve<R>(bytes: usize, work: impl FnOnce() -> R) -> Result<R, OutOfMemory> {
    let share = bytes.clamp(1, isize::MAX as usize >> 8);
    let wanted = WANTED.fetch_add(share, SeqCst) + share;
    let done =
        if grow_reserve(wanted) { catch_unwind(AssertUnwindSafe(work)) } else { Err(Box::new(OutOfMemory) as _) };
    if WANTED.fetch_sub(share, SeqCst) == share && reserved() > 2 * BASE_BYTES {
        replace_reserve(Vec::new());
    }
    done.map_err(|cause| if cause.is::<OutOfMemory>() { OutOfMemory } else { resume_unwind(cause) })
}

fn reserved() -> usize {
    RESERVE.lock().unwrap_or_else(PoisonError::into_inner).capacity()
}

/// Whether the reserve now has room for `wanted` bytes beside the small allocations.
fn grow_reserve(wanted: usize) -> bool {
    if reserved() < BASE_BYTES + wanted {
        replace_reserve(Vec::new());
        let mut block = Vec::new();
        if block.try_reserve_exact((BASE_BYTES + wanted).next_multiple_of(BASE_BYTES / 8)).is_err() {
            return false;
        }
        replace_reserve(block);
    }
    SPENT.store(false, SeqCst);
    true
}

/// Allocates `length` zeros. Under [`with_reserve`] it unwinds if they cannot be had, or if the reserve is spent.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(length: usize) -> Vec<T> {
    let is_watched = || WANTED.load(Relaxed) > 0;
    match (!(SPENT.load(Relaxed) && is_watched())).then(|| bytemuck::try_zeroed_vec(length)) {
        Some(Ok(values)) => values,
        _ if is_watched() => resume_unwind(Box::new(OutOfMemory)),
        _ => handle_alloc_error(Layout::array::<T>(length).unwrap_or(Layout::new::<T>())),
    }
}
