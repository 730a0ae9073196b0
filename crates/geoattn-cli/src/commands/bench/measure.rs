//! The time and the peak memory of one operator on one cloud.

use std::time::Instant;

use geoattn::{PointIndex, RelFlex, Wanted};
use ndarray::{Array2, Array3};
use peakmem_alloc::PeakMemAllocTrait;
use rand::{Rng, SeedableRng};
use serde::Serialize;

use crate::heap::HEAP;

/// The scale of the all-pairs baseline, in metres. It is so much wider than the room that the pairs engine can skip no
/// pair.
pub const DENSE_SCALE: f64 = 100.0;

/// Short runs are repeated until they have taken this long, since one alone is mostly noise.
const SETTLING_SECONDS: f64 = 0.2;

#[derive(Serialize)]
pub struct Run {
    pub points: usize,
    /// The time of the quickest repeat, with the index and the planning.
    pub seconds: f64,
    /// The peak of the heap, beyond the inputs, the output and the gradients.
    pub bytes: usize,
    /// The engine of each head.
    pub engines: Vec<String>,
}

pub struct Workload {
    positions: Array2<f64>,
    qkv: [Array3<f32>; 3],
    backward: bool,
}

impl Workload {
    /// The room, with standard-normal q, k and v of this `[L, H, D]`.
    pub fn new(shape: [usize; 3], backward: bool) -> Self {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        let qkv = [(); 3].map(|()| Array3::from_shape_simple_fn(shape, || random.sample(rand_distr::StandardNormal)));
        Self { positions: geoattn_data::room(shape[0], 0).positions, qkv, backward }
    }

    pub fn measure(&self, operator: RelFlex) -> geoattn::Result<Run> {
        let start = Instant::now();
        let mut best = self.once(operator)?;
        while start.elapsed().as_secs_f64() < SETTLING_SECONDS {
            best.seconds = best.seconds.min(self.once(operator)?.seconds);
        }
        Ok(best)
    }

    fn once(&self, operator: RelFlex) -> geoattn::Result<Run> {
        let qkv = self.qkv.each_ref().map(|tensor| tensor.view());
        HEAP.reset_peak_memory();
        let start = Instant::now();
        let index = PointIndex::new(self.positions.view())?;
        let forward = operator.attention(qkv, &index)?;
        // Any tensor of the output's shape will do for its gradient.
        let backward = || operator.attention_backward(qkv, &index, &forward, qkv[0], Wanted::QKV);
        let gradients = self.backward.then(backward).transpose()?;
        let (seconds, peak) = (start.elapsed().as_secs_f64(), HEAP.get_peak_memory());
        let results = if gradients.is_some() { 4 } else { 1 } * forward.out.len() * size_of::<f32>();
        let engines = forward.plans.iter().map(|plan| plan.engine.to_string()).collect();
        Ok(Run { points: index.len(), seconds, bytes: peak.saturating_sub(results), engines })
    }
}
