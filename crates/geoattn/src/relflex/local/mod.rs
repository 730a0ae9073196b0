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
mod fast_mult;
mod grid;
mod guard;
mod head;
mod pairs;
mod pass;
mod planner;
mod polynomial;
mod profile;
mod tree;

use ndarray::{Array2, Ix2, Ix3};
use rayon::prelude::*;

use super::call::Clouds;
use super::feature_map::FeatureMap;
use super::gradients::GeometryGradients;
use super::{EPSILON, Outputs, Plan, RelFlex};
use crate::Places;
use crate::error::Result;
use crate::gradients::{Sinks, sinks_by_head};
use crate::mask::Kind;
use crate::sides::HeadId;
use crate::simd::Buffer;
use crate::stored::{Input, Output};
use attention::COPY_ROWS;
use guard::Record;
use head::{Head, RowOrder};
use pass::Matrix;
use profile::Profile;

/// Jobs run side by side until their working copies take this many bytes. That hides each one's serial steps. A larger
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

pub(super) fn forward<'a>(
    op: &RelFlex,
    all: &Clouds<'a>,
    map: Option<&FeatureMap>,
    out: Vec<Output<Ix3>>,
) -> Result<(Vec<Saved>, Vec<Plan>)> {
    let outs = out.into_iter().map(Output::into_heads).collect();
    let done = for_each_head(op, all, map, outs, 1, |head, id, out| {
        let (of, rows) = (|x: &[Input<'a, Ix3>]| x[id.cloud].head(id.head), out.tokens());
        let saved = match map {
            Some(map) => attention::forward(head, map.of_head(id), [of(&all.q), of(&all.k), of(&all.v)], out),
            None => fast_mult::forward(head, of(&all.v), out),
        };
        let plan = saved.record.plan(id, rows);
        (saved, plan)
    })?;
    Ok(done.into_iter().unzip())
}

pub(super) fn backward<'a>(
    op: &RelFlex,
    all: &Clouds<'a>,
    map: Option<&FeatureMap>,
    saved: &[Saved],
    outputs: &Outputs<'a>,
    sinks: Vec<Sinks>,
    geometry: &mut GeometryGradients,
) -> Result<()> {
    let (wanted, mut saved) = (geometry.wanted(), saved.iter());
    let by_head = |(cloud, sinks): (usize, _)| {
        let saved = saved.by_ref().take(if all.has_work(cloud) { all.heads } else { 0 });
        saved.zip(sinks_by_head(sinks, all.heads)).collect()
    };
    let jobs = sinks.into_iter().enumerate().map(by_head).collect();
    let shares = for_each_head(op, all, map, jobs, 2, |head, id, (saved, sinks)| {
        let of = |x: &[Input<'a, Ix3>]| x[id.cloud].head(id.head);
        let (out, grad_out) = (of(&outputs.out), of(&outputs.grad_out));
        let share = match (map, sinks) {
            (Some(map), sinks) => {
                let qkv = [of(&all.q), of(&all.k), of(&all.v)];
                attention::Backward { head, maps: map.of_head(id), saved, out, grad_out }.run(qkv, sinks, wanted)
            }
            (None, [.., to_u]) => fast_mult::backward(head, saved, of(&all.v), grad_out, to_u, wanted),
        };
        (id, share)
    })?;
    shares.iter().for_each(|(id, share)| geometry.add(all.places, *id, share));
    Ok(())
}

/// For each cloud of attention, ε / (sum + ε) of each row and head.
pub(super) fn fading(all: &Clouds, saved: &[Saved]) -> Vec<Array2<f32>> {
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
fn for_each_head<I: Send, R: Send>(
    op: &RelFlex,
    all: &Clouds,
    map: Option<&FeatureMap>,
    items: Vec<Vec<I>>,
    fewest: usize,
    job: impl Fn(&Head, HeadId, I) -> R + Sync,
) -> Result<Vec<R>> {
    let (shape, scale) = match &op.mask.0 {
        Kind::Local(shape, scale) => (shape, scale),
        Kind::Uniform | Kind::Spectral(_) => unreachable!("these go to the spectral engine"),
    };
    let profiles: Vec<_> = (0..shape.heads()).map(|head| Profile::new(shape, head, all.places.keys.axes())).collect();
    let (mut batches, mut bytes) = (vec![Vec::new()], 0);
    for (cloud, items) in items.into_iter().enumerate().filter(|(cloud, _)| all.has_work(*cloud)) {
        let (keys, values) = (all.v[cloud].tokens(), all.v[cloud].width());
        let job_bytes =
            (all.places.queries.range(cloud).len() + keys) * (map.map_or(0, FeatureMap::stride) + values + 16) * 4;
        for (head, item) in items.into_iter().enumerate() {
            bytes += job_bytes;
            if bytes > SIDE_BY_SIDE_BYTES && batches.last().is_some_and(|batch| batch.len() >= fewest) {
                bytes = job_bytes;
                batches.push(Vec::new());
            }
            batches.last_mut().expect("there is a batch").push((HeadId { cloud, head }, item));
        }
    }
    sort_all(all.places);
    let row_order = if map.is_some() { RowOrder::Sorted } else { RowOrder::Given };
    let one_job = |(id, item): (HeadId, I)| {
        Ok(job(&Head::new(op, &profiles[id.head % profiles.len()], scale, all.places, id, row_order)?, id, item))
    };
    let one_batch = |batch: Vec<_>| batch.into_par_iter().with_max_len(1).map(&one_job).collect::<Vec<_>>();
    crate::simd::recycling(|| batches.into_iter().flat_map(one_batch).collect())
}

/// Sorts every cloud up front. Otherwise each head that starts at once would sort its cloud for itself.
fn sort_all(places: Places) {
    for index in [places.queries, places.keys] {
        let slots = (0..index.offsets().len() * index.heads()).into_par_iter();
        slots.for_each(|slot| _ = index.order(slot / index.heads(), slot));
    }
}

/// A matrix with a row for each entry of `rows`, which `fill` writes a run at a time from those rows of `sources`.
fn copy_in(
    sources: &[Input<Ix2>],
    rows: &[u32],
    width: usize,
    stride: usize,
    fill: impl Fn(&[u32], &mut [f32]) + Sync,
) -> Matrix {
    const RUN: usize = 32;
    // Only padding is left unwritten.
    let values = if width == stride { Buffer::dirty(rows.len() * stride) } else { Buffer::new(rows.len() * stride) };
    let mut matrix = Matrix { values, width, stride };
    matrix.values.par_chunks_mut(COPY_ROWS * stride).zip(rows.par_chunks(COPY_ROWS)).for_each(|(to, rows)| {
        let next = rows.chunks(RUN).skip(1).chain([&[][..]]);
        for ((to, rows), next) in to.chunks_mut(RUN * stride).zip(rows.chunks(RUN)).zip(next) {
            sources.iter().for_each(|source| source.fetch(next));
            fill(rows, to);
        }
    });
    matrix
}

/// Fills each row of `to` from the row of `from` that `source` names.
fn copy_out(from: &Matrix, source: impl Fn(usize) -> u32 + Sync, to: Output<Ix2>) {
    to.into_runs(COPY_ROWS).into_par_iter().enumerate().for_each(|(run, mut to)| {
        to.write((run * COPY_ROWS..run * COPY_ROWS + to.tokens()).map(|row| from.rows().row(source(row))));
    });
}
