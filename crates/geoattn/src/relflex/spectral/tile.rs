//! The spectral engine's matrix products, on one tile of tokens.
//!
//! A token has two vectors: x (its features) and y (its values and a 1, or their gradients). A state is
//! `[y, wave, x]`. In FastMult x is u itself and there is no y. Sums run with channels in the lanes, and reads with
//! tokens in the lanes, so that neither needs a sum across lanes.

use super::waves::Waves;
use super::{EPSILON, factor};
use crate::simd::*;

/// Four vectors of tokens: the micro-kernel's full width.
pub(super) const TILE: usize = 4 * LANES;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    waves: usize,
    x_width: usize,
    /// 0 in FastMult.
    y_width: usize,
    pub x_stride: usize,
    pub y_stride: usize,
}

impl Shape {
    pub fn new(waves: usize, features: Option<usize>, values: usize) -> Self {
        let (x_width, y_width) = features.map_or((values, 0), |features| (features, values + 1));
        Self { waves, x_width, y_width, x_stride: padded(x_width), y_stride: padded(y_width) }
    }

    /// Where the first row keeps the unmasked total Σ x, which the floor needs. In the other rows that room only
    /// keeps the stride off a power of two, at which rows would evict each other from the cache.
    fn total(&self) -> usize {
        self.waves * self.x_stride
    }

    fn state_stride(&self) -> usize {
        self.total() + self.x_stride
    }

    pub fn state_length(&self) -> usize {
        self.y_width.max(1) * self.state_stride()
    }
}

pub(super) struct Tile {
    isa: InstructionSet,
    shape: Shape,
    tokens: usize,
    relative: Vec<[f64; TILE]>,
    /// `[wave, TILE]`.
    waves: Buffer,
    /// `[TILE, stride]`.
    x: Buffer,
    y: Buffer,
    /// What a read gives for x, `[TILE, stride]`.
    by_x: Buffer,
    /// `[channel, TILE]`: a read's input and its output.
    lanes: [Buffer; 2],
    /// `[TILE, 4 vectors]` of wave ⊗ x.
    products: Buffer,
    /// The next tile's rows.
    pub ahead: Lookahead,
}

impl Tile {
    pub fn new(isa: InstructionSet, shape: Shape) -> Self {
        let Shape { waves, x_stride, y_stride, .. } = shape;
        let widest = x_stride.max(y_stride);
        let [waves, x, y, by_x, input, output, products] =
            [waves, x_stride, y_stride, x_stride, widest, widest, TILE].map(|width| Buffer::new(TILE * width));
        Self {
            isa,
            shape,
            tokens: 0,
            relative: Vec::new(),
            waves,
            x,
            y,
            by_x,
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

    /// x, and the result of the last [`Self::read_x`].
    pub fn x_and_gradient(&mut self) -> (&[f32], &mut [f32]) {
        let length = self.tokens * self.shape.x_stride;
        (&self.x[..length], &mut self.by_x[..length])
    }

    fn vectors(&self) -> usize {
        self.tokens.div_ceil(LANES)
    }

    /// state += Σ y ⊗ waves ⊗ x over the tokens.
    pub fn add_to(&mut self, state: &mut [f32]) {
        let Shape { waves, y_width, x_stride, y_stride, .. } = self.shape;
        let (tokens, x_vectors) = (self.tokens, x_stride / LANES);
        if y_width == 0 {
            let (a, c) = ((&self.waves[..], Step(TILE), UNIT), (state, Step(x_stride)));
            return self.isa.product_fetching(
                [waves, tokens, x_vectors],
                a,
                (&self.x, Step(x_stride)),
                c,
                Add,
                &mut self.ahead,
            );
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

    /// The result of the last [`Self::read_x`] += weight · the state's total.
    pub fn add_total(&mut self, weights: &[f32], state: &[f32]) {
        let total = &state[self.shape.total()..][..self.shape.x_stride];
        dispatch!(self.isa, simd => {
            for (&weight, by_x) in weights[..self.tokens].iter().zip(self.by_x.chunks_exact_mut(total.len())) {
                add_scaled(simd, weight, total, by_x);
            }
        });
    }

    /// Σ state · waves · y: the gradient of x, or FastMult's output.
    pub fn read_x(&mut self, state: &[f32]) -> &[f32] {
        let Shape { waves, x_width, y_width, x_stride, y_stride } = self.shape;
        if y_width == 0 {
            let (a, c) = ((&self.waves[..], UNIT, Step(TILE)), (&mut self.by_x[..], Step(x_stride)));
            self.isa.product([self.tokens, waves, x_stride / LANES], a, (state, Step(x_stride)), c, Set);
        } else {
            to_lanes(self.isa, [self.tokens, y_width], (&self.y, y_stride), &mut self.lanes[0]);
            self.contract(state, [x_width, y_width], UNIT, Step(self.shape.state_stride()));
            from_lanes(self.isa, [self.tokens, x_width], &self.lanes[1], (&mut self.by_x, x_stride));
        }
        &self.by_x
    }

    /// Leaves the first `width` channels of Σ state · waves · x in `lanes[1]`.
    fn contract_x(&mut self, state: &[f32], width: usize) {
        let Shape { x_width, x_stride, .. } = self.shape;
        to_lanes(self.isa, [self.tokens, x_width], (&self.x, x_stride), &mut self.lanes[0]);
        self.contract(state, [width, x_width], Step(self.shape.state_stride()), UNIT);
    }

    /// Replaces y by the gradient of the values.
    pub fn read_values(&mut self, state: &[f32]) -> &[f32] {
        let values = self.shape.y_width - 1;
        self.contract_x(state, values);
        from_lanes(self.isa, [self.tokens, values], &self.lanes[1], (&mut self.y, self.shape.y_stride));
        &self.y
    }

    /// Replaces y by attention's output, and returns the row sums.
    pub fn attend(&mut self, state: &[f32], guard: Option<f32>) -> &[f32] {
        let values = self.shape.y_width - 1;
        self.contract_x(state, values + 1);
        let mut factors = [0.0; TILE];
        let (shape, total) = ([1, self.shape.x_width, self.vectors()], (&state[self.shape.total()..], Step(0), UNIT));
        self.isa.product(shape, total, (&self.lanes[0], Step(TILE)), (&mut factors, Step(0)), Set);
        let (numerators, sums) = self.lanes[1].split_at_mut(values * TILE);
        dispatch!(self.isa, simd => {
            for (unmasked, &sum) in factors.iter_mut().zip(&sums[..TILE]) {
                *unmasked = factor(sum, guard.map(|guard| guard * *unmasked + EPSILON as f32));
            }
            for numerators in numerators.chunks_exact_mut(TILE) {
                for at in (0..TILE).step_by(LANES) {
                    store(load(simd, &numerators[at..]) * load(simd, &factors[at..]), &mut numerators[at..]);
                }
            }
        });
        from_lanes(self.isa, [self.tokens, values], &self.lanes[1], (&mut self.y, self.shape.y_stride));
        &self.lanes[1][values * TILE..][..self.tokens]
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
            self.contract_x(state, values);
        }
        let pull =
            |token: usize| (0..values).map(|at| self.y[token * stride + at] * self.lanes[1][at * TILE + token]).sum();
        let pulls: Vec<f32> = lost.iter().map(|&token| pull(token)).collect();
        let rows = self.y.chunks_exact_mut(stride).zip(out.chunks_exact(stride)).take(self.tokens);
        dispatch!(self.isa, simd => {
            for (token, (y, out)) in rows.enumerate() {
                let (sum, floor) = (sums[token], floors.map(|floors| floors[token]));
                let (pull, factor) = (dot(simd, &y[..values], &out[..values]), factor(sum, floor));
                for y in y[..padded(values)].chunks_exact_mut(LANES) {
                    store(load(simd, y) * factor, y);
                }
                (y[values], by_floors[token]) = match floor {
                    Some(_) if sum == 0.0 => (0.0, 0.0),
                    Some(floor) if sum.abs() < floor => (pull / sum, -2.0 * pull / floor),
                    _ => (-pull * factor, 0.0),
                };
            }
        });
        for (token, pull) in lost.into_iter().zip(pulls) {
            self.y[token * stride + values] = floors.map_or(0.0, |floors| pull / floors[token] / floors[token]);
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
    pub fn pull_back_waves(&mut self, waves: &Waves, state: &[f32], by_positions: &mut [f64], own: &mut [f64]) {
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
            for (channel, y) in y.chunks_exact(TILE).take(y_width).enumerate() {
                let a = (&state[channel * self.shape.state_stride()..], Step(x_stride), UNIT);
                self.isa.product([self.shape.waves, x_width, vectors], a, x, (&mut by_waves, Step(TILE)), AddScaled(y));
            }
        }
        waves.pull_back(self.isa, &self.relative, &by_waves, by_positions, own);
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
