//! A network with its optimiser's state, and one step of training.

use burn::tensor::Device;
use geoattn_burn::Weights;
use geoattn_tasks::config::Config;
use geoattn_tasks::run::{Arrays, Checkpoint, draw_matrices};
use geoattn_tasks::{Error, Result};

use super::optimiser;
use crate::network::{Architecture, Network};

/// The weights of a new network, which follow from the seed and their names alone.
pub(super) fn first_weights<T: Architecture>(config: &Config) -> Result<Arrays> {
    Ok(draw_matrices(Weights::of(&T::Network::new(config, &Device::flex())?).0, config.settings.seed))
}

/// A network that tracks gradients, and the state whose weights it has.
pub(super) struct Learner<T: Architecture> {
    pub network: T::Network,
    pub state: Checkpoint,
}

impl<T: Architecture> Learner<T> {
    pub fn new(config: &Config, state: Checkpoint) -> Result<Self> {
        let mut learner = Self { network: T::Network::new(config, &Device::flex().autodiff())?, state };
        learner.load_weights().map(|()| learner)
    }

    fn load_weights(&mut self) -> Result<()> {
        let weights = Weights(std::mem::take(&mut self.state.weights));
        let network = weights.load(self.network.clone());
        self.state.weights = weights.0;
        self.network = network?;
        Ok(())
    }

    /// Updates the weights by one batch, and records its loss.
    pub fn step(&mut self, config: &Config, batch: &T::Batch) -> Result<()> {
        let loss = self.network.loss(config, batch)?;
        let (gradients, loss) = (Weights::gradients(&self.network, &loss.backward()).0, loss.into_scalar::<f32>());
        let step = self.state.history.losses.len();
        if !(loss + gradients.values().map(|gradient| gradient.sum()).sum::<f32>()).is_finite() {
            return Err(Error::Unsuitable(format!("training diverged at step {}; lower `learning_rate`", step + 1)));
        }
        optimiser::update(&config.settings, step, &gradients, &mut self.state);
        self.state.history.losses.push(loss);
        self.load_weights()
    }
}
