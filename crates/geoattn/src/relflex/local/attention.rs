//! Attention for one head: sorted working copies in, the guarded sum, and the division on the way out.

use ndarray::{ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::backward::backward as passes;
use super::guard::Guarded;
use super::head::Head;
use super::pass::{Matrix, Pass, Side};
use super::{Saved, copy_in, copy_out};
use crate::Wanted;
use crate::index::Order;
use crate::relflex::EPSILON;
use crate::relflex::feature_map::HeadMap;
use crate::relflex::gradients::HeadGradients;
use crate::simd::*;
use crate::tensor::{Element, read_rows, write_rows};

/// The rows of one task that copies.
pub(super) const COPY: usize = 512;

/// φ(q), φ(k) and [v, 1], in sorted order.
fn stage<T: Element>(head: &Head, maps: [HeadMap; 2], [q, k, v]: [ArrayView2<T>; 3]) -> [Matrix; 3] {
    let [queries, keys] = head.orders;
    let features = |x: ArrayView2<T>, order: &Order, map: HeadMap| {
        copy_in((&[x], &order.points), [map.map.count, map.map.stride()], |rows, to| {
            map.load(x, rows.iter().map(|&row| row as usize), to)
        })
    };
    let width = v.ncols() + 1;
    let values = copy_in((&[v], &keys.points), [width; 2], |rows, to| {
        read_rows(v, rows.iter().map(|&row| row as usize), to, width);
        to.chunks_mut(width).for_each(|row| row[width - 1] = 1.0);
    });
    [features(q, queries, maps[0]), features(k, keys, maps[1]), values]
}

pub(super) fn forward<T: Element>(
    head: &Head,
    maps: [HeadMap; 2],
    qkv: [ArrayView2<T>; 3],
    out: ArrayViewMut2<T>,
) -> Saved {
    let [q, k, v] = stage(head, maps, qkv);
    let sides = [Side { x: Some(q.rows()), y: None }, Side { x: Some(k.rows()), y: Some(v.rows()) }];
    let mut sums = Matrix::zeros(out.nrows(), v.width, v.width);
    let pass = Pass { targets: sides[0], sources: sides[1], mirrored: false };
    let record =
        Guarded { head, trees: head.trees(), pass, skips_zeros: maps[0].map.stops_at_zero() }.run(sums.view_mut());
    let divide = |row: &mut [f32]| {
        let factor = 1.0 / (row[v.width - 1] + EPSILON as f32);
        row.iter_mut().for_each(|sum| *sum *= factor);
        factor
    };
    let mut factors = zeroed(out.nrows());
    let rows = sums.values.par_chunks_mut(v.width).zip(&mut factors).with_min_len(COPY);
    rows.for_each(|(row, factor)| *factor = divide(row));
    copy_out(&sums, |row| head.orders[0].places[row], out);
    Saved { record, factors }
}

pub(super) fn backward<T: Element>(
    (head, maps, saved): (&Head, [HeadMap; 2], &Saved),
    qkv: [ArrayView2<T>; 3],
    [out, grad_out]: [ArrayView2<T>; 2],
    [to_q, to_k, to_v]: [Option<ArrayViewMut2<T>>; 3],
    wanted: Wanted,
) -> HeadGradients {
    let ([q, k, v], [queries, keys]) = (stage(head, maps, qkv), head.orders);
    let width = v.width;
    let mut by_sums = copy_in((&[out.view(), grad_out.view()], &queries.points), [width; 2], |rows, to| {
        let mut outs = vec![0.0; to.len()];
        read_rows(out, rows.iter().map(|&row| row as usize), &mut outs, width);
        read_rows(grad_out, rows.iter().map(|&row| row as usize), to, width);
        for ((&row, out), by_sums) in rows.iter().zip(outs.chunks(width)).zip(to.chunks_mut(width)) {
            let factor = saved.factors[queries.places[row as usize] as usize];
            by_sums[width - 1] = -dispatch!(head.op.isa, simd => dot(simd, &out[..width - 1], &by_sums[..width - 1]));
            by_sums.iter_mut().for_each(|by_sum| *by_sum *= factor);
        }
    });
    let like = |own: &Matrix| Matrix::zeros(own.values.len() / own.stride, own.width, own.stride);
    let mut gradients =
        [to_q.as_ref().map(|_| like(&q)), to_k.as_ref().map(|_| like(&k)), to_v.as_ref().map(|_| like(&v))];
    let key_side = Side { x: Some(k.rows()), y: Some(v.rows()) };
    let geometry = passes((head, &saved.record), (Some(&q), &mut by_sums), key_side, &mut gradients, wanted);

    let [by_q, by_k, by_v] = gradients;
    for (side, (to, by_phi, phi)) in [(to_q, by_q, q), (to_k, by_k, k)].into_iter().enumerate() {
        let (x, order, map) = (qkv[side], head.orders[side], maps[side]);
        let Some((mut to, by_phi)) = to.zip(by_phi) else { continue };
        let runs: Vec<_> = to.axis_chunks_iter_mut(Axis(0), COPY).zip(order.places.chunks(COPY)).enumerate().collect();
        runs.into_par_iter().for_each(|(run, (to, places))| {
            let [phi, mut by_phi] = [&phi, &by_phi].map(|matrix| {
                let mut unsorted = Buffer::new(places.len() * matrix.stride);
                read_rows(matrix.view(), places.iter().map(|&place| place as usize), &mut unsorted, matrix.stride);
                unsorted
            });
            let rows = run * COPY..run * COPY + places.len();
            map.pull_back((x, rows), &phi, &mut by_phi, |rows| write_rows(rows, to));
        });
    }
    if let Some((to, by_v)) = to_v.zip(by_v) {
        copy_out(&by_v, |row| keys.places[row], to);
    }
    geometry
}
