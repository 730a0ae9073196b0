//! A model's scores, for people.

use std::fmt;

use geoattn_models::{Class, Metrics, Task};

use crate::numbers::{counted, grouped};
use crate::report::table;

/// What has a class in a task.
pub fn noun(task: Task) -> &'static str {
    match task {
        Task::Classify => "shape",
        Task::Rgbd => "pixel",
        _ => "point",
    }
}

/// A shape's class goes by its name alone.
pub fn name(task: Task, class: &Class) -> String {
    if task == Task::Classify { class.name.escape_debug().to_string() } else { class.to_string() }
}

pub fn write(f: &mut fmt::Formatter, task: Task, metrics: &Metrics) -> fmt::Result {
    let mut lines = vec![
        ("mIoU", format!("{:.1}", metrics.miou)),
        ("mean accuracy", format!("{:.1}", metrics.mean_accuracy)),
        ("overall accuracy", format!("{:.1}", metrics.accuracy)),
        ("scored", counted(metrics.scored as usize, noun(task))),
    ];
    if metrics.left_out > 0 {
        lines.push(("left out", format!("{} of other classes", counted(metrics.left_out as usize, noun(task)))));
    }
    table(f, &lines)?;
    let names: Vec<_> = metrics.classes.iter().map(|score| name(task, &score.class)).collect();
    let width = names.iter().map(|name| name.chars().count()).fold(5, usize::max);
    writeln!(f, "\n{:width$}    IoU  accuracy  {:>11}", "class", format!("{}s", noun(task)))?;
    for (name, score) in names.iter().zip(&metrics.classes) {
        let [iou, accuracy] = [score.iou, score.accuracy].map(|own| own.map_or("-".into(), |own| format!("{own:.1}")));
        writeln!(f, "{name:width$}  {iou:>5}  {accuracy:>8}  {:>11}", grouped(score.class.count as usize))?;
    }
    Ok(())
}
