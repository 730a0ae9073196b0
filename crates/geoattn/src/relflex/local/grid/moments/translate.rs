//! The maps along one axis at a time: between a cell and its parent, and between a patch and the nodes.

use std::f64::consts::PI;
use std::sync::{LazyLock, OnceLock};

use ndarray::Array2;

use super::basis::{Basis, Line, POWERS};
use super::route::Step;
use crate::simd::*;

/// The nodes along one side of a block. Smaller blocks waste fewer nodes around a window; four still fill a tile of sums.
pub(super) const EDGE: usize = 4;

/// The matrices that take moments from the lower and the upper half of a cell to the whole.
static TO_PARENT: LazyLock<Vec<f32>> = LazyLock::new(|| halves().into_iter().flat_map(Array2::reversed_axes).collect());

/// The matrices that take a polynomial from a cell to its halves.
static TO_CHILD: LazyLock<Vec<f32>> = LazyLock::new(|| halves().into_iter().flatten().collect());

/// For each half of a cell, the cell's polynomials as sums of the half's.
fn halves() -> [Array2<f32>; 2] {
    let (samples, fit) = chebyshev_fit(POWERS);
    [-1.0, 1.0].map(|side: f64| {
        let value = |(degree, at): (usize, usize)| (degree as f64 * ((samples[at] + side) / 2.0).acos()).cos();
        let sums = Array2::from_shape_fn((POWERS, POWERS), value).dot(&fit.t());
        // The lower triangle is all there is, and rounding must not fill the rest.
        sums.mapv(|factor| if factor.abs() < 1e-12 { 0.0 } else { factor as f32 })
    })
}

/// So many Chebyshev points, and the matrix that takes a function's values there to its coefficients.
pub(super) fn chebyshev_fit(count: usize) -> (Vec<f64>, Array2<f64>) {
    let angle = |at: usize| PI * (at as f64 + 0.5) / count as f64;
    let entry = |(degree, at): (usize, usize)| {
        (degree as f64 * angle(at)).cos() * if degree == 0 { 1.0 } else { 2.0 } / count as f64
    };
    ((0..count).map(|at| angle(at).cos()).collect(), Array2::from_shape_fn((count, count), entry))
}

/// The matrices of a [`shift`] to a cell's parent, for the lower and the upper half.
pub(super) fn to_parent() -> Strided<'static> {
    Strided { values: &TO_PARENT, stride: POWERS * POWERS }
}

/// The matrices of a [`shift`] to a cell's lower and upper half.
pub(super) fn to_child() -> Strided<'static> {
    Strided { values: &TO_CHILD, stride: POWERS * POWERS }
}

/// The lines along an `axis` of an expansion over so many `axes`, `from` one degree `to` another.
pub(super) fn shift(axes: usize, axis: usize, [from, to]: [usize; 2]) -> &'static LineMap {
    static SHIFTS: [OnceLock<Box<LineMap>>; 9 * POWERS * POWERS] = [const { OnceLock::new() }; _];
    SHIFTS[(((axes - 1) * 3 + axis) * POWERS + from) * POWERS + to].get_or_init(|| {
        let places = |line: &Line| LinePlaces { inputs: line.terms(from).collect(), outputs: line.terms(to).collect() };
        Box::new(LineMap::new(&Vec::from_iter(Basis::of(axes).lines(axis, to).iter().map(places)), POWERS))
    })
}

/// The lines of each [`Step`], for one degree and one order of axes.
///
/// A row is `[line, node a]`, and a stop `[line, node b, node a]`. A block is `[x, y, z]`, whatever the order.
pub(super) struct Steps {
    outward: [LineMap; 3],
    inward: [LineMap; 3],
}

impl Steps {
    /// The steps of an expansion over so many `axes`, which are taken in the given `order`.
    pub fn of(axes: usize, order: [usize; 3], degree: usize) -> &'static Self {
        static STEPS: [OnceLock<Box<Steps>>; 27 * POWERS] = [const { OnceLock::new() }; _];
        STEPS[(((axes - 1) * 3 + order[0]) * 3 + order[1]) * POWERS + degree].get_or_init(|| {
            let lines = |step: usize| Self::outward_lines(axes, order, degree, step);
            let reversed = |LinePlaces { inputs, outputs }| LinePlaces { inputs: outputs, outputs: inputs };
            Box::new(Self {
                outward: [0, 1, 2].map(|step| LineMap::new(&lines(step), EDGE)),
                inward: [0, 1, 2]
                    .map(|step| LineMap::new(&Vec::from_iter(lines(step).into_iter().map(reversed)), POWERS)),
            })
        })
    }

    /// Each line of terms of one step, at each of the nodes that the steps before it have led to.
    fn outward_lines(axes: usize, order: [usize; 3], degree: usize, step: usize) -> Vec<LinePlaces> {
        let edge = |axis: usize| if axis < axes { EDGE } else { 1 };
        let (edges, strides) = (order.map(edge), order.map(|axis| (axis + 1..3).map(edge).product::<usize>()));
        let earlier = edges[..step].iter().product::<usize>();
        let output = |at: usize, column: usize, node: usize| match step {
            2 => column % edges[0] * strides[0] + column / edges[0] * strides[1] + node * strides[2],
            _ => (at * edges[step] + node) * earlier + column,
        };
        let places = |at: usize, line: &Line, column: usize| LinePlaces {
            inputs: line.terms(degree).map(|term| term * earlier + column).collect(),
            outputs: (0..edges[step]).map(|node| output(at, column, node)).collect(),
        };
        let lines = Basis::of(axes).lines_at_step(order, step, degree).iter().enumerate();
        lines.flat_map(|(at, line)| (0..earlier).map(move |column| places(at, line, column))).collect()
    }

    pub fn lines(&self, step: Step) -> &LineMap {
        match step {
            Step::CellsToRow => &self.outward[0],
            Step::RowsToStop => &self.outward[1],
            Step::StopsToBlock => &self.outward[2],
            Step::BlocksToStop => &self.inward[2],
            Step::StopsToRow => &self.inward[1],
            Step::RowsToCell => &self.inward[0],
        }
    }

    /// The floats of one vector of a cell, a row, a stop and a block.
    pub fn floats(&self) -> [usize; 4] {
        let [row, stop, block] = &self.outward;
        [&self.inward[0], row, stop, block].map(LineMap::output_floats)
    }
}
