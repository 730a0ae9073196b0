//! How much a file may hold. A header's claims pass here before time or memory is spent on them.

use crate::Place;
use crate::error::{Fault, Result, malformed};

/// The most points in a file, which is as many as the operators take.
const MOST_POINTS: u64 = 1 << 28;
const MOST_VIEWS: u64 = 1 << 18;
/// The most pixels in an image, which is above the 200 megapixels of the largest phone cameras.
const MOST_PIXELS: u64 = 1 << 28;
/// The most pixels along a side of an image, as in JPEG.
const LONGEST_SIDE: f64 = 65535.0;

/// The most bytes in a cloud's header, or in a line of its text.
pub(crate) const LONGEST_LINE: usize = 1 << 20;
/// The most bytes in a file of points, or in a table of a data set.
pub(crate) const LARGEST_FILE: u64 = 1 << 36;
/// The most bytes in a calibration or a list.
pub(crate) const LARGEST_SMALL_FILE: u64 = 1 << 28;
/// The most bytes in a JPEG, which is read whole even to learn its size.
pub(crate) const LARGEST_JPEG: u64 = 1 << 27;

/// Refuses a `count` over `most`. `what` is the unit of both numbers.
pub(crate) fn at_most(count: u64, most: u64, what: &str) -> Result<()> {
    if count <= most { Ok(()) } else { Err(Fault::TooLarge(format!("{count} {what} are over the limit of {most}"))) }
}

pub(crate) fn points(count: u64) -> Result<()> {
    at_most(count, MOST_POINTS, "points")
}

pub(crate) fn views(count: u64) -> Result<()> {
    at_most(count, MOST_VIEWS, "views")
}

/// Checks an image's width and height, and rounds them to pixels.
pub(crate) fn sides([width, height]: [f64; 2], place: Place) -> Result<[usize; 2]> {
    if !(width >= 1.0 && height >= 1.0) {
        return Err(malformed!(place, "the image size is {width} × {height}; expected at least 1 pixel a side"));
    }
    if width.max(height) > LONGEST_SIDE || width * height > MOST_PIXELS as f64 {
        return Err(Fault::TooLarge(format!(
            "{width} × {height} pixels are over the limit of {LONGEST_SIDE} a side and {MOST_PIXELS} in all"
        )));
    }
    Ok([width, height].map(|side| side.round() as usize))
}

/// Makes room for `more` items. Where `Vec` would abort the process, this fails.
#[inline]
pub(crate) fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    items.try_reserve(more).map_err(|_| out_of_memory((items.len() + more) as f64 * size_of::<T>() as f64))
}

#[inline]
pub(crate) fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    reserve(items, 1).map(|()| items.push(item))
}

/// Fails unless the allocator would grant `count` items of `size` bytes. It goes before code that allocates without
/// asking.
pub(crate) fn memory(count: u64, size: usize) -> Result<()> {
    let bytes = usize::try_from(count).unwrap_or(usize::MAX).saturating_mul(size);
    // No page is touched, so this takes microseconds. Unless it is observed, the compiler removes it.
    let mut trial = Vec::<u8>::new();
    let granted = trial.try_reserve_exact(bytes);
    std::hint::black_box(&trial);
    granted.map_err(|_| out_of_memory(count as f64 * size as f64))
}

#[cold]
fn out_of_memory(bytes: f64) -> Fault {
    Fault::TooLarge(format!("not enough memory for the {:.0} MB more that reading it takes", (bytes / 1e6).ceil()))
}
