//! `loss.png`: the training loss and the validation scores against the step.

use std::path::Path;

use geoattn::statistics::quantiles;
use geoattn_tasks::{Error, History, Task};

use crate::figure::{Axis, BLUE, Canvas, Chart, Frame, GREEN, Key, MARGIN, ORANGE, PURPLE, Text, WIDTH, legend};
use crate::numbers::{grouped, spread};

/// The most dots, and the corners of the line through their means.
const DOTS: usize = 2000;
const CORNERS: usize = 50;

const PANEL: Frame = Frame { left: MARGIN, top: 206.0, width: WIDTH / 2.0 - 2.0 * MARGIN, height: 600.0 };

/// Refuses a file at `path` that is read-only, or is not the picture of a run in the same folder. Its size tells.
pub fn check_replaceable(path: &Path) -> anyhow::Result<()> {
    let Ok(metadata) = path.metadata() else { return Ok(()) };
    let size = || {
        let mut decoder = png::Decoder::new(std::io::BufReader::new(std::fs::File::open(path).ok()?));
        Some(decoder.read_header_info().ok()?.size())
    };
    // Whether that is a sound config is for the training to say.
    let is_in_run = path.with_file_name("config.toml").exists();
    let refusal = |words: &str| Err(Error::Unsuitable(format!("{} {words}", path.display())).into());
    if !(is_in_run && metadata.is_file() && size() == Some((WIDTH as u32, (PANEL.bottom() + MARGIN) as u32))) {
        return refusal("is not a run's, and would be replaced; move it, or choose another --out");
    }
    if metadata.permissions().readonly() {
        return refusal("is read-only; choose another --out");
    }
    Ok(())
}

pub fn draw(name: &str, task: Task, history: &History) -> anyhow::Result<Vec<u8>> {
    let (mut canvas, done) = (Canvas::new(WIDTH, PANEL.bottom() + MARGIN), history.losses.len());
    canvas.header(name, &[task.to_string(), format!("step {} of {}", grouped(done), grouped(history.steps))], MARGIN);
    let steps = (Axis::linear(0.0, 1.03 * history.steps as f64), "step");
    let losses: Vec<_> = history.losses.iter().zip(1..).map(|(&loss, step)| [f64::from(step), loss.into()]).collect();

    canvas.text("(a) Training loss", [MARGIN, 122.0], Text::TITLE);
    legend(&mut canvas, [MARGIN, 172.0], &[(Key::Dot(BLUE), "each batch"), (Key::Line(BLUE), "mean")]);
    let [low, high] = quantiles(losses.iter().map(|point| point[1]).filter(|&loss| loss > 0.0), [0.002, 1.0]);
    let mut chart = Chart::new(&mut canvas, PANEL, steps, (Axis::log(low / 1.1, high * 1.1), "loss"))?;
    chart.dots(spread(done, DOTS).map(|step| losses[step]), 3.0, BLUE, 0.25);
    let mean =
        |run: &[[f64; 2]]| [0, 1].map(|axis| run.iter().map(|point| point[axis]).sum::<f64>() / run.len() as f64);
    chart.line(&losses.chunks(history.steps.div_ceil(CORNERS)).map(mean).collect::<Vec<_>>(), BLUE);

    // Only scores in the first one's unit can share its axis.
    let (left, scores) = (WIDTH / 2.0 + MARGIN, task.scores());
    let series: Vec<_> =
        scores.iter().take_while(|score| score.unit == scores[0].unit).zip([ORANGE, PURPLE, GREEN]).collect();
    canvas.text("(b) Validation", [left, 122.0], Text::TITLE);
    legend(
        &mut canvas,
        [left, 172.0],
        &series.iter().map(|&(score, color)| (Key::Line(color), score.title)).collect::<Vec<_>>(),
    );
    let [lowest, highest] = quantiles(
        history.scores.iter().flat_map(|(_, values)| &values[..series.len()]).map(|&value| value.into()),
        [0.0, 1.0],
    );
    let margin = 0.1 * (highest - lowest) + 0.5;
    let axis = (Axis::linear((lowest - margin).max(0.0), highest + margin), scores[0].unit);
    let mut chart = Chart::new(&mut canvas, Frame { left, ..PANEL }, steps, axis)?;
    for (at, (_, color)) in series.into_iter().enumerate() {
        let points: Vec<_> = history.scores.iter().map(|(step, values)| [*step as f64, values[at].into()]).collect();
        chart.line(&points, color);
        chart.dots(points, 7.0, color, 1.0);
    }
    Ok(canvas.png()?)
}
