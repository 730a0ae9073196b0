//! A white page, with anti-aliased shapes and text.

use ab_glyph::Font;
use ndarray::ArrayView3;
use tiny_skia::{FillRule, LineCap, LineJoin, Paint, Path, PathBuilder, Pixmap, Stroke, Transform};

use super::font;

pub type Color = [u8; 3];

pub const INK: Color = [30, 32, 36];
pub const GREY: Color = [104, 108, 116];
pub const WHITE: Color = [255; 3];

#[derive(Clone, Copy)]
pub struct Frame {
    pub left: f64,
    pub top: f64,
    pub width: f64,
    pub height: f64,
}

impl Frame {
    pub fn right(&self) -> f64 {
        self.left + self.width
    }

    pub fn bottom(&self) -> f64 {
        self.top + self.height
    }

    /// The largest frame of whole pixels in its top left corner that has these proportions.
    pub fn fitted(&self, size: [usize; 2]) -> Self {
        let scale = (self.width / size[0] as f64).min(self.height / size[1] as f64);
        let [width, height] = size.map(|side| (side as f64 * scale).round().max(1.0));
        Self { left: self.left.round(), top: self.top.round(), width, height }
    }

    /// The corners, clockwise from the top left and back to it.
    pub fn outline(&self) -> [[f64; 2]; 5] {
        let (left, top, right, bottom) = (self.left, self.top, self.right(), self.bottom());
        [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    }
}

#[derive(Clone, Copy)]
pub enum Align {
    Start,
    Centre,
    End,
}

/// How one line of text is set. It is placed by the middle of its capitals.
#[derive(Clone, Copy)]
pub struct Text {
    pub size: f64,
    pub color: Color,
    pub bold: bool,
    pub align: Align,
    /// Whether the text reads from bottom to top.
    pub upward: bool,
}

impl Text {
    pub const BODY: Self = Self { size: 27.0, color: INK, bold: false, align: Align::Start, upward: false };
    pub const NOTE: Self = Self { color: GREY, ..Self::BODY };
    pub const TITLE: Self = Self { size: 31.0, bold: true, ..Self::BODY };

    pub fn aligned(self, align: Align) -> Self {
        Self { align, ..self }
    }

    pub fn width(&self, text: &str) -> f64 {
        font::set(text, self.size as f32, self.bold).1
    }

    /// This style, smaller by up to a third if `text` is wider than `width`, and the text in it. One that is still too
    /// wide loses its middle, since names tend to differ at their ends.
    pub fn squeeze(self, text: &str, width: f64) -> (Self, String) {
        let scale = (width / self.width(text)).clamp(2.0 / 3.0, 1.0);
        let (style, letters) = (Self { size: (self.size * scale).floor(), ..self }, Vec::from_iter(text.chars()));
        let without_middle = (1..letters.len().div_ceil(2).min(100)).rev().map(|half| {
            String::from_iter(letters[..half].iter().chain(&['…']).chain(&letters[letters.len() - half..]))
        });
        let fitting = [text.to_owned()].into_iter().chain(without_middle).find(|text| style.width(text) <= width);
        (style, fitting.unwrap_or_default())
    }

    /// `text`, cut short with an ellipsis if it is wider than `width`.
    pub fn fit(&self, text: &str, width: f64) -> String {
        /// No line of a page holds more characters.
        const MOST: usize = 300;
        let ends = Vec::from_iter(text.char_indices().take(MOST).map(|(end, _)| end));
        let shortened = ends.iter().rev().map(|&end| format!("{}…", &text[..end]));
        let whole = (ends.len() < MOST).then(|| text.to_owned());
        whole.into_iter().chain(shortened).find(|text| self.width(text) <= width).unwrap_or_default()
    }
}

pub struct Canvas(Pixmap);

impl Canvas {
    pub fn new(width: f64, height: f64) -> Self {
        let mut pixmap = Pixmap::new(width as u32, height as u32).expect("a page has an area");
        pixmap.fill(tiny_skia::Color::WHITE);
        Self(pixmap)
    }

    pub fn size(&self) -> (u32, u32) {
        (self.0.width(), self.0.height())
    }

    /// Mixes `color` into one pixel, if that is on the page.
    pub fn blend(&mut self, [x, y]: [i32; 2], color: Color, opacity: f64) {
        let (width, height) = self.size();
        if (0..width as i32).contains(&x) && (0..height as i32).contains(&y) {
            let pixel = &mut self.0.data_mut()[4 * (y as usize * width as usize + x as usize)..];
            for (old, new) in pixel.iter_mut().zip(color) {
                *old = (f64::from(*old) + (f64::from(new) - f64::from(*old)) * opacity.min(1.0)).round() as u8;
            }
        }
    }

    /// Fills a frame with so many rows and columns of cells, each of one colour.
    pub fn cells(&mut self, frame: Frame, (rows, columns): (usize, usize), color: impl Fn((usize, usize)) -> Color) {
        let (height, width) = (frame.height as usize, frame.width as usize);
        for (y, x) in ndarray::indices((height, width)) {
            let cell = color((y * rows / height, x * columns / width));
            self.blend([frame.left as i32 + x as i32, frame.top as i32 + y as i32], cell, 1.0);
        }
    }

    /// Draws `[rows, columns, 3]` pixels, with no smoothing.
    pub fn image(&mut self, frame: Frame, pixels: ArrayView3<u8>) {
        let (rows, columns, _) = pixels.dim();
        self.cells(frame, (rows, columns), |(row, column)| [0, 1, 2].map(|channel| pixels[(row, column, channel)]));
    }

    /// Copies another page into a frame. What is drawn on a page of its own cannot run out of its frame.
    pub fn paste(&mut self, frame: Frame, page: &Self) {
        let (x, y) = (frame.left as i32, frame.top as i32);
        self.0.draw_pixmap(x, y, page.0.as_ref(), &Default::default(), Transform::identity(), None);
    }

    pub fn line(&mut self, points: impl IntoIterator<Item = [f64; 2]>, width: f64, color: Color) {
        let stroke =
            Stroke { width: width as f32, line_cap: LineCap::Round, line_join: LineJoin::Round, ..Stroke::default() };
        if let Some(path) = path(points) {
            self.0.stroke_path(&path, &paint(color, 1.0), &stroke, Transform::identity(), None);
        }
    }

    pub fn polygon(&mut self, corners: impl IntoIterator<Item = [f64; 2]>, color: Color, opacity: f64) {
        self.fill(path(corners), color, opacity);
    }

    pub fn dot(&mut self, [x, y]: [f64; 2], radius: f64, color: Color, opacity: f64) {
        self.fill(PathBuilder::from_circle(x as f32, y as f32, radius as f32), color, opacity);
    }

    /// A five-pointed star, outlined so that it shows on any colour.
    pub fn star(&mut self, [x, y]: [f64; 2], radius: f64, color: Color) {
        let corners = (0..=10).map(|corner| {
            let (sin, cos) = (f64::from(corner) * std::f64::consts::PI / 5.0).sin_cos();
            let reach = if corner % 2 == 0 { radius } else { 0.45 * radius };
            [x + reach * sin, y - reach * cos]
        });
        self.line(corners.clone(), 0.36 * radius, WHITE);
        self.polygon(corners.clone(), color, 1.0);
        self.line(corners, 0.11 * radius, INK);
    }

    fn fill(&mut self, path: Option<Path>, color: Color, opacity: f64) {
        if let Some(path) = path {
            self.0.fill_path(&path, &paint(color, opacity), FillRule::Winding, Transform::identity(), None);
        }
    }

    /// Draws a line of text, and returns its length.
    pub fn text(&mut self, text: &str, [x, y]: [f64; 2], style: Text) -> f64 {
        let (glyphs, length) = font::set(text, style.size as f32, style.bold);
        let start = match style.align {
            Align::Start => 0,
            Align::Centre => (-length / 2.0) as i32,
            Align::End => -length as i32,
        };
        // DejaVu's capitals take 0.63 of the line's height.
        let baseline = (0.315 * style.size).round() as i32;
        let (x, y) = (x.round() as i32, y.round() as i32);
        for outline in glyphs.into_iter().filter_map(|(font, glyph)| font.outline_glyph(glyph)) {
            let corner = outline.px_bounds().min;
            outline.draw(|column, row, coverage| {
                let (along, down) = (start + corner.x as i32 + column as i32, baseline + corner.y as i32 + row as i32);
                let pixel = if style.upward { [x + down, y - along] } else { [x + along, y + down] };
                self.blend(pixel, style.color, coverage.into());
            });
        }
        length
    }

    /// A title, a few facts and a rule, in the page's first 80 pixels.
    pub fn header(&mut self, title: &str, facts: &[String], margin: f64) {
        let (facts, right) = (facts.join("  ·  "), f64::from(self.0.width()) - margin);
        let title = Text::TITLE.fit(title, right - margin - Text::NOTE.width(&facts) - 24.0);
        let width = self.text(&title, [margin, 44.0], Text::TITLE);
        self.text(&facts, [margin + width + 24.0, 45.0], Text::NOTE);
        self.line([[margin, 77.0], [right, 77.0]], 2.0, [220, 222, 226]);
    }

    pub fn png(&self) -> Result<Vec<u8>, png::EncodingError> {
        let rgb: Vec<u8> = self.0.data().chunks(4).flat_map(|pixel| &pixel[..3]).copied().collect();
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, self.0.width(), self.0.height());
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&rgb)?;
        writer.finish()?;
        Ok(file)
    }
}

fn paint([red, green, blue]: Color, opacity: f64) -> Paint<'static> {
    let mut paint = Paint::default();
    paint.set_color_rgba8(red, green, blue, (255.0 * opacity).round() as u8);
    paint
}

fn path(points: impl IntoIterator<Item = [f64; 2]>) -> Option<Path> {
    let mut builder = PathBuilder::new();
    for [x, y] in points {
        if builder.is_empty() { builder.move_to(x as f32, y as f32) } else { builder.line_to(x as f32, y as f32) }
    }
    builder.finish()
}
