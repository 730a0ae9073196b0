//! Class and register tokens, which lead their cloud and have no place.
//!
//! The mask between one of them and any other token is 1, and no rotation comes between them. So a point's row joins two
//! attentions by their row sums: that to the points under the mask, and that to the extra tokens under none. An extra
//! token's row is attention to all keys under none.

use burn::tensor::{Tensor, activation::sigmoid};
use geoattn::{Places, PointIndex, Result};

use super::heads::{select, without_sums};
use super::relative::EPSILON;
use crate::RelFlex;

/// Which tokens of a call are extra ones.
pub(super) struct ExtraTokens {
    pub queries: Vec<bool>,
    pub keys: Vec<bool>,
    /// The key mask without the extra tokens.
    pub placed_keys: Vec<bool>,
    /// The key mask with only those.
    extra_keys: Vec<bool>,
}

fn leading(index: &PointIndex, count: usize) -> Vec<bool> {
    let starts = [0].iter().chain(index.offsets());
    starts.zip(index.offsets()).flat_map(|(start, end)| (0..end - start).map(|row| row < count)).collect()
}

impl ExtraTokens {
    /// `counts` has the number that lead each cloud of the queries, and each of the keys.
    pub fn new(counts: [usize; 2], places: Places, key_mask: Option<&[bool]>) -> Self {
        let keys = leading(places.cross_keys().unwrap_or(places.queries()), counts[1]);
        let kept_if = |is_extra: bool| {
            (0..keys.len()).map(|key| keys[key] == is_extra && key_mask.is_none_or(|mask| mask[key])).collect()
        };
        Self {
            queries: leading(places.queries(), counts[0]),
            placed_keys: kept_if(false),
            extra_keys: kept_if(true),
            keys,
        }
    }

    pub fn are_any(&self) -> bool {
        self.queries.contains(&true) || self.keys.contains(&true)
    }

    /// The whole output, given that of attention to the `placed` keys with its row sums.
    pub fn join(
        &self,
        operator: &RelFlex,
        qkv: [Tensor<3>; 3],
        places: Places,
        placed: Tensor<3>,
    ) -> Result<Tensor<3>> {
        let (unmasked, [mut out, sums]) = (operator.unmasked(), without_sums(placed));
        if self.extra_keys.contains(&true) {
            let to_extra = unmasked.clone().key_mask(self.extra_keys.clone()).row_sums(true);
            let [other, other_sums] = without_sums(to_extra.attention(qkv.clone(), places)?);
            out = if operator.feature_map().is_none() {
                // Softmax gives the sums' logarithms, which are −∞ for a row without weight.
                let share = sigmoid(other_sums.clamp_min(-1e30) - sums.clamp_min(-1e30));
                out.clone() + (other - out) * share
            } else {
                // A signed mask's sum counts by its size.
                let [a, b] = [sums, other_sums].map(|sums| sums.abs() + EPSILON);
                (out * a.clone() + other * b.clone()) / (a + b - EPSILON)
            };
        }
        let rows: Vec<_> = (0..self.queries.len()).filter(|&row| self.queries[row]).collect();
        if rows.is_empty() {
            return Ok(out);
        }
        let ([q, k, v], keys) = (qkv, places.cross_keys().unwrap_or(places.queries()));
        let own = unmasked
            .attention([select(q, 0, rows.clone()), k, v], (&places.queries().filtered(&self.queries), keys))?;
        let length = self.queries.len();
        let sources = (0..length).map(|row| rows.binary_search(&row).map_or(row, |at| length + at));
        Ok(select(Tensor::cat(vec![out, own], 0), 0, sources))
    }
}
