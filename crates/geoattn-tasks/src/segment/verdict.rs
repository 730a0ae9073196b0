//! A point's class, from the probabilities of all.

use super::asprs::{OTHER, VEGETATION, las_target};
use crate::config::Config;

/// The highest confidence of a prediction. 1 is left for the classes that points keep.
const SUREST: f32 = 0.999;

/// A point's class among a run's, and the probability that it is right.
#[derive(Clone, Copy, Default)]
pub(super) struct Verdict {
    pub class: u16,
    pub confidence: f32,
}

/// How a run chooses among its classes.
pub(super) struct Verdicts {
    /// The classes that are heights of vegetation. They compete with the others as one, so that doubt about a plant's height
    /// does not make it a building.
    vegetation: Vec<usize>,
    /// The class of all other things, and the least probability at which it is given.
    other: Option<(usize, f32)>,
}

impl Verdicts {
    pub fn of(config: &Config) -> Self {
        let other =
            config.targets()(OTHER).map(usize::from).zip(config.settings.other_threshold.map(|least| least as f32));
        let vegetation =
            VEGETATION.into_iter().filter_map(|code| las_target(config, code)).filter(|_| config.is_airborne());
        Self { vegetation: vegetation.map(usize::from).collect(), other }
    }

    /// The verdict on a point with these `probabilities`.
    pub fn on(&self, probabilities: &[f32]) -> Verdict {
        let likelier = |best: usize, at: usize| if probabilities[at] > probabilities[best] { at } else { best };
        let is_allowed =
            |&at: &usize| self.other.is_none_or(|(other, least)| at != other || probabilities[at] >= least);
        let mut class = (0..probabilities.len()).filter(is_allowed).reduce(likelier).expect("two classes or more");
        if self.vegetation.iter().map(|&at| probabilities[at]).sum::<f32>() > probabilities[class] {
            class = self.vegetation.iter().copied().fold(self.vegetation[0], likelier);
        }
        Verdict { class: class as u16, confidence: probabilities[class].min(SUREST) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_heights_of_vegetation_count_together() {
        let verdicts = Verdicts { vegetation: vec![1, 2], other: None };
        let found = [[0.4, 0.25, 0.35], [0.6, 0.3, 0.1]].map(|row| verdicts.on(&row));
        assert_eq!(found.map(|verdict| (verdict.class, verdict.confidence)), [(2, 0.35), (0, 0.6)]);
    }

    #[test]
    fn the_class_of_other_things_needs_its_threshold() {
        let verdicts = Verdicts { vegetation: Vec::new(), other: Some((0, 0.7)) };
        assert_eq!([[0.6, 0.1, 0.3], [0.8, 0.1, 0.1]].map(|row| verdicts.on(&row).class), [2, 0]);
    }
}
