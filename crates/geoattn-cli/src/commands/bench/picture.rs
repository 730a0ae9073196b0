//! `bench.png`: time and memory against length, on log-log axes.

use geoattn::statistics::quantiles;

use super::report::{QUANTITIES, Report};
use crate::figure::{
    Axis, BLUE, Canvas, Chart, Color, Frame, GREEN, GREY, Key, MARGIN, ORANGE, PURPLE, Text, WIDTH, legend,
};

const NOTE_HEIGHT: f64 = 36.0;
const COLORS: [Color; 5] = [ORANGE, GREEN, PURPLE, BLUE, GREY];

pub fn draw(report: &Report) -> anyhow::Result<Vec<u8>> {
    let notes = report.notes();
    let panel = Frame { left: MARGIN, top: 206.0, width: WIDTH / 2.0 - 2.0 * MARGIN, height: 620.0 };
    let mut canvas = Canvas::new(WIDTH, panel.bottom() + NOTE_HEIGHT * (notes.len() as f64 + 1.0) + 8.0);
    canvas.header("Synthetic room", &report.setting(), MARGIN);
    let keys: Vec<_> =
        report.series.iter().zip(COLORS).map(|(series, color)| (Key::Line(color), series.name)).collect();
    legend(&mut canvas, [MARGIN, 112.0], &keys);

    let [fewest, most] = quantiles(report.lengths.iter().map(|&points| points as f64), [0.0, 1.0]);
    for (quantity, (letter, left)) in QUANTITIES.iter().zip([('a', MARGIN), ('b', WIDTH / 2.0 + MARGIN)]) {
        canvas.text(&format!("({letter}) {}", quantity.title), [left, panel.top - 38.0], Text::TITLE);
        let values = report.series.iter().flat_map(|series| &series.runs).map(quantity.of);
        let [low, high] = quantiles(values.filter(|&value| value > 0.0), [0.0, 1.0]);
        let x = (Axis::log(fewest / 1.25, most * 1.25), "points");
        let y = (Axis::decades(low / 1.1, high * 1.1), quantity.unit);
        let mut chart = Chart::new(&mut canvas, Frame { left, ..panel }, x, y)?;
        for (series, color) in report.series.iter().zip(COLORS) {
            let points: Vec<_> = series.runs.iter().map(|run| [run.points as f64, (quantity.of)(run)]).collect();
            chart.line(&points, color);
            chart.dots(points, 7.0, color, 1.0);
        }
    }
    for (note, line) in notes.iter().zip(1..) {
        canvas.text(note, [MARGIN, panel.bottom() + 4.0 + NOTE_HEIGHT * f64::from(line)], Text::NOTE);
    }
    Ok(canvas.png()?)
}
