//! The depth of one view, from two.

mod refine;
mod scores;
mod shares;
mod stereogram;
mod undistorted;

use std::path::{Path, PathBuf};

use geoattn::Camera;
use geoattn_data::{Pair, Split, find_checked_pairs, find_pairs, random_pair};
use ndarray::{Array2, s};
use rand::Rng;
use rayon::prelude::*;

use crate::config::{Config, Found};
use crate::error::{Result, unsuitable};
use crate::metrics::{Metrics, StereoMetrics};
use crate::profile::{Family, Files, Profile};
use crate::random::{Random, digest};
use crate::recipe::{self, Recipe, warn_of_seen};
use crate::settings::{Optimiser, Reading, Settings};
use crate::split::{Holdout, gather, seeds};
use crate::vision::{Cache, Viewpoint};
use scores::epipolar;
use shares::Shares;
pub use stereogram::{INPUTS, STRIDE, Stereogram, Sweep};
use stereogram::{depth_range, working_views};
use undistorted::centre;

/// A network that gives each of some windows the s of each pixel of its first image. See [`Sweep`].
pub type Model<'a> = recipe::Model<'a, Vec<Stereogram>, Vec<Array2<f32>>>;

/// The number of windows that are matched together.
const GROUP: usize = 4;

/// The pixels that neighbouring windows share at least.
const OVERLAP: usize = 16;

/// The number of windows that training cuts from a pair once it has it.
const WINDOWS_PER_PAIR: usize = 2;

/// The numbers of procedural pairs in a validation and in a test.
const VALIDATION_PAIRS: u64 = 8;
const TEST_PAIRS: u64 = 100;

/// The share of true depths outside the searched range from which a score comes with a warning.
const MOST_OUTSIDE: f64 = 0.02;

const STAYS_COARSE: &str = "too few pixels of a pair match at full size, so its depths stay coarse; its poses may be rough, or its views share little";

/// The task `stereo`, with its training pairs.
pub struct Stereo {
    settings: Settings,
    reading: Reading,
    pairs: Holdout<Pair>,
    cache: Cache<Stereogram>,
}

/// How attention between images learns where their tokens are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// URoPE: keys are lifted to depth anchors, and projected into the query's view.
    Urope,
    /// PRoPE: part of each head is mapped by its camera's projection.
    Prope,
    /// RoPE on each patch's column and row, which knows nothing of the cameras.
    None,
}

impl Encoding {
    /// The encoding that the settings name.
    pub fn of(settings: &Settings) -> Result<Self> {
        settings.encoding_among("stereo", &[("urope", Self::Urope), ("prope", Self::Prope), ("none", Self::None)])
    }
}

/// What a run finds for each pixel of a pair's first view, at its own size.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Depth {
    /// The depth along the camera's axis, in the pair's unit. It is 0 where the lens's model brings no ray.
    pub depth: Array2<f32>,
    /// The pixel's column less that of its match, which for a rectified pair is its disparity.
    pub disparity: Array2<f32>,
    /// What may make the depths poor.
    pub warnings: Vec<String>,
}

/// s at the working size, from windows that overlap and fade into each other.
fn tiled(model: Model, whole: &Stereogram) -> Result<Array2<f32>> {
    let size @ [width, height] = whole.window_size();
    let [lefts, tops] = [0, 1].map(|axis| {
        let room = whole.size(0)[axis] - size[axis];
        let steps = room.div_ceil(stereogram::WINDOW[axis] - OVERLAP);
        (0..=steps).map(|step| step * room / steps.max(1)).collect::<Vec<_>>()
    });
    let corners: Vec<_> = tops.iter().flat_map(|&top| lefts.iter().map(move |&left| [left, top])).collect();
    let fade = |at: usize, side: usize| (at.min(side - 1 - at).min(OVERLAP) as f32 + 0.5).powi(2);
    let tent = Array2::from_shape_fn((height, width), |(row, column)| fade(row, height) * fade(column, width));
    let [mut sums, mut weights] = [(); 2].map(|()| Array2::<f32>::zeros(whole.truth.dim()));
    for corners in corners.chunks(GROUP * rayon::current_num_threads()) {
        let group = |group: &[[usize; 2]]| (model.network)(&group.iter().map(|&corner| whole.window(corner)).collect());
        for (&[left, top], found) in
            corners.iter().zip(corners.par_chunks(GROUP).map(group).collect::<Result<Vec<_>>>()?.concat())
        {
            let place = s![top..top + height, left..left + width];
            sums.slice_mut(place).scaled_add(1.0, &(found * &tent));
            weights.slice_mut(place).scaled_add(1.0, &tent);
        }
    }
    Ok(sums / weights)
}

/// The depths of a pair's first view, and its cameras at their size.
struct Matched {
    depth: Array2<f32>,
    cameras: [Camera; 2],
    /// Whether the refinement gave up before the pair's own size.
    stays_coarse: bool,
}

/// Matches a pair, and gives the depths at a `size`, or else at the first image's own.
fn predict(model: Model, pair: &Pair, size: Option<[usize; 2]>, reading: &Reading) -> Result<Matched> {
    let settings = &model.config.settings;
    let views = working_views(pair, settings, reading)?;
    let whole = Stereogram::seen_by(&views, pair, None, reading)?;
    let mut shares = Shares { values: tiled(model, &whole)?, k: views[0].pinhole.k };
    let stays_coarse = settings.refine == Some(true) && !refine::refine(&mut shares, pair, reading)?;
    let [first, second] = pair.frames.each_ref().map(|frame| frame.size.unwrap_or(stereogram::WINDOW));
    let size @ [columns, rows] = size.unwrap_or(first);
    let second = [0, 1].map(|axis| (second[axis] * size[axis] / first[axis]).max(1));
    let viewpoints = [Viewpoint::new(&pair.frames[0], size)?, Viewpoint::new(&pair.frames[1], second)?];
    let rays = viewpoints[0].rays()?;
    let depth = |at: usize| {
        let Ok(ray) = rays(centre((at / columns, at % columns)).into()) else { return 0.0 };
        whole.sweep.depth(shares.along(ray).into()) as f32
    };
    let depth = Array2::from_shape_vec((rows, columns), (0..rows * columns).into_par_iter().map(depth).collect());
    Ok(Matched {
        depth: depth.expect("a depth for each pixel"),
        cameras: [viewpoints[0].camera()?, viewpoints[1].camera()?],
        stays_coarse,
    })
}

/// The depth of a pair's first view.
pub fn depth(model: Model, pair: &Pair, reading: &Reading) -> Result<Depth> {
    let Matched { depth, cameras, stays_coarse } = predict(model, pair, None, reading)?;
    let disparity = |at: usize| {
        let pixel = (at / depth.ncols(), at % depth.ncols());
        let seen = epipolar(&cameras, centre(pixel)).and_then(|seen| seen(depth[pixel].into()));
        seen.map_or(f32::INFINITY, |seen| (centre(pixel).x - seen.x) as f32)
    };
    let disparity = Array2::from_shape_vec(depth.dim(), (0..depth.len()).into_par_iter().map(disparity).collect());
    let rayless = depth.iter().filter(|&&depth| depth == 0.0).count();
    let warning =
        || format!("{}: its lens's coefficients bring no ray to {rayless} pixels, which get no depth", pair.name);
    let warnings =
        Vec::from_iter((rayless > 0).then(warning).into_iter().chain(stays_coarse.then(|| STAYS_COARSE.into())));
    Ok(Depth { depth, disparity: disparity.expect("a disparity for each pixel"), warnings })
}

fn score(model: Model, pairs: &[Pair], reading: &Reading, warnings: &mut Vec<String>) -> Result<Option<Metrics>> {
    let (mut all, mut known, mut outside) = (Vec::new(), 0, 0);
    let rules = model.config.benchmark().and_then(|benchmark| benchmark.stereo.as_ref());
    for pair in pairs {
        let Some(truth) = pair.depth()? else { continue };
        let found = predict(model, pair, Some([truth.ncols(), truth.nrows()]), reading)?;
        let scores = StereoMetrics::of_pair(&found.cameras, &found.depth, &truth, rules);
        all.extend(scores.map(|scores| (pair.frames[0].image_path().unwrap_or("".as_ref()), scores)));
        let ([near, far], depths) = (depth_range(pair, reading)?, truth.iter().filter(|&&depth| depth > 0.0));
        known += depths.clone().count();
        outside += depths.filter(|&&depth| !(near..=far).contains(&depth.into())).count();
    }
    if rules.is_none() && outside as f64 > MOST_OUTSIDE * known as f64 {
        let percent = 100.0 * outside as f64 / known as f64;
        warnings.push(format!(
            "{percent:.0}% of the true depths are outside the range that was searched; widen --depth-range"
        ));
    }
    Ok(StereoMetrics::mean(&all, rules).map(Metrics::Stereo))
}

fn read(paths: &[PathBuf], split: Split, reading: &Reading, warnings: &mut Vec<String>) -> Result<Vec<Pair>> {
    let mut pairs = Vec::new();
    for path in paths {
        let found = find_checked_pairs(path, split, reading.calibration(), &reading.rigs())?;
        pairs.extend(found.pairs);
        warnings.extend(found.warnings);
    }
    Ok(pairs)
}

fn defaults() -> Settings {
    Settings {
        steps: 2400,
        batch: 4,
        optimiser: Optimiser::Muon,
        learning_rate: 0.01,
        weight_decay: 0.01,
        validation: 0.1,
        layers: 2,
        image_width: Some(512),
        refine: Some(true),
        ..Settings::common()
    }
}

fn files(path: &Path, split: Split, reading: &Reading) -> Files {
    Ok(find_pairs(path, split, reading.calibration())?
        .iter()
        .flat_map(|pair| pair.files().map(Path::to_owned))
        .collect())
}

impl Recipe for Stereo {
    const PROFILE: &Profile = &Profile {
        name: "stereo",
        family: Family::Images,
        item: "pair",
        target: "pair",
        settings: &["candidates", "refine"],
        reading: &["intrinsics", "depth-units-per-metre", "depth-range", "pose", "axes", "orientation"],
        scores: StereoMetrics::MAIN,
        unscorable: "the data holds no true depth within its range",
        defaults,
        paper: None,
        // A window has one size, so no setting can give a step too many tokens.
        check: |settings| Encoding::of(settings).map(drop),
        files,
    };

    type Batch = Vec<Stereogram>;
    type Input = Vec<Stereogram>;
    type Output = Vec<Array2<f32>>;

    fn survey(config: &mut Config, warnings: &mut Vec<String>) -> Result<Self> {
        let (mut pairs, settings) =
            (read(&config.data, Split::Train, &config.reading, warnings)?, config.settings.clone());
        let count = pairs.len();
        pairs.retain(Pair::has_depth);
        if let Some(first) = config.data.first().filter(|_| pairs.is_empty()) {
            return Err(unsuitable!("{}: no pair has a true depth or disparity to learn from", first.display()));
        }
        warnings.extend(
            (pairs.len() < count)
                .then(|| format!("{} of {count} pairs have no true depth, and are left out", count - pairs.len())),
        );
        let frames = pairs.iter().flat_map(|pair| &pair.frames);
        let cameras = frames
            .flat_map(|frame| frame.pose.clone().into_iter().chain(frame.intrinsics(frame.size.unwrap_or([1; 2]))));
        config.found = Found { items: pairs.len(), digest: digest(cameras.map(f64::to_bits)), ..Found::default() };
        let pairs = Holdout::or_procedural(pairs, settings.validation, VALIDATION_PAIRS, |seed| Ok(random_pair(seed)))?;
        Ok(Self { settings, reading: config.reading, pairs, cache: Cache::default() })
    }

    fn batch(&self, mut randoms: Vec<Random>) -> Result<Vec<Stereogram>> {
        let take = |count: usize, pair: &Pair, key: Option<usize>, random: &mut Random| {
            let make = || Stereogram::new(pair, pair.depth()?.as_ref(), &self.settings, &self.reading);
            let whole = self.cache.get(key.map(|key| [key, 0]), Stereogram::bytes, make)?;
            let cut = |_| {
                let mut window = whole.window(
                    [0, 1].map(|axis| random.random_range(0..=whole.size(0)[axis] - whole.window_size()[axis])),
                );
                if self.settings.augment {
                    window.vary(random);
                }
                window
            };
            Ok((0..count).map(cut).collect::<Vec<_>>())
        };
        let some = |randoms: &mut [Random]| {
            let count = randoms.len();
            self.pairs.draw(
                &mut randoms[0],
                |seed| Ok(random_pair(seed)),
                |pair, key, random| take(count, pair, key, random),
            )
        };
        let all = randoms.par_chunks_mut(WINDOWS_PER_PAIR).map(some).collect::<Result<Vec<_>>>()?;
        Ok(all.into_iter().flatten().collect())
    }

    fn validate(&self, model: Model) -> Result<Option<Metrics>> {
        score(model, &self.pairs.validation, &self.reading, &mut Vec::new())
    }

    fn score(
        model: Model,
        paths: &[PathBuf],
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Metrics>> {
        let pairs = if paths.is_empty() {
            seeds(Split::Test, TEST_PAIRS).map(random_pair).collect()
        } else {
            read(paths, Split::Test, reading, warnings)?
        };
        let files = |pairs: &[Pair]| pairs.iter().filter_map(|pair| Some(pair.files().next()?.to_owned())).collect();
        let calibration = model.config.reading.calibration();
        let trained =
            gather(&model.config.data, |path| find_pairs(path, Split::Train, calibration)).unwrap_or_default();
        warn_of_seen(files(&pairs), files(&trained), warnings);
        score(model, &pairs, reading, warnings)
    }
}
