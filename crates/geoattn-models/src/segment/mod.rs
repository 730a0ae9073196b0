//! A class for each point of a scan.

mod attributes;
mod crop;
mod examples;
mod heights;
mod labelling;
mod places;
mod prediction;
mod scan;
mod screening;
mod source;
mod strays;
mod summary;
mod survey;
mod units;

use std::path::PathBuf;

use burn::tensor::Device;
use geoattn_data::Split;

use crate::config::Config;
use crate::error::Result;
use crate::metrics::{Metrics, Tally};
use crate::network::Network;
use crate::points::{self, Layout};
use crate::run::warn_of_seen;
use crate::settings::{Reading, Settings};
use crate::task::{Examples, Model, Recipe};
pub(crate) use attributes::Attribute;
pub use labelling::LabelledCloud;
use labelling::Unseen;
use scan::Sizes;
use screening::Absence;
pub use screening::sound_rows;
use source::Source;

pub(crate) struct Segment;

impl Recipe for Segment {
    fn defaults(&self) -> Settings {
        let (widths, blocks) = (vec![32, 64, 96, 128], vec![1, 1, 2, 2]);
        Settings { steps: 1200, batch: 2, balance: 0.25, widths, blocks, ..Settings::common() }
    }

    fn own_settings(&self) -> Vec<&'static str> {
        [&points::SETTINGS[..], &["classes", "labels", "attributes", "voxel", "crop"]].concat()
    }

    fn survey(&self, config: &mut Config, warnings: &mut Vec<String>) -> Result<Box<dyn Examples>> {
        Ok(Box::new(survey::survey(config, warnings)?))
    }

    fn network(&self, config: &Config, device: &Device) -> Result<Network> {
        let Sizes { voxel, crop } = Sizes::of(config)?;
        let inputs = heights::FEATURES + config.found.attributes.iter().map(Attribute::width).sum::<usize>();
        Layout { inputs, classes: config.found.classes.len(), targets: 1, extent: crop / voxel }.network(config, device)
    }

    fn score(
        &self,
        model: Model,
        paths: &[PathBuf],
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Metrics>> {
        let (config, sources) = (model.config, Source::all(paths, Split::Test)?);
        let files = |sources: &[Source]| sources.iter().filter_map(Source::path).collect();
        warn_of_seen(files(&sources), files(&Source::all(&config.data, Split::Train).unwrap_or_default()), warnings);
        let (mut tally, target) = (Tally::new(&config.found.classes), config.targets());
        let (mut odd, mut empty) = (Vec::new(), Vec::new());
        for source in &sources {
            let name = source.name();
            let Some(cloud) = source.read(reading)? else {
                empty.push(name);
                continue;
            };
            let codes = source::required_codes(&cloud, &name, config)?;
            let unseen = Unseen::new(model, cloud, &name, reading)?;
            let guesses = unseen.classes(model, |point| target(codes[point]).is_some())?;
            for ((code, guess), absence) in codes.into_iter().zip(guesses).zip(&unseen.absences) {
                if *absence != Some(Absence::NoReturn) {
                    tally.add(guess.and(target(code)), guess.unwrap_or(0));
                }
            }
            empty.extend(unseen.is_empty().then_some(name));
            odd.extend((!unseen.warnings.is_empty()).then_some(unseen.warnings));
        }
        warnings.extend(source::pass_over(&empty, sources.len())?);
        warnings.extend(odd.first().into_iter().flatten().cloned());
        warnings.extend((odd.len() > 1).then(|| format!("{} more clouds are unlike training's", odd.len() - 1)));
        Ok(tally.metrics(&model.config.found.classes))
    }
}
