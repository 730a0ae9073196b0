//! Between the expansion of a cell and those of its children, one axis at a time.

use super::octree::Cell;
use super::transfer::Transfer;
use super::translate::{shift, to_child, to_parent};
use crate::simd::{Link, Lookahead, Strided};

/// A level's stored expansions.
#[derive(Clone, Copy)]
pub(super) struct Expansions<'a> {
    pub degree: usize,
    pub values: &'a [f32],
}

impl Transfer<'_> {
    /// Sums into `to` the moments of some `children` among the `cells` below, which share their halves along the axes before
    /// `axis`. Those that share it along that axis too are summed first, and take the step along it together.
    pub fn add_children(
        &self,
        cells: &[Cell],
        below: Expansions,
        (children, axis): (&[u32], usize),
        degree: usize,
        (to, adds): (&mut [f32], bool),
    ) {
        let (half, is_last) = (|child: u32| cells[child as usize].half(axis), axis + 1 == self.lattice.axes);
        let groups = children.chunk_by(|&a, &b| half(a) == half(b));
        let link = |group: &[u32], array: u32| Link { matrix: half(group[0]) as u32, array };
        if is_last {
            let links: Vec<_> = groups.map(|group| link(group, group[0])).collect();
            return self.shift(axis, (to_parent(), &links), below, degree, (to, adds));
        }
        self.scratch.with(2 * self.floats(degree), |held| {
            let links = groups.zip(held.chunks_exact_mut(self.floats(degree))).zip(0..).map(|((group, held), at)| {
                self.add_children(cells, below, (group, axis + 1), degree, (held, false));
                link(group, at)
            });
            let links: Vec<_> = links.collect();
            self.shift(axis, (to_parent(), &links), Expansions { degree, values: held }, degree, (to, adds));
        });
    }

    /// Adds to a cell's polynomial that of its parent, which is among those `above`.
    pub fn inherit(&self, cell: &Cell, degree: usize, above: Expansions, to: &mut [f32]) {
        let (floats, link) =
            (self.floats(above.degree), |axis: usize| [Link { matrix: cell.half(axis) as u32, array: 0 }]);
        self.scratch.with(2 * floats, |held| {
            let mut from = Expansions { values: &above.values[cell.parent * floats..], ..above };
            for (axis, held) in (1..self.lattice.axes).zip(held.chunks_exact_mut(floats)) {
                self.shift(axis, (to_child(), &link(axis)), from, above.degree, (held, false));
                from.values = held;
            }
            self.shift(0, (to_child(), &link(0)), from, degree, (to, true));
        });
    }

    /// Takes the step along an axis between some cells and a parent or a child, which has a `degree` of its own.
    fn shift(
        &self,
        axis: usize,
        (matrices, links): (Strided, &[Link]),
        from: Expansions,
        degree: usize,
        (to, adds): (&mut [f32], bool),
    ) {
        let (lines, ahead) = (shift(self.lattice.axes, axis, [from.degree, degree]), &mut Lookahead::default());
        let (stride, floats) = (self.floats(from.degree), self.vector_floats(from.degree));
        for (start, to) in (0..stride).step_by(floats).zip(to.chunks_exact_mut(self.vector_floats(degree))) {
            if start + floats < stride {
                links.iter().for_each(|link| {
                    ahead.push(&from.values[link.array as usize * stride + start + floats..][..floats])
                });
            }
            let (arrays, fetches) = (Strided { values: &from.values[start..], stride }, ahead.waiting());
            lines.apply(self.isa, links, [matrices, arrays], (to, adds), (ahead, fetches));
        }
    }
}
