//! AMOTA: CLEAR's tracking accuracy, normalised by the recall and averaged over it.

use std::collections::BTreeMap;

use geoattn_data::Object;
use glam::DVec3;
use rustc_hash::FxHashMap;

use super::matching::{Compared, gap, interpolated};
use crate::detect::assignment::cheapest;
use crate::numbers::mean;

/// The furthest that a prediction may be from its label and still match, in metres.
const DISTANCE: f64 = 2.0;

/// The number of recalls, from 0.1 to 1, that the accuracy is averaged over.
const RECALLS: usize = 40;

/// The tracked classes of a drive, where each box has its track's mean score, and gaps in a track are filled.
pub(super) fn completed(drive: &[Compared]) -> Vec<Compared> {
    let complete = |side: fn(&Compared) -> &Vec<Object>| {
        let mut tracks = BTreeMap::<u64, Vec<(usize, Object)>>::new();
        for (at, keyframe) in drive.iter().enumerate() {
            for &object in side(keyframe).iter().filter(|object| object.is_tracked()) {
                tracks.entry(object.track).or_default().push((at, object));
            }
        }
        let mut all = vec![Vec::new(); drive.len()];
        for track in tracks.into_values() {
            let score = mean(track.iter().map(|(_, object)| object.score));
            track.iter().for_each(|&(at, object)| all[at].push(with(object, object.centre, score)));
            for &[(first, left), (last, right)] in track.array_windows() {
                for at in first + 1..last {
                    // The devkit gives the later box this weight, which by rights is the earlier one's.
                    let share =
                        (drive[last].time - drive[at].time) as f64 / (drive[last].time - drive[first].time) as f64;
                    let centre = (1.0 - share) * DVec3::from(left.centre) + share * DVec3::from(right.centre);
                    // It mixes the scores too, and the rounding of that decides which boxes pass a threshold.
                    all[at].push(with(right, centre.into(), (1.0 - share) * score + share * score));
                }
            }
        }
        all
    };
    let sides = complete(|keyframe| &keyframe.labels).into_iter().zip(complete(|keyframe| &keyframe.found));
    drive.iter().zip(sides).map(|(keyframe, (labels, found))| Compared { time: keyframe.time, labels, found }).collect()
}

fn with(mut object: Object, centre: [f64; 3], score: f64) -> Object {
    (object.centre, object.score) = (centre, score);
    object
}

/// Tracks with the predictions of at least the `least` score. Returns the scores of those that match without a switch,
/// and how many match nothing.
fn follow(drives: &[Vec<Compared>], class: usize, least: f64) -> (Vec<f64>, usize) {
    let (mut scores, mut false_ones) = (Vec::new(), 0);
    for drive in drives {
        let mut partners = FxHashMap::default();
        for Compared { labels, found, .. } in drive {
            let mut labels: Vec<_> = labels.iter().filter(|label| label.class == class).collect();
            let mut found: Vec<_> = found.iter().filter(|guess| guess.class == class && guess.score >= least).collect();
            labels.retain(|label| {
                let kept = found
                    .iter()
                    .position(|guess| partners.get(&label.track) == Some(&guess.track) && gap(label, guess) < DISTANCE);
                scores.extend(kept.map(|at| found.remove(at).score));
                kept.is_none()
            });
            let is_near = |&[label, guess]: &[usize; 2]| gap(labels[label], found[guess]) < DISTANCE;
            let cost = |label, guess| if is_near(&[label, guess]) { gap(labels[label], found[guess]) } else { 1e6 };
            false_ones += found.len();
            for [label, guess] in cheapest(labels.len(), found.len(), &cost).into_iter().filter(is_near) {
                let before = partners.insert(labels[label].track, found[guess].track);
                scores.extend(before.is_none_or(|track| track == found[guess].track).then_some(found[guess].score));
                false_ones -= 1;
            }
        }
    }
    (scores, false_ones)
}

pub(super) fn amota(drives: &[Vec<Compared>], class: usize) -> Option<f64> {
    let count =
        drives.iter().flatten().flat_map(|keyframe| &keyframe.labels).filter(|label| label.class == class).count();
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
        .fold(0.0, |sum, motar| sum + motar);
    (count > 0).then_some(sum / RECALLS as f64)
}
