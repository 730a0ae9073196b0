//! A label image for each frame.

use std::path::PathBuf;

use geoattn_data::{FrameFiles, Split, find_frames, label_image};
use geoattn_models::Run;

use super::arguments::{Arguments, has_extension};
use super::outcome::{Outcome, counts};
use super::picture;
use crate::input::bad_input;
use crate::numbers::spread;

/// The most frames in the picture.
const DRAWN: usize = 4;

pub fn predict(run: &Run, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let (all, out) =
        (find_frames(&arguments.input, Split::All, run.calibration(&arguments.reading.get()))?, &arguments.out);
    let paths: Vec<PathBuf> = match (has_extension(out, "png"), all.len()) {
        (true, 1) => vec![out.clone()],
        (true, count) => {
            return Err(bad_input!("--out {}: there are {count} frames; expected a folder", out.display()));
        }
        (false, _) => all.iter().map(|files| out.join(format!("{}.png", files.name))).collect(),
    };
    let inputs =
        all.iter().flat_map(|FrameFiles { color, depth, labels, .. }| [color, depth].into_iter().chain(labels));
    all[0].read()?;
    run.check_depth_unit(&all)?;
    arguments.prepare(&paths, inputs)?;

    let (mut outcome, mut shown) = (Outcome::default(), Vec::new());
    for (at, (files, path)) in all.iter().zip(paths).enumerate() {
        let frame = files.read()?;
        let labelled = run.label_frame(&frame)?;
        outcome.files.push((path, label_image(labelled.codes.view())));
        outcome.count(labelled.codes.iter().map(|&code| code.into()));
        outcome
            .warnings
            .extend(labelled.warnings.iter().map(|warning| format!("{}: {warning}", files.depth.display())));
        if spread(all.len(), DRAWN).any(|drawn| drawn == at) {
            shown.push((frame, labelled.codes));
        }
    }
    if let Some(path) = &arguments.draw {
        let page = picture::Page::new(arguments.title(), run, counts(run, &outcome));
        outcome.files.push((path.clone(), page.frames(&shown)?));
    }
    Ok(outcome)
}
