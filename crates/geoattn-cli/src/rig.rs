//! What reports say about a rig.

use std::collections::BTreeSet;

use geoattn::Lens;
use geoattn_data::{Frame, Rig};

pub fn missing_images(rig: &Rig) -> Vec<String> {
    rig.frames.iter().filter(|frame| !frame.has_image()).map(|frame| frame.name.clone()).collect()
}

/// The distinct lenses of a rig's views, by name. A pinhole with distortion is called radial-tangential.
pub fn lenses(rig: &Rig) -> Vec<String> {
    let name = |frame: &Frame| match frame.lens {
        Lens::Pinhole if frame.distortion != [0.0; 8] => "radial-tangential".to_owned(),
        lens => lens.to_string(),
    };
    BTreeSet::from_iter(rig.frames.iter().map(name)).into_iter().collect()
}
