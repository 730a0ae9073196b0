//! Boxes and tracks, as submissions to nuScenes' benchmarks.

use geoattn::statistics::quantiles;
use geoattn_data::{Drive, Frame as View, Keyframe, OBJECT_CLASSES, Object, Split};
use geoattn_data::{detections_json, read_checked_drives, tracks_json};
use geoattn_models::Run;
use glam::{DVec2, DVec3};

use super::arguments::Arguments;
use super::outcome::Outcome;
use crate::figure::{Canvas, Color, Frame, GAP, GREY, INK, LINE, MARGIN, Text, WHITE, WIDTH};

/// The least score of a box that is drawn, and counted in the report.
const CONFIDENT: f64 = 0.3;

/// The side of the view from above.
const MAP: f64 = 900.0;

pub fn predict(run: &Run, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let orientation = arguments.reading.get().orientation;
    let (drives, out) = (read_checked_drives(&arguments.input, Split::Test, orientation)?, arguments.folder()?);
    let (paths, keyframes) = (["detections.json", "tracks.json"].map(|name| out.join(name)), &drives[0].keyframes);
    let views = drives.iter().flat_map(|drive| &drive.keyframes).flat_map(|keyframe| &keyframe.frames);
    arguments.prepare(&paths, views.filter_map(View::image_path))?;

    let mut found = run.detect(&drives)?;
    let files = paths.into_iter().zip([detections_json(&drives, &found), tracks_json(&drives, &found)]).collect();
    let mut outcome = Outcome { files, predicted: found.iter().map(Vec::len).sum(), ..Outcome::default() };
    found.iter_mut().flatten().for_each(|objects| objects.retain(|object| object.score >= CONFIDENT));
    outcome.count(found.iter().flatten().flatten().map(|object| object.class as i64));
    if let Some(path) = &arguments.draw {
        outcome.files.push((path.clone(), draw(&drives[0], &found[0][..=keyframes.len() / 2])?));
    }
    Ok(outcome)
}

fn color(class: usize) -> Color {
    colorous::TABLEAU10[class].into_array()
}

/// The last keyframe that `found` has: its images, and the view from above with the tracks so far.
fn draw(drive: &Drive, found: &[Vec<Object>]) -> anyhow::Result<Vec<u8>> {
    let (keyframe, objects) = (&drive.keyframes[found.len() - 1], &found[found.len() - 1]);
    let width = ((WIDTH - 2.0 * MARGIN + GAP) / 3.0 - GAP).floor();
    let fitted = |view: &View, cell: Frame| cell.fitted(view.size.unwrap_or([1; 2]));
    let height = fitted(&keyframe.frames[0], Frame { left: 0.0, top: 0.0, width, height: width }).height;
    let below = 90.0 + keyframe.frames.len().div_ceil(3) as f64 * (LINE + height) + GAP;
    let mut canvas = Canvas::new(WIDTH, below + MAP + MARGIN);
    let facts =
        [format!("keyframe {} of {}", found.len(), drive.keyframes.len()), format!("scores from {CONFIDENT} on")];
    canvas.header(&drive.name, &facts, MARGIN);
    for (at, view) in keyframe.frames.iter().enumerate() {
        let (left, top) = (MARGIN + (at % 3) as f64 * (width + GAP), 90.0 + LINE + (at / 3) as f64 * (LINE + height));
        canvas.text(&Text::BODY.fit(&view.name, width), [left, top - 0.45 * LINE], Text::BODY);
        let frame = fitted(view, Frame { left, top, width, height });
        canvas.paste(frame, &photograph(view, frame, &keyframe.objects, objects)?);
    }
    canvas.paste(Frame { left: MARGIN, top: below, width: MAP, height: MAP }, &from_above(keyframe, found));

    let (left, mut y) = (MARGIN + MAP + 2.0 * MARGIN, below + LINE / 2.0);
    for (class, name) in OBJECT_CLASSES.iter().enumerate() {
        canvas.line([[left, y], [left + 40.0, y]], 5.0, color(class));
        canvas.text(name, [left + 60.0, y], Text::BODY);
        y += LINE;
    }
    for note in
        ["Labels are white in the images, and grey from above.", "A trail is a track so far. Rings are 10 m apart."]
    {
        y += LINE;
        canvas.text(note, [left, y - LINE / 2.0], Text::NOTE);
    }
    Ok(canvas.png()?)
}

/// A view's image at the frame's size, with the edges of the boxes.
fn photograph(view: &View, frame: Frame, labels: &[Object], objects: &[Object]) -> anyhow::Result<Canvas> {
    /// An edge is walked in steps, so that it ends where it passes behind the camera.
    const STEPS: u8 = 32;
    let size = [frame.width as usize, frame.height as usize];
    let (mut canvas, camera) = (Canvas::new(frame.width, frame.height), view.camera(size)?);
    view.image(size)?.into_iter().for_each(|image| canvas.image(Frame { left: 0.0, top: 0.0, ..frame }, image.view()));
    let labels = labels.iter().filter(|label| label.points != Some(0)).map(|label| (label, 1.6, WHITE));
    let objects = objects.iter().rev().flat_map(|object| [(object, 3.6, INK), (object, 2.4, color(object.class))]);
    for (object, width, color) in labels.chain(objects) {
        let corners = object.corners().map(DVec3::from);
        for (at, bit) in (0..8).flat_map(|at| [1, 2, 4].map(|bit| (at, bit))).filter(|(at, bit)| at & bit == 0) {
            let points =
                (0..=STEPS).map(|step| corners[at].lerp(corners[at | bit], f64::from(step) / f64::from(STEPS)));
            let ahead = points.map(<[f64; 3]>::from).filter(|&point| camera.depth(point) > 0.2);
            canvas.line(ahead.filter_map(|point| camera.project(point)), width, color);
        }
    }
    Ok(canvas)
}

/// Draws the view from above. The vehicle is in the middle, and faces up.
fn from_above(Keyframe { ego, objects: labels, .. }: &Keyframe, found: &[Vec<Object>]) -> Canvas {
    let (objects, flat) = (&found[found.len() - 1], |point: [f64; 3]| DVec2::new(point[0], point[1]));
    let [ahead, origin] = [0, 3].map(|column| DVec2::new(ego[(0, column)], ego[(1, column)]));
    let [furthest] = quantiles(labels.iter().chain(objects).map(|object| flat(object.centre).distance(origin)), [1.0]);
    let (scale, ahead) = (MAP / 2.0 / (furthest + 4.0).clamp(20.0, 60.0), ahead.normalize_or(DVec2::X));
    let place = |point: DVec2| [ahead.perp(), ahead].map(|axis| MAP / 2.0 - scale * axis.dot(point - origin));
    let mut canvas = Canvas::new(MAP, MAP);
    canvas.polygon(Frame { left: 0.0, top: 0.0, width: MAP, height: MAP }.outline(), GREY, 0.06);
    for radius in (1..9).map(|ring| 10.0 * f64::from(ring)) {
        let around = (0..=120).map(|step| DVec2::from_angle(f64::from(3 * step).to_radians()));
        canvas.line(around.map(|step| place(origin + radius * step)), 1.5, [220, 222, 226]);
    }
    let arrow = [2.0 * ahead, ahead.perp() - 2.0 * ahead, -ahead, -ahead.perp() - 2.0 * ahead];
    canvas.polygon(arrow.map(|step| place(origin + step)), INK, 1.0);
    let outline = |object: &Object| [0, 1, 3, 2, 0].map(|at| place(flat(object.corners()[at])));
    labels.iter().filter(|label| label.points != Some(0)).for_each(|label| canvas.polygon(outline(label), GREY, 0.45));
    for object in objects {
        let (color, corners) = (color(object.class), object.corners().map(flat));
        canvas.line(outline(object), 3.0, color);
        canvas.line([flat(object.centre), corners[1].midpoint(corners[3])].map(place), 3.0, color);
        let trail =
            found.iter().flatten().filter(|past| past.track == object.track).map(|past| place(flat(past.centre)));
        canvas.line(trail.clone(), 1.5, color);
        trail.for_each(|point| canvas.dot(point, 2.5, color, 1.0));
    }
    canvas
}
