//! All that changes during training, and the files that hold it.

use std::path::Path;

use burn::tensor::Device;
use geoattn_burn::Weights;
use ndarray::{Array1, ArrayD};

use super::optimiser::learning_rate;
use super::store::{CHECKPOINT, LOG, LOG_START};
use crate::config::Config;
use crate::error::{Result, in_file, unsuitable};
use crate::network::Network;
use crate::run::{WEIGHTS, read_weights, weights_file};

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
    /// After some steps, the task's [main scores](crate::Task::scores) on the validation data.
    pub scores: Vec<(usize, Vec<f32>)>,
}

impl History {
    fn csv(&self, Config { task, settings, .. }: &Config) -> String {
        let all = task.scores();
        let line = |(step, loss): (usize, &f32)| {
            let scores = self.scores.iter().find(|one| one.0 == step + 1);
            let cell = |at: usize| scores.map_or(",".into(), |own| format!(",{:.*}", all[at].decimals + 1, own.1[at]));
            let scores: String = (0..all.len()).map(cell).collect();
            format!("{},{loss:.5},{:.3e}{scores}\n", step + 1, learning_rate(settings, step))
        };
        format!("{LOG_START}{}\n", all.iter().map(|score| score.key).collect::<Vec<_>>().join(","))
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
        let network = Network::new(config, &Device::flex().autodiff())?;
        let weights = network.weights();
        let zeros =
            Weights(weights.0.iter().map(|(name, array)| (name.clone(), ArrayD::zeros(array.raw_dim()))).collect());
        let history = History { steps: config.settings.steps, losses: Vec::new(), scores: Vec::new() };
        Ok(Self { network, arrays: [weights, zeros.clone(), zeros], history })
    }

    /// A weight is in the network and in each of the arrays, and has a gradient.
    pub fn check_memory(config: &Config) -> Result<()> {
        let bytes = 5 * size_of::<f32>() * config.settings.least_weights(config.task);
        if crate::memory::is_granted(bytes) {
            return Ok(());
        }
        Err(unsuitable!("the model needs over {} MB, which the system refuses; make it smaller", bytes / 1_000_000))
    }

    pub fn parameters(&self) -> usize {
        self.arrays[0].0.values().map(ArrayD::len).sum()
    }

    /// From the checkpoint, if the run got as far as one.
    pub fn restored(folder: &Path, config: &Config) -> Result<Self> {
        let path = &folder.join(CHECKPOINT);
        let all = path.exists().then(|| read_weights(path, config)).transpose()?;
        let mut state = Self::new(config)?;
        all.map_or(Ok(()), |all| state.restore(&all, config)).map_err(in_file(path))?;
        Ok(state)
    }

    fn restore(&mut self, all: &Weights, config: &Config) -> Result<()> {
        for (arrays, part) in self.arrays.iter_mut().zip(PARTS).rev() {
            self.network = self.network.load(&all.under(part))?;
            *arrays = self.network.weights();
        }
        let flat =
            |name| all.0.get(name).and_then(|array| array.as_slice()).ok_or_else(|| unsuitable!("it has no {name}"));
        self.history.losses = flat("losses")?.to_vec();
        let (done, steps) = (self.history.losses.len(), self.history.steps);
        if done >= steps {
            return Err(unsuitable!("it is at step {done}, but the run's `steps` is {steps}"));
        }
        let rows = flat("scores")?.chunks_exact(1 + config.task.scores().len());
        self.history.scores = rows.map(|row| (row[0] as usize, row[1..].to_vec())).collect();
        Ok(())
    }

    /// The log, and a checkpoint or, after the last step, the weights that mark the run as finished.
    pub fn files(&self, config: &Config) -> Vec<(&'static str, Vec<u8>)> {
        let last = match self.history.losses.len() < self.history.steps {
            true => (CHECKPOINT, weights_file(&self.checkpoint())),
            false => (WEIGHTS, weights_file(&self.arrays[0])),
        };
        vec![(LOG, self.history.csv(config).into_bytes()), last]
    }

    /// One file holds the whole state, so a kill leaves either the old one or the new.
    fn checkpoint(&self) -> Weights {
        let parts = PARTS.iter().zip(&self.arrays);
        let mut all = Weights(
            parts
                .flat_map(|(part, own)| own.0.iter().map(move |(name, x)| (format!("{part}.{name}"), x.clone())))
                .collect(),
        );
        let scores = self.history.scores.iter().flat_map(|(step, own)| [&[*step as f32], &own[..]].concat());
        all.0.insert("scores".into(), Array1::from_iter(scores).into_dyn());
        all.0.insert("losses".into(), Array1::from(self.history.losses.clone()).into_dyn());
        all
    }
}
