//! The layers between attentions, fused so that a tile of rows stays in the cache. They serve `geoattn-burn`.
//!
//! ```text
//! y = residual + W₂ gelu(W₁ norm(x) + b₁) + b₂
//! ```
//!
//! The residual, the norm, the first layer with its GELU, and the last layer may each be left out. The norm is LayerNorm
//! with ε = 1e-5, and GELU is its approximation by tanh. The bits do not depend on the number of threads.

mod rows;

use rayon::prelude::*;

use crate::InstructionSet;
use crate::parallel::{accumulate, reduce_in_order};
use crate::simd::{Add, Step};
use rows::{Norm, Rows};

/// The rows of a tile: enough to pay for loading a weight's gradient, and few enough for a hidden tile to stay in the cache.
const TILE: usize = 48;

/// The most parts that the rows are shared out in. Each sums gradients of its own.
const PARTS: usize = 16;

/// A weight, `[outputs, inputs]`, and its bias.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub weight: &'a [f32],
    pub bias: Option<&'a [f32]>,
    pub outputs: usize,
}

/// A norm and up to two layers, fused. Sizes are the caller's to check: a mismatch panics.
pub struct Dense<'a> {
    pub inputs: usize,
    /// The norm's gain and bias.
    pub norm: Option<[&'a [f32]; 2]>,
    /// The layers, of which there are at most two.
    pub layers: Vec<Layer<'a>>,
    pub isa: InstructionSet,
}

impl Dense<'_> {
    /// The width before each layer, and after the last.
    fn widths(&self) -> Vec<usize> {
        [self.inputs].into_iter().chain(self.layers.iter().map(|layer| layer.outputs)).collect()
    }

    fn hidden_width(&self) -> usize {
        if self.layers.len() == 2 { self.layers[0].outputs } else { 0 }
    }

    /// C += A B, where A is given by its steps along the rows of C and along those of B.
    fn multiply(&self, [rows, depth]: [usize; 2], (a, steps): (&Rows, [usize; 2]), b: &Rows, c: &mut Rows) {
        let (a, shape) = ((&a.values[..], Step(steps[0]), Step(steps[1])), [rows, depth, c.vectors()]);
        self.isa.product(shape, a, (&b.values, Step(b.stride)), (&mut c.values, Step(c.stride)), Add);
    }

    /// The output and, if it `keeps` them for the backward pass, the values before the GELU.
    pub fn forward(&self, x: &[f32], residual: Option<&[f32]>, keeps: bool) -> [Vec<f32>; 2] {
        let (widths, length, norm) = (self.widths(), x.len() / self.inputs, self.norm.map(Norm::new));
        let (outputs, kept) = (widths[self.layers.len()], if keeps { self.hidden_width() } else { 0 });
        let weights: Vec<_> = self.layers.iter().map(|layer| Rows::transposed(layer.weight, layer.outputs)).collect();
        let [mut out, mut hidden] = [outputs, kept].map(|width| vec![0.0; length * width]);
        let share = share_of(length);
        let parts: Vec<_> = parts(&mut out, share * outputs)
            .zip(parts(&mut hidden, share * kept))
            .take(length.div_ceil(share))
            .collect();
        parts.into_par_iter().enumerate().for_each(|(part, (out, hidden))| {
            let mut tiles: Vec<_> = widths.iter().map(|&width| Rows::new(TILE, width)).collect();
            for (tile, out) in out.chunks_mut(TILE * outputs).enumerate() {
                let (first, rows) = (part * share + tile * TILE, out.len() / outputs);
                tiles[0].read(self.isa, rows, &x[first * self.inputs..]);
                if let Some(norm) = &norm {
                    norm.apply(self.isa, rows, &mut tiles[0], None);
                }
                for (at, (layer, weight)) in self.layers.iter().zip(&weights).enumerate() {
                    let [from, to] = tiles.get_disjoint_mut([at, at + 1]).expect("a tile on each side");
                    if at == 1 {
                        if keeps {
                            from.write(self.isa, rows, &mut hidden[tile * TILE * kept..], None);
                        }
                        from.gelu(self.isa, rows);
                    }
                    to.fill(self.isa, rows, layer.bias);
                    self.multiply([rows, from.width], (from, [from.stride, 1]), weight, to);
                }
                tiles[self.layers.len()].write(self.isa, rows, out, residual.map(|all| &all[first * outputs..]));
            }
        });
        [out, hidden]
    }

    /// The gradient of `x`, which is empty unless it `wants_x`, and then those of the norm's gain and bias and of each
    /// layer's weight and bias.
    pub fn backward(&self, x: &[f32], hidden: &[f32], grad_out: &[f32], wants_x: bool) -> Vec<Vec<f32>> {
        let (length, norm) = (x.len() / self.inputs, self.norm.map(Norm::new));
        let weights: Vec<_> = self.layers.iter().map(|layer| Rows::of(self.isa, layer.weight, layer.outputs)).collect();
        let (mut grad_x, share) = (vec![0.0; if wants_x { x.len() } else { 0 }], share_of(length));
        let mut parts: Vec<_> =
            parts(&mut grad_x, share * self.inputs).take(length.div_ceil(share).max(1)).enumerate().collect();
        let one_part = |(part, grad_x): &mut (usize, &mut [f32])| {
            let mut pass = Backward::new(self, norm.as_ref(), &weights);
            for first in (*part * share..length.min((*part + 1) * share)).step_by(TILE) {
                let rows = TILE.min(length - first);
                pass.tile(first, rows, [x, hidden, grad_out], wants_x);
                if wants_x {
                    pass.gradients[0].write(self.isa, rows, &mut grad_x[first % share * self.inputs..], None);
                }
            }
            pass.sums
        };
        let add = |mut sums: Vec<Rows>, others: Vec<Rows>| {
            sums.iter_mut().zip(&others).for_each(|(sum, other)| accumulate(&mut sum.values, &other.values));
            sums
        };
        let sums = reduce_in_order(&mut parts, &one_part, &add);
        [grad_x].into_iter().chain(sums.iter().map(|sum| sum.to_vec(self.isa))).collect()
    }
}

/// The rows of one part.
fn share_of(length: usize) -> usize {
    length.div_ceil(PARTS).next_multiple_of(TILE).max(2 * TILE)
}

/// Runs of `size`, and then empty ones without end.
fn parts(values: &mut [f32], size: usize) -> impl Iterator<Item = &mut [f32]> {
    values.chunks_mut(size.max(1)).chain(std::iter::repeat_with(Default::default))
}

/// One part's tiles and sums.
struct Backward<'a> {
    dense: &'a Dense<'a>,
    norm: Option<&'a Norm>,
    weights: &'a [Rows],
    /// Each layer's input, and the gradient at each width.
    tiles: Vec<Rows>,
    gradients: Vec<Rows>,
    /// The input with mean 0 and variance 1, and GELU's slopes.
    standard: Rows,
    slopes: Rows,
    sums: Vec<Rows>,
}

impl<'a> Backward<'a> {
    fn new(dense: &'a Dense, norm: Option<&'a Norm>, weights: &'a [Rows]) -> Self {
        let widths = dense.widths();
        let tiles = |widths: &[usize]| widths.iter().map(|&width| Rows::new(TILE, width)).collect();
        let of_norm = norm.iter().flat_map(|_| [(1, dense.inputs); 2]);
        let shapes = of_norm.chain(widths.windows(2).flat_map(|pair| [(pair[1], pair[0]), (1, pair[1])]));
        Self {
            dense,
            norm,
            weights,
            tiles: tiles(&widths[..weights.len().max(1)]),
            gradients: tiles(&widths),
            standard: Rows::new(TILE, dense.inputs),
            slopes: Rows::new(TILE, dense.hidden_width()),
            sums: shapes.map(|(rows, width)| Rows::new(rows, width)).collect(),
        }
    }

    fn tile(&mut self, first: usize, rows: usize, [x, hidden, grad_out]: [&[f32]; 3], wants_x: bool) {
        let (dense, isa, count) = (self.dense, self.dense.isa, self.weights.len());
        let read = |to: &mut Rows, from: &[f32]| to.read(isa, rows, &from[first * to.width..]);
        let mut inverses = [0.0; TILE];
        read(&mut self.tiles[0], x);
        if let Some(norm) = self.norm {
            norm.apply(isa, rows, &mut self.tiles[0], Some((&mut self.standard, &mut inverses)));
        }
        if count == 2 {
            read(&mut self.tiles[1], hidden);
            self.tiles[1].gelu_and_slopes(isa, rows, &mut self.slopes);
        }
        read(&mut self.gradients[count], grad_out);
        let (of_norm, of_layers) = self.sums.split_at_mut(if self.norm.is_some() { 2 } else { 0 });
        for (at, sums) in of_layers.chunks_mut(2).enumerate().rev() {
            let [before, after] = self.gradients.get_disjoint_mut([at, at + 1]).expect("a tile on each side");
            dense.multiply([after.width, rows], (after, [1, after.stride]), &self.tiles[at], &mut sums[0]);
            after.add_columns(isa, rows, &mut sums[1]);
            if at == 1 || wants_x || self.norm.is_some() {
                before.fill(isa, rows, None);
                dense.multiply([rows, after.width], (after, [after.stride, 1]), &self.weights[at], before);
            }
            if at == 1 {
                before.multiply(isa, rows, &self.slopes);
            }
        }
        if let (Some(norm), [of_gain, of_bias]) = (self.norm, of_norm) {
            self.gradients[0].add_columns(isa, rows, of_bias);
            norm.pull_back(isa, &inverses[..rows], &self.standard, &mut self.gradients[0], of_gain);
        }
    }
}

#[cfg(test)]
mod tests;
