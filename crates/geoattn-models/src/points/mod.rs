//! The network of the tasks with classes: attention blocks over ever coarser cells, in the manner of Point Transformer V3.
//!
//! ```text
//! points ─ embed ─────────────────────────────────────────── + ─ head ─ a class for each point
//!            └ max ─ blocks ──────────────────── + ─ block ─┘
//!                      └ max ─ blocks ─ … ─ block ┘
//!                                     └ max ─ head ─ a class for the cloud
//! ```

mod batch;
mod block;

use burn::module::Module;
use burn::tensor::{Device, Tensor, TensorData};
use geoattn_burn::{LayerNorm, Linear, Mlp, cross_entropy, max_pool, unpool};
use ndarray::Array2;
use rand::Rng;
use rayon::prelude::*;

use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::network::{Lesson, Network};
use crate::settings::Settings;
use crate::task::{Model, Random};
pub(crate) use batch::{Batch, Sample};
use block::Block;

/// Those that all tasks with classes have.
pub(crate) const SETTINGS: [&str; 7] = ["balance", "smoothing", "attention", "rotary", "widths", "blocks", "tol"];

/// What a task asks of the network.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    /// The features of a point.
    pub inputs: usize,
    pub classes: usize,
    /// The targets of each point, or 0 for one target a cloud.
    pub targets: usize,
    /// A sample's width in the finest cells. The paper's sampled frequencies are in radians across it.
    pub extent: f64,
}

impl Layout {
    pub fn network(self, config: &Config, device: &Device) -> Result<Network> {
        PointNetwork::new(&config.settings, self, device).map(Network::Points)
    }
}

#[derive(Module, Debug)]
pub(crate) struct PointNetwork {
    embed: Mlp,
    down: Vec<Stage>,
    /// From the finest level on. The coarsest has none, and nor has a network for whole clouds.
    up: Vec<Stage>,
    norm: LayerNorm,
    head: Mlp,
    #[module(skip)]
    layout: Layout,
}

/// A change of level, and the blocks after it.
#[derive(Module, Debug)]
struct Stage {
    norm: Option<LayerNorm>,
    linear: Option<Linear>,
    /// Of each child's offset from the centre of its cell.
    offset: Option<Linear>,
    blocks: Vec<Block>,
}

impl Stage {
    fn enter(&self, x: Tensor<2>, offsets: &Array2<f32>) -> Result<Tensor<2>> {
        let (Some(linear), device) = (&self.linear, x.device()) else { return Ok(x) };
        let placed = self.offset.as_ref().map(|offset| offset.forward(tensor(offsets, &device))).transpose()?;
        Ok(linear.fused(x, self.norm.as_ref(), placed)?)
    }

    fn attend(&self, x: Tensor<2>, level: &batch::Level) -> Result<Tensor<2>> {
        self.blocks.iter().try_fold(x, |x, block| block.forward(x, &level.index))
    }
}

fn tensor(array: &Array2<f32>, device: &Device) -> Tensor<2> {
    let values = array.as_slice().expect("rows end to end").to_vec();
    Tensor::from_data(TensorData::new(values, [array.nrows(), array.ncols()]), device)
}

impl PointNetwork {
    pub fn new(settings: &Settings, layout: Layout, device: &Device) -> Result<Self> {
        let (widths, mut random) = (&settings.widths, crate::task::random(settings.seed, u64::MAX));
        let mut stage = |from: Option<usize>, level: usize, count: usize, is_down: bool| -> Result<Stage> {
            let extent = layout.extent / f64::from(1 << level);
            let blocks = (0..count).map(|_| Block::new(settings, widths[level], extent, random.random(), device));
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
            norm: LayerNorm::new(last, device),
            head: Mlp::new([last, 2 * last, layout.classes * layout.targets.max(1)], device),
            layout,
        })
    }

    /// `[targets, classes]`, in the order of the batch's own targets.
    pub fn forward(&self, batch: &Batch) -> Result<Tensor<2>> {
        let device = self.embed.fc1.weight.val().device();
        let mut skips = vec![self.embed.forward(tensor(&batch.features, &device))?];
        for (stage, level) in self.down.iter().zip(&batch.levels) {
            let pooled = max_pool(stage.enter(skips[skips.len() - 1].clone(), &level.offsets)?, &level.ends)?;
            skips.push(stage.attend(pooled, level)?);
        }
        let mut next = || skips.pop().expect("one for each level");
        let mut x = next();
        if self.layout.targets == 0 {
            return Ok(self.head.forward(max_pool(self.norm.forward(x)?, &batch.clouds)?)?);
        }
        for (stage, levels) in self.up.iter().zip(batch.levels.windows(2)).rev() {
            x = stage.attend(unpool(stage.enter(x, &levels[1].offsets)?, &levels[1].ends, next())?, &levels[0])?;
        }
        let logits = self.head.fused(unpool(x, &batch.levels[0].ends, next())?, Some(&self.norm), None)?;
        Ok(logits.reshape([batch.features.nrows() * self.layout.targets, self.layout.classes]))
    }

    pub fn loss(&self, config: &Config, batch: &Batch) -> Result<Tensor<1>> {
        Ok(cross_entropy(
            self.forward(batch)?,
            &batch.targets,
            &class_weights(config),
            config.settings.smoothing as f32,
        )?)
    }
}

impl Model<'_> {
    /// Each sample's probabilities, `[targets, classes]`, in its own order.
    pub fn predict(self, samples: Vec<Sample>) -> Result<Vec<Array2<f32>>> {
        let Network::Points(network) = self.network else { unreachable!("the task has classes") };
        let (batch, Layout { classes, targets, .. }) = (Batch::new(samples, &self.config.settings)?, network.layout);
        let data = network.forward(&batch)?.into_data();
        let mut rows = data.as_slice::<f32>().expect("floats").chunks_exact(classes * targets.max(1));
        let one = |order: &Vec<u32>| {
            let order = if targets == 0 { &[0] } else { &order[..] };
            let mut all = Array2::zeros((order.len() * targets.max(1), classes));
            for (&point, row) in order.iter().zip(&mut rows) {
                all.as_slice_mut().expect("a new array")[point as usize * row.len()..][..row.len()]
                    .copy_from_slice(row);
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
        batch.orders.iter().map(one).collect()
    }
}

/// Rare classes count for more.
pub(crate) fn class_weights(config: &Config) -> Vec<f32> {
    config.found.classes.iter().map(|class| (class.count as f64).powf(-config.settings.balance) as f32).collect()
}

pub(crate) fn lesson(
    settings: &Settings,
    randoms: Vec<Random>,
    draw: impl Fn(&mut Random) -> Result<Sample> + Sync,
) -> Result<Lesson> {
    let samples = randoms.into_par_iter().map(|mut random| draw(&mut random));
    Ok(Lesson::Points(Batch::new(samples.collect::<Result<_>>()?, settings)?))
}

/// The first class with the highest probability.
pub(crate) fn likeliest(probabilities: ndarray::ArrayView1<f32>) -> u16 {
    (0..probabilities.len()).fold(0, |best, at| if probabilities[at] > probabilities[best] { at } else { best }) as u16
}

#[cfg(test)]
mod tests {
    use geoattn_burn::Weights;

    use super::*;
    use crate::settings::{Attention::*, Rotary};

    #[test]
    fn sampled_frequencies_are_radians_across_a_sample_unless_stored_ones_replace_them() {
        let settings = Settings { attention: RelflexSampled, widths: vec![128], blocks: vec![4], ..Settings::common() };
        let network = |extent| {
            PointNetwork::new(&settings, Layout { inputs: 3, classes: 3, targets: 0, extent }, &Device::flex()).unwrap()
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
        for attention in [Softmax, Performer, Relflex, RelflexSampled] {
            for (rotary, targets) in [(Rotary::None, 1), (Rotary::PointRope, 0), (Rotary::String, 2)] {
                let settings =
                    Settings { attention, rotary, widths: vec![16, 32], blocks: vec![1, 1], ..Settings::common() };
                let layout = Layout { inputs: 3, classes: 3, targets, extent: 12.0 };
                let network = PointNetwork::new(&settings, layout, &Device::flex().autodiff()).unwrap();
                let batch = Batch::new(vec![sample(0, targets), sample(1, targets)], &settings).unwrap();
                let loss = cross_entropy(network.forward(&batch).unwrap(), &batch.targets, &[1.0; 3], 0.0);
                let gradients = Weights::gradients(&network, &loss.unwrap().backward());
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
