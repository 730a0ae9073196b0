//! All that changes during training, and the files that hold it.

use std::path::Path;

use burn::tensor::Device;
use geoattn_burn::Weights;
use ndarray::{Array1, Array2, ArrayD};

use super::optimiser::learning_rate;
use crate::config::{self, Config};
use crate::error::{Result, in_file, unsuitable};
use crate::network::Network;
use crate::run::{WEIGHTS, read_weights};
use crate::settings::Settings;

const CHECKPOINT: &str = "checkpoint.safetensors";
const LOG: &str = "metrics.csv";
pub(super) const FILES: [&str; 4] = [WEIGHTS, CHECKPOINT, LOG, config::FILE];

/// The prefixes of a checkpoint's arrays.
const PARTS: [&str; 3] = ["weights", "means", "squares"];

/// How a run has gone so far.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct History {
    /// The steps that it will take in all.
    pub steps: usize,
    /// The loss of each step that is done.
    pub losses: Vec<f32>,
    /// After some steps, the validation data's mIoU, mean accuracy and overall accuracy, in percent.
    pub scores: Vec<(usize, [f32; 3])>,
}

impl History {
    fn csv(&self, settings: &Settings) -> String {
        let line = |(step, loss): (usize, &f32)| {
            let scores = self.scores.iter().find(|one| one.0 == step + 1);
            let scores = scores.map_or(",,".into(), |(_, scores)| scores.map(|score| format!("{score:.2}")).join(","));
            format!("{},{loss:.5},{:.3e},{scores}\n", step + 1, learning_rate(settings, step))
        };
        "step,loss,learning_rate,miou,mean_accuracy,accuracy\n".to_owned()
            + &self.losses.iter().enumerate().map(line).collect::<String>()
    }
}

pub(super) struct State {
    pub network: Network,
    /// The network's weights, and their gradient's running mean and mean square.
    pub arrays: [Weights; 3],
    pub history: History,
}

impl State {
    pub fn new(config: &Config) -> Result<Self> {
        let network = Network::new(&config.settings, config.task.recipe().layout(config)?, &Device::flex().autodiff())?;
        let weights = Weights::of(&network);
        let zeros =
            Weights(weights.0.iter().map(|(name, array)| (name.clone(), ArrayD::zeros(array.raw_dim()))).collect());
        let history = History { steps: config.settings.steps, losses: Vec::new(), scores: Vec::new() };
        Ok(Self { network, arrays: [weights, zeros.clone(), zeros], history })
    }

    pub fn parameters(&self) -> usize {
        self.arrays[0].0.values().map(ArrayD::len).sum()
    }

    /// From the checkpoint, if the run got as far as one.
    pub fn restore(&mut self, folder: &Path) -> Result<()> {
        let path = &folder.join(CHECKPOINT);
        if !path.exists() {
            return Ok(());
        }
        let all = read_weights(path)?;
        for (arrays, part) in self.arrays.iter_mut().zip(PARTS).rev() {
            self.network = all.under(part).load(self.network.clone()).map_err(in_file(path))?;
            *arrays = Weights::of(&self.network);
        }
        let flat = |name| {
            all.0
                .get(name)
                .and_then(|array| array.as_slice())
                .ok_or_else(|| unsuitable!("{}: it has no {name}", path.display()))
        };
        self.history.losses = flat("losses")?.to_vec();
        self.history.scores =
            flat("scores")?.as_chunks().0.iter().map(|&[step, a, b, c]| (step as usize, [a, b, c])).collect();
        Ok(())
    }

    /// One file holds the whole state, so a kill leaves either the old one or the new.
    pub fn save(&self, folder: &Path, settings: &Settings) -> Result<()> {
        let parts = PARTS.iter().zip(&self.arrays);
        let mut all = Weights(
            parts
                .flat_map(|(part, own)| own.0.iter().map(move |(name, x)| (format!("{part}.{name}"), x.clone())))
                .collect(),
        );
        let scores: Vec<_> = self.history.scores.iter().map(|&(step, [a, b, c])| [step as f32, a, b, c]).collect();
        all.0.insert("scores".into(), Array2::from(scores).into_dyn());
        all.0.insert("losses".into(), Array1::from(self.history.losses.clone()).into_dyn());
        let log = self.history.csv(settings);
        Ok(geoattn_data::write_whole(&[
            (&folder.join(CHECKPOINT), &all.to_safetensors()),
            (&folder.join(LOG), log.as_bytes()),
        ])?)
    }

    /// The weights' file marks the run as finished.
    pub fn finish(&self, folder: &Path) -> Result<()> {
        geoattn_data::write_whole(&[(&folder.join(WEIGHTS), &self.arrays[0].to_safetensors())])?;
        Ok(std::fs::remove_file(folder.join(CHECKPOINT))?)
    }
}
