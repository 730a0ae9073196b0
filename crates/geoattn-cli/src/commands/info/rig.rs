//! What a rig holds.

use std::collections::BTreeSet;
use std::fmt;

use geoattn_data::{Convention, Rig, RigReading};
use ndarray::Array2;
use serde::Serialize;

use super::cloud::Ranges;
use crate::numbers::listed;
use crate::report::table;
use crate::rig::{lenses, missing_images};

#[derive(Serialize)]
pub struct Report {
    format: String,
    views: usize,
    missing_images: Vec<String>,
    /// The distinct widths and heights, where the file or the images give them.
    sizes: BTreeSet<[usize; 2]>,
    #[serde(flatten)]
    convention: Convention,
    lenses: Vec<String>,
    distorted: bool,
    scene_points: usize,
    centres: Ranges,
    /// What was passed over, and what the models would refuse.
    warnings: Vec<String>,
}

pub fn describe(rig: &Rig) -> geoattn::Result<Report> {
    let rig = &mut rig.clone();
    let found = match rig.examine(&RigReading::default()) {
        Ok(found) => [found.faults, found.doubts].concat(),
        Err(unreadable) => vec![unreadable.to_string()],
    };
    let centres = rig.frames.iter().map(|frame| Ok(frame.camera(frame.size.unwrap_or([1; 2]))?.centre()));
    Ok(Report {
        format: rig.format.to_string(),
        views: rig.frames.len(),
        missing_images: missing_images(rig),
        sizes: rig.frames.iter().filter_map(|frame| frame.size).collect(),
        convention: Convention::of(&rig.frames[0]),
        lenses: lenses(rig),
        distorted: rig.frames.iter().any(|frame| frame.distortion != [0.0; 8]),
        scene_points: rig.points.nrows(),
        centres: Ranges::of(&Array2::from(centres.collect::<geoattn::Result<Vec<_>>>()?)),
        warnings: [rig.warnings.clone(), found].concat(),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> = self.sizes.iter().map(|[width, height]| format!("{width} × {height}")).collect();
        let mut lines = vec![("format", self.format.clone()), ("views", self.views.to_string())];
        if !self.missing_images.is_empty() {
            lines.push(("no image", format!("{}: {}", self.missing_images.len(), listed(&self.missing_images))));
        }
        lines.extend([
            ("size", if sizes.is_empty() { "not given".to_owned() } else { listed(&sizes) }),
            ("poses", self.convention.to_string()),
            ("lens", self.lenses.join(", ")),
            ("scene points", self.scene_points.to_string()),
        ]);
        lines.extend(
            ["centres, x", "centres, y", "centres, z"].into_iter().zip((0..3).map(|axis| self.centres.column(axis))),
        );
        lines.extend(self.warnings.iter().map(|warning| ("warning", warning.clone())));
        table(f, &lines)
    }
}
