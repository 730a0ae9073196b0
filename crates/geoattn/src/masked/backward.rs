//! One head's gradients, from a pass with the queries as targets and one with the keys, so no two threads write one row.
//!
//! With pᵢⱼ a weight and gᵢ the gradient of an output, a logit's gradient is pᵢⱼ (gᵢ·vⱼ − mᵢ), where mᵢ = Σⱼ pᵢⱼ gᵢ·vⱼ.

use std::f32::consts::LN_2;

use ndarray::Ix2;
use rayon::prelude::*;

use super::bias::{Pulls, Site, Sources, Targets};
use super::forward::RowState;
use super::head::{BATCH, Channels, Head, Points, stage};
use super::search::{Met, Strength, StrengthTree};
use crate::Wanted;
use crate::head_gradients::HeadGradients;
use crate::matrix::{Matrix, copy_out};
use crate::parallel::{accumulate, reduce_in_order};
use crate::sides::PerSide;
use crate::simd::*;
use crate::stored::{Input, Output};
use crate::tree::GROUP;

/// Where the values' centre is over so many times their size, the outputs' rounding is too coarse to give m.
const DROWNING_CENTRE: f32 = 16.0;

/// Writes the gradient of q, adds to those of k and v in the caller's order, and returns those of the geometry.
pub(super) fn run(
    head: &Head,
    states: &[RowState],
    [out, grad_out]: [Input<Ix2>; 2],
    to_q: Option<Output<Ix2>>,
    by_keys: &mut [Option<Matrix>; 2],
    wanted: Wanted,
) -> HeadGradients {
    let (isa, tokens) = (head.call.op.isa, &head.queries.tokens);
    let mut pulls = stage(isa, grad_out, tokens, &[], 1.0);
    // The rows that pad the last tile must add nothing to the mask's gradient.
    let first_spare = head.queries.tree.len() * pulls.stride;
    pulls.values[first_spare..].fill(0.0);
    let by_log_sums = take_log_sums(head, &mut pulls);
    let sites: Vec<_> =
        head.queries.sites.iter().zip(states).map(|(site, row)| Site { base: row.base, ..*site }).collect();
    let strength = |(row, &norm): (&RowState, &f32)| match row.log_sum {
        f32::INFINITY => Strength::NONE,
        _ => Strength { norm: if norm.is_finite() { norm } else { 0.0 }, offset: row.offset },
    };
    let strengths: Vec<_> = states.iter().zip(&head.query_norms).map(strength).collect();
    let queries = Side { points: &head.queries, sites: &sites, strengths: &strengths, x: &head.q, y: &pulls };
    let keys =
        Side { points: head.keys(), sites: &head.keys().sites, strengths: &head.key_strengths, x: &head.k, y: &head.v };
    let log_sums: Vec<_> = states.iter().map(|row| row.log_sum).collect();
    let mut outputs = stage(isa, out, tokens, &head.centre, 1.0);
    take_log_sums(head, &mut outputs);
    let mut means = row_dots(isa, &outputs, &pulls);
    drop(outputs);

    let by_queries = Pass::new(head, queries, keys, false);
    by_queries.correct(&log_sums, &mut means);
    means.iter_mut().zip(&by_log_sums).for_each(|(mean, pull)| *mean -= pull);
    let (rows, positions) = (RowNumbers { log_sums: &log_sums, means: &means }, wanted.has(Wanted::POSITIONS));
    let parameters = if wanted.has(Wanted::MASK) { head.bias.lookup().map_or(3, |lookup| lookup.len()) } else { 0 };
    let ([by_q, _, query_positions], mask) = by_queries.run(rows, [to_q.is_some(), false, positions], parameters);
    let spoilt = if head.is_spoilt { f32::NAN } else { 0.0 };
    if let Some((to, mut by_q)) = to_q.zip(by_q) {
        // The keys' centre moves a row's log-sum, though none of its weights.
        for ((row, pull), _) in by_q
            .values
            .chunks_mut(by_q.stride)
            .zip(&by_log_sums)
            .zip(&log_sums)
            .filter(|(_, sum)| **sum != f32::INFINITY)
        {
            row.iter_mut().zip(&head.key_centre).for_each(|(sum, centre)| *sum += pull * centre);
        }
        by_q.values.iter_mut().for_each(|sum| *sum = *sum * head.call.scale as f32 + spoilt);
        copy_out(&by_q, |row| head.order.places[row], to);
    }
    let asked = [by_keys[0].is_some(), by_keys[1].is_some(), positions];
    let ([by_k, by_v, key_positions], _) = Pass::new(head, keys, queries, true).run(rows, asked, 0);
    for ((to, sorted), factor) in by_keys.iter_mut().zip([by_k, by_v]).zip([LN_2, 1.0]) {
        let Some((to, sorted)) = to.as_mut().zip(sorted) else { continue };
        for (&key, sums) in keys.points.tree.rows.iter().zip(sorted.values.chunks(sorted.stride)) {
            let row = &mut to.values[key as usize * to.stride..][..to.width];
            row.iter_mut().zip(sums).for_each(|(to, sum)| *to += sum * factor + spoilt);
        }
    }

    let (axes, scales) = (head.call.places.keys.axes(), head.bias.scales.unwrap_or(glam::DVec3::ONE));
    let in_given_order = |points: &Points, count: usize, sorted: Option<Matrix>| {
        let Some(sorted) = sorted else { return Vec::new() };
        let mut gradient = vec![f64::from(spoilt); count * axes];
        for (&token, sums) in points.tree.rows.iter().zip(sorted.values.chunks(sorted.stride)) {
            (0..axes.min(3))
                .for_each(|axis| gradient[token as usize * axes + axis] += f64::from(sums[axis]) / scales[axis]);
        }
        gradient
    };
    let positions = PerSide {
        queries: in_given_order(queries.points, head.order.points.len(), query_positions),
        keys: in_given_order(keys.points, head.key_count, key_positions),
    };
    let mask = match head.bias.lookup() {
        Some(lookup) if !mask.is_empty() => lookup.entry_gradient(&mask),
        _ => mask.iter().zip(scales.to_array()).take(axes).map(|(by_log, scale)| by_log / scale).collect(),
    };
    HeadGradients { positions, mask: mask.into_iter().map(|sum| sum + f64::from(spoilt)).collect() }
}

/// Takes the channel of the log-sums out of a matrix like the output, if it has one, and leaves zeros as padding.
fn take_log_sums(head: &Head, matrix: &mut Matrix) -> Vec<f32> {
    matrix.width = head.v.width;
    let rows = matrix.values.chunks_mut(matrix.stride).filter(|_| head.call.op.log_sums);
    rows.map(|row| std::mem::take(&mut row[head.v.width])).collect()
}

fn row_dots(isa: InstructionSet, a: &Matrix, b: &Matrix) -> Vec<f32> {
    let (mut dots, rows) = (Vec::new(), a.values.chunks_exact(a.stride).zip(b.values.chunks_exact(b.stride)));
    dispatch!(isa, simd => for (a, b) in rows {
        dots.push(dot(simd, a, b));
    });
    dots
}

/// The queries or the keys. A query's x and y are q and g, and a key's are k and v.
#[derive(Clone, Copy)]
struct Side<'a> {
    points: &'a Points,
    sites: &'a [Site],
    strengths: &'a [Strength],
    x: &'a Matrix,
    y: &'a Matrix,
}

/// Each query's [`RowState::log_sum`], and its m.
#[derive(Clone, Copy)]
struct RowNumbers<'a> {
    log_sums: &'a [f32],
    means: &'a [f32],
}

struct Pass<'a> {
    head: &'a Head<'a>,
    targets: Side<'a>,
    sources: Side<'a>,
    search: StrengthTree<'a>,
    /// Whether the targets are the keys.
    mirrored: bool,
}

impl<'a> Pass<'a> {
    fn new(head: &'a Head, targets: Side<'a>, sources: Side<'a>, mirrored: bool) -> Self {
        let search = StrengthTree::new(head.call.op.isa, &head.bias, &sources.points.tree, sources.strengths);
        Self { head, targets, sources, search, mirrored }
    }

    /// Sums m anew where the rounding of the outputs would show: under a large centre, and for a query that is far from
    /// every key, whose logits have steep slopes.
    fn correct(&self, log_sums: &[f32], means: &mut [f32]) {
        let head = self.head;
        let is_drowned = head.centre.iter().any(|centre| centre.abs() > DROWNING_CENTRE * head.value_size);
        let is_due =
            |tile: usize| is_drowned || self.targets.sites[tile * LANES..][..LANES].iter().any(|site| site.base > 0.0);
        let zeros = vec![0.0; means.len()];
        let due = means.par_chunks_mut(LANES).enumerate().with_min_len(LANES).filter(|(tile, _)| is_due(*tile));
        due.for_each_init(
            || Tile::new(self, RowNumbers { log_sums, means: &zeros }),
            |tile, (index, means)| {
                let (mut sums, mut totals) = ([0.0; LANES], [0.0; LANES]);
                tile.for_each_batch(index, |batch| {
                    for (at, (&weight, &pull)) in batch.weights.iter().zip(batch.pulls.by_weights).enumerate() {
                        sums[at % LANES] += f64::from(weight) * f64::from(pull);
                        totals[at % LANES] += f64::from(weight);
                    }
                });
                // A channel of the values that is not finite has been left out of these sums.
                for (lane, mean) in
                    means.iter_mut().enumerate().filter(|(lane, mean)| totals[*lane] > 0.0 && mean.is_finite())
                {
                    *mean = (sums[lane] / totals[lane]) as f32;
                }
            },
        );
    }

    /// The sums for the targets' x, y and positions that are `asked` for, in sorted order, and for the mask's `parameters`.
    fn run(&self, rows: RowNumbers, asked: [bool; 3], parameters: usize) -> ([Option<Matrix>; 3], Vec<f64>) {
        let (isa, count) = (self.head.call.op.isa, self.targets.sites.len());
        let widths = [self.targets.x.width, self.targets.y.width, 3];
        let mut results = [0, 1, 2].map(|at| asked[at].then(|| Matrix::zeros(count, widths[at], padded(widths[at]))));
        if asked == [false; 3] && parameters == 0 {
            return (results, Vec::new());
        }
        // Each task carries its own gradient of the mask, so a large table makes for fewer of them.
        let length = GROUP * (1 + parameters / 16384);
        let mut runs = results.each_mut().map(|matrix| matrix.as_mut().map(|x| x.values.chunks_mut(length * x.stride)));
        let mut tasks: Vec<_> = (0..count)
            .step_by(length)
            .map(|first| (first, runs.each_mut().map(|runs| runs.as_mut()?.next())))
            .collect();
        let one_task = |(first, to): &mut (usize, [Option<&mut [f32]>; 3])| {
            let (mut tile, mut by_parameters) = (Tile::new(self, rows), vec![0.0; parameters]);
            let mut sums = widths.map(|width| Channels::new(isa, width));
            for (within, index) in (*first / LANES..count.min(*first + length) / LANES).enumerate() {
                tile.for_each_batch(index, |Batch { targets, sources, weights, pulls }| {
                    if asked[0] {
                        sums[0].sum(self.sources.x, sources.places, pulls.by_logits, Add);
                    }
                    if asked[1] {
                        sums[1].sum(self.sources.y, sources.places, weights, Add);
                    }
                    if asked[2] || parameters > 0 {
                        self.head.bias.pull_back(targets, sources, pulls, &mut sums[2].values, &mut by_parameters);
                    }
                });
                for (sums, to) in sums.iter_mut().zip(&mut *to) {
                    let floats = sums.values.len();
                    to.iter_mut().for_each(|to| sums.unload(&mut to[within * floats..][..floats]));
                }
            }
            by_parameters
        };
        let by_parameters = reduce_in_order(&mut tasks, &one_task, &|mut left: Vec<f64>, right| {
            accumulate(&mut left, &right);
            left
        });
        (results, by_parameters)
    }
}

/// Room for the products of sixteen targets with a batch of sources.
struct Tile<'a> {
    pass: &'a Pass<'a>,
    rows: RowNumbers<'a>,
    x: Channels,
    y: Channels,
    met: Met,
    /// The weights, and the three of [`Pulls`].
    products: [Buffer; 4],
}

/// Some sources of a tile, with a vector for each.
struct Batch<'a> {
    targets: &'a Targets,
    sources: Sources<'a>,
    weights: &'a [f32],
    pulls: Pulls<'a>,
}

impl<'a> Tile<'a> {
    fn new(pass: &'a Pass, rows: RowNumbers<'a>) -> Self {
        let [x, y] = [pass.targets.x, pass.targets.y].map(|matrix| Channels::new(pass.head.call.op.isa, matrix.width));
        Self { pass, rows, x, y, met: Met::default(), products: [(); 4].map(|()| Buffer::new(BATCH * LANES)) }
    }

    fn for_each_batch(&mut self, tile: usize, mut visit: impl FnMut(Batch)) {
        let (Pass { head, targets: ours, sources: theirs, search, mirrored }, first) = (self.pass, tile * LANES);
        let (targets, RowNumbers { log_sums, means }) = (&Targets::new(&ours.sites[first..], *mirrored), self.rows);
        self.met.forget();
        search.find(&ours.points.tree, tile, &ours.strengths[first..], &mut self.met);
        self.x.load(ours.x, tile);
        self.y.load(ours.y, tile);
        for places in self.met.new.chunks(BATCH) {
            let sources = Sources { sites: theirs.sites, places };
            let [weights, by_logits, unbiased, by_weights] =
                self.products.each_mut().map(|products| &mut products[..places.len() * LANES]);
            head.bias.fill(targets, sources, weights);
            self.x.dots(theirs.x, places, unbiased, Set);
            self.y.dots(theirs.y, places, by_weights, Set);
            dispatch!(head.call.op.isa, simd => {
                let zero = splat(simd, 0.0);
                let of_lanes = if *mirrored { (zero, zero) } else { (load(simd, &log_sums[first..]), load(simd, &means[first..])) };
                let given = unbiased.chunks_exact_mut(LANES).zip(by_weights.chunks_exact_mut(LANES));
                let found = weights.chunks_exact_mut(LANES).zip(by_logits.chunks_exact_mut(LANES));
                for ((&place, (logits, pulls)), (weights, by_logits)) in places.iter().zip(given).zip(found) {
                    let (log_sums, means) = match mirrored {
                        true => (splat(simd, log_sums[place as usize]), splat(simd, means[place as usize])),
                        false => of_lanes,
                    };
                    let (unbiased, by_weights) = (load(simd, logits) - log_sums, load(simd, pulls) - means);
                    let weight = exp2(unbiased + load(simd, weights));
                    store(unbiased, logits);
                    store(by_weights, pulls);
                    store(weight, weights);
                    store(weight * by_weights, by_logits);
                }
            });
            visit(Batch { targets, sources, weights, pulls: Pulls { by_logits, unbiased, by_weights } });
        }
    }
}
