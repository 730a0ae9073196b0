//! From a cloud's file to the bytes of its labelled copy.

use std::path::Path;

use geoattn_data::{Cloud, Selection};
use serde::Serialize;

use crate::config::Config;
use crate::error::Result;
use crate::segment::LabelledCloud;
use crate::settings::Reading;

/// The attributes that any run may look at, beside its own.
const ALWAYS_READ: [&str; 4] = ["classification", "withheld", "return_number", "number_of_returns"];

/// A confidence is written as a multiple of one over this. Finer steps would mean nothing, and would not compress.
const CONFIDENCE_STEPS: f32 = 1024.0;

/// A run of `segment`, in whichever framework has its network.
pub trait Segmenter {
    fn config(&self) -> &Config;

    /// A checksum of the run's settings and weights.
    fn checksum(&self) -> u32;

    /// The classes of a cloud's first `count` points. Its grids start at the `corner`, or else at the cloud's own.
    fn label(
        &self,
        cloud: Cloud,
        count: usize,
        corner: Option<[f64; 2]>,
        name: &str,
        reading: &Reading,
    ) -> Result<LabelledCloud>;
}

/// What a user asks of the outputs, and says of the inputs.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Options {
    /// The codes of the classes that points keep, in ascending order.
    pub keep: Vec<u16>,
    /// Whether the outputs gain the attribute `confidence`.
    pub confidence: bool,
    pub reading: Reading,
}

impl Options {
    /// The options as a text that differs where they do.
    pub(super) fn text(&self) -> String {
        toml::to_string(self).expect("plain values")
    }
}

/// What a tile sees of the survey around it. A lone cloud has the default.
#[derive(Default)]
pub struct Surroundings {
    /// The points that its neighbours lend.
    pub(super) clouds: Vec<Cloud>,
    /// The least x and y of the survey, from which all tiles lay out the same grids.
    pub(super) corner: Option<[f64; 2]>,
}

/// A run, and the options with which it labels files.
pub struct Labeller<'a> {
    pub run: &'a dyn Segmenter,
    pub options: Options,
}

impl Labeller<'_> {
    /// Refuses an `output` that could not hold the result for `input`.
    pub fn check(&self, input: &Path, output: &Path) -> Result<()> {
        let codes = self.run.config().found.classes.iter().map(|class| class.code);
        Ok(self.options.reading.clouds().check_classes(input, output, codes, self.options.confidence)?)
    }

    /// Reads a `selection` of a file's points. Attributes that the run does not look at may be left out.
    pub fn read(&self, input: &Path, selection: Selection) -> Result<Cloud> {
        let config = self.run.config();
        let features = config.found.attributes.iter().map(|attribute| &attribute.name).chain(&config.settings.labels);
        let attributes = Vec::from_iter(features.cloned().chain(ALWAYS_READ.map(String::from)));
        let Selection { area, block_bounds, .. } = selection;
        Ok(self
            .options
            .reading
            .clouds()
            .part(input, Selection { attributes: Some(&attributes), area, block_bounds })?)
    }

    /// The classes of a `cloud` that messages call `name`, with its `surroundings` in view.
    pub fn label(&self, mut cloud: Cloud, surroundings: Surroundings, name: &str) -> Result<LabelledCloud> {
        let (count, keep) = (cloud.positions.nrows(), &self.options.keep);
        let delivered = cloud.attributes.get("classification");
        // The reader leaves out a field of LAS that is zero throughout.
        let lacks_classes = delivered.is_none() && !cloud.format.is_las();
        let kept_code = |point: usize| {
            let code = delivered.map_or(0.0, |codes| codes[(point, 0)]);
            keep.iter().copied().find(|&kept| f64::from(kept) == code)
        };
        let kept = Vec::from_iter((0..if keep.is_empty() || lacks_classes { 0 } else { count }).map(kept_code));
        let Surroundings { clouds, corner } = surroundings;
        cloud.append(&clouds);
        drop(clouds);

        let mut labelled = self.run.label(cloud, count, corner, name, &self.options.reading)?;
        for (point, code) in kept.into_iter().enumerate().filter_map(|(point, code)| Some((point, code?))) {
            labelled.kept += usize::from(labelled.confidence[point] < 1.0);
            (labelled.codes[point], labelled.confidence[point]) = (code.into(), 1.0);
        }
        // Rounding must not make a prediction look kept.
        for confidence in labelled.confidence.iter_mut().filter(|confidence| **confidence < 1.0) {
            *confidence = (*confidence * CONFIDENCE_STEPS).round().min(CONFIDENCE_STEPS - 1.0) / CONFIDENCE_STEPS;
        }
        labelled.set_aside.retain(|&point| point < count);
        if lacks_classes && !keep.is_empty() {
            labelled.warnings.push(format!("{name}: it has no classes, so --keep kept none"));
        }
        Ok(labelled)
    }

    /// The bytes of `output`: the file at `input`, with these `codes`, and with their `confidence` if that is asked for.
    pub fn copy(&self, input: &Path, output: &Path, codes: &[i64], confidence: &[f32]) -> Result<Vec<u8>> {
        let reader = self.options.reading.clouds();
        Ok(match self.options.confidence {
            true => reader.with_confidence(input, output, codes, confidence),
            false => reader.with_classes(input, output, codes),
        }?)
    }
}
