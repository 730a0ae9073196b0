//! Counts predicted classes against the true ones.

use crate::classes::Class;
use crate::metrics::{ClassMetrics, ClassScore, Metrics};
use crate::numbers::mean;

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub labelled: u64,
    pub predicted: u64,
    pub both: u64,
}

/// How often each class was the label, the prediction, and both.
pub(crate) struct Tally<'a> {
    classes: &'a [Class],
    counts: Vec<Counts>,
    left_out: u64,
}

impl<'a> Tally<'a> {
    pub fn new(classes: &'a [Class]) -> Self {
        Self { classes, counts: vec![Counts::default(); classes.len()], left_out: 0 }
    }

    pub fn add(&mut self, truth: Option<u16>, guess: u16) {
        let Some(truth) = truth else { return self.left_out += 1 };
        self.counts[usize::from(truth)].labelled += 1;
        self.counts[usize::from(guess)].predicted += 1;
        self.counts[usize::from(truth)].both += u64::from(truth == guess);
    }

    /// Adds the `counts` of each class in other data, and the number that was `left_out` of it.
    pub fn add_counts(&mut self, counts: impl Iterator<Item = Counts>, left_out: u64) {
        for (sum, more) in self.counts.iter_mut().zip(counts) {
            sum.labelled += more.labelled;
            sum.predicted += more.predicted;
            sum.both += more.both;
        }
        self.left_out = self.left_out.saturating_add(left_out);
    }

    /// The scores so far. `None` if nothing was scored.
    pub fn metrics(&self) -> Option<Metrics> {
        let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole as f64;
        let score = |(class, &Counts { labelled, predicted, both }): (&Class, &Counts)| ClassScore {
            class: Class { count: labelled, ..class.clone() },
            iou: (labelled + predicted > 0).then(|| percent(both, labelled + predicted - both)),
            accuracy: (labelled > 0).then(|| percent(both, labelled)),
            predicted,
            correct: both,
        };
        let classes: Vec<_> = self.classes.iter().zip(&self.counts).map(score).collect();
        let scored = self.counts.iter().map(|counts| counts.labelled).sum();
        (scored > 0).then_some(Metrics::Classes(ClassMetrics {
            miou: mean(classes.iter().filter_map(|score| score.iou)),
            mean_accuracy: mean(classes.iter().filter_map(|score| score.accuracy)),
            accuracy: percent(self.counts.iter().map(|counts| counts.both).sum(), scored),
            scored,
            left_out: self.left_out,
            classes,
            benchmark: None,
            fold: None,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_that_is_predicted_but_absent_counts_in_the_miou() {
        let classes = [2, 5, 6, 9].map(|code| Class { code, name: String::new(), count: 1 });
        let mut tally = Tally::new(&classes);
        assert!(tally.metrics().is_none());
        for (truth, guess) in [(Some(0), 0), (Some(0), 0), (Some(0), 1), (Some(0), 2), (Some(1), 1), (None, 0)] {
            tally.add(truth, guess);
        }
        let Some(Metrics::Classes(found)) = tally.metrics() else { panic!("no scores") };
        assert_eq!([found.miou, found.mean_accuracy, found.accuracy], [100.0 / 3.0, 75.0, 60.0]);
        assert_eq!((found.scored, found.left_out), (5, 1));
        assert_eq!((found.classes[2].iou, found.classes[2].accuracy, found.classes[3].iou), (Some(0.0), None, None));
    }
}
