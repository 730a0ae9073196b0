//! Radial and Custom masks: cubic B-splines over a table of even steps.
//!
//! A spline needs one entry beyond each end. That entry continues the last two in a straight line, so the spline
//! meets the end entry exactly, may have a slope there, and stays non-negative.

use ndarray::{Array2, ArrayD, ArrayViewD};

use crate::error::{Error, Result, check_entries};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Table {
    /// `[1 or H, entries]`, row-major over `lengths`.
    pub entries: Array2<f64>,
    pub lengths: Vec<usize>,
    /// A profile of ‖x‖ over [0, 1], rather than a function of x over [−1, 1]ⁿ.
    pub radial: bool,
    pub(super) by_head: bool,
}

/// The entries that one coordinate touches, with their weights and the weights' derivatives.
type Stencil = [(usize, f64, f64); 4];

impl Table {
    pub(super) fn new(table: ArrayViewD<f64>, radial: bool, by_head: bool) -> Result<Self> {
        let lengths = table.shape().get(usize::from(by_head)..).unwrap_or_default().to_vec();
        let fewest = if radial { 2 } else { 3 };
        if !(1..=3).contains(&lengths.len()) || table.is_empty() || lengths.iter().any(|&length| length < fewest) {
            let expected = format!("1 to 3 axes for each head, with at least {fewest} entries along each");
            return Err(Error::dimensions("table", table.shape(), expected));
        }
        check_entries("table", table.view(), "finite entries, at least 0", |entry| entry >= 0.0)?;
        let count = lengths.iter().product();
        let entries = Array2::from_shape_vec((table.len() / count, count), table.iter().copied().collect());
        Ok(Self { entries: entries.expect("as many values"), lengths, radial, by_head })
    }

    pub(super) fn heads(&self) -> usize {
        self.entries.nrows()
    }

    pub(super) fn axes(&self) -> Option<usize> {
        (!self.radial).then_some(self.lengths.len())
    }

    /// From the shape of `entries` to the one that the caller gave.
    pub(super) fn as_given(&self, values: Array2<f64>) -> ArrayD<f64> {
        let shape: Vec<usize> = self.by_head.then_some(self.heads()).into_iter().chain(self.lengths.clone()).collect();
        values.into_shape_with_order(shape).expect("as many values")
    }

    /// The entries, with their factors, that make up coefficient `index − 1` of an axis. Pinned ends give none.
    pub fn sources(&self, axis: usize, index: usize) -> [(usize, f64); 2] {
        let last = self.lengths[axis] - 1;
        let sources = match index.checked_sub(1) {
            None => [(0, 2.0), (1, -1.0)],
            Some(index) if index > last => [(last, 2.0), (last - 1, -1.0)],
            Some(index) => [(index, 1.0), (index, 0.0)],
        };
        sources.map(|(entry, factor)| (entry, if entry == last || (entry == 0 && !self.radial) { 0.0 } else { factor }))
    }

    /// `at` runs from 0 to 1 over the axis.
    fn stencil(&self, axis: usize, at: f64) -> Stencil {
        let steps = self.lengths[axis] - 1;
        let cell = ((at * steps as f64) as usize).min(steps - 1);
        let t = at * steps as f64 - cell as f64;
        let u = 1.0 - t;
        let weights = [u * u * u, 4.0 - 3.0 * t * t * (1.0 + u), 4.0 - 3.0 * u * u * (1.0 + t), t * t * t];
        let slopes = [-u * u, t * (3.0 * t - 4.0), u * (4.0 - 3.0 * u), t * t];
        let first = cell.saturating_sub(1);
        let mut stencil = [0, 1, 2, 3].map(|i| ((first + i).min(steps), 0.0, 0.0));
        for i in 0..4 {
            for (entry, factor) in self.sources(axis, cell + i) {
                stencil[entry - first].1 += factor * weights[i] / 6.0;
                stencil[entry - first].2 += factor * slopes[i] / 2.0 * steps as f64;
            }
        }
        stencil
    }

    /// Calls `visit` with each entry that x touches, its weight, and the weight's gradient by x.
    fn for_each_entry(&self, x: [f64; 3], mut visit: impl FnMut(usize, f64, [f64; 3])) {
        if self.radial {
            let radius = x.iter().map(|x| x * x).sum::<f64>().sqrt();
            let direction = x.map(|x| if radius > 0.0 { x / radius } else { 0.0 });
            if radius < 1.0 {
                for (entry, weight, slope) in self.stencil(0, radius) {
                    visit(entry, weight, direction.map(|direction| direction * slope));
                }
            }
        } else if x.iter().all(|x| x.abs() < 1.0) {
            let [a, b, c] = [0, 1, 2].map(|axis| match self.lengths.get(axis) {
                Some(&length) => (self.stencil(axis, (x[axis] + 1.0) / 2.0), 4, length),
                None => ([(0, 1.0, 0.0); 4], 1, 1),
            });
            for &(i, wa, da) in &a.0[..a.1] {
                for &(j, wb, db) in &b.0[..b.1] {
                    for &(k, wc, dc) in &c.0[..c.1] {
                        let gradient = [da * wb * wc / 2.0, wa * db * wc / 2.0, wa * wb * dc / 2.0];
                        visit((i * b.2 + j) * c.2 + k, wa * wb * wc, gradient);
                    }
                }
            }
        }
    }

    pub fn head(&self, head: usize) -> &[f64] {
        self.entries.row(head % self.heads()).to_slice().expect("entries are stored contiguously")
    }

    /// The value at x = Δ / reach.
    pub fn at(&self, head: usize, x: [f64; 3]) -> f64 {
        let (entries, mut sum) = (self.head(head), 0.0);
        self.for_each_entry(x, |entry, weight, _| sum += weight * entries[entry]);
        sum
    }

    /// Adds the derivatives by the entries to `own`, and returns those by x, all times `by_value`.
    pub(super) fn pull_back(&self, head: usize, x: [f64; 3], by_value: f64, own: &mut [f64]) -> [f64; 3] {
        let (entries, mut by_x) = (self.head(head), [0.0; 3]);
        self.for_each_entry(x, |entry, weight, gradient| {
            own[entry] += by_value * weight;
            by_x = [0, 1, 2].map(|axis| by_x[axis] + by_value * entries[entry] * gradient[axis]);
        });
        by_x
    }
}
