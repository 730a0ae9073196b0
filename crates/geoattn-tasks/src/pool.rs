//! The scores of a benchmark's folds, joined as if from one confusion matrix.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::benchmarks;
use crate::classes::Class;
use crate::error::{Result, in_file, unsuitable};
use crate::metrics::{Evaluation, Metrics};
use crate::numbers::means;
use crate::points::{Counts, Tally};
use crate::settings::read_text;

/// What is read of the JSON report of a training or an evaluation.
#[derive(Deserialize)]
struct Report {
    metrics: FoldScores,
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct FoldScores {
    benchmark: String,
    fold: usize,
    miou: f64,
    mean_accuracy: f64,
    accuracy: f64,
    left_out: u64,
    classes: Vec<ClassCounts>,
}

#[derive(Deserialize)]
struct ClassCounts {
    code: i64,
    count: u64,
    predicted: u64,
    correct: u64,
}

/// The scores of several folds together.
#[derive(Clone, Debug)]
pub struct Pooled {
    /// The scores of the sum of the folds' confusion matrices.
    pub evaluation: Evaluation,
    /// The plain means of the folds' own mIoU, mean accuracy and overall accuracy, which some papers report instead.
    pub means: [f64; 3],
}

fn read(path: &Path) -> Result<Report> {
    serde_json::from_str(&read_text(path, "a report")?).map_err(|cause| {
        in_file(path)(format!(
            "expected what `train --json` or `eval --json` prints for a fold of a benchmark: {cause}"
        ))
    })
}

/// Joins the counts in the JSON reports at `paths`, each of another fold of one benchmark, and scores the sum.
pub fn pool(paths: &[PathBuf]) -> Result<Pooled> {
    let reports = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
    let name = &reports.first().ok_or_else(|| unsuitable!("there are no reports to pool"))?.metrics.benchmark;
    let benchmark = benchmarks::named(name).ok_or_else(|| in_file(&paths[0])("it is of no known benchmark"))?;
    let classes = Vec::from_iter(benchmark.classes().map(|(code, name)| Class { code, name: name.into(), count: 0 }));
    let (mut tally, mut sources, mut warnings) = (Tally::new(&classes), vec![None; benchmark.folds.len()], Vec::new());
    for (path, Report { metrics, warnings: reported }) in paths.iter().zip(&reports) {
        let is_sound = |class: &ClassCounts| {
            class.correct <= class.count.min(class.predicted) && class.count.max(class.predicted) < 1 << 48
        };
        let fits = metrics.benchmark == *name
            && metrics.classes.iter().map(|class| class.code).eq(benchmark.codes())
            && metrics.classes.iter().all(is_sound);
        let source = sources.get_mut(metrics.fold.wrapping_sub(1)).filter(|_| fits);
        let source =
            source.ok_or_else(|| unsuitable!("{}: its scores are not those of a fold of {name}", path.display()))?;
        if let Some(other) = source.replace(path) {
            return Err(unsuitable!("{} and {} are both of fold {}", other.display(), path.display(), metrics.fold));
        }
        let counts =
            |class: &ClassCounts| Counts { labelled: class.count, predicted: class.predicted, both: class.correct };
        tally.add_counts(metrics.classes.iter().map(counts), metrics.left_out);
        warnings.extend(reported.iter().map(|warning| format!("{}: {warning}", path.display())));
    }
    let missing = benchmark.folds.iter().zip(sources).filter(|(_, source)| source.is_none());
    let missing = Vec::from_iter(missing.map(|(fold, _)| &fold.name[..])).join(", ");
    warnings.extend(
        (!missing.is_empty()).then(|| format!("no report is of {missing}, so the result is not the benchmark's")),
    );
    let metrics: Metrics = tally.metrics().ok_or_else(|| unsuitable!("the reports hold no scored point"))?;
    let main = |Report { metrics, .. }: &Report| [metrics.miou, metrics.mean_accuracy, metrics.accuracy];
    Ok(Pooled {
        evaluation: Evaluation { metrics: metrics.by_rules_of(benchmark, None), warnings },
        means: means(&Vec::from_iter(reports.iter().map(main))),
    })
}
