//! A class for each point of one cloud.

use geoattn_data::{Split, check_classes, find_scans, read_cloud, with_classes};
use geoattn_models::Run;

use super::{Arguments, Outcome, counts, picture};
use crate::numbers::spread;

/// More could not be told apart in the picture.
const DRAWN: usize = 1_500_000;

pub fn predict(run: &Run, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let Arguments { input, out, .. } = arguments;
    check_classes(input, out, run.classes().iter().map(|class| class.code))?;
    let cloud = read_cloud(input)?;
    // Labels beside a sweep, and the arrays of a Pointcept folder, belong to the input.
    let mut inputs = Vec::from_iter(find_scans(input, Split::All)?.into_iter().flat_map(|scan| scan.labels));
    inputs.extend(input.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).chain([input.clone()]));
    arguments.prepare([out], inputs)?;
    let rows: Vec<_> = spread(cloud.positions.nrows(), if arguments.draw.is_some() { DRAWN } else { 0 }).collect();
    let points: Vec<_> = rows.iter().map(|&row| [0, 1, 2].map(|axis| cloud.positions[(row, axis)])).collect();

    let labelled = run.segment(cloud, &input.display().to_string(), &arguments.reading.get())?;
    let files = vec![(out.clone(), with_classes(input, out, &labelled.codes)?)];
    let mut outcome = Outcome { files, kept: labelled.kept, warnings: labelled.warnings, ..Outcome::default() };
    outcome.count(labelled.codes.iter().copied());
    if let Some(path) = &arguments.draw {
        let page = picture::Page::new(arguments.title(), run, counts(run, &outcome));
        outcome.files.push((path.clone(), page.scan(points, rows.iter().map(|&row| labelled.codes[row]))?));
    }
    Ok(outcome)
}
