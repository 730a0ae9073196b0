//! Masks that fall off with distance, applied to a tolerance by the pairs and grid engines.
//!
//! Each head of each cloud is a job of its own:
//!
//! 1. [`head`] scales the sorted positions and builds a [`tree`] of boxes over them.
//! 2. [`planner`] gives each region to [`pairs`] or to a [`grid`]. Both compute the sum that [`pass`] defines.
//! 3. [`guard`] runs it, rescues the rows that are too small to trust, and checks a sample.
//! 4. [`backward`] repeats the same schedule from both sides.

mod attention;
mod backward;
mod census;
mod costs;
mod fast_mult;
mod grid;
mod guard;
mod head;
mod lookup;
mod pairs;
mod pass;
mod planner;
mod polynomial;
mod profile;
mod tree;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, ArrayViewMut3, Axis};
use rayon::prelude::*;

use super::call::Clouds;
use super::feature_map::FeatureMap;
use super::gradients::GeometryGradients;
use super::{EPSILON, Outputs, Plan, RelFlex};
use crate::Places;
use crate::error::Result;
use crate::gradients::Sinks;
use crate::mask::Kind;
use crate::simd::fetch_rows;
use crate::tensor::{self, Element, write_rows};
use attention::COPY;
use guard::Record;
use head::{Head, RowOrder};
use pass::Matrix;
use profile::Profile;

/// Jobs run side by side until their working copies take this much. That hides each one's serial steps. A larger
/// job runs alone in the forward pass, where it sets the peak, and with one other in the backward pass, where the
/// gradients do.
const SIDE_BY_SIDE_BYTES: usize = 192 << 20;

/// What the backward pass needs of one job.
#[derive(Clone, Debug)]
pub(super) struct Saved {
    record: Record,
    /// 1 / (sum + ε) for each query, in sorted order.
    factors: Vec<f32>,
}

pub(super) fn forward<T: Element>(
    op: &RelFlex,
    all: &Clouds<T>,
    map: Option<&FeatureMap>,
    out: Vec<ArrayViewMut3<T>>,
) -> Result<(Vec<Saved>, Vec<Plan>)> {
    let outs = out.into_iter().map(|out| out.into_axis_iter_mut(Axis(1)).collect()).collect();
    let done = for_each_head(op, all, map, (outs, 1), |head, (cloud, index), out| {
        let (of, rows) = (|x| tensor::head(x, index), out.nrows());
        let saved = match map {
            Some(map) => {
                attention::forward(head, map.of_head(cloud, index), [&all.q, &all.k, &all.v].map(|x| of(x[cloud])), out)
            }
            None => fast_mult::forward(head, of(all.v[cloud]), out),
        };
        let plan = saved.record.plan(cloud, index, rows);
        (saved, plan)
    })?;
    Ok(done.into_iter().unzip())
}

pub(super) fn backward<T: Element>(
    op: &RelFlex,
    all: &Clouds<T>,
    map: Option<&FeatureMap>,
    saved: &[Saved],
    outputs: &Outputs<T>,
    sinks: Vec<Sinks<T>>,
    geometry: &mut GeometryGradients,
) -> Result<()> {
    let (wanted, mut saved) = (geometry.wanted(), saved.iter());
    let by_head = |(cloud, sinks): (usize, _)| {
        let mut heads = Sinks::map(sinks, |sink| sink.map(|sink| sink.into_axis_iter_mut(Axis(1))));
        let saved = saved.by_ref().take(if all.has_work(cloud) { all.heads } else { 0 });
        saved.map(|saved| (saved, heads.each_mut().map(|heads| heads.as_mut()?.next()))).collect()
    };
    let jobs = sinks.into_iter().enumerate().map(by_head).collect();
    let shares = for_each_head(op, all, map, (jobs, 2), |head, (cloud, index), (saved, sinks)| {
        let (out, grad_out) =
            (tensor::head(outputs.out[cloud].view(), index), tensor::head(outputs.grad_out[cloud].view(), index));
        let of = |x| tensor::head(x, index);
        let share = match (map, sinks) {
            (Some(map), sinks) => {
                let qkv = [&all.q, &all.k, &all.v].map(|x| of(x[cloud]));
                attention::backward((head, map.of_head(cloud, index), saved), qkv, [out, grad_out], sinks, wanted)
            }
            (None, [.., to_u]) => fast_mult::backward((head, saved), [of(all.v[cloud]).view(), grad_out], to_u, wanted),
        };
        (cloud, index, share)
    })?;
    shares.iter().for_each(|(cloud, head, share)| geometry.add(all.places, *cloud, *head, share));
    Ok(())
}

/// For each cloud of attention, ε / (sum + ε) of each row and head.
pub(super) fn fading<T>(all: &Clouds<T>, saved: &[Saved]) -> Vec<Array2<f32>> {
    let mut saved = saved.iter();
    let of_cloud = |cloud: usize| {
        let mut fading = crate::simd::zeros(ndarray::Ix2(all.places.queries.range(cloud).len(), all.heads));
        for (head, saved) in saved.by_ref().take(if all.has_work(cloud) { all.heads } else { 0 }).enumerate() {
            for (&row, factor) in all.places.queries.order(cloud, head).points.iter().zip(&saved.factors) {
                fading[(row as usize, head)] = factor * EPSILON as f32;
            }
        }
        fading
    };
    (0..all.v.len()).map(of_cloud).collect()
}

/// Runs `job` on each head of each cloud that has work, with that head's item, and returns the results in order. At
/// least `fewest` run side by side.
fn for_each_head<T: Element, I: Send, R: Send>(
    op: &RelFlex,
    all: &Clouds<T>,
    map: Option<&FeatureMap>,
    (items, fewest): (Vec<Vec<I>>, usize),
    job: impl Fn(&Head, (usize, usize), I) -> R + Sync,
) -> Result<Vec<R>> {
    let Kind::Local(shape, scale) = &op.mask.0 else { unreachable!("the caller matched the mask") };
    let profiles: Vec<_> = (0..shape.heads()).map(|head| Profile::new(shape, head, all.places.keys.axes())).collect();
    let (mut waves, mut bytes) = (vec![Vec::new()], 0);
    for (cloud, items) in items.into_iter().enumerate().filter(|(cloud, _)| all.has_work(*cloud)) {
        let (keys, _, values) = all.v[cloud].dim();
        let own =
            (all.places.queries.range(cloud).len() + keys) * (map.map_or(0, FeatureMap::stride) + values + 16) * 4;
        for (head, item) in items.into_iter().enumerate() {
            bytes += own;
            if bytes > SIDE_BY_SIDE_BYTES && waves.last().is_some_and(|wave| wave.len() >= fewest) {
                bytes = own;
                waves.push(Vec::new());
            }
            waves.last_mut().expect("there is a wave").push(((cloud, head), item));
        }
    }
    sort_all(all.places);
    let row_order = if map.is_some() { RowOrder::Sorted } else { RowOrder::Given };
    let one_job = |(at, item): ((usize, usize), I)| {
        Ok(job(&Head::new(op, (&profiles[at.1 % profiles.len()], scale), all.places, at, row_order)?, at, item))
    };
    let one_wave = |wave: Vec<_>| wave.into_par_iter().with_max_len(1).map(&one_job).collect::<Vec<_>>();
    crate::simd::recycling(|| waves.into_iter().flat_map(one_wave).collect())
}

/// Done first, or every head that starts at once would sort its cloud for itself.
fn sort_all(places: Places) {
    for index in [places.queries, places.keys] {
        let slots = (0..index.offsets().len() * index.heads()).into_par_iter();
        slots.for_each(|slot| _ = index.order(slot / index.heads(), slot));
    }
}

/// A matrix with a row for each entry of `rows`, which `fill` writes a run at a time from those rows of `sources`.
fn copy_in<T: Element>(
    (sources, rows): (&[ArrayView2<T>], &[u32]),
    [width, stride]: [usize; 2],
    fill: impl Fn(&[u32], &mut [f32]) + Sync,
) -> Matrix {
    const RUN: usize = 32;
    let mut matrix = Matrix::zeros(rows.len(), width, stride);
    matrix.values.par_chunks_mut(COPY * stride).zip(rows.par_chunks(COPY)).for_each(|(to, rows)| {
        let next = rows.chunks(RUN).skip(1).chain([&[][..]]);
        for ((to, rows), next) in to.chunks_mut(RUN * stride).zip(rows.chunks(RUN)).zip(next) {
            sources.iter().for_each(|source| fetch_rows(source, next));
            fill(rows, to);
        }
    });
    matrix
}

/// Fills each row of `to` from the row of `from` that `source` names.
fn copy_out<T: Element>(from: &Matrix, source: impl Fn(usize) -> u32 + Sync, mut to: ArrayViewMut2<T>) {
    let runs: Vec<_> = to.axis_chunks_iter_mut(Axis(0), COPY).enumerate().collect();
    runs.into_par_iter().for_each(|(run, to)| {
        write_rows((run * COPY..run * COPY + to.nrows()).map(|row| from.rows().row(source(row))), to);
    });
}
