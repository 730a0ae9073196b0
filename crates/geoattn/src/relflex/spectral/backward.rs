//! The spectral engine's backward pass: one sweep over the queries, then one over the keys.

use std::ops::Range;

use ndarray::{ArrayView3, ArrayViewMut3, Axis, s};

use super::{Job, Saved, Side, TILE, Tile, for_each_cloud, task_length, tasks};
use crate::Wanted;
use crate::gradients::Sinks;
use crate::parallel::{accumulate, reduce_in_order};
use crate::relflex::call::Clouds;
use crate::relflex::feature_map::FeatureMap;
use crate::relflex::gradients::{GeometryGradients, HeadGradients};
use crate::relflex::{EPSILON, Outputs, RelFlex};
use crate::simd::Buffer;
use crate::tensor::{self, Element, read_rows, write_rows};

pub(in crate::relflex) fn backward<T: Element>(
    op: &RelFlex,
    all: &Clouds<T>,
    map: Option<&FeatureMap>,
    saved: &[Saved],
    outputs: &Outputs<T>,
    sinks: Vec<Sinks<T>>,
    geometry: &mut GeometryGradients,
) {
    let wanted = geometry.wanted();
    let one_cloud = |(cloud, sinks)| {
        let job = Job::new(op, all, map, cloud)?;
        let (out, grad_out) = (outputs.out[cloud].view(), outputs.grad_out[cloud].view());
        Some(Backward { job, saved: &saved[cloud], out, grad_out, wanted }.run(sinks))
    };
    let shares = for_each_cloud(op, sinks, one_cloud);
    for (cloud, heads) in shares.iter().enumerate() {
        for (head, share) in heads.iter().flatten().enumerate() {
            geometry.add(all.places, cloud, head, share);
        }
    }
}

struct Backward<'a, T> {
    job: Job<'a, T>,
    saved: &'a Saved,
    out: ArrayView3<'a, T>,
    grad_out: ArrayView3<'a, T>,
    /// Of the geometry's gradients.
    wanted: Wanted,
}

/// What a run of tokens adds up to.
struct Partial {
    states: Buffer,
    /// For each head, the gradients of these tokens' positions and of the mask.
    heads: Vec<(Vec<f64>, Vec<f64>)>,
}

/// A task's tokens, and its rows of up to two gradients.
type Task<'a, T> = (Range<usize>, [Option<ArrayViewMut3<'a, T>>; 2]);

impl Partial {
    fn join(mut self, next: Self) -> Self {
        accumulate(&mut self.states, &next.states);
        for ((positions, mask), next) in self.heads.iter_mut().zip(next.heads) {
            positions.extend(next.0);
            accumulate(mask, &next.1);
        }
        self
    }
}

impl<T: Element> Backward<'_, T> {
    fn run(&self, [mut q, mut k, mut v]: Sinks<T>) -> Vec<HeadGradients> {
        let geometry = self.wanted != Wanted::NONE;
        let keys_read = geometry || k.is_some() || v.is_some() || self.job.op.shard.is_some();
        let summed;
        let states = match &self.saved.state {
            Some(states) => states,
            None => {
                summed = if geometry || self.job.map.is_some() { self.job.sum_keys() } else { Buffer::default() };
                &summed
            }
        };
        let mut queries = sweep(self.out.dim().0, [q.as_mut(), None], |task| self.queries(task, states, keys_read));
        if !keys_read {
            return Vec::new();
        }
        self.job.share(&mut queries.states);
        let length = self.job.all.v[self.job.cloud].dim().0;
        let keys = sweep(length, [k.as_mut(), v.as_mut()], |task| self.keys(task, &queries.states));
        let both = queries.heads.into_iter().zip(keys.heads);
        both.map(|((queries, mut mask), (keys, other))| {
            accumulate(&mut mask, &other);
            HeadGradients { positions: [queries, keys], mask }
        })
        .collect()
    }

    fn partial(&self, tokens: usize, states: Buffer) -> Partial {
        let (all, axes) = (self.job.all, self.job.all.places.keys.axes());
        let heads = if self.wanted == Wanted::NONE { 0 } else { all.heads };
        let positions = vec![0.0; if self.wanted.has(Wanted::POSITIONS) { tokens * axes } else { 0 }];
        Partial { states, heads: vec![(positions, vec![0.0; self.job.op.mask.parameter_count(axes)]); heads] }
    }

    /// `tokens` start at `first` within the task that `partial` belongs to.
    fn pull_back_waves(
        &self,
        tile: &mut Tile,
        at: (Side, usize, &Range<usize>),
        first: usize,
        state: &[f32],
        partial: &mut Partial,
    ) {
        let (side, head, tokens) = at;
        if let Some((positions, mask)) = partial.heads.get_mut(head) {
            let positions = positions.get_mut(first * self.job.all.places.keys.axes()..).unwrap_or_default();
            tile.pull_back_waves(&self.job.waves(side, head, tokens), state, positions, mask);
        }
    }

    fn queries(&self, (task, [q, _]): &mut Task<T>, states: &[f32], keys_read: bool) -> Partial {
        let (job, shape) = (&self.job, self.job.shape);
        let mut partial = self.partial(task.len(), if keys_read { job.empty_states() } else { Buffer::default() });
        let mut out = Buffer::new(TILE * shape.y_stride);
        let inputs = [job.all.q.get(job.cloud).copied(), Some(self.grad_out), job.map.and(Some(self.out))];
        job.for_each_tile(task, &inputs, |tile, head, tokens| {
            let (state, first) = (states.get(job.state_of(head)).unwrap_or_default(), tokens.start - task.start);
            let grad_out = tensor::head(self.grad_out, head);
            q.iter().for_each(|q| tile.ahead.push_rows(q.slice(s![first..first + tokens.len(), head, ..])));
            job.load_queries(tile, head, &tokens);
            if let Some(map) = job.map {
                read_rows(grad_out, tokens.clone(), tile.y_mut(), shape.y_stride);
                read_rows(tensor::head(self.out, head), tokens.clone(), &mut out, shape.y_stride);
                let by_unmasked = self.undo_division(tile, (head, &tokens), &out, state, &mut partial);
                if keys_read {
                    tile.add_to_total(&by_unmasked, &mut partial.states[job.state_of(head)]);
                }
                if let Some(q) = q {
                    tile.read(state, [true, false]);
                    tile.add_total(&by_unmasked, state);
                    let (phi, by_phi) = tile.x_and_gradient();
                    let to = q.slice_mut(s![first..first + tokens.len(), head, ..]);
                    let x = tensor::head(job.all.q[job.cloud], head);
                    map.of_head(job.cloud, head)[0]
                        .pull_back((x, tokens.clone()), phi, by_phi, |rows| write_rows(rows, to));
                }
            } else {
                read_rows(grad_out, tokens.clone(), tile.x_mut(), shape.x_stride);
            }
            if keys_read {
                tile.add_to(&mut partial.states[job.state_of(head)]);
            }
            self.pull_back_waves(tile, (Side::Queries, head, &tokens), first, state, &mut partial);
        });
        partial
    }

    /// Takes the tile's y back through the division, and returns the gradient of the unmasked row sums.
    fn undo_division(
        &self,
        tile: &mut Tile,
        (head, tokens): (usize, &Range<usize>),
        out: &[f32],
        state: &[f32],
        partial: &mut Partial,
    ) -> [f32; TILE] {
        let mut sums = [0.0; TILE];
        for (sum, token) in sums.iter_mut().zip(tokens.clone()) {
            *sum = self.saved.sums[token * self.job.all.heads + head];
        }
        let Some((spectral, guard)) = self.job.spectral.zip(self.job.guard(head)) else {
            return tile.undo_division(state, out, &sums, None);
        };
        let unmasked = tile.unmasked_sums(state);
        let by_floors = tile.undo_division(state, out, &sums, Some(&unmasked.map(|sum| guard * sum + EPSILON as f32)));
        if let Some((_, mask)) = partial.heads.get_mut(head) {
            spectral.pull_back_guard(head, by_floors.iter().zip(unmasked).map(|(a, b)| f64::from(a * b)).sum(), mask);
        }
        by_floors.map(|by_floor| by_floor * guard)
    }

    fn keys(&self, (task, [k, v]): &mut Task<T>, states: &[f32]) -> Partial {
        let job = &self.job;
        let mut partial = self.partial(task.len(), Buffer::default());
        job.for_each_tile(task, &job.key_inputs(), |tile, head, tokens| {
            let (state, first) = (&states[job.state_of(head)], tokens.start - task.start);
            let rows = s![first..first + tokens.len(), head, ..];
            [&*k, &*v].into_iter().flatten().for_each(|sink| tile.ahead.push_rows(sink.slice(rows)));
            job.load_keys(tile, head, &tokens);
            self.pull_back_waves(tile, (Side::Keys, head, &tokens), first, state, &mut partial);
            let Some(map) = job.map else {
                return v.iter_mut().for_each(|v| write_rows(tile.mix(state), v.slice_mut(rows)));
            };
            tile.read(state, [k.is_some(), v.is_some()]);
            if let Some(k) = k {
                tile.add_total(&[1.0; TILE], state);
                let ((phi, by_phi), x) = (tile.x_and_gradient(), tensor::head(job.all.k[job.cloud], head));
                map.of_head(job.cloud, head)[1]
                    .pull_back((x, tokens.clone()), phi, by_phi, |by_k| write_rows(by_k, k.slice_mut(rows)));
            }
            v.iter_mut().for_each(|v| write_rows(tile.values(), v.slice_mut(rows)));
        });
        partial
    }
}

fn sweep<T: Send>(
    tokens: usize,
    sinks: [Option<&mut ArrayViewMut3<T>>; 2],
    one_task: impl Fn(&mut Task<T>) -> Partial + Sync,
) -> Partial {
    let mut parts = sinks.map(|sink| sink.map(|sink| sink.axis_chunks_iter_mut(Axis(0), task_length(tokens))));
    let mut all: Vec<_> =
        tasks(tokens).map(|task| (task, parts.each_mut().map(|parts| parts.as_mut()?.next()))).collect();
    reduce_in_order(&mut all, &one_task, &Partial::join)
}
