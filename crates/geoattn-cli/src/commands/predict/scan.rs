//! A class for each point of one cloud.

use geoattn_data::{Split, find_scans};
use geoattn_models::Run;
use glam::DVec3;

use super::{Arguments, Outcome, counts, picture};
use crate::numbers::spread;

/// The most points that are drawn. More could not be told apart in the picture.
const DRAWN: usize = 1_500_000;

pub fn predict(run: &Run, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let Arguments { input, out, .. } = arguments;
    let reading = arguments.reading.get();
    let reader = reading.clouds();
    reader.check_classes(input, out, run.classes().iter().map(|class| class.code))?;
    let cloud = reader.cloud(input)?;
    // Labels beside a sweep, and the arrays of a Pointcept folder, belong to the input.
    let mut inputs = Vec::from_iter(find_scans(input, Split::All)?.into_iter().flat_map(|scan| scan.labels));
    inputs.extend(input.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).chain([input.clone()]));
    arguments.prepare([out], inputs)?;
    let rows: Vec<_> = spread(cloud.positions.nrows(), if arguments.draw.is_some() { DRAWN } else { 0 }).collect();
    let points: Vec<_> =
        rows.iter().map(|&row| DVec3::from([0, 1, 2].map(|axis| cloud.positions[(row, axis)]))).collect();

    let labelled = run.segment(cloud, &input.display().to_string(), &reading)?;
    let files = vec![(out.clone(), reader.with_classes(input, out, &labelled.codes)?)];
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
