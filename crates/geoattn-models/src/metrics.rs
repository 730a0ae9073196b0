//! The scores of all tasks, and the counting of predicted classes.

use serde::Serialize;

use crate::{Class, DetectMetrics, StereoMetrics, ViewMetrics};

/// A run's scores, of the kind that its task has.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Metrics {
    /// Of `segment`, `classify` and `rgbd`.
    Classes(ClassMetrics),
    /// Of `views`.
    Views(ViewMetrics),
    /// Of `stereo`.
    Stereo(StereoMetrics),
    /// Of `detect`.
    Detect(DetectMetrics),
}

impl Metrics {
    /// The values of [`Task::scores`](crate::Task::scores).
    pub fn main(&self) -> Vec<f64> {
        match self {
            Self::Classes(own) => vec![own.miou, own.mean_accuracy, own.accuracy],
            Self::Views(own) => vec![own.psnr, own.ssim],
            Self::Stereo(own) => vec![own.epe, own.abs_rel, own.rmse],
            Self::Detect(own) => vec![own.map, own.nds, own.amota],
        }
    }
}

/// The scores of a task with classes, in percent.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClassMetrics {
    /// The mean intersection over union, over the classes that the data holds or that were predicted.
    pub miou: f64,
    /// The mean accuracy, over the classes that the data holds.
    pub mean_accuracy: f64,
    /// The share of all that is right.
    pub accuracy: f64,
    /// The points, pixels or shapes that were scored.
    pub scored: u64,
    /// Those that were left out, as their class is not one of the run's.
    pub left_out: u64,
    /// Each of the run's classes.
    pub classes: Vec<ClassScore>,
}

/// One class's scores, in percent.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClassScore {
    /// Its count is that in the scored data.
    #[serde(flatten)]
    pub class: Class,
    /// Intersection over union. None if the class is neither in the data nor predicted.
    pub iou: Option<f64>,
    /// The share of the class's members that were found. None if the data has none.
    pub accuracy: Option<f64>,
}

/// For each class, how often it was true, predicted, and both.
pub(crate) struct Tally {
    counts: Vec<[u64; 3]>,
    left_out: u64,
}

impl Tally {
    pub fn new(classes: &[Class]) -> Self {
        Self { counts: vec![[0; 3]; classes.len()], left_out: 0 }
    }

    pub fn add(&mut self, truth: Option<u16>, guess: u16) {
        let Some(truth) = truth else { return self.left_out += 1 };
        self.counts[usize::from(truth)][0] += 1;
        self.counts[usize::from(guess)][1] += 1;
        self.counts[usize::from(truth)][2] += u64::from(truth == guess);
    }

    /// None if nothing was scored.
    pub fn metrics(&self, classes: &[Class]) -> Option<Metrics> {
        let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole as f64;
        let score = |(class, &[count, predicted, both]): (&Class, &[u64; 3])| ClassScore {
            class: Class { count, ..class.clone() },
            iou: (count + predicted > 0).then(|| percent(both, count + predicted - both)),
            accuracy: (count > 0).then(|| percent(both, count)),
        };
        let classes: Vec<_> = classes.iter().zip(&self.counts).map(score).collect();
        let mean = |of: fn(&ClassScore) -> Option<f64>| {
            classes.iter().filter_map(of).sum::<f64>() / classes.iter().filter_map(of).count() as f64
        };
        let [scored, right] = [0, 2].map(|at| self.counts.iter().map(|counts| counts[at]).sum());
        let (miou, mean_accuracy, accuracy) = (mean(|one| one.iou), mean(|one| one.accuracy), percent(right, scored));
        let all = ClassMetrics { miou, mean_accuracy, accuracy, scored, left_out: self.left_out, classes };
        (scored > 0).then_some(Metrics::Classes(all))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_that_is_predicted_but_absent_counts_in_the_miou() {
        let classes = [2, 5, 6, 9].map(|code| Class { code, name: String::new(), count: 1 });
        let mut tally = Tally::new(&classes);
        assert!(tally.metrics(&classes).is_none());
        for (truth, guess) in [(Some(0), 0), (Some(0), 0), (Some(0), 1), (Some(0), 2), (Some(1), 1), (None, 0)] {
            tally.add(truth, guess);
        }
        let Some(Metrics::Classes(found)) = tally.metrics(&classes) else { panic!("no scores") };
        assert_eq!([found.miou, found.mean_accuracy, found.accuracy], [100.0 / 3.0, 75.0, 60.0]);
        assert_eq!((found.scored, found.left_out), (5, 1));
        assert_eq!((found.classes[2].iou, found.classes[2].accuracy, found.classes[3].iou), (Some(0.0), None, None));
    }
}
