//! Radial and Custom masks: cubic B-splines over a table of even steps.
//!
//! A spline needs one entry beyond each end. That entry continues the last two in a straight line, so the spline
//! meets the end entry exactly, may have a slope there, and stays non-negative.
//!
//! [`lookup`] evaluates a table on vectors, and [`fit`] makes one from a function. A grid takes its samples, by FFT.

mod fit;
mod lookup;

use glam::DVec3;
use ndarray::{Array2, ArrayD, ArrayView, ArrayView2, ArrayViewD, Axis, Dimension};

use super::{Kind, Mask, Scale, Shape};
use crate::error::{Error, Result, check_entries};
pub use fit::Fit;
pub(crate) use lookup::Lookup;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Table {
    /// `[1 or H, entries]`, row-major over `lengths`.
    pub entries: Array2<f64>,
    pub lengths: Vec<usize>,
    /// Whether it is a profile of ‖x‖ over [0, 1], rather than a function of x over [−1, 1]ⁿ.
    pub radial: bool,
    pub(super) by_head: bool,
}

impl Mask {
    pub(super) fn tabled(table: Table, reach: Scale) -> Result<Self> {
        Ok(Self(Kind::Local(Shape::Table(table), reach.checked("reach")?)))
    }

    /// A mask from a profile of ‖Δ‖: `[N]` or `[H, N]` non-negative cubic B-spline coefficients at even steps from 0 to `reach`.
    /// f(0) is the first entry. The last entry counts as zero, so f is zero from `reach` on.
    pub fn radial<D: Dimension>(table: ArrayView<f64, D>, reach: impl Into<Scale>) -> Result<Self> {
        if !(1..=2).contains(&table.ndim()) {
            return Err(Error::dimensions("table", table.shape(), "[N] or [H, N]"));
        }
        let by_head = table.ndim() == 2;
        Self::tabled(Table::new(table.into_dyn(), true, by_head)?, reach.into())
    }

    /// A [`Self::radial`] mask fitted to a non-negative function of the distance. It has 257 entries, or more if the
    /// function needs them. One that 16,385 cannot follow to 1e-3 is refused.
    pub fn radial_from_function(function: impl Fn(f64) -> f64, reach: f64) -> Result<Self> {
        let at_each = |distances: ArrayView2<f64>| Ok::<_, Error>(distances.column(0).mapv(&function));
        Self::radial(Fit { reach: &[reach], radial: true }.table(at_each)?.view(), reach)
    }

    /// A mask of any shape, even or not: non-negative cubic B-spline coefficients at even steps from −`reach` to `reach`,
    /// with one array axis for each of the 1 to 3 axes of Δ. Entries on the faces count as zero, and f is zero there.
    pub fn custom<D: Dimension>(table: ArrayView<f64, D>, reach: impl Into<Scale>) -> Result<Self> {
        Self::tabled(Table::new(table.into_dyn(), false, false)?, reach.into())
    }

    /// [`Self::custom`] with a table for each head, along a leading axis.
    pub fn custom_by_head<D: Dimension>(tables: ArrayView<f64, D>, reach: impl Into<Scale>) -> Result<Self> {
        Self::tabled(Table::new(tables.into_dyn(), false, true)?, reach.into())
    }

    /// A [`Self::custom`] mask fitted to a smooth non-negative function of Δ. `reach` has a value for each axis. It has
    /// 49 entries an axis, or more if the function needs them. One that a million cannot follow to 1e-3 is refused.
    pub fn custom_from_function(function: impl Fn(&[f64]) -> f64, reach: &[f64]) -> Result<Self> {
        let at_each = |offsets: ArrayView2<f64>| Ok::<_, Error>(offsets.map_axis(Axis(1), |x| function(&x.to_vec())));
        let table = Fit { reach, radial: false }.table(at_each)?;
        Self::custom(table.view(), ndarray::aview1(reach).insert_axis(Axis(0)).to_owned())
    }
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

    pub(super) fn name(&self) -> &'static str {
        if self.radial { "radial" } else { "custom" }
    }

    /// The distance beyond which it is zero, in multiples of its reach.
    pub fn support(&self) -> f64 {
        (self.lengths.len() as f64).sqrt()
    }

    pub(super) fn heads(&self) -> usize {
        self.entries.nrows()
    }

    pub(super) fn axes(&self) -> Option<usize> {
        (!self.radial).then_some(self.lengths.len())
    }

    /// Brings `values` from the shape of `entries` to the one that the caller gave.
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

    /// The entries that a coordinate touches. `at` runs from 0 to 1 over the axis.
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

    /// The weight of one entry of an axis at a coordinate of x = Δ / reach.
    pub fn weight_of(&self, axis: usize, entry: usize, x: f64) -> f64 {
        let at = if self.radial { x.abs() } else { (x + 1.0) / 2.0 };
        let touched = (x.abs() < 1.0).then(|| self.stencil(axis, at)).into_iter().flatten();
        touched.filter(|touched| touched.0 == entry).map(|(_, weight, _)| weight).sum()
    }

    /// Calls `visit` with each entry that x touches, its weight, and the weight's gradient by x.
    fn for_each_entry(&self, x: DVec3, mut visit: impl FnMut(usize, f64, DVec3)) {
        if self.radial {
            let radius = x.length();
            let direction = if radius > 0.0 { x / radius } else { DVec3::ZERO };
            if radius < 1.0 {
                for (entry, weight, slope) in self.stencil(0, radius) {
                    visit(entry, weight, direction * slope);
                }
            }
        } else if x.abs().cmplt(DVec3::ONE).all() {
            let [a, b, c] = [0, 1, 2].map(|axis| match self.lengths.get(axis) {
                Some(&length) => (self.stencil(axis, (x[axis] + 1.0) / 2.0), 4, length),
                None => ([(0, 1.0, 0.0); 4], 1, 1),
            });
            for &(i, wa, da) in &a.0[..a.1] {
                for &(j, wb, db) in &b.0[..b.1] {
                    for &(k, wc, dc) in &c.0[..c.1] {
                        let gradient = DVec3::new(da * wb * wc, wa * db * wc, wa * wb * dc) / 2.0;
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
    pub fn at(&self, head: usize, x: DVec3) -> f64 {
        let (entries, mut sum) = (self.head(head), 0.0);
        self.for_each_entry(x, |entry, weight, _| sum += weight * entries[entry]);
        sum
    }

    /// Adds the derivatives by the entries to `by_entries`, and returns those by x, all times `by_value`.
    pub(super) fn pull_back(&self, head: usize, x: DVec3, by_value: f64, by_entries: &mut [f64]) -> DVec3 {
        let (entries, mut by_x) = (self.head(head), DVec3::ZERO);
        self.for_each_entry(x, |entry, weight, gradient| {
            by_entries[entry] += by_value * weight;
            by_x += by_value * entries[entry] * gradient;
        });
        by_x
    }
}
