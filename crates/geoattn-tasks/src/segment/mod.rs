//! A class for each point of a scan.

mod airborne;
mod asprs;
mod attributes;
mod crop;
mod defaults;
mod examples;
mod grid;
mod heights;
mod labelling;
mod meanings;
mod places;
mod prediction;
mod returns;
mod scan;
mod screening;
mod slots;
mod source;
mod strays;
mod submission;
mod summary;
mod survey;
mod units;
mod verdict;

use std::path::{Path, PathBuf};

use geoattn_data::{Split, find_scans};
use ndarray::Array2;

use crate::config::{Attribute, Config};
use crate::error::Result;
use crate::metrics::{ClassMetrics, Metrics};
use crate::points::{Batch, Layout, Model, PointTask, Tally};
use crate::profile::{Family, Files, Profile};
use crate::random::Random;
use crate::recipe::{Recipe, warn_of_seen};
use crate::settings::Reading;
use defaults::defaults;
use examples::Scans;
use labelling::ScreenedCloud;
pub use labelling::{LabelledCloud, label};
use scan::Sizes;
use screening::Absence;
pub use screening::sound_rows;
use source::Source;
pub use submission::{Submitted, submit};
pub(crate) use units::metres;

/// The task `segment`, with its training scans.
pub struct Segment(Scans);

fn files(path: &Path, split: Split, _: &Reading) -> Files {
    Ok(find_scans(path, split)?.into_iter().flat_map(|scan| scan.labels.into_iter().chain([scan.cloud])).collect())
}

impl Recipe for Segment {
    const PROFILE: &Profile = &Profile {
        name: "segment",
        family: Family::Points,
        item: "scan",
        target: "point",
        settings: &[
            "classes",
            "labels",
            "attributes",
            "voxel",
            "crop",
            "airborne",
            "from",
            "meanings",
            "temperature",
            "other_threshold",
            "fold",
            "official_splits",
        ],
        reading: &["unit", "floats-per-point"],
        scores: ClassMetrics::MAIN,
        unscorable: "the data holds no label of the run's classes",
        defaults,
        paper: None,
        // A crop's points depend on the scan, so the settings do not bound a step's tokens.
        check: |_| Ok(()),
        files,
    };

    type Batch = Batch;
    type Input = Batch;
    type Output = Array2<f32>;

    fn survey(config: &mut Config, warnings: &mut Vec<String>) -> Result<Self> {
        survey::survey(config, warnings).map(Self)
    }

    fn notes(&self) -> Vec<u8> {
        self.0.notes()
    }

    fn reopen(config: &Config, notes: &[u8]) -> Result<Self> {
        Scans::reopen(config, notes).map(Self)
    }

    fn batch(&self, randoms: Vec<Random>) -> Result<Batch> {
        self.0.batch(randoms)
    }

    fn validate(&self, model: Model) -> Result<Option<Metrics>> {
        self.0.validate(model)
    }

    fn score(
        model: Model,
        paths: &[PathBuf],
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Metrics>> {
        let (config, sources) = (model.config, Source::all(paths, Split::Test, model.config)?);
        let files = |sources: &[Source]| sources.iter().filter_map(Source::path).collect();
        warn_of_seen(
            files(&sources),
            files(&Source::all(&config.data, Split::Train, config).unwrap_or_default()),
            warnings,
        );
        warnings.extend(config.size_warning(sources.len(), "scan"));
        let (mut tally, target) = (Tally::new(&config.found.classes), config.targets());
        let (mut odd, mut empty) = (Vec::new(), Vec::new());
        for source in &sources {
            let name = source.name();
            let Some(cloud) = source.read(reading)? else {
                empty.push(name);
                continue;
            };
            let codes = source::required_codes(&cloud, &name, config)?;
            let screened = ScreenedCloud::new(model, cloud, None, &name, reading)?;
            let guesses = screened.classes(model, |point| target(codes[point]).is_some())?;
            for ((code, guess), absence) in codes.into_iter().zip(guesses).zip(&screened.absences) {
                if config.benchmark().is_some() {
                    // A benchmark scores every labelled point, with the class that a submission gives it.
                    tally.add(target(code), guess.unwrap_or_default().class);
                } else if *absence != Some(Absence::NoReturn) {
                    tally.add(guess.and(target(code)), guess.unwrap_or_default().class);
                }
            }
            empty.extend(screened.is_empty().then_some(name));
            odd.extend((!screened.warnings.is_empty()).then_some(screened.warnings));
        }
        warnings.extend(source::pass_over(&empty, sources.len())?);
        warnings.extend(labelling::summed_up(odd));
        Ok(tally.metrics())
    }
}

/// How far around some points a run looks to label them, in metres.
pub fn margin(config: &Config) -> Result<f64> {
    let Sizes { voxel, crop } = Sizes::of(config)?;
    Ok(if config.is_airborne() { voxel * f64::from(airborne::TILE) } else { crop })
}

impl PointTask for Segment {
    fn layout(config: &Config) -> Result<Layout> {
        let Sizes { voxel, crop } = Sizes::of(config)?;
        let ground = config.found.classes.iter().position(|class| Some(class.code) == config.found.ground);
        let features = if config.is_airborne() { airborne::FEATURES } else { heights::FEATURES };
        let inputs = features + config.found.attributes.iter().map(Attribute::width).sum::<usize>();
        Ok(Layout { inputs, classes: config.found.classes.len(), targets: 1, extent: crop / voxel, ground })
    }
}
