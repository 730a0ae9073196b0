//! `geoattn cameras`: URoPE over a rig, with checks of its poses and its anchors.

mod arguments;
mod attention;
mod checks;
mod picture;
mod report;
mod view;

use std::path::Path;

use geoattn::Anchors;
use geoattn::statistics::significant;
use geoattn_data::{Convention, Findings, Frame, Rig};

use crate::input::bad_input;
use crate::numbers::counted;
use crate::report::progress;
use crate::rig::{lenses, missing_images};
pub use arguments::Arguments;
use picture::Picture;
use report::Report;
use view::SampledView;

const PICTURE: &str = "anchors.png";

pub fn run(arguments: &Arguments) -> anyhow::Result<Report> {
    let (given, mut rig) = (arguments.anchors()?, arguments.load()?);
    let Findings { fits, faults, doubts } = rig.examine(&arguments.reading.get())?;
    let views = view::select(&rig, chosen_view(arguments, &rig)?)?;
    let (query, cameras) = (chosen_patch(arguments, &views[0])?, attention::cameras(&views)?);
    let inputs: Vec<&Path> = rig.frames.iter().filter_map(Frame::image_path).collect();
    arguments.out.prepare(&[PICTURE], &inputs)?;

    progress(format_args!("placing anchors in {}", counted(views.len(), "view")));
    let scene_depths = checks::scene_depths(&views, &rig.points);
    let mut warnings = [rig.warnings.clone(), faults, doubts].concat();
    if let Some([width, height]) =
        views[0].frame.size.filter(|&stated| arguments.size.is_some_and(|size| size != stated))
    {
        warnings.push(format!("--size is not used, as the rig has its own: {width} × {height}"));
    }
    let proposal = Anchors::propose(&cameras, scene_depths.map(|_| rig.points.view()), arguments.count()).ok();
    let proposed_depths: Option<Vec<_>> =
        proposal.map(|all| all.depths().iter().map(|&depth| significant(depth, 3)).collect());
    if given.is_none() && proposed_depths.is_none() {
        warnings
            .push("no views overlap from different places, so the anchors are the paper's, from 2 to 20".to_owned());
    }
    let fallback =
        || proposed_depths.clone().map_or_else(|| Anchors::uniform(2.0, 20.0, arguments.count()), Anchors::new);
    let anchors = given.map_or_else(fallback, Ok)?;
    let (coverage, pair_coverage) = attention::coverage(&views, &anchors)?;
    warnings.extend(checks::anchors(anchors.depths(), &coverage, scene_depths));

    progress(format_args!("attending over {}", counted(cameras.offsets()[0], "token")));
    let (seconds, weights) = attention::attend(&views, &anchors, query)?;
    let mut report = Report {
        format: rig.format.to_string(),
        views: rig.frames.len(),
        attended_views: views.len(),
        tokens: weights.len(),
        lenses: lenses(&rig),
        missing_images: missing_images(&rig),
        convention: Convention::of(&rig.frames[0]),
        fits,
        depths: anchors.depths().to_vec(),
        coverage,
        pair_coverage,
        proposed_depths,
        scene_depths,
        seconds,
        warnings,
        view: views[0].number,
        pixel: views[0].centre(query).into(),
        files: vec![],
    };
    let name = arguments.path.as_deref().map_or("Procedural rig".into(), short_name);
    let picture = Picture { name: &name, report: &report, views: &views, weights: weights.view() }.draw()?;
    report.files = arguments.out.write(vec![(PICTURE, picture)])?;
    Ok(report)
}

fn chosen_view(arguments: &Arguments, rig: &Rig) -> anyhow::Result<usize> {
    match arguments.view {
        Some(view) if view >= rig.frames.len() => {
            Err(bad_input!("--view is {view}; expected one below {}", rig.frames.len()))
        }
        view => Ok(view.or_else(|| rig.frames.iter().position(Frame::has_image)).unwrap_or(0)),
    }
}

fn chosen_patch(arguments: &Arguments, view: &SampledView) -> anyhow::Result<usize> {
    let (Some(pixel @ [x, y]), [width, height]) = (arguments.pixel, view.camera.size()) else {
        return Ok(view.telling_patch());
    };
    view.token_at(pixel)
        .ok_or_else(|| bad_input!("--pixel is {x},{y}; expected one inside the {width} × {height} image"))
}

/// The last two parts of a path, since many rigs' files have the same name.
fn short_name(path: &Path) -> String {
    let parts: Vec<_> = path.iter().map(|part| part.to_string_lossy()).collect();
    parts[parts.len().saturating_sub(2)..].join("/")
}
