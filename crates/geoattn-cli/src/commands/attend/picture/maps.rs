//! Panels (a) to (d): the input and three heat maps, with a row of close-ups where the mask is small against the cloud.

use geoattn::statistics::quantiles;
use glam::DVec3;
use rayon::prelude::*;

use super::content::{MARGIN, Picture, WIDTH};
use crate::commands::attend::geometry::spacing;
use crate::figure::{Align, Axis, Canvas, Color, Frame, INK, Splats, Text, WHITE, Window, color_bar, round_down};

const GAP: f64 = 24.0;
const PANEL_WIDTH: f64 = (WIDTH - 2.0 * MARGIN - 3.0 * GAP) / 4.0;
/// The range of a panel's width over its height, which follows the cloud's shape.
const ASPECTS: [f64; 2] = [1.15, 1.9];
const CLOSE_UP_ASPECT: f64 = 1.25;
/// The heights of the titles above the panels, of the scale bar under each row, and of the key under all.
const TITLES: f64 = 34.0;
const SCALE_BAR: f64 = 48.0;
const KEY: f64 = 40.0;
const STAR: Color = [40, 220, 90];
/// Weights below this share of the uniform one are all grey.
const FAINTEST: f64 = 0.05;
const FAINT: Color = [214, 217, 223];

pub struct Maps<'a> {
    picture: &'a Picture<'a>,
    /// The rows of panels: the whole cloud, then perhaps the close-up.
    rows: Vec<Row>,
}

struct Row {
    window: Window,
    splats: Splats,
    height: f64,
}

impl Row {
    /// Leaves out the points that are more than `depth` before or behind the query.
    fn new(projected: &[DVec3], window: Window, depth: f64) -> Self {
        let shown = |point: DVec3| window.holds(point) && point[2].abs() <= depth;
        let spacing = spacing(projected.iter().copied().filter(|&point| shown(point)).collect());
        let height = (PANEL_WIDTH * (window.reach[1] / window.reach[0])).round();
        // Discs of this size just close up an evenly sampled surface.
        let radius = 0.85 * spacing.unwrap_or(f64::INFINITY);
        Self { window, splats: Splats::new(projected, shown, window, radius, [PANEL_WIDTH, height]), height }
    }
}

impl<'a> Maps<'a> {
    /// Lays the maps out. `projected` and `distances` are from the query.
    pub fn new(picture: &'a Picture, projected: &[DVec3], distances: &[f64]) -> Self {
        let whole = Window::around(projected, ASPECTS, picture.mask.reach.unwrap_or(1.0));
        // A mask narrower than the spacing would leave the query alone in its close-up.
        let [context] = quantiles(distances.iter().copied(), [(300.0 / distances.len() as f64).min(1.0)]);
        let reach = picture.mask.reach.map(|reach| reach.max(context)).filter(|reach| 5.0 * reach < whole.reach[0]);
        let close_up = |reach: f64| {
            let reach = (3.0 * reach).min(whole.reach[0] / 3.0);
            Row::new(projected, Window { centre: [0.0; 2], reach: [reach, reach / CLOSE_UP_ASPECT] }, 2.0 * reach)
        };
        let (whole, close_up) = rayon::join(|| Row::new(projected, whole, f64::INFINITY), || reach.map(close_up));
        Self { picture, rows: std::iter::once(whole).chain(close_up).collect() }
    }

    pub fn height(&self) -> f64 {
        self.row_top(self.rows.len()) + KEY
    }

    fn row_top(&self, row: usize) -> f64 {
        TITLES + self.rows[..row].iter().map(|panels| panels.height + SCALE_BAR).sum::<f64>()
    }

    pub fn draw(&self, canvas: &mut Canvas, top: f64) {
        let picture = self.picture;
        let frame = |column: usize, row: usize| Frame {
            left: MARGIN + column as f64 * (PANEL_WIDTH + GAP),
            top: top + self.row_top(row),
            width: PANEL_WIDTH,
            height: self.rows[row].height,
        };
        canvas.text("(a) Input", [MARGIN, top], Text::TITLE);
        self.column(canvas, |row| frame(0, row), self.input_colors(), 17.0);
        for (row, panels) in self.rows.iter().enumerate() {
            self.scale_bar(canvas, frame(0, row), &panels.window, ["overview", "close-up"][row]);
        }
        let last = frame(2, self.rows.len() - 1);
        let key = last.bottom() + SCALE_BAR + 14.0;
        canvas.star([MARGIN + 15.0, key], 15.0, STAR);
        let name = if picture.colors.is_some() { "query" } else { "query; lighter points are higher" };
        canvas.text(name, [MARGIN + 42.0, key], Text::BODY);

        // One range serves all three maps, so that they can be compared.
        let axis = Axis::log(FAINTEST, picture.peak());
        for (method, (row, letter)) in picture.rows.iter().zip(['b', 'c', 'd']).enumerate() {
            let frame = |row| frame(method + 1, row);
            canvas.text(&format!("({letter}) {}", picture.methods[method]), [frame(0).left, top], Text::TITLE);
            let color = |point: usize| heat(axis.fraction(picture.relative(row[point])));
            self.column(canvas, frame, (0..row.len()).into_par_iter().map(color).collect(), 11.0);
        }
        let bar = Frame { left: last.left - 60.0, top: last.bottom() + 24.0, width: 900.0, height: 20.0 };
        color_bar(canvas, bar, axis, &format!("attention {}", picture.weight_label()), heat);
    }

    /// Draws the cloud in one colouring, in every row.
    fn column(&self, canvas: &mut Canvas, frame: impl Fn(usize) -> Frame, mut colors: Vec<Color>, star: f64) {
        if let Some(normals) = &self.picture.normals {
            colors.par_iter_mut().zip(normals).for_each(|(color, &normal)| {
                let light = daylight(self.picture.view.project(normal));
                *color = color.map(|channel| (f64::from(channel) * light) as u8);
            });
        }
        for (row, Row { window, splats, .. }) in self.rows.iter().enumerate() {
            let frame = frame(row);
            let place = |point| {
                let [across, down] = window.fractions(point).map(|fraction| fraction.clamp(0.0, 1.0));
                [frame.left + across * frame.width, frame.top + down * frame.height]
            };
            splats.paint(canvas, frame, &colors);
            if let Some(close_up) = self.rows.get(row + 1) {
                // The close-up's outline stands in for the star, which would cover it.
                let [x, y] = close_up.window.reach.map(|reach| reach.max(window.reach[0] / 60.0));
                let outline = [[-x, -y], [x, -y], [x, y], [-x, y], [-x, -y]].map(place);
                canvas.line(outline, 5.0, WHITE);
                canvas.line(outline, 2.0, INK);
            } else {
                canvas.star(place([0.0; 2]), star, STAR);
            }
            if row > 0 {
                canvas.line(frame.outline(), 2.0, INK);
            }
        }
    }

    fn input_colors(&self) -> Vec<Color> {
        if let Some(colors) = &self.picture.colors {
            // Dimmed a little, so that white surfaces stand out from the page.
            let shade = |value: f64| (value.clamp(0.0, 1.0) * 245.0) as u8;
            return colors.outer_iter().map(|color| [0, 1, 2].map(|channel| shade(color[channel]))).collect();
        }
        let heights = self.picture.points.iter().map(|point| point[2]);
        let [low, high] = quantiles(heights.clone(), [0.01, 0.99]);
        let fraction = |height: f64| if high > low { ((height - low) / (high - low)).clamp(0.0, 1.0) } else { 0.5 };
        heights.map(|height| colorous::VIRIDIS.eval_continuous(0.2 + 0.77 * fraction(height)).into_array()).collect()
    }

    fn scale_bar(&self, canvas: &mut Canvas, panel: Frame, window: &Window, name: &str) {
        let length = round_down(0.55 * window.reach[0]);
        let (end, y) = (panel.left + panel.width * length / (2.0 * window.reach[0]), panel.bottom() + SCALE_BAR / 2.0);
        canvas.line([[panel.left, y - 8.0], [panel.left, y + 4.0], [end, y + 4.0], [end, y - 8.0]], 3.0, INK);
        let unit = self.picture.unit.unwrap_or(if length == 1.0 { "unit" } else { "units" });
        canvas.text(&format!("{} {unit}", Axis::number(length)), [end + 14.0, y], Text::BODY);
        if self.rows.len() > 1 {
            canvas.text(name, [panel.right(), y], Text::NOTE.aligned(Align::End));
        }
    }
}

/// The brightness of a surface with this normal, in view coordinates, under a light above the viewer's left shoulder.
/// Files disagree on which way normals point, so both sides are lit.
fn daylight(normal: DVec3) -> f64 {
    let facing = normal.dot(DVec3::new(-0.35, 0.75, 0.56)).abs() / normal.length();
    0.85 + 0.15 * facing.min(1.0)
}

/// Magma, from light to dark, so that ink means attention. It fades in from grey, which keeps the rest of the cloud
/// visible on a white page.
fn heat(fraction: f64) -> Color {
    let fraction = fraction.clamp(0.0, 1.0);
    let color = colorous::MAGMA.eval_continuous(0.97 - 0.85 * fraction).into_array();
    let share = (fraction / 0.12).min(1.0);
    [0, 1, 2].map(|channel| (f64::from(FAINT[channel]) * (1.0 - share) + f64::from(color[channel]) * share) as u8)
}
