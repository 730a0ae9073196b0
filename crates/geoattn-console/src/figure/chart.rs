//! A pair of labelled axes, the marks between them, and legends.

use plotters::prelude::{ChartBuilder, Color as _, IntoDrawingArea, IntoFont, RGBColor};

use super::{Align, Axis, Canvas, Color, Frame, GREY, INK, Text};

/// The room for tick labels and the axis's name, to the left and below.
const LABELS: [i32; 2] = [122, 84];
const LINE_WIDTH: f64 = 4.0;

pub struct Chart<'a> {
    canvas: &'a mut Canvas,
    plot: Frame,
    axes: [Axis; 2],
}

impl<'a> Chart<'a> {
    /// Draws the axes, with their names, and a light grid. `frame` includes the labels.
    pub fn new(canvas: &'a mut Canvas, frame: Frame, x: (Axis, &str), y: (Axis, &str)) -> anyhow::Result<Self> {
        let (across, down) = {
            let ink = RGBColor(INK[0], INK[1], INK[2]);
            let area = (&mut *canvas).into_drawing_area();
            let area = area.shrink((frame.left as i32, frame.top as i32), (frame.width as i32, frame.height as i32));
            let mut builder = ChartBuilder::on(&area);
            let mut chart =
                builder.y_label_area_size(LABELS[0]).x_label_area_size(LABELS[1]).build_cartesian_2d(x.0, y.0)?;
            chart
                .configure_mesh()
                .x_desc(x.1)
                .y_desc(y.1)
                .label_style(("sans-serif", Text::BODY.size).into_font().color(&ink))
                .axis_style(ink.stroke_width(2))
                .bold_line_style(RGBColor(234, 235, 238).stroke_width(2))
                .set_all_tick_mark_size(7)
                .draw()?;
            chart.plotting_area().get_pixel_range()
        };
        let [left, top, width, height] =
            [across.start, down.start, across.end - across.start - 1, down.end - down.start - 1].map(f64::from);
        Ok(Self { canvas, plot: Frame { left, top, width, height }, axes: [x.0, y.0] })
    }

    fn fractions(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        [self.axes[0].fraction(x), self.axes[1].fraction(y)]
    }

    fn place(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        [self.plot.left + x * self.plot.width, self.plot.bottom() - y * self.plot.height]
    }

    fn holds(&self, [x, y]: [f64; 2]) -> bool {
        self.axes[0].holds(x) && self.axes[1].holds(y)
    }

    /// Draws a dot at each point that is inside the axes.
    pub fn dots(&mut self, points: impl IntoIterator<Item = [f64; 2]>, radius: f64, color: Color, opacity: f64) {
        for point in points {
            if self.holds(point) {
                self.canvas.dot(self.place(self.fractions(point)), radius, color, opacity);
            }
        }
    }

    /// Draws a line through the points. It is cut where it passes under the horizontal axis.
    pub fn line(&mut self, points: &[[f64; 2]], color: Color) {
        for pair in points.windows(2) {
            let mut ends = [pair[0], pair[1]].map(|end| self.fractions(end));
            ends.sort_by(|a, b| a[1].total_cmp(&b[1]));
            let [low, high] = ends;
            if high[1] >= 0.0 {
                let share = if low[1] < 0.0 { high[1] / (high[1] - low[1]) } else { 1.0 };
                let low = [high[0] + share * (low[0] - high[0]), low[1].max(0.0)];
                self.canvas.line([low, high].map(|end| self.place(end)), LINE_WIDTH, color);
            }
        }
    }
}

/// The mark beside a name in a legend.
#[derive(Clone, Copy)]
pub enum Key {
    Line(Color),
    Dot(Color),
}

/// A row of keys and names that starts at `[x, y]`.
pub fn legend(canvas: &mut Canvas, [mut x, y]: [f64; 2], entries: &[(Key, &str)]) {
    for &(key, name) in entries {
        match key {
            Key::Line(color) => canvas.line([[x + 2.0, y], [x + 32.0, y]], LINE_WIDTH, color),
            Key::Dot(color) => canvas.dot([x + 20.0, y], 7.0, color, 1.0),
        }
        x += 74.0 + canvas.text(name, [x + 44.0, y], Text::BODY);
    }
}

/// A scale of colours, with its name to the left.
pub fn color_bar(canvas: &mut Canvas, bar: Frame, axis: Axis, name: &str, heat: fn(f64) -> Color) {
    for step in 0..bar.width as u16 {
        let slice = Frame { left: bar.left + f64::from(step), width: 1.0, ..bar };
        canvas.polygon(slice.outline(), heat(f64::from(step) / bar.width), 1.0);
    }
    for tick in axis.ticks() {
        let x = (bar.left + axis.fraction(tick) * bar.width).round();
        canvas.line([[x, bar.bottom() + 1.0], [x, bar.bottom() + 7.0]], 2.0, GREY);
        canvas.text(&axis.label(tick), [x, bar.bottom() + 25.0], Text::BODY.aligned(Align::Centre));
    }
    canvas.text(name, [bar.left - 24.0, bar.top + bar.height / 2.0], Text::BODY.aligned(Align::End));
}
