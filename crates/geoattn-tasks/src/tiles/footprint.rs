//! The ground that a cloud covers, and the margin around it.
//!
//! A tile borrows only where it has no points of its own, and each place from one neighbour. So buffers, overlapping strips
//! and copies never make the network see ground twice, and a stray point far away costs no more than its own margin.

use geoattn_data::{Area, Rectangle};
use glam::{DVec2, I64Vec2};
use rustc_hash::{FxHashMap, FxHashSet};

/// The cells across a margin. A margin is rounded outwards to whole cells.
const CELLS_PER_MARGIN: i64 = 4;

/// The number of the furthest cell, which keeps sums of numbers in range.
const FURTHEST_CELL: f64 = 1e15;

/// Square cells, with a corner at the origin.
#[derive(Clone, Copy)]
struct Grid {
    side: f64,
}

impl Grid {
    fn cell(self, place: [f64; 2]) -> I64Vec2 {
        (DVec2::from(place) / self.side)
            .floor()
            .clamp(DVec2::splat(-FURTHEST_CELL), DVec2::splat(FURTHEST_CELL))
            .as_i64vec2()
    }
}

/// The part of each cell that a cloud covers: the bounds of its points there, or up to each side that has more points behind it.
struct Footprint(FxHashMap<I64Vec2, Rectangle>);

impl Footprint {
    fn new(grid: Grid, places: impl Iterator<Item = [f64; 2]>) -> Self {
        let mut cells = FxHashMap::default();
        for place in places {
            let bounds = cells.entry(grid.cell(place)).or_insert(Rectangle::EMPTY);
            *bounds = bounds.including(place);
        }
        let extended = |(&cell, &bounds): (&I64Vec2, &Rectangle)| {
            let mut bounds = bounds;
            for (axis, step) in I64Vec2::AXES.into_iter().enumerate() {
                if cells.contains_key(&(cell - step)) {
                    bounds.min[axis] = f64::MIN;
                }
                if cells.contains_key(&(cell + step)) {
                    bounds.max[axis] = f64::MAX;
                }
            }
            (cell, bounds)
        };
        Self(cells.iter().map(extended).collect())
    }

    fn covers(&self, cell: I64Vec2, place: [f64; 2]) -> bool {
        self.0.get(&cell).is_some_and(|bounds| bounds.contains(place))
    }

    fn fills(&self, cell: I64Vec2) -> bool {
        self.0.get(&cell) == Some(&Rectangle { min: [f64::MIN; 2], max: [f64::MAX; 2] })
    }
}

/// The places near a tile that neither it nor an earlier lender covers.
pub(super) struct Margin {
    grid: Grid,
    /// The cells within reach that may still have such a place.
    open: FxHashSet<I64Vec2>,
    footprints: Vec<Footprint>,
}

impl Margin {
    /// The margin of this `width` around a tile's `places`.
    pub fn new(places: impl Iterator<Item = [f64; 2]>, width: f64) -> Self {
        let grid = Grid { side: width / CELLS_PER_MARGIN as f64 };
        let footprint = Footprint::new(grid, places);
        let mut open = FxHashSet::from_iter(footprint.0.keys().copied().filter(|&cell| !footprint.fills(cell)));
        for step in I64Vec2::AXES {
            let line = |cell: I64Vec2| (-CELLS_PER_MARGIN..=CELLS_PER_MARGIN).map(move |count| cell + count * step);
            open = open.into_iter().flat_map(line).collect();
        }
        open.retain(|&cell| !footprint.fills(cell));
        Self { grid, open, footprints: vec![footprint] }
    }

    /// Takes the ground that a lender's `places` cover out of the margin.
    pub fn fill(&mut self, places: impl Iterator<Item = [f64; 2]>) {
        let footprint = Footprint::new(self.grid, places);
        self.open.retain(|&cell| !footprint.fills(cell));
        self.footprints.push(footprint);
    }
}

impl Area for Margin {
    fn contains(&self, place: [f64; 2]) -> bool {
        let cell = self.grid.cell(place);
        self.open.contains(&cell) && !self.footprints.iter().any(|footprint| footprint.covers(cell, place))
    }

    fn touches(&self, rectangle: Rectangle) -> bool {
        let [low, high] = [rectangle.min, rectangle.max].map(|corner| self.grid.cell(corner));
        self.open.iter().any(|cell| cell.cmpge(low).all() && cell.cmple(high).all())
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// A point in each square metre.
    fn lattice(xs: Range<i32>, ys: Range<i32>, shift: f64) -> impl Iterator<Item = [f64; 2]> + Clone {
        xs.flat_map(move |x| ys.clone().map(move |y| [x, y].map(|metres| f64::from(metres) + shift)))
    }

    #[test]
    fn buffered_neighbours_lend_each_point_of_the_margin_once() {
        for buffer in [0, 3] {
            let tile = |x: i32, y: i32| {
                lattice(50 * x - buffer..50 * x + 50 + buffer, 50 * y - buffer..50 * y + 50 + buffer, 0.5)
            };
            let (mut margin, mut seen) = (Margin::new(tile(0, 0), 16.0), Vec::from_iter(tile(0, 0)));
            for (x, y) in (-1..=1).flat_map(|x| (-1..=1).map(move |y| (x, y))) {
                let lent = Vec::from_iter(tile(x, y).filter(|&place| margin.contains(place)));
                margin.fill(lent.iter().copied());
                seen.extend(lent);
            }
            seen.sort_by(|a, b| a.partial_cmp(b).unwrap());
            let reach = if buffer == 0 { -16..68 } else { -20..72 };
            assert!(seen.into_iter().eq(lattice(reach.clone(), reach, 0.5)), "buffer {buffer}");
        }
    }

    #[test]
    fn another_flight_over_the_same_ground_and_a_stray_add_next_to_nothing() {
        let margin = Margin::new(lattice(0..50, 0..50, 0.5).chain([[-9e5, 1e300]]), 16.0);
        assert_eq!(lattice(1..49, 1..49, 0.1).filter(|&place| margin.contains(place)).count(), 0);
        assert!(!margin.touches(Rectangle { min: [-8e5, 0.0], max: [-17.0, 50.0] }));
        assert!(margin.touches(Rectangle { min: [-8e5, 0.0], max: [-15.0, 50.0] }));
    }
}
