//! From each token's scores for the candidates to each pixel's s, and the loss on both.

use geoattn_tasks::stereo::{STRIDE, Stereogram};
use geoattn_tasks::vision::patches;
use ndarray::Array2;

use crate::vision::{Rows, softmax};

/// A token's scores for how much each of its pixels takes from each of the nine tokens around it.
pub(super) const BLEND: usize = STRIDE * STRIDE * 9;

/// What an error of one candidate costs, beside the cross entropy.
const ERROR_WEIGHT: f32 = 0.5;

/// The network's outputs for one window, as distributions over the candidates and over each pixel's tokens.
pub(super) struct Readout<'a> {
    window: &'a Stereogram,
    candidates: usize,
    /// Each token's probability for each candidate.
    probabilities: Vec<f32>,
    /// Each pixel's share of each of the nine tokens around it.
    blends: Vec<f32>,
    /// Each token's expected candidate.
    means: Vec<f32>,
    around: Rows,
}

/// A window's loss, and its slopes by the two kinds of logits.
pub(super) struct Loss {
    pub sum: f64,
    pub by_score: Vec<f32>,
    pub by_blend: Vec<f32>,
}

impl<'a> Readout<'a> {
    pub fn new(window: &'a Stereogram, scores: &[f32], blends: &[f32]) -> Self {
        let (mut probabilities, mut blends) = (scores.to_vec(), blends.to_vec());
        let candidates = scores.len() / (blends.len() / BLEND);
        probabilities.chunks_exact_mut(candidates).for_each(softmax);
        blends.chunks_exact_mut(9).for_each(softmax);
        let mean = |row: &[f32]| row.iter().zip(0..).map(|(share, at)| share * (at as f32 + 0.5)).sum();
        let means = probabilities.chunks_exact(candidates).map(mean).collect();
        Self { window, candidates, probabilities, blends, means, around: Rows::neighbours([window.grid(0)]) }
    }

    /// Each pixel's token and its eight neighbours, its row and column, its shares of them, and the blend of their means.
    fn pixels(&self) -> impl Iterator<Item = (&[usize], (usize, usize), &[f32], f32)> {
        let tokens = patches(self.window.size(0), STRIDE).zip(self.around.all().chunks_exact(9));
        let pixels = tokens.flat_map(|(pixels, around)| pixels.map(move |[column, row]| (around, (row, column))));
        pixels.zip(self.blends.chunks_exact(9)).map(|((around, place), shares)| {
            (around, place, shares, around.iter().zip(shares).map(|(&token, share)| share * self.means[token]).sum())
        })
    }

    pub fn shares(&self) -> Array2<f32> {
        let mut all = Array2::zeros(self.window.truth.dim());
        self.pixels().for_each(|(_, place, _, found)| all[place] = found / self.candidates as f32);
        all
    }

    /// The loss, summed over the pixels with this `weight` for each.
    pub fn loss(&self, weight: f32) -> Loss {
        let (count, mut loss) = (self.candidates, 0.0);
        let (mut targets, mut blends) = (vec![0.0; self.probabilities.len()], vec![0.0; self.blends.len()]);
        let mut by_mean = vec![0.0; self.means.len()];
        for ((around, place, shares, found), slopes) in self.pixels().zip(blends.chunks_exact_mut(9)) {
            let truth = self.window.truth[place] * count as f32;
            if truth.is_nan() {
                continue;
            }
            loss += f64::from(ERROR_WEIGHT * weight * (found - truth).abs());
            let slope = ERROR_WEIGHT * weight * (found - truth).signum();
            for ((&token, share), by_blend) in around.iter().zip(shares).zip(slopes) {
                by_mean[token] += slope * share;
                *by_blend = slope * share * (self.means[token] - found);
            }
            // The two candidates on either side of the truth share it.
            let between = (truth - 0.5).clamp(0.0, count as f32 - 1.001);
            let nearest = &mut targets[around[4] * count + between as usize..];
            nearest[0] += weight * (1.0 - between.fract());
            nearest[1] += weight * between.fract();
        }
        for (token, (targets, shares)) in
            targets.chunks_exact_mut(count).zip(self.probabilities.chunks_exact(count)).enumerate()
        {
            let total: f32 = targets.iter().sum();
            for ((target, share), at) in targets.iter_mut().zip(shares).zip(0..) {
                loss -= if *target > 0.0 { f64::from(*target * share.ln()) } else { 0.0 };
                *target = total * share - *target + by_mean[token] * share * (at as f32 + 0.5 - self.means[token]);
            }
        }
        Loss { sum: loss, by_score: targets, by_blend: blends }
    }
}
