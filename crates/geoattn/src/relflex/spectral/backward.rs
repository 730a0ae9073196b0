//! The spectral engine's backward pass: one sweep over the queries, then one over the keys.

use std::ops::Range;

use ndarray::Ix3;

use super::{Job, Saved, Side, TILE, Tile, Waves, for_each_cloud, task_length, tasks};
use crate::Wanted;
use crate::gradients::Sinks;
use crate::head_gradients::HeadGradients;
use crate::parallel::{accumulate, reduce_in_order};
use crate::relflex::call::Clouds;
use crate::relflex::feature_map::FeatureMap;
use crate::relflex::{EPSILON, Outputs, RelFlex};
use crate::sides::{HeadId, PerSide};
use crate::simd::Buffer;
use crate::stored::{Input, Output};

/// Writes the features' gradients, and returns each head's share of the geometry's that are `wanted`.
pub(in crate::relflex) fn backward(
    op: &RelFlex,
    all: &Clouds,
    map: Option<&FeatureMap>,
    saved: &[Saved],
    outputs: &Outputs,
    sinks: Vec<Sinks>,
    wanted: Wanted,
) -> Vec<(HeadId, HeadGradients)> {
    let one_cloud = |(cloud, sinks)| {
        let Some(job) = Job::new(op, all, map, cloud) else { return Vec::new() };
        let (out, grad_out) = (outputs.out[cloud], outputs.grad_out[cloud]);
        let grad_sums = outputs.grad_sums.as_ref().map(|clouds| clouds[cloud]);
        let shares = Backward { job, saved: &saved[cloud], out, grad_out, grad_sums, wanted }.run(sinks);
        (0..).map(|head| HeadId { cloud, head }).zip(shares).collect()
    };
    for_each_cloud(op, sinks, one_cloud).into_iter().flatten().collect()
}

struct Backward<'a> {
    job: Job<'a>,
    saved: &'a Saved,
    out: Input<'a, Ix3>,
    grad_out: Input<'a, Ix3>,
    /// The gradient of the row sums, `[L, H, 1]`, if the caller was given those.
    grad_sums: Option<Input<'a, Ix3>>,
    /// Which of the geometry's gradients are wanted.
    wanted: Wanted,
}

/// What a run of tokens adds up to.
struct PartialSums {
    states: Buffer,
    /// For each head, the gradients of these tokens' positions and of the mask.
    heads: Vec<(Vec<f64>, Vec<f64>)>,
}

/// A task's tokens, and its rows of up to two gradients.
type Task<'a> = (Range<usize>, [Option<Output<'a, Ix3>>; 2]);

impl PartialSums {
    fn join(mut self, next: Self) -> Self {
        accumulate(&mut self.states, &next.states);
        for ((positions, mask), next) in self.heads.iter_mut().zip(next.heads) {
            positions.extend(next.0);
            accumulate(mask, &next.1);
        }
        self
    }
}

impl Backward<'_> {
    fn run(&self, [q, k, v]: Sinks) -> Vec<HeadGradients> {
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
        let mut queries = sweep(self.out.tokens(), [q, None], |task| self.queries(task, states, keys_read));
        if !keys_read {
            return Vec::new();
        }
        self.job.share(&mut queries.states);
        let length = self.job.all.v[self.job.cloud].tokens();
        let keys = sweep(length, [k, v], |task| self.keys(task, &queries.states));
        let both = queries.heads.into_iter().zip(keys.heads);
        both.map(|((queries, mut mask), (keys, other))| {
            accumulate(&mut mask, &other);
            HeadGradients { positions: PerSide { queries, keys }, mask }
        })
        .collect()
    }

    fn partial(&self, tokens: usize, states: Buffer) -> PartialSums {
        let (all, axes) = (self.job.all, self.job.all.places.keys.axes());
        let heads = if self.wanted == Wanted::NONE { 0 } else { all.heads };
        let positions = vec![0.0; if self.wanted.has(Wanted::POSITIONS) { tokens * axes } else { 0 }];
        PartialSums { states, heads: vec![(positions, vec![0.0; self.job.op.mask.parameter_count(axes)]); heads] }
    }

    /// Adds a tile's gradients of the geometry to `partial`. The tile starts at `first` within that task.
    fn pull_back_waves(&self, tile: &mut Tile, waves: &Waves, first: usize, state: &[f32], partial: &mut PartialSums) {
        if let Some((positions, mask)) = partial.heads.get_mut(waves.head) {
            let positions = positions.get_mut(first * self.job.all.places.keys.axes()..).unwrap_or_default();
            tile.pull_back_waves(waves, state, positions, mask);
        }
    }

    fn queries(&self, (task, [q, _]): &mut Task, states: &[f32], keys_read: bool) -> PartialSums {
        let (job, shape) = (&self.job, self.job.shape);
        let mut partial = self.partial(task.len(), if keys_read { job.empty_states() } else { Buffer::default() });
        let mut out = Buffer::new(TILE * shape.y_stride);
        let inputs = [job.all.q.get(job.cloud).copied(), Some(self.grad_out), job.map.and(Some(self.out))];
        job.for_each_tile(task, &inputs, |tile, head, tokens| {
            let (state, first) = (states.get(job.state_of(head)).unwrap_or_default(), tokens.start - task.start);
            let (grad_out, rows) = (self.grad_out.head(head), first..first + tokens.len());
            q.iter().for_each(|q| q.as_input().head(head).rows(rows.clone()).look_ahead(&mut tile.ahead));
            job.load_queries(tile, head, &tokens);
            if let Some(map) = job.map {
                grad_out.read_rows(tokens.clone(), tile.y_mut(), shape.y_stride);
                self.out.head(head).read_rows(tokens.clone(), &mut out, shape.y_stride);
                let by_unmasked = self.undo_division(tile, head, &tokens, &out, state, &mut partial);
                if let Some(grad_sums) = self.grad_sums.map(|all| all.head(head)) {
                    let rows = tile.y_mut().chunks_mut(shape.y_stride).zip(tokens.clone());
                    rows.for_each(|(y, token)| y[shape.values()] += grad_sums.first_of(token));
                }
                if keys_read {
                    tile.add_to_total(&by_unmasked, &mut partial.states[job.state_of(head)]);
                }
                if let Some(q) = q {
                    tile.read(state, [true, false]);
                    tile.add_total(&by_unmasked, state);
                    let (phi, by_phi) = tile.x_and_gradient();
                    let x = job.all.q[job.cloud].head(head).rows(tokens.clone());
                    map.of_head(job.id(head)).queries.pull_back(x, phi, by_phi, q.part(rows, head));
                }
            } else {
                grad_out.read_rows(tokens.clone(), tile.x_mut(), shape.x_stride);
            }
            if keys_read {
                tile.add_to(&mut partial.states[job.state_of(head)]);
            }
            self.pull_back_waves(tile, &job.waves(Side::Queries, head, &tokens), first, state, &mut partial);
        });
        partial
    }

    /// Takes the tile's y back through the division, and returns the gradient of the unmasked row sums.
    fn undo_division(
        &self,
        tile: &mut Tile,
        head: usize,
        tokens: &Range<usize>,
        out: &[f32],
        state: &[f32],
        partial: &mut PartialSums,
    ) -> [f32; TILE] {
        let mut sums = [0.0; TILE];
        for (sum, token) in sums.iter_mut().zip(tokens.clone()) {
            *sum = self.saved.sums[token * self.job.all.heads + head];
        }
        let Some((spectral, floor_factor)) = self.job.spectral.zip(self.job.floor_factor(head)) else {
            return tile.undo_division(state, out, &sums, None);
        };
        let unmasked = tile.unmasked_sums(state);
        let by_floors =
            tile.undo_division(state, out, &sums, Some(&unmasked.map(|sum| floor_factor * sum + EPSILON as f32)));
        if let Some((_, mask)) = partial.heads.get_mut(head) {
            spectral.pull_back_floor_factor(
                head,
                by_floors.iter().zip(unmasked).map(|(a, b)| f64::from(a * b)).sum(),
                mask,
            );
        }
        by_floors.map(|by_floor| by_floor * floor_factor)
    }

    fn keys(&self, (task, [k, v]): &mut Task, states: &[f32]) -> PartialSums {
        let job = &self.job;
        let mut partial = self.partial(task.len(), Buffer::default());
        job.for_each_tile(task, &job.key_inputs(), |tile, head, tokens| {
            let (state, first) = (&states[job.state_of(head)], tokens.start - task.start);
            let rows = || first..first + tokens.len();
            let (key_head, adds) = (head / job.all.group, !head.is_multiple_of(job.all.group));
            for sink in [&*k, &*v].into_iter().flatten() {
                sink.as_input().head(key_head).rows(rows()).look_ahead(&mut tile.ahead);
            }
            job.load_keys(tile, head, &tokens);
            self.pull_back_waves(tile, &job.waves(Side::Keys, head, &tokens), first, state, &mut partial);
            let Some(map) = job.map else {
                return v.iter_mut().for_each(|v| v.part(rows(), head).write(tile.mix(state)));
            };
            tile.read(state, [k.is_some(), v.is_some()]);
            if let Some(k) = k {
                tile.add_total(&[1.0; TILE], state);
                let ((phi, by_phi), x) = (tile.x_and_gradient(), job.all.k_of(job.id(head)).rows(tokens.clone()));
                let map = map.of_head(job.id(head)).keys;
                k.part(rows(), key_head).write_or_add(adds, |to| map.pull_back(x, phi, by_phi, to));
            }
            v.iter_mut().for_each(|v| v.part(rows(), key_head).write_or_add(adds, |mut to| to.write(tile.values())));
        });
        partial
    }
}

fn sweep(
    tokens: usize,
    sinks: [Option<Output<Ix3>>; 2],
    one_task: impl Fn(&mut Task) -> PartialSums + Sync,
) -> PartialSums {
    let mut parts = sinks.map(|sink| sink.map(|sink| sink.into_runs(task_length(tokens)).into_iter()));
    let mut all: Vec<_> =
        tasks(tokens).map(|task| (task, parts.each_mut().map(|parts| parts.as_mut()?.next()))).collect();
    reduce_in_order(&mut all, &one_task, &PartialSums::join)
}
