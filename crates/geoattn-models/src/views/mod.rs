//! The image of a camera, from those of others.

mod quality;
mod renderer;
mod scene;

use std::path::PathBuf;

use burn::tensor::Device;
use geoattn_data::{CheckLevel, Rig, Split, find_rigs, random_rig, read_rig};
use glam::{DAffine3, DQuat, DVec3};
use ndarray::Array3;
use rand::Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;
use serde::Serialize;

use crate::config::{Config, Found};
use crate::error::{Result, unsuitable};
use crate::network::{Lesson, Network};
use crate::numbers::means;
use crate::settings::{AnchorsBy, Encoding, MOST_CONTEXT, Optimiser, Reading, Settings};
use crate::task::{Examples, Model, Random, Recipe, gather, random, seeds};
use crate::vision::{self, Cache, Scenes, check_encoding, digest_of};
use crate::{Evaluation, Metrics, Run, Task};
pub use quality::{psnr, ssim};
pub(crate) use renderer::Renderer;
pub(crate) use scene::Example;
use scene::{HeldOut, Scene};

/// The examples that are rendered together.
const GROUP: usize = 4;

/// The procedural rigs of a validation, and of a test.
const RIGS: [u64; 2] = [64, 500];

/// Training takes its context from so many times as many of the nearest frames.
const CHOICE: usize = 3;

/// The most warnings about single rigs that are passed on.
const MOST_WARNINGS: usize = 8;

pub(crate) struct Views;

/// Means over the rendered images, at the run's working size.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ViewMetrics {
    /// See [`psnr`].
    pub psnr: f64,
    /// See [`ssim`].
    pub ssim: f64,
    /// The PSNR of a copy of the nearest context image.
    pub nearest_psnr: f64,
    /// The PSNR of the mean of the context images.
    pub mean_psnr: f64,
    /// The images that were scored.
    pub scored: usize,
}

/// How a test differs from training, as in the URoPE paper's studies. By default it does not.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Study {
    /// The number of context views.
    pub context: Option<usize>,
    /// A factor on the focal lengths of procedural scenes.
    pub zoom: Option<f64>,
    /// Whether each example's world frame is turned and shifted at random, after it has been normalised.
    pub move_world: bool,
    /// What the rigs' files leave unsaid.
    pub reading: Reading,
}

/// One view that a run has made. Images are `[rows, columns, 3]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rendered {
    /// The frame's.
    pub name: String,
    /// At the run's working size.
    pub image: Array3<u8>,
    /// The images that it was made from, the nearest first.
    pub context: Vec<Array3<u8>>,
    /// The frame's own image, if it has one.
    pub truth: Option<Array3<u8>>,
}

fn check_context(context: Option<usize>) -> Result<()> {
    match context {
        None | Some(1..=MOST_CONTEXT) => Ok(()),
        Some(context) => Err(unsuitable!("`context` is {context}; expected 1 to {MOST_CONTEXT}")),
    }
}

/// Its views are in no order, and training never sees the rig, so runs of every format score the same one.
fn procedural(seed: u64, zoom: f64, settings: &Settings) -> Result<Scene> {
    let settings = Settings { stride: 1, ..settings.clone() };
    Scene::new(random_rig(seed, zoom), &"a procedural rig", &settings, HeldOut::FromMiddle)
}

fn read(paths: &[PathBuf], config: &Config, reading: &Reading, warnings: &mut Vec<String>) -> Result<Vec<Scene>> {
    let one = |(at, path): (usize, &PathBuf)| {
        let mut rig = read_rig(path)?.checked(path, &reading.rigs(), CheckLevel::in_set(at, paths.len()))?;
        let views = rig.frames.len();
        rig.frames.retain(geoattn_data::Frame::has_image);
        let missing = views - rig.frames.len();
        let left_out = (missing > 0).then(|| format!("{missing} of its {views} views have no image, and are left out"));
        let warnings: Vec<_> =
            rig.warnings.drain(..).chain(left_out).map(|words| format!("{}: {words}", path.display())).collect();
        Ok((Scene::new(rig, &path.display(), &config.settings, HeldOut::of(config))?, warnings))
    };
    let all: Vec<Result<_>> = paths.par_iter().enumerate().map(one).collect();
    let (scenes, found): (Vec<_>, Vec<_>) = all.into_iter().collect::<Result<_>>()?;
    let found = found.concat();
    let more = found.len().saturating_sub(MOST_WARNINGS);
    warnings.extend(found.into_iter().take(MOST_WARNINGS));
    warnings.extend((more > 0).then(|| format!("other rigs have {more} more warnings")));
    Ok(scenes)
}

fn render(model: Model, scene: &Scene, targets: &[usize], pool: &[usize], study: &Study) -> Result<Vec<Rendered>> {
    let Network::Views(network) = model.network else { unreachable!("the task is views") };
    let context = study.context.unwrap_or(model.config.settings.context);
    let example = |&target: &usize| {
        let frames: Vec<_> = scene.nearest(target, pool).into_iter().take(context).chain([target]).collect();
        let mut example = scene.example(&frames, &Cache::default(), None)?;
        if study.move_world {
            let random = &mut random(0, example.target().pose.translation.x.to_bits());
            let [i, j, k, w, x, y, z] = [(); 7].map(|()| random.sample(rand_distr::StandardNormal));
            let map =
                DAffine3::from_rotation_translation(DQuat::from_xyzw(i, j, k, w).normalize(), DVec3::new(x, y, z));
            example.shots.iter_mut().for_each(|shot| *shot = shot.moved(map));
        }
        Ok(example)
    };
    let mut all = Vec::new();
    for group in targets.chunks(GROUP) {
        let examples = group.par_iter().map(example).collect::<Result<Vec<_>>>()?;
        for ((image, example), &target) in network.render(&examples)?.into_iter().zip(&examples).zip(group) {
            let mut images = example.images.iter().map(|image| (**image).clone());
            let (name, context) =
                (scene.frames[target].name.clone(), images.by_ref().take(example.context()).collect());
            all.push(Rendered { name, image, context, truth: images.next() });
        }
    }
    Ok(all)
}

fn score(model: Model, scenes: &[Scene], study: &Study) -> Result<Option<Metrics>> {
    let scores = |Rendered { image, context, truth, .. }: &Rendered| {
        let truth = truth.as_ref()?.view();
        // A context image of another shape is stretched.
        let (rows, columns, _) = truth.dim();
        let pixel = |own: &Array3<u8>, (row, column, channel): (usize, usize, usize)| {
            own[(row * own.dim().0 / rows, column * own.dim().1 / columns, channel)]
        };
        let mean = |of: &[Array3<u8>]| {
            let sum = |at| of.iter().map(|own| f32::from(pixel(own, at))).sum::<f32>();
            psnr(Array3::from_shape_fn(truth.dim(), |at| (sum(at) / of.len() as f32).round() as u8).view(), truth)
        };
        Some([psnr(image.view(), truth), ssim(image.view(), truth), mean(&context[..1]), mean(context)])
    };
    let one = |scene: &Scene| {
        let [pool, targets] = scene.parts();
        Ok(render(model, scene, &targets, &pool, study)?.iter().filter_map(scores).collect::<Vec<_>>())
    };
    let mut all = Vec::new();
    for group in scenes.chunks(4 * rayon::current_num_threads()) {
        all.extend(group.par_iter().map(one).collect::<Result<Vec<_>>>()?.concat());
    }
    let [psnr, ssim, nearest_psnr, mean_psnr] = means(&all);
    Ok((!all.is_empty()).then_some(Metrics::Views(ViewMetrics {
        psnr,
        ssim,
        nearest_psnr,
        mean_psnr,
        scored: all.len(),
    })))
}

fn study(
    model: Model,
    paths: &[PathBuf],
    study: &Study,
    reading: &Reading,
    warnings: &mut Vec<String>,
) -> Result<Option<Metrics>> {
    check_context(study.context)?;
    let (config, zoom) = (model.config, study.zoom.unwrap_or(1.0));
    if !(0.1..=10.0).contains(&zoom) || (study.zoom.is_some() && !paths.is_empty()) {
        return Err(unsuitable!(
            "`zoom` is {zoom}; expected 0.1 to 10, and procedural scenes, since photographs are as they are"
        ));
    }
    if paths.is_empty() {
        let scenes = seeds(Split::Test, RIGS[1]).into_par_iter().map(|seed| procedural(seed, zoom, &config.settings));
        return score(model, &scenes.collect::<Result<Vec<_>>>()?, study);
    }
    let rigs = gather(paths, |path| find_rigs(path, Split::Test))?;
    if !holds_out_frames(config) {
        crate::run::warn_of_seen(
            rigs.clone(),
            gather(&config.data, |path| find_rigs(path, Split::Train)).unwrap_or_default(),
            warnings,
        );
    }
    score(model, &read(&rigs, config, reading, warnings)?, study)
}

/// With too few rigs to spare a whole one, the frames that are scored are held out of each.
fn holds_out_frames(config: &Config) -> bool {
    let share = config.settings.validation;
    !config.data.is_empty() && share > 0.0 && (config.found.items as f64) * share < 1.0
}

impl Recipe for Views {
    fn defaults(&self) -> Settings {
        Settings {
            steps: 3000,
            batch: 12,
            optimiser: Optimiser::Muon,
            learning_rate: 0.02,
            weight_decay: 0.01,
            validation: 0.1,
            layers: 5,
            image_width: Some(32),
            ..Settings::common()
        }
    }

    fn paper(&self) -> Option<Settings> {
        let size = Settings {
            layers: 6,
            width: 768,
            heads: 16,
            expansion: 4,
            patch: 8,
            image_width: Some(256),
            ..self.defaults()
        };
        Some(Settings { batch: 1, learning_rate: 4e-4, optimiser: Optimiser::Adamw, ..size })
    }

    fn own_settings(&self) -> Vec<&'static str> {
        [&vision::SETTINGS[..], &["patch", "anchors_by", "context", "stride"]].concat()
    }

    fn survey(&self, config: &mut Config, warnings: &mut Vec<String>) -> Result<Box<dyn Examples>> {
        let (settings, paths) = (config.settings.clone(), gather(&config.data, |path| find_rigs(path, Split::Train))?);
        let all = read(&paths, config, &config.reading, warnings)?;
        let digest = digest_of(all.iter().flat_map(|scene| &scene.frames).flat_map(|frame| &frame.pose).copied());
        config.found = Found { items: all.len(), digest, ..Found::default() };
        let by_frames = holds_out_frames(config);
        if let Some((_, path)) = all.iter().zip(&paths).find(|(scene, _)| by_frames && scene.parts()[0].len() < 2) {
            return Err(unsuitable!(
                "{}: it has too few images to hold one out; add some, or set `validation = 0`",
                path.display()
            ));
        }
        let scenes = if all.is_empty() {
            Scenes::procedural(&settings, RIGS[0], |seed| procedural(seed, 1.0, &settings))?
        } else {
            Scenes::split(&settings, all)
        };
        Ok(Box::new(Rigs { settings, scenes, by_frames, cache: Cache::default() }))
    }

    fn network(&self, config: &Config, device: &Device) -> Result<Network> {
        use Encoding::*;
        let settings = &config.settings;
        check_encoding(Task::Views, settings, &[Urope, Plucker, Rope6d, Prope, Gta])?;
        if settings.anchors_by == AnchorsBy::Channel && 4 * settings.anchors * settings.heads > settings.width {
            return Err(unsuitable!(
                "`anchors` is {}; by channel, each needs 4 of a head's channels",
                settings.anchors
            ));
        }
        Ok(Network::Views(Renderer::new(settings, device)))
    }

    fn score(
        &self,
        model: Model,
        paths: &[PathBuf],
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Metrics>> {
        study(model, paths, &Study::default(), reading, warnings)
    }
}

struct Rigs {
    settings: Settings,
    scenes: Scenes<Scene>,
    by_frames: bool,
    cache: Cache<Array3<u8>>,
}

impl Examples for Rigs {
    fn lesson(&self, randoms: Vec<Random>) -> Result<Lesson> {
        let take = |scene: &Scene, key: Option<usize>, random: &mut Random| {
            let pool = if self.by_frames { scene.parts()[0].clone() } else { (0..scene.seen()).collect() };
            let target = pool[random.random_range(0..pool.len())];
            let mut frames = scene.nearest(target, &pool);
            frames.truncate(CHOICE * self.settings.context);
            frames.shuffle(random);
            frames.truncate(self.settings.context);
            frames.push(target);
            let mut example = scene.example(&frames, &self.cache, key)?;
            if self.settings.augment && key.is_some() {
                let mut channels = [0, 1, 2];
                channels.shuffle(random);
                example.vary(channels, random.random());
            }
            Ok(example)
        };
        let one = |mut random| self.scenes.draw(&mut random, |seed| procedural(seed, 1.0, &self.settings), take);
        randoms.into_par_iter().map(one).collect::<Result<_>>().map(Lesson::Views)
    }

    fn validate(&self, model: Model) -> Result<Option<Metrics>> {
        score(model, if self.by_frames { &self.scenes.training } else { &self.scenes.validation }, &Study::default())
    }
}

impl Run {
    /// [`Run::evaluate`] for a run of `views`, under other conditions than it was trained in.
    pub fn study(&self, data: &[PathBuf], conditions: &Study) -> Result<Evaluation> {
        let (model, mut warnings) = (self.model(Task::Views)?, Vec::new());
        let (data, reading) = if data.is_empty() {
            conditions.reading.check_without_data(&self.config.data, &self.config.reading)?;
            (&self.config.data[..], &self.config.reading)
        } else {
            (data, &conditions.reading)
        };
        let metrics = study(model, data, conditions, reading, &mut warnings)?;
        Evaluation::of(Task::Views, metrics, warnings)
    }

    /// Renders the views of a rig that have no image. If all have one, it renders every eighth from the others.
    ///
    /// Messages call the rig `name`. Without a number of `context` views, it takes as many as training did. The rig is taken
    /// as it is, so read it with [`geoattn_data::read_checked_rig`].
    pub fn render(&self, rig: Rig, name: &str, context: Option<usize>) -> Result<Vec<Rendered>> {
        let model = self.model(Task::Views)?;
        check_context(context)?;
        let scene = Scene::new(rig, &name, &model.config.settings, HeldOut::of(model.config))?;
        let (seen, all) = (scene.seen(), scene.frames.len());
        let [pool, targets] = if seen < all { [(0..seen).collect(), (seen..all).collect()] } else { scene.parts() };
        render(model, &scene, &targets, &pool, &Study { context, ..Study::default() })
    }
}
