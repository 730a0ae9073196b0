//! Applies the network to a whole scan.

use rayon::prelude::*;

use super::scan::Scan;
use super::verdict::{Verdict, Verdicts};
use super::{airborne, crop};
use crate::error::Result;
use crate::points::{Model, probabilities};

/// The class of each point that is `wanted`, by tiles that overlap. Other points may get any.
pub(super) fn predict(model: Model, scan: &Scan, wanted: impl Fn(usize) -> bool + Sync) -> Result<Vec<Verdict>> {
    if model.config.is_airborne() {
        return airborne::predict(model, scan, wanted);
    }
    let verdicts = Verdicts::of(model.config);
    let one = |tiles: &Vec<crop::Tile>| -> Result<Vec<(u32, Verdict)>> {
        let (points, samples): (Vec<_>, _) = tiles.iter().map(|tile| tile.sample(scan)).unzip();
        let (found, mut classes) = (probabilities(model, samples, 1)?, Vec::new());
        for ((tile, points), found) in tiles.iter().zip(points).zip(found) {
            let core = points.into_iter().zip(found.outer_iter()).filter(|&(point, _)| tile.owns(scan, point));
            classes.extend(core.map(|(point, row)| (point, verdicts.on(row.as_slice().expect("rows end to end")))));
        }
        Ok(classes)
    };
    let mut classes = vec![Verdict::default(); scan.positions.len()];
    // A thread that waits inside one batch may start another, so their number at a time is bounded here.
    for group in crop::batches(scan, wanted).chunks(8 * rayon::current_num_threads()) {
        let found = group.par_iter().map(one).collect::<Result<Vec<_>>>()?;
        found.into_iter().flatten().for_each(|(point, class)| classes[point as usize] = class);
    }
    Ok(classes)
}
