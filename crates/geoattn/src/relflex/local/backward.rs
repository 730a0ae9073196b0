//! The two passes of a backward step: one with the queries as targets, and one with the keys.

use super::guard::Record;
use super::head::{Head, Sum};
use super::pass::{Pass, Results, Side};
use super::planner::Widths;
use crate::Wanted;
use crate::head_gradients::HeadGradients;
use crate::matrix::Matrix;
use crate::sides::PerSide;
use crate::tree::Trees;

/// The gradients of φ(q), φ(k) and [v, 1], where they are wanted.
pub(super) type FeatureGradients = [Option<Matrix>; 3];

/// Adds to the features' gradients, and returns the geometry's. `by_sums` is the queries' y, and loses its rescued rows.
/// `skips_zeros` is that of a [`Pass`].
pub(super) fn backward(
    head: &Head,
    record: &Record,
    query_x: Option<&Matrix>,
    by_sums: &mut Matrix,
    (key_side, skips_zeros): (Side, bool),
    [by_q, by_k, by_v]: &mut FeatureGradients,
    wanted: Wanted,
) -> HeadGradients {
    let Trees { targets: queries, sources: keys } = head.trees();
    let mut positions =
        PerSide { queries, keys }.map(|tree| wanted.has(Wanted::POSITIONS).then(|| Matrix::zeros(tree.len(), 3, 3)));
    let mut mask = wanted.has(Wanted::MASK).then(|| vec![0.0; head.profile.parameters()]);
    let mut both_ways = |by_sums: &Matrix, run: &dyn Fn(&mut Sum)| {
        let query_side = Side { x: query_x.map(Matrix::rows), y: Some(by_sums.rows()) };
        let PerSide { queries: query_positions, keys: key_positions } = &mut positions;
        let [q, k, v, query_positions, key_positions] = [&mut *by_q, by_k, by_v, query_positions, key_positions]
            .map(|matrix| matrix.as_mut().map(Matrix::view_mut));
        // An output does not change with the length of φ(q), so the terms of that gradient cancel along it. They do so
        // only under the very weights of the forward pass, whereas the geometry's gradients take finer ones.
        let to_query_features = Results { x: q, ..Results::default() };
        // A scale's gradient shares most of its work with the keys'. A table's needs a grid of its own.
        let (mask, is_table) = (mask.as_deref_mut(), head.profile.lookup().is_some());
        let (table, scales) = if is_table { (mask, None) } else { (None, mask) };
        let to_query_positions = Results { positions: query_positions, ..Results::default() };
        let to_table = Results { mask: table, ..Results::default() };
        let to_keys = Results { x: k, y: v, positions: key_positions, mask: scales };
        for (results, transposed) in
            [(to_query_features, false), (to_query_positions, false), (to_table, false), (to_keys, true)]
        {
            if results.x.is_some() || results.y.is_some() || results.positions.is_some() || results.mask.is_some() {
                let (targets, sources) = if transposed { (key_side, query_side) } else { (query_side, key_side) };
                run(&mut Sum {
                    pass: Pass { targets, sources, mirrored: transposed, skips_zeros },
                    results,
                    transposed,
                });
            }
        }
    };
    if let Some(rescue) = &record.rescue {
        let rescued = rescue.rows(queries);
        both_ways(by_sums, &|sum| rescue.run(head, Trees { targets: &rescued, sources: keys }, sum));
        // Taking these rows out of the tree instead would shift every tile after them off its box.
        rescued.rows.iter().for_each(|&row| by_sums.view_mut().row_mut(row as usize).fill(0.0));
    }
    both_ways(by_sums, &|sum| {
        head.apply(&head.for_gradients(&record.schedule, sum.geometry(), Widths::of(&sum.pass)), head.trees(), sum);
    });
    head.geometry_gradients(positions.as_ref().map(|side| side.as_ref().map(Matrix::view)), mask.as_deref())
}
