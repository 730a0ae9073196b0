//! A class's average precision, and the errors of its matches.

use std::f64::consts::{PI, TAU};

use geoattn_data::{OBJECT_CLASSES, Object};
use glam::{DVec2, DVec3};

use super::matching::{Compared, gap, interpolated};

/// The distances within which a prediction matches a label, in metres. The errors are those of matches within the
/// third.
const DISTANCES: [f64; 4] = [0.5, 1.0, 2.0, 4.0];

/// The recalls in percent, and the precision, above which a curve counts.
const RECALLS: std::ops::RangeInclusive<usize> = 11..=100;
const LEAST_PRECISION: f64 = 0.1;

/// A match's errors of place, size, yaw, velocity and attribute. One is NaN where the label does not say.
fn errors(label: &Object, found: &Object) -> [f64; 5] {
    let (label_size, found_size) = (DVec3::from(label.size), DVec3::from(found.size));
    let shared = label_size.min(found_size).element_product();
    let period = if label.class_name() == "barrier" { PI } else { TAU };
    [
        gap(label, found),
        1.0 - shared / (label_size.element_product() + found_size.element_product() - shared),
        ((label.yaw - found.yaw + period / 2.0).rem_euclid(period) - period / 2.0).abs(),
        DVec2::from(label.velocity).distance(found.velocity.into()),
        label.attribute.map_or(f64::NAN, |attribute| f64::from(Some(attribute) != found.attribute)),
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

/// The average precision and the mean errors of matches within `distance`. `ranked` has each prediction with its
/// keyframe, from the most confident on.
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
    let above = curve(&precisions).iter().map(|precision| (precision - LEAST_PRECISION).max(0.0)).sum::<f64>();
    let mut confidences = curve(&ranked.iter().map(|(_, found)| found.score).collect::<Vec<_>>());
    confidences.retain(|&score| score > 0.0);
    let scores: Vec<_> = matches.iter().rev().map(|&(score, _)| score).collect();
    let errors = std::array::from_fn(|at| {
        let mut means = running_means(matches.iter().map(|(_, errors)| errors[at]));
        means.reverse();
        let sum: f64 =
            confidences.iter().map(|&score| interpolated(score, &scores, &means, means[means.len() - 1])).sum();
        if confidences.is_empty() { 1.0 } else { sum / confidences.len() as f64 }
    });
    (above / RECALLS.count() as f64 / (1.0 - LEAST_PRECISION), errors)
}

/// The average precision and the errors of a class with `count` labels. Cones have no yaw, and neither they nor
/// barriers a velocity or an attribute.
pub(super) fn of_class(drives: &[Vec<Compared>], class: usize, count: usize) -> (f64, [Option<f64>; 5]) {
    let keyframes = drives.iter().flatten();
    let is_of_class = |object: &&Object| object.class == class;
    let labels =
        Vec::from_iter(keyframes.clone().map(|keyframe| keyframe.labels.iter().filter(is_of_class).copied().collect()));
    let mut ranked = Vec::new();
    for (at, keyframe) in keyframes.enumerate() {
        ranked.extend(keyframe.found.iter().filter(is_of_class).map(|found| (at, found)));
    }
    ranked.sort_by(|a, b| a.1.score.total_cmp(&b.1.score));
    ranked.reverse();
    let all = DISTANCES.map(|distance| within(distance, &labels, &ranked, count));
    let kinds = match OBJECT_CLASSES[class] {
        "traffic_cone" => 2,
        "barrier" => 3,
        _ => 5,
    };
    (all.iter().map(|(ap, _)| ap).sum::<f64>() / 4.0, std::array::from_fn(|at| (at < kinds).then_some(all[2].1[at])))
}
