//! The numbers and the variable-length records of a LAS file, as bytes.

use crate::read::las::record::{LENGTH_OFFSET, VLR_HEADER};

/// Writes a little-endian count or offset of `N` bytes.
pub(super) fn set<const N: usize>(out: &mut [u8], at: usize, value: usize) {
    out[at..at + N].copy_from_slice(&(value as u64).to_le_bytes()[..N]);
}

/// Writes a text into a field of zeros that has room for it.
pub(super) fn set_text(out: &mut [u8], at: usize, text: &str) {
    out[at..at + text.len()].copy_from_slice(text.as_bytes());
}

/// A record that goes before the points. Its `payload` has at most 65,535 bytes.
pub(super) fn record(user: &str, id: u16, description: &str, payload: &[u8]) -> Vec<u8> {
    let mut header = [0; VLR_HEADER];
    set_text(&mut header, 2, user);
    set::<2>(&mut header, 18, id.into());
    set::<2>(&mut header, LENGTH_OFFSET, payload.len());
    set_text(&mut header, 22, description);
    [&header, payload].concat()
}
