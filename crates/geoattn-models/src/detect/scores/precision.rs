//! A class's average precision, and the errors of its matches.

use std::f64::consts::{PI, TAU};

use geoattn_data::{OBJECT_CLASSES, Object};

use super::{Both, gap, interpolated};

/// In metres. The errors are those of matches within the third.
const DISTANCES: [f64; 4] = [0.5, 1.0, 2.0, 4.0];

/// The recalls in percent, and the precision, above which a curve counts.
const RECALLS: std::ops::RangeInclusive<usize> = 11..=100;
const LEAST_PRECISION: f64 = 0.1;

/// NaN where the label does not say.
fn errors(label: &Object, found: &Object) -> [f64; 5] {
    let volume = |size: [f64; 3]| size.iter().product::<f64>();
    let shared = volume([0, 1, 2].map(|axis| label.size[axis].min(found.size[axis])));
    let period = if label.class_name() == "barrier" { PI } else { TAU };
    [
        gap(label, found),
        1.0 - shared / (volume(label.size) + volume(found.size) - shared),
        ((label.yaw - found.yaw + period / 2.0).rem_euclid(period) - period / 2.0).abs(),
        (label.velocity[0] - found.velocity[0]).hypot(label.velocity[1] - found.velocity[1]),
        label.attribute.map_or(f64::NAN, |own| f64::from(Some(own) != found.attribute)),
    ]
}

/// The mean of those that are known, up to each. It is 0 before the first, and 1 throughout if none is.
fn running_means(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let (mut sum, mut count) = (0.0, 0.0_f64);
    let next = |value: f64| {
        (sum, count) = if value.is_nan() { (sum, count) } else { (sum + value, count + 1.0) };
        sum / count.max(1.0)
    };
    let means: Vec<_> = values.map(next).collect();
    if count == 0.0 { vec![1.0; means.len()] } else { means }
}

/// `ranked` has each prediction's keyframe, from the most confident on.
fn within(distance: f64, labels: &[Vec<Object>], ranked: &[(usize, &Object)], count: usize) -> (f64, [f64; 5]) {
    let (mut free, mut matches, mut recalls, mut precisions) = (labels.to_vec(), Vec::new(), Vec::new(), Vec::new());
    for (&(keyframe, found), seen) in ranked.iter().zip(1..) {
        let gaps = free[keyframe].iter().map(|label| gap(label, found)).enumerate();
        if let Some((at, _)) = gaps.min_by(|a, b| a.1.total_cmp(&b.1)).filter(|nearest| nearest.1 < distance) {
            matches.push((found.score, errors(&free[keyframe].remove(at), found)));
        }
        recalls.push(matches.len() as f64 / count as f64);
        precisions.push(matches.len() as f64 / f64::from(seen));
    }
    if matches.is_empty() {
        return (0.0, [1.0; 5]);
    }
    let curve =
        |values: &[f64]| RECALLS.map(|at| interpolated(at as f64 * 0.01, &recalls, values, 0.0)).collect::<Vec<_>>();
    let above = curve(&precisions).iter().map(|own| (own - LEAST_PRECISION).max(0.0)).sum::<f64>();
    let mut confidences = curve(&ranked.iter().map(|own| own.1.score).collect::<Vec<_>>());
    confidences.retain(|&own| own > 0.0);
    let scores: Vec<_> = matches.iter().rev().map(|own| own.0).collect();
    let errors = std::array::from_fn(|at| {
        let mut means = running_means(matches.iter().map(|own| own.1[at]));
        means.reverse();
        let sum: f64 = confidences.iter().map(|&own| interpolated(own, &scores, &means, means[means.len() - 1])).sum();
        if confidences.is_empty() { 1.0 } else { sum / confidences.len() as f64 }
    });
    (above / RECALLS.count() as f64 / (1.0 - LEAST_PRECISION), errors)
}

/// For a class with `count` labels. Cones have no yaw, and neither they nor barriers a velocity or an attribute.
pub(super) fn of_class(drives: &[Vec<Both>], class: usize, count: usize) -> (f64, [Option<f64>; 5]) {
    let keyframes = drives.iter().flatten().map(|own| &own.1);
    let labels: Vec<Vec<_>> =
        keyframes.clone().map(|own| own[0].iter().filter(|own| own.class == class).copied().collect()).collect();
    let mut ranked: Vec<_> =
        keyframes.enumerate().flat_map(|(at, own)| own[1].iter().map(move |own| (at, own))).collect();
    ranked.retain(|own| own.1.class == class);
    ranked.sort_by(|a, b| a.1.score.total_cmp(&b.1.score));
    ranked.reverse();
    let all = DISTANCES.map(|distance| within(distance, &labels, &ranked, count));
    let kinds = match OBJECT_CLASSES[class] {
        "traffic_cone" => 2,
        "barrier" => 3,
        _ => 5,
    };
    (all.iter().map(|own| own.0).sum::<f64>() / 4.0, std::array::from_fn(|at| (at < kinds).then_some(all[2].1[at])))
}
