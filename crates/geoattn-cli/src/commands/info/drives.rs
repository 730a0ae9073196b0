//! What nuScenes' tables hold.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use geoattn_data::Drive;
use serde::Serialize;

use crate::numbers::{grouped, listed};
use crate::report::table;

#[derive(Serialize)]
pub struct Report {
    format: &'static str,
    drives: usize,
    keyframes: usize,
    cameras: BTreeSet<String>,
    /// The number of labelled boxes of each class.
    boxes: BTreeMap<&'static str, usize>,
}

pub fn describe(drives: &[Drive]) -> Report {
    let (keyframes, mut boxes) = (drives.iter().flat_map(|drive| &drive.keyframes), BTreeMap::new());
    keyframes
        .clone()
        .flat_map(|keyframe| &keyframe.objects)
        .for_each(|label| *boxes.entry(label.class_name()).or_default() += 1);
    let cameras = keyframes.clone().flat_map(|keyframe| &keyframe.frames).map(|frame| frame.name.clone()).collect();
    Report { format: "nuScenes tables", drives: drives.len(), keyframes: keyframes.count(), cameras, boxes }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![
            ("format", self.format.to_owned()),
            ("drives", grouped(self.drives)),
            ("keyframes", grouped(self.keyframes)),
            ("cameras", listed(&Vec::from_iter(self.cameras.iter().cloned()))),
        ];
        lines.extend(self.boxes.iter().map(|(&name, &count)| (name, grouped(count))));
        table(f, &lines)
    }
}
