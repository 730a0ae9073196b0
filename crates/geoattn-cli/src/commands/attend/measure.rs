//! Looks into a finished run: its error, the mask as it was applied, and the query's rows of attention.

use geoattn::{Engine, Mask, PointIndex};
use ndarray::{Array1, Array3, ArrayView2, ArrayView3, Axis, s};

use super::operator::Operator;
use super::picture::MaskSamples;
use crate::masks::Kind;

/// The operator's arguments.
pub struct Run<'a> {
    pub positions: ArrayView2<'a, f64>,
    pub index: &'a PointIndex,
    pub qkv: [ArrayView3<'a, f32>; 3],
    pub kind: Kind,
    /// The mask's scale for each head.
    pub scales: &'a [f64],
    pub operator: Operator,
    pub seed: u64,
}

impl Run<'_> {
    /// One head's mask and `[q, k, v]`, as a run with a single head.
    fn head(&self, head: usize) -> geoattn::Result<(Mask, [ArrayView3<'_, f32>; 3])> {
        let mask = self.kind.mask(head, &self.scales[head..=head], self.seed)?;
        Ok((mask, self.qkv.each_ref().map(|tensor| tensor.slice(s![.., head..=head, ..]))))
    }

    /// The relative L2 error of these `rows` of `out` against the float64 reference.
    pub fn error(&self, out: &Array3<f32>, rows: &[usize]) -> geoattn::Result<f64> {
        let queries = PointIndex::new(self.positions.select(Axis(0), rows).view())?;
        let (mut error, mut size, mut least_size) = (0.0, 0.0, 0.0);
        // A head at a time, so that the float64 copies stay smaller than the inputs.
        for head in 0..self.scales.len() {
            let (mask, [q, k, v]) = self.head(head)?;
            let (q, k, v) = (q.select(Axis(0), rows).mapv(f64::from), k.mapv(f64::from), v.mapv(f64::from));
            let exact = self.operator.exact(&mask, [q.view(), k.view(), v.view()], (&queries, self.index).into())?;
            let found = out.slice(s![.., head..=head, ..]).select(Axis(0), rows).mapv(f64::from);
            let squares = |values: &Array3<f64>| values.fold(0.0, |sum, value| sum + value * value);
            error += squares(&(found - &exact));
            size += squares(&exact);
            // An output under a thousandth of v's size counts as that size.
            least_size += 1e-6 * squares(&v) * rows.len() as f64 / self.index.len() as f64;
        }
        Ok(if error == 0.0 { 0.0 } else { (error / size.max(least_size)).sqrt() })
    }

    /// The weights that `query` gives under softmax, the Performer and the run's own attention.
    pub fn rows(&self, query: usize, head: usize) -> geoattn::Result<[Array1<f64>; 3]> {
        let (mask, [q, k, _]) = self.head(head)?;
        let unmasked =
            |is_softmax| Operator { is_softmax, ..self.operator }.row(&Mask::uniform(), [q, k], self.index, query);
        Ok([unmasked(true)?, unmasked(false)?, self.operator.row(&mask, [q, k], self.index, query)?])
    }

    /// The mask around `query` as it is computed, beside its definition. The head's `engine` is imposed, as the
    /// planner might pick another for a single channel.
    pub fn mask_samples(&self, query: usize, head: usize, engine: Engine) -> geoattn::Result<MaskSamples> {
        let (mask, _) = self.head(head)?;
        let (applied, engine) =
            Operator { engine, ..self.operator }.applied_mask(&mask, self.positions, self.index, query)?;
        let exact = self
            .positions
            .outer_iter()
            .map(|point| mask.value(0, &[0, 1, 2].map(|axis| point[axis] - self.positions[(query, axis)])));
        Ok(MaskSamples {
            reach: self.kind.reach().map(|reach| reach * self.scales[head]),
            profile: (self.kind != Kind::Spectral).then(|| mask.clone()),
            exact: exact.collect::<Result<_, _>>()?,
            applied,
            engine: engine.to_string(),
            tol: self.operator.tol,
        })
    }
}
