//! An image for each view that a rig lacks.

use std::path::Path;

use geoattn_data::{Frame as View, color_image, read_checked_rig};
use geoattn_models::{Rendered, Run, psnr};

use super::arguments::Arguments;
use super::outcome::Outcome;
use crate::figure::{Canvas, Frame, GAP, LINE, MARGIN, Text, WIDTH};
use crate::numbers::{counted, spread};

/// The most views in the picture, and the most of each one's context.
const DRAWN_VIEWS: usize = 4;
const DRAWN_CONTEXT: usize = 3;

pub fn predict(run: &Run, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let (rig, out) = (read_checked_rig(&arguments.input, &arguments.reading.get().rigs())?, arguments.folder()?);
    let warnings = rig.warnings.iter().map(|warning| format!("{}: {warning}", arguments.input.display())).collect();
    let inputs: Vec<_> = rig.frames.iter().filter_map(View::image_path).map(Path::to_owned).collect();
    let views = run.render(rig, &arguments.input.display().to_string(), arguments.context)?;
    let file = |(at, view): (usize, &Rendered)| {
        let stem = Path::new(view.name.rsplit('\\').next().unwrap_or_default()).file_stem().unwrap_or_default();
        (out.join(format!("{at:04}_{}.png", stem.display())), color_image(view.image.view()))
    };
    let mut files: Vec<_> = views.iter().enumerate().map(file).collect();
    arguments.prepare(files.iter().map(|file| &file.0), &inputs)?;
    if let Some(path) = &arguments.draw {
        files.push((path.clone(), draw(&arguments.title(), &views)?));
    }
    Ok(Outcome { files, predicted: views.len(), warnings, ..Outcome::default() })
}

/// A row for each: its context, the rendering, and the photograph if there is one.
fn draw(title: &str, views: &[Rendered]) -> anyhow::Result<Vec<u8>> {
    let shown: Vec<_> = spread(views.len(), DRAWN_VIEWS).map(|at| &views[at]).collect();
    let (context, (rows, columns, _)) = (views[0].context.len().min(DRAWN_CONTEXT), views[0].image.dim());
    let width = ((WIDTH - 2.0 * MARGIN + GAP) / (context + 2).max(4) as f64 - GAP).floor();
    let height = (width * rows as f64 / columns as f64).round().min(1.2 * width);
    let mut canvas = Canvas::new(WIDTH, 90.0 + shown.len() as f64 * (LINE + height) + MARGIN);
    canvas.header(title, &[counted(views.len(), "rendered view"), format!("{columns} × {rows} pixels")], MARGIN);
    for (row, Rendered { name, image, context: sources, truth, .. }) in shown.into_iter().enumerate() {
        let score = truth.as_ref().map_or(name.clone(), |truth| format!("{:.1} dB", psnr(image.view(), truth.view())));
        let sources = sources.iter().take(context).zip(1..).map(|(image, at)| (format!("context {at}"), image));
        let all = sources.chain([(format!("rendered: {score}"), image)]);
        for (column, (text, image)) in all.chain(truth.iter().map(|truth| (format!("true: {name}"), truth))).enumerate()
        {
            let (left, top) = (MARGIN + column as f64 * (width + GAP), 90.0 + LINE + row as f64 * (LINE + height));
            let style = Text { bold: column == context, ..Text::BODY };
            canvas.text(&style.fit(&text, width), [left, top - 0.45 * LINE], style);
            let frame = Frame { left, top, width, height }.fitted([image.dim().1, image.dim().0]);
            canvas.image(frame, image.view());
        }
    }
    Ok(canvas.png()?)
}
