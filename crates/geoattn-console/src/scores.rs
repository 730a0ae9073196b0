//! A model's scores, for people.

use std::fmt;

use geoattn_tasks::{Class, ClassMetrics, DetectMetrics, Metrics, Score, StereoMetrics, Task};

use crate::names::shortened;
use crate::numbers::{counted, grouped};
use crate::report::table;

/// A class's code and name. A shape's class goes by its name alone.
pub fn name(task: Task, class: &Class) -> String {
    shortened(
        if task == Task::Classify { class.name.clone() } else { format!("{} {}", class.code, class.name) }.trim_end(),
    )
}

/// A score's value with its unit, unless that is percent.
pub fn shown(score: Score, value: f64) -> String {
    format!("{value:.*} {}", score.decimals, score.unit.replace('%', "")).trim_end().to_owned()
}

type Lines = Vec<(&'static str, String)>;

pub fn write(f: &mut fmt::Formatter, task: Task, metrics: &Metrics) -> fmt::Result {
    let mut lines: Lines = task
        .scores()
        .into_iter()
        .zip(metrics.main())
        .map(|(score, value)| (score.title, shown(score, value)))
        .collect();
    match metrics {
        Metrics::Classes(scores) => return classes(f, task, scores, lines),
        Metrics::Detect(scores) => return objects(f, scores, lines),
        Metrics::Views(scores) => {
            lines.extend(scores.lpips.map(|lpips| ("LPIPS", format!("{lpips:.3}"))).into_iter().chain([
                ("PSNR of the nearest view", format!("{:.2} dB", scores.nearest_psnr)),
                ("PSNR of the context's mean", format!("{:.2} dB", scores.mean_psnr)),
                ("scored", counted(scores.scored, "image")),
            ]))
        }
        Metrics::Stereo(scores) => return depths(f, scores, lines),
    }
    table(f, &lines)
}

fn depths(f: &mut fmt::Formatter, metrics: &StereoMetrics, mut lines: Lines) -> fmt::Result {
    lines.extend([
        ("Sq Rel", format!("{:.4} m", metrics.sq_rel)),
        ("RMSE log", format!("{:.4}", metrics.rmse_log)),
        ("off by over 2 px", format!("{:.1}%", metrics.bad2)),
        ("scored", counted(metrics.scored, "pair")),
    ]);
    table(f, &lines)?;
    if !metrics.subsets.is_empty() {
        writeln!(f, "\ndata set  Abs Rel   Sq Rel     RMSE  RMSE log  pairs")?;
    }
    metrics.subsets.iter().try_for_each(|(name, StereoMetrics { abs_rel, sq_rel, rmse, rmse_log, scored, .. })| {
        writeln!(f, "{name:8}  {abs_rel:7.4}  {sq_rel:7.4}  {rmse:7.4}  {rmse_log:8.4}  {scored:5}")
    })
}

fn objects(f: &mut fmt::Formatter, metrics: &DetectMetrics, mut lines: Lines) -> fmt::Result {
    let [place, size, yaw, velocity, attribute] = metrics.errors;
    lines.extend([
        ("errors", format!("place {place:.2} m, size {size:.2}, yaw {yaw:.2} rad, velocity {velocity:.2} m/s, attribute {attribute:.2}")),
        ("scored", counted(metrics.scored, "keyframe")),
    ]);
    table(f, &lines)?;
    writeln!(f, "\n{:20}     AP  AMOTA      boxes", "class")?;
    metrics.classes.iter().try_for_each(|class| {
        writeln!(f, "{:20}  {:>5.1}  {:>5}  {:>9}", class.name, class.ap, or_dash(class.amota), grouped(class.count))
    })
}

fn or_dash(score: Option<f64>) -> String {
    score.map_or("-".into(), |score| format!("{score:.1}"))
}

fn classes(f: &mut fmt::Formatter, task: Task, metrics: &ClassMetrics, mut lines: Lines) -> fmt::Result {
    lines.push(("scored", counted(metrics.scored as usize, task.profile().target)));
    if metrics.left_out > 0 {
        let cause = if task == Task::Segment { "of other classes, or withheld" } else { "of other classes" };
        lines.push(("left out", format!("{} {cause}", counted(metrics.left_out as usize, task.profile().target))));
    }
    table(f, &lines)?;
    let names: Vec<_> = metrics.classes.iter().map(|score| name(task, &score.class)).collect();
    let width = names.iter().map(|name| name.chars().count()).fold(5, usize::max);
    writeln!(f, "\n{:width$}    IoU  accuracy  {:>11}", "class", format!("{}s", task.profile().target))?;
    for (name, score) in names.iter().zip(&metrics.classes) {
        let [iou, accuracy] = [score.iou, score.accuracy].map(or_dash);
        writeln!(f, "{name:width$}  {iou:>5}  {accuracy:>8}  {:>11}", grouped(score.class.count as usize))?;
    }
    Ok(())
}
