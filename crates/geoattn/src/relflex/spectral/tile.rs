//! The spectral engine's matrix products, on one tile of tokens.
//!
//! Dense sums run with channels in the lanes, and dense reads with tokens in the lanes, so that neither needs a sum
//! across lanes. [`Sparse`] takes over the values' part where the [`Shape`] says so.

use std::slice::Chunks;

use super::shape::Shape;
use super::sparse::Sparse;
use super::waves::Waves;
use super::{EPSILON, factor};
use crate::simd::*;

/// Four vectors of tokens: the micro-kernel's full width.
pub(super) const TILE: usize = 4 * LANES;

pub(super) struct Tile {
    isa: InstructionSet,
    shape: Shape,
    tokens: usize,
    relative: Vec<[f64; TILE]>,
    /// The waves at the tokens' positions, `[wave, TILE]`.
    waves: Buffer,
    /// The tokens' x and y, each `[TILE, stride]`.
    x: Buffer,
    y: Buffer,
    /// What a read gives for x and for the values, with the strides of x and y.
    by_x: Buffer,
    by_y: Buffer,
    /// `[channel, TILE]`: a read's input and its output.
    lanes: [Buffer; 2],
    /// `[TILE, 4 vectors]` of wave ⊗ x or, beside a sparse state, a factor for each wave and token.
    products: Buffer,
    /// The next tile's rows, which are fetched during this one's products.
    pub ahead: Lookahead,
}

impl Tile {
    pub fn new(isa: InstructionSet, shape: Shape) -> Self {
        let Shape { waves, x_stride, y_stride, .. } = shape;
        let widest = x_stride.max(y_stride);
        let widths = [waves, x_stride, y_stride, x_stride, y_stride, widest, widest, TILE.max(waves)];
        let [waves, x, y, by_x, by_y, input, output, products] = widths.map(|width| Buffer::new(TILE * width));
        Self {
            isa,
            shape,
            tokens: 0,
            relative: Vec::new(),
            waves,
            x,
            y,
            by_x,
            by_y,
            lanes: [input, output],
            products,
            ahead: Lookahead::default(),
        }
    }

    /// Starts on new tokens.
    pub fn place(&mut self, waves: &Waves) {
        self.tokens = waves.positions.nrows();
        waves.fill(self.isa, &mut self.relative, &mut self.waves);
    }

    pub fn x_mut(&mut self) -> &mut [f32] {
        &mut self.x[..self.tokens * self.shape.x_stride]
    }

    pub fn y_mut(&mut self) -> &mut [f32] {
        &mut self.y[..self.tokens * self.shape.y_stride]
    }

    /// x, and the result of the last [`Self::read`].
    pub fn x_and_gradient(&mut self) -> (&[f32], &mut [f32]) {
        let length = self.tokens * self.shape.x_stride;
        (&self.x[..length], &mut self.by_x[..length])
    }

    /// The values' rows from the last [`Self::read`] or [`Self::attend`].
    pub fn values(&self) -> Chunks<'_, f32> {
        self.by_y.chunks(self.shape.y_stride)
    }

    fn vectors(&self) -> usize {
        self.tokens.div_ceil(LANES)
    }

    fn put_x_in_lanes(&mut self) {
        to_lanes(self.isa, [self.tokens, self.shape.x_width], (&self.x, self.shape.x_stride), &mut self.lanes[0]);
    }

    /// The sparse products, with where they read into. x must be in the lanes.
    fn sparse(&mut self) -> (Sparse<'_>, [&mut [f32]; 2], &mut Lookahead) {
        let (x, waves) = (&self.lanes[0].as_chunks().0[..self.shape.x_width], self.waves.as_chunks().0);
        let (values, y) = (self.shape.values(), (&self.y[..], self.shape.y_stride));
        let sparse = Sparse { isa: self.isa, tokens: self.tokens, values, x, waves, y };
        (sparse, [&mut self.by_x, &mut self.by_y], &mut self.ahead)
    }

    /// Fills `products` with the waves times y's last entry.
    fn weigh_waves(&mut self) {
        let mut last = [0.0; TILE];
        let column = self.y[self.shape.values()..].iter().step_by(self.shape.y_stride);
        last.iter_mut().zip(column).for_each(|(last, y)| *last = *y);
        dispatch!(self.isa, _simd => {
            for (to, wave) in self.products.as_chunks_mut::<TILE>().0.iter_mut().zip(self.waves.as_chunks::<TILE>().0) {
                (0..TILE).for_each(|token| to[token] = wave[token] * last[token]);
            }
        });
    }

    /// state += Σ y ⊗ waves ⊗ x over the tokens.
    pub fn add_to(&mut self, state: &mut [f32]) {
        let Shape { waves, y_width, x_stride, y_stride, is_sparse, .. } = self.shape;
        let (tokens, x_vectors) = (self.tokens, x_stride / LANES);
        if is_sparse {
            self.weigh_waves();
            self.put_x_in_lanes();
            let values = &mut state[self.shape.state_stride()..];
            let (sparse, _, ahead) = self.sparse();
            sparse.add_to(values, ahead);
        }
        if is_sparse || y_width == 0 {
            let a = (if is_sparse { &self.products[..] } else { &self.waves[..] }, Step(TILE), UNIT);
            let (b, c) = ((&self.x[..], Step(x_stride)), (state, Step(x_stride)));
            return self.isa.product_fetching([waves, tokens, x_vectors], a, b, c, Add, &mut self.ahead);
        }
        for first in (0..waves * x_vectors).step_by(4) {
            let vectors = 4.min(waves * x_vectors - first);
            // Columns past the end repeat the last one, so that the loop below has a fixed width.
            let columns = [0, 1, 2, 3].map(|column| first + column.min(vectors - 1));
            let sources = columns.map(|at| (&self.waves[at / x_vectors * TILE..][..TILE], at % x_vectors * LANES));
            let rows = self.x.chunks_exact(x_stride).zip(self.products.chunks_exact_mut(TILE));
            dispatch!(self.isa, simd => {
                for (token, (x, products)) in (0..tokens.min(TILE)).zip(rows) {
                    for (column, &(wave, at)) in sources.iter().enumerate() {
                        store(load(simd, &x[at..]) * wave[token], &mut products[column * LANES..]);
                    }
                }
            });
            let (a, b) = ((&self.y[..], UNIT, Step(y_stride)), (&self.products[..], Step(TILE)));
            let c = (&mut state[first * LANES..], Step(self.shape.state_stride()));
            self.isa.product_fetching([y_width, tokens, vectors], a, b, c, Add, &mut self.ahead);
        }
    }

    /// The state's total += Σ weight · x.
    pub fn add_to_total(&self, weights: &[f32], state: &mut [f32]) {
        let stride = self.shape.x_stride;
        let c = (&mut state[self.shape.total()..], Step(0));
        self.isa.product([1, self.tokens, stride / LANES], (weights, Step(0), UNIT), (&self.x, Step(stride)), c, Add);
    }

    /// x · the state's total, for each token.
    pub fn unmasked_sums(&self, state: &[f32]) -> [f32; TILE] {
        let (total, mut sums) = (&state[self.shape.total()..][..self.shape.x_stride], [0.0; TILE]);
        dispatch!(self.isa, simd => {
            for (sum, x) in sums[..self.tokens].iter_mut().zip(self.x.chunks_exact(total.len())) {
                *sum = dot(simd, x, total);
            }
        });
        sums
    }

    /// The result of the last [`Self::read`] += weight · the state's total.
    pub fn add_total(&mut self, weights: &[f32], state: &[f32]) {
        let total = &state[self.shape.total()..][..self.shape.x_stride];
        dispatch!(self.isa, simd => {
            for (&weight, by_x) in weights[..self.tokens].iter().zip(self.by_x.chunks_exact_mut(total.len())) {
                add_scaled(simd, weight, total, by_x);
            }
        });
    }

    /// Σ state · waves, over the state's first row. That is FastMult's output.
    pub fn mix(&mut self, state: &[f32]) -> Chunks<'_, f32> {
        let Shape { waves, x_stride, is_sparse, .. } = self.shape;
        let a = (if is_sparse { &self.products[..] } else { &self.waves[..] }, UNIT, Step(TILE));
        let c = (&mut self.by_x[..], Step(x_stride));
        self.isa.product([self.tokens, waves, x_stride / LANES], a, (state, Step(x_stride)), c, Set);
        self.by_x.chunks(x_stride)
    }

    /// Computes those that are wanted of Σ state · waves · y, for x, and Σ state · waves · x, for the values.
    pub fn read(&mut self, state: &[f32], [for_x, for_values]: [bool; 2]) {
        let Shape { x_width, y_width, x_stride, y_stride, is_sparse, .. } = self.shape;
        if is_sparse {
            return self.read_sparse(state, [for_x, for_values]);
        }
        if for_x {
            to_lanes(self.isa, [self.tokens, y_width], (&self.y, y_stride), &mut self.lanes[0]);
            self.contract(state, [x_width, y_width], UNIT, Step(self.shape.state_stride()));
            from_lanes(self.isa, [self.tokens, x_width], &self.lanes[1], (&mut self.by_x, x_stride));
        }
        if for_values {
            self.contract_x(state, y_width - 1);
        }
    }

    fn read_sparse(&mut self, state: &[f32], [for_x, for_values]: [bool; 2]) {
        self.put_x_in_lanes();
        if for_x {
            self.weigh_waves();
            _ = self.mix(state);
        }
        if for_values {
            self.by_y.fill(0.0);
        }
        let (state, x_stride) = (&state[self.shape.state_stride()..], self.shape.x_stride);
        let (sparse, [by_x, by_y], ahead) = self.sparse();
        match (for_x, for_values) {
            (true, true) => sparse.read::<true, true>(state, (by_x, x_stride), by_y, ahead),
            (true, false) => sparse.read::<true, false>(state, (by_x, x_stride), by_y, ahead),
            (false, true) => sparse.read::<false, true>(state, (by_x, x_stride), by_y, ahead),
            (false, false) => {}
        }
    }

    /// Leaves the first `width` channels of Σ state · waves · x in `lanes[1]`, and the values among them in `by_y`.
    fn contract_x(&mut self, state: &[f32], width: usize) {
        self.put_x_in_lanes();
        self.contract(state, [width, self.shape.x_width], Step(self.shape.state_stride()), UNIT);
        from_lanes(self.isa, [self.tokens, self.shape.values()], &self.lanes[1], (&mut self.by_y, self.shape.y_stride));
    }

    /// Leaves attention's output as the [`Self::values`], and returns the row sums and their floors τ.
    pub fn attend(&mut self, state: &[f32], floor_factor: Option<f32>) -> [[f32; TILE]; 2] {
        let (Shape { waves, x_width, x_stride, y_stride, .. }, values) = (self.shape, self.shape.values());
        if self.shape.is_sparse {
            self.read_sparse(state, [false, true]);
            let (shape, x) = ([waves, x_width, self.vectors()], (&self.lanes[0][..], Step(TILE)));
            self.isa.product(shape, (state, Step(x_stride), UNIT), x, (&mut self.products, Step(TILE)), Set);
            let mut sums = [0.0; TILE];
            dispatch!(self.isa, _simd => {
                for (products, wave) in self.products.as_chunks::<TILE>().0.iter().zip(self.waves.as_chunks::<TILE>().0) {
                    (0..TILE).for_each(|token| sums[token] += products[token] * wave[token]);
                }
            });
            self.lanes[1][values * TILE..][..TILE].copy_from_slice(&sums);
        } else {
            self.contract_x(state, values + 1);
        }
        let [mut factors, mut floors, mut sums] = [[0.0; TILE]; 3];
        let (shape, total) = ([1, x_width, self.vectors()], (&state[self.shape.total()..], Step(0), UNIT));
        self.isa.product(shape, total, (&self.lanes[0], Step(TILE)), (&mut floors, Step(0)), Set);
        sums.copy_from_slice(&self.lanes[1][values * TILE..][..TILE]);
        dispatch!(self.isa, simd => {
            for token in 0..TILE {
                floors[token] = floor_factor.unwrap_or(0.0) * floors[token] + EPSILON as f32;
                factors[token] = factor(sums[token], floor_factor.map(|_| floors[token]));
            }
            for (row, &factor) in self.by_y.chunks_exact_mut(y_stride).zip(&factors) {
                for numerators in row[..padded(values)].chunks_exact_mut(LANES) {
                    store(load(simd, numerators) * factor, numerators);
                }
            }
        });
        [sums, floors]
    }

    /// Turns y from the output's gradient into that of the numerator and the row sum. Returns that of the floors.
    pub fn undo_division(&mut self, state: &[f32], out: &[f32], sums: &[f32], floors: Option<&[f32]>) -> [f32; TILE] {
        let (values, stride, mut by_floors) = (self.shape.y_width - 1, self.shape.y_stride, [0.0; TILE]);
        // Where a sum all but vanishes, so does the output, and the numerator cannot be recovered from it.
        let vanishes = |token: usize| floors.is_some_and(|floors| sums[token].abs() < 1e-4 * floors[token]);
        let is_lost = |token: usize| {
            vanishes(token) && self.x[token * self.shape.x_stride..][..self.shape.x_width].iter().any(|&x| x != 0.0)
        };
        let lost: Vec<_> = (0..self.tokens).filter(|&token| is_lost(token)).collect();
        if !lost.is_empty() {
            self.read(state, [false, true]);
        }
        let delta = |token: usize| (token * stride..).take(values).map(|at| self.y[at] * self.by_y[at]).sum();
        let deltas: Vec<f32> = lost.iter().map(|&token| delta(token)).collect();
        let rows = self.y.chunks_exact_mut(stride).zip(out.chunks_exact(stride)).take(self.tokens);
        dispatch!(self.isa, simd => {
            for (token, (y, out)) in rows.enumerate() {
                let (sum, floor) = (sums[token], floors.map(|floors| floors[token]));
                let (delta, factor) = (dot(simd, &y[..values], &out[..values]), factor(sum, floor));
                for y in y[..padded(values)].chunks_exact_mut(LANES) {
                    store(load(simd, y) * factor, y);
                }
                (y[values], by_floors[token]) = match floor {
                    Some(_) if sum == 0.0 => (0.0, 0.0),
                    Some(floor) if sum.abs() < floor => (delta / sum, -2.0 * delta / floor),
                    _ => (-delta * factor, 0.0),
                };
            }
        });
        for (token, delta) in lost.into_iter().zip(deltas) {
            self.y[token * stride + values] = floors.map_or(0.0, |floors| delta / floors[token] / floors[token]);
        }
        by_floors
    }

    /// `lanes[1]` = Σ over the waves of wave · (that wave's slice of the state × `lanes[0]`).
    fn contract(&mut self, state: &[f32], [rows, depth]: [usize; 2], row_axis: impl Axis, depth_axis: impl Axis) {
        let shape = [rows, depth, self.vectors()];
        let [input, output] = &mut self.lanes;
        output[..rows * TILE].fill(0.0);
        for (slice, wave) in (0..).step_by(self.shape.x_stride).zip(self.waves.chunks_exact(TILE)) {
            let a = (&state[slice..], row_axis, depth_axis);
            self.isa.product_fetching(
                shape,
                a,
                (input, Step(TILE)),
                (output, Step(TILE)),
                AddScaled(wave),
                &mut self.ahead,
            );
        }
    }

    /// Adds the gradients that reach the positions and the mask through the waves, which are Σ state · x · y.
    pub fn pull_back_waves(
        &mut self,
        waves: &Waves,
        state: &[f32],
        by_positions: &mut [f64],
        by_parameters: &mut [f64],
    ) {
        let Shape { x_width, y_width, x_stride, y_stride, .. } = self.shape;
        let (vectors, mut by_waves) = (self.vectors(), Buffer::new(self.waves.len()));
        let [x, y] = &mut self.lanes;
        to_lanes(self.isa, [self.tokens, x_width], (&self.x, x_stride), x);
        let x = (&x[..], Step(TILE));
        if y_width == 0 {
            let shape = [self.shape.waves, x_width, vectors];
            self.isa.product(shape, (state, Step(x_stride), UNIT), x, (&mut by_waves, Step(TILE)), Set);
        } else {
            to_lanes(self.isa, [self.tokens, y_width], (&self.y, y_stride), y);
            let (waves, values) = (self.shape.waves, self.shape.values());
            let dense = y.chunks_exact(TILE).take(y_width).skip(if self.shape.is_sparse { values } else { 0 });
            for (y, row) in dense.zip(state.chunks(self.shape.state_stride())) {
                let a = (row, Step(x_stride), UNIT);
                self.isa.product([waves, x_width, vectors], a, x, (&mut by_waves, Step(TILE)), AddScaled(y));
            }
            if self.shape.is_sparse {
                for (x, part) in x.0.chunks_exact(TILE).zip(state[self.shape.state_stride()..].chunks(waves * values)) {
                    let (a, y) = ((part, Step(values), UNIT), (&y[..], Step(TILE)));
                    self.isa.product([waves, values, vectors], a, y, (&mut by_waves, Step(TILE)), AddScaled(x));
                }
            }
        }
        waves.pull_back(self.isa, &self.relative, &by_waves, by_positions, by_parameters);
    }
}

fn to_lanes(isa: InstructionSet, [tokens, width]: [usize; 2], (rows, stride): (&[f32], usize), lanes: &mut [f32]) {
    // A lone last channel, usually the row sum's, is not worth a transposition of 16.
    let whole = if width % LANES == 1 { width - 1 } else { width };
    dispatch!(isa, simd => transpose(simd, [padded(tokens), padded(whole)], (rows, stride), (&mut *lanes, TILE)));
    if whole < width {
        lanes[whole * TILE..][..TILE].iter_mut().zip(rows.chunks(stride)).for_each(|(lane, row)| *lane = row[whole]);
    }
}

fn from_lanes(isa: InstructionSet, [tokens, width]: [usize; 2], lanes: &[f32], rows: (&mut [f32], usize)) {
    dispatch!(isa, simd => transpose(simd, [padded(width), padded(tokens)], (lanes, TILE), rows));
}
