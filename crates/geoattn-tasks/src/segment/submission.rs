//! A benchmark's submission, for all scans of a split.

use std::path::Path;

use geoattn_data::{Part, WholeFolder};

use super::labelling::{ScreenedCloud, summed_up};
use crate::error::{Result, unsuitable};
use crate::points::Model;
use crate::settings::Reading;

/// What a submission holds.
#[derive(Clone, Debug, Default)]
pub struct Submitted {
    pub scans: usize,
    pub points: usize,
    pub warnings: Vec<String>,
}

/// Labels a `part` of the data set at `root`, and writes the new folder `out` as the run's benchmark takes it.
///
/// `progress` is told how many of the scans are done, and how many there are.
pub fn submit(
    model: Model,
    root: &Path,
    part: Part,
    out: &Path,
    reading: &Reading,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<Submitted> {
    let (benchmark, classes) = (model.config.benchmark(), &model.config.found.classes);
    let (benchmark, rules) =
        benchmark.and_then(|benchmark| Some((benchmark, benchmark.submission.as_ref()?))).ok_or_else(|| {
            unsuitable!(
                "the run has no submission; train with --benchmark nuscenes, semantickitti, scannet or scannet200"
            )
        })?;
    let written = rules.codes.clone().unwrap_or_else(|| classes.iter().map(|class| class.code as u16).collect());
    let plan = rules.format.plan(root, part)?;
    let (folder, scans) = (WholeFolder::new(out)?, plan.scans.len());
    let (mut points, mut odd) = (0, Vec::new());
    for (done, (input, output)) in plan.scans.iter().enumerate() {
        progress(done, scans);
        let cloud = reading.clouds().cloud(input)?;
        // A server takes a class for every row, so those that the network does not see get the first.
        let (rows, mut by_row) = (cloud.kept_rows(), vec![0; cloud.file_rows()]);
        let screened = ScreenedCloud::new(model, cloud, None, &input.display().to_string(), reading)?;
        for (row, verdict) in rows.into_iter().zip(screened.classes(model, |_| true)?) {
            by_row[row] = usize::from(verdict.unwrap_or_default().class);
        }
        points += by_row.len();
        folder.put(output, &rules.format.file(by_row.into_iter().map(|class| written[class])))?;
        odd.extend((!screened.warnings.is_empty()).then_some(screened.warnings));
    }
    plan.notes.iter().try_for_each(|(name, bytes)| folder.put(name, bytes))?;
    folder.finish()?;
    let expected = if part == Part::Test { Some(rules.tested) } else { benchmark.scored };
    let warnings = benchmark.size_warning(scans, expected, "scan").into_iter().chain(summed_up(odd));
    Ok(Submitted { scans, points, warnings: warnings.collect() })
}
