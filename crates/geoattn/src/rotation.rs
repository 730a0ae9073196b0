//! Turning pairs of channels by angles that are linear in a position.
//!
//! ```text
//! θⱼ = Σₐ ωⱼₐ pₐ        (x, y) ↦ (x cos θⱼ − y sin θⱼ, x sin θⱼ + y cos θⱼ)
//! ```
//!
//! Angles are float64 until their whole turns have been taken off, so a large position costs no accuracy.

use std::f64::consts::TAU;

use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut1, ArrayViewMut2};

use crate::simd::*;
use crate::tile::{TILE, Tile};

/// One head's rotation. Its pairs fill the first channels, and the rest pass unchanged.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rotation {
    pub pairs: Vec<[usize; 2]>,
    /// The frequencies ω, `[pairs, n]`, in radians a unit.
    pub frequencies: Array2<f64>,
}

impl Rotation {
    /// Gives each axis a split-half block with these frequencies.
    pub fn by_axis(axes: usize, frequencies: &[f64]) -> Self {
        let half = frequencies.len();
        let first = |pair: usize| pair / half * 2 * half + pair % half;
        let frequency = |(pair, axis): (usize, usize)| if pair / half == axis { frequencies[pair % half] } else { 0.0 };
        Self {
            pairs: (0..axes * half).map(|pair| [first(pair), first(pair) + half]).collect(),
            frequencies: Array2::from_shape_fn((axes * half, axes), frequency),
        }
    }

    /// One split-half block, in which every pair follows every axis.
    pub fn mixed(frequencies: ArrayView2<f64>) -> Self {
        let half = frequencies.nrows();
        Self { pairs: (0..half).map(|pair| [pair, pair + half]).collect(), frequencies: frequencies.to_owned() }
    }

    /// The same rotation with each frequency along the first axis moved to the nearest that makes whole turns in
    /// `period`, and at least one.
    pub fn periodic(&self, period: f64) -> Self {
        let mut rotation = self.clone();
        for frequency in rotation.frequencies.column_mut(0).into_iter().filter(|frequency| **frequency != 0.0) {
            *frequency = (TAU / period * (frequency.abs() * period / TAU).round().max(1.0)).copysign(*frequency);
        }
        rotation
    }

    /// Turns one token in float64: forwards for a `sign` of 1, back for −1, and not at all for 0.
    pub fn turn(&self, mut x: ArrayViewMut1<f64>, position: ArrayView1<f64>, sign: f64) {
        for (&[a, b], frequencies) in self.pairs.iter().zip(self.frequencies.outer_iter()).filter(|_| sign != 0.0) {
            let (sin, cos) = (sign * frequencies.dot(&position)).sin_cos();
            (x[a], x[b]) = (x[a] * cos - x[b] * sin, x[a] * sin + x[b] * cos);
        }
    }

    /// Adds the gradients of the position and of ω, given a token and its gradient from the same side of the turn.
    /// Swapping those two gives the gradients of a turn back.
    pub fn pull_back(
        &self,
        [x, by_x]: [ArrayView1<f64>; 2],
        position: ArrayView1<f64>,
        mut by_position: ArrayViewMut1<f64>,
        by_frequencies: &mut Array2<f64>,
    ) {
        for (pair, &[a, b]) in self.pairs.iter().enumerate() {
            let by_angle = x[a] * by_x[b] - x[b] * by_x[a];
            by_position.scaled_add(by_angle, &self.frequencies.row(pair));
            by_frequencies.row_mut(pair).scaled_add(by_angle, &position);
        }
    }
}

/// The positions of a tile's tokens, or their gradients, with a row for each axis.
#[derive(Clone)]
pub(crate) struct Coordinates(pub Vec<[f64; TILE]>);

impl Coordinates {
    pub fn new(axes: usize) -> Self {
        Self(vec![[0.0; TILE]; axes])
    }

    pub fn load(&mut self, from: ArrayView2<f64>, tokens: impl Iterator<Item = usize> + Clone) {
        for (row, from) in self.0.iter_mut().zip(from.columns()) {
            row.iter_mut().zip(tokens.clone()).for_each(|(to, token)| *to = from[token]);
        }
    }

    pub fn store(&self, mut to: ArrayViewMut2<f64>, tokens: impl Iterator<Item = usize> + Clone) {
        for (row, mut to) in self.0.iter().zip(to.columns_mut()) {
            row.iter().zip(tokens.clone()).for_each(|(&from, token)| to[token] = from);
        }
    }
}

/// A [`Rotation`]'s sines and cosines at the tokens of one tile.
pub(crate) struct TileRotation<'a> {
    isa: InstructionSet,
    /// It may be replaced by one with the same pairs and axes. Call [`Self::set_angles`] after that.
    pub rotation: &'a Rotation,
    /// The tokens' positions. Call [`Self::set_angles`] after changing them.
    pub positions: Coordinates,
    tokens: usize,
    /// The sines, the cosines and the angles' gradients, each `[pairs, TILE]`.
    sines: Buffer,
    cosines: Buffer,
    by_angles: Buffer,
}

impl<'a> TileRotation<'a> {
    pub fn new(isa: InstructionSet, rotation: &'a Rotation) -> Self {
        let [sines, cosines, by_angles] = [(); 3].map(|()| Buffer::new(rotation.pairs.len() * TILE));
        let positions = Coordinates::new(rotation.frequencies.ncols());
        Self { isa, rotation, positions, tokens: 0, sines, cosines, by_angles }
    }

    /// Works out the sines and cosines at the first `tokens` of the positions.
    pub fn set_angles(&mut self, tokens: usize) {
        self.tokens = tokens;
        let waves = self.sines.chunks_exact_mut(TILE).zip(self.cosines.chunks_exact_mut(TILE));
        dispatch!(self.isa, simd => {
            for (frequencies, (sines, cosines)) in self.rotation.frequencies.outer_iter().zip(waves) {
                let frequencies = frequencies.iter().map(|frequency| frequency * TAU.recip());
                let turns = turns(simd, 0.0, frequencies.zip(&self.positions.0));
                for at in (0..TILE).step_by(LANES) {
                    let (sin, cos) = sin_cos_turns(turns[at / LANES]);
                    store(sin, &mut sines[at..]);
                    store(cos, &mut cosines[at..]);
                }
            }
        });
    }

    /// Turns forwards for a `sign` of 1, and back for −1.
    pub fn turn(&self, from: &Tile, to: &mut Tile, sign: f32) {
        let (from, to) = (from.rows(), to.rows_mut());
        let waves = self.sines.as_chunks::<TILE>().0.iter().zip(self.cosines.as_chunks::<TILE>().0);
        dispatch!(self.isa, simd => {
            for (&[a, b], (sines, cosines)) in self.rotation.pairs.iter().zip(waves) {
                let [to_x, to_y] = to.get_disjoint_mut([a, b]).expect("two channels");
                for at in (0..TILE).step_by(LANES) {
                    let (sin, cos) = (load(simd, &sines[at..]) * sign, load(simd, &cosines[at..]));
                    let (x, y) = (load(simd, &from[a][at..]), load(simd, &from[b][at..]));
                    store(x.mul_sub(cos, y * sin), &mut to_x[at..]);
                    store(x.mul_add(sin, y * cos), &mut to_y[at..]);
                }
            }
        });
        let turned = 2 * self.rotation.pairs.len();
        to[turned..].copy_from_slice(&from[turned..]);
    }

    /// Adds to the angles' gradients, given a tile and its gradient as for [`Rotation::pull_back`].
    pub fn add_angle_gradients(&mut self, x: &Tile, by_x: &Tile) {
        let (x, by_x) = (x.rows(), by_x.rows());
        dispatch!(self.isa, _simd => {
            for (&[a, b], by_angles) in self.rotation.pairs.iter().zip(self.by_angles.as_chunks_mut::<TILE>().0) {
                for lane in 0..TILE {
                    by_angles[lane] += x[a][lane] * by_x[b][lane] - x[b][lane] * by_x[a][lane];
                }
            }
        });
    }

    /// Moves the angles' gradients on to those of the positions and of ω.
    pub fn pull_back(&mut self, by_positions: &mut Coordinates, mut by_frequencies: Option<&mut Array2<f64>>) {
        dispatch!(self.isa, _simd => {
            for ((pair, axis), &frequency) in self.rotation.frequencies.indexed_iter() {
                let by_angles = &self.by_angles[pair * TILE..][..self.tokens];
                if frequency != 0.0 {
                    for (sum, &by_angle) in by_positions.0[axis].iter_mut().zip(by_angles) {
                        *sum += frequency * f64::from(by_angle);
                    }
                }
                if let Some(sums) = &mut by_frequencies {
                    let terms = by_angles.iter().zip(&self.positions.0[axis]);
                    sums[(pair, axis)] += terms.map(|(&by_angle, at)| f64::from(by_angle) * at).sum::<f64>();
                }
            }
        });
        self.by_angles.fill(0.0);
    }
}
