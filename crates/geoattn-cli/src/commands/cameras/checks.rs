//! The mistakes that would otherwise pass in silence.

use geoattn::Camera;
use glam::{DMat3, DVec3};
use ndarray::Array2;
use serde::Serialize;

use super::matching::Matching;
use super::shot::{Shot, sides};
use crate::numbers::{percent, quantiles, short, spread};
use crate::rig::Convention;

/// Enough of the scene's points to settle a share to a percent or two.
const POINTS: usize = 2000;

/// Images in which no reading matches this share of patches say less than the points do.
const TELLING: f64 = 0.15;

/// How well each way of reading the poses fits one kind of evidence.
#[derive(Serialize)]
pub struct Fits {
    pub evidence: Evidence,
    /// The reading in use comes first.
    pub readings: Vec<Fit>,
}

#[derive(Serialize)]
pub struct Fit {
    #[serde(flatten)]
    pub convention: Convention,
    pub share: f64,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    Images,
    Points,
    Directions,
}

impl Evidence {
    pub fn counts(self) -> &'static str {
        match self {
            Self::Images => "of patches match along their epipolar lines",
            Self::Points => "of the scene's points are in a given view",
            Self::Directions => "of views face the point that all are aimed along",
        }
    }
}

impl Fits {
    /// From the best evidence at hand.
    pub fn new(shots: &[Shot], points: &Array2<f64>) -> Self {
        let by_images =
            Matching::new(shots).map(|matching| Self::by(Evidence::Images, shots, |cameras| matching.share(cameras)));
        let in_view = |cameras: &[Camera]| {
            seen_depths(cameras, points).len() as f64 / (cameras.len() * points.nrows().min(POINTS)) as f64
        };
        match by_images {
            Some(fits) if points.is_empty() || fits.readings.iter().any(|fit| fit.share > TELLING) => fits,
            _ if points.is_empty() => Self::by(Evidence::Directions, shots, facing_share),
            _ => Self::by(Evidence::Points, shots, in_view),
        }
    }

    fn by(evidence: Evidence, shots: &[Shot], share: impl Fn(&[Camera]) -> f64) -> Self {
        let stated = Convention::of(shots[0].frame);
        let fit = |convention: Convention| {
            let camera = |shot: &Shot| {
                let mut frame = shot.frame.clone();
                convention.apply(&mut frame);
                frame.camera(shot.camera.size()).ok()
            };
            let cameras: Vec<_> = shots.iter().map(camera).collect::<Option<_>>()?;
            Some(Fit { convention, share: share(&cameras) })
        };
        let others = Convention::all().into_iter().filter(|&other| other != stated);
        Self { evidence, readings: [stated].into_iter().chain(others).filter_map(fit).collect() }
    }

    pub fn warning(&self) -> Option<String> {
        let (stated, best) =
            (&self.readings[0], self.readings.iter().rev().max_by(|a, b| a.share.total_cmp(&b.share))?);
        // Along any line, some patches match by chance; and a right rig may look outwards, or past most of its points.
        let is_clear = match self.evidence {
            Evidence::Images => best.share > 1.4 * stated.share + 0.05,
            // But it is no chance if nearly every view has nearly every point.
            Evidence::Points => best.share > (3.0 * stated.share + 0.1).min(0.9f64.max(stated.share + 0.4)),
            Evidence::Directions => best.share > stated.share + 0.8,
        };
        let (counts, [pose, axes]) = (self.evidence.counts(), best.convention.names());
        is_clear.then(|| {
            format!(
                "the rig looks flipped: read as {}, {} {counts}, but read as {}, {} do; try --pose {pose} --axes {axes}",
                stated.convention,
                percent(stated.share),
                best.convention,
                percent(best.share),
            )
        })
    }
}

fn seen_depths(cameras: &[Camera], points: &Array2<f64>) -> Vec<f64> {
    let points = spread(points.nrows(), POINTS).map(|row| [0, 1, 2].map(|axis| points[(row, axis)]));
    points
        .flat_map(|point| {
            cameras.iter().filter(move |camera| camera.sees(point)).map(move |camera| camera.depth(point))
        })
        .collect()
}

/// The share of views that have, near their centre, the point that is closest to all optical axes. It is zero where
/// the axes are too nearly parallel to have one.
fn facing_share(cameras: &[Camera]) -> f64 {
    let first = DVec3::from(cameras[0].centre());
    let axis = |camera: &Camera| {
        let (centre, middle) = (DVec3::from(camera.centre()), sides(camera.size()) / 2.0);
        Some((centre - first, (DVec3::from(camera.lift(middle.into(), 1.0).ok()?) - centre).try_normalize()?))
    };
    let axes: Vec<_> = cameras.iter().filter_map(axis).collect();
    let across = |ahead: DVec3| DMat3::IDENTITY - DMat3::from_cols(ahead * ahead.x, ahead * ahead.y, ahead * ahead.z);
    let sum: DMat3 = axes.iter().map(|&(_, ahead)| across(ahead)).sum();
    if axes.len() < 3 || (sum / axes.len() as f64).determinant() < 0.05 {
        return 0.0;
    }
    let meeting = sum.inverse() * axes.iter().map(|&(centre, ahead)| across(ahead) * centre).sum::<DVec3>();
    axes.iter().filter(|&&(centre, ahead)| (meeting - centre).normalize_or_zero().dot(ahead) > 0.95).count() as f64
        / axes.len() as f64
}

/// The depths that 5%, 50% and 95% of the scene's points are within, as the views see them.
pub fn scene_depths(shots: &[Shot], points: &Array2<f64>) -> Option<[f64; 3]> {
    let depths = seen_depths(&shots.iter().map(|shot| shot.camera).collect::<Vec<_>>(), points);
    (!depths.is_empty()).then(|| quantiles(depths, [0.05, 0.5, 0.95]))
}

/// The first fault of each kind in the intrinsics and the images.
pub fn calibration(shots: &[Shot]) -> anyhow::Result<Vec<String>> {
    let mut faults = [None, None, None];
    for shot in shots {
        let (size @ [width, height], name) = (shot.camera.size(), &shot.frame.name);
        let (k, sides) = (shot.frame.intrinsics(size), sides(size));
        let [fx, cx, cy] = [(0, 0), (0, 2), (1, 2)].map(|at| k[at] / k[(2, 2)]);
        let described = || format!("{name:?} has fx = {}, cx = {} and cy = {}", short(fx), short(cx), short(cy));
        if fx.abs() < 0.02 * sides.x || (width > 32 && fx.abs().max(cx).max(cy) < 8.0) {
            let remedy = "multiply its first row by the width and its second by the height";
            faults[0]
                .get_or_insert(format!("K looks normalised: {}, for {width} × {height} pixels; {remedy}", described()));
        } else if (cx / sides.x - 0.5).abs().max((cy / sides.y - 0.5).abs()) > 0.22 {
            let cause = "was the image cropped, or resized without it?";
            faults[1]
                .get_or_insert(format!("K is far off centre: {}, for {width} × {height} pixels; {cause}", described()));
        }
        let is_other_shape = |&[w, h]: &[usize; 2]| (w as f64 * sides.y / (h as f64 * sides.x) - 1.0).abs() > 0.02;
        if let Some([w, h]) = shot.frame.image_size()?.filter(is_other_shape) {
            let found = format!("{name:?} is {w} × {h}, but its calibration is for {width} × {height}");
            faults[2].get_or_insert(format!("{found}; was it turned or cropped?"));
        }
    }
    Ok(faults.into_iter().flatten().collect())
}

/// Anchors that cannot do their work.
pub fn anchors(depths: &[f64], coverage: &[f64], scene: Option<[f64; 3]>) -> Vec<String> {
    let [nearest, furthest] = quantiles(depths.iter().copied(), [0.0, 1.0]);
    let missed = scene.filter(|&[low, _, high]| nearest > high || furthest < low).map(|[low, _, high]| {
        let [nearest, furthest, low, high] = [nearest, furthest, low, high].map(short);
        format!("the anchors, at {nearest} to {furthest}, miss the scene, which lies at {low} to {high}")
    });
    let blind: Vec<_> =
        depths.iter().zip(coverage).filter(|(_, share)| **share < 0.02).map(|(depth, _)| short(*depth)).collect();
    let blind = (!blind.is_empty())
        .then(|| format!("hardly any key lands in another view from a depth of {}", blind.join(" or ")));
    missed.into_iter().chain(blind).collect()
}
