//! The checks of tensors' shapes that all operators share.

use ndarray::ArrayView;

use crate::error::{Error, Result};
use crate::sides::Ends;
use crate::tensor::{Layout, with_width};

const LARGEST_HEAD: usize = 256;

/// The most heads, axes or anchors that a caller may ask for by number.
const LARGEST_COUNT: usize = 4096;

pub(crate) fn check_count(argument: &'static str, count: usize) -> Result<()> {
    match count {
        1..=LARGEST_COUNT => Ok(()),
        _ => Err(Error::value(argument, count, format!("a count from 1 to {LARGEST_COUNT}"))),
    }
}

pub(crate) fn check_tol(tol: f64) -> Result<()> {
    match (1e-5..=1e-2).contains(&tol) {
        true => Ok(()),
        false => Err(Error::value("tol", format!("{tol:?}"), "a number from 1e-5 to 1e-2")),
    }
}

/// Checks the factor on softmax's logits.
pub(crate) fn check_scale(scale: Option<f64>) -> Result<()> {
    match scale.filter(|&scale| !(scale > 0.0 && scale <= 1e30)) {
        Some(scale) => Err(Error::value("scale", format!("{scale:?}"), "a positive number, up to 1e30")),
        None => Ok(()),
    }
}

pub(crate) fn check_key_mask(mask: Option<&[bool]>, keys: usize) -> Result<()> {
    match mask.filter(|mask| mask.len() != keys) {
        Some(mask) => {
            Err(Error::shape("key_mask", format!("{} entries", mask.len()), format!("{keys}, one for each key")))
        }
        None => Ok(()),
    }
}

/// The channels of one head.
pub(crate) fn width(shape: &[usize]) -> usize {
    shape[shape.len() - 1]
}

/// Checks q, k and v against each other, and against the cumulative ends of the queries' and the keys' sequences.
pub(crate) fn check_qkv<T, D: Layout>([q, k, v]: &[ArrayView<T, D>; 3], Ends { queries, keys }: Ends) -> Result<()> {
    let size = width(q.shape());
    if !(1..=LARGEST_HEAD).contains(&size) {
        return Err(Error::dimensions("q", q.shape(), format!("1 to {LARGEST_HEAD} channels a head")));
    }
    check_rows("q", q.shape(), queries)?;
    check_rows("k", k.shape(), keys)?;
    let [heads, key_heads] = [q, k].map(|x| x.shape()[1]);
    if !heads.is_multiple_of(key_heads) || key_heads > heads || width(k.shape()) != size {
        let expected = format!("{heads} heads of {size} channels, as q, or a number of heads that divides {heads}");
        return Err(Error::dimensions("k", k.shape(), expected));
    }
    if with_width(v.raw_dim(), size) != k.raw_dim() {
        return Err(Error::dimensions("v", v.shape(), format!("that of k, {:?}, but for the last axis", k.shape())));
    }
    Ok(())
}

/// Checks that a tensor has one row for each token of the sequences that finish at `ends`.
pub(crate) fn check_rows(argument: &'static str, shape: &[usize], ends: &[usize]) -> Result<()> {
    let refuse = |expected: String| Err(Error::dimensions(argument, shape, expected));
    let (items, total) = (ends.len(), ends.last().copied().unwrap_or(0));
    match *shape {
        [length, _, _] if length != total => refuse(format!("[{total}, H, D], a row for each token")),
        [batch, _, _, _] if batch != items => {
            refuse(format!("[{items}, H, L, D], as the geometry is a batch of {items}"))
        }
        [_, _, length, _] => match (0..items).find(|&item| ends[item] != (item + 1) * length) {
            Some(item) => refuse(format!("a row for each of the {} tokens of item {item}", ends[item] - item * length)),
            None => Ok(()),
        },
        _ => Ok(()),
    }
}

/// The range of one sequence among those that finish at `ends`.
pub(crate) fn span(ends: &[usize], item: usize) -> std::ops::Range<usize> {
    item.checked_sub(1).map_or(0, |before| ends[before])..ends[item]
}

/// The sequence that holds a query, and the query's place in it.
pub(crate) fn find_row(ends: &[usize], heads: usize, query: usize, head: usize) -> Result<(usize, usize)> {
    for (argument, value, count) in [("query", query, ends.last().copied().unwrap_or(0)), ("head", head, heads)] {
        if value >= count {
            return Err(Error::value(argument, value, format!("one below {count}")));
        }
    }
    let item = ends.partition_point(|&end| end <= query);
    Ok((item, query - span(ends, item).start))
}
