//! AMOTA: CLEAR's tracking accuracy, normalised by the recall and averaged over it.

use std::collections::BTreeMap;

use geoattn_data::Object;
use rustc_hash::FxHashMap;

use super::{Both, gap, interpolated};
use crate::detect::assignment::cheapest;

/// In metres.
const DISTANCE: f64 = 2.0;

/// From 0.1 to 1.
const RECALLS: usize = 40;

/// The tracked classes of a drive, where each box has its track's mean score, and gaps in a track are filled.
pub(super) fn completed(drive: &[Both]) -> Vec<Both> {
    let mut all: Vec<Both> = drive.iter().map(|own| (own.0, Default::default())).collect();
    for side in 0..2 {
        let mut tracks = BTreeMap::<u64, Vec<(usize, Object)>>::new();
        for (at, own) in drive.iter().enumerate() {
            own.1[side]
                .iter()
                .filter(|own| own.is_tracked())
                .for_each(|&own| tracks.entry(own.track).or_default().push((at, own)));
        }
        for track in tracks.into_values() {
            let score = track.iter().map(|own| own.1.score).sum::<f64>() / track.len() as f64;
            track.iter().for_each(|&(at, own)| all[at].1[side].push(with(own, own.centre, score)));
            for &[(first, left), (last, right)] in track.array_windows() {
                for at in first + 1..last {
                    // The devkit gives the later box this weight, which by rights is the earlier one's.
                    let share = (drive[last].0 - drive[at].0) as f64 / (drive[last].0 - drive[first].0) as f64;
                    let mix = |a: f64, b: f64| (1.0 - share) * a + share * b;
                    all[at].1[side].push(with(
                        right,
                        [0, 1, 2].map(|axis| mix(left.centre[axis], right.centre[axis])),
                        mix(score, score),
                    ));
                }
            }
        }
    }
    all
}

fn with(mut object: Object, centre: [f64; 3], score: f64) -> Object {
    (object.centre, object.score) = (centre, score);
    object
}

/// With the predictions of at least this score: the scores of those that match without a switch, and how many match nothing.
fn follow(drives: &[Vec<Both>], class: usize, least: f64) -> (Vec<f64>, usize) {
    let (mut scores, mut false_ones) = (Vec::new(), 0);
    for drive in drives {
        let mut partners = FxHashMap::default();
        for (_, [labels, found]) in drive {
            let mut labels: Vec<_> = labels.iter().filter(|own| own.class == class).collect();
            let mut found: Vec<_> = found.iter().filter(|own| own.class == class && own.score >= least).collect();
            labels.retain(|label| {
                let kept = found
                    .iter()
                    .position(|own| partners.get(&label.track) == Some(&own.track) && gap(label, own) < DISTANCE);
                scores.extend(kept.map(|at| found.remove(at).score));
                kept.is_none()
            });
            let is_near = |&[label, own]: &[usize; 2]| gap(labels[label], found[own]) < DISTANCE;
            let cost = |label, own| if is_near(&[label, own]) { gap(labels[label], found[own]) } else { 1e6 };
            false_ones += found.len();
            for [label, own] in cheapest(labels.len(), found.len(), &cost).into_iter().filter(is_near) {
                let before = partners.insert(labels[label].track, found[own].track);
                scores.extend(before.is_none_or(|track| track == found[own].track).then_some(found[own].score));
                false_ones -= 1;
            }
        }
    }
    (scores, false_ones)
}

pub(super) fn amota(drives: &[Vec<Both>], class: usize) -> Option<f64> {
    let count = drives.iter().flatten().flat_map(|own| &own.1[0]).filter(|own| own.class == class).count();
    let mut scores = follow(drives, class, f64::MIN).0;
    scores.sort_by(|a, b| b.total_cmp(a));
    let recalls: Vec<_> = (1..=scores.len()).map(|at| at as f64 / count as f64).collect();
    let wanted = (0..RECALLS).map(|at| ((0.1 + 0.9 * at as f64 / (RECALLS - 1) as f64) * 1e12).round() / 1e12);
    // Misses and switches are just what the recall lacks, so of MOTAR's terms only the false positives are left.
    let motar = |recall: f64| {
        let (matched, false_ones) = follow(drives, class, interpolated(recall, &recalls, &scores, 0.0));
        (1.0 - false_ones as f64 / matched.len() as f64).max(0.0)
    };
    let sum = wanted
        .filter(|recall| recalls.last().is_some_and(|most| recall <= most))
        .map(motar)
        .fold(0.0, |sum, own| sum + own);
    (count > 0).then_some(sum / RECALLS as f64)
}
