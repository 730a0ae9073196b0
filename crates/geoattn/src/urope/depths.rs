//! The depth of each key for each head: its own where that is known, and otherwise the head's anchor.

use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut1, Ix2, s};

use crate::error::{Error, Result};
use crate::shapes::span;
use crate::tensor::View;
use crate::{Anchors, Cameras};

/// One call's anchors and known depths, checked against its keys and heads.
pub(super) struct Depths<'a> {
    /// Each head's anchor, or `None` for a plain head.
    pub anchors: Vec<Option<f64>>,
    /// `[L, 1]` or `[L, H]`, through all rigs.
    known: Option<View<'a, f64, Ix2>>,
    ends: &'a [usize],
}

/// The depths of one rig's keys for one head.
#[derive(Clone, Copy)]
pub(super) struct HeadDepths<'a> {
    anchor: f64,
    known: Option<ArrayView1<'a, f64>>,
}

fn is_hole(depth: f64) -> bool {
    depth == 0.0 || depth.is_nan()
}

impl<'a> Depths<'a> {
    pub fn new(anchors: &Anchors, known: Option<ArrayView2<'a, f64>>, keys: &'a Cameras, heads: usize) -> Result<Self> {
        let (anchors, ends) = (anchors.by_head(heads)?, keys.offsets());
        if let Some(known) = known {
            let tokens = ends.last().copied().unwrap_or(0);
            if known.nrows() != tokens || ![1, heads].contains(&known.ncols()) {
                let expected = format!("[{tokens}, 1] or [{tokens}, {heads}], a depth for each key");
                return Err(Error::dimensions("depths", known.shape(), expected));
            }
            let is_bad = |&((_, head), &depth): &((usize, usize), &f64)| {
                !(is_hole(depth) || (0.0..=1e100).contains(&depth)) && anchors[head].is_some()
            };
            if let Some(((key, _), depth)) = known.indexed_iter().find(is_bad) {
                let expected = "a positive depth up to 1e100, or 0 or NaN for a hole";
                return Err(Error::value("depths", format!("{depth:?} for key {key}"), expected));
            }
        }
        Ok(Self { anchors, known, ends })
    }

    /// `None` for a plain head.
    pub fn of(&self, rig: usize, head: usize) -> Option<HeadDepths<'a>> {
        let known = self.known.map(|known| known.slice_move(s![span(self.ends, rig), head % known.ncols()]));
        Some(HeadDepths { anchor: self.anchors[head]?, known })
    }

    /// Whether a head has the same depths as the one before it.
    pub fn repeats(&self, head: usize) -> bool {
        head > 0 && self.anchors[head] == self.anchors[head - 1] && self.known.is_none_or(|known| known.ncols() == 1)
    }

    /// Room for the gradient of the known depths, if there are any.
    pub fn zero_gradient(&self) -> Option<Array2<f64>> {
        self.known.map(|known| Array2::zeros(known.dim()))
    }

    /// The part of that gradient which belongs to one rig and head.
    pub fn part_of<'g>(&self, gradient: &'g mut Array2<f64>, rig: usize, head: usize) -> ArrayViewMut1<'g, f64> {
        let column = head % gradient.ncols();
        gradient.slice_mut(s![span(self.ends, rig), column])
    }
}

impl HeadDepths<'_> {
    /// A key's own depth, unless that is a hole.
    pub fn known(&self, key: usize) -> Option<f64> {
        self.known.map(|known| known[key]).filter(|&depth| !is_hole(depth))
    }

    pub fn at(&self, key: usize) -> f64 {
        self.known(key).unwrap_or(self.anchor)
    }
}
