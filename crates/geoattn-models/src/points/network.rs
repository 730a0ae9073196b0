//! Attention blocks over ever coarser cells, in the manner of Point Transformer V3.
//!
//! ```text
//! points ─ embed ─────────────────────────────────────────── + ─ head ─ a class for each point
//!            └ max ─ blocks ──────────────────── + ─ block ─┘
//!                      └ max ─ blocks ─ … ─ block ┘
//!                                     └ max ─ head ─ a class for the cloud
//! ```
//!
//! For airborne scans a first guess at the ground comes before the head, which also sees each point's height over that.

use burn::module::Module;
use burn::tensor::{Device, Tensor, TensorData};
use geoattn_burn::{LayerNorm, Linear, Mlp, cross_entropy, max_pool, unpool};
use geoattn_tasks::Result;
use geoattn_tasks::config::Config;
use geoattn_tasks::points::{
    Batch, GROUND_FEATURES, Layout, Level, PointTask, class_weights, definite_targets, mask_seeds, over_ground,
};
use geoattn_tasks::settings::Settings;
use ndarray::Array2;

use super::block::Block;
use crate::network::Network;

#[derive(Module, Debug)]
pub(crate) struct PointNetwork {
    embed: Mlp,
    down: Vec<Stage>,
    /// The stages on the way back up, from the finest level on. The coarsest has none, and nor has a network for whole
    /// clouds.
    up: Vec<Stage>,
    ground: Option<Ground>,
    norm: LayerNorm,
    head: Mlp,
    #[module(skip)]
    layout: Layout,
}

/// A first guess at the classes, and the embedding of each point's height over the ground in that guess.
#[derive(Module, Debug)]
struct Ground {
    norm: LayerNorm,
    guess: Linear,
    embed: Mlp,
}

/// The weight of the first guess in the loss.
const GUESS_WEIGHT: f32 = 0.5;

/// A network's logits, `[targets, classes]`, in the order of the batch's own targets.
struct Logits {
    last: Tensor<2>,
    guess: Option<Tensor<2>>,
}

/// A change of level, and the blocks after it.
#[derive(Module, Debug)]
struct Stage {
    norm: Option<LayerNorm>,
    linear: Option<Linear>,
    /// The embedding of each child's offset from the centre of its cell.
    offset: Option<Linear>,
    blocks: Vec<Block>,
}

impl Stage {
    fn enter(&self, x: Tensor<2>, offsets: &Array2<f32>) -> Result<Tensor<2>> {
        let (Some(linear), device) = (&self.linear, x.device()) else { return Ok(x) };
        let placed = self.offset.as_ref().map(|offset| offset.forward(tensor(offsets, &device))).transpose()?;
        Ok(linear.fused(x, self.norm.as_ref(), placed)?)
    }

    fn attend(&self, x: Tensor<2>, level: &Level) -> Result<Tensor<2>> {
        self.blocks.iter().try_fold(x, |x, block| block.forward(x, &level.index))
    }
}

fn tensor(array: &Array2<f32>, device: &Device) -> Tensor<2> {
    let values = array.as_slice().expect("rows end to end").to_vec();
    Tensor::from_data(TensorData::new(values, [array.nrows(), array.ncols()]), device)
}

fn array(tensor: Tensor<2>) -> Array2<f32> {
    let (shape, values) = (tensor.dims(), tensor.into_data().try_into_vec().expect("floats"));
    Array2::from_shape_vec(shape, values).expect("as many values")
}

impl PointNetwork {
    fn with_layout(settings: &Settings, layout: Layout, device: &Device) -> Result<Self> {
        let (widths, mut next_seed) = (&settings.widths, mask_seeds(settings.seed));
        let mut stage = |from: Option<usize>, level: usize, count: usize, is_down: bool| -> Result<Stage> {
            let extent = layout.extent / f64::from(1 << level);
            let blocks = (0..count).map(|_| Block::new(settings, widths[level], extent, next_seed(), device));
            Ok(Stage {
                norm: from.map(|from| LayerNorm::new(widths[from], device)),
                linear: from.map(|from| Linear::new(widths[from], widths[level], device)),
                offset: from.filter(|_| is_down).map(|_| {
                    let mut layer = Linear::new(3, widths[level], device);
                    layer.bias = None;
                    layer
                }),
                blocks: blocks.collect::<Result<_>>()?,
            })
        };
        let down = (0..widths.len())
            .map(|at| stage(at.checked_sub(1), at, settings.blocks[at], true))
            .collect::<Result<_>>()?;
        let ups = if layout.targets == 0 { 0 } else { widths.len() - 1 };
        let up =
            (0..ups).map(|at| stage(Some(at + 1), at, settings.blocks[at].min(1), false)).collect::<Result<_>>()?;
        let last = if layout.targets == 0 { widths[widths.len() - 1] } else { widths[0] };
        Ok(Self {
            embed: Mlp::new([layout.inputs + 3, 2 * widths[0], widths[0]], device),
            down,
            up,
            ground: layout.ground.map(|_| Ground {
                norm: LayerNorm::new(last, device),
                guess: Linear::new(last, layout.classes, device),
                embed: Mlp::new([GROUND_FEATURES, last, last], device),
            }),
            norm: LayerNorm::new(last, device),
            head: Mlp::new([last, 2 * last, layout.classes * layout.targets.max(1)], device),
            layout,
        })
    }

    fn forward(&self, batch: &Batch) -> Result<Logits> {
        let device = self.embed.fc1.weight.val().device();
        let mut skips = vec![self.embed.forward(tensor(&batch.features, &device))?];
        for (stage, level) in self.down.iter().zip(&batch.levels) {
            let pooled = max_pool(stage.enter(skips[skips.len() - 1].clone(), &level.offsets)?, &level.ends)?;
            skips.push(stage.attend(pooled, level)?);
        }
        let mut next = || skips.pop().expect("one for each level");
        let mut x = next();
        if self.layout.targets == 0 {
            return Ok(Logits {
                last: self.head.forward(max_pool(self.norm.forward(x)?, &batch.clouds)?)?,
                guess: None,
            });
        }
        for (stage, levels) in self.up.iter().zip(batch.levels.windows(2)).rev() {
            x = stage.attend(unpool(stage.enter(x, &levels[1].offsets)?, &levels[1].ends, next())?, &levels[0])?;
        }
        let (mut x, mut guess) = (unpool(x, &batch.levels[0].ends, next())?, None);
        if let Some((ground, class)) = self.ground.as_ref().zip(self.layout.ground) {
            let logits = guess.insert(ground.guess.fused(x.clone(), Some(&ground.norm), None)?);
            // No gradient flows through the heights, so the guess has a loss of its own.
            let heights = over_ground(batch, array(logits.clone()).view(), class);
            x = ground.embed.fused(tensor(&heights, &device), None, Some(x))?;
        }
        let logits = self.head.fused(x, Some(&self.norm), None)?;
        Ok(Logits { last: logits.reshape([batch.features.nrows() * self.layout.targets, self.layout.classes]), guess })
    }
}

impl<T: PointTask> Network<T> for PointNetwork {
    fn new(config: &Config, device: &Device) -> Result<Self> {
        Self::with_layout(&config.settings, T::layout(config)?, device)
    }

    fn predict(&self, batch: &Batch) -> Result<Array2<f32>> {
        Ok(array(self.forward(batch)?.last))
    }

    fn loss(&self, config: &Config, batch: &Batch) -> Result<Tensor<1>> {
        let (Logits { last, guess }, weights) = (self.forward(batch)?, class_weights(config));
        let targets = definite_targets(&batch.targets, &config.choices(), array(last.clone()).view());
        let loss = |logits| cross_entropy(logits, &targets, &weights, config.settings.smoothing as f32);
        Ok(match guess {
            Some(guess) => loss(last)? + loss(guess)? * GUESS_WEIGHT,
            None => loss(last)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use geoattn_burn::Weights;
    use geoattn_tasks::points::Sample;
    use geoattn_tasks::settings::{Attention::*, Rotary};

    use super::*;

    #[test]
    fn sampled_frequencies_are_radians_across_a_sample_unless_stored_ones_replace_them() {
        let settings = Settings { attention: RelflexSampled, widths: vec![128], blocks: vec![4], ..Settings::common() };
        let network = |extent| {
            PointNetwork::with_layout(
                &settings,
                Layout { inputs: 3, classes: 3, targets: 0, extent, ground: None },
                &Device::flex(),
            )
            .unwrap()
        };
        let weights = Weights::of(&network(10.0));
        let cycles = weights.0.iter().filter(|(name, _)| name.ends_with("frequencies")).flat_map(|(_, values)| values);
        let radians = ndarray::Array1::from_iter(cycles.map(|cycles| std::f32::consts::TAU * 10.0 * cycles));
        assert!(radians.len() == 4 * 8 * 8 * 3 && (radians.std(0.0) - 1.0).abs() < 0.1, "{radians}");
        assert_eq!(Weights::of(&weights.load(network(1.0)).unwrap()).0, weights.0);
    }

    #[test]
    fn every_parameter_of_every_variant_gets_a_gradient() {
        let sample = |seed, targets: usize| {
            let positions = geoattn_data::room(300, seed).positions.mapv(|x| x as f32 * 2.0);
            let targets = (0..(300 * targets).max(1)).map(|at| Some(((at + seed as usize) % 3) as u16)).collect();
            Sample::in_voxels(
                positions.outer_iter().map(|row| [row[0], row[1], row[2]].into()).collect(),
                positions,
                targets,
            )
        };
        for attention in [Softmax, Performer, Relflex, RelflexSampled, Masked] {
            for (rotary, targets) in [(Rotary::None, 1), (Rotary::PointRope, 0), (Rotary::String, 2)] {
                let settings =
                    Settings { attention, rotary, widths: vec![16, 32], blocks: vec![1, 1], ..Settings::common() };
                let layout =
                    Layout { inputs: 3, classes: 3, targets, extent: 12.0, ground: (targets == 1).then_some(0) };
                let network = PointNetwork::with_layout(&settings, layout, &Device::flex().autodiff()).unwrap();
                let batch = Batch::new(vec![sample(0, targets), sample(1, targets)], &settings).unwrap();
                let Logits { last, guess } = network.forward(&batch).unwrap();
                let loss = |logits| cross_entropy(logits, &batch.targets, &[1.0; 3], 0.0).unwrap();
                let total = guess.into_iter().fold(loss(last), |sum, guess| sum + loss(guess));
                let gradients = Weights::gradients(&network, &total.backward());
                for name in
                    Weights::of(&network).0.keys().filter(|name| attention != RelflexSampled || !name.contains("mask"))
                {
                    let size = gradients.0.get(name).map_or(0.0, |gradient| gradient.abs().sum());
                    assert!(size.is_normal(), "{attention:?}, {rotary:?}: {name} has {size}");
                }
            }
        }
    }
}
