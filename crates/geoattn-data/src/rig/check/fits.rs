//! How well each way of reading a rig's poses fits the evidence.

use geoattn::Camera;
use glam::{DMat3, DVec3};
use ndarray::Array2;
use serde::Serialize;

use super::matching::{MatchShares, Matching, even_sample};
use crate::Frame;
use crate::rig::Convention;

/// The most points that are projected: enough to settle a share to a percent or two.
const MOST_POINTS: usize = 2000;

/// How well each way of reading the poses fits one kind of evidence.
#[derive(Clone, Debug, Serialize)]
pub struct PoseFits {
    /// The kind of evidence that the shares measure.
    pub evidence: Evidence,
    /// The four ways of reading the poses, with the one in use first.
    pub readings: Vec<PoseFit>,
    /// The index of a reading that fits clearly better than the first.
    #[serde(skip)]
    better: Option<usize>,
}

/// How well one way of reading the poses fits.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct PoseFit {
    /// The way of reading the poses.
    #[serde(flatten)]
    pub convention: Convention,
    /// The share of the evidence that this reading explains.
    pub share: f64,
}

/// What poses can be checked against, with the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// Patches of the photographs.
    Images,
    /// The scene's points.
    Points,
    /// Where the cameras face.
    Directions,
}

impl Evidence {
    /// What a share of this evidence means, in words that follow a percentage.
    pub fn counts(self) -> &'static str {
        match self {
            Self::Images => "of patches match along their epipolar lines",
            Self::Points => "of the scene's points are in a given view",
            Self::Directions => "of views face the point that all are aimed along",
        }
    }
}

impl PoseFits {
    /// Judges the readings by the patches that match. Also returns the matches of the best reading.
    pub(super) fn by_images(matching: &Matching, in_use: Convention) -> (Self, MatchShares) {
        let supports =
            |matching: &Matching| Vec::from_iter(in_use.and_others().map(|reading| matching.support(reading)));
        let mut all = supports(&matching.thinned());
        if !all[0].is_telling() || all.iter().any(|other| other.strength() > all[0].strength()) {
            all = supports(matching);
        }
        let readings =
            in_use.and_others().zip(&all).map(|(convention, support)| PoseFit { convention, share: support.share() });
        let readings: Vec<_> = readings.collect();
        let best = best_of(&readings, |at| all[at].strength());
        (Self { evidence: Evidence::Images, readings, better: all[best].beats(all[0]).then_some(best) }, all[best])
    }

    pub(super) fn by_points(frames: &[&Frame], points: &Array2<f64>) -> Self {
        let points: Vec<_> =
            even_sample(points.nrows(), MOST_POINTS).map(|row| [0, 1, 2].map(|axis| points[(row, axis)])).collect();
        let in_view = |cameras: &[Camera]| {
            let seen = cameras.iter().map(|camera| points.iter().filter(|&&point| camera.sees(point)).count());
            seen.sum::<usize>() as f64 / (cameras.len() * points.len()) as f64
        };
        // A right rig may look past most of its points. But it is no chance if nearly every view has nearly every
        // point.
        Self::judged(Evidence::Points, readings(frames, in_view), |at, all| {
            all[at].share > (3.0 * all[0].share + 0.1).min(0.9f64.max(all[0].share + 0.4))
        })
    }

    pub(super) fn by_directions(frames: &[&Frame]) -> Self {
        Self::judged(Evidence::Directions, readings(frames, facing_share), |at, all| all[at].share > all[0].share + 0.8)
    }

    fn judged(evidence: Evidence, readings: Vec<PoseFit>, is_clear: impl Fn(usize, &[PoseFit]) -> bool) -> Self {
        let better = Some(best_of(&readings, |at| readings[at].share)).filter(|&best| is_clear(best, &readings));
        Self { evidence, readings, better }
    }

    /// The convention that fits clearly better than the one in use, and the evidence for it in words.
    pub(super) fn better(&self) -> Option<(Convention, String)> {
        let (in_use, best) = (self.readings[0], self.readings[self.better?]);
        let words = format!(
            "read as {}, {:.0}% {}, but read as {}, {:.0}% do",
            in_use.convention,
            100.0 * in_use.share,
            self.evidence.counts(),
            best.convention,
            100.0 * best.share,
        );
        Some((best.convention, words))
    }
}

/// The index of the reading with the most `merit`. Of equal ones, it is the one that differs least from the first.
fn best_of(readings: &[PoseFit], merit: impl Fn(usize) -> f64) -> usize {
    let likeness = |at: usize| {
        let (first, other) = (readings[0].convention, readings[at].convention);
        u8::from(other.direction == first.direction) + u8::from(other.axes == first.axes)
    };
    (0..readings.len()).max_by(|&a, &b| merit(a).total_cmp(&merit(b)).then(likeness(a).cmp(&likeness(b)))).unwrap_or(0)
}

fn readings(frames: &[&Frame], share: impl Fn(&[Camera]) -> f64) -> Vec<PoseFit> {
    let fit = |convention: Convention| {
        let cameras = frames.iter().map(|frame| frame.camera_in(convention)).collect::<Option<Vec<_>>>();
        PoseFit { convention, share: cameras.map_or(0.0, |cameras| share(&cameras)) }
    };
    Convention::of(frames[0]).and_others().map(fit).collect()
}

/// The share of views that have, near their centre, the point that is closest to all optical axes. It is zero where
/// the axes are too nearly parallel to have one.
fn facing_share(cameras: &[Camera]) -> f64 {
    let first = DVec3::from(cameras[0].centre());
    let axis = |camera: &Camera| {
        let (centre, middle) = (DVec3::from(camera.centre()), camera.size().map(|side| side as f64 / 2.0));
        Some((centre - first, (DVec3::from(camera.lift(middle, 1.0).ok()?) - centre).try_normalize()?))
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
