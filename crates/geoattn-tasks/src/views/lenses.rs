//! The lenses of procedural rigs, and which lenses a run can work with.

use geoattn::Lens;

use super::example::Encoding;
use crate::error::{Result, unsuitable};
use crate::settings::{AnchorsBy, Settings};

/// The lenses of which each view of a procedural rig draws one. Without any, all are pinholes.
pub(super) fn procedural_lenses(settings: &Settings) -> Result<Vec<Lens>> {
    let parse = |name: &String| {
        name.parse().map_err(|_| unsuitable!("`lenses` has {name:?}; expected pinhole, fisheye or panorama"))
    };
    settings.lenses.iter().flatten().map(parse).collect()
}

/// Why a run with these settings cannot work with a lens, if it cannot, in words that follow "but".
pub(super) fn obstacle(settings: &Settings, lens: Lens) -> Result<Option<String>> {
    Ok(match (Encoding::of(settings)?, lens) {
        (_, Lens::Pinhole) | (Encoding::Plucker | Encoding::Rope6d | Encoding::Gta, _) => None,
        (Encoding::Prope | Encoding::Rayrope, _) => Some(format!("{} takes only pinholes", settings.encoding)),
        (Encoding::Urope | Encoding::UropeLearned, _) => {
            (settings.anchors_by == AnchorsBy::Channel).then(|| "anchors by channel take only pinholes".to_owned())
        }
    })
}
