//! A class for each pixel of an image with depth.

mod patches;
mod unit;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use geoattn::statistics::median;
use geoattn_data::{Calibration, DepthFrame, FrameFiles, Split, find_frames, random_frame};
use ndarray::Array2;
use rayon::prelude::*;

use crate::classes::{Census, Class, classes_of, room_class};
use crate::config::{Config, Found};
use crate::error::{Result, unsuitable};
use crate::metrics::{ClassMetrics, Metrics};
use crate::numbers::rounded;
use crate::points::{Batch, Layout, Model, PointTask, Tally, probabilities};
use crate::profile::{Family, Files, Profile};
use crate::random::{Digest, Random};
use crate::recipe::{Recipe, warn_of_seen};
use crate::settings::{Reading, Settings};
use crate::split::{Holdout, gather, seeds, stream};
use crate::vision::Cache;
use patches::{CELL, FEATURES, PATCH, Patches, enlarged, resized, with_holes};
pub use unit::check_depth_unit;
use unit::median_depth;

/// The codes of pixels without a label, in NYU v2's and SUN RGB-D's exports.
const UNLABELLED: [i64; 2] = [0, 255];

/// The number of frames that are predicted together.
const GROUP: usize = 8;

/// The task `rgbd`, with its training frames.
pub struct Rgbd {
    config: Config,
    patches: Patches,
    frames: Frames,
}

/// The training frames at the working size. Those that do not fit in memory are read again when they are drawn.
struct Frames {
    sources: Vec<Source>,
    /// The places of the sources.
    parts: Holdout<usize>,
    width: usize,
    cache: Cache<DepthFrame>,
}

impl Frames {
    /// Finds the frames, and reads none.
    fn new(config: &Config) -> Result<Self> {
        let sources = sources(&config.data, Split::Train, config, &config.reading)?;
        let parts = Holdout::new([Vec::from_iter(0..sources.len())], config.settings.validation);
        let width = Config::recorded(config.settings.image_width, "image_width")?;
        Ok(Self { sources, parts, width, cache: Cache::default() })
    }

    fn get(&self, &at: &usize) -> Result<Arc<DepthFrame>> {
        /// The bytes of a pixel's colour, depth and label.
        const PIXEL_BYTES: usize = 9;
        let read = || Ok(resized(&self.sources[at].labelled()?, self.width));
        self.cache.get(Some([at, 0]), |frame| PIXEL_BYTES * frame.depth.len(), read)
    }
}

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

/// What a run takes its frames' cameras to be. The benchmarks' folders keep neither metres nor intrinsics, so a run of
/// theirs takes all depth as relative.
pub fn calibration(config: &Config, reading: &Reading) -> Calibration {
    reading.calibration().relative(config.benchmark().is_some())
}

fn sources(paths: &[PathBuf], split: Split, config: &Config, reading: &Reading) -> Result<Vec<Source>> {
    if paths.is_empty() {
        return Ok(seeds(split, if split == Split::Train { 600 } else { 100 }).map(Source::Seed).collect());
    }
    Ok(gather(paths, |path| find_frames(path, split, calibration(config, reading)))?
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
    let Some(depth) = median_depth(frame) else {
        return Some("it has no depth at all, so its labels follow colour alone".into());
    };
    let trained = config.found.depth.filter(|trained| (depth / trained).ln().abs() > unit::SUSPECT_DEPTH_RATIO.ln())?;
    Some(format!(
        "its median depth is {} m, against {trained} m in training; is the depth's unit right?",
        rounded(depth)
    ))
}

/// Each pixel's class, from the probabilities at the working size.
fn predict(model: Model, frames: &[DepthFrame]) -> Result<Vec<Array2<u16>>> {
    let patches = Patches::new(model.config)?;
    let small: Vec<_> = frames.iter().map(|frame| resized(frame, patches.width)).collect();
    let samples = small.iter().map(|frame| patches.sample(frame, None, &|_| None));
    let all = probabilities(model, samples.collect::<Result<_>>()?, PATCH * PATCH)?;
    let each = frames.iter().zip(&small).zip(&all);
    Ok(each.map(|((frame, small), found)| enlarged(found, small.depth.dim(), frame.depth.dim())).collect())
}

/// The class of each pixel of a frame.
pub fn label(model: Model, frame: &DepthFrame) -> Result<LabelledFrame> {
    let code = |at: u16| model.config.found.classes[usize::from(at)].code as u16;
    let codes = predict(model, std::slice::from_ref(frame))?[0].mapv(code);
    Ok(LabelledFrame { codes, warnings: warning(model.config, frame).into_iter().collect() })
}

fn add_to(tally: &mut Tally, model: Model, frames: &[DepthFrame]) -> Result<()> {
    let target = model.config.targets();
    for (frame, classes) in frames.iter().zip(predict(model, frames)?) {
        frame.labels.iter().flatten().zip(classes).for_each(|(&code, guess)| tally.add(target(code.into()), guess));
    }
    Ok(())
}

/// The classes to learn, given the `census` of the training labels.
fn classes(config: &Config, census: &Census, warnings: &mut Vec<String>) -> Result<Vec<Class>> {
    if let Some(benchmark) = config.benchmark() {
        census.keys().try_for_each(|&label| benchmark.code_of(label, &config.data[0].display()).map(drop))?;
        return Ok(benchmark.counted(census, warnings));
    }
    if config.settings.classes.is_none() && UNLABELLED.iter().all(|code| census.contains_key(code)) {
        warnings.push("both 0 and 255 are taken to mean no label; if 0 is a class, list the `classes`".into());
    }
    let name = |code| room_class(code).filter(|_| config.data.is_empty());
    classes_of(census, config.settings.classes.as_deref(), &UNLABELLED, name)
}

fn defaults() -> Settings {
    Settings {
        steps: 1500,
        learning_rate: 6e-3,
        validation: 0.1,
        widths: vec![48, 64, 96],
        image_width: Some(160),
        ..Settings::common()
    }
}

fn files(path: &Path, split: Split, reading: &Reading) -> Files {
    let frames = find_frames(path, split, reading.calibration())?.into_iter();
    Ok(frames.flat_map(|frame| [frame.color, frame.depth].into_iter().chain(frame.labels)).collect())
}

impl Recipe for Rgbd {
    const PROFILE: &Profile = &Profile {
        name: "rgbd",
        family: Family::Points,
        item: "frame",
        target: "pixel",
        settings: &["classes", "image_width"],
        reading: &["intrinsics", "depth-units-per-metre", "orientation"],
        scores: ClassMetrics::MAIN,
        unscorable: "the data holds no label of the run's classes",
        defaults,
        paper: None,
        check: |settings| settings.check_tokens(settings.image_tokens(PATCH), "`batch` or `image_width`"),
        files,
    };

    type Batch = Batch;
    type Input = Batch;
    type Output = Array2<f32>;

    fn survey(config: &mut Config, warnings: &mut Vec<String>) -> Result<Self> {
        let (frames, mut digest) = (Frames::new(config)?, Digest::new());
        let (mut counts, mut depths, mut focals) = (vec![0; 1 << 16], Vec::new(), Vec::new());
        for (places, is_trained) in [(&frames.parts.training, true), (&frames.parts.validation, false)] {
            let take = |frame: Arc<DepthFrame>| {
                let pixels = frame.labels.iter().flatten().zip(&frame.depth);
                digest.add(pixels.map(|(&code, depth)| u64::from(code) << 32 | u64::from(depth.to_bits())));
                if is_trained {
                    frame.labels.iter().flatten().for_each(|&code| counts[usize::from(code)] += 1);
                    depths.extend(median_depth(&frame));
                    focals.push(frame.intrinsics[0]);
                }
                Ok(())
            };
            stream(places, |at| frames.get(at), take)?;
        }
        let census: Census = (0..).zip(counts).filter(|&(_, count)| count > 0).collect();
        let classes = classes(config, &census, warnings)?;
        let depth = median(depths).ok_or_else(|| unsuitable!("no training frame has any depth"))?;
        let (focal, digest) = (median(focals).unwrap_or(1.0), digest.text());
        config.settings.classes = Some(classes.iter().map(|class| class.code).collect());
        let [spacing, depth] = [depth * PATCH as f64 / focal, depth].map(|length| Some(rounded(length)));
        config.found = Found { items: frames.sources.len(), digest, spacing, depth, classes, ..Found::default() };
        Ok(Self { patches: Patches::new(config)?, config: config.clone(), frames })
    }

    fn reopen(config: &Config, _: &[u8]) -> Result<Self> {
        let frames = Frames::new(config)?;
        config.check_items(frames.sources.len())?;
        Ok(Self { patches: Patches::new(config)?, config: config.clone(), frames })
    }

    fn batch(&self, randoms: Vec<Random>) -> Result<Batch> {
        Batch::drawn(&self.config.settings, randoms, |random| {
            let frame = &*self.frames.get(self.frames.parts.pick(random))?;
            let holed = self.config.settings.augment.then(|| with_holes(frame.clone(), random));
            self.patches.sample(
                holed.as_ref().unwrap_or(frame),
                holed.is_some().then_some(random),
                &self.config.targets(),
            )
        })
    }

    fn validate(&self, model: Model) -> Result<Option<Metrics>> {
        let mut tally = Tally::new(&self.config.found.classes);
        for group in self.frames.parts.validation.chunks(GROUP) {
            let frames = group.par_iter().map(|at| self.frames.get(at).map(Arc::unwrap_or_clone));
            add_to(&mut tally, model, &frames.collect::<Result<Vec<_>>>()?)?;
        }
        Ok(tally.metrics())
    }

    fn score(
        model: Model,
        paths: &[PathBuf],
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Metrics>> {
        let (config, mut tally) = (model.config, Tally::new(&model.config.found.classes));
        let files =
            |sources: &[Source]| sources.iter().filter_map(Source::files).map(|files| files.color.clone()).collect();
        let scored = sources(paths, Split::Test, config, reading)?;
        warnings.extend(config.size_warning(scored.len(), "frame"));
        check_depth_unit(config, &Vec::from_iter(scored.iter().filter_map(Source::files)))?;
        warn_of_seen(
            files(&scored),
            files(&sources(&config.data, Split::Train, config, &config.reading).unwrap_or_default()),
            warnings,
        );
        let mut odd = Vec::new();
        for group in scored.chunks(GROUP) {
            let frames = group.par_iter().map(Source::labelled).collect::<Result<Vec<_>>>()?;
            odd.extend(frames.iter().filter_map(|frame| warning(config, frame)));
            add_to(&mut tally, model, &frames)?;
        }
        warnings.extend(odd.first().map(|first| {
            format!("{} of {} frames are unlike training's. Of the first, {first}", odd.len(), scored.len())
        }));
        Ok(tally.metrics())
    }
}

impl PointTask for Rgbd {
    fn layout(config: &Config) -> Result<Layout> {
        let extent = Patches::new(config)?.width as f64 / CELL as f64;
        Ok(Layout {
            inputs: FEATURES,
            classes: config.found.classes.len(),
            targets: PATCH * PATCH,
            extent,
            ground: None,
        })
    }
}
