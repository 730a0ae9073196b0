//! Panels (e) to (g): the mask, its error and the attention, each against the distance from the query.

use geoattn::statistics::quantiles;

use super::content::{MaskSamples, Picture};
use crate::figure::{Axis, BLUE, Canvas, Chart, Color, Frame, INK, Key, ORANGE, PURPLE, RED, Text, legend};
use crate::numbers::spread;

const GAP: f64 = 56.0;
const COLORS: [Color; 3] = [BLUE, ORANGE, PURPLE];
const EXACT: Color = [186, 190, 198];
/// Steps of distance across a chart, and the dots drawn from each: near the query all points, and far away a sample.
const BINS: usize = 40;
const DOTS_A_BIN: usize = 24;

pub fn draw(canvas: &mut Canvas, frame: Frame, picture: &Picture, distances: &[f64]) -> anyhow::Result<()> {
    // The last tick's label reaches past its axis.
    let width = ((frame.width - 2.0 * GAP - 24.0) / 3.0).floor();
    let panel = |column: u8| Frame { left: frame.left + f64::from(column) * (width + GAP), width, ..frame };
    let label =
        picture.unit.map_or("distance from the query".into(), |unit| format!("distance from the query ({unit})"));
    let [nearest, farthest] = quantiles(distances.iter().copied().filter(|&distance| distance > 0.0), [0.0, 0.999]);

    let reach = picture.mask.reach.unwrap_or(f64::INFINITY);
    let near = Axis::linear(0.0, if farthest > 0.0 { reach.min(1.02 * farthest) } else { reach });
    let bins = bins(distances, near);
    let shown = sample(&bins, DOTS_A_BIN);
    // On a curve, more dots would merge into a band.
    let mut beads = sample(&bins, if picture.mask.profile.is_none() { DOTS_A_BIN } else { 1 });
    beads.push(picture.query);
    mask(canvas, panel(0), (near, &label), &picture.mask, &beads, distances)?;
    mask_error(canvas, panel(1), (near, &label), &picture.mask, &shown, distances)?;
    attention(
        canvas,
        panel(2),
        (Axis::log(0.9 * nearest.max(farthest * 1e-4), 1.1 * farthest), &label),
        picture,
        distances,
    )
}

/// The points in each step of `axis`.
fn bins(distances: &[f64], axis: Axis) -> Vec<Vec<usize>> {
    let mut bins = vec![vec![]; BINS];
    for (point, &distance) in distances.iter().enumerate().filter(|(_, distance)| axis.holds(**distance)) {
        bins[((axis.fraction(distance) * BINS as f64) as usize).min(BINS - 1)].push(point);
    }
    bins
}

fn sample(bins: &[Vec<usize>], each: usize) -> Vec<usize> {
    bins.iter().flat_map(|bin| spread(bin.len(), each).map(|member| bin[member])).collect()
}

/// Draws a panel's title and legend, and returns what is left for the chart.
fn heading(canvas: &mut Canvas, panel: Frame, title: &str, keys: &[(Key, &str)]) -> Frame {
    canvas.text(title, [panel.left, panel.top], Text::TITLE);
    legend(canvas, [panel.left + 44.0, panel.top + 44.0], keys);
    Frame { top: panel.top + 84.0, height: panel.height - 84.0, ..panel }
}

fn mask(
    canvas: &mut Canvas,
    panel: Frame,
    x: (Axis, &str),
    mask: &MaskSamples,
    shown: &[usize],
    distances: &[f64],
) -> anyhow::Result<()> {
    const STEPS: u8 = 200;
    let exact = if mask.profile.is_none() { Key::Dot(EXACT) } else { Key::Line(INK) };
    let applied = format!("applied by the {} engine", mask.engine);
    let frame = heading(canvas, panel, "(e) Mask", &[(exact, "exact"), (Key::Dot(RED), &applied)]);
    let values = shown.iter().map(|&point| mask.exact[point]).chain([0.0]);
    let [low, high] = quantiles(values, [0.0, 1.0]);
    let margin = 0.04 * (high - low);
    let mut chart = Chart::new(canvas, frame, x, (Axis::linear(low - margin, high + margin), "mask value"))?;
    if mask.profile.is_none() {
        chart.dots(shown.iter().map(|&point| [distances[point], mask.exact[point]]), 6.0, EXACT, 1.0);
    }
    let radius = if mask.profile.is_none() { 2.5 } else { 7.0 };
    chart.dots(shown.iter().map(|&point| [distances[point], mask.applied[point]]), radius, RED, 1.0);
    let curve = (0..=STEPS).map(|step| x.0.at(f64::from(step) / f64::from(STEPS)));
    if let Some(profile) = &mask.profile {
        let curve = curve.map(|distance| Ok([distance, profile.value(0, &[distance, 0.0, 0.0])?]));
        chart.line(&curve.collect::<geoattn::Result<Vec<_>>>()?, INK);
    }
    Ok(())
}

fn mask_error(
    canvas: &mut Canvas,
    panel: Frame,
    x: (Axis, &str),
    mask: &MaskSamples,
    shown: &[usize],
    distances: &[f64],
) -> anyhow::Result<()> {
    /// Where smaller errors are drawn. It is below float32's rounding of the mask's peak.
    const FLOOR: f64 = 1e-9;
    let keys = [(Key::Line(INK), "tolerance"), (Key::Dot(RED), "one point")];
    let frame = heading(canvas, panel, "(f) Error of the applied mask", &keys);
    let errors = shown.iter().map(|&point| [distances[point], (mask.applied[point] - mask.exact[point]).abs()]);
    let [worst] = quantiles(errors.clone().map(|[_, error]| error), [1.0]);
    let y = Axis::log(FLOOR / 2.0, 4.0 * worst.max(mask.tol));
    let mut chart = Chart::new(canvas, frame, x, (y, "|applied − exact|"))?;
    chart.dots(errors.map(|[distance, error]| [distance, error.max(FLOOR)]), 3.5, RED, 0.6);
    chart.line(&[[x.0.at(0.0), mask.tol], [x.0.at(1.0), mask.tol]], INK);
    Ok(())
}

fn attention(
    canvas: &mut Canvas,
    panel: Frame,
    x: (Axis, &str),
    picture: &Picture,
    distances: &[f64],
) -> anyhow::Result<()> {
    let keys = [0, 1, 2].map(|method| (Key::Line(COLORS[method]), picture.methods[method]));
    let frame = heading(canvas, panel, "(g) Attention: points and their mean", &keys);
    let y = Axis::log(0.01, 2.0 * picture.peak());
    let mut chart = Chart::new(canvas, frame, x, (y, picture.weight_label()))?;
    let bins = bins(distances, x.0);
    let shown = sample(&bins, DOTS_A_BIN);
    let (radius, opacity) = if shown.len() < 100 { (5.0, 0.6) } else { (2.5, 0.25) };
    for (row, color) in picture.rows.iter().zip(COLORS) {
        chart.dots(shown.iter().map(|&point| [distances[point], picture.relative(row[point])]), radius, color, opacity);
    }
    for (row, color) in picture.rows.iter().zip(COLORS) {
        let mean = |bin: &Vec<usize>| {
            let sums = bin.iter().fold([0.0; 2], |[distance, weight], &point| {
                [distance + distances[point], weight + picture.relative(row[point])]
            });
            sums.map(|sum| sum / bin.len() as f64)
        };
        chart.line(&bins.iter().filter(|bin| !bin.is_empty()).map(mean).collect::<Vec<_>>(), color);
    }
    Ok(())
}
