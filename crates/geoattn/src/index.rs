//! Where the tokens are: positions, the clouds that they belong to, and a spatial sort.

use std::{ops::Range, sync::OnceLock};

use glam::DVec3;
use ndarray::{Array3, ArrayD, ArrayView, ArrayView2, ArrayViewD, Axis, Dimension, s};

use crate::error::{Error, Result, check_entries};
use crate::shapes::span;
use crate::simd::LANES;
use crate::tensor::in_three_axes;

/// The most points in one cloud, which lets the engines count rows and grid nodes in 32 bits.
pub(crate) const MOST_POINTS: usize = 1 << 28;

/// The positions of a batch of clouds. Make it once and pass it to every layer: its spatial sort does not depend on
/// the mask, and is made on first use.
///
/// ```
/// use geoattn::{PointIndex, ndarray::Array2};
///
/// let positions = Array2::<f64>::zeros((10, 3));
/// let index = PointIndex::packed(positions.view(), &[4, 4, 10])?; // clouds of 4, 0 and 6 points
/// assert_eq!(index.offsets().len(), 3);
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PointIndex {
    /// The positions, `[L, 1 or H, n]`.
    positions: Array3<f64>,
    ends: Vec<usize>,
    /// The shape that the caller gave, which gradients come back in.
    shape: Vec<usize>,
    stacked: bool,
    /// The spatial sort of each cloud, for each head that has its own positions.
    orders: Vec<OnceLock<Order>>,
}

/// A cloud's points in the order of a k-d tree. Every aligned run of 16 · 2ᵏ points is one of its boxes.
#[derive(Clone, Debug)]
pub(crate) struct Order {
    /// The point at each place.
    pub points: Vec<u32>,
    /// The place of each point.
    pub places: Vec<u32>,
    /// The position at each place.
    pub positions: Vec<DVec3>,
}

/// Equal indices have the same positions in the same clouds, sorted yet or not.
impl PartialEq for PointIndex {
    fn eq(&self, other: &Self) -> bool {
        (&self.shape, &self.ends, self.stacked, &self.positions)
            == (&other.shape, &other.ends, other.stacked, &other.positions)
    }
}

impl PointIndex {
    /// An index of one cloud: `[L, n]`, or `[L, H, n]` with positions for each head.
    pub fn new<D: Dimension>(positions: ArrayView<f64, D>) -> Result<Self> {
        let length = positions.shape().first().copied().unwrap_or(0);
        Self::packed(positions, &[length])
    }

    /// An index of clouds laid end to end: `[L, n]` or `[L, H, n]`, and each cloud's cumulative end. Clouds may be empty.
    pub fn packed<D: Dimension>(positions: ArrayView<f64, D>, offsets: &[usize]) -> Result<Self> {
        let positions = positions.into_dyn();
        let packed = match positions.ndim() {
            2 => positions.view().insert_axis(Axis(1)),
            3 => positions.view(),
            _ => return Err(Error::dimensions("positions", positions.shape(), "[L, n] or [L, H, n]")),
        };
        let shape = (packed.shape()[0], packed.shape()[1], packed.shape()[2]);
        Self::build(positions.view(), packed, shape, offsets.to_vec(), false)
    }

    /// An index of clouds of one length: `[B, L, n]`, or `[B, H, L, n]` with positions for each head.
    pub fn stacked<D: Dimension>(positions: ArrayView<f64, D>) -> Result<Self> {
        let positions = positions.into_dyn();
        let packed = match positions.ndim() {
            3 => positions.view().insert_axis(Axis(2)),
            4 => positions.view().permuted_axes(&[0, 2, 1, 3][..]),
            _ => return Err(Error::dimensions("positions", positions.shape(), "[B, L, n] or [B, H, L, n]")),
        };
        let [clouds, length, heads, axes] = [0, 1, 2, 3].map(|axis| packed.shape()[axis]);
        let ends = (1..=clouds).map(|cloud| cloud * length).collect();
        Self::build(positions.view(), packed, (clouds * length, heads, axes), ends, true)
    }

    /// An index of sequences without positions, from their cumulative ends, for [`Mask::uniform`](crate::Mask::uniform).
    pub fn unplaced(offsets: &[usize]) -> Result<Self> {
        let length = offsets.last().copied().unwrap_or(0);
        check_offsets("offsets", offsets, length)?;
        Self::packed(ndarray::Array2::zeros((length, 0)).view(), offsets)
    }

    fn build(
        given: ArrayViewD<f64>,
        packed: ArrayViewD<f64>,
        shape: (usize, usize, usize),
        ends: Vec<usize>,
        stacked: bool,
    ) -> Result<Self> {
        if shape.1 == 0 {
            return Err(Error::dimensions("positions", given.shape(), "at least one head"));
        }
        check_offsets("positions", &ends, shape.0)?;
        check_entries("positions", given.view(), "finite coordinates", |_| true)?;
        let positions = packed.as_standard_layout().into_owned().into_shape_with_order(shape).expect("as many values");
        let orders = vec![OnceLock::new(); ends.len() * shape.1];
        Ok(Self { positions, ends, shape: given.shape().to_vec(), stacked, orders })
    }

    /// The number of points in all clouds.
    pub fn len(&self) -> usize {
        self.positions.dim().0
    }

    /// Whether there are no points at all.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of coordinates of a position.
    pub fn axes(&self) -> usize {
        self.positions.dim().2
    }

    /// Each cloud's cumulative end.
    pub fn offsets(&self) -> &[usize] {
        &self.ends
    }

    /// The same clouds, each moved so that its mean is the origin. Heads with positions of their own share one mean.
    pub fn centred(&self) -> Self {
        self.centred_on(self, &[])
    }

    /// The same clouds, each moved so that the mean of the matching cloud of `other` is the origin. The points
    /// whose entry of `unplaced` is true are put there.
    #[doc(hidden)]
    pub fn centred_on(&self, other: &Self, unplaced: &[bool]) -> Self {
        // A sort holds the positions too, so it is not carried over.
        let (positions, orders) = (self.positions.clone(), vec![OnceLock::new(); self.orders.len()]);
        let mut centred = Self { positions, orders, ends: self.ends.clone(), shape: self.shape.clone(), ..*self };
        for cloud in (0..self.ends.len().min(other.ends.len())).filter(|_| self.axes() == other.axes()) {
            let theirs = other.positions.slice(s![other.range(cloud), .., ..]);
            if let Some(mean) = theirs.mean_axis(Axis(0)).and_then(|by_head| by_head.mean_axis(Axis(0))) {
                let mut points = centred.positions.slice_mut(s![self.range(cloud), .., ..]);
                points -= &mean;
            }
        }
        let points = centred.positions.outer_iter_mut().zip(unplaced);
        points.filter(|(_, is_unplaced)| **is_unplaced).for_each(|(mut point, _)| point.fill(0.0));
        centred
    }

    /// The same clouds, packed, with only the points whose entry of `keeps` is true.
    #[doc(hidden)]
    pub fn filtered(&self, keeps: &[bool]) -> Self {
        let rows: Vec<_> = (0..self.len()).zip(keeps).filter_map(|(row, keeps)| keeps.then_some(row)).collect();
        let shape = (rows.len(), self.heads(), self.axes());
        let positions = Array3::from_shape_fn(shape, |(row, head, axis)| self.positions[(rows[row], head, axis)]);
        let ends = self.ends.iter().map(|&end| rows.partition_point(|&row| row < end)).collect();
        let orders = vec![OnceLock::new(); self.orders.len()];
        Self { shape: positions.shape().to_vec(), positions, ends, stacked: false, orders }
    }

    /// The number of heads that have positions, which is 1 where they share them.
    pub(crate) fn heads(&self) -> usize {
        self.positions.dim().1
    }

    pub(crate) fn range(&self, cloud: usize) -> Range<usize> {
        span(&self.ends, cloud)
    }

    /// One head's positions in one cloud, `[L, n]`.
    pub(crate) fn cloud(&self, cloud: usize, head: usize) -> ArrayView2<'_, f64> {
        self.positions.slice(s![self.range(cloud), head % self.heads(), ..])
    }

    /// The spatial sort of a cloud of at most three axes.
    pub(crate) fn order(&self, cloud: usize, head: usize) -> &Order {
        let slot = &self.orders[cloud * self.heads() + head % self.heads()];
        slot.get().unwrap_or_else(|| {
            // Sorted outside the lock: a thread that waits for its half of the sort may pick up another head, which
            // would come back here and wait for itself.
            let order = Order::new(self.cloud(cloud, head));
            slot.get_or_init(|| order)
        })
    }

    /// A gradient of the positions that is all zeros, `[L, 1 or H, n]`.
    pub(crate) fn zero_gradient(&self) -> Array3<f64> {
        Array3::zeros(self.positions.raw_dim())
    }

    /// Gives a [`Self::zero_gradient`] the shape that the positions came in.
    pub(crate) fn shape_gradient(&self, gradient: Array3<f64>) -> ArrayD<f64> {
        match self.shape[..] {
            [clouds, heads, length, axes] if self.stacked => {
                let stacked = gradient.into_shape_with_order((clouds, length, heads, axes)).expect("as many values");
                stacked.permuted_axes([0, 2, 1, 3]).as_standard_layout().into_owned().into_dyn()
            }
            _ => gradient.into_shape_with_order(&self.shape[..]).expect("as many values"),
        }
    }
}

/// Checks the clouds' cumulative ends. `argument` is blamed for a cloud that is too large.
fn check_offsets(argument: &'static str, ends: &[usize], length: usize) -> Result<()> {
    let mut start = 0;
    for (cloud, &end) in ends.iter().enumerate() {
        if end < start {
            let found = format!("{end} at [{cloud}], after {start}");
            return Err(Error::value("offsets", found, "cumulative ends, which never fall, rather than counts"));
        }
        if end - start > MOST_POINTS {
            let found = format!("a cloud of {} points", end - start);
            return Err(Error::shape(argument, found, format!("at most {MOST_POINTS} in one cloud")));
        }
        start = end;
    }
    if start != length {
        let expected = format!("cumulative ends, rather than counts, that finish at the number of points, {length}");
        return Err(Error::value("offsets", format!("{start} at its end"), expected));
    }
    Ok(())
}

impl Order {
    fn new(positions: ArrayView2<f64>) -> Self {
        let mut sorted: Vec<_> = positions.outer_iter().map(in_three_axes).zip(0..).collect();
        split(&mut sorted);
        let points: Vec<u32> = sorted.iter().map(|&(_, point)| point).collect();
        let mut places = vec![0; points.len()];
        for (place, &point) in points.iter().enumerate() {
            places[point as usize] = place as u32;
        }
        Self { points, places, positions: sorted.iter().map(|&(position, _)| position).collect() }
    }
}

/// Splits along the longest axis by rank. Unlike a curve over a quantised box, this loses nothing to a far stray.
fn split(points: &mut [(DVec3, u32)]) {
    if points.len() <= LANES {
        return;
    }
    let (mut low, mut high) = (points[0].0, points[0].0);
    // The extent only picks the axis, so a sample of a few hundred points will do.
    for (point, _) in points.iter().step_by(1 + points.len() / 256) {
        (low, high) = (low.min(*point), high.max(*point));
    }
    let axis = (0..3).max_by(|&a, &b| (high[a] - low[a]).total_cmp(&(high[b] - low[b]))).unwrap_or(0);
    let middle = points.len().next_power_of_two() / 2;
    points.select_nth_unstable_by(middle, |a, b| a.0[axis].total_cmp(&b.0[axis]));
    let (left, right) = points.split_at_mut(middle);
    if middle >= 2048 {
        rayon::join(|| split(left), || split(right));
    } else {
        split(left);
        split(right);
    }
}
