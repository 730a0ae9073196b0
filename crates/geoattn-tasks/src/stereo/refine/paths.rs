//! The sums of a tile's costs along eight paths, and each pixel's cheapest plane.
//!
//! Along a path, a pixel's cost at plane d is its own plus the least of: the last pixel's at d; that at d ± 1 with a small
//! penalty, for a slope; and that at any plane with a large one, for an edge.

use ndarray::{Array2, Array3, Axis};

use super::tile::{Level, Match, Tile, difference};

/// The penalty for a change of one plane between neighbours.
const SLOPE_COST: i16 = 30;

/// The penalty for a greater change between neighbours of one colour.
const JUMP_COST: f32 = 200.0;

/// The difference of colour that halves that penalty, in levels, since surfaces mostly end where colours change.
const EDGE: f32 = 0.1;

/// The rows and columns from a pixel to the next of its path.
const STEPS: [(isize, isize); 8] = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)];

/// Writes a pixel's costs along a path to `now`, from its `own` and those `before` it. `now` and `before` have a spare at each end.
fn advance(now: &mut [i16], own: &[i16], before: &[i16], jump_cost: i16) {
    let (least, count) = (before.iter().copied().fold(i16::MAX, i16::min), own.len());
    let (jump, around) = (least.saturating_add(jump_cost), before[..count].iter().zip(&before[1..]).zip(&before[2..]));
    for ((now, own), ((&below, &same), &above)) in now[1..].iter_mut().zip(own).zip(around) {
        let best = below.min(above).saturating_add(SLOPE_COST).min(same).min(jump);
        *now = own.saturating_add(best.saturating_sub(least));
    }
}

/// Adds the costs along all paths of one direction to the `sums`.
fn add_paths(level: &Level, tile: &Tile, costs: &[i16], (down, across): (isize, isize), sums: &mut [i16]) {
    let ((rows, columns), planes) = (tile.dim(), tile.planes.len());
    let ordered = |count: usize, step: isize| (0..count).map(move |at| if step < 0 { count - 1 - at } else { at });
    let colour = |pixel| level.images[0][tile.in_image(pixel)];
    // The costs along the paths at each column of this row, and of the last.
    let [mut this, mut last] = [(); 2].map(|()| vec![vec![i16::MAX; planes + 2]; columns]);
    for row in ordered(rows, down) {
        for column in ordered(columns, across) {
            let (first, mut now) = ((row * columns + column) * planes, std::mem::take(&mut this[column]));
            let (own, from) =
                (&costs[first..][..planes], (row.wrapping_add_signed(-down), column.wrapping_add_signed(-across)));
            if from.0 < rows && from.1 < columns {
                let jump_cost = JUMP_COST / (1.0 + difference(colour((row, column)), colour(from)) / EDGE);
                let before = if down == 0 { &this[from.1] } else { &last[from.1] };
                advance(&mut now, own, before, SLOPE_COST.max(jump_cost as i16));
            } else {
                now[1..=planes].copy_from_slice(own);
            }
            sums[first..][..planes].iter_mut().zip(&now[1..]).for_each(|(sum, cost)| *sum = sum.saturating_add(*cost));
            this[column] = now;
        }
        std::mem::swap(&mut this, &mut last);
    }
}

/// Each pixel's match, from the tile's `costs`. A parabola through the three least sums places it between the planes.
pub(super) fn cheapest(level: &Level, tile: &Tile, costs: &Array3<i16>) -> Array2<Match> {
    let mut sums = Array3::zeros(costs.dim());
    for step in STEPS {
        add_paths(level, tile, costs.as_slice().expect("a new array"), step, sums.as_slice_mut().expect("a new array"));
    }
    sums.map_axis(Axis(2), |sums| {
        let sums = sums.as_slice().expect("a pixel's planes lie side by side");
        let cost = sums.iter().copied().fold(i16::MAX, i16::min);
        let best = sums.iter().position(|&sum| sum == cost).unwrap_or(0);
        let offset = match [best.wrapping_sub(1), best + 1].map(|at| sums.get(at).map(|&sum| f32::from(sum - cost))) {
            [Some(below), Some(above)] => 0.5 * (below - above) / (below + above),
            _ => 0.0,
        };
        Match { plane: (tile.planes.start + best) as f32 + offset, cost }
    })
}
