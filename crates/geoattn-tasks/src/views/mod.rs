//! The image of a camera, from those of others.

mod drawing;
mod example;
mod framing;
mod lenses;
mod quality;
mod reading;
mod rendered;
mod scene;
mod stock;

use std::borrow::Borrow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use geoattn_data::{Rig, Split, ViewList, WholeFolder, find_rigs, random_mixed_rig, read_rig, test_views_of};
use glam::{DAffine3, DQuat, DVec3};
use ndarray::Array3;
use rand::Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use crate::config::{Config, Found};
use crate::error::{Result, unsuitable};
use crate::metrics::{Evaluation, Metrics, ViewMetrics};
use crate::numbers::means;
use crate::profile::{Family, Files, Profile};
use crate::random::{Digest, Random, random};
use crate::recipe::{self, Recipe, warn_of_seen};
use crate::settings::{AnchorsBy, MOST_CONTEXT, Optimiser, Reading, Settings};
use crate::split::{Holdout, seeds};
use crate::vision::{Cache, image_paths};
pub use example::{Encoding, Example, inputs};
pub use quality::{psnr, ssim};
use reading::Rigs;
pub use rendered::Rendered;
use scene::{Frames, HeldOut, Rules, Scene};
use stock::Stock;

/// A network that gives the targets of some examples their pixels, end to end and as [`Example::truth`] has them.
pub type Model<'a> = recipe::Model<'a, Vec<Example>, Vec<f32>>;

/// The number of examples that are rendered together.
const GROUP: usize = 4;

/// The numbers of procedural rigs in a validation and in a test.
const VALIDATION_RIGS: u64 = 64;
const TEST_RIGS: u64 = 500;

/// The task `views`, with its training rigs.
pub struct Views {
    settings: Settings,
    stock: Stock,
    /// The places of the rigs that the survey has not passed over.
    places: Vec<usize>,
    scenes: Holdout<Origin>,
    /// Whether frames are held out of each rig, in place of whole rigs.
    by_frames: bool,
    cache: Cache<Array3<u8>>,
}

/// Where a scene comes from: a rig's place in the stock, or a seed.
enum Origin {
    Rig(usize),
    Procedural(u64),
}

impl Views {
    fn new(config: &Config, stock: Stock, places: Vec<usize>) -> Result<Self> {
        let (settings, rigs) = (config.settings.clone(), places.iter().copied().map(Origin::Rig).collect());
        let scenes =
            Holdout::or_procedural(rigs, settings.validation, VALIDATION_RIGS, |seed| Ok(Origin::Procedural(seed)))?;
        Ok(Self { settings, stock, places, scenes, by_frames: holds_out_frames(config), cache: Cache::default() })
    }

    fn scene(&self, origin: &Origin) -> Result<Arc<Scene>> {
        match *origin {
            Origin::Rig(at) => self.stock.scene(at),
            Origin::Procedural(seed) => procedural(seed, 1.0, &self.settings).map(Arc::new),
        }
    }

    fn training_parts(&self, scene: &Scene) -> Frames {
        scene.training_parts(self.settings.validate_apart == Some(true))
    }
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

fn check_context(context: Option<usize>) -> Result<()> {
    match context {
        None | Some(1..=MOST_CONTEXT) => Ok(()),
        Some(context) => Err(unsuitable!("`context` is {context}; expected 1 to {MOST_CONTEXT}")),
    }
}

/// A procedural scene. Its views are in no order, and training never sees the rig, so runs of every format score the
/// same one.
fn procedural(seed: u64, zoom: f64, settings: &Settings) -> Result<Scene> {
    let settings = Settings { stride: 1, ..settings.clone() };
    let rig = random_mixed_rig(seed, zoom, &lenses::procedural_lenses(&settings)?);
    Scene::new(rig, &"a procedural rig", &settings, HeldOut::FromMiddle, Rules::Own)
}

/// Renders each of the targets from the nearest frames of the pool, or from those that a list names.
fn render_frames(
    model: Model,
    scene: &Scene,
    Frames { pool, targets }: &Frames,
    study: &Study,
) -> Result<Vec<Rendered>> {
    let (pool, context) = match (scene.listed(), study.context) {
        (Some(_), Some(wanted)) if wanted > pool.len() => {
            return Err(unsuitable!("`context` is {wanted}, but {} has {} in its list", scene.name, pool.len()));
        }
        (Some(_), wanted) => (&pool[..wanted.unwrap_or(pool.len())], usize::MAX),
        (None, wanted) => (&pool[..], wanted.unwrap_or(model.config.settings.context)),
    };
    let example = |&target: &usize| {
        let frames: Vec<_> = scene.nearest(target, pool).into_iter().take(context).chain([target]).collect();
        let mut example = scene.example(&frames, &Cache::default(), None)?;
        example.zoom(frames.iter().map(|&frame| scene.zoom(frame)));
        if study.move_world {
            let random = &mut random(0, example.target().pose.translation.x.to_bits());
            let [i, j, k, w, x, y, z] = [(); 7].map(|()| random.sample(rand_distr::StandardNormal));
            let map =
                DAffine3::from_rotation_translation(DQuat::from_xyzw(i, j, k, w).normalize(), DVec3::new(x, y, z));
            example.viewpoints.iter_mut().for_each(|viewpoint| *viewpoint = viewpoint.moved(map));
        }
        Ok(example)
    };
    let mut all = Vec::new();
    for group in targets.chunks(GROUP) {
        let examples = group.par_iter().map(example).collect::<Result<Vec<_>>>()?;
        let mut levels = (model.network)(&examples)?.into_iter();
        for (example, &target) in examples.iter().zip(group) {
            let image = example.image_of(&mut levels, model.config.settings.patch);
            let mut images = example.images.iter().map(|image| (**image).clone());
            let (name, context) =
                (scene.frames[target].name.clone(), images.by_ref().take(example.context()).collect());
            all.push(Rendered { name, image, context, truth: images.next() });
        }
    }
    Ok(all)
}

/// Scores the targets among each scene's `parts`. Their images go into the folder `saved`, if there is one.
fn score(
    model: Model,
    scenes: &[impl Borrow<Scene>],
    parts: impl Fn(&Scene) -> Frames + Sync,
    study: &Study,
    saved: Option<&WholeFolder>,
) -> Result<Option<Metrics>> {
    let scores = |Rendered { image, context, truth, .. }: &Rendered| {
        let truth = truth.as_ref()?.view();
        // A context image of another shape is stretched.
        let (rows, columns, _) = truth.dim();
        let pixel = |source: &Array3<u8>, (row, column, channel): (usize, usize, usize)| {
            source[(row * source.dim().0 / rows, column * source.dim().1 / columns, channel)]
        };
        let mean = |of: &[Array3<u8>]| {
            let sum = |at| of.iter().map(|source| f32::from(pixel(source, at))).sum::<f32>();
            psnr(Array3::from_shape_fn(truth.dim(), |at| (sum(at) / of.len() as f32).round() as u8).view(), truth)
        };
        Some([psnr(image.view(), truth), ssim(image.view(), truth), mean(&context[..1]), mean(context)])
    };
    let one = |&(at, scene): &(usize, &Scene)| {
        let views = render_frames(model, scene, &parts(scene), study)?;
        saved.map(|folder| rendered::save(folder, at, &scene.name, &views)).transpose()?;
        let mut rows = Vec::from_iter(views.iter().filter_map(scores));
        // The benchmarks take one PSNR over all of a scene's targets.
        for column in [0, 2, 3].into_iter().filter(|_| scene.rules.is_some()) {
            let joint = quality::joint_psnr(rows.iter().map(|row| row[column]));
            rows.iter_mut().for_each(|row| row[column] = joint);
        }
        Ok(rows)
    };
    let mut all = Vec::new();
    for group in Vec::from_iter(scenes.iter().map(Borrow::borrow).enumerate()).chunks(4 * rayon::current_num_threads())
    {
        all.extend(group.par_iter().map(one).collect::<Result<Vec<_>>>()?.concat());
    }
    let [psnr, ssim, nearest_psnr, mean_psnr] = means(&all);
    Ok((!all.is_empty()).then_some(Metrics::Views(ViewMetrics {
        psnr,
        ssim,
        lpips: None,
        nearest_psnr,
        mean_psnr,
        scored: all.len(),
    })))
}

fn score_under(
    model: Model,
    paths: &[PathBuf],
    study: &Study,
    reading: &Reading,
    saved: Option<&WholeFolder>,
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
        let scenes = seeds(Split::Test, TEST_RIGS).into_par_iter().map(|seed| procedural(seed, zoom, &config.settings));
        return score(model, &scenes.collect::<Result<Vec<_>>>()?, Scene::parts, study, saved);
    }
    let rigs = Rigs::find(paths, Split::Test, config)?;
    if !holds_out_frames(config) {
        let trained = Rigs::find(&config.data, Split::Train, config).map(|rigs| rigs.paths);
        warn_of_seen(rigs.without_test_views(), trained.unwrap_or_default(), warnings);
    }
    score(model, &rigs.read(config, reading, warnings)?, Scene::parts, study, saved)
}

/// Scores a model on the data at `paths`, under other conditions than it was trained in. `out` names a new folder for
/// the images that are scored.
pub fn study(model: Model, paths: &[PathBuf], conditions: &Study, out: Option<&Path>) -> Result<Evaluation> {
    let (config, mut warnings) = (model.config, Vec::new());
    let (paths, reading) = if paths.is_empty() {
        conditions.reading.check_without_data(&config.data, &config.reading)?;
        (&config.data[..], &config.reading)
    } else {
        (paths, &conditions.reading)
    };
    let saved = out.map(WholeFolder::new).transpose()?;
    let metrics = score_under(model, paths, conditions, reading, saved.as_ref(), &mut warnings)?;
    let evaluation = Views::PROFILE.evaluation(metrics, warnings)?;
    saved.map(WholeFolder::finish).transpose()?;
    Ok(evaluation)
}

/// Renders the views of a rig that have no image, or else those that a run holds out. Messages call the rig `name`.
pub fn render(model: Model, rig: Rig, name: &str, context: Option<usize>) -> Result<Vec<Rendered>> {
    check_context(context)?;
    let rules = model.config.benchmark().and_then(|rules| rules.views.as_ref()).map_or(Rules::Own, Rules::ImagesOf);
    let scene = Scene::new(rig, &name, &model.config.settings, HeldOut::of(model.config), rules)?;
    let (seen, all) = (scene.seen(), scene.frames.len());
    let frames =
        if seen < all { Frames { pool: (0..seen).collect(), targets: (seen..all).collect() } } else { scene.parts() };
    render_frames(model, &scene, &frames, &Study { context, ..Study::default() })
}

/// Whether the frames that are scored are held out of each rig, as there are too few rigs to spare a whole one.
fn holds_out_frames(config: &Config) -> bool {
    let share = config.settings.validation;
    // A list's targets are what training learns from.
    !config.data.is_empty()
        && !config.data.iter().any(|path| ViewList::is_at(path))
        && share > 0.0
        && (config.found.items as f64) * share < 1.0
}

fn defaults() -> Settings {
    Settings {
        steps: 3000,
        batch: 12,
        optimiser: Optimiser::Muon,
        learning_rate: 0.02,
        weight_decay: 0.01,
        validation: 0.1,
        layers: 5,
        image_width: Some(32),
        validate_apart: Some(true),
        ..Settings::common()
    }
}

/// The model and the schedule of URoPE's code, with the batch of one of its GPUs.
fn paper() -> Settings {
    Settings {
        layers: 6,
        width: 768,
        heads: 16,
        mlp_width: Some(1024),
        qk_norm: Some(true),
        patch: 8,
        image_width: Some(256),
        steps: 80_000,
        batch: 8,
        optimiser: Optimiser::Adamw,
        learning_rate: 4e-4,
        weight_decay: 0.5,
        perceptual: Some(0.5),
        ..defaults()
    }
}

fn check(settings: &Settings) -> Result<()> {
    let tokens = (settings.context + 1) * settings.image_tokens(settings.patch);
    settings.check_tokens(tokens, "`batch`, `context` or `image_width`")?;
    if settings.anchors_by == AnchorsBy::Channel && 4 * settings.anchors * settings.heads > settings.width {
        return Err(unsuitable!("`anchors` is {}; by channel, each needs 4 of a head's channels", settings.anchors));
    }
    for lens in lenses::procedural_lenses(settings)? {
        if let Some(obstacle) = lenses::obstacle(settings, lens)? {
            return Err(unsuitable!("`lenses` has a {lens}, but {obstacle}"));
        }
    }
    if Encoding::of(settings)? == Encoding::UropeLearned && settings.anchors_by == AnchorsBy::Channel {
        return Err(unsuitable!("`anchors_by` is channel; urope-learned needs head"));
    }
    Ok(())
}

fn files(path: &Path, split: Split, _: &Reading) -> Files {
    if ViewList::is_at(path) {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for rig in find_rigs(path, split)?.into_iter().flat_map(|rig| test_views_of(&rig).into_iter().chain([rig])) {
        files.extend(image_paths(&read_rig(rig)?.frames));
    }
    Ok(files)
}

impl Recipe for Views {
    const PROFILE: &Profile = &Profile {
        name: "views",
        family: Family::Images,
        item: "rig",
        target: "view",
        settings: &[
            "patch",
            "anchors_by",
            "context",
            "stride",
            "validate_apart",
            "lenses",
            "mlp_width",
            "qk_norm",
            "perceptual",
        ],
        reading: &["pose", "axes", "orientation"],
        scores: ViewMetrics::MAIN,
        unscorable: "none of the data's frames is held out",
        defaults,
        paper: Some(paper),
        check,
        files,
    };

    type Batch = Vec<Example>;
    type Input = Vec<Example>;
    type Output = Vec<f32>;

    fn survey(config: &mut Config, warnings: &mut Vec<String>) -> Result<Self> {
        if config.settings.lenses.is_some() && !config.data.is_empty() {
            return Err(unsuitable!("`lenses` is for procedural scenes; a rig's files give each view its lens"));
        }
        let (stock, mut digest, mut small) = (Stock::new(config)?, Digest::new(), None);
        let places = stock.rigs.read_each(config, &config.reading, warnings, |at, scene| {
            digest.add(scene.frames.iter().flat_map(|frame| &frame.pose).map(|x| x.to_bits()));
            small = small.take().or_else(|| (scene.parts().pool.len() < 2).then(|| scene.name.clone()));
            stock.offer(at, scene)
        })?;
        config.found = Found { items: places.len(), digest: digest.text(), ..Found::default() };
        if let Some(name) = small.filter(|_| holds_out_frames(config)) {
            return Err(unsuitable!(
                "{name}: it has too few images to hold one out; add some, or set `validation = 0`"
            ));
        }
        Self::new(config, stock, places)
    }

    /// The places of the rigs that are left out.
    fn notes(&self) -> Vec<u8> {
        let left_out = (0..self.stock.rigs.paths.len()).filter(|at| self.places.binary_search(at).is_err());
        left_out.flat_map(|at| (at as u64).to_le_bytes()).collect()
    }

    fn reopen(config: &Config, notes: &[u8]) -> Result<Self> {
        let (stock, left_out) = (Stock::new(config)?, notes.as_chunks().0);
        let is_kept =
            |&at: &usize| left_out.binary_search_by_key(&(at as u64), |&bytes| u64::from_le_bytes(bytes)).is_err();
        let places = Vec::from_iter((0..stock.rigs.paths.len()).filter(is_kept));
        config.check_items(places.len())?;
        Self::new(config, stock, places)
    }

    fn batch(&self, randoms: Vec<Random>) -> Result<Vec<Example>> {
        let take = |origin: &Origin, key: Option<usize>, random: &mut Random| {
            let scene = &*self.scene(origin)?;
            let pool = if self.by_frames { self.training_parts(scene).pool } else { (0..scene.seen()).collect() };
            let frames = drawing::random_frames(scene, &pool, self.settings.context, random);
            let mut example = scene.example(&frames, &self.cache, key)?;
            if let Some([least, most]) = scene.rules.and_then(|rules| rules.zoom) {
                example.zoom(frames.iter().map(|_| random.random_range(least..most)));
            }
            if self.settings.augment && key.is_some() {
                let mut channels = [0, 1, 2];
                channels.shuffle(random);
                example.vary(channels, random.random());
            }
            Ok(example)
        };
        let one = |mut random| self.scenes.draw(&mut random, |seed| Ok(Origin::Procedural(seed)), take);
        randoms.into_par_iter().map(one).collect()
    }

    fn validate(&self, model: Model) -> Result<Option<Metrics>> {
        let origins = if self.by_frames { &self.scenes.training } else { &self.scenes.validation };
        let scenes = origins.par_iter().map(|origin| self.scene(origin)).collect::<Result<Vec<_>>>()?;
        let parts = |scene: &Scene| if self.by_frames { self.training_parts(scene) } else { scene.parts() };
        score(model, &scenes, parts, &Study::default(), None)
    }

    fn score(
        model: Model,
        paths: &[PathBuf],
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Metrics>> {
        score_under(model, paths, &Study::default(), reading, None, warnings)
    }
}
