//! The rotation alone, for callers who attend by other means.

use std::sync::Arc;

use ndarray::{Array, Array2, Array3, ArrayView, ArrayView3, ArrayViewMut3, Axis, s};
use rayon::prelude::*;

use super::Rope;
use crate::error::{Error, Result};
use crate::rotation::{Coordinates, Rotation, Turns};
use crate::shapes::{check_rows, width};
use crate::tensor::{self, Element, Layout};
use crate::tile::{Shuttle, TILE, Tile, pieces};
use crate::{Gradients, InstructionSet, Places, PointIndex, Wanted};

/// Tokens in a task: enough to pay for its buffers.
const RUN: usize = 1024;

impl Rope {
    /// Turns each token of `x` by its own position.
    pub fn turn<T: Element, D: Layout>(&self, x: ArrayView<T, D>, index: &PointIndex) -> Result<Array<T, D>> {
        let mut out = crate::simd::zeros(x.raw_dim());
        turn(&self.check(x.shape(), index)?, index, x, &mut out, 1.0);
        Ok(out)
    }

    /// The gradients of [`Self::turn`], given that of its output. That of `x` is asked for and returned as that of `v`.
    pub fn turn_backward<T: Element, D: Layout>(
        &self,
        x: ArrayView<T, D>,
        index: &PointIndex,
        grad_out: ArrayView<T, D>,
        wanted: Wanted,
    ) -> Result<Gradients<T, D>> {
        let rotations = self.check(x.shape(), index)?;
        let mut gradients = Gradients::zeros([None, None, Some(x.raw_dim())], x.raw_dim(), &grad_out, wanted)?;
        gradients.frequencies = self.zero_gradient(wanted)?;
        gradients.v.iter_mut().for_each(|by_x| turn(&rotations, index, grad_out, by_x, -1.0));
        if wanted.has(Wanted::POSITIONS | Wanted::FREQUENCIES) {
            let by_positions = pull_back(&rotations, index, [x, grad_out], gradients.frequencies.as_mut());
            gradients.positions = wanted.has(Wanted::POSITIONS).then(|| index.shape_gradient(by_positions));
        }
        Ok(gradients)
    }

    /// Makes the checks of [`Self::turn`].
    #[doc(hidden)]
    pub fn check_shape(&self, shape: &[usize], index: &PointIndex) -> Result<()> {
        self.check(shape, index).map(drop)
    }

    pub(super) fn check(&self, shape: &[usize], index: &PointIndex) -> Result<Vec<Arc<Rotation>>> {
        check_rows("x", shape, index.offsets())?;
        Places::from(index).check(shape[1])?;
        if width(shape) == 0 {
            return Err(Error::dimensions("x", shape, "at least one channel a head"));
        }
        self.rotations("x", shape[1], width(shape), index.axes())
    }
}

/// A run of one cloud's tokens, walked tile by tile and head by head.
struct Walk<'a> {
    index: &'a PointIndex,
    cloud: usize,
    turns: Vec<Turns<'a>>,
    shuttle: Shuttle,
}

impl<'a> Walk<'a> {
    fn new(rotations: &'a [Arc<Rotation>], index: &'a PointIndex, cloud: usize, size: usize) -> Self {
        let isa = InstructionSet::best();
        let turns = rotations.iter().map(|rotation| Turns::new(isa, rotation)).collect();
        Self { index, cloud, turns, shuttle: Shuttle::new(isa, size) }
    }

    /// Loads one head's tile into `tiles[0]`, and turns it into `tiles[1]`. Heads must come in order. It returns
    /// which of the turns it used.
    fn turn<T: Element>(
        &mut self,
        x: ArrayView3<T>,
        (tokens, head): (std::ops::Range<usize>, usize),
        [loaded, turned]: &mut [Tile; 2],
        sign: f32,
    ) -> usize {
        let (which, by_head) = (head % self.turns.len(), self.turns.len().max(self.index.heads()) > 1);
        let turns = &mut self.turns[which];
        if head == 0 || by_head {
            turns.positions.load(self.index.cloud(self.cloud, head), tokens.clone());
            turns.aim(tokens.len());
        }
        self.shuttle.load(tensor::head(x, head), tokens, loaded);
        turns.turn(loaded, turned, sign);
        which
    }
}

fn turn<T: Element, D: Layout>(
    rotations: &[Arc<Rotation>],
    index: &PointIndex,
    x: ArrayView<T, D>,
    out: &mut Array<T, D>,
    sign: f32,
) {
    let (size, x) = (width(x.shape()), D::clouds(x, index.offsets()));
    let run = |cloud: usize, first: usize, mut out: ArrayViewMut3<T>| {
        let (mut walk, mut tiles) = (Walk::new(rotations, index, cloud, size), [size; 2].map(Tile::new));
        for rows in pieces(0..out.dim().0, TILE) {
            for (head, out) in out.axis_iter_mut(Axis(1)).enumerate() {
                walk.turn(x[cloud], (first + rows.start..first + rows.end, head), &mut tiles, sign);
                walk.shuttle.store(&tiles[1], rows.clone(), out);
            }
        }
    };
    D::clouds_mut(out.view_mut(), index.offsets()).into_par_iter().enumerate().for_each(|(cloud, mut out)| {
        let runs: Vec<_> = out.axis_chunks_iter_mut(Axis(0), RUN).collect();
        runs.into_par_iter().enumerate().for_each(|(at, out)| run(cloud, at * RUN, out));
    });
}

/// The positions' gradient. That of the frequencies is added to `by_frequencies`.
fn pull_back<T: Element, D: Layout>(
    rotations: &[Arc<Rotation>],
    index: &PointIndex,
    [x, grad_out]: [ArrayView<T, D>; 2],
    by_frequencies: Option<&mut Array3<f64>>,
) -> Array3<f64> {
    let (heads, size, is_learned) = (x.shape()[1], width(x.shape()), by_frequencies.is_some());
    let (x, grad_out) = (D::clouds(x, index.offsets()), D::clouds(grad_out, index.offsets()));
    let run = |(cloud, tokens): (usize, std::ops::Range<usize>)| {
        let (mut walk, mut tiles) = (Walk::new(rotations, index, cloud, size), [size; 2].map(Tile::new));
        let mut by_positions = Array3::zeros((tokens.len(), index.heads(), index.axes()));
        let mut own: Vec<_> = rotations.iter().map(|rotation| Array2::zeros(rotation.frequencies.dim())).collect();
        for tile in pieces(tokens.clone(), TILE) {
            let mut sums = vec![Coordinates::new(index.axes()); index.heads()];
            for head in 0..heads {
                let which = walk.turn(x[cloud], (tile.clone(), head), &mut tiles, 1.0);
                walk.shuttle.load(tensor::head(grad_out[cloud], head), tile.clone(), &mut tiles[0]);
                walk.turns[which].note(&tiles[1], &tiles[0]);
                walk.turns[which].pull_back(&mut sums[head % index.heads()], is_learned.then_some(&mut own[which]));
            }
            for (sum, to) in sums.iter().zip(by_positions.axis_iter_mut(Axis(1))) {
                sum.store(to, tile.start - tokens.start..tile.end - tokens.start);
            }
        }
        (by_positions, own)
    };
    let runs = |cloud: usize| pieces(0..x[cloud].dim().0, RUN).map(move |tokens| (cloud, tokens));
    let shares: Vec<_> = (0..x.len()).flat_map(runs).collect::<Vec<_>>().into_par_iter().map(run).collect();
    let (mut by_positions, mut first) = (index.zero_gradient(), 0);
    for (share, _) in &shares {
        by_positions.slice_mut(s![first..first + share.dim().0, .., ..]).assign(share);
        first += share.dim().0;
    }
    for (which, mut sum) in by_frequencies.into_iter().flat_map(|sums| sums.outer_iter_mut()).enumerate() {
        shares.iter().for_each(|(_, own)| sum += &own[which]);
    }
    by_positions
}
