//! Between the expansions of a patch's cells and those of their parents, in one vector of the channels.
//!
//! A shift goes along one axis at a time, so the children that share a half along the first axes share those steps.

use super::basis::term_count;
use super::octree::Family;
use super::translate::{shift, to_child, to_parent};
use crate::simd::*;

pub(super) struct Shifts<'a> {
    pub isa: InstructionSet,
    pub scratch: &'a Pool,
    /// The lattice's number of axes.
    pub axes: usize,
    pub families: &'a [Family],
    /// The degree of the children's expansions, and that of their parents'.
    pub degrees: [usize; 2],
    /// The floats from one child's expansion to the next, and from one parent's to the next.
    pub strides: [usize; 2],
}

impl Shifts<'_> {
    /// Overwrites the moments of the `parents` with the sums of their children's.
    pub fn sum_children(&self, children: &[f32], parents: &mut [&mut [f32]]) {
        self.scratch.with(4 * self.parent_floats(), |held| {
            let (children, ahead) = (Strided { values: children, stride: self.strides[0] }, &mut Lookahead::default());
            for (at, family) in self.families.iter().enumerate() {
                parents.get(at + 1).inspect(|next| ahead.push(next));
                self.sum(&family[..1 << self.axes], children, parents[at], held, ahead);
            }
        });
    }

    /// Adds the polynomials of the `parents` to those of their `children`.
    pub fn inherit(&self, parents: &[f32], children: &mut [f32]) {
        self.scratch.with(2 * self.parent_floats(), |held| {
            let ahead = &mut Lookahead::default();
            for (family, start) in self.families.iter().zip((0..).step_by(self.strides[1])) {
                let next = parents.get(start + self.strides[1]..).and_then(|next| next.get(..self.parent_floats()));
                next.inspect(|next| ahead.push(next));
                self.hand_down(&family[..1 << self.axes], &parents[start..], children, held, ahead);
            }
        });
    }

    fn parent_floats(&self) -> usize {
        term_count(self.axes, self.degrees[1]) * LANES
    }

    /// The axis along which a part of a family is halved, and each half that has a child, after its number.
    fn halves<'f>(&self, part: &'f [Option<u32>]) -> (usize, impl Iterator<Item = (u32, &'f [Option<u32>])>) {
        let halves = (0..).zip(part.chunks(part.len() / 2)).filter(|(_, half)| half.iter().any(Option::is_some));
        (self.axes - part.len().ilog2() as usize, halves)
    }

    /// Overwrites `to` with the moments of a `part` of a family, shifted along the axes that it spans.
    fn sum(&self, part: &[Option<u32>], children: Strided, to: &mut [f32], held: &mut [f32], ahead: &mut Lookahead) {
        let ((axis, halves), stride) = (self.halves(part), self.parent_floats());
        let (sums, held) = held.split_at_mut(if part.len() == 2 { 0 } else { 2 * stride });
        let (mut links, mut count) = ([Link { matrix: 0, array: 0 }; 2], 0);
        for (matrix, half) in halves {
            let array = if let &[Some(child)] = half {
                child
            } else {
                self.sum(half, children, &mut sums[matrix as usize * stride..], held, ahead);
                matrix
            };
            (links[count], count) = (Link { matrix, array }, count + 1);
        }
        let (from, degree) = if part.len() == 2 {
            (children, self.degrees[0])
        } else {
            (Strided { values: sums, stride }, self.degrees[1])
        };
        let (lines, fetches) = (shift(self.axes, axis, [degree, self.degrees[1]]), ahead.waiting().div_ceil(2));
        lines.apply(self.isa, &links[..count], [to_parent(), from], (to, false), (ahead, fetches));
    }

    /// Adds a polynomial to the children in a `part` of a family, shifted along the axes that the part spans.
    fn hand_down(
        &self,
        part: &[Option<u32>],
        from: &[f32],
        children: &mut [f32],
        held: &mut [f32],
        ahead: &mut Lookahead,
    ) {
        let ((axis, halves), from) = (self.halves(part), [to_child(), Strided { values: from, stride: 0 }]);
        for (matrix, half) in halves {
            let mut step = |degree: usize, to: (&mut [f32], bool)| {
                let (lines, fetches) = (shift(self.axes, axis, [self.degrees[1], degree]), ahead.waiting().div_ceil(2));
                lines.apply(self.isa, &[Link { matrix, array: 0 }], from, to, (ahead, fetches));
            };
            if let &[Some(child)] = half {
                step(self.degrees[0], (&mut children[child as usize * self.strides[0]..], true));
            } else {
                let (shifted, held) = held.split_at_mut(self.parent_floats());
                step(self.degrees[1], (shifted, false));
                self.hand_down(half, shifted, children, held, ahead);
            }
        }
    }
}
