//! A class for a whole shape.

mod shelf;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use geoattn_data::{Shape, Split, find_shapes, random_shape};
use glam::{Mat3, Vec3};
use ndarray::Array2;
use rand::Rng;
use rayon::prelude::*;

use crate::classes::{Class, MOST_CLASSES};
use crate::config::{Config, Found};
use crate::error::{Result, unsuitable};
use crate::metrics::{ClassMetrics, Metrics};
use crate::points::{Batch, Layout, Model, PointTask, Sample, Tally, likeliest, probabilities};
use crate::profile::{Family, Profile};
use crate::random::{Digest, Random};
use crate::recipe::{Recipe, warn_of_seen};
use crate::settings::{Reading, Settings};
use crate::split::{Holdout, gather, seeds, stream};
use crate::vision::MOST_BYTES;
use shelf::{Shelf, Shelved};

/// How far from the centre an augmented shape can reach.
const REACH: f32 = 1.5;

/// The number of shapes that are predicted together.
const GROUP: usize = 32;

/// The task `classify`, with its training shapes.
pub struct Classify {
    config: Config,
    shelf: Shelf,
    /// Each shape, with the place of its class.
    shapes: Holdout<(Shelved, Option<u16>)>,
}

/// What a run takes a shape for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Guess {
    /// The likeliest class.
    pub class: Class,
    /// The probability of that class, by the model's own account.
    pub probability: f32,
}

/// The shapes of a split, each with as many points as the run takes. Without `paths` they are procedural.
pub fn read(paths: &[PathBuf], split: Split, config: &Config, reading: &Reading) -> Result<Vec<Shape>> {
    let points = Config::recorded(config.settings.points, "points")?;
    if paths.is_empty() {
        return Ok(seeds(split, if split == Split::Train { 700 } else { 280 })
            .into_par_iter()
            .map(|seed| random_shape(points, seed))
            .collect());
    }
    let reader = reading.clouds().first_points(config.benchmark().is_some());
    gather(paths, |path| reader.shapes(path, split, points))
}

/// The shapes to learn from or to score. Under a benchmark each has the name of one of its classes, in place of any code.
fn read_labelled(paths: &[PathBuf], split: Split, config: &Config, reading: &Reading) -> Result<Vec<Shape>> {
    let mut shapes = read(paths, split, config, reading)?;
    let Some(benchmark) = config.benchmark() else { return Ok(shapes) };
    for shape in &mut shapes {
        let label = class_of(shape)?;
        let (_, name) =
            benchmark.classes().find(|&(code, name)| name == label || label.parse() == Ok(code)).ok_or_else(|| {
                unsuitable!("{}: it has the label {label:?}, which {} does not have", shape.name, benchmark.name)
            })?;
        shape.class = Some(name.into());
    }
    Ok(shapes)
}

fn class_of(shape: &Shape) -> Result<&str> {
    shape.class.as_deref().ok_or_else(|| unsuitable!("{}: it has no label; expected an array `labels`", shape.name))
}

fn target(config: &Config, name: &str) -> Option<u16> {
    config.found.classes.iter().position(|class| class.name == name).map(|at| at as u16)
}

/// Puts the training shapes on a `shelf`, a few files at a time, and sorts them by the names of their classes.
fn shelve(config: &Config, shelf: &mut Shelf) -> Result<BTreeMap<String, Vec<Shelved>>> {
    let (mut by_class, reading) = (BTreeMap::<_, Vec<_>>::new(), &config.reading);
    let mut put = |shapes: Vec<Shape>| {
        shapes.into_iter().try_for_each(|shape| {
            by_class.entry(class_of(&shape)?.to_owned()).or_default().push(shelf.put(shape.points)?);
            Ok(())
        })
    };
    if config.data.is_empty() {
        put(read_labelled(&[], Split::Train, config, reading)?)?;
    }
    let files = gather(&config.data, |path| find_shapes(path, Split::Train))?;
    stream(&files, |file| read_labelled(std::slice::from_ref(file), Split::All, config, reading), put)?;
    Ok(by_class)
}

/// The positions are the features too. `random` stretches, mirrors, turns a little, thins and shakes them.
fn sample(points: &Array2<f32>, voxel: f64, random: Option<&mut Random>, target: Option<u16>) -> Sample {
    let mut points: Vec<_> = points.outer_iter().map(|row| Vec3::new(row[0], row[1], row[2])).collect();
    let mut phase = Vec3::ZERO;
    if let Some(random) = random {
        let vector = |random: &mut Random, reach: f32| Vec3::from([(); 3].map(|()| random.random_range(-reach..reach)));
        let mirror = Vec3::new(if random.random() { -1.0 } else { 1.0 }, 1.0, 1.0);
        let map = Mat3::from_rotation_z(random.random_range(-0.1..0.1))
            * Mat3::from_diagonal(mirror * (1.0 + vector(random, 0.15)));
        let (shift, kept, first) = (vector(random, 0.05), random.random_range(0.6..1.0), points[0]);
        points.retain(|&point| random.random_bool(kept) || point == first);
        points.iter_mut().for_each(|point| *point = map * *point + shift + vector(random, 0.005));
        phase = vector(random, 2.0) + 2.0;
    }
    let features = Array2::from_shape_fn((points.len(), 3), |(point, axis)| 3.0 * points[point][axis]);
    Sample::in_voxels(
        points.iter().map(|point| (point + REACH) / voxel as f32 + phase).collect(),
        features,
        vec![target],
    )
}

/// The place of each shape's likeliest class, and its probability, given how to get a shape's `points`.
fn predict<S: Sync>(
    model: Model,
    shapes: &[S],
    points: impl Fn(&S) -> Result<Cow<Array2<f32>>> + Sync,
) -> Result<Vec<(u16, f32)>> {
    let voxel = Config::recorded(model.config.settings.voxel, "voxel")?;
    let group = |group: &[S]| {
        let samples = group.iter().map(|shape| Ok(sample(&*points(shape)?, voxel, None, None)));
        let all = probabilities(model, samples.collect::<Result<_>>()?, 0)?;
        Ok(all
            .iter()
            .map(|found| (likeliest(found.row(0)), found.fold(0.0, |most, &x| x.max(most))))
            .collect::<Vec<_>>())
    };
    Ok(shapes.par_chunks(GROUP).map(group).collect::<Result<Vec<_>>>()?.concat())
}

fn own_points(shape: &Shape) -> Result<Cow<'_, Array2<f32>>> {
    Ok(Cow::Borrowed(&shape.points))
}

/// The class of each shape.
pub fn classify(model: Model, shapes: &[Shape]) -> Result<Vec<Guess>> {
    let guess = |(at, probability): (u16, f32)| Guess {
        class: model.config.found.classes[usize::from(at)].clone(),
        probability,
    };
    Ok(predict(model, shapes, own_points)?.into_iter().map(guess).collect())
}

fn score(model: Model, shapes: &[Shape]) -> Result<Option<Metrics>> {
    let mut tally = Tally::new(&model.config.found.classes);
    for (shape, (guess, _)) in shapes.iter().zip(predict(model, shapes, own_points)?) {
        tally.add(target(model.config, class_of(shape)?), guess);
    }
    Ok(tally.metrics())
}

fn defaults() -> Settings {
    Settings {
        steps: 8000,
        batch: 16,
        learning_rate: 2e-3,
        smoothing: 0.1,
        validation: 0.1,
        widths: vec![48, 96, 128],
        blocks: vec![0, 1, 1],
        voxel: Some(0.2),
        points: Some(1024),
        ..Settings::common()
    }
}

impl Recipe for Classify {
    const PROFILE: &Profile = &Profile {
        name: "classify",
        family: Family::Points,
        item: "shape",
        target: "shape",
        settings: &["voxel", "points"],
        reading: &["floats-per-point"],
        scores: ClassMetrics::MAIN,
        unscorable: "the data holds no label of the run's classes",
        defaults,
        paper: None,
        check: |settings| settings.check_tokens(settings.points.unwrap_or(0), "`batch` or `points`"),
        files: |path, split, _| find_shapes(path, split),
    };

    type Batch = Batch;
    type Input = Batch;
    type Output = Array2<f32>;

    fn survey(config: &mut Config, warnings: &mut Vec<String>) -> Result<Self> {
        let mut shelf = Shelf::new(MOST_BYTES);
        let by_class = shelve(config, &mut shelf)?;
        if !(2..=MOST_CLASSES).contains(&by_class.len()) {
            return Err(unsuitable!(
                "the shapes are of {} classes; expected 2 to 1,024, each in a folder of its own",
                by_class.len()
            ));
        }
        let count = |name: &str| by_class.get(name).map_or(0, |shapes| shapes.len() as u64);
        let classes = match config.benchmark() {
            Some(rules) => rules.counted(&rules.classes().map(|(code, name)| (code, count(name))).collect(), warnings),
            None => by_class
                .keys()
                .zip(0..)
                .map(|(name, code)| Class { code, name: name.clone(), count: count(name) })
                .collect(),
        };
        let mut digest = Digest::new();
        for shapes in by_class.values() {
            digest.add([shapes.len() as u64]);
            for shape in shapes {
                digest.add(shelf.get(shape)?.iter().map(|x| x.to_bits().into()));
            }
        }
        let items = by_class.values().map(Vec::len).sum();
        config.found = Found { items, digest: digest.text(), classes, ..Found::default() };
        let labelled = |(name, shapes): (String, Vec<_>)| {
            shapes.into_iter().zip(std::iter::repeat(target(config, &name))).collect()
        };
        let shapes = Holdout::new(by_class.into_iter().map(labelled), config.settings.validation);
        Ok(Self { config: config.clone(), shelf, shapes })
    }

    fn batch(&self, randoms: Vec<Random>) -> Result<Batch> {
        let settings = &self.config.settings;
        let voxel = Config::recorded(settings.voxel, "voxel")?;
        Batch::drawn(settings, randoms, |random| {
            let (shape, target) = self.shapes.pick(random);
            Ok(sample(&*self.shelf.get(shape)?, voxel, settings.augment.then_some(random), *target))
        })
    }

    fn validate(&self, model: Model) -> Result<Option<Metrics>> {
        let (shapes, mut tally) = (&self.shapes.validation, Tally::new(&self.config.found.classes));
        let guesses = predict(model, shapes, |(shape, _)| self.shelf.get(shape))?;
        shapes.iter().zip(guesses).for_each(|((_, target), (guess, _))| tally.add(*target, guess));
        Ok(tally.metrics())
    }

    fn score(
        model: Model,
        paths: &[PathBuf],
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Metrics>> {
        let files = |paths, split| gather(paths, |path| find_shapes(path, split));
        warn_of_seen(files(paths, Split::Test)?, files(&model.config.data, Split::Train).unwrap_or_default(), warnings);
        let shapes = read_labelled(paths, Split::Test, model.config, reading)?;
        warnings.extend(model.config.size_warning(shapes.len(), "shape"));
        score(model, &shapes)
    }
}

impl PointTask for Classify {
    fn layout(config: &Config) -> Result<Layout> {
        let extent = 2.0 / Config::recorded(config.settings.voxel, "voxel")?;
        Ok(Layout { inputs: 3, classes: config.found.classes.len(), targets: 0, extent, ground: None })
    }
}
