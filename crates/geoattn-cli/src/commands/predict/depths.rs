//! The depth and the disparity of each pair's first view.

use std::path::PathBuf;

use geoattn_data::{FoundPairs, Pair, Split, depth_image, find_checked_pairs, float_image};
use geoattn_models::Run;
use ndarray::Array2;

use super::arguments::{Arguments, has_extension};
use super::depth_scale::DepthScale;
use super::outcome::Outcome;
use crate::figure::{Canvas, Frame, GAP, LINE, MARGIN, Text, WIDTH};
use crate::input::bad_input;
use crate::numbers::{counted, spread};

/// The most pairs in the picture.
const DRAWN: usize = 4;

/// The depth that fills 16 bits of thousandths.
const DEEPEST_IN_PNG: f32 = 65.534;

pub fn predict(run: &Run, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let (reading, out) = (arguments.reading.get(), &arguments.out);
    let FoundPairs { pairs, warnings, .. } =
        find_checked_pairs(&arguments.input, Split::All, reading.calibration(), &reading.rigs())?;
    let is_file = has_extension(out, "png") || has_extension(out, "pfm");
    if is_file && pairs.len() > 1 {
        return Err(bad_input!("--out {}: there are {} pairs; expected a folder", out.display(), pairs.len()));
    }
    let paths = |pair: &Pair| -> Vec<PathBuf> {
        if is_file {
            vec![out.clone()]
        } else {
            ["png", "pfm"].map(|extension| out.join(format!("{}.{extension}", pair.name))).into()
        }
    };
    // A pair that cannot be matched is refused before any folder is made.
    let mut first = Some(run.depth(&pairs[0], &reading)?);
    arguments.prepare(pairs.iter().flat_map(paths), pairs.iter().flat_map(Pair::files))?;

    let (mut outcome, mut shown) = (Outcome { predicted: pairs.len(), warnings, ..Outcome::default() }, Vec::new());
    for (at, pair) in pairs.iter().enumerate() {
        let found = first.take().map_or_else(|| run.depth(pair, &reading), Ok)?;
        for path in paths(pair) {
            let is_depth = has_extension(&path, "png");
            if is_depth && found.depth.iter().any(|&depth| depth >= DEEPEST_IN_PNG) {
                outcome.warnings.push(format!(
                    "depths over {DEEPEST_IN_PNG} do not fit a PNG, which has 0 for them; the PFM is whole"
                ));
            }
            let bytes = if is_depth { depth_image(found.depth.view()) } else { float_image(found.disparity.view()) };
            outcome.files.push((path, bytes));
        }
        outcome.warnings.extend(found.warnings);
        shown.extend(spread(pairs.len(), DRAWN).any(|drawn| drawn == at).then_some((pair, found.depth)));
    }
    outcome.warnings.dedup();
    if let Some(path) = &arguments.draw {
        outcome.files.push((path.clone(), draw(&arguments.title(), pairs.len(), &shown)?));
    }
    Ok(outcome)
}

/// A row for each: its two images, the depth, and the true depth if it is known, with its holes in black.
fn draw(title: &str, count: usize, shown: &[(&Pair, Array2<f32>)]) -> anyhow::Result<Vec<u8>> {
    let columns = if shown.iter().any(|(pair, _)| pair.has_depth()) { 4.0 } else { 3.0 };
    let width = ((WIDTH - 2.0 * MARGIN + GAP) / columns - GAP).floor();
    let cell = |depth: &Array2<f32>| {
        Frame { left: MARGIN, top: 0.0, width, height: 1.2 * width }.fitted([depth.ncols(), depth.nrows()])
    };
    let height = shown.iter().map(|(_, depth)| cell(depth).height + 2.5 * LINE).sum::<f64>();
    let (mut canvas, mut top) = (Canvas::new(WIDTH, 90.0 + height + GAP), 90.0 + LINE);
    canvas.header(title, &["predicted depth".into(), counted(count, "pair")], MARGIN);
    for (pair, depth) in shown {
        let (truth, size) = (pair.depth()?, cell(depth));
        let scale =
            DepthScale::of(truth.as_ref().filter(|truth| truth.iter().any(|&depth| depth > 0.0)).unwrap_or(depth));
        let mut panel = |column: usize, text: &str| {
            let left = MARGIN + column as f64 * (width + GAP);
            canvas.text(&Text::BODY.fit(text, width), [left, top - 0.45 * LINE], Text::BODY);
            Frame { left, top, ..size }
        };
        let name = if count > 1 { &pair.name } else { "first view" };
        let frames = [name, "second view", "predicted", if truth.is_some() { "true" } else { "" }];
        let frames: Vec<_> = frames.iter().enumerate().map(|(column, text)| panel(column, text)).collect();
        for (view, &frame) in pair.frames.iter().zip(&frames) {
            let image = view.image([size.width as usize, size.height as usize])?;
            image.into_iter().for_each(|image| canvas.image(frame, image.view()));
        }
        for (depth, &frame) in [depth].into_iter().chain(&truth).zip(&frames[2..]) {
            canvas.cells(frame, depth.dim(), |place| scale.color(depth[place]));
        }
        scale.draw_under(
            &mut canvas,
            frames[2],
            if pair.is_in_metres { "depth (m)" } else { "depth (units of the poses)" },
        );
        top += size.height + 2.5 * LINE;
    }
    Ok(canvas.png()?)
}
