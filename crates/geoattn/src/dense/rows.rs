//! Tiles whose rows are whole vectors, and all that is done to them apart from products.

use crate::InstructionSet;
use crate::simd::*;

/// A matrix whose rows are whole vectors. The lanes beyond `width` hold zeros.
pub(super) struct Rows {
    pub values: Buffer,
    pub width: usize,
    pub stride: usize,
}

/// GELU is x σ(u), where u = x (`GELU[0]` + `GELU[1]` x²).
const GELU: [f32; 2] = [1.595_769_2, 0.071_354_82];

/// σ(u), and the slope of u.
#[inline(always)]
fn gate<S: Simd>(x: Vector<S>) -> (Vector<S>, Vector<S>) {
    let square = x * x;
    let power = (x * square.mul_add(GELU[1], GELU[0]) * -std::f32::consts::LOG2_E).min(splat(x.simd, 60.0));
    (splat(x.simd, 1.0) / (exp2(power) + 1.0), square.mul_add(3.0 * GELU[1], GELU[0]))
}

impl Rows {
    pub fn new(rows: usize, width: usize) -> Self {
        // An odd number of cache lines spreads a column over all sets of the cache.
        let stride = (width.div_ceil(LANES) | 1) * LANES;
        Self { values: Buffer::new(rows * stride), width, stride }
    }

    pub fn of(isa: InstructionSet, values: &[f32], rows: usize) -> Self {
        let mut copy = Self::new(rows, values.len() / rows);
        copy.read(isa, rows, values);
        copy
    }

    /// The transpose of `values`, which has `rows` rows.
    pub fn transposed(values: &[f32], rows: usize) -> Self {
        let columns = values.len() / rows;
        let mut copy = Self::new(columns, rows);
        for (column, to) in copy.values.chunks_exact_mut(copy.stride).enumerate() {
            to.iter_mut().zip(values.chunks_exact(columns)).for_each(|(to, row)| *to = row[column]);
        }
        copy
    }

    pub fn to_vec(&self, isa: InstructionSet) -> Vec<f32> {
        let rows = self.values.len() / self.stride;
        let mut values = vec![0.0; rows * self.width];
        self.write(isa, rows, &mut values, None);
        values
    }

    pub fn vectors(&self) -> usize {
        self.width.div_ceil(LANES)
    }

    #[inline(always)]
    fn rows(&self, count: usize) -> impl Iterator<Item = &[f32]> {
        self.values.chunks_exact(self.stride).take(count).map(|row| &row[..padded(self.width)])
    }

    #[inline(always)]
    fn rows_mut(&mut self, count: usize) -> impl Iterator<Item = &mut [f32]> {
        let width = padded(self.width);
        self.values.chunks_exact_mut(self.stride).take(count).map(move |row| &mut row[..width])
    }

    pub fn read(&mut self, isa: InstructionSet, rows: usize, from: &[f32]) {
        let from = from[..rows * self.width].chunks_exact(self.width);
        dispatch!(isa, simd => for (to, from) in self.rows_mut(rows).zip(from) {
            for (to, from) in to.chunks_exact_mut(LANES).zip(from.chunks(LANES)) {
                store(load_padded(simd, from), to);
            }
        });
    }

    pub fn write(&self, isa: InstructionSet, rows: usize, to: &mut [f32], plus: Option<&[f32]>) {
        let to = &mut to[..rows * self.width];
        match plus {
            Some(plus) => to.copy_from_slice(&plus[..to.len()]),
            None => to.fill(0.0),
        }
        dispatch!(isa, simd => for (from, to) in self.rows(rows).zip(to.chunks_exact_mut(self.width)) {
            for (from, to) in from.chunks_exact(LANES).zip(to.chunks_mut(LANES)) {
                add_to(load(simd, from), to);
            }
        });
    }

    /// Fills the first `rows` with one `row`, or with zeros.
    pub fn fill(&mut self, isa: InstructionSet, rows: usize, row: Option<&[f32]>) {
        let Some(row) = row else { return self.values[..rows * self.stride].fill(0.0) };
        dispatch!(isa, simd => for (at, part) in row.chunks(LANES).enumerate() {
            let part = load_padded(simd, part);
            for to in self.rows_mut(rows) {
                store(part, &mut to[at * LANES..]);
            }
        });
    }

    pub fn add_columns(&self, isa: InstructionSet, rows: usize, sums: &mut Rows) {
        dispatch!(isa, simd => for row in self.rows(rows) {
            add_scaled(simd, 1.0, row, &mut sums.values);
        });
    }

    pub fn multiply(&mut self, isa: InstructionSet, rows: usize, factors: &Rows) {
        dispatch!(isa, simd => for (row, factors) in self.rows_mut(rows).zip(factors.rows(rows)) {
            for (x, factors) in row.chunks_exact_mut(LANES).zip(factors.chunks_exact(LANES)) {
                store(load(simd, x) * load(simd, factors), x);
            }
        });
    }

    pub fn gelu(&mut self, isa: InstructionSet, rows: usize) {
        dispatch!(isa, simd => for row in self.rows_mut(rows) {
            for values in row.chunks_exact_mut(LANES) {
                let x = load(simd, values);
                store(x * gate(x).0, values);
            }
        });
    }

    pub fn gelu_and_slopes(&mut self, isa: InstructionSet, rows: usize, slopes: &mut Rows) {
        dispatch!(isa, simd => for (row, slopes) in self.rows_mut(rows).zip(slopes.rows_mut(rows)) {
            for (values, slopes) in row.chunks_exact_mut(LANES).zip(slopes.chunks_exact_mut(LANES)) {
                let x = load(simd, values);
                let (open, rise) = gate(x);
                store(x * open, values);
                store((x * open * rise).mul_add(splat(simd, 1.0) - open, open), slopes);
            }
        });
    }
}

/// LayerNorm's parameters, in whole vectors.
pub(super) struct Norm {
    gain: Vec<f32>,
    bias: Vec<f32>,
    /// 1 in the lanes that exist.
    lanes: Vec<f32>,
    /// 1 over the number of channels.
    share: f32,
}

impl Norm {
    pub fn new([gain, bias]: [&[f32]; 2]) -> Self {
        let whole = |values: &[f32]| [values, &vec![0.0; padded(values.len()) - values.len()]].concat();
        let lanes = whole(&vec![1.0; gain.len()]);
        Self { gain: whole(gain), bias: whole(bias), lanes, share: 1.0 / gain.len() as f32 }
    }

    /// Normalises `x` in place. `kept` gets the standardised rows, and 1 over each row's deviation.
    pub fn apply(&self, isa: InstructionSet, rows: usize, x: &mut Rows, mut kept: Option<(&mut Rows, &mut [f32])>) {
        dispatch!(isa, simd => for (at, row) in x.rows_mut(rows).enumerate() {
            add_scaled(simd, -self.share * dot(simd, row, &self.lanes), &self.lanes, row);
            let inverse = 1.0 / (self.share * dot(simd, row, row) + 1e-5).sqrt();
            for first in (0..row.len()).step_by(LANES) {
                let standard = load(simd, &row[first..]) * inverse;
                if let Some((to, inverses)) = &mut kept {
                    store(standard, &mut to.values[at * to.stride + first..]);
                    inverses[at] = inverse;
                }
                let [gain, bias] = [&self.gain[first..], &self.bias[first..]];
                store(standard.mul_add(load(simd, gain), load(simd, bias)), &mut row[first..]);
            }
        });
    }

    /// Turns `gradients` from the output's gradient into the input's.
    pub fn pull_back(
        &self,
        isa: InstructionSet,
        inverses: &[f32],
        standard: &Rows,
        gradients: &mut Rows,
        of_gain: &mut Rows,
    ) {
        let rows = gradients.rows_mut(inverses.len()).zip(standard.rows(inverses.len())).zip(inverses);
        dispatch!(isa, simd => for ((gradients, standard), &inverse) in rows {
            for first in (0..gradients.len()).step_by(LANES) {
                let gradient = load(simd, &gradients[first..]);
                add_to(gradient * load(simd, &standard[first..]), &mut of_gain.values[first..]);
                store(gradient * load(simd, &self.gain[first..]) * inverse, &mut gradients[first..]);
            }
            let [mean, along] = [dot(simd, gradients, &self.lanes), dot(simd, gradients, standard)];
            add_scaled(simd, -self.share * mean, &self.lanes, gradients);
            add_scaled(simd, -self.share * along, standard, gradients);
        });
    }
}
