//! Attention for one head: sorted working copies in, the guarded sum, and the division on the way out.

use ndarray::Ix2;
use rayon::prelude::*;

use super::Saved;
use super::backward::backward as passes;
use super::guard::GuardedSum;
use super::head::Head;
use super::pass::{Pass, Side};
use crate::Wanted;
use crate::head_gradients::HeadGradients;
use crate::index::Order;
use crate::matrix::{COPY_ROWS, Matrix, copy_in, copy_out};
use crate::relflex::EPSILON;
use crate::relflex::feature_map::HeadMap;
use crate::sides::PerSide;
use crate::simd::*;
use crate::stored::{Input, Output};

/// φ(q), φ(k) and [v, 1], in sorted order.
fn stage(head: &Head, maps: PerSide<HeadMap>, [q, k, v]: [Input<Ix2>; 3]) -> [Matrix; 3] {
    let PerSide { queries, keys } = head.orders;
    let features = |x: Input<Ix2>, order: &Order, map: HeadMap| {
        copy_in(&[x], &order.points, map.map.count, map.map.stride(), |rows, to| {
            map.load(x, rows.iter().map(|&row| row as usize), to)
        })
    };
    let width = v.width() + 1;
    let values = copy_in(&[v], &keys.points, width, width, |rows, to| {
        v.read_rows(rows.iter().map(|&row| row as usize), to, width);
        to.chunks_mut(width).for_each(|row| row[width - 1] = 1.0);
    });
    [features(q, queries, maps.queries), features(k, keys, maps.keys), values]
}

pub(super) fn forward(head: &Head, maps: PerSide<HeadMap>, qkv: [Input<Ix2>; 3], out: Output<Ix2>) -> Saved {
    let [q, k, v] = stage(head, maps, qkv);
    let (targets, sources) = (Side { x: Some(q.rows()), y: None }, Side { x: Some(k.rows()), y: Some(v.rows()) });
    let mut sums = Matrix::zeros(out.tokens(), v.width, v.width);
    let pass = Pass { targets, sources, mirrored: false, skips_zeros: maps.queries.map.stops_at_zero() };
    let record = GuardedSum { head, trees: head.trees(), pass }.run(sums.view_mut());
    let divide = |row: &mut [f32]| {
        let factor = 1.0 / (row[v.width - 1] + EPSILON as f32);
        row.iter_mut().for_each(|sum| *sum *= factor);
        factor
    };
    let mut factors = zeroed(out.tokens());
    let rows = sums.values.par_chunks_mut(v.width).zip(&mut factors).with_min_len(COPY_ROWS);
    rows.for_each(|(row, factor)| *factor = divide(row));
    copy_out(&sums, |row| head.orders.queries.places[row], out);
    Saved { record, factors }
}

/// What one head's backward pass starts from.
pub(super) struct Backward<'a> {
    pub head: &'a Head<'a>,
    pub maps: PerSide<HeadMap<'a>>,
    pub saved: &'a Saved,
    pub out: Input<'a, Ix2>,
    pub grad_out: Input<'a, Ix2>,
    /// The gradient of the row sums, `[L, 1]`, if the caller was given those.
    pub grad_sums: Option<Input<'a, Ix2>>,
    /// Whether another query head has already written its share of the gradients of k and v.
    pub adds: bool,
}

impl Backward<'_> {
    pub fn run(
        self,
        qkv: [Input<Ix2>; 3],
        to_q: Option<Output<Ix2>>,
        [to_k, to_v]: [Option<&mut Output<Ix2>>; 2],
        wanted: Wanted,
    ) -> HeadGradients {
        let Self { head, maps, saved, out, grad_out, grad_sums, adds } = self;
        let ([q, k, v], PerSide { queries, keys }) = (stage(head, maps, qkv), head.orders);
        let width = v.width;
        let mut by_sums = copy_in(&[out, grad_out], &queries.points, width, width, |rows, to| {
            let mut outs = vec![0.0; to.len()];
            out.read_rows(rows.iter().map(|&row| row as usize), &mut outs, width);
            grad_out.read_rows(rows.iter().map(|&row| row as usize), to, width);
            for ((&row, out), by_sums) in rows.iter().zip(outs.chunks(width)).zip(to.chunks_mut(width)) {
                let factor = saved.factors[queries.places[row as usize] as usize];
                by_sums[width - 1] =
                    -dispatch!(head.op.isa, simd => dot(simd, &out[..width - 1], &by_sums[..width - 1]));
                by_sums.iter_mut().for_each(|by_sum| *by_sum *= factor);
                grad_sums.inspect(|grad_sums| by_sums[width - 1] += grad_sums.first_of(row as usize));
            }
        });
        let like = |matrix: &Matrix| Matrix::zeros(matrix.values.len() / matrix.stride, matrix.width, matrix.stride);
        let mut gradients =
            [to_q.as_ref().map(|_| like(&q)), to_k.as_ref().map(|_| like(&k)), to_v.as_ref().map(|_| like(&v))];
        let key_side = Side { x: Some(k.rows()), y: Some(v.rows()) };
        let geometry = passes(
            head,
            &saved.record,
            Some(&q),
            &mut by_sums,
            (key_side, maps.queries.map.stops_at_zero()),
            &mut gradients,
            wanted,
        );

        let [by_q, by_k, by_v] = gradients;
        if let Some((to, by_phi)) = to_q.zip(by_q) {
            pull_back_features(maps.queries, queries, qkv[0], q, by_phi, to);
        }
        if let Some((to, by_phi)) = to_k.zip(by_k) {
            to.write_or_add(adds, |to| pull_back_features(maps.keys, keys, qkv[1], k, by_phi, to));
        }
        if let Some((to, by_v)) = to_v.zip(by_v) {
            to.write_or_add(adds, |to| copy_out(&by_v, |row| keys.places[row], to));
        }
        geometry
    }
}

/// Writes the gradient of `x` in the caller's order, from its sorted features and their gradient.
fn pull_back_features(map: HeadMap, order: &Order, x: Input<Ix2>, phi: Matrix, by_phi: Matrix, to: Output<Ix2>) {
    to.into_runs(COPY_ROWS).into_par_iter().zip(order.places.par_chunks(COPY_ROWS)).enumerate().for_each(
        |(run, (to, places))| {
            let [phi, mut by_phi] = [&phi, &by_phi].map(|matrix| {
                let mut unsorted = Buffer::new(places.len() * matrix.stride);
                let rows = places.iter().map(|&place| place as usize);
                Input::F32(matrix.view()).read_rows(rows, &mut unsorted, matrix.stride);
                unsorted
            });
            map.pull_back(x.rows(run * COPY_ROWS..run * COPY_ROWS + places.len()), &phi, &mut by_phi, to);
        },
    );
}
