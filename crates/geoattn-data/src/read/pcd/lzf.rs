//! LZF, the compression of PCD's `binary_compressed`: runs of plain bytes, and copies of earlier output.

/// The most bytes that one compressed byte stands for. The longest copy takes three bytes for 264.
pub(super) const MOST_INFLATION: usize = 88;

/// The bytes that `packed` stands for, or `None` unless it is sound and there are exactly `length`.
pub(super) fn inflate(mut packed: &[u8], length: usize) -> Option<Vec<u8>> {
    let mut plain = Vec::with_capacity(length);
    while let Some(&control) = packed.split_off_first() {
        let (kind, low) = (usize::from(control >> 5), usize::from(control & 0x1f));
        if kind == 0 {
            plain.extend_from_slice(packed.split_off(..=low).filter(|run| plain.len() + run.len() <= length)?);
            continue;
        }
        let mut next = || packed.split_off_first().map(|&byte| usize::from(byte));
        let count = 2 + kind + if kind == 7 { next()? } else { 0 };
        let from = plain.len().checked_sub((low << 8) + next()? + 1).filter(|_| plain.len() + count <= length)?;
        // A copy may run on into the bytes that it writes.
        (from..from + count).for_each(|at| plain.push(plain[at]));
    }
    (plain.len() == length).then_some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_may_overlap_and_must_stay_inside_the_output() {
        let packed = [1, b'a', b'b', 3 << 5, 1, 7 << 5, 2, 0];
        assert_eq!(inflate(&packed, 18).unwrap(), b"abababaaaaaaaaaaaa");
        assert_eq!([inflate(&packed, 17), inflate(&packed, 19), inflate(&packed[..7], 18)], [None, None, None]);
        assert_eq!(inflate(&[0, b'a', 1 << 5, 1], 4), None);
    }
}
