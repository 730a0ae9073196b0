//! What a task with classes asks of its network, and how it reads the answer.

use ndarray::{Array2, ArrayView1};

use super::batch::{Batch, Sample};
use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::recipe::{self, Recipe};

/// A network that gives a batch its logits: `[targets, classes]`, in the order of the batch's targets.
pub type Model<'a> = recipe::Model<'a, Batch, Array2<f32>>;

/// The sizes that a task gives the network's two ends.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The number of a point's features.
    pub inputs: usize,
    pub classes: usize,
    /// The number of targets for each point, or 0 for one target a cloud.
    pub targets: usize,
    /// A sample's width in the finest cells. The paper's sampled frequencies are in radians across it.
    pub extent: f64,
}

/// A task whose network takes a [`Batch`] of points to logits.
pub trait PointTask: Recipe<Batch = Batch, Input = Batch, Output = Array2<f32>> {
    fn layout(config: &Config) -> Result<Layout>;
}

/// The weight of each class in the loss. Rare classes count for more.
pub fn class_weights(config: &Config) -> Vec<f32> {
    config.found.classes.iter().map(|class| (class.count as f64).powf(-config.settings.balance) as f32).collect()
}

/// Each sample's probabilities, `[targets, classes]`, in the order of its points. `targets` is as in [`Layout`].
pub(crate) fn probabilities(model: Model, samples: Vec<Sample>, targets: usize) -> Result<Vec<Array2<f32>>> {
    let batch = Batch::new(samples, &model.config.settings)?;
    let logits = (model.network)(&batch)?;
    let (classes, targets_each, logits) = (logits.ncols(), targets.max(1), logits.as_standard_layout());
    let mut rows = logits.as_slice().expect("rows end to end").chunks_exact(classes * targets_each);
    let of_sample = |order: &Vec<u32>| {
        let order = if targets == 0 { &[0] } else { &order[..] };
        let mut all = Array2::zeros((order.len() * targets_each, classes));
        for (&point, row) in order.iter().zip(&mut rows) {
            all.as_slice_mut().expect("a new array")[point as usize * row.len()..][..row.len()].copy_from_slice(row);
        }
        for mut row in all.rows_mut() {
            let most = row.fold(f32::MIN, |most, &x: &f32| most.max(x));
            row.mapv_inplace(|x| (x - most).exp());
            row /= row.sum();
        }
        if all.sum().is_finite() {
            Ok(all)
        } else {
            Err(unsuitable!("the run's weights give results that are not finite"))
        }
    };
    batch.orders.iter().map(of_sample).collect()
}

/// The first class with the highest probability.
pub(crate) fn likeliest(probabilities: ArrayView1<f32>) -> u16 {
    (0..probabilities.len()).fold(0, |best, at| if probabilities[at] > probabilities[best] { at } else { best }) as u16
}
