//! All that changes during training, and the files that hold it.

use ndarray::{Array1, ArrayD};

use super::store::{CHECKPOINT, LOG, LOG_START, WEIGHTS};
use super::weights::{Arrays, encode};
use crate::error::{Result, unsuitable};
use crate::metrics::Score;
use crate::settings::Settings;

/// How a run has gone so far.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct History {
    /// The steps that the run will take in all.
    pub steps: usize,
    /// The loss of each step that is done.
    pub losses: Vec<f32>,
    /// For each validation, the steps before it and the task's [main scores](crate::Task::scores).
    pub scores: Vec<(usize, Vec<f32>)>,
}

impl History {
    fn csv(&self, columns: &[Score], settings: &Settings) -> String {
        let line = |(step, loss): (usize, &f32)| {
            let scores = self.scores.iter().find(|(done, _)| *done == step + 1).map(|(_, scores)| scores);
            let cell =
                |at: usize| scores.map_or(",".into(), |scores| format!(",{:.*}", columns[at].decimals + 1, scores[at]));
            let cells: String = (0..columns.len()).map(cell).collect();
            format!("{},{loss:.5},{:.3e}{cells}\n", step + 1, settings.learning_rate_at(step))
        };
        format!("{LOG_START}{}\n", columns.iter().map(|score| score.key).collect::<Vec<_>>().join(","))
            + &self.losses.iter().enumerate().map(line).collect::<String>()
    }
}

/// All that a trainer changes from step to step, and needs to go on after a break.
pub struct Checkpoint {
    pub weights: Arrays,
    /// The running mean of each weight's gradient.
    pub means: Arrays,
    /// The running mean square of each weight's gradient.
    pub squares: Arrays,
    pub history: History,
}

impl Checkpoint {
    /// The state before the first of so many `steps`.
    pub fn new(weights: Arrays, steps: usize) -> Self {
        let zeros =
            Arrays::from_iter(weights.iter().map(|(name, array)| (name.clone(), ArrayD::zeros(array.raw_dim()))));
        let history = History { steps, losses: Vec::new(), scores: Vec::new() };
        Self { weights, means: zeros.clone(), squares: zeros, history }
    }

    /// Takes the `stored` arrays of a checkpoint file, which must have the same names and shapes as its own.
    pub(super) fn restore(&mut self, mut stored: Arrays, columns: &[Score]) -> Result<()> {
        for (part, arrays) in
            [("weights", &mut self.weights), ("means", &mut self.means), ("squares", &mut self.squares)]
        {
            for (name, array) in arrays {
                let name = format!("{part}.{name}");
                let found = stored.remove(&name).filter(|found| found.shape() == array.shape());
                *array = found.ok_or_else(|| unsuitable!("it has no {name:?} of shape {:?}", array.shape()))?;
            }
        }
        let mut list = |name| stored.remove(name).map(Vec::from_iter).ok_or_else(|| unsuitable!("it has no {name}"));
        self.history.losses = list("losses")?;
        let (done, steps) = (self.history.losses.len(), self.history.steps);
        if done >= steps {
            return Err(unsuitable!("it is at step {done}, but the run's `steps` is {steps}"));
        }
        let validation = |row: &[f32]| (row[0] as usize, row[1..].to_vec());
        self.history.scores = list("scores")?.chunks_exact(1 + columns.len()).map(validation).collect();
        stored.keys().next().map_or(Ok(()), |name| Err(unsuitable!("it has {name:?}, which the run's network lacks")))
    }

    /// The log, and a checkpoint or, after the last step, the weights that mark the run as finished.
    pub(super) fn files(&self, columns: &[Score], settings: &Settings) -> Vec<(&'static str, Vec<u8>)> {
        let last = match self.history.losses.len() < self.history.steps {
            true => (CHECKPOINT, encode(&self.arrays())),
            false => (WEIGHTS, encode(&self.weights)),
        };
        vec![(LOG, self.history.csv(columns, settings).into_bytes()), last]
    }

    /// The whole state as the arrays of one file, so that a kill leaves either the old state or the new.
    fn arrays(&self) -> Arrays {
        let mut all = Arrays::new();
        for (part, arrays) in [("weights", &self.weights), ("means", &self.means), ("squares", &self.squares)] {
            all.extend(arrays.iter().map(|(name, array)| (format!("{part}.{name}"), array.clone())));
        }
        let scores = self.history.scores.iter().flat_map(|(step, scores)| [&[*step as f32], &scores[..]].concat());
        all.insert("scores".into(), Array1::from_iter(scores).into_dyn());
        all.insert("losses".into(), Array1::from(self.history.losses.clone()).into_dyn());
        all
    }
}
