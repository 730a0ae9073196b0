//! Draws crops from the training scans, and scores what is held out of them.

use std::sync::Arc;

use geoattn_data::Split;
use rand::Rng;
use serde::{Deserialize, Serialize};

use super::airborne::{Bins, Stage};
use super::meanings::Meanings;
use super::prediction::predict;
use super::scan::{Scan, Sizes};
use super::screening::Screening;
use super::slots::{ROUND, Slots};
use super::source::{Source, required_codes};
use super::summary::{CROP_POINTS, HeldOut, MOST_SAMPLED_SCANS, Summary};
use super::{crop, units};
use crate::config::Config;
use crate::error::{Error, Result, unsuitable};
use crate::metrics::Metrics;
use crate::numbers::ends;
use crate::points::{Batch, Model, Sample, Tally};
use crate::random::Random;
use crate::split::thinned;

/// The points that stay in memory, at about 80 bytes each. A larger set is streamed: a few scans are held at a time.
const MOST_CACHED_POINTS: usize = 20_000_000;

/// The fewest scans that are held, however large they are.
const LEAST_HELD: usize = 2;

/// The fewest scans that a streamed run reads. A short run so sees enough of them, though it then waits for the disk.
const LEAST_READS: usize = 256;

/// The number of crops that each scene of airborne training gives.
const CROPS_PER_SCENE: usize = 8;

/// The first random streams of the scenes, and of the choices among streamed scans.
const SCENE_STREAMS: u64 = 1 << 62;
const SCAN_STREAMS: u64 = 1 << 61;

/// The number of training points under which heights come in several variants.
const FEW_POINTS: usize = 2_000_000;
const HEIGHT_VARIANTS: usize = 6;

/// A scan with its labels.
struct LabelledScan {
    scan: Scan,
    /// The scan's points by place, if it is airborne.
    bins: Option<Bins>,
    /// Each point's target, if it is for training, and if it is held out. No point has both.
    trained: Vec<Option<u16>>,
    held: Vec<Option<u16>>,
    /// The points with a training target, by class.
    by_class: Vec<Vec<u32>>,
    /// The number of held-out points of other classes.
    others: usize,
}

/// What training keeps of the survey of a scan.
#[derive(Serialize, Deserialize)]
struct Record {
    name: String,
    screening: Screening,
    points: usize,
    /// The scan's odds of being drawn.
    odds: usize,
    /// About how many of its points a crop takes or, if it is airborne, the crops of a scene.
    taken: f64,
}

pub(super) struct Scans {
    config: Config,
    sources: Vec<Source>,
    records: Vec<Record>,
    /// For each scan, the sum of the odds of being drawn up to its own.
    ends: Vec<usize>,
    /// All scans, unless they are streamed.
    cache: Vec<Arc<LabelledScan>>,
    /// The scans that are held while they are streamed, each with its place in the set.
    held: Slots<(usize, Arc<LabelledScan>)>,
    stages: Slots<(Arc<LabelledScan>, Stage)>,
}

/// The slots for streaming these scans. Each stays until it has given about as many points as it has, which pays for
/// reading it.
fn scan_slots<T>(config: &Config, records: &[Record]) -> Slots<T> {
    let total = |of: fn(&Record) -> f64| records.iter().map(|record| record.odds as f64 * of(record)).sum::<f64>();
    let (points, settings) = (total(|record| record.points as f64), &config.settings);
    let draws = settings.steps * settings.batch / if config.is_airborne() { CROPS_PER_SCENE } else { 1 };
    let most = (MOST_CACHED_POINTS as f64 * total(|_| 1.0) / points) as usize;
    let each = ((points / total(|record| record.taken)).round() as usize).min(draws / LEAST_READS);
    Slots::new(most.max(LEAST_HELD) as u64, each as u64, SCAN_STREAMS)
}

impl Scans {
    /// Loads the `sources` if they fit in memory. `summaries` are theirs, and `config` is complete.
    pub fn new(config: &Config, sources: Vec<Source>, summaries: Vec<Summary>) -> Result<Self> {
        let area = Sizes::of(config)?.crop.powi(2);
        let record = |(source, summary): (&Source, Summary)| {
            let learned = config.found.classes.iter().filter_map(|class| summary.trained.get(&class.code)).sum::<u64>();
            let (odds, taken) = match config.is_airborne() {
                // A small scan of another place teaches more than the same points of a large one.
                true => (learned.isqrt(), (CROPS_PER_SCENE * CROP_POINTS) as f64),
                false => (learned, summary.density.usual * area),
            };
            let (points, odds) = (summary.points, odds as usize);
            Record { name: source.name(), screening: summary.screening, points, odds, taken: taken.min(points as f64) }
        };
        let records = sources.iter().zip(summaries).map(record).collect();
        Self::of_records(config, sources, records)
    }

    /// The records of the scans, from which another process can [`reopen`](Self::reopen) them without a survey.
    pub fn notes(&self) -> Vec<u8> {
        serde_json::to_vec(&self.records).expect("plain values")
    }

    pub fn reopen(config: &Config, notes: &[u8]) -> Result<Self> {
        let records: Vec<Record> = serde_json::from_slice(notes).map_err(|cause| unsuitable!("bad notes: {cause}"))?;
        let mut all = Source::all(&config.data, Split::Train, config)?.into_iter();
        let source = |Record { name, .. }: &Record| {
            all.find(|source| source.name() == *name)
                .ok_or_else(|| unsuitable!("{name}: this process does not find it"))
        };
        Self::of_records(config, records.iter().map(source).collect::<Result<_>>()?, records)
    }

    fn of_records(config: &Config, sources: Vec<Source>, records: Vec<Record>) -> Result<Self> {
        let (ends, points) =
            (ends(records.iter().map(|scan| scan.odds)), records.iter().map(|scan| scan.points).sum::<usize>());
        if ends.last() == Some(&0) {
            return Err(unsuitable!("no point of the run's classes is left to train on"));
        }
        let (held, stages) = (scan_slots(config, &records), Slots::new(ROUND, CROPS_PER_SCENE as u64, SCENE_STREAMS));
        let mut scans = Self { config: config.clone(), sources, records, ends, cache: Vec::new(), held, stages };
        if points <= MOST_CACHED_POINTS || scans.sources.len() <= LEAST_HELD {
            let variants = if points < FEW_POINTS && config.settings.augment { HEIGHT_VARIANTS } else { 1 };
            scans.cache = (0..scans.sources.len()).map(|at| scans.load(at, variants)).collect::<Result<_>>()?;
        }
        Ok(scans)
    }

    fn held_out(&self, at: usize) -> HeldOut {
        HeldOut::of(at, self.sources.len(), self.config.settings.validation)
    }

    fn changed(&self, at: usize) -> Error {
        unsuitable!("{}: it has changed during training", self.sources[at].name())
    }

    fn load(&self, at: usize, variants: usize) -> Result<Arc<LabelledScan>> {
        if let Some(loaded) = self.cache.get(at) {
            return Ok(loaded.clone());
        }
        let (config, name) = (&self.config, &self.sources[at].name());
        let cloud = self.sources[at].read(&config.reading)?.ok_or_else(|| self.changed(at))?;
        let (codes, target) =
            (required_codes(&cloud, name, config)?, Meanings::of(name, &config.settings).targets(config));
        let rows = Some(self.records[at].screening.rows(&cloud)).filter(|rows| !rows.is_empty());
        let metres = units::metres(&cloud, name, config, &config.reading)?;
        let scan =
            Scan::new(cloud, name, config, rows.ok_or_else(|| self.changed(at))?, metres)?.prepared(config, variants);
        let is_held = self.held_out(at).points(&scan.positions);
        let [trained, held] = [false, true].map(|part| {
            let class = |(&row, &is_held): (&u32, &bool)| target(codes[row as usize]).filter(|_| is_held == part);
            Vec::from_iter(scan.rows.iter().zip(&is_held).map(class))
        });
        let mut by_class = vec![Vec::new(); config.choices().len()];
        for (class, point) in trained.iter().zip(0..) {
            class.iter().for_each(|&class| by_class[usize::from(class)].push(point));
        }
        by_class.retain(|points| !points.is_empty());
        let others = is_held.iter().zip(&held).filter(|(is_held, class)| **is_held && class.is_none()).count();
        let bins = config.is_airborne().then(|| Bins::new(&scan.positions));
        Ok(Arc::new(LabelledScan { scan, bins, trained, held, by_class, others }))
    }

    /// A random scan, with its place in the set.
    fn pick_scan(&self, random: &mut Random) -> Result<(usize, Arc<LabelledScan>)> {
        let point = random.random_range(0..self.ends[self.ends.len() - 1]);
        let at = self.ends.partition_point(|&end| end <= point);
        Ok((at, self.load(at, 1)?))
    }

    /// A scan for the crop or scene of this `number`, and one of its training points. Each of its classes is as likely.
    fn pick(&self, number: u64, random: &mut Random) -> Result<(Arc<LabelledScan>, u32)> {
        let (at, labelled) = match self.cache.is_empty() {
            true => (*self.held.get(self.config.settings.seed, number, |_, random| self.pick_scan(random))?).clone(),
            false => self.pick_scan(random)?,
        };
        let by_class = &labelled.by_class;
        let points = by_class.get(random.random_range(0..by_class.len().max(1))).ok_or_else(|| self.changed(at))?;
        let seed = points[random.random_range(0..points.len())];
        Ok((labelled, seed))
    }

    /// A random crop.
    fn draw(&self, random: &mut Random) -> Result<Sample> {
        let (config, augments) = (&self.config, self.config.settings.augment);
        if !config.is_airborne() {
            let (labelled, seed) = self.pick(random.get_stream(), random)?;
            return Ok(crop::around(&labelled.scan, seed, &labelled.trained, augments, random));
        }
        let (labelled, stage) = &*self.stages.get(config.settings.seed, random.get_stream(), |number, random| {
            let (labelled, seed) = self.pick(number, random)?;
            let bins = labelled.bins.as_ref().expect("an airborne scan has bins");
            let stage = Stage::new(&labelled.scan, bins, &labelled.trained, seed, config, random);
            Ok((labelled, stage))
        })?;
        Ok(stage.crop(&labelled.scan, augments, random))
    }

    pub fn batch(&self, randoms: Vec<Random>) -> Result<Batch> {
        Batch::drawn(&self.config.settings, randoms, |random| self.draw(random))
    }

    pub fn validate(&self, model: Model) -> Result<Option<Metrics>> {
        let (mut tally, choices) = (Tally::new(&self.config.found.classes), self.config.choices());
        let scans: Vec<_> = (0..self.sources.len()).filter(|&at| self.held_out(at) != HeldOut::Nothing).collect();
        for at in thinned(scans, MOST_SAMPLED_SCANS) {
            let LabelledScan { scan, held, others, .. } = &*self.load(at, 1)?;
            (0..*others).for_each(|_| tally.add(None, 0));
            let guesses = predict(model, scan, |point| held[point].is_some())?;
            for (target, guess) in
                held.iter().zip(guesses).filter_map(|(target, guess)| Some(((*target)?, guess.class)))
            {
                let allowed = &choices[usize::from(target)];
                tally.add(Some(if allowed.contains(&guess) { guess } else { allowed[0] }), guess);
            }
        }
        Ok(tally.metrics())
    }
}
