//! `anchors.png`: a patch's anchors along its epipolar line in other views, over each view's attention map.

use geoattn::Camera;
use glam::{DVec2, DVec3};
use ndarray::{Array1, Array3, ArrayView1, s};

use super::report::Report;
use super::view::{SampledView, sides};
use crate::figure::{Align, Axis, Canvas, Color, Frame, INK, Text, WHITE, color_bar};
use crate::numbers::{counted, percent, short};

const WIDTH: f64 = 2200.0;
const MARGIN: f64 = 36.0;
const GAP: f64 = 16.0;
/// The room for a view's name above it, and for a row of the legend.
const LINE: f64 = 48.0;
/// Where the legend's keys start, after their names.
const KEYS: f64 = 820.0;
const BLANK: u8 = 228;

pub struct Picture<'a> {
    pub name: &'a str,
    pub report: &'a Report,
    /// The views that were attended over. The patch is in the first.
    pub views: &'a [SampledView<'a>],
    /// The patch's attention to every token of the views.
    pub weights: ArrayView1<'a, f64>,
}

impl Picture<'_> {
    pub fn draw(&self) -> anyhow::Result<Vec<u8>> {
        let (camera, report) = (&self.views[0].camera, self.report);
        let anchors = report.depths.iter().map(|&depth| camera.lift(report.pixel, depth));
        let anchors = anchors.collect::<geoattn::Result<Vec<_>>>()?;
        let aspect = (camera.size()[0] as f64 / camera.size()[1] as f64).clamp(0.4, 4.0);
        let shown = self.shown(
            &anchors,
            if aspect > 2.0 {
                2
            } else if aspect > 1.0 {
                4
            } else {
                6
            },
        );
        let width = (WIDTH - 2.0 * MARGIN + GAP) / shown.len().max(if aspect > 1.0 { 2 } else { 4 }) as f64 - GAP;
        let photographs = Frame { left: MARGIN, top: 100.0 + LINE, width, height: (width / aspect).round() };
        let maps = Frame { top: photographs.bottom() + GAP, ..photographs };
        let legend_rows = report.depths.len().div_ceil(4) as f64;
        let mut canvas = Canvas::new(WIDTH, maps.bottom() + (2.0 + legend_rows) * LINE + MARGIN);
        let patch = format!("pixel {:.0}, {:.0} of view {}", report.pixel[0], report.pixel[1], report.view);
        canvas.header(self.name, &[counted(report.views, "view"), report.convention.to_string(), patch], MARGIN);

        let scale = Axis::log(1.0, shown.iter().flat_map(|&at| self.relative(at)).fold(1.0, f64::max));
        for (column, &at) in shown.iter().enumerate() {
            let (view, shift) = (&self.views[at], column as f64 * (width + GAP));
            let [above, below] =
                [photographs, maps].map(|cell| Frame { left: cell.left + shift, ..cell }.fitted(view.camera.size()));
            let image = view.frame.image([above.width as usize, above.height as usize])?;
            let title = format!("{}{}", view.frame.name, if image.is_some() { "" } else { " (no image)" });
            let style = if at == 0 { Text { bold: true, ..Text::BODY } } else { Text::BODY };
            canvas.text(&style.fit(&title, width), [photographs.left + shift, photographs.top - LINE / 2.0], style);
            let image =
                image.unwrap_or_else(|| Array3::from_elem((above.height as usize, above.width as usize, 3), BLANK));
            canvas.image(above, image.view());
            self.map(&mut canvas, below, at, &image, scale);
            if at == 0 {
                [above, below].into_iter().for_each(|frame| self.mark_patch(&mut canvas, frame));
            } else {
                self.mark_anchors(&mut canvas, above, &view.camera, &anchors)?;
            }
        }
        self.legend(&mut canvas, maps.bottom() + 0.8 * LINE);
        let bar = Frame { left: KEYS, top: maps.bottom() + (0.7 + legend_rows) * LINE, width: 900.0, height: 20.0 };
        color_bar(&mut canvas, bar, scale, "the patch's attention ÷ its mean in the view", heat);
        Ok(canvas.png()?)
    }

    /// The patch's view, then views that see its anchors, from the least parallax to the most.
    fn shown(&self, anchors: &[[f64; 3]], count: usize) -> Vec<usize> {
        let seen = |at: &usize| anchors.iter().filter(|&&anchor| self.views[*at].camera.sees(anchor)).count();
        let mut others: Vec<_> = (1..self.views.len()).collect();
        others.sort_by_key(|at| std::cmp::Reverse(seen(at)));
        let best = others.first().map_or(0, seen);
        others.truncate(others.iter().filter(|at| 4 * seen(at) >= 3 * best).count().max(count - 1));
        let centre = |at: &usize| DVec3::from(self.views[*at].camera.centre());
        others.sort_by(|a, b| centre(a).distance(centre(&0)).total_cmp(&centre(b).distance(centre(&0))));
        let picks = others.len().min(count - 1);
        [0].into_iter().chain((1..=picks).map(|pick| others[pick * others.len() / picks - 1])).collect()
    }

    /// The weights of one view's patches, as multiples of their mean. Against all views', the patch's own would drown
    /// out the rest.
    fn relative(&self, at: usize) -> Array1<f64> {
        let first: usize = self.views[..at].iter().map(SampledView::tokens).sum();
        let weights = self.weights.slice(s![first..first + self.views[at].tokens()]);
        &weights / weights.mean().unwrap_or(1.0)
    }

    /// The weights of one view's patches, over its dimmed image.
    fn map(&self, canvas: &mut Canvas, frame: Frame, at: usize, image: &Array3<u8>, scale: Axis) {
        let ([columns, rows], weights) = (self.views[at].patches, self.relative(at));
        canvas.cells(frame, (image.dim().0, image.dim().1), |(row, column)| {
            let token = row * rows / image.dim().0 * columns + column * columns / image.dim().1;
            let level = scale.fraction(weights[token]).clamp(0.0, 1.0);
            let grey = 0.15 * (0..3).map(|channel| f64::from(image[(row, column, channel)])).sum::<f64>();
            let share = (2.5 * level).min(0.92);
            heat(level).map(|channel| (grey + (f64::from(channel) - grey) * share) as u8)
        });
    }

    fn mark_patch(&self, canvas: &mut Canvas, frame: Frame) {
        let size = DVec2::new(frame.width, frame.height) / sides(self.views[0].patches);
        let corner = place(frame, &self.views[0].camera, self.report.pixel) - size / 2.0;
        let outline = Frame { left: corner.x, top: corner.y, width: size.x, height: size.y }.outline();
        canvas.line(outline, 7.0, INK);
        canvas.line(outline, 3.5, WHITE);
    }

    /// The line is walked in depth, so that a lens bends it and it ends where the ray passes behind the view.
    fn mark_anchors(
        &self,
        canvas: &mut Canvas,
        frame: Frame,
        camera: &Camera,
        anchors: &[[f64; 3]],
    ) -> geoattn::Result<()> {
        let land = |point: [f64; 3]| {
            camera.project(point).filter(|_| camera.sees(point)).map(|pixel| place(frame, camera, pixel))
        };
        let origin = DVec3::from(self.views[0].camera.centre());
        let ahead = DVec3::from(self.views[0].camera.lift(self.report.pixel, self.report.depths[0])?) - origin;
        let line: Vec<_> =
            (-2000..2000).map(|step| land((origin + ahead * (f64::from(step) / 200.0).exp2()).into())).collect();
        for (width, color) in [(6.0, INK), (2.5, WHITE)] {
            // A line that leaves a panorama at one side comes back at the other.
            let is_joined = |a: &Option<DVec2>, b: &Option<DVec2>| {
                a.zip(*b).is_some_and(|(a, b)| a.distance(b) < frame.width / 2.0)
            };
            for run in line.chunk_by(is_joined).filter(|run| run.len() > 1) {
                canvas.line(run.iter().flatten().map(|&at| at.into()), width, color);
            }
        }
        for (at, centre) in anchors.iter().enumerate().filter_map(|(at, &anchor)| Some((at, land(anchor)?))) {
            self.mark_anchor(canvas, centre.into(), at);
        }
        Ok(())
    }

    fn mark_anchor(&self, canvas: &mut Canvas, centre: [f64; 2], at: usize) {
        let hue =
            colorous::TURBO.eval_continuous(0.88 - 0.76 * at as f64 / (self.report.depths.len() - 1).max(1) as f64);
        for (radius, color) in [(11.5, INK), (10.0, WHITE), (8.0, hue.into_array())] {
            canvas.dot(centre, radius, color, 1.0);
        }
    }

    fn legend(&self, canvas: &mut Canvas, top: f64) {
        canvas.text(
            "anchor depth (keys that land in another view)",
            [KEYS - 24.0, top],
            Text::BODY.aligned(Align::End),
        );
        for (at, (&depth, &share)) in self.report.depths.iter().zip(&self.report.coverage).enumerate() {
            let (x, y) = (KEYS + (at % 4) as f64 * 280.0, top + (at / 4) as f64 * LINE);
            self.mark_anchor(canvas, [x + 12.0, y], at);
            canvas.text(&format!("{} ({})", short(depth), percent(share)), [x + 34.0, y], Text::BODY);
        }
    }
}

fn place(frame: Frame, camera: &Camera, pixel: [f64; 2]) -> DVec2 {
    DVec2::new(frame.left, frame.top)
        + DVec2::from(pixel) / sides(camera.size()) * DVec2::new(frame.width, frame.height)
}

fn heat(fraction: f64) -> Color {
    colorous::INFERNO.eval_continuous(0.15 + 0.85 * fraction).into_array()
}
