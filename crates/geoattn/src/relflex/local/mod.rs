//! Masks that fall off with distance, applied to a tolerance by the pairs and grid engines.
//!
//! Each head of each cloud is a job of its own:
//!
//! 1. [`head`] scales the sorted positions and builds a [`tree`](crate::tree) of boxes over them.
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

use ndarray::{Array2, Ix3};

use super::call::Clouds;
use super::feature_map::FeatureMap;
use super::{EPSILON, Outputs, Plan, RelFlex};
use crate::error::Result;
use crate::gradients::{Sinks, sinks_by_head};
use crate::head_gradients::GeometryGradients;
use crate::mask::Kind;
use crate::parallel::side_by_side;
use crate::sides::HeadId;
use crate::stored::{Input, Output};
use guard::Record;
use head::{Head, RowOrder};
use profile::Profile;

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
    let mut jobs = Vec::new();
    for (cloud, items) in items.into_iter().enumerate().filter(|(cloud, _)| all.has_work(*cloud)) {
        let (keys, values) = (all.v[cloud].tokens(), all.v[cloud].width());
        let bytes =
            (all.places.queries.range(cloud).len() + keys) * (map.map_or(0, FeatureMap::stride) + values + 16) * 4;
        jobs.extend(items.into_iter().enumerate().map(|(head, item)| (bytes, (HeadId { cloud, head }, item))));
    }
    all.places.sort();
    let row_order = if map.is_some() { RowOrder::Sorted } else { RowOrder::Given };
    let one_job = |(id, item): (HeadId, I)| {
        Ok(job(&Head::new(op, &profiles[id.head % profiles.len()], scale, all.places, id, row_order)?, id, item))
    };
    side_by_side(jobs, fewest, one_job).into_iter().collect()
}
