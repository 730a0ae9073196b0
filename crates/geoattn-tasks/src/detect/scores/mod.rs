//! The scores of nuScenes' detection and tracking benchmarks, in their 2019 configurations.

mod matching;
mod precision;
mod tracks;

use geoattn_data::{Drive, Keyframe, OBJECT_CLASSES, Object};
use rayon::prelude::*;

use super::objects::counts;
use crate::metrics::{DetectMetrics, ObjectScore};
use crate::numbers::mean;
use matching::Compared;

/// Scores what was `found` in each keyframe of each drive. `None` if the drives have no labels that count.
///
/// Where `found` ends early, nothing was found in the rest.
pub fn score_detections(drives: &[Drive], found: &[Vec<Vec<Object>>]) -> Option<DetectMetrics> {
    let compared = |drive: usize, (at, keyframe): (usize, &Keyframe)| {
        let found = found.get(drive).and_then(|keyframes| keyframes.get(at)).map_or(&[][..], Vec::as_slice);
        let counted = |all: &[Object]| all.iter().filter(|object| counts(object, keyframe)).copied().collect();
        Compared { time: keyframe.time, labels: counted(&keyframe.objects), found: counted(found) }
    };
    let of_drive = |(at, drive): (usize, &Drive)| {
        drive.keyframes.iter().enumerate().map(|keyframe| compared(at, keyframe)).collect()
    };
    let all: Vec<Vec<Compared>> = drives.iter().enumerate().map(of_drive).collect();
    let tracked: Vec<_> = all.iter().map(|drive| tracks::completed(drive)).collect();
    let of_class = |class: usize| {
        let count =
            all.iter().flatten().flat_map(|keyframe| &keyframe.labels).filter(|label| label.class == class).count();
        let (ap, errors) = precision::of_class(&all, class, count);
        let amota = tracks::amota(&tracked, class).map(|share| 100.0 * share);
        (ObjectScore { name: OBJECT_CLASSES[class], count, ap: 100.0 * ap, amota }, errors)
    };
    let (classes, errors): (Vec<_>, Vec<_>) = (0..OBJECT_CLASSES.len()).into_par_iter().map(of_class).unzip();
    let errors: [f64; 5] = std::array::from_fn(|kind| mean(errors.iter().filter_map(|of_class| of_class[kind])));
    let map = mean(classes.iter().map(|class| class.ap));
    let amota = mean(classes.iter().filter_map(|class| class.amota)).max(0.0);
    let nds = map / 2.0 + 10.0 * errors.iter().map(|error| (1.0 - error).max(0.0)).sum::<f64>();
    let scored = all.iter().map(Vec::len).sum();
    classes.iter().any(|class| class.count > 0).then_some(DetectMetrics { map, nds, amota, errors, scored, classes })
}
