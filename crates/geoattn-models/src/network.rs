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
mod tests {
    use geoattn_burn::Weights;
    use geoattn_tasks::recipe::batch_of_step;
    use geoattn_tasks::run::Request;
    use geoattn_tasks::stereo::Stereo;
    use geoattn_tasks::views::Views;
    use geoattn_tasks::{Overrides, Task};

    use super::*;

    /// Asserts that each matrix's gradient is as long as the loss is steep along it, by central differences.
    fn assert_gradients<T: Architecture>(task: Task, overrides: Overrides) {
        let overrides =
            overrides.set("width", 32).set("heads", 2).set("anchors", 2).set("batch", 2).set("validation", 0);
        let mut config = Request { overrides, ..Request::new(task, "".into()) }.fresh_config().unwrap();
        let batch = batch_of_step(&T::survey(&mut config, &mut Vec::new()).unwrap(), &config, 0).unwrap();
        let network = T::Network::new(&config, &Device::flex().autodiff()).unwrap();
        let mut weights = Weights::of(&network);
        for (at, weight) in weights.0.values_mut().filter(|weight| weight.ndim() == 2).flatten().enumerate() {
            *weight = 0.15 * ((at * at) as f64).sin() as f32;
        }
        let network = weights.load(network).unwrap();
        let gradients = Weights::gradients(&network, &network.loss(&config, &batch).unwrap().backward());
        for name in weights.0.iter().filter(|(_, weight)| weight.ndim() == 2).map(|(name, _)| name) {
            let gradient = &gradients.0[name];
            let length = gradient.pow2().sum().sqrt();
            let moved = |step: f32| {
                let mut moved = weights.clone();
                moved.0.get_mut(name).unwrap().scaled_add(step / length, gradient);
                moved.load(network.clone()).unwrap().loss(&config, &batch).unwrap().into_scalar::<f32>()
            };
            let (slope, encoding) = ((moved(0.01) - moved(-0.01)) / 0.02, &config.settings.encoding);
            assert!((slope - length).abs() < 0.01 * length + 1e-4, "{encoding}, {name}: {length}; expected {slope}");
        }
    }

    /// This covers the slopes that are worked out by hand: the correlation's, the readout's and those of chosen rows.
    #[test]
    fn the_matchers_gradient_is_the_slope_of_its_loss() {
        assert_gradients::<Stereo>(Task::Stereo, Overrides::default().set("layers", 1));
    }

    #[test]
    fn the_renderers_gradient_is_the_slope_of_its_loss_under_every_encoding() {
        let small = || Overrides::default().set("layers", 2).set("image_width", 16);
        for encoding in ["urope", "plucker", "rope6d", "prope", "gta"] {
            assert_gradients::<Views>(Task::Views, small().set("encoding", encoding));
        }
        assert_gradients::<Views>(Task::Views, small().set("anchors_by", "channel"));
    }
}
