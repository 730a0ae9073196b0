//! The settings of `segment`, and how the training data changes those that the user has not chosen.

use crate::config::Config;
use crate::settings::{Optimiser, Settings};

/// The number of training points up to which a run takes the fewest steps. Beyond it they grow with its square root.
const FEW_POINTS: f64 = 300_000.0;

/// The most that the steps grow.
const MOST_GROWTH: f64 = 25.0;

/// The sides of a voxel and of a crop of an airborne scan with 30 points a square metre, in metres.
pub(super) const AIRBORNE_VOXEL: f64 = 0.75;
pub(super) const AIRBORNE_CROP: f64 = 15.0;

pub(super) fn defaults() -> Settings {
    let (widths, blocks) = (vec![32, 64, 96, 128], vec![1, 1, 2, 2]);
    Settings { steps: 1200, batch: 2, balance: 0.25, widths, blocks, ..Settings::common() }
}

/// Fits the settings that the user has not chosen to the kind of scans, and to their number of training `points`.
pub(super) fn adapt(config: &mut Config, points: u64) {
    let mut adapted = config.settings.clone();
    if config.is_airborne() {
        (adapted.widths, adapted.blocks) = (vec![32, 48, 64, 96], vec![1, 1, 1, 1]);
        (adapted.batch, adapted.optimiser, adapted.learning_rate) = (4, Optimiser::Muon, 6e-3);
    }
    if adapted.from.is_some() {
        (adapted.steps, adapted.learning_rate) = (400, 2e-3);
    }
    if !config.data.is_empty() {
        let growth = (points as f64 / FEW_POINTS).sqrt().clamp(1.0, MOST_GROWTH);
        adapted.steps = (adapted.steps as f64 * growth / 100.0).round() as usize * 100;
    }
    let (settings, is_free) = (&mut config.settings, |name: &str| !config.given.contains(name));
    macro_rules! take {
        ($($name:ident),*) => {$(
            if is_free(stringify!($name)) {
                settings.$name = adapted.$name;
            }
        )*};
    }
    take!(steps, batch, optimiser, learning_rate);
    // The two must be equally long, so they change together.
    if is_free("widths") {
        take!(widths, blocks);
    }
}
