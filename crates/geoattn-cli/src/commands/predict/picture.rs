//! Predicted classes as colours, with a legend.

use geoattn_data::{DepthFrame, Shape};
use geoattn_models::{Guess, Run, Task};
use glam::{DVec3, Vec3};
use ndarray::Array2;

use super::depth_scale::DepthScale;
use super::outcome::Count;
use crate::commands::attend::{middle, spacing};
use crate::figure::{Align, Canvas, Color, Frame, GAP, GREY, LINE, MARGIN, Splats, Text, View, WIDTH, Window};
use crate::numbers::{counted, percent, spread};

/// The most classes in the legend, which are the commonest.
const NAMED: usize = 24;

/// The colours that surveyors expect: brown ground, green plants and red buildings.
const USUAL: [(&str, Color); 5] = [
    ("ground", [200, 170, 124]),
    ("low vegetation", [214, 226, 84]),
    ("medium vegetation", [112, 196, 92]),
    ("high vegetation", [32, 122, 78]),
    ("building", [204, 84, 62]),
];

pub struct Page<'a> {
    title: String,
    run: &'a Run,
    counts: Vec<Count>,
}

impl<'a> Page<'a> {
    pub fn new(title: String, run: &'a Run, counts: Vec<Count>) -> Self {
        Self { title, run, counts }
    }

    /// A class's colour. It depends on the run alone, so all of a run's pictures agree. Kept classes are grey.
    fn color(&self, code: i64) -> Color {
        let Some(at) = self.run.classes().iter().position(|class| class.code == code) else { return GREY };
        let usual = USUAL.iter().find(|(name, _)| *name == self.run.classes()[at].name).map(|&(_, color)| color);
        let listed = colorous::TABLEAU10.get(at).copied();
        usual.unwrap_or(
            listed.unwrap_or_else(|| colorous::SINEBOW.eval_continuous((at as f64 * 0.382).fract())).into_array(),
        )
    }

    /// A canvas with a header and a legend, and the frame of this `height` that is left under them.
    fn start(&self, height: f64) -> (Canvas, Frame) {
        let total: usize = self.counts.iter().map(|class| class.count).sum();
        let mut named: Vec<_> = self.counts.iter().filter(|_| self.run.task() != Task::Classify).collect();
        named.sort_by_key(|class| std::cmp::Reverse(class.count));
        named.truncate(NAMED);
        named.sort_by_key(|class| class.code);
        let (mut keys, mut next) = (Vec::new(), [MARGIN, 112.0 + LINE]);
        for class in named {
            let share = class.count as f64 / total as f64;
            let text = format!(
                "{}: {}",
                Text::BODY.fit(&class.title, 420.0),
                if share < 0.005 { "<1%".into() } else { percent(share) }
            );
            let width = 36.0 + Text::BODY.width(&text);
            let place = if next[0] + width > WIDTH - MARGIN { [MARGIN, next[1] + LINE] } else { next };
            next = [place[0] + width + 40.0, place[1]];
            keys.push((place, text, self.color(class.code)));
        }
        let top = if keys.is_empty() { 100.0 } else { next[1] + LINE };
        let mut canvas = Canvas::new(WIDTH, top + height + MARGIN);
        let noun = self.run.task().profile().target;
        let subject = if keys.is_empty() { "predicted classes, and their probabilities" } else { "predicted classes" };
        canvas.header(&self.title, &[subject.into(), counted(total, noun)], MARGIN);
        if !keys.is_empty() {
            canvas.text(&format!("Each class by its code, with its share of the {noun}s"), [MARGIN, 112.0], Text::NOTE);
        }
        for ([x, y], text, color) in keys {
            canvas.dot([x + 12.0, y], 12.0, color, 1.0);
            canvas.text(&text, [x + 34.0, y], Text::BODY);
        }
        (canvas, Frame { left: MARGIN, top, width: WIDTH - 2.0 * MARGIN, height })
    }

    pub fn scan(&self, points: Vec<DVec3>, codes: impl Iterator<Item = i64>) -> anyhow::Result<Vec<u8>> {
        let middle = middle(&points);
        let view = View::new(-55.0, 42.0);
        let projected: Vec<_> = points.iter().map(|point| view.project(point - middle)).collect();
        let window = Window::around(&projected, [1.3, 2.4], 1.0);
        let (mut canvas, frame) = self.start(((WIDTH - 2.0 * MARGIN) * window.reach[1] / window.reach[0]).round());
        let splats = Splats::new(
            &projected,
            |_| true,
            window,
            0.7 * spacing(points).unwrap_or(1.0),
            [frame.width, frame.height],
        );
        splats.paint(&mut canvas, frame, &codes.map(|code| self.color(code)).collect::<Vec<_>>());
        Ok(canvas.png()?)
    }

    /// Draws some shapes from all over the list.
    pub fn shapes(&self, shapes: &[Shape], guesses: &[Guess]) -> anyhow::Result<Vec<u8>> {
        const ACROSS: usize = 6;
        let (side, view) = ((WIDTH - 2.0 * MARGIN) / ACROSS as f64, View::new(-55.0, 22.0));
        let shown: Vec<_> = spread(shapes.len(), 3 * ACROSS).collect();
        let (mut canvas, all) = self.start(shown.len().div_ceil(ACROSS) as f64 * (side + 2.0 * LINE));
        for (place, at) in shown.into_iter().enumerate() {
            let (left, top) =
                (all.left + (place % ACROSS) as f64 * side, all.top + (place / ACROSS) as f64 * (side + 2.0 * LINE));
            let points: Vec<_> = shapes[at]
                .points
                .outer_iter()
                .map(|row| view.project(Vec3::new(row[0], row[1], row[2]).as_dvec3()))
                .collect();
            let splats =
                Splats::new(&points, |_| true, Window { centre: [0.0; 2], reach: [1.05; 2] }, 0.022, [side; 2]);
            let (Guess { class, probability, .. }, frame) =
                (&guesses[at], Frame { left, top, width: side, height: side });
            splats.paint(&mut canvas, frame, &vec![self.color(class.code); points.len()]);
            let file = shapes[at].name.rsplit(['/', '\\']).next().unwrap_or_default();
            let caption = format!("{}: {}", class.name, percent((*probability).into()));
            for (text, style, down) in [(&caption[..], Text::BODY, 14.0), (file, Text::NOTE, 48.0)] {
                let (style, text) = style.squeeze(text, side - GAP);
                canvas.text(&text, [left + side / 2.0, frame.bottom() + down], style.aligned(Align::Centre));
            }
        }
        Ok(canvas.png()?)
    }

    /// A row for each: its colour, its depth with the holes in black, and its classes.
    pub fn frames(&self, frames: &[(DepthFrame, Array2<u16>)]) -> anyhow::Result<Vec<u8>> {
        let width = ((WIDTH - 2.0 * (MARGIN + GAP)) / 3.0).floor();
        let height =
            |codes: &Array2<u16>| (width * codes.nrows() as f64 / codes.ncols() as f64).round().clamp(1.0, 2.0 * width);
        // Under each row is its scale of depths.
        let pitch = |codes: &Array2<u16>| height(codes) + 1.7 * LINE;
        let (mut canvas, all) = self.start(LINE + frames.iter().map(|(_, codes)| pitch(codes)).sum::<f64>() - GAP);
        let mut top = all.top + LINE;
        for (column, heading) in ["colour", "depth, black where missing", "predicted classes"].into_iter().enumerate() {
            canvas.text(heading, [all.left + column as f64 * (width + GAP), top - 0.45 * LINE], Text::BODY);
        }
        for (frame, codes) in frames {
            let [color, depth, classes] = [0.0, 1.0, 2.0].map(|at| Frame {
                left: all.left + at * (width + GAP),
                top,
                width,
                height: height(codes),
            });
            canvas.image(color, frame.color.view());
            let scale = DepthScale::of(&frame.depth);
            canvas.cells(depth, codes.dim(), |place| scale.color(frame.depth[place]));
            scale.draw_under(&mut canvas, depth, "depth (m)");
            canvas.cells(classes, codes.dim(), |place| self.color(codes[place].into()));
            top += pitch(codes);
        }
        Ok(canvas.png()?)
    }
}
