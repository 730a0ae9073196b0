//! The program's memory.

use peakmem_alloc::PeakMemAlloc;

/// The allocator. It keeps its pages for the next training step, and counts them for `bench`.
#[global_allocator]
pub static HEAP: PeakMemAlloc<geoattn_burn::Allocator> = PeakMemAlloc::new(geoattn_burn::Allocator);
