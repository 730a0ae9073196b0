//! The attention that `geoattn attend` runs under its mask: linear, or softmax.

use geoattn::{Engine, Features, Mask, MaskedSoftmax, Places, PointIndex, RelFlex, reference};
use ndarray::{Array1, Array3, ArrayView2, ArrayView3, s};

use crate::numbers::grouped;

#[derive(Clone, Copy)]
pub struct Operator {
    pub is_softmax: bool,
    /// The feature map of linear attention.
    pub features: Features,
    pub engine: Engine,
    pub tol: f64,
}

/// An attention's result, with an entry for each head beside the output.
pub struct Attended {
    pub out: Array3<f32>,
    pub engines: Vec<Engine>,
    /// How each head was computed, in words.
    pub plans: Vec<String>,
}

impl Operator {
    pub fn title(self) -> &'static str {
        if self.is_softmax { "Masked softmax" } else { "RelFlexformer" }
    }

    fn linear(self, mask: &Mask) -> RelFlex<'_> {
        RelFlex::new(mask).features(self.features).tol(self.tol).engine(self.engine)
    }

    fn softmax(self, mask: &Mask) -> MaskedSoftmax<'_> {
        MaskedSoftmax::new(mask).tol(self.tol)
    }

    pub fn attention(self, mask: &Mask, qkv: [ArrayView3<f32>; 3], index: &PointIndex) -> geoattn::Result<Attended> {
        if self.is_softmax {
            let forward = self.softmax(mask).attention(qkv, index)?;
            let plan = |pairs: &u64| format!("pairs, {} keys a query", grouped((pairs / index.len() as u64) as usize));
            let plans: Vec<_> = forward.pairs.iter().map(plan).collect();
            return Ok(Attended { out: forward.out, engines: vec![Engine::Pairs; plans.len()], plans });
        }
        let forward = self.linear(mask).attention(qkv, index)?;
        let (engines, plans) = forward.plans.iter().map(|plan| (plan.engine, plan.to_string())).unzip();
        Ok(Attended { out: forward.out, engines, plans })
    }

    /// The output in float64, from dense sums.
    pub fn exact(self, mask: &Mask, qkv: [ArrayView3<f64>; 3], places: Places) -> geoattn::Result<Array3<f64>> {
        match self.is_softmax {
            true => reference::softmax_attention(qkv, places, &self.softmax(mask)),
            false => reference::relflex_attention(qkv, places, mask, self.features),
        }
    }

    /// The exact weights of one query, in the first head.
    pub fn row(
        self,
        mask: &Mask,
        qk: [ArrayView3<f32>; 2],
        index: &PointIndex,
        query: usize,
    ) -> geoattn::Result<Array1<f64>> {
        match self.is_softmax {
            true => self.softmax(mask).attention_row(qk, index, query, 0),
            false => self.linear(mask).attention_row(qk, index, query, 0),
        }
    }

    /// The mask between each point and the one numbered `key` as it is computed, and the engine that did so.
    pub fn applied_mask(
        self,
        mask: &Mask,
        positions: ArrayView2<f64>,
        index: &PointIndex,
        key: usize,
    ) -> geoattn::Result<(Array1<f64>, Engine)> {
        let mut x = Array3::<f32>::zeros((index.len(), 1, 1));
        if self.is_softmax {
            // With one key and no logits, a row's sum is the mask.
            let (keys, one) = (PointIndex::new(positions.slice(s![key..=key, ..]))?, x.slice(s![..1, .., ..]));
            let forward = self.softmax(mask).log_sums(true).attention([x.view(), one, one], (index, &keys))?;
            return Ok((forward.out.slice(s![.., 0, 1]).mapv(|log_sum| f64::from(log_sum).exp()), Engine::Pairs));
        }
        x[(key, 0, 0)] = 1.0;
        let response = self.linear(mask).fast_mult(x.view(), index)?;
        let engine = response.plans.first().map_or(self.engine, |plan| plan.engine);
        Ok((response.out.iter().map(|&value| f64::from(value)).collect(), engine))
    }
}
