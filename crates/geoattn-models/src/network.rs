//! The networks of all tasks, behind what the training loop needs of them.

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use geoattn_burn::Weights;
use rand::Rng;

use crate::config::{Config, digest};
use crate::error::Result;
use crate::{detect, points, stereo, views};

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a run has one")]
pub(crate) enum Network {
    Points(points::PointNetwork),
    Views(views::Renderer),
    Stereo(stereo::Matcher),
    Detect(detect::Detector),
}

/// One step's examples, with their targets.
pub(crate) enum Lesson {
    Points(points::Batch),
    Views(Vec<views::Example>),
    Stereo(Vec<stereo::Stereogram>),
    /// Clips of one length.
    Detect(Vec<Vec<detect::Moment>>),
}

/// Applies an expression to whichever network it is. With `=> Self`, the result is a network of the same kind.
macro_rules! each {
    ($network:expr, $own:ident => Self($body:expr)) => {
        match $network {
            Self::Points($own) => Self::Points($body),
            Self::Views($own) => Self::Views($body),
            Self::Stereo($own) => Self::Stereo($body),
            Self::Detect($own) => Self::Detect($body),
        }
    };
    ($network:expr, $own:ident => $body:expr) => {
        match $network {
            Self::Points($own) => $body,
            Self::Views($own) => $body,
            Self::Stereo($own) => $body,
            Self::Detect($own) => $body,
        }
    };
}

impl Network {
    /// Its weights follow from the seed alone.
    pub fn new(config: &Config, device: &Device) -> Result<Self> {
        let network = config.task.recipe().network(config, device)?;
        // Burn's generator is shared by all threads, and is the same for every variant only by chance.
        let mut weights = network.weights();
        for (name, weight) in weights.0.iter_mut().filter(|(_, weight)| weight.ndim() == 2) {
            let name = name.replace("softmax", "relflex");
            let mut random = crate::task::random(config.settings.seed, digest(name.bytes().map(u64::from)));
            let bound = (weight.shape()[1] as f32).powf(-0.5);
            weight.map_inplace(|x| *x = random.random_range(-bound..bound));
        }
        Ok(network.load(&weights)?)
    }

    pub fn weights(&self) -> Weights {
        each!(self, own => Weights::of(own))
    }

    pub fn load(&self, weights: &Weights) -> geoattn::Result<Self> {
        Ok(each!(self, own => Self(weights.load(own.clone())?)))
    }

    /// Without the bookkeeping for gradients.
    pub fn valid(&self) -> Self {
        each!(self, own => Self(own.valid()))
    }

    pub fn loss(&self, config: &Config, lesson: &Lesson) -> Result<Tensor<1>> {
        match (self, lesson) {
            (Self::Points(own), Lesson::Points(batch)) => own.loss(config, batch),
            (Self::Views(own), Lesson::Views(examples)) => own.loss(examples),
            (Self::Stereo(own), Lesson::Stereo(windows)) => own.loss(windows),
            (Self::Detect(own), Lesson::Detect(clips)) => own.loss(clips),
            _ => unreachable!("one recipe made both"),
        }
    }

    pub fn gradients(&self, loss: &Tensor<1>) -> Weights {
        let gradients = loss.backward();
        each!(self, own => Weights::gradients(own, &gradients))
    }
}
