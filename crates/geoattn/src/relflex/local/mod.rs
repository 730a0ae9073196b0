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

use std::ops::Range;

use ndarray::{Array2, Ix3};

use super::call::Clouds;
use super::feature_map::FeatureMap;
use super::{EPSILON, Outputs, Plan, RelFlex};
use crate::Wanted;
use crate::error::Result;
use crate::gradients::Sinks;
use crate::head_gradients::HeadGradients;
use crate::mask::Kind;
use crate::parallel::side_by_side;
use crate::sides::HeadId;
use crate::stored::{Input, Output};
use crate::tile::pieces;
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

pub(super) fn forward(
    op: &RelFlex,
    all: &Clouds,
    map: Option<&FeatureMap>,
    out: Vec<Output<Ix3>>,
) -> Result<(Vec<Saved>, Vec<Plan>)> {
    let outs = out.into_iter().map(|out| out.into_heads().into_iter().map(Some).collect()).collect();
    let done = for_each_head(op, all, map, outs, 1, |head, id, out| {
        let out = out.take().expect("each head has its own output");
        let rows = out.tokens();
        let saved = match map {
            Some(map) => attention::forward(head, map.of_head(id), all.qkv_of(id), out),
            None => fast_mult::forward(head, all.v_of(id), out),
        };
        let plan = saved.record.plan(id, rows);
        (saved, plan)
    })?;
    Ok(done.into_iter().unzip())
}

/// Writes the features' gradients, and returns each head's share of the geometry's that are `wanted`.
pub(super) fn backward<'a>(
    op: &RelFlex,
    all: &Clouds,
    map: Option<&FeatureMap>,
    saved: &[Saved],
    outputs: &Outputs<'a>,
    sinks: Vec<Sinks>,
    wanted: Wanted,
) -> Result<Vec<(HeadId, HeadGradients)>> {
    let mut groups = saved.chunks(all.group);
    let by_key_head = |(cloud, sinks): (usize, _)| {
        let saved = groups.by_ref().take(if all.has_work(cloud) { all.heads / all.group } else { 0 });
        let [mut q, mut k, mut v] = Sinks::map(sinks, |sink| sink.into_iter().flat_map(Output::into_heads));
        saved.map(|saved| (saved, Vec::from_iter(q.by_ref().take(all.group)).into_iter(), k.next(), v.next())).collect()
    };
    let jobs = sinks.into_iter().enumerate().map(by_key_head).collect();
    for_each_head(op, all, map, jobs, 2, |head, id, (saved, to_q, to_k, to_v)| {
        let (of, member) = (|x: &[Input<'a, Ix3>]| x[id.cloud].head(id.head), id.head % all.group);
        let (saved, out, grad_out) = (&saved[member], of(&outputs.out), of(&outputs.grad_out));
        let share = match map {
            Some(map) => {
                let (maps, grad_sums) = (map.of_head(id), outputs.grad_sums.as_deref().map(of));
                let backward = attention::Backward { head, maps, saved, out, grad_out, grad_sums, adds: member > 0 };
                backward.run(all.qkv_of(id), to_q.next(), [to_k.as_mut(), to_v.as_mut()], wanted)
            }
            None => fast_mult::backward(head, saved, all.v_of(id), grad_out, to_v.take(), wanted),
        };
        (id, share)
    })
}

/// For each cloud of attention, `[L, H]`: each row's sum of weights.
pub(super) fn row_sums(all: &Clouds, saved: &[Saved]) -> Vec<Array2<f32>> {
    by_row(all, saved, |factor| 1.0 / factor - EPSILON as f32)
}

/// For each cloud of attention, ε / (sum + ε) of each row and head.
pub(super) fn fading(all: &Clouds, saved: &[Saved]) -> Vec<Array2<f32>> {
    by_row(all, saved, |factor| factor * EPSILON as f32)
}

/// For each cloud of attention, `[L, H]`: a function of each row's 1 / (sum + ε), and zero in a cloud without keys.
fn by_row(all: &Clouds, saved: &[Saved], of_factor: impl Fn(f32) -> f32) -> Vec<Array2<f32>> {
    let mut saved = saved.iter();
    let of_cloud = |cloud: usize| {
        let mut rows = crate::simd::zeros(ndarray::Ix2(all.places.queries.range(cloud).len(), all.heads));
        for (head, saved) in saved.by_ref().take(if all.has_work(cloud) { all.heads } else { 0 }).enumerate() {
            for (&row, factor) in all.places.queries.order(cloud, head).points.iter().zip(&saved.factors) {
                rows[(row as usize, head)] = of_factor(*factor);
            }
        }
        rows
    };
    (0..all.v.len()).map(of_cloud).collect()
}

/// Runs `job` on each head of each cloud that has work, with that head's item, and returns the results in order. At
/// least `fewest` items run side by side. With fewer items than heads, consecutive heads take turns at one item.
fn for_each_head<I: Send, R: Send>(
    op: &RelFlex,
    all: &Clouds,
    map: Option<&FeatureMap>,
    items: Vec<Vec<I>>,
    fewest: usize,
    job: impl Fn(&Head, HeadId, &mut I) -> R + Sync,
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
        let heads = pieces(0..all.heads, all.heads / items.len());
        jobs.extend(heads.zip(items).map(|(heads, item)| (bytes, (cloud, heads, item))));
    }
    all.places.sort();
    let row_order = if map.is_some() { RowOrder::Sorted } else { RowOrder::Given };
    let one_job = |(cloud, heads, mut item): (usize, Range<usize>, I)| {
        let one_head = |head: usize| {
            let (id, profile) = (HeadId { cloud, head }, &profiles[head % profiles.len()]);
            Ok(job(&Head::new(op, profile, scale, all.places, id, row_order)?, id, &mut item))
        };
        heads.map(one_head).collect::<Vec<_>>()
    };
    side_by_side(jobs, fewest, one_job).into_iter().flatten().collect()
}
