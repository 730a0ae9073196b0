//! The rotation alone, for callers who attend by other means.

use std::sync::Arc;

use ndarray::{Array, Array2, Array3, ArrayView, Axis, Ix3, s};
use rayon::prelude::*;

use super::Rope;
use crate::error::{Error, Result};
use crate::rotation::{Coordinates, Rotation, TileRotation};
use crate::shapes::{check_rows, width};
use crate::stored::{Input, Output};
use crate::tensor::{Element, Layout, inputs, outputs};
use crate::tile::{TILE, Tile, TileLoader, pieces};
use crate::{Gradients, InstructionSet, Places, PointIndex, Wanted};

/// The tokens in a task: enough to pay for its buffers.
const RUN: usize = 1024;

impl Rope {
    /// Turns each token of `x` by its own position.
    pub fn turn<T: Element, D: Layout>(&self, x: ArrayView<T, D>, index: &PointIndex) -> Result<Array<T, D>> {
        let mut out = crate::simd::zeros(x.raw_dim());
        let (rotations, ends) = (self.check(x.shape(), index)?, index.offsets());
        turn(&rotations, index, &inputs(x, ends), outputs(out.view_mut(), ends), 1.0);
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
        let (x, grad_out) = (inputs(x, index.offsets()), inputs(grad_out, index.offsets()));
        if let Some(by_x) = &mut gradients.v {
            turn(&rotations, index, &grad_out, outputs(by_x.view_mut(), index.offsets()), -1.0);
        }
        if wanted.has(Wanted::POSITIONS | Wanted::FREQUENCIES) {
            let by_positions = pull_back(&rotations, index, &x, &grad_out, gradients.frequencies.as_mut());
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
struct RunRotator<'a> {
    index: &'a PointIndex,
    cloud: usize,
    turns: Vec<TileRotation<'a>>,
    loader: TileLoader,
}

impl<'a> RunRotator<'a> {
    fn new(rotations: &'a [Arc<Rotation>], index: &'a PointIndex, cloud: usize, size: usize) -> Self {
        let isa = InstructionSet::best();
        let turns = rotations.iter().map(|rotation| TileRotation::new(isa, rotation)).collect();
        Self { index, cloud, turns, loader: TileLoader::new(isa, size) }
    }

    /// Loads one head's tile into `tiles[0]`, and turns it into `tiles[1]`. Heads must come in order. It returns
    /// which of the rotations it used.
    fn turn(
        &mut self,
        x: Input<Ix3>,
        tokens: std::ops::Range<usize>,
        head: usize,
        [loaded, turned]: &mut [Tile; 2],
        sign: f32,
    ) -> usize {
        let (which, by_head) = (head % self.turns.len(), self.turns.len().max(self.index.heads()) > 1);
        let turns = &mut self.turns[which];
        if head == 0 || by_head {
            turns.positions.load(self.index.cloud(self.cloud, head), tokens.clone());
            turns.set_angles(tokens.len());
        }
        self.loader.load(x.head(head), tokens, loaded);
        turns.turn(loaded, turned, sign);
        which
    }
}

/// Turns each cloud of `x` into `out`: forwards for a `sign` of 1, and back for −1.
fn turn(rotations: &[Arc<Rotation>], index: &PointIndex, x: &[Input<Ix3>], out: Vec<Output<Ix3>>, sign: f32) {
    let run = |cloud: usize, first: usize, out: Output<Ix3>| {
        let (size, tokens, mut heads) = (x[cloud].width(), out.tokens(), out.into_heads());
        let (mut rotator, mut tiles) = (RunRotator::new(rotations, index, cloud, size), [size; 2].map(Tile::new));
        for rows in pieces(0..tokens, TILE) {
            for (head, out) in heads.iter_mut().enumerate() {
                rotator.turn(x[cloud], first + rows.start..first + rows.end, head, &mut tiles, sign);
                rotator.loader.store(&tiles[1], rows.clone(), out);
            }
        }
    };
    out.into_par_iter().enumerate().for_each(|(cloud, out)| {
        out.into_runs(RUN).into_par_iter().enumerate().for_each(|(at, out)| run(cloud, at * RUN, out));
    });
}

/// The positions' gradient. That of the frequencies is added to `by_frequencies`.
fn pull_back(
    rotations: &[Arc<Rotation>],
    index: &PointIndex,
    x: &[Input<Ix3>],
    grad_out: &[Input<Ix3>],
    by_frequencies: Option<&mut Array3<f64>>,
) -> Array3<f64> {
    let is_learned = by_frequencies.is_some();
    let run = |(cloud, tokens): (usize, std::ops::Range<usize>)| {
        let (heads, size) = (x[cloud].shape()[1], x[cloud].width());
        let (mut rotator, mut tiles) = (RunRotator::new(rotations, index, cloud, size), [size; 2].map(Tile::new));
        let mut by_positions = Array3::zeros((tokens.len(), index.heads(), index.axes()));
        let mut by_rotation: Vec<_> =
            rotations.iter().map(|rotation| Array2::zeros(rotation.frequencies.dim())).collect();
        for tile in pieces(tokens.clone(), TILE) {
            let mut sums = vec![Coordinates::new(index.axes()); index.heads()];
            for head in 0..heads {
                let which = rotator.turn(x[cloud], tile.clone(), head, &mut tiles, 1.0);
                rotator.loader.load(grad_out[cloud].head(head), tile.clone(), &mut tiles[0]);
                rotator.turns[which].add_angle_gradients(&tiles[1], &tiles[0]);
                rotator.turns[which]
                    .pull_back(&mut sums[head % index.heads()], is_learned.then_some(&mut by_rotation[which]));
            }
            for (sum, to) in sums.iter().zip(by_positions.axis_iter_mut(Axis(1))) {
                sum.store(to, tile.start - tokens.start..tile.end - tokens.start);
            }
        }
        (by_positions, by_rotation)
    };
    let runs = |cloud: usize| pieces(0..x[cloud].tokens(), RUN).map(move |tokens| (cloud, tokens));
    let shares: Vec<_> = (0..x.len()).flat_map(runs).collect::<Vec<_>>().into_par_iter().map(run).collect();
    let (mut by_positions, mut first) = (index.zero_gradient(), 0);
    for (share, _) in &shares {
        by_positions.slice_mut(s![first..first + share.dim().0, .., ..]).assign(share);
        first += share.dim().0;
    }
    for (which, mut sum) in by_frequencies.into_iter().flat_map(|sums| sums.outer_iter_mut()).enumerate() {
        shares.iter().for_each(|(_, by_rotation)| sum += &by_rotation[which]);
    }
    by_positions
}
