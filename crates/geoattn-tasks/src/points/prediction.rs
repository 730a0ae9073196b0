//! What a task with classes asks of its network, and how it reads the answer.

use ndarray::{Array2, ArrayView1, ArrayView2};
use rand::Rng;

use super::batch::{Batch, Sample};
use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::random::random;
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
    /// The class of the ground, if the network takes a second look with each point's height over it.
    pub ground: Option<usize>,
}

/// A task whose network takes a [`Batch`] of points to logits.
pub trait PointTask: Recipe<Batch = Batch, Input = Batch, Output = Array2<f32>> {
    fn layout(config: &Config) -> Result<Layout>;
}

/// The seed of each block's sampled mask, in the order of the network's blocks.
pub fn mask_seeds(seed: u32) -> impl FnMut() -> u64 {
    let mut random = random(seed, u64::MAX);
    move || random.random()
}

/// The weight of each class in the loss. Rare classes count for more.
pub fn class_weights(config: &Config) -> Vec<f32> {
    config.found.classes.iter().map(|class| (class.count.max(1) as f64).powf(-config.settings.balance) as f32).collect()
}

/// Writes the `probabilities` of some `logits`, which are first divided by the `temperature`.
pub(super) fn softmax(logits: &[f32], temperature: f32, probabilities: &mut [f32]) {
    let most = logits.iter().copied().fold(f32::MIN, f32::max);
    probabilities.iter_mut().zip(logits).for_each(|(to, logit)| *to = ((logit - most) / temperature).exp());
    let sum: f32 = probabilities.iter().sum();
    probabilities.iter_mut().for_each(|probability| *probability /= sum);
}

/// One class for each of a batch's `targets`. Where a target allows several of the `choices`, one is drawn by its probability
/// under the `logits`. Cross entropy then has, on average, the gradient of −ln P(any of them).
pub fn definite_targets(targets: &[Option<u16>], choices: &[Vec<u16>], logits: ArrayView2<f32>) -> Vec<Option<u16>> {
    /// Multiples of the golden ratio are spread evenly, and need no generator.
    const STRIDE: f64 = 0.618_033_988_749_895;
    let (mut allowed, mut shares) = (Vec::new(), Vec::new());
    let definite = |(row, target): (usize, &Option<u16>)| match &choices[usize::from((*target)?)][..] {
        &[class] => Some(class),
        classes => {
            allowed.clear();
            allowed.extend(classes.iter().map(|&class| logits[(row, usize::from(class))]));
            shares.resize(classes.len(), 0.0);
            softmax(&allowed, 1.0, &mut shares);
            let mut left = (row as f64 * STRIDE).fract() as f32;
            let drawn = shares.iter().position(|share| {
                left -= share;
                left < 0.0
            });
            Some(classes[drawn.unwrap_or(0)])
        }
    };
    targets.iter().enumerate().map(definite).collect()
}

/// Each sample's probabilities, `[targets, classes]`, in the order of its points. `targets` is as in [`Layout`].
pub(crate) fn probabilities(model: Model, samples: Vec<Sample>, targets: usize) -> Result<Vec<Array2<f32>>> {
    let batch = Batch::new(samples, &model.config.settings)?;
    let logits = (model.network)(&batch)?;
    let (classes, targets_each, logits) = (logits.ncols(), targets.max(1), logits.as_standard_layout());
    let mut rows = logits.as_slice().expect("rows end to end").chunks_exact(classes * targets_each);
    let temperature = model.config.settings.temperature.unwrap_or(1.0) as f32;
    let of_sample = |order: &Vec<u32>| {
        let order = if targets == 0 { &[0] } else { &order[..] };
        let mut all = Array2::zeros((order.len() * targets_each, classes));
        for (&point, row) in order.iter().zip(&mut rows) {
            let to = &mut all.as_slice_mut().expect("a new array")[point as usize * row.len()..][..row.len()];
            row.chunks(classes).zip(to.chunks_mut(classes)).for_each(|(logits, to)| softmax(logits, temperature, to));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vague_target_becomes_each_of_its_classes_by_their_odds() {
        let logits = Array2::from_shape_fn((1002, 3), |(_, class)| [9.0, 0.0, 3f32.ln()][class]);
        let targets = [vec![None, Some(1)], vec![Some(3); 1000]].concat();
        let found = definite_targets(&targets, &[vec![0], vec![1], vec![2], vec![1, 2]], logits.view());
        let count = |class| found[2..].iter().filter(|&&target| target == Some(class)).count();
        assert!(found[..2] == targets[..2] && count(0) == 0 && count(1).abs_diff(250) < 4, "{}", count(1));
    }
}
