//! Takes a large common part out of the values before a backward pass.
//!
//! The gradients of q, k and the geometry are sums of terms in vⱼ − outᵢ. Where the values share a part m far larger
//! than that difference, rounding swamps it. With v − m for v, and the output computed again from that, it does not:
//!
//! ```text
//! outᵢ − m = Σⱼ wᵢⱼ (vⱼ − m) / (Σⱼ wᵢⱼ + ε)  −  m ε / (Σⱼ wᵢⱼ + ε)
//! ```

use ndarray::{Array, Array2, ArrayView2, ArrayViewMut3, Axis, Ix3};

use crate::statistics;
use crate::tensor::{self, Element, Layout, View, read_rows};

/// The rows of a head that its common part is estimated from.
const SAMPLE: usize = 15;

/// The rows that are tried for each of those, since sparse features leave many outputs zero.
const TRIES: usize = 32;

/// Rounding puts about this many steps of the stored type, at the size of the common part, into each vⱼ − outᵢ.
const ROUNDING_STEPS: f32 = 8.0;

/// The common part of each head's values in each cloud, where it is large enough to matter.
pub(super) struct Centres(Vec<Vec<Option<Vec<f32>>>>);

/// A few rows from all over a head, without those that are zero.
fn sample<T: Element>(head: ArrayView2<T>) -> Vec<Vec<f32>> {
    let widened = |row: usize| {
        let mut values = vec![0.0; head.ncols()];
        read_rows(head, [row], &mut values, head.ncols().max(1));
        values.iter().any(|&value| value != 0.0).then_some(values)
    };
    let found = |first: usize| (first..head.nrows().min(first + TRIES)).find_map(widened);
    (0..head.nrows()).step_by(head.nrows().div_ceil(SAMPLE).max(1)).filter_map(found).collect()
}

fn median(values: impl Iterator<Item = f32>) -> f32 {
    statistics::median(values.map(f64::from)).map_or(f32::NAN, |median| median as f32)
}

/// The median distance of the rows from a centre.
fn spread(rows: &[Vec<f32>], centre: &[f32]) -> f32 {
    median(rows.iter().map(|row| row.iter().zip(centre).map(|(value, centre)| (value - centre).abs()).sum()))
}

impl Centres {
    /// Looks at a few rows of each head's values and outputs.
    pub fn find<T: Element>(v: &[View<T, Ix3>], out: &[View<T, Ix3>], tol: f64) -> Self {
        let of_head = |v: ArrayView2<T>, out: ArrayView2<T>| {
            let outputs = sample(out);
            let centre: Vec<_> = (0..out.ncols()).map(|at| median(outputs.iter().map(|row| row[at]))).collect();
            let size: f32 = centre.iter().map(|value| value.abs()).sum();
            let matters = size * T::EPSILON * ROUNDING_STEPS > tol as f32 * spread(&outputs, &centre);
            (matters && size.is_finite() && size > 2.0 * spread(&sample(v), &centre)).then_some(centre)
        };
        let of_cloud = |(v, out): (&View<T, Ix3>, &View<T, Ix3>)| {
            (0..v.dim().1).map(|head| of_head(tensor::head(v.view(), head), tensor::head(out.view(), head))).collect()
        };
        Self(v.iter().zip(out).map(of_cloud).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().flatten().all(Option::is_none)
    }

    /// Leaves the heads in which any row has faded as they are. Under a signed mask such a row changes with the common
    /// part itself, by far more than that part's rounding.
    pub fn keep_faded(&mut self, fading: &[Array2<f32>]) {
        for (centres, fading) in self.0.iter_mut().zip(fading) {
            for (centre, fading) in centres.iter_mut().zip(fading.columns()) {
                centre.take_if(|_| fading.iter().any(|&share| share > 0.0));
            }
        }
    }

    /// Takes each head's centre off its rows, times `share(cloud, row, head)`. `ends` are those of the clouds.
    pub fn subtract<T: Element, D: Layout>(
        &self,
        from: &mut Array<T, D>,
        ends: &[usize],
        share: impl Fn(usize, usize, usize) -> f32,
    ) {
        let clouds: Vec<ArrayViewMut3<T>> = D::clouds_mut(from.view_mut(), ends);
        for (cloud, (mut rows, centres)) in clouds.into_iter().zip(&self.0).enumerate() {
            for (head, (mut rows, centre)) in rows.axis_iter_mut(Axis(1)).zip(centres).enumerate() {
                let Some(centre) = centre else { continue };
                let mut values = vec![0.0; centre.len()];
                for (row, to) in rows.outer_iter_mut().enumerate() {
                    let (to, share) = (to.into_slice().expect("a new tensor's rows"), share(cloud, row, head));
                    T::widen(to, &mut values);
                    values.iter_mut().zip(centre).for_each(|(value, centre)| *value -= share * centre);
                    T::narrow(&values, to);
                }
            }
        }
    }
}
