//! What reports say about a rig.

use geoattn_data::Rig;

pub fn missing_images(rig: &Rig) -> Vec<String> {
    rig.frames.iter().filter(|frame| !frame.has_image()).map(|frame| frame.name.clone()).collect()
}
