//! Boxes and tracks in 3D, from a vehicle's cameras.

mod assignment;
mod duplicates;
mod keyframe;
mod memory;
mod objects;
mod scores;

use std::path::{Path, PathBuf};

use geoattn_data::{Drive, Object, Split, random_drive, read_checked_drives, read_drives};
use rand::Rng;
use rayon::prelude::*;

use crate::config::{Config, Found};
use crate::error::{Result, unsuitable};
use crate::metrics::{DetectMetrics, Metrics};
use crate::numbers::rounded;
use crate::profile::{Family, Files, Profile};
use crate::random::{Random, digest};
use crate::recipe::{self, Recipe, warn_of_seen};
use crate::settings::{Optimiser, Reading, Settings};
use crate::split::{Holdout, gather, seeds};
use crate::vision::{Cache, image_paths};
pub use assignment::cheapest;
pub use keyframe::{PreparedKeyframe, Sightline, inputs};
pub use memory::{Memory, TRACK_RADIUS};
pub use objects::{Trace, place};
use objects::{counts, vehicle_place};
pub use scores::score_detections;

/// A network that gives a box and a state for each of its queries. A carried query keeps its track while it keeps its class.
pub type Model<'a> = recipe::Model<'a, Observation, Vec<Trace>>;

/// The keyframes of a clip, when there is memory to train. Longer clips leave a batch too few scenes.
const CLIP_LENGTH: usize = 2;

/// The numbers of procedural drives in a validation and in a test.
const VALIDATION_DRIVES: u64 = 10;
const TEST_DRIVES: u64 = 60;

/// About the number of cameras that a vehicle has.
const CAMERAS: usize = 6;

/// The task `detect`, with its training drives.
pub struct Detect {
    settings: Settings,
    drives: Holdout<Drive>,
    cache: Cache<PreparedKeyframe>,
}

/// A keyframe, and the queries that are carried into it from the last.
pub struct Observation {
    pub keyframe: PreparedKeyframe,
    pub carried: Vec<Trace>,
}

/// How the queries learn where the tokens of the images are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// RoPE between a query's point and the tokens' points at the depth anchors.
    Urope,
    /// PETR: the points along a token's ray are among its features.
    Petr,
    /// Linear attention under a Gaussian mask between a query's point and the tokens' points.
    Relflex,
}

impl Encoding {
    /// The encoding that the settings name.
    pub fn of(settings: &Settings) -> Result<Self> {
        settings.encoding_among("detect", &[("urope", Self::Urope), ("petr", Self::Petr), ("relflex", Self::Relflex)])
    }
}

fn read(paths: &[PathBuf], split: Split, reading: &Reading) -> Result<Vec<Drive>> {
    gather(paths, |path| read_checked_drives(path, split, reading.orientation))
}

/// The boxes in each keyframe of each drive, in the map's frame and with their tracks, from the most confident on.
pub fn detect(model: Model, drives: &[Drive]) -> Result<Vec<Vec<Vec<Object>>>> {
    let settings = &model.config.settings;
    let follow = |drive: &Drive| {
        let mut memory = Memory::default();
        let step = |keyframe| {
            let keyframe = PreparedKeyframe::new(keyframe, settings)?;
            let seen = Observation { carried: memory.carried(&keyframe, settings), keyframe };
            Ok(memory.update(&seen.keyframe, (model.network)(&seen)?))
        };
        drive.keyframes.iter().map(step).collect()
    };
    drives.par_iter().map(follow).collect()
}

fn score(model: Model, drives: &[Drive]) -> Result<Option<Metrics>> {
    Ok(score_detections(drives, &detect(model, drives)?).map(Metrics::Detect))
}

/// The distance from the vehicle within which nearly all labels that count lie.
fn reach(drives: &[Drive]) -> Option<f64> {
    let keyframes = drives.iter().flat_map(|drive| &drive.keyframes);
    let distances = keyframes.flat_map(|keyframe| {
        let labels = keyframe.objects.iter().filter(|object| counts(object, keyframe));
        labels.map(|object| place(object).distance(vehicle_place(keyframe)))
    });
    let mut all = Vec::from_iter(distances);
    all.sort_by(f64::total_cmp);
    all.get(all.len() * 99 / 100).map(|&distance| rounded(distance.max(1.0)))
}

fn defaults() -> Settings {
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

fn check(settings: &Settings) -> Result<()> {
    settings.check_tokens(CAMERAS * settings.image_tokens(settings.patch), "`batch` or `image_width`")?;
    Encoding::of(settings).map(drop)
}

fn files(path: &Path, split: Split, _: &Reading) -> Files {
    let drives = read_drives(path, split)?;
    Ok(image_paths(drives.iter().flat_map(|drive| &drive.keyframes).flat_map(|keyframe| &keyframe.frames)).collect())
}

impl Recipe for Detect {
    const PROFILE: &Profile = &Profile {
        name: "detect",
        family: Family::Images,
        item: "drive",
        target: "keyframe",
        settings: &["patch", "queries", "memory", "reach"],
        reading: &["orientation"],
        scores: DetectMetrics::MAIN,
        unscorable: "the data holds no label of the run's classes",
        defaults,
        paper: None,
        check,
        files,
    };

    /// Clips of consecutive keyframes.
    type Batch = Vec<Vec<PreparedKeyframe>>;
    type Input = Observation;
    type Output = Vec<Trace>;

    fn survey(config: &mut Config, _: &mut Vec<String>) -> Result<Self> {
        let drives = read(&config.data, Split::Train, &config.reading)?;
        let labels = drives.iter().flat_map(|drive| &drive.keyframes).flat_map(|keyframe| &keyframe.objects);
        config.found = Found {
            items: drives.len(),
            digest: digest(labels.flat_map(|label| label.centre.map(f64::to_bits))),
            ..Found::default()
        };
        let found = if drives.is_empty() {
            reach(&seeds(Split::Train, VALIDATION_DRIVES).map(random_drive).collect::<Vec<_>>())
        } else {
            reach(&drives)
        };
        let found = found
            .ok_or_else(|| unsuitable!("the drives have no labelled boxes of nuScenes' ten classes to learn from"))?;
        config.settings.reach.get_or_insert(found);
        let settings = config.settings.clone();
        let drives =
            Holdout::or_procedural(drives, settings.validation, VALIDATION_DRIVES, |seed| Ok(random_drive(seed)))?;
        Ok(Self { settings, drives, cache: Cache::default() })
    }

    fn batch(&self, mut randoms: Vec<Random>) -> Result<Self::Batch> {
        let take = |length: usize, drive: &Drive, key: Option<usize>, random: &mut Random| {
            let length = length.min(drive.keyframes.len());
            let first = random.random_range(0..=drive.keyframes.len() - length);
            let angle = if self.settings.augment { random.random_range(-0.4..0.4) } else { 0.0 };
            let prepared = |at: usize| {
                let make = || PreparedKeyframe::new(&drive.keyframes[at], &self.settings);
                let cached = self.cache.get(
                    key.map(|key| [key, at]),
                    |keyframe| keyframe.images.iter().map(|image| image.len()).sum(),
                    make,
                )?;
                Ok(std::sync::Arc::unwrap_or_clone(cached).turned(angle))
            };
            (first..first + length).map(prepared).collect()
        };
        let clip = |randoms: &mut [Random]| {
            let length = randoms.len();
            self.drives.draw(
                &mut randoms[0],
                |seed| Ok(random_drive(seed)),
                |drive, key, random| take(length, drive, key, random),
            )
        };
        let length = if self.settings.memory { CLIP_LENGTH } else { 1 };
        randoms.par_chunks_mut(length).map(clip).collect()
    }

    fn validate(&self, model: Model) -> Result<Option<Metrics>> {
        score(model, &self.drives.validation)
    }

    fn score(
        model: Model,
        paths: &[PathBuf],
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Metrics>> {
        if paths.is_empty() {
            return score(model, &seeds(Split::Test, TEST_DRIVES).map(random_drive).collect::<Vec<_>>());
        }
        let drives = read(paths, Split::Test, reading)?;
        let files = |drives: &[Drive]| {
            drives.iter().filter_map(|drive| Some(drive.keyframes[0].frames[0].image_path()?.to_owned())).collect()
        };
        let trained = gather(&model.config.data, |path| read_drives(path, Split::Train)).unwrap_or_default();
        warn_of_seen(files(&drives), files(&trained), warnings);
        score(model, &drives)
    }
}
