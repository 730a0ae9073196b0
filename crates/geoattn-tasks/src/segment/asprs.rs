//! The classes of LAS, as the ASPRS defines them.

use crate::config::Config;

/// The code of all things that have no other.
pub(super) const OTHER: i64 = 1;
pub(super) const GROUND: i64 = 2;
/// The codes of low, medium and high vegetation.
pub(super) const VEGETATION: [i64; 3] = [3, 4, 5];
pub(super) const BUILDING: i64 = 6;
pub(super) const LOW_NOISE: i64 = 7;
pub(super) const HIGH_NOISE: i64 = 18;

/// The ASPRS code of points that were left unlabelled because another flight line covers them.
pub(super) const OVERLAP: i64 = 12;

/// The ASPRS names of the first LAS classes.
pub(super) const LAS_CLASSES: [&str; 19] = [
    "never classified",
    "unclassified",
    "ground",
    "low vegetation",
    "medium vegetation",
    "high vegetation",
    "building",
    "low noise",
    "",
    "water",
    "rail",
    "road",
    "",
    "wire guard",
    "wire",
    "tower",
    "wire connector",
    "bridge",
    "high noise",
];

/// The place of an ASPRS `code` among a run's classes, if it has learned that from LAS files. Only then has it the code's name.
pub(super) fn las_target(config: &Config, code: i64) -> Option<u16> {
    let name = LAS_CLASSES[code as usize];
    config.found.classes.iter().position(|class| class.code == code && class.name == name).map(|at| at as u16)
}
