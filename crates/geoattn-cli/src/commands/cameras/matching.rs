//! How well poses explain photographs: the share of patches that are found again along their epipolar lines.

use geoattn::Camera;
use glam::{DVec2, DVec3};
use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;

use super::shot::{Shot, sides};
use crate::numbers::spread;

const PAIRS: usize = 8;
/// Patches are tried on a grid of this side. Each has a side of 7 samples, 2 pixels apart.
const GRID: usize = 12;
const SIDE: usize = 7;
const STEP: f64 = 2.0;
/// The least deviation of a patch's grey levels, of 255, and the least correlation of a match.
const DETAIL: f64 = 5.0;
const MATCH: f64 = 0.92;
/// Fewer patches than this prove nothing.
const FEWEST: usize = 40;

type Patch = [f64; SIDE * SIDE];

/// Detailed patches, each with a view that is likely to show it too. The choice does not depend on the poses.
pub struct Matching {
    greys: Vec<Option<Array2<f64>>>,
    /// The two shots, the pixel in the first's small image, and its samples.
    trials: Vec<([usize; 2], DVec2, Patch)>,
}

impl Matching {
    pub fn new(shots: &[Shot]) -> Option<Self> {
        let greys: Vec<_> = shots.iter().map(|shot| shot.image.as_ref()?.mapv(f64::from).mean_axis(Axis(2))).collect();
        let thumbnail = |(at, grey): (usize, &Option<Array2<f64>>)| {
            let (grey, reach) = (grey.as_ref()?, size_of(grey.as_ref()?) / (SIDE + 1) as f64);
            Some((at, Array1::from(sample(grey, size_of(grey) / 2.0, [DVec2::X * reach, DVec2::Y * reach])?.to_vec())))
        };
        let thumbnails: Vec<_> = greys.iter().enumerate().filter_map(thumbnail).collect();
        let mut trials = Vec::new();
        for (own, look) in spread(thumbnails.len(), PAIRS).map(|at| &thumbnails[at]) {
            let others = thumbnails.iter().filter(|other| other.0 != *own);
            let (other, _) = others.max_by(|a, b| look.dot(&a.1).total_cmp(&look.dot(&b.1)))?;
            let grey = greys[*own].as_ref()?;
            for pixel in (0..GRID * GRID).map(|at| (sides([at % GRID, at / GRID]) + 0.5) / GRID as f64 * size_of(grey))
            {
                let patch = sample(grey, pixel, [DVec2::X * STEP, DVec2::Y * STEP]);
                trials.extend(patch.map(|patch| ([*own, *other], pixel, patch)));
            }
        }
        (trials.len() >= FEWEST).then_some(Self { greys, trials })
    }

    /// The share of the patches that these cameras, one for each shot, lead to a match.
    pub fn share(&self, cameras: &[Camera]) -> f64 {
        let found =
            self.trials.par_iter().filter(|(pair, pixel, patch)| self.finds(cameras, *pair, *pixel, patch).is_some());
        found.count() as f64 / self.trials.len() as f64
    }

    /// Sweeps a plane from infinity in to half the baseline, about a pixel at a time.
    fn finds(&self, cameras: &[Camera], pair: [usize; 2], pixel: DVec2, patch: &Patch) -> Option<usize> {
        let ([from, to], grey) = (pair.map(|at| &cameras[at]), self.greys[pair[1]].as_ref()?);
        let shrink = |at: usize| Some(size_of(self.greys[at].as_ref()?) / sides(cameras[at].size()));
        let (shrink, origin) = ([shrink(pair[0])?, shrink(pair[1])?], DVec3::from(from.centre()));
        let baseline = Some(origin.distance(to.centre().into())).filter(|length| length.is_normal()).unwrap_or(1.0);
        let ray = |offset: DVec2| {
            Some(DVec3::from(from.lift(((pixel + offset) / shrink[0]).into(), baseline).ok()?) - origin)
        };
        let rays = [ray(DVec2::ZERO)?, ray(DVec2::X * STEP)?, ray(DVec2::Y * STEP)?];
        let focal = (STEP * baseline / rays[0].distance(rays[1])).min(1000.0);
        let correlation = |disparity: usize| {
            let land = |ray: DVec3| to.project((origin + ray * focal / (disparity as f64 + 0.01)).into());
            let [centre, across, down] = rays.map(|ray| land(ray).map(|pixel| DVec2::from(pixel) * shrink[1]));
            let other = sample(grey, centre?, [across? - centre?, down? - centre?])?;
            Some(other.iter().zip(patch).map(|(a, b)| a * b).sum::<f64>())
        };
        (0..(2.0 * focal) as usize).find(|&disparity| correlation(disparity).is_some_and(|value| value > MATCH))
    }
}

fn size_of(grey: &Array2<f64>) -> DVec2 {
    sides([grey.ncols(), grey.nrows()])
}

/// A lattice of grey levels around a pixel, with mean 0 and length 1. None if it leaves the image or has no detail.
fn sample(grey: &Array2<f64>, centre: DVec2, [across, down]: [DVec2; 2]) -> Option<Patch> {
    let reach = (across.abs() + down.abs()) * (SIDE / 2) as f64 + 0.501;
    if !(centre.cmpgt(reach) & (centre + reach).cmplt(size_of(grey))).all() {
        return None;
    }
    let patch: Patch = std::array::from_fn(|at| {
        let steps = sides([at % SIDE, at / SIDE]) - (SIDE / 2) as f64;
        let place = centre - 0.5 + across * steps.x + down * steps.y;
        let (column, row) = (place.x as usize, place.y as usize);
        let share = place - sides([column, row]);
        let along = |row: usize| grey[(row, column)] * (1.0 - share.x) + grey[(row, column + 1)] * share.x;
        along(row) * (1.0 - share.y) + along(row + 1) * share.y
    });
    let mean = patch.iter().sum::<f64>() / patch.len() as f64;
    let length = patch.iter().map(|level| (level - mean).powi(2)).sum::<f64>().sqrt();
    (length > DETAIL * SIDE as f64).then(|| patch.map(|level| (level - mean) / length))
}
