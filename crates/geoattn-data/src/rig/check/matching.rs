//! How well poses explain photographs: the share of patches that are found again along their epipolar lines.

use geoattn::Camera;
use glam::{DVec2, DVec3};
use image::{DynamicImage, GrayImage};
use rayon::prelude::*;

use crate::rig::Convention;
use crate::rig::orientation::{Turn, has_proportions, turned_size};
use crate::{Error, Frame};

/// The longer side, in pixels, of the images that are matched: enough to tell a pixel's slip from a wrong pose.
const WORKING_SIDE: f64 = 320.0;

/// The most views whose patches are sought.
pub(super) const MOST_SOURCE_VIEWS: usize = 8;
/// Patches are taken from a grid over the image, with this many a side.
const GRID: usize = 12;
/// The samples along a side of a patch.
const SIDE: usize = 7;
/// The pixels between two samples of a patch.
const STEP: f64 = 2.0;
/// The least standard deviation of a patch's grey levels, which run to 255.
const LEAST_CONTRAST: f32 = 5.0;
/// The least correlation of a match, and two stricter ones. Photographs seldom reach those, and smooth renderings reach
/// the first by luck.
const MATCH_CORRELATIONS: [f32; 3] = [0.92, 0.98, 0.995];
/// Views whose thumbnails correlate more than this have nearly one pose, and match under any reading of it.
const SAME_POSE_CORRELATION: f32 = 0.97;
/// A quick first search takes one patch in this many.
const THINNING: usize = 5;
/// Fewer patches than this prove nothing.
const FEWEST_PATCHES: usize = 40;

/// A patch's grey levels, with mean 0 and length 1.
type Patch = [f32; SIDE * SIDE];

/// A frame, and a small grey copy of its image.
#[derive(Clone)]
pub(super) struct GreyView {
    pub frame: Frame,
    grey: GrayImage,
}

impl GreyView {
    /// Shrinks a frame's image, if it has one.
    pub fn new(frame: &Frame) -> Result<Option<Self>, Error> {
        let sides = sides(frame.size.unwrap_or([1; 2]));
        let small = (sides * WORKING_SIDE / sides.max_element()).round().max(DVec2::ONE);
        Ok(frame.image(small.to_array().map(|side| side as usize))?.map(|color| {
            let grey = GrayImage::from_fn(small.x as u32, small.y as u32, |x, y| {
                let sum: u16 = (0..3).map(|channel| u16::from(color[(y as usize, x as usize, channel)])).sum();
                [(sum / 3) as u8].into()
            });
            Self { frame: frame.clone(), grey }
        }))
    }

    /// This view with its image turned, unless the calibration's size rules that out.
    pub fn turned(&self, turn: Turn) -> Option<Self> {
        let (mut frame, mut image) = (self.frame.clone(), DynamicImage::from(self.grey.clone()));
        let size = frame.size?;
        if frame.is_sized_by_image {
            frame.size = Some(turned_size(size, turn));
        } else if !has_proportions(turned_size(size, turn), size) {
            return None;
        }
        image.apply_orientation(turn);
        Some(Self { frame, grey: image.into_luma8() })
    }

    fn size(&self) -> DVec2 {
        DVec2::new(self.grey.width().into(), self.grey.height().into())
    }

    /// Samples a patch around a pixel. `None` if the patch leaves the image or has too little contrast.
    fn sample(&self, centre: DVec2, [across, down]: [DVec2; 2]) -> Option<Patch> {
        let reach = (across.abs() + down.abs()) * (SIDE / 2) as f64 + 0.51;
        if !(centre.cmpgt(reach) & (centre + reach).cmplt(self.size())).all() {
            return None;
        }
        let (levels, width) = (self.grey.as_raw(), self.grey.width() as usize);
        let [corner, across, down] =
            [centre - 0.5 - (across + down) * (SIDE / 2) as f64, across, down].map(|x| x.as_vec2());
        let patch: Patch = std::array::from_fn(|at| {
            let place = corner + across * (at % SIDE) as f32 + down * (at / SIDE) as f32;
            let (column, row) = (place.x as i32, place.y as i32);
            let (right, below) = (place.x - column as f32, place.y - row as f32);
            let along = |at: usize| f32::from(levels[at]) * (1.0 - right) + f32::from(levels[at + 1]) * right;
            let first = row as usize * width + column as usize;
            along(first) * (1.0 - below) + along(first + width) * below
        });
        let mean = patch.iter().sum::<f32>() / patch.len() as f32;
        let length = patch.iter().map(|level| (level - mean).powi(2)).sum::<f32>().sqrt();
        (length > LEAST_CONTRAST * SIDE as f32).then(|| patch.map(|level| (level - mean) / length))
    }
}

fn sides(size: [usize; 2]) -> DVec2 {
    size.map(|side| side as f64).into()
}

fn correlation(a: &Patch, b: &Patch) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Up to `count` evenly spaced indices below `length`.
pub(super) fn even_sample(length: usize, count: usize) -> impl Iterator<Item = usize> + Clone {
    (0..count.min(length)).map(move |at| at * length / count.min(length))
}

/// A detailed patch of one view, and another view that is likely to show it too.
#[derive(Clone)]
struct PatchSearch {
    from: usize,
    to: usize,
    /// The patch's centre in the small image.
    pixel: DVec2,
    patch: Patch,
}

/// The shares of patches that find a match under one reading of the poses, at each of [`MATCH_CORRELATIONS`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MatchShares {
    /// The shares when each patch is sought along its epipolar line.
    shares: [f64; MATCH_CORRELATIONS.len()],
    /// The shares when each patch is sought along the line of another patch, where only luck finds it.
    chances: [f64; MATCH_CORRELATIONS.len()],
}

impl MatchShares {
    /// The share of patches that match at the least correlation, which reports give.
    pub fn share(self) -> f64 {
        self.shares[0]
    }

    /// A number by which readings are ranked.
    pub fn strength(self) -> f64 {
        self.shares.iter().sum()
    }

    /// Whether clearly more patches match than luck explains.
    pub fn is_telling(self) -> bool {
        self.beats(Self::default())
    }

    /// Whether clearly more patches match than by luck, and than under another reading.
    pub fn beats(self, other: Self) -> bool {
        let is_clear = |at: usize| self.shares[at] > 1.4 * self.chances[at].max(other.shares[at]) + 0.05;
        self.strength() > other.strength() && (0..MATCH_CORRELATIONS.len()).any(is_clear)
    }
}

/// Patches to be sought in other views. Their choice does not depend on the poses.
pub(super) struct Matching<'a> {
    views: &'a [GreyView],
    searches: Vec<PatchSearch>,
}

impl<'a> Matching<'a> {
    /// Picks patches in some of the views whose indices are `sources`. `None` if those have too little detail.
    pub fn new(views: &'a [GreyView], sources: &[usize]) -> Option<Self> {
        let thumbnail = |view: &GreyView| {
            let reach = view.size() / (SIDE + 1) as f64;
            view.sample(view.size() / 2.0, [DVec2::X * reach, DVec2::Y * reach]).unwrap_or([0.0; SIDE * SIDE])
        };
        let (thumbnails, mut searches) = (Vec::from_iter(views.iter().map(thumbnail)), Vec::new());
        for from in even_sample(sources.len(), MOST_SOURCE_VIEWS).map(|at| sources[at]) {
            let likeness = |&other: &usize| match correlation(&thumbnails[from], &thumbnails[other]) {
                alike if alike > SAME_POSE_CORRELATION => -alike,
                alike => alike,
            };
            let to = (0..views.len()).filter(|&to| to != from).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
            for at in 0..GRID * GRID {
                let pixel = (sides([at % GRID, at / GRID]) + 0.5) / GRID as f64 * views[from].size();
                let patch = views[from].sample(pixel, [DVec2::X * STEP, DVec2::Y * STEP]);
                searches.extend(patch.map(|patch| PatchSearch { from, to, pixel, patch }));
            }
        }
        (searches.len() >= FEWEST_PATCHES).then_some(Self { views, searches })
    }

    /// The same search with few of the patches, which is enough where the answer is plain.
    pub fn thinned(&self) -> Self {
        let every = THINNING.min(self.searches.len() / (3 * FEWEST_PATCHES)).max(1);
        Self { views: self.views, searches: self.searches.iter().step_by(every).cloned().collect() }
    }

    /// The shares of patches that match when the poses are read in this convention.
    pub fn support(&self, convention: Convention) -> MatchShares {
        let cameras = self.views.iter().map(|view| view.frame.camera_in(convention)).collect::<Option<Vec<_>>>();
        let Some(cameras) = cameras else { return MatchShares::default() };
        let pairs = self.searches.chunk_by(|a, b| a.from == b.from);
        let with_decoys: Vec<_> =
            pairs.flat_map(|pair| pair.iter().zip(pair.iter().cycle().skip(pair.len() / 2))).collect();
        let best = |&(search, decoy): &(&PatchSearch, &PatchSearch)| {
            self.sweep(&cameras, search).into_iter().flatten().fold((0.0_f32, 0.0_f32), |best, (_, seen)| {
                (best.0.max(correlation(&seen, &search.patch)), best.1.max(correlation(&seen, &decoy.patch)))
            })
        };
        let (matches, lucky): (Vec<f32>, Vec<f32>) = with_decoys.par_iter().map(best).unzip();
        let shares = |best: &[f32]| {
            MATCH_CORRELATIONS.map(|least| best.iter().filter(|&&best| best > least).count() as f64 / best.len() as f64)
        };
        MatchShares { shares: shares(&matches), chances: shares(&lucky) }
    }

    /// For each patch that matches, the depth of its best match divided by the measured depth. `measured` takes the
    /// index of a view, and a place in shares of the image's sides.
    pub fn depth_ratios(&self, measured: impl Fn(usize, DVec2) -> Option<f64> + Sync) -> Vec<f64> {
        let camera = |view: &GreyView| view.frame.camera_in(Convention::of(&view.frame));
        let Some(cameras) = self.views.iter().map(camera).collect::<Option<Vec<_>>>() else { return Vec::new() };
        let ratio = |search: &PatchSearch| {
            let measured = measured(search.from, search.pixel / self.views[search.from].size())?;
            let scored = self.sweep(&cameras, search)?.map(|(depth, seen)| (depth, correlation(&seen, &search.patch)));
            scored
                .max_by(|a, b| a.1.total_cmp(&b.1))
                .filter(|best| best.1 > MATCH_CORRELATIONS[0])
                .map(|(depth, _)| depth / measured)
        };
        self.searches.par_iter().filter_map(ratio).collect()
    }

    /// Sweeps a plane from infinity in to half the baseline, about a pixel at a time. Gives each depth with what the
    /// other view shows of the patch there.
    fn sweep(&self, cameras: &[Camera], search: &PatchSearch) -> Option<impl Iterator<Item = (f64, Patch)>> {
        let (from, to, view) = (cameras[search.from], cameras[search.to], &self.views[search.to]);
        let (enlarge, shrink) = (sides(from.size()) / self.views[search.from].size(), view.size() / sides(to.size()));
        let origin = DVec3::from(from.centre());
        let baseline = Some(origin.distance(to.centre().into())).filter(|length| length.is_normal()).unwrap_or(1.0);
        let ray = |offset: DVec2| {
            Some(DVec3::from(from.lift(((search.pixel + offset) * enlarge).into(), baseline).ok()?) - origin)
        };
        let rays = [ray(DVec2::ZERO)?, ray(DVec2::X * STEP)?, ray(DVec2::Y * STEP)?];
        let focal = (STEP * baseline / rays[0].distance(rays[1])).min(1000.0);
        Some((0..(2.0 * focal) as usize).filter_map(move |disparity| {
            let baselines = focal / (disparity as f64 + 0.01);
            let land =
                |ray: DVec3| to.project((origin + ray * baselines).into()).map(|pixel| DVec2::from(pixel) * shrink);
            let centre =
                land(rays[0]).filter(|centre| (centre.cmpgt(DVec2::ZERO) & centre.cmplt(view.size())).all())?;
            Some((baselines * baseline, view.sample(centre, [land(rays[1])? - centre, land(rays[2])? - centre])?))
        }))
    }
}
