//! The feature maps φ on vectors, for the engines.

use std::f32::consts::LOG2_E;
use std::sync::Arc;

use ndarray::{ArrayView2, Ix2};

use super::peaks::Peaks;
use super::{Features, favor};
use crate::sides::{HeadId, PerSide};
use crate::simd::*;
use crate::stored::{Input, Output};

/// A FAVOR feature whose logarithm to base 2 is under this counts as zero. No sum could tell it beside ε, and the
/// product of two would be a slow subnormal number.
const FAINTEST_FEATURE: f32 = -60.0;

/// The feature map φ for one call, on rows that are padded with zeros to whole vectors.
pub(super) struct FeatureMap {
    features: Features,
    isa: InstructionSet,
    /// The number of channels before the map.
    size: usize,
    /// The number of features after the map.
    pub count: usize,
    /// FAVOR's directions as `[count, size]` and as `[size, count]`.
    directions: [Buffer; 2],
    /// 1 in the lanes that hold features, and 0 in the padding.
    filled: Buffer,
    /// FAVOR's peaks for each cloud and head, once they have been found.
    pub peaks: Arc<[Vec<Peaks>]>,
}

/// The feature map for the queries or the keys of one head of one cloud.
#[derive(Clone, Copy)]
pub(super) struct HeadMap<'a> {
    pub map: &'a FeatureMap,
    peaks: &'a [f32],
    is_for_keys: bool,
}

impl FeatureMap {
    pub fn new(features: Features, size: usize, isa: InstructionSet) -> Self {
        let pack = |matrix: ArrayView2<f64>| {
            let mut packed = Buffer::new(matrix.nrows() * padded(matrix.ncols()));
            Input::F32(matrix.mapv(|x| x as f32).view()).read_rows(
                0..matrix.nrows(),
                &mut packed,
                padded(matrix.ncols()),
            );
            packed
        };
        let (count, directions) = match features {
            Features::Favor { count, seed } => {
                let directions = favor::directions(count, size, seed);
                (count, [directions.view(), directions.t()].map(pack))
            }
            Features::Relu | Features::Elu | Features::Identity => (size, Default::default()),
        };
        let mut filled = Buffer::new(padded(count));
        filled[..count].fill(1.0);
        Self { features, isa, size, count, directions, filled, peaks: Arc::default() }
    }

    pub fn is_favor(&self) -> bool {
        matches!(self.features, Features::Favor { .. })
    }

    /// Whether about half of the features are zero, and pass no gradient on.
    pub fn is_sparse(&self) -> bool {
        self.features == Features::Relu
    }

    /// Whether a feature that is zero passes no gradient on.
    pub fn stops_at_zero(&self) -> bool {
        self.features != Features::Identity
    }

    /// The distance between rows of features.
    pub fn stride(&self) -> usize {
        padded(self.count)
    }

    pub fn of_head(&self, HeadId { cloud, head }: HeadId) -> PerSide<HeadMap<'_>> {
        let peaks = if self.is_favor() { &self.peaks[cloud][head].exponents[..] } else { &[] };
        PerSide { queries: false, keys: true }.map(|is_for_keys| HeadMap { map: self, peaks, is_for_keys })
    }

    /// The direction of one of FAVOR's features.
    pub fn direction(&self, feature: usize) -> &[f32] {
        &self.directions[0][feature * padded(self.size)..][..self.size]
    }

    /// The feature that a query's FAVOR features were divided by.
    pub fn largest(phi: &[f32]) -> usize {
        phi.iter().position(|&feature| feature == 1.0).unwrap_or(0)
    }

    /// Fills `exponents` with FAVOR's for the given rows of `k`, before their peaks are taken off.
    pub fn key_exponents(&self, k: Input<Ix2>, rows: impl IntoIterator<Item = usize>, exponents: &mut [f32]) {
        let (k, factor) = (self.project(k, rows, exponents), 0.5 / (self.size as f32).sqrt());
        dispatch!(self.isa, simd => {
            for (k, row) in k.chunks_exact(padded(self.size)).zip(exponents.chunks_exact_mut(self.stride())) {
                let offset = dot(simd, k, k) * factor;
                for values in row.chunks_exact_mut(LANES) {
                    store(load(simd, values) - offset, values);
                }
            }
        });
    }

    /// Fills `products` with those of FAVOR's directions and the given rows of `x`, and returns these rows.
    fn project(&self, x: Input<Ix2>, rows: impl IntoIterator<Item = usize>, products: &mut [f32]) -> Buffer {
        let (stride, x) = (self.stride(), self.raw(x, rows, products.len() / self.stride()));
        let (shape, directions) = ([products.len() / stride, self.size, stride / LANES], &self.directions[1][..]);
        let a = (&x[..], Step(padded(self.size)), UNIT);
        self.isa.product(shape, a, (directions, Step(stride)), (products, Step(stride)), Set);
        x
    }

    fn raw(&self, x: Input<Ix2>, rows: impl IntoIterator<Item = usize>, count: usize) -> Buffer {
        let mut raw = Buffer::new(count * padded(self.size));
        x.read_rows(rows, &mut raw, padded(self.size));
        raw
    }

    fn rectify(&self, values: &mut [f32]) {
        dispatch!(self.isa, simd => match self.features {
            // A comparison keeps NaN, which x86's `max` would drop.
            Features::Relu => {
                for values in values.chunks_exact_mut(LANES) {
                    let x = load(simd, values);
                    store(x.simd_lt(0.0).select(splat(simd, 0.0), x), values);
                }
            }
            Features::Elu => {
                for row in values.chunks_exact_mut(self.stride()) {
                    for (values, filled) in row.chunks_exact_mut(LANES).zip(self.filled.chunks_exact(LANES)) {
                        let x = load(simd, values);
                        store(x.simd_gt(0.0).select(x + 1.0, exp2(x * LOG2_E)) * load(simd, filled), values);
                    }
                }
            }
            Features::Identity | Features::Favor { .. } => {}
        });
    }

    /// Multiplies by the slope of the last step, which each map's own value determines.
    fn times_slope(&self, phi: &[f32], by_phi: &mut [f32]) {
        dispatch!(self.isa, simd => {
            for (phi, by_phi) in phi.chunks_exact(LANES).zip(by_phi.chunks_exact_mut(LANES)) {
                let (phi, gradient) = (load(simd, phi), load(simd, by_phi));
                let gradient = match self.features {
                    Features::Relu => phi.simd_le(0.0).select(splat(simd, 0.0), gradient),
                    Features::Elu => phi.simd_gt(1.0).select(gradient, gradient * phi),
                    Features::Identity => gradient,
                    Features::Favor { .. } => gradient * phi,
                };
                store(gradient, by_phi);
            }
        });
    }
}

impl HeadMap<'_> {
    /// Fills `phi`, whose padding is zero, with the features of the given rows of `x`.
    pub fn load(&self, x: Input<Ix2>, rows: impl IntoIterator<Item = usize>, phi: &mut [f32]) {
        if !self.map.is_favor() {
            x.read_rows(rows, phi, self.map.stride());
            return self.map.rectify(phi);
        }
        if self.is_for_keys {
            self.map.key_exponents(x, rows, phi);
        } else {
            self.map.project(x, rows, phi);
        }
        self.exponentiate(phi);
    }

    /// Turns FAVOR's exponents into its scaled features.
    fn exponentiate(&self, exponents: &mut [f32]) {
        let (map, sign) = (self.map, if self.is_for_keys { -1.0 } else { 1.0 });
        dispatch!(map.isa, simd => for row in exponents.chunks_exact_mut(map.stride()) {
            let (lowest, zero) = (splat(simd, f32::NEG_INFINITY), splat(simd, 0.0));
            let mut largest = lowest;
            for (start, values) in (0..).step_by(LANES).zip(row.chunks_exact_mut(LANES)) {
                let shifted = load(simd, &self.peaks[start..]).mul_add(sign, load(simd, values));
                let shifted = load(simd, &map.filled[start..]).simd_gt(0.0).select(shifted, lowest);
                largest = shifted.simd_gt(largest).select(shifted, largest);
                store(shifted, values);
            }
            let largest = if self.is_for_keys { 0.0 } else { largest.to_array().into_iter().fold(f32::MIN, f32::max) };
            for values in row.chunks_exact_mut(LANES) {
                let power = (load(simd, values) - largest) * LOG2_E;
                store(power.simd_lt(FAINTEST_FEATURE).select(zero, exp2(power)), values);
            }
        });
    }

    /// Turns the gradient of `phi`, the features of `x`, into that of `x`. FAVOR's peaks count as constants here.
    pub fn pull_back(&self, x: Input<Ix2>, phi: &[f32], by_phi: &mut [f32], mut to: Output<Ix2>) {
        self.map.times_slope(phi, by_phi);
        if self.map.is_favor() {
            let mut by_x = self.map.raw(x, 0..x.tokens(), x.tokens());
            self.project_back(phi, by_phi, &mut by_x);
            to.write(by_x.chunks(padded(self.map.size)));
        } else {
            to.write(by_phi.chunks(self.map.stride()));
        }
    }

    /// Replaces `x` by its gradient, given that of FAVOR's exponents.
    fn project_back(&self, phi: &[f32], by_exponent: &mut [f32], x: &mut [f32]) {
        let (map, x_stride, stride) = (self.map, padded(self.map.size), self.map.stride());
        let rows = by_exponent.chunks_exact_mut(stride).zip(phi.chunks_exact(stride));
        dispatch!(map.isa, simd => for (x, (row, phi)) in x.chunks_exact_mut(x_stride).zip(rows) {
            let total = dot(simd, row, &map.filled);
            if self.is_for_keys {
                x.iter_mut().for_each(|x| *x *= -total / (map.size as f32).sqrt());
            } else {
                row[FeatureMap::largest(phi)] -= total;
                x.fill(0.0);
            }
        });
        let shape = [by_exponent.len() / stride, map.count, x_stride / LANES];
        let directions = (&map.directions[0][..], Step(x_stride));
        map.isa.product(shape, (&*by_exponent, Step(stride), UNIT), directions, (x, Step(x_stride)), Add);
    }
}
