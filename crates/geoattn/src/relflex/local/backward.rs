//! The two passes of a backward step: one with the queries as targets, and one with the keys.

use super::guarded::Record;
use super::head::{Engines, Head, Sum};
use super::pass::{Matrix, Pass, Results, Side};
use super::planner::Widths;
use crate::Wanted;
use crate::relflex::gradients::HeadGradients;

/// The gradients of φ(q), φ(k) and [v, 1], where they are wanted.
pub(super) type FeatureGradients = [Option<Matrix>; 3];

/// `by_sums` is the queries' y. It loses its rescued rows.
pub(super) fn backward(
    (head, record): (&Head, &Record),
    (query_x, by_sums): (Option<&Matrix>, &mut Matrix),
    key_side: Side,
    [by_q, by_k, by_v]: &mut FeatureGradients,
    wanted: Wanted,
) -> HeadGradients {
    let [queries, keys] = head.trees();
    let mut positions = head.trees().map(|tree| wanted.has(Wanted::POSITIONS).then(|| Matrix::zeros(tree.len(), 3, 3)));
    let mut mask = wanted.has(Wanted::MASK).then(|| vec![0.0; head.profile.parameters()]);
    let mut both_ways = |by_sums: &Matrix, run: &dyn Fn(&mut Sum)| {
        let query_side = Side { x: query_x.map(Matrix::rows), y: Some(by_sums.rows()) };
        let [query_positions, key_positions] = &mut positions;
        let [q, k, v, query_positions, key_positions] = [&mut *by_q, by_k, by_v, query_positions, key_positions]
            .map(|matrix| matrix.as_mut().map(Matrix::view_mut));
        let to_queries = Results { x: q, y: None, positions: query_positions, mask: mask.as_deref_mut() };
        let to_keys = Results { x: k, y: v, positions: key_positions, mask: None };
        for (results, targets, sources, transposed) in
            [(to_queries, query_side, key_side, false), (to_keys, key_side, query_side, true)]
        {
            if results.x.is_some() || results.y.is_some() || results.positions.is_some() || results.mask.is_some() {
                run(&mut Sum { pass: Pass { targets, sources, mirrored: transposed }, results, transposed });
            }
        }
    };
    for rescue in &record.rescues {
        let rescued = rescue.rows(queries);
        both_ways(by_sums, &|sum| sum.by_pairs(head.pairs(rescue.reach), &rescued, keys));
        // Taking these rows out of the tree instead would shift every tile after them off its box.
        rescued.rows.iter().for_each(|&row| by_sums.view_mut().row_mut(row as usize).fill(0.0));
    }
    both_ways(by_sums, &|sum| {
        let own =
            Wanted::POSITIONS.when(sum.results.positions.is_some()) | Wanted::MASK.when(sum.results.mask.is_some());
        head.apply(&head.for_gradients(&record.schedule, own, Widths::of(&sum.pass)), head.trees(), sum);
    });
    head.geometry_gradients(positions.each_ref().map(|side| side.as_ref().map(Matrix::view)), mask.as_deref())
}
