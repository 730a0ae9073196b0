//! The spectral engine: direct sums over the mask's waves.
//!
//! ```text
//! f(rᵢ − rⱼ) = Σₛ cₛ [cos αᵢₛ cos βⱼₛ + sin αᵢₛ sin βⱼₛ]        αᵢₛ = 2π ξₛ·rᵢ + θₛ,  βⱼₛ = 2π ξₛ·rⱼ
//! ```
//!
//! So the keys are summed into a state, Σⱼ [vⱼ, 1] ⊗ waves(rⱼ) ⊗ φ(kⱼ), and the queries read it. The backward pass
//! sums the queries into a second state, which the keys read. The Performer has a single constant wave.

mod backward;
mod shape;
mod sparse;
mod tile;
mod waves;

use std::ops::Range;

use ndarray::{Array2, Ix3, s};
use rayon::prelude::*;

use super::call::Clouds;
use super::feature_map::FeatureMap;
use super::{EPSILON, Engine, Plan, RelFlex};
use crate::mask::Spectral;
use crate::parallel::{accumulate, reduce_in_order};
use crate::sides::HeadId;
use crate::simd::{Buffer, zeroed};
use crate::stored::{Input, Output};
use crate::tile::pieces;
pub(super) use backward::backward;
use shape::Shape;
use tile::{TILE, Tile};
use waves::{Side, Waves};

/// What the backward pass needs of one cloud.
#[derive(Clone, Debug, Default)]
pub(super) struct Saved {
    /// The row sums, `[L, H]`.
    sums: Vec<f32>,
    /// The floors τ, `[L, H]`, under a signed mask.
    floors: Vec<f32>,
    /// The keys' state, unless it is larger than the keys themselves and can be summed again from them.
    state: Option<Buffer>,
}

/// One cloud, with all of its heads.
struct Job<'a> {
    op: &'a RelFlex<'a>,
    all: &'a Clouds<'a>,
    cloud: usize,
    map: Option<&'a FeatureMap>,
    spectral: Option<&'a Spectral>,
    shape: Shape,
    /// The point that each head's angles are taken from, `[H, n]`.
    origin: Array2<f64>,
}

pub(super) fn forward(
    op: &RelFlex,
    all: &Clouds,
    map: Option<&FeatureMap>,
    out: Vec<Output<Ix3>>,
) -> (Vec<Saved>, Vec<Plan>) {
    let one_cloud = |(cloud, out)| Job::new(op, all, map, cloud).map(|job| job.forward(out)).unwrap_or_default();
    let plans = (0..out.len()).filter(|&cloud| all.has_work(cloud)).flat_map(|cloud| {
        let rows = all.places.queries.range(cloud).len();
        (0..all.heads).map(move |head| Plan {
            cloud,
            head,
            engine: Engine::Spectral,
            rows,
            grid: None,
            rescued: 0,
            rescued_by: Engine::Pairs,
        })
    });
    (for_each_cloud(op, out, one_cloud), plans.collect())
}

/// For each cloud of attention, `[L, H]`: the derivative of the logarithm of each row's output by that of a factor on
/// its weights.
pub(super) fn fading(all: &Clouds, saved: &[Saved]) -> Vec<Array2<f32>> {
    let of_cloud = |(cloud, Saved { sums, floors, .. }): (usize, &Saved)| {
        let mut fading = crate::simd::zeros(ndarray::Ix2(all.places.queries.range(cloud).len(), all.heads));
        for (at, (to, &sum)) in fading.iter_mut().zip(sums).enumerate() {
            *to = match floors.get(at) {
                None => EPSILON as f32 * factor(sum, None),
                Some(&floor) if sum != 0.0 && sum.abs() < floor => 2.0 * EPSILON as f32 / floor,
                Some(_) => 0.0,
            };
        }
        fading
    };
    saved.iter().enumerate().map(of_cloud).collect()
}

/// For each cloud of attention, `[L, H]`: each row's sum of weights.
pub(super) fn row_sums(all: &Clouds, saved: &[Saved]) -> Vec<Array2<f32>> {
    let of_cloud = |(cloud, saved): (usize, &Saved)| {
        let mut sums = crate::simd::zeros(ndarray::Ix2(all.places.queries.range(cloud).len(), all.heads));
        sums.iter_mut().zip(&saved.sums).for_each(|(to, sum)| *to = *sum);
        sums
    };
    saved.iter().enumerate().map(of_cloud).collect()
}

/// Runs `work` on each cloud: in parallel, or in order among shards, which must meet their clouds in the same order.
fn for_each_cloud<I: Send, R: Send>(
    op: &RelFlex,
    items: Vec<I>,
    work: impl Fn((usize, I)) -> R + Send + Sync,
) -> Vec<R> {
    match op.shard {
        Some(_) => items.into_iter().enumerate().map(work).collect(),
        None => items.into_par_iter().enumerate().map(work).collect(),
    }
}

/// The tokens that one task takes. It grows with the cloud to spread the cost of a task's own state.
fn task_length(tokens: usize) -> usize {
    (tokens / 32).next_multiple_of(256).clamp(256, 4096)
}

/// The tokens of each task. There is at least one, so that an empty shard has a state too.
fn tasks(tokens: usize) -> impl Iterator<Item = Range<usize>> {
    pieces(0..tokens, task_length(tokens)).chain((tokens == 0).then_some(0..0))
}

/// The output's factor on a row's numerator, given the row's sum and, under a signed mask, its floor τ.
fn factor(sum: f32, floor: Option<f32>) -> f32 {
    match floor {
        None => 1.0 / (sum + EPSILON as f32),
        Some(floor) if sum.abs() >= floor => 1.0 / sum,
        Some(floor) => sum / floor / floor,
    }
}

impl<'a> Job<'a> {
    fn new(op: &'a RelFlex<'a>, all: &'a Clouds<'a>, map: Option<&'a FeatureMap>, cloud: usize) -> Option<Self> {
        let spectral = op.mask.spectral();
        let waves = spectral.map_or(1, |spectral| 2 * spectral.count());
        let shape = Shape::new(waves, map, all.v[cloud].width());
        let origin = match op.shard {
            Some(_) => Array2::zeros((all.heads, all.places.keys.axes())),
            None if !all.has_work(cloud) => return None,
            None => Array2::from_shape_fn((all.heads, all.places.keys.axes()), |(head, axis)| {
                all.places.keys.cloud(cloud, head)[(0, axis)]
            }),
        };
        Some(Self { op, all, cloud, map, spectral, shape, origin })
    }

    /// A task's tiles. Heads take turns every 256 tokens, which keeps both those tokens and one state in the cache.
    fn tiles(&self, task: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let heads = self.all.heads;
        let by_head = move |run: Range<usize>| (0..heads).map(move |head| (head, run.clone()));
        pieces(task, 256).flat_map(by_head).flat_map(|(head, run)| pieces(run, TILE).map(move |tokens| (head, tokens)))
    }

    /// Calls `work` with each of a task's tiles, while `tile` looks ahead to the next one's rows of `inputs`.
    fn for_each_tile(
        &self,
        task: &Range<usize>,
        inputs: &[Option<Input<Ix3>>],
        mut work: impl FnMut(&mut Tile, usize, Range<usize>),
    ) {
        let (mut tile, mut tiles) = (Tile::new(self.op.isa, self.shape), self.tiles(task.clone()).peekable());
        while let Some((head, tokens)) = tiles.next() {
            tile.ahead.clear();
            for ((head, tokens), input) in
                tiles.peek().into_iter().flat_map(|next| std::iter::repeat(next).zip(inputs.iter().flatten()))
            {
                // The keys' inputs may have a head for each group of the queries'.
                input.head(head * input.shape()[1] / self.all.heads).rows(tokens.clone()).look_ahead(&mut tile.ahead);
            }
            work(&mut tile, head, tokens);
        }
    }

    /// The cloud's k, if there is one, and its v.
    fn key_inputs(&self) -> [Option<Input<'a, Ix3>>; 2] {
        [&self.all.k, &self.all.v].map(|clouds| clouds.get(self.cloud).copied())
    }

    fn waves(&self, side: Side, head: usize, tokens: &Range<usize>) -> Waves<'_> {
        let index = if side == Side::Keys { self.all.places.keys } else { self.all.places.queries };
        let (positions, origin) =
            (index.cloud(self.cloud, head).slice_move(s![tokens.clone(), ..]), self.origin.row(head));
        Waves { mask: self.spectral, head, side, positions, origin }
    }

    fn load_queries(&self, tile: &mut Tile, head: usize, tokens: &Range<usize>) {
        tile.place(&self.waves(Side::Queries, head, tokens));
        if let Some(map) = self.map {
            map.of_head(self.id(head)).queries.load(self.all.q[self.cloud].head(head), tokens.clone(), tile.x_mut());
        }
    }

    fn load_keys(&self, tile: &mut Tile, head: usize, tokens: &Range<usize>) {
        tile.place(&self.waves(Side::Keys, head, tokens));
        let v = self.all.v_of(self.id(head));
        let Some(map) = self.map else { return v.read_rows(tokens.clone(), tile.x_mut(), self.shape.x_stride) };
        map.of_head(self.id(head)).keys.load(self.all.k_of(self.id(head)), tokens.clone(), tile.x_mut());
        v.read_rows(tokens.clone(), tile.y_mut(), self.shape.y_stride);
        tile.y_mut().chunks_mut(self.shape.y_stride).for_each(|y| y[self.shape.values()] = 1.0);
    }

    fn id(&self, head: usize) -> HeadId {
        HeadId { cloud: self.cloud, head }
    }

    fn floor_factor(&self, head: usize) -> Option<f32> {
        self.spectral.map(|spectral| spectral.floor_factor(head) as f32)
    }

    fn empty_states(&self) -> Buffer {
        Buffer::new(self.all.heads * self.shape.state_length())
    }

    fn state_of(&self, head: usize) -> Range<usize> {
        head * self.shape.state_length()..(head + 1) * self.shape.state_length()
    }

    fn sum_keys(&self) -> Buffer {
        let one_task = |task: &mut Range<usize>| {
            let mut states = self.empty_states();
            self.for_each_tile(task, &self.key_inputs(), |tile, head, tokens| {
                self.load_keys(tile, head, &tokens);
                let state = &mut states[self.state_of(head)];
                tile.add_to(state);
                if self.map.is_some() {
                    tile.add_to_total(&[1.0; TILE], state);
                }
            });
            states
        };
        let combine = |mut left: Buffer, right: Buffer| {
            accumulate(&mut left, &right);
            left
        };
        let mut states =
            reduce_in_order(&mut tasks(self.all.v[self.cloud].tokens()).collect::<Vec<_>>(), &one_task, &combine);
        self.share(&mut states);
        states
    }

    fn share(&self, states: &mut [f32]) {
        self.op.shard.iter().for_each(|all_reduce| all_reduce.0(states));
    }

    fn forward(&self, out: Output<Ix3>) -> Saved {
        let (states, length, heads) = (self.sum_keys(), out.tokens(), self.all.heads);
        let [mut sums, mut floors] = [true, self.spectral.is_some()]
            .map(|is_needed| zeroed(if is_needed && self.map.is_some() { length * heads } else { 0 }));
        let parts = out.into_runs(task_length(length));
        let mut rows = [&mut sums, &mut floors].map(|all| all.chunks_mut(task_length(length) * heads.max(1)));
        let rows = std::iter::repeat_with(|| rows.each_mut().map(|rows| rows.next().unwrap_or_default()));
        let parts: Vec<_> = tasks(length).zip(parts).zip(rows).collect();
        parts.into_par_iter().for_each(|((task, mut out), mut rows)| {
            self.for_each_tile(&task, &[self.all.q.get(self.cloud).copied()], |tile, head, tokens| {
                self.load_queries(tile, head, &tokens);
                let (state, first) = (&states[self.state_of(head)], tokens.start - task.start);
                let mut out = out.part(first..first + tokens.len(), head);
                if self.map.is_none() {
                    return out.write(tile.mix(state));
                }
                out.as_input().look_ahead(&mut tile.ahead);
                for (to, found) in rows.iter_mut().zip(&tile.attend(state, self.floor_factor(head))) {
                    let to = to.iter_mut().skip(first * heads + head).step_by(heads);
                    to.zip(&found[..tokens.len()]).for_each(|(to, found)| *to = *found);
                }
                out.write(tile.values());
            });
        });
        let is_kept = self.op.shard.is_some() || states.len() <= self.all.v[self.cloud].shape().iter().product();
        Saved { sums, floors, state: is_kept.then_some(states) }
    }
}
