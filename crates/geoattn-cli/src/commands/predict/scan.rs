//! A class for each point of one cloud.

use geoattn_data::{Selection, Split, find_scans, labelled_name, names_output};
use geoattn_models::Run;
use geoattn_tasks::tiles::{Labeller, Surroundings};
use glam::DVec3;

use super::arguments::Arguments;
use super::outcome::{Outcome, counts};
use super::picture;
use crate::input::bad_input;
use crate::numbers::spread;

/// The most points that are drawn. More could not be told apart in the picture.
const DRAWN: usize = 1_500_000;

pub fn predict(run: &Run, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let Arguments { input, out, .. } = arguments;
    // A mistyped folder of tiles should not be reported as a bad name for one cloud's output.
    input.metadata().map_err(|cause| bad_input!("{}: {cause}", input.display()))?;
    let names_folder = out.to_string_lossy().ends_with(std::path::is_separator) || (out.is_dir() && !names_output(out));
    let name = input.file_name().filter(|_| names_folder);
    let out = &name.map_or(out.clone(), |name| out.join(labelled_name(name.as_ref())));
    if arguments.overwrite {
        return Err(bad_input!("--overwrite is for a folder of tiles; the output of one cloud is replaced without it"));
    }
    let labeller = Labeller { run, options: arguments.options() };
    labeller.check(input, out)?;
    let cloud = labeller.read(input, Selection::default())?;
    // Labels beside a sweep, and the arrays of a Pointcept folder, belong to the input.
    let mut inputs = Vec::from_iter(find_scans(input, Split::All)?.into_iter().flat_map(|scan| scan.labels));
    inputs.extend(input.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).chain([input.clone()]));
    arguments.prepare([out], inputs)?;
    let rows: Vec<_> = spread(cloud.positions.nrows(), if arguments.draw.is_some() { DRAWN } else { 0 }).collect();
    let points: Vec<_> =
        rows.iter().map(|&row| DVec3::from([0, 1, 2].map(|axis| cloud.positions[(row, axis)]))).collect();

    let labelled = labeller.label(cloud, Surroundings::default(), &input.display().to_string())?;
    let files = vec![(out.clone(), labeller.copy(input, out, &labelled.codes, &labelled.confidence)?)];
    let (kept, set_aside) = (labelled.kept, labelled.set_aside.len());
    let mut outcome = Outcome { files, kept, set_aside, warnings: labelled.warnings, ..Outcome::default() };
    outcome.count(labelled.codes.iter().copied());
    if let Some(path) = &arguments.draw {
        let page = picture::Page::new(arguments.title(), run, counts(run, &outcome));
        let drawn = rows.into_iter().zip(points).filter(|(row, _)| labelled.set_aside.binary_search(row).is_err());
        let (codes, points): (Vec<_>, _) = drawn.map(|(row, point)| (labelled.codes[row], point)).unzip();
        outcome.files.push((path.clone(), page.scan(points, codes.into_iter())?));
    }
    Ok(outcome)
}
