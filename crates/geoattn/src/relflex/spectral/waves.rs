//! The waves at a tile's positions, and the gradients that flow back through them.

use std::f64::consts::TAU;

use ndarray::{ArrayView1, ArrayView2, Zip};

use super::TILE;
use crate::mask::Spectral;
use crate::simd::*;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    /// The queries, whose waves carry the weights and phases.
    Queries,
    Keys,
}

pub(super) struct Waves<'a> {
    pub mask: Option<&'a Spectral>,
    pub head: usize,
    pub side: Side,
    /// The tokens' positions, `[tokens, n]`.
    pub positions: ArrayView2<'a, f64>,
    /// A point in or near the cloud. Angles are taken from it, in float64, so a far origin costs no precision.
    pub origin: ArrayView1<'a, f64>,
}

impl Waves<'_> {
    /// Fills `relative` with the positions, one array for each axis, and `waves` with `[S, (cos, sin), TILE]`.
    pub fn fill(&self, isa: InstructionSet, relative: &mut Vec<[f64; TILE]>, waves: &mut [f32]) {
        let Some(mask) = self.mask else { return waves.fill(1.0) };
        relative.resize(self.origin.len(), [0.0; TILE]);
        for ((relative, column), origin) in relative.iter_mut().zip(self.positions.columns()).zip(self.origin) {
            Zip::from(&mut relative[..column.len()])
                .and(column)
                .for_each(|relative, position| *relative = position - origin);
        }
        dispatch!(isa, simd => {
            for ((frequency, weight, phase), waves) in mask.waves(self.head).zip(waves.chunks_exact_mut(2 * TILE)) {
                let (weight, phase) = self.for_side(weight, phase);
                let turns = turns(simd, phase / TAU, frequency.iter().copied().zip(relative.iter()));
                for at in (0..TILE).step_by(LANES) {
                    let (sin, cos) = sin_cos_turns(turns[at / LANES]);
                    store(cos * weight, &mut waves[at..]);
                    store(sin * weight, &mut waves[TILE + at..]);
                }
            }
        });
    }

    /// A wave's weight and phase on this side.
    fn for_side(&self, weight: f64, phase: f64) -> (f32, f64) {
        if self.side == Side::Queries { (weight as f32, phase) } else { (1.0, 0.0) }
    }

    /// Adds the gradients of the positions, `[tokens, n]`, and of the head's parameters, from those of the waves.
    pub fn pull_back(
        &self,
        isa: InstructionSet,
        relative: &[[f64; TILE]],
        by_waves: &[f32],
        by_positions: &mut [f64],
        by_parameters: &mut [f64],
    ) {
        let Some(mask) = self.mask else { return };
        let (tokens, axes) = self.positions.dim();
        let parameters = by_waves.chunks_exact(2 * TILE).zip(by_parameters.chunks_exact_mut(axes + 2));
        dispatch!(isa, simd => {
            for ((frequency, weight, phase), (by_waves, by_wave)) in mask.waves(self.head).zip(parameters) {
                let (weight, phase) = self.for_side(weight, phase);
                let turns = turns(simd, phase / TAU, frequency.iter().copied().zip(relative.iter()));
                let (mut by_angle, mut by_weight) = ([0.0; TILE], [0.0; TILE]);
                for at in (0..TILE).step_by(LANES) {
                    let (sin, cos) = sin_cos_turns(turns[at / LANES]);
                    let (by_cos, by_sin) = (load(simd, &by_waves[at..]), load(simd, &by_waves[TILE + at..]));
                    store((by_sin * cos - by_cos * sin) * weight, &mut by_angle[at..]);
                    store(by_cos * cos + by_sin * sin, &mut by_weight[at..]);
                }
                let by_angle = by_angle[..tokens].iter().map(|&x| f64::from(x));
                for (axis, relative) in relative.iter().enumerate() {
                    by_wave[axis] += TAU * by_angle.clone().zip(relative).map(|(a, b)| a * b).sum::<f64>();
                    for (by_position, by_angle) in by_positions.chunks_exact_mut(axes).zip(by_angle.clone()) {
                        by_position[axis] += TAU * frequency[axis] * by_angle;
                    }
                }
                if self.side == Side::Queries {
                    by_wave[axes] += by_weight[..tokens].iter().map(|&x| f64::from(x)).sum::<f64>();
                    by_wave[axes + 1] += by_angle.sum::<f64>();
                }
            }
        });
    }
}
