//! Takes a large common part out of the values before a backward pass.
//!
//! The gradients of q, k and the geometry are sums of terms in vⱼ − outᵢ. Where the values share a part m far larger
//! than that difference, rounding swamps it. With v − m for v, and the output computed again from that, it does not:
//!
//! ```text
//! outᵢ − m = Σⱼ wᵢⱼ (vⱼ − m) / (Σⱼ wᵢⱼ + ε)  −  m ε / (Σⱼ wᵢⱼ + ε)
//! ```

use ndarray::{Array2, Axis, Ix2, Ix3};

use super::call::Clouds;
use crate::statistics;
use crate::stored::{Input, Output};

/// The rows of a head that its common part is estimated from.
const SAMPLE: usize = 15;

/// The rows that are tried for each of those, since sparse features leave many outputs zero.
const TRIES: usize = 32;

/// Rounding puts about this many steps of the stored type, at the size of the common part, into each vⱼ − outᵢ.
const ROUNDING_STEPS: f32 = 8.0;

/// The common part of each key head's values in each cloud, where it is large enough to matter.
pub(super) struct Centres(Vec<Vec<Option<Vec<f32>>>>);

/// A few rows from all over a head, without those that are zero.
fn sample(head: Input<Ix2>) -> Vec<Vec<f32>> {
    let widened = |row: usize| Some(head.row(row)).filter(|values| values.iter().any(|&value| value != 0.0));
    let found = |first: usize| (first..head.tokens().min(first + TRIES)).find_map(widened);
    (0..head.tokens()).step_by(head.tokens().div_ceil(SAMPLE).max(1)).filter_map(found).collect()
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
    pub fn find(all: &Clouds, out: &[Input<Ix3>], tol: f64) -> Self {
        let of_head = |v: Input<Ix2>, out: Input<Ix2>| {
            let outputs = sample(out);
            let centre: Vec<_> = (0..out.width()).map(|at| median(outputs.iter().map(|row| row[at]))).collect();
            let size: f32 = centre.iter().map(|value| value.abs()).sum();
            let matters = size * v.epsilon() * ROUNDING_STEPS > tol as f32 * spread(&outputs, &centre);
            (matters && size.is_finite() && size > 2.0 * spread(&sample(v), &centre)).then_some(centre)
        };
        let of_cloud = |(v, out): (&Input<Ix3>, &Input<Ix3>)| {
            let of_group = |head| (0..all.group).find_map(|at| of_head(v.head(head), out.head(head * all.group + at)));
            (0..v.shape()[1]).map(of_group).collect()
        };
        Self(all.v.iter().zip(out).map(of_cloud).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().flatten().all(Option::is_none)
    }

    /// Leaves the heads in which any row has faded as they are. Under a signed mask such a row changes with the common
    /// part itself, by far more than that part's rounding.
    pub fn keep_faded(&mut self, fading: &[Array2<f32>], group: usize) {
        for (centres, fading) in self.0.iter_mut().zip(fading) {
            for (centre, fading) in centres.iter_mut().zip(fading.axis_chunks_iter(Axis(1), group)) {
                centre.take_if(|_| fading.iter().any(|&share| share > 0.0));
            }
        }
    }

    /// Takes each head's centre off its rows, whole or, given each cloud's `[L, H]` of `shares`, times those.
    pub fn subtract(&self, clouds: Vec<Output<Ix3>>, shares: Option<&[Array2<f32>]>) {
        for (cloud, (rows, centres)) in clouds.into_iter().zip(&self.0).enumerate() {
            let heads = rows.as_input().shape()[1];
            for (head, mut rows) in rows.into_heads().into_iter().enumerate() {
                // An output has a group of heads for each of the values'.
                let Some(centre) = &centres[head * centres.len() / heads] else { continue };
                let mut values = vec![0.0; centre.len()];
                for row in 0..rows.tokens() {
                    let share = shares.map_or(1.0, |shares| shares[cloud][(row, head)]);
                    rows.as_input().read_rows([row], &mut values, centre.len());
                    values.iter_mut().zip(centre).for_each(|(value, centre)| *value -= share * centre);
                    rows.write_rows([row], [&values[..]]);
                }
            }
        }
    }
}
