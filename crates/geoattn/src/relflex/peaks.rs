//! The peaks b of [`favor`](super::favor): each feature's largest exponent among a cloud's keys, and its gradient.

use ndarray::{Array2, Ix2, Ix3};
use rayon::prelude::*;

use super::call::Clouds;
use super::feature_map::FeatureMap;
use super::{AllReduce, Outputs};
use crate::gradients::Sinks;
use crate::parallel::{accumulate, reduce_in_order};
use crate::sides::HeadId;
use crate::simd::Buffer;
use crate::stored::{Input, Output};
use crate::tile::pieces;

/// The rows whose features are held at one time.
const RUN: usize = 64;

/// The rows of one task.
const TASK: usize = 16 * RUN;

/// The peaks of one head of one cloud, with an entry for each feature and its padding.
#[derive(Clone, Debug)]
pub(super) struct Peaks {
    pub exponents: Vec<f32>,
    /// The first key that has the peak, and its share of the peak's gradient. That is 1 but among shards.
    keys: Vec<(u32, f32)>,
}

impl Peaks {
    fn none(features: usize) -> Self {
        Self { exponents: vec![f32::NEG_INFINITY; features], keys: vec![(0, 0.0); features] }
    }

    /// The peaks of each head of each cloud.
    pub fn find(map: &FeatureMap, all: &Clouds, shard: Option<AllReduce>) -> Vec<Vec<Self>> {
        let of_cloud = |k: &Input<Ix3>| {
            let of_head = |head| vec![Self::of_head(map, k.head(head)); all.group];
            (0..k.shape()[1]).into_par_iter().flat_map_iter(of_head).collect()
        };
        let mut clouds: Vec<Vec<_>> = all.k.par_iter().map(of_cloud).collect();
        for heads in &mut clouds {
            shard.inspect(|&all_reduce| Self::share(heads, all_reduce));
            let exponents = heads.iter_mut().flat_map(|peaks| &mut peaks.exponents);
            exponents.filter(|exponent| !exponent.is_finite()).for_each(|exponent| *exponent = 0.0);
        }
        clouds
    }

    fn of_head(map: &FeatureMap, k: Input<Ix2>) -> Self {
        let one_task = |task: &mut std::ops::Range<usize>| {
            let (mut peaks, mut exponents) = (Self::none(map.stride()), Buffer::new(RUN * map.stride()));
            for run in pieces(task.clone(), RUN) {
                map.key_exponents(k, run.clone(), &mut exponents[..run.len() * map.stride()]);
                for (key, row) in run.zip(exponents.chunks(map.stride())) {
                    peaks.raise(row, |_| (key as u32, 1.0));
                }
            }
            peaks
        };
        let join = |mut left: Self, right: Self| {
            left.raise(&right.exponents, |feature| right.keys[feature]);
            left
        };
        let mut tasks: Vec<_> = pieces(0..k.tokens(), TASK).collect();
        if tasks.is_empty() { Self::none(map.stride()) } else { reduce_in_order(&mut tasks, &one_task, &join) }
    }

    fn raise(&mut self, exponents: &[f32], key: impl Fn(usize) -> (u32, f32)) {
        // After the first few rows, hardly any raises a peak.
        if exponents.iter().zip(&self.exponents).fold(false, |any, (exponent, peak)| any | (exponent > peak)) {
            for (feature, (&exponent, peak)) in exponents.iter().zip(&mut self.exponents).enumerate() {
                if exponent > *peak {
                    (*peak, self.keys[feature]) = (exponent, key(feature));
                }
            }
        }
    }

    /// Raises one cloud's peaks to those of all shards. Shards can only add, so they vote on four bits at a time.
    fn share(heads: &mut [Self], all_reduce: AllReduce) {
        // A float's bits rise with it once those of the negative ones are inverted.
        let flipped = |bits: u32, is_negative: bool| if is_negative { !bits } else { bits ^ 1 << 31 };
        let mut entries: Vec<_> =
            heads.iter_mut().flat_map(|peaks| peaks.exponents.iter_mut().zip(&mut peaks.keys)).collect();
        let mut largest = vec![0; entries.len()];
        for shift in (0..32).step_by(4).rev() {
            let mut votes = vec![[0.0; 16]; entries.len()];
            for ((votes, (exponent, _)), largest) in votes.iter_mut().zip(&entries).zip(&largest) {
                let digits = flipped(exponent.to_bits(), exponent.is_sign_negative()) >> shift;
                votes[digits as usize % 16] = f32::from(digits / 16 == *largest);
            }
            let ours = votes.clone();
            all_reduce.0(votes.as_flattened_mut());
            for (at, votes) in votes.iter().enumerate() {
                let digit = votes.iter().rposition(|&count| count > 0.0).unwrap_or(0);
                largest[at] = largest[at] * 16 + digit as u32;
                if shift == 0 {
                    *entries[at].0 = f32::from_bits(flipped(largest[at], largest[at] >> 31 == 0));
                    entries[at].1.1 *= ours[at][digit] / votes[digit].max(1.0);
                }
            }
        }
    }

    /// Adds to the gradient of k what reaches it through the peaks. They move a row only as far as it has faded.
    pub fn pull_back(
        map: &FeatureMap,
        all: &Clouds,
        outputs: &Outputs,
        fading: &[Array2<f32>],
        sinks: Vec<Sinks>,
        shard: Option<AllReduce>,
    ) {
        for (cloud, [_, to_k, _]) in
            sinks.into_iter().enumerate().filter(|(_, sinks)| sinks[1].is_some() || shard.is_some())
        {
            let of_head = |head: usize| {
                let [out, grad_out] = [&outputs.out, &outputs.grad_out].map(|x| x[cloud].head(head));
                let (q, queries) = (all.q[cloud].head(head), map.of_head(HeadId { cloud, head }).queries);
                let (mut by_peaks, mut phi) = (vec![0.0; map.stride()], Buffer::new(RUN * map.stride()));
                let (width, stride) = (out.width(), out.width().max(1));
                let [mut outs, mut by_outs] = [(); 2].map(|()| vec![0.0; RUN * stride]);
                for run in pieces(0..q.tokens(), RUN) {
                    queries.load(q, run.clone(), &mut phi[..run.len() * map.stride()]);
                    out.read_rows(run.clone(), &mut outs, stride);
                    grad_out.read_rows(run.clone(), &mut by_outs, stride);
                    let rows = outs.chunks(stride).zip(by_outs.chunks(stride));
                    for ((row, phi), (out, by_out)) in run.zip(phi.chunks(map.stride())).zip(rows) {
                        let products = out[..width].iter().zip(by_out);
                        let delta: f64 = products.map(|(&out, &by_out)| f64::from(out) * f64::from(by_out)).sum();
                        by_peaks[FeatureMap::largest(phi)] -= delta as f32 * fading[cloud][(row, head)];
                    }
                }
                by_peaks
            };
            let mut by_peaks = (0..all.heads).into_par_iter().map(of_head).collect::<Vec<_>>().concat();
            shard.inspect(|all_reduce| all_reduce.0(&mut by_peaks));
            let Some(mut to_k) = to_k else { continue };
            for (head, by_peaks) in by_peaks.chunks(map.stride()).enumerate() {
                let to = to_k.part(0..to_k.tokens(), head / all.group);
                map.peaks[cloud][head].add_to_keys(map, by_peaks, all.k_of(HeadId { cloud, head }), to);
            }
        }
    }

    fn add_to_keys(&self, map: &FeatureMap, by_peaks: &[f32], k: Input<Ix2>, mut to: Output<Ix2>) {
        let root = (k.width() as f32).sqrt();
        for (feature, &(key, share)) in self.keys[..map.count].iter().enumerate().filter(|(_, key)| key.1 > 0.0) {
            let key = key as usize;
            let slopes = map.direction(feature).iter().zip(k.row(key)).map(|(w, k)| w - k / root);
            let mut sums: Vec<_> = slopes.map(|slope| slope * share * by_peaks[feature]).collect();
            accumulate(&mut sums, &to.as_input().row(key));
            to.write_rows([key], [&sums[..]]);
        }
    }
}
