//! What the trainer and a run need of a task's network.

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use geoattn_tasks::Result;
use geoattn_tasks::config::Config;
use geoattn_tasks::recipe::Recipe;

/// A Burn network for the task `T`, with its loss.
pub(crate) trait Network<T: Recipe>: Module + Send + Sync + 'static {
    /// A network of the config's sizes. Its matrices are yet to be drawn from the seed, or loaded.
    fn new(config: &Config, device: &Device) -> Result<Self>;

    fn loss(&self, config: &Config, batch: &T::Batch) -> Result<Tensor<1>>;

    fn predict(&self, input: &T::Input) -> Result<T::Output>;
}

/// Gives a task its network. Each task's module implements it.
pub(crate) trait Architecture: Recipe {
    type Network: Network<Self>;
}

#[cfg(test)]
mod tests;
