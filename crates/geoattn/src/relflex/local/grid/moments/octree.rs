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
    /// The number of its children's [`Family`] in the level below, if it has any.
    pub family: Option<usize>,
}

/// The children of one cell, as places in their patch. The bits of an entry's number say which half of the cell it is
/// along each of the lattice's axes, the first axis highest.
pub(super) type Family = [Option<u32>; 8];

/// The occupied cells of one level, patch after patch.
pub(super) struct Cells {
    pub cells: Vec<Cell>,
    pub patches: Vec<Patch>,
    /// For each patch, its cells by parent. They are numbered through all patches. The top level has none.
    pub families: Vec<Vec<Family>>,
}

impl Cells {
    /// The cells of one patch.
    pub fn of(&self, patch: &Patch) -> &[Cell] {
        &self.cells[patch.cells.clone()]
    }

    /// The number of cells of the level above that have children.
    pub fn family_count(&self) -> usize {
        self.families.iter().map(Vec::len).sum()
    }

    /// Lists the families, and returns the number of each by its parent's coordinates.
    fn sort_into_families(&mut self, axes: usize) -> FxHashMap<[i32; 3], usize> {
        let mut numbers = FxHashMap::default();
        for (patch, families) in self.patches.iter().zip(&mut self.families) {
            let first = numbers.len();
            for (cell, place) in self.cells[patch.cells.clone()].iter().zip(0..) {
                let number = *numbers.entry(cell.at.map(|x| x >> 1)).or_insert(first + families.len());
                families.resize(numbers.len() - first, Family::default());
                families[number - first][cell.at[..axes].iter().fold(0, |bits, &x| 2 * bits + x as usize % 2)] =
                    Some(place);
            }
        }
        numbers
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
            let parents = levels.last_mut().map(|below| below.sort_into_families(lattice.axes)).unwrap_or_default();
            let mut all: Vec<_> = numbers.keys().chain(parents.keys()).copied().collect();
            let patches = Patch::sort(&mut all, level.patch, lattice.axes);
            let cell = |&at: &[i32; 3]| {
                let start = end;
                if let Some(&number) = numbers.get(&at) {
                    (starts[number as usize], end) = (start, start + sizes[number as usize]);
                }
                Cell { at, points: start..end, family: parents.get(&at).copied() }
            };
            levels.push(Cells {
                cells: all.iter().map(cell).collect(),
                families: vec![Vec::new(); patches.len()],
                patches,
            });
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
}
