//! Points sorted into cubic cells. Each point enters at one level, and a cell's side doubles from level to level.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::entries::Entry;
use super::ladder::Level;
use super::patch::Patch;
use crate::relflex::local::grid::MOST_CELLS;
use crate::simd::LANES;
use crate::tree::{Bounds, Point, Tree};

/// Where the cells are. Its own axes, x, y and z, are those of the points along which they differ, the longest first.
#[derive(Clone, Copy)]
pub(super) struct Lattice {
    /// The number of its own axes.
    pub axes: usize,
    /// The points' axis that each of its own follows.
    pub follows: [usize; 3],
    /// A corner below every point.
    pub origin: [f64; 3],
    /// The side of the finest cells.
    pub side: f64,
}

impl Lattice {
    /// The lattice for points within `bounds`, unless it has too many cells. `active` has the axes along which they differ.
    pub fn new(side: f64, bounds: Bounds, active: [bool; 3]) -> Option<Self> {
        let (extent, mut follows) = (bounds.extent(), [0, 1, 2]);
        follows.sort_by(|&a, &b| active[b].cmp(&active[a]).then(extent[b].total_cmp(&extent[a])));
        if extent[follows[0]] / side > MOST_CELLS {
            return None;
        }
        // Centred in the fewest cells that hold it, a flat cloud lies where the polynomials are most exact.
        let margin = |axis: usize| (side - extent[axis] % side) / 2.0;
        let origin = follows.map(|axis| f64::from(bounds.min[axis]) - margin(axis));
        Some(Self { axes: active.iter().filter(|&&active| active).count(), follows, origin, side })
    }

    /// A point's coordinates in the finest cells.
    #[inline]
    fn coordinates(&self, point: &Point) -> [f64; 3] {
        let (at, gain) = ((point.high.as_dvec3() + point.low.as_dvec3()).to_array(), self.side.recip());
        [0, 1, 2].map(|axis| if axis < self.axes { (at[self.follows[axis]] - self.origin[axis]) * gain } else { 0.0 })
    }
}

pub(super) struct Cell {
    pub at: [i32; 3],
    /// The points that enter here, as places in [`Octree::rows`].
    pub points: Range<usize>,
    /// Its occupied eighths, as places in the level below, in the order of their coordinates.
    pub children: Vec<u32>,
    /// The place of its parent among those cells of the level above that have children.
    pub parent: usize,
}

impl Cell {
    /// Which half of its parent it is along an axis.
    pub fn half(&self, axis: usize) -> usize {
        self.at[axis] as usize % 2
    }
}

/// The occupied cells of one level, patch after patch.
pub(super) struct Cells {
    pub cells: Vec<Cell>,
    pub patches: Vec<Patch>,
}

impl Cells {
    /// The cells of one patch.
    pub fn of(&self, patch: &Patch) -> &[Cell] {
        &self.cells[patch.cells.clone()]
    }
}

pub(super) struct Octree {
    /// The levels, from the finest up.
    pub levels: Vec<Cells>,
    /// Each point's row in the matrices of a pass.
    pub rows: Vec<u32>,
    /// Each point's offset from its cell's centre along each axis, from −1 to 1, and then one vector of padding.
    offsets: [Vec<f32>; 3],
}

impl Octree {
    /// Sorts the points of `entries`, whose cells must fit 32 bits.
    pub fn new(lattice: &Lattice, ladder: &[Level], tree: &Tree, entries: &[Entry]) -> Self {
        let count = entries.iter().map(|entry| entry.places.len()).sum::<usize>();
        // For each level, the number under which each cell was first met.
        let mut numbers = vec![FxHashMap::<[i32; 3], u32>::default(); ladder.len()];
        let (mut sizes, mut points) = (Vec::new(), Vec::with_capacity(count));
        for Entry { places, level } in entries {
            // The tree's order often gives neighbours one cell.
            let (gain, mut last) = ((*level as f64).exp2().recip(), ([-1; 3], 0));
            for (point, &row) in tree.points[places.clone()].iter().zip(&tree.rows[places.clone()]) {
                let coordinates = lattice.coordinates(point).map(|x| x * gain);
                // The origin is below every point, so truncation rounds down.
                let at = coordinates.map(|x| x as i32);
                if at != last.0 {
                    last = (at, *numbers[*level].entry(at).or_insert(sizes.len() as u32));
                    sizes.resize(sizes.len().max(last.1 as usize + 1), 0);
                }
                sizes[last.1 as usize] += 1;
                let offset = [0, 1, 2].map(|axis| ((coordinates[axis] - f64::from(at[axis])) * 2.0 - 1.0) as f32);
                points.push((last.1, row, offset));
            }
        }

        let (mut levels, mut starts, mut end) = (Vec::<Cells>::new(), vec![0; sizes.len()], 0);
        for (numbers, level) in numbers.iter().zip(ladder) {
            let parent_of = |child: &Cell| child.at.map(|x| x >> 1);
            let below = levels.last_mut().map_or(&mut [][..], |below| &mut below.cells);
            let mut all: Vec<_> = numbers.keys().copied().chain(below.iter().map(parent_of)).collect();
            let patches = Patch::sort(&mut all, level.patch, lattice.axes);
            let cell = |&at: &[i32; 3]| {
                let start = end;
                if let Some(&number) = numbers.get(&at) {
                    (starts[number as usize], end) = (start, start + sizes[number as usize]);
                }
                Cell { at, points: start..end, children: Vec::new(), parent: 0 }
            };
            let mut cells: Vec<_> = all.iter().map(cell).collect();
            let places: FxHashMap<_, _> =
                all.iter().zip(0..).take(if below.is_empty() { 0 } else { all.len() }).collect();
            for (child, place) in below.iter().zip(0..) {
                let parent: usize = places[&parent_of(child)];
                cells[parent].children.push(place);
            }
            for (place, parent) in cells.iter_mut().filter(|cell| !cell.children.is_empty()).enumerate() {
                parent.children.sort_by_key(|&child| below[child as usize].at);
                parent.children.iter().for_each(|&child| below[child as usize].parent = place);
            }
            levels.push(Cells { cells, patches });
        }

        let (mut rows, mut offsets) = (vec![0; count], [(); 3].map(|()| vec![0.0; count + LANES]));
        for (number, row, offset) in points {
            let place = starts[number as usize];
            starts[number as usize] += 1;
            rows[place] = row;
            (0..3).for_each(|axis| offsets[axis][place] = offset[axis]);
        }
        Self { levels, rows, offsets }
    }

    /// The offsets along each axis of the points from `first` on.
    pub fn offsets(&self, first: usize) -> [&[f32]; 3] {
        self.offsets.each_ref().map(|offsets| &offsets[first..])
    }

    /// The cells of a level that have children.
    pub fn parents(&self, level: usize) -> usize {
        self.levels[level].cells.iter().filter(|cell| !cell.children.is_empty()).count()
    }
}
