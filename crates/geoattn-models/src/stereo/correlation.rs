//! The cost volume: each token of the first view against the second view's features at each candidate.

use std::sync::Arc;

use burn::tensor::Tensor;
use geoattn_burn::bridge::{Values, apply, input};
use geoattn_tasks::Result;
use geoattn_tasks::numbers::{ends, middles};
use geoattn_tasks::stereo::{STRIDE, Stereogram};
use glam::{DVec2, Vec4};
use rayon::prelude::*;

/// The interpolation of one window's second view at each candidate. That view's tokens follow the first's.
struct Taps {
    /// The numbers of tokens in the two views.
    counts: [usize; 2],
    /// The entry of the volume, the second view's token, and its weight in the interpolation.
    taps: Vec<(u32, u32, f32)>,
}

impl Taps {
    fn new(window: &Stereogram, candidates: usize) -> Self {
        let ([columns, rows], [across, down]) = (window.grid(0), window.grid(1));
        let (mut taps, last) =
            (Vec::with_capacity(2 * columns * rows * candidates), DVec2::new(across as f64, down as f64) - 1.0);
        for token in 0..columns * rows {
            let pixel = (DVec2::new((token % columns) as f64, (token / columns) as f64) + 0.5) * STRIDE as f64;
            for (s, entry) in middles(candidates).zip((token * candidates) as u32..) {
                let seen = window.sweep.at(pixel, s).map(|seen| seen / STRIDE as f64 - 0.5);
                let Some(seen) =
                    seen.filter(|seen| seen.cmpge(DVec2::splat(-0.5)).all() && seen.cmple(last + 0.5).all())
                else {
                    continue;
                };
                let seen = seen.clamp(DVec2::ZERO, last);
                let (column, row) = (seen.x as usize, seen.y as usize);
                let [right, below] = [seen.x - column as f64, seen.y - row as f64].map(|part| part as f32);
                for (step, weight) in [
                    (0, (1.0 - right) * (1.0 - below)),
                    (1, right * (1.0 - below)),
                    (across, (1.0 - right) * below),
                    (across + 1, right * below),
                ] {
                    taps.extend((weight > 1e-4).then_some((
                        entry,
                        (columns * rows + row * across + column + step) as u32,
                        weight,
                    )));
                }
            }
        }
        Self { counts: [columns * rows, across * down], taps }
    }
}

fn fours(row: &[f32]) -> impl Iterator<Item = Vec4> {
    row.as_chunks().0.iter().map(|&four| Vec4::from(four))
}

/// `[the first views' tokens, candidates]`, from `[all tokens, a multiple of 4]`. It is 0 outside the second view.
pub(super) fn correlation(features: Tensor<2>, windows: &[Stereogram], candidates: usize) -> Result<Tensor<2>> {
    let all: Arc<[Taps]> = windows.par_iter().map(|window| Taps::new(window, candidates)).collect::<Vec<_>>().into();
    let starts = |of: fn(&Taps) -> usize| Vec::from_iter([0].into_iter().chain(ends(all.iter().map(of))));
    let (firsts, entries, width) =
        (starts(|window| window.counts[0] + window.counts[1]), starts(|window| window.counts[0]), features.dims()[1]);
    let scale = (width as f32).powf(-0.5);
    Ok(apply(vec![input("features", features)], |inputs, _| {
        let forward = |(window, first): (&Taps, &usize)| {
            let (features, mut out) = (&inputs[0].all()[first * width..], vec![0.0; window.counts[0] * candidates]);
            let row = |at: usize| fours(&features[at * width..][..width]);
            for &(entry, token, weight) in &window.taps {
                let products = row(entry as usize / candidates).zip(row(token as usize)).map(|(a, b)| a * b);
                out[entry as usize] += scale * weight * products.sum::<Vec4>().element_sum();
            }
            out
        };
        let out = all.par_iter().zip(&firsts).map(forward).collect::<Vec<_>>().concat();
        let (shape, all, firsts, entries) =
            ([out.len() / candidates, candidates], all.clone(), firsts.clone(), entries.clone());
        let pullback = move |inputs: &[Values], grad_out: &Values, _: &[bool]| {
            let backward = |(at, window): (usize, &Taps)| {
                let (features, slopes) =
                    (&inputs[0].all()[firsts[at] * width..], &grad_out.all()[entries[at] * candidates..]);
                let mut sums = vec![0.0; (window.counts[0] + window.counts[1]) * width];
                for &(entry, token, weight) in &window.taps {
                    let (pair, slope) =
                        ([entry as usize / candidates, token as usize], scale * weight * slopes[entry as usize]);
                    for (to, from) in [(pair[0], pair[1]), (pair[1], pair[0])] {
                        let each = sums[to * width..][..width].iter_mut().zip(&features[from * width..][..width]);
                        each.for_each(|(sum, feature)| *sum += slope * feature);
                    }
                }
                sums
            };
            vec![Some(Values::new(
                all.par_iter().enumerate().map(backward).collect::<Vec<_>>().concat(),
                inputs[0].shape(),
            ))]
        };
        Ok((Values::new(out, &shape), Box::new(pullback)))
    })?)
}
