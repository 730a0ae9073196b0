//! Boxes and tracks in 3D, from a vehicle's cameras.

mod assignment;
mod boxes;
mod detector;
mod duplicates;
mod memory;
mod moment;
mod scores;

use std::path::PathBuf;

use burn::tensor::Device;
use geoattn_data::{Drive, Object, Split, random_drive, read_checked_drives, read_drives};
use rand::Rng;
use rayon::prelude::*;

use crate::config::{Config, Found};
use crate::error::{Result, unsuitable};
use crate::network::{Lesson, Network};
use crate::numbers::rounded;
use crate::settings::{Encoding, Optimiser, Reading, Settings};
use crate::task::{Examples, Model, Random, Recipe, gather, seeds};
use crate::vision::{self, Cache, Scenes, check_encoding, digest_of};
use crate::{Metrics, Run, Task};
pub(crate) use detector::Detector;
pub(crate) use moment::Moment;
pub use scores::{DetectMetrics, ObjectScore, score_detections};

/// The keyframes of a clip, when there is memory to train. Longer clips leave a batch too few scenes.
const CLIP: usize = 2;

/// The procedural drives of a validation, and of a test.
const DRIVES: [u64; 2] = [10, 60];

pub(crate) struct Detect;

fn read(paths: &[PathBuf], split: Split, reading: &Reading) -> Result<Vec<Drive>> {
    gather(paths, |path| read_checked_drives(path, split, reading.orientation))
}

fn detect(model: Model, drives: &[Drive]) -> Result<Vec<Vec<Vec<Object>>>> {
    let Network::Detect(network) = model.network else { unreachable!("the task is detect") };
    let one =
        |drive: &Drive| network.follow(drive.keyframes.iter().map(|own| Moment::new(own, &model.config.settings)));
    drives.par_iter().map(one).collect()
}

fn score(model: Model, drives: &[Drive]) -> Result<Option<Metrics>> {
    Ok(score_detections(drives, &detect(model, drives)?).map(Metrics::Detect))
}

/// The distance from the vehicle within which nearly all labels that count lie.
fn reach(drives: &[Drive]) -> Option<f64> {
    let keyframes = drives.iter().flat_map(|drive| &drive.keyframes);
    let labels = keyframes.flat_map(|own| {
        own.objects.iter().filter(|object| scores::counts(object, own)).map(move |object| (own, object))
    });
    let mut all: Vec<_> =
        labels.map(|(own, object)| moment::place(object).distance([own.ego[(0, 3)], own.ego[(1, 3)]].into())).collect();
    all.sort_by(f64::total_cmp);
    all.get(all.len() * 99 / 100).map(|&own| rounded(own.max(1.0)))
}

impl Recipe for Detect {
    fn defaults(&self) -> Settings {
        Settings {
            steps: 4000,
            batch: 8,
            optimiser: Optimiser::Muon,
            learning_rate: 8e-3,
            weight_decay: 0.01,
            validation: 0.1,
            width: 96,
            patch: 8,
            image_width: Some(96),
            ..Settings::common()
        }
    }

    fn own_settings(&self) -> Vec<&'static str> {
        [&vision::SETTINGS[..], &["patch", "queries", "memory", "reach"]].concat()
    }

    fn survey(&self, config: &mut Config, _: &mut Vec<String>) -> Result<Box<dyn Examples>> {
        let drives = read(&config.data, Split::Train, &config.reading)?;
        let labels = drives.iter().flat_map(|drive| &drive.keyframes).flat_map(|own| &own.objects);
        config.found =
            Found { items: drives.len(), digest: digest_of(labels.flat_map(|own| own.centre)), ..Found::default() };
        let found = if drives.is_empty() {
            reach(&seeds(Split::Train, DRIVES[0]).map(random_drive).collect::<Vec<_>>())
        } else {
            reach(&drives)
        };
        let found = found
            .ok_or_else(|| unsuitable!("the drives have no labelled boxes of nuScenes' ten classes to learn from"))?;
        config.settings.reach.get_or_insert(found);
        let settings = config.settings.clone();
        let scenes = if drives.is_empty() {
            Scenes::procedural(&settings, DRIVES[0], |seed| Ok(random_drive(seed)))?
        } else {
            Scenes::split(&settings, drives)
        };
        Ok(Box::new(Drives { settings, scenes, cache: Cache::default() }))
    }

    fn network(&self, config: &Config, device: &Device) -> Result<Network> {
        check_encoding(Task::Detect, &config.settings, &[Encoding::Urope, Encoding::Petr, Encoding::Relflex])?;
        Detector::new(&config.settings, device).map(Network::Detect)
    }

    fn score(
        &self,
        model: Model,
        paths: &[PathBuf],
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Metrics>> {
        if paths.is_empty() {
            return score(model, &seeds(Split::Test, DRIVES[1]).map(random_drive).collect::<Vec<_>>());
        }
        let drives = read(paths, Split::Test, reading)?;
        let files = |drives: &[Drive]| {
            drives.iter().filter_map(|own| Some(own.keyframes[0].frames[0].image_path()?.to_owned())).collect()
        };
        let trained = gather(&model.config.data, |path| read_drives(path, Split::Train)).unwrap_or_default();
        crate::run::warn_of_seen(files(&drives), files(&trained), warnings);
        score(model, &drives)
    }
}

struct Drives {
    settings: Settings,
    scenes: Scenes<Drive>,
    cache: Cache<Moment>,
}

impl Examples for Drives {
    fn lesson(&self, mut randoms: Vec<Random>) -> Result<Lesson> {
        let take = |length: usize, drive: &Drive, key: Option<usize>, random: &mut Random| {
            let length = length.min(drive.keyframes.len());
            let first = random.random_range(0..=drive.keyframes.len() - length);
            let angle = if self.settings.augment { random.random_range(-0.4..0.4) } else { 0.0 };
            let moment = |at: usize| {
                let make = || Moment::new(&drive.keyframes[at], &self.settings);
                let own = self.cache.get(
                    key.map(|key| [key, at]),
                    |own| own.images.iter().map(|image| image.len()).sum(),
                    make,
                )?;
                Ok(std::sync::Arc::unwrap_or_clone(own).turned(angle))
            };
            (first..first + length).map(moment).collect()
        };
        let clip = |own: &mut [Random]| {
            let length = own.len();
            self.scenes.draw(
                &mut own[0],
                |seed| Ok(random_drive(seed)),
                |drive, key, random| take(length, drive, key, random),
            )
        };
        let length = if self.settings.memory { CLIP } else { 1 };
        randoms.par_chunks_mut(length).map(clip).collect::<Result<_>>().map(Lesson::Detect)
    }

    fn validate(&self, model: Model) -> Result<Option<Metrics>> {
        score(model, &self.scenes.validation)
    }
}

impl Run {
    /// The boxes in each keyframe of each drive, in the map's frame and with their tracks, from the most confident on.
    pub fn detect(&self, drives: &[Drive]) -> Result<Vec<Vec<Vec<Object>>>> {
        detect(self.model(Task::Detect)?, drives)
    }
}
