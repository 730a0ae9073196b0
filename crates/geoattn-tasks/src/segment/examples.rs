//! Draws crops from the training scans, and scores what is held out of them.

use std::sync::Arc;

use rand::Rng;

use super::airborne::{Bins, Stage};
use super::meanings::Meanings;
use super::prediction::predict;
use super::scan::Scan;
use super::screening::Screening;
use super::source::{Source, required_codes};
use super::stages::Stages;
use super::summary::{HeldOut, MOST_SAMPLED_SCANS, Summary};
use super::{crop, units};
use crate::config::Config;
use crate::error::{Error, Result, unsuitable};
use crate::metrics::Metrics;
use crate::numbers::ends;
use crate::points::{Batch, Model, Sample, Tally};
use crate::random::Random;
use crate::split::thinned;

/// The points that stay in memory, at about 80 bytes each. Other scans are read again for each crop.
const MOST_CACHED_POINTS: usize = 20_000_000;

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

pub(super) struct Scans {
    config: Config,
    sources: Vec<Source>,
    screenings: Vec<Screening>,
    cache: Vec<Arc<LabelledScan>>,
    /// For each scan, the sum of the odds of being drawn up to its own.
    ends: Vec<usize>,
    stages: Stages<(Arc<LabelledScan>, Stage)>,
}

impl Scans {
    /// Loads the `sources` that fit in memory. `summaries` are theirs, and `config` is complete.
    pub fn new(config: &Config, sources: Vec<Source>, summaries: Vec<Summary>) -> Result<Self> {
        let learned = |summary: &Summary| {
            let points = config.found.classes.iter().filter_map(|class| summary.trained.get(&class.code)).sum::<u64>();
            // A small scan of another place teaches more than the same points of a large one.
            (if config.is_airborne() { points.isqrt() } else { points }) as usize
        };
        let (trained, totals) = (ends(summaries.iter().map(learned)), ends(summaries.iter().map(|scan| scan.points)));
        if trained.last() == Some(&0) {
            return Err(unsuitable!("no point of the run's classes is left to train on"));
        }
        let screenings = summaries.into_iter().map(|summary| summary.screening).collect();
        let mut scans = Self {
            config: config.clone(),
            sources,
            screenings,
            cache: Vec::new(),
            ends: trained,
            stages: Stages::new(),
        };
        let variants =
            if totals[totals.len() - 1] < FEW_POINTS && config.settings.augment { HEIGHT_VARIANTS } else { 1 };
        scans.cache = (0..totals.partition_point(|&total| total <= MOST_CACHED_POINTS).max(1))
            .map(|at| scans.load(at, variants))
            .collect::<Result<_>>()?;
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
        let rows = Some(self.screenings[at].rows(&cloud)).filter(|rows| !rows.is_empty());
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

    /// A random scan, and one of its training points. Each of the scan's classes is as likely.
    fn pick(&self, random: &mut Random) -> Result<(Arc<LabelledScan>, u32)> {
        let point = random.random_range(0..self.ends[self.ends.len() - 1]);
        let at = self.ends.partition_point(|&end| end <= point);
        let labelled = self.load(at, 1)?;
        let by_class = &labelled.by_class;
        let points = by_class.get(random.random_range(0..by_class.len().max(1))).ok_or_else(|| self.changed(at))?;
        let seed = points[random.random_range(0..points.len())];
        Ok((labelled, seed))
    }

    /// A random crop.
    fn draw(&self, random: &mut Random) -> Result<Sample> {
        let (config, augments) = (&self.config, self.config.settings.augment);
        if !config.is_airborne() {
            let (labelled, seed) = self.pick(random)?;
            return Ok(crop::around(&labelled.scan, seed, &labelled.trained, augments, random));
        }
        let (labelled, stage) = &*self.stages.get(config.settings.seed, random.get_stream(), |random| {
            let (labelled, seed) = self.pick(random)?;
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
