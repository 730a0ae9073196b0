//! A class for each pixel of an image with depth.

mod patches;
mod unit;

use std::path::PathBuf;

use burn::tensor::Device;
use geoattn_data::{DepthFrame, FrameFiles, Split, find_frames, random_frame};
use ndarray::Array2;
use rand::Rng;
use rayon::prelude::*;

use crate::config::{Census, Config, Found, classes_of, digest, room_class};
use crate::error::{Result, unsuitable};
use crate::metrics::{Metrics, Tally};
use crate::network::{Lesson, Network};
use crate::numbers::{median, rounded};
use crate::points::{self, Layout, Sample};
use crate::run::warn_of_seen;
use crate::settings::{Reading, Settings};
use crate::task::{Examples, Model, Random, Recipe, gather, is_held_out, seeds};
use crate::{Run, Task};
pub(crate) use patches::PATCH;
use patches::{CELL, FEATURES, Patches, enlarged, resized, with_holes};
use unit::median_depth;

/// The codes of pixels without a label, in NYU v2's and SUN RGB-D's exports.
const UNLABELLED: [i64; 2] = [0, 255];

/// The frames that are predicted together.
const GROUP: usize = 8;

pub(crate) struct Rgbd;

/// A frame's predicted classes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LabelledFrame {
    /// The user's own code for each pixel, at the frame's own size.
    pub codes: Array2<u16>,
    /// How the frame differs from those of training.
    pub warnings: Vec<String>,
}

enum Source {
    Files(Box<FrameFiles>),
    Seed(u64),
}

fn sources(paths: &[PathBuf], split: Split, reading: &Reading) -> Result<Vec<Source>> {
    if paths.is_empty() {
        return Ok(seeds(split, if split == Split::Train { 600 } else { 100 }).map(Source::Seed).collect());
    }
    Ok(gather(paths, |path| find_frames(path, split, reading.calibration()))?
        .into_iter()
        .map(|files| Source::Files(files.into()))
        .collect())
}

impl Source {
    fn files(&self) -> Option<&FrameFiles> {
        if let Self::Files(files) = self { Some(files) } else { None }
    }

    fn labelled(&self) -> Result<DepthFrame> {
        match self {
            Self::Files(files) if files.labels.is_none() => {
                Err(unsuitable!("{}: no label image goes with it", files.color.display()))
            }
            Self::Files(files) => Ok(files.read()?),
            Self::Seed(seed) => Ok(random_frame(*seed)),
        }
    }
}

fn warning(config: &Config, frame: &DepthFrame) -> Option<String> {
    let Some(own) = median_depth(frame) else {
        return Some("it has no depth at all, so its labels follow colour alone".into());
    };
    let trained = config.found.depth.filter(|trained| (own / trained).ln().abs() > unit::SUSPECT.ln())?;
    Some(format!("its median depth is {} m, against {trained} m in training; is the depth's unit right?", rounded(own)))
}

/// Each pixel's class, from the probabilities at the working size.
fn predict(model: Model, frames: &[DepthFrame]) -> Result<Vec<Array2<u16>>> {
    let patches = Patches::new(model.config)?;
    let small: Vec<_> = frames.iter().map(|frame| resized(frame, patches.width)).collect();
    let all =
        model.predict(small.iter().map(|frame| patches.sample(frame, None, &|_| None)).collect::<Result<_>>()?)?;
    let each = frames.iter().zip(&small).zip(&all);
    Ok(each.map(|((frame, small), own)| enlarged(own, small.depth.dim(), frame.depth.dim())).collect())
}

fn add_to(tally: &mut Tally, model: Model, frames: &[DepthFrame]) -> Result<()> {
    let target = model.config.targets();
    for (frame, classes) in frames.iter().zip(predict(model, frames)?) {
        frame.labels.iter().flatten().zip(classes).for_each(|(&code, guess)| tally.add(target(code.into()), guess));
    }
    Ok(())
}

impl Recipe for Rgbd {
    fn defaults(&self) -> Settings {
        Settings {
            steps: 1500,
            learning_rate: 6e-3,
            validation: 0.1,
            widths: vec![48, 64, 96],
            image_width: Some(160),
            ..Settings::common()
        }
    }

    fn own_settings(&self) -> Vec<&'static str> {
        [&points::SETTINGS[..], &["classes", "image_width"]].concat()
    }

    fn survey(&self, config: &mut Config, warnings: &mut Vec<String>) -> Result<Box<dyn Examples>> {
        let width = Config::recorded(config.settings.image_width, "image_width")?;
        let sources = sources(&config.data, Split::Train, &config.reading)?;
        let frames: Vec<_> = sources.par_iter().map(|source| Ok(resized(&source.labelled()?, width))).collect();
        let frames = frames.into_iter().collect::<Result<Vec<_>>>()?;
        let mut parts = [Vec::new(), Vec::new()];
        for (at, frame) in frames.into_iter().enumerate() {
            parts[usize::from(is_held_out(at, config.settings.validation))].push(frame);
        }
        let mut counts = vec![0; 1 << 16];
        parts[0]
            .iter()
            .flat_map(|frame| frame.labels.iter().flatten())
            .for_each(|&code| counts[usize::from(code)] += 1);
        let census: Census = (0..).zip(counts).filter(|one| one.1 > 0).collect();
        if config.settings.classes.is_none() && UNLABELLED.iter().all(|code| census.contains_key(code)) {
            warnings.push("both 0 and 255 are taken to mean no label; if 0 is a class, list the `classes`".into());
        }
        let name = |code| room_class(code).filter(|_| config.data.is_empty());
        let classes = classes_of(&census, config.settings.classes.as_deref(), &UNLABELLED, name)?;
        let depth = median(parts[0].iter().filter_map(median_depth))
            .ok_or_else(|| unsuitable!("no training frame has any depth"))?;
        let focal = median(parts[0].iter().map(|frame| frame.intrinsics[0])).unwrap_or(1.0);
        let words = parts.iter().flatten().flat_map(|frame| frame.labels.iter().flatten().zip(&frame.depth));
        let digest =
            format!("{:016x}", digest(words.map(|(&code, depth)| u64::from(code) << 32 | u64::from(depth.to_bits()))));
        config.settings.classes = Some(classes.iter().map(|class| class.code).collect());
        let [spacing, depth] = [depth * PATCH as f64 / focal, depth].map(|length| Some(rounded(length)));
        config.found = Found { items: sources.len(), digest, spacing, depth, classes, ..Found::default() };
        Ok(Box::new(Frames { patches: Patches::new(config)?, config: config.clone(), parts }))
    }

    fn network(&self, config: &Config, device: &Device) -> Result<Network> {
        let extent = Patches::new(config)?.width as f64 / CELL as f64;
        Layout { inputs: FEATURES, classes: config.found.classes.len(), targets: PATCH * PATCH, extent }
            .network(config, device)
    }

    fn score(
        &self,
        model: Model,
        paths: &[PathBuf],
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Metrics>> {
        let (config, mut tally) = (model.config, Tally::new(&model.config.found.classes));
        let files =
            |sources: &[Source]| sources.iter().filter_map(Source::files).map(|files| files.color.clone()).collect();
        let own = sources(paths, Split::Test, reading)?;
        unit::check(config, &Vec::from_iter(own.iter().filter_map(Source::files)))?;
        warn_of_seen(
            files(&own),
            files(&sources(&config.data, Split::Train, &config.reading).unwrap_or_default()),
            warnings,
        );
        let mut odd = Vec::new();
        for group in own.chunks(GROUP) {
            let frames = group.par_iter().map(Source::labelled).collect::<Result<Vec<_>>>()?;
            odd.extend(frames.iter().filter_map(|frame| warning(config, frame)));
            add_to(&mut tally, model, &frames)?;
        }
        warnings.extend(odd.first().map(|first| {
            format!("{} of {} frames are unlike training's. Of the first, {first}", odd.len(), own.len())
        }));
        Ok(tally.metrics(&model.config.found.classes))
    }
}

struct Frames {
    config: Config,
    patches: Patches,
    /// For training, and held out, at the working size.
    parts: [Vec<DepthFrame>; 2],
}

impl Frames {
    fn draw(&self, random: &mut Random) -> Result<Sample> {
        let frame = &self.parts[0][random.random_range(0..self.parts[0].len())];
        let holed = self.config.settings.augment.then(|| with_holes(frame.clone(), random));
        self.patches.sample(holed.as_ref().unwrap_or(frame), holed.is_some().then_some(random), &self.config.targets())
    }
}

impl Examples for Frames {
    fn lesson(&self, randoms: Vec<Random>) -> Result<Lesson> {
        points::lesson(&self.config.settings, randoms, |random| self.draw(random))
    }

    fn validate(&self, model: Model) -> Result<Option<Metrics>> {
        let mut tally = Tally::new(&self.config.found.classes);
        self.parts[1].chunks(GROUP).try_for_each(|frames| add_to(&mut tally, model, frames))?;
        Ok(tally.metrics(&model.config.found.classes))
    }
}

impl Run {
    /// Refuses frames whose depth is only assumed to be in millimetres, if the run was given another unit, or if they are
    /// then four times as near or as far as its training frames.
    pub fn check_depth_unit(&self, frames: &[FrameFiles]) -> Result<()> {
        unit::check(self.model(Task::Rgbd)?.config, &Vec::from_iter(frames))
    }

    /// The class of each pixel of a frame.
    pub fn label_frame(&self, frame: &DepthFrame) -> Result<LabelledFrame> {
        let model = self.model(Task::Rgbd)?;
        let codes =
            predict(model, std::slice::from_ref(frame))?[0].mapv(|at| self.classes()[usize::from(at)].code as u16);
        Ok(LabelledFrame { codes, warnings: warning(model.config, frame).into_iter().collect() })
    }
}
