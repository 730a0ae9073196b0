//! One Gaussian's windows along an axis: the maps between each cell's polynomials and the blocks of nodes around it.

use std::f64::consts::FRAC_PI_2;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::basis::POWERS;
use super::ladder::Term;
use super::translate::{EDGE, chebyshev_fit};
use crate::simd::{Link, Strided};

/// A factor under this share of a window's value at its radius is zero. Three in a row could give a slow subnormal number.
const FAINTEST_SHARE: f64 = 1e-5;

/// The node at which the first cell starts. A patch is then about centred on the blocks that it is as long as, and a cloud
/// far smaller than the spacing lies where the nodes' ripple is zero.
const SHIFT: f64 = -0.25;

/// Which way a map goes, and whether it applies the Gaussian or its derivative by the logarithm of that axis's scale.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Map {
    Spread,
    Gather,
    GatherByScale,
}

/// A [`Map`] between one cell and one block, as `[input, output]`.
type Matrix = [f32; EDGE * POWERS];

/// One cell's window along one axis.
pub(super) struct Window {
    /// The blocks that it meets.
    pub blocks: Range<i32>,
    /// The number of its matrix for the first of those.
    first_matrix: usize,
}

pub(super) struct Windows {
    /// The number of axes that have nodes. Along any other, a cell is one node.
    axes: usize,
    by_coordinate: FxHashMap<i32, Window>,
    flat: Window,
    /// For each [`Map`], the matrices of all windows.
    matrices: [Vec<Matrix>; 3],
}

/// The blocks that any of some windows meets, given those in order.
pub(super) fn union<'a>(windows: impl Iterator<Item = &'a Window>) -> impl Iterator<Item = i32> {
    let fresh =
        |end: &mut i32, window: &Window| Some(std::mem::replace(end, window.blocks.end).max(window.blocks.start)..*end);
    windows.scan(i32::MIN, fresh).flatten()
}

impl Window {
    /// The link of an `array` between the cell and a block, if the window meets that.
    pub fn link(&self, block: i32, array: usize) -> Option<Link> {
        let matrix = || self.first_matrix + (block - self.blocks.start) as usize;
        self.blocks.contains(&block).then(|| Link { matrix: matrix() as u32, array: array as u32 })
    }
}

impl Windows {
    /// The windows of the cells of a `side`, at the given coordinates along any axis.
    pub fn new(term: &Term, side: f64, axes: usize, coordinates: impl Iterator<Item = i32>) -> Self {
        let (side, radius, gain) =
            (side / term.spacing, term.radius / term.spacing, term.spacing / term.gaussian.width);
        let mut flat = [[0.0; EDGE * POWERS]; 3];
        (flat[Map::Spread as usize][0], flat[Map::Gather as usize][0]) = (1.0, 1.0);

        let height = (gain / FRAC_PI_2.sqrt() * term.gaussian.weight.powf(1.0 / axes as f64)).sqrt();
        let faintest = FAINTEST_SHARE * height * (-(radius * gain).powi(2)).exp();
        let (samples, fit) = chebyshev_fit(term.degree + 2);
        let of_block = |cell: i32, block: i32| {
            let mut sums = [[[0.0; POWERS]; EDGE]; 2];
            for (node, (sample, fit)) in
                (0..EDGE).flat_map(|node| samples.iter().zip(fit.columns()).map(move |at| (node, at)))
            {
                let nodes = (f64::from(cell) + 0.5 + sample / 2.0) * side + SHIFT
                    - (f64::from(block) * EDGE as f64 + node as f64);
                let square = (nodes * gain).powi(2);
                let value = height * (-square).exp();
                for (degree, share) in fit.iter().enumerate().take(term.degree + 1) {
                    sums[0][node][degree] += share * value;
                    sums[1][node][degree] += share * value * (4.0 * square - 1.0);
                }
            }
            let factor = |factor: f64| if factor.abs() < faintest { 0.0 } else { factor as f32 };
            let to_terms =
                |sums: &[[f64; POWERS]; EDGE]| std::array::from_fn(|at| factor(sums[at / POWERS][at % POWERS]));
            let to_nodes = |sums: &[[f64; POWERS]; EDGE]| std::array::from_fn(|at| factor(sums[at % EDGE][at / EDGE]));
            [to_nodes(&sums[0]), to_terms(&sums[0]), to_terms(&sums[1])]
        };
        let mut matrices = flat.map(|flat| vec![flat]);
        let mut window = |cell: i32| {
            let (centre, block) =
                ((f64::from(cell) + 0.5) * side + SHIFT, |node: f64| (node / EDGE as f64).floor() as i32);
            let blocks = block((centre - radius).ceil())..block((centre + radius).floor()) + 1;
            let first_matrix = matrices[0].len();
            for block in blocks.clone() {
                matrices.iter_mut().zip(of_block(cell, block)).for_each(|(all, matrix)| all.push(matrix));
            }
            Window { blocks, first_matrix }
        };
        let mut by_coordinate = FxHashMap::default();
        coordinates.for_each(|cell| _ = by_coordinate.entry(cell).or_insert_with(|| window(cell)));
        Self { axes, by_coordinate, flat: Window { blocks: 0..1, first_matrix: 0 }, matrices }
    }

    /// The matrices that links refer to.
    pub fn matrices(&self, map: Map) -> Strided<'_> {
        Strided { values: self.matrices[map as usize].as_flattened(), stride: EDGE * POWERS }
    }

    /// The nodes of a block along an axis.
    pub fn edge(&self, axis: usize) -> usize {
        if axis < self.axes { EDGE } else { 1 }
    }

    /// The window of the cells at a coordinate along an axis.
    pub fn of(&self, axis: usize, cell: i32) -> &Window {
        if axis < self.axes { &self.by_coordinate[&cell] } else { &self.flat }
    }
}
