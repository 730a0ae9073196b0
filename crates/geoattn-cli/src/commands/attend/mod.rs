//! `geoattn attend`: attention under a mask over a cloud, measured and drawn.

mod arguments;
mod features;
mod geometry;
mod measure;
mod operator;
mod picture;
mod report;
mod tensors;

use std::path::Path;
use std::time::Instant;

use geoattn::{InstructionSet, PointIndex};
use geoattn_data::{Cloud, Format, Units};
use geoattn_tasks::segment::sound_rows;
use ndarray::{Array2, Array3};

use crate::figure::{Axis, View};
use crate::input::bad_input;
use crate::limits;
use crate::masks::Kind;
use crate::numbers::{counted, spread};
use crate::report::progress;
pub use arguments::Arguments;
pub(super) use geometry::{middle, spacing};
use measure::Run;
use picture::Picture;
use report::Report;

const PICTURE: &str = "attention.png";
const TENSORS: &str = "out.safetensors";
/// A checked row costs the reference a pair for each point and head. Large runs check fewer rows, so that the check
/// takes seconds rather than minutes.
const FEWEST_CHECKED_ROWS: usize = 32;
const MOST_CHECKED_ROWS: usize = 200;
const CHECKED_PAIRS: usize = 200_000_000;

pub fn run(arguments: &Arguments) -> anyhow::Result<Report> {
    check_options(arguments, 1)?;
    let cloud = arguments.cloud.load()?;
    let chosen_query = arguments.query.map(|row| point_in_row(&cloud, row)).transpose()?;
    let (given, rows) = arguments.qkv.as_deref().map(|path| tensors::read(path, &cloud)).transpose()?.unzip();
    let heads = arguments.heads(given.as_ref().map(|[q, ..]| q.dim().1))?;
    let head_size = given.as_ref().map_or(arguments.head_size, |[q, ..]| q.dim().2);
    check_options(arguments, head_size)?;
    let shape = [cloud.positions.nrows(), heads, head_size];
    limits::check_shape(shape)?;
    if given.is_none() {
        limits::check_memory(shape)?;
    }
    let inputs: Vec<&Path> = arguments.cloud.path().into_iter().chain(arguments.qkv.as_deref()).collect();
    arguments.out.prepare(if given.is_some() { &[PICTURE, TENSORS] } else { &[PICTURE] }, &inputs)?;

    // Every point attends, but only the sound ones are measured and drawn.
    let (up, points) = (arguments.up, cloud.positions.nrows());
    let sound = Some(sound_rows(&cloud, |point| up.turn(point))).filter(|rows| !rows.is_empty());
    let sound = sound.unwrap_or_else(|| (0..points).collect());
    let sound_points = up.turn_rows(&cloud.positions, sound.iter().copied());
    let scales = match arguments.scale[..] {
        [] => vec![geometry::propose_scale(&sound_points); heads],
        [scale] => vec![scale; heads],
        _ => arguments.scale.clone(),
    };
    let (qkv, attributes) = given.map(|qkv| (qkv, None)).unwrap_or_else(|| {
        let heights: Vec<f64> = up.turn_rows(&cloud.positions, 0..points).iter().map(|point| point[2]).collect();
        let (qkv, names) = features::from_attributes(&cloud, &heights, &sound, [heads, head_size], arguments.seed);
        (qkv, Some(names))
    });
    let qkv = qkv.each_ref().map(|tensor| tensor.view());
    let (kind, tol, seed, head) = (arguments.mask, arguments.tol, arguments.seed, arguments.head);
    let (mask, operator) = (kind.mask(0, &scales, seed)?, arguments.operator(head_size));

    progress(format_args!("attending over {}", counted(points, "point")));
    let start = Instant::now();
    let index = PointIndex::new(cloud.positions.view())?;
    let forward = operator.attention(&mask, qkv, &index)?;
    let seconds = start.elapsed().as_secs_f64();

    let affordable = (CHECKED_PAIRS / (points * heads)).clamp(FEWEST_CHECKED_ROWS, MOST_CHECKED_ROWS);
    let checked: Vec<usize> = spread(points, affordable).collect();
    progress(format_args!("checking {} against the reference", counted(checked.len(), "row")));
    let run = Run { positions: cloud.positions.view(), index: &index, qkv, kind, scales: &scales, operator, seed };
    let error = run.error(&forward.out, &checked)?;

    progress("drawing");
    let view = View::new(arguments.view[0], arguments.view[1]);
    let query = chosen_query.unwrap_or_else(|| sound[geometry::choose_query(&sound_points, view, scales[head])]);
    let masked = kind != Kind::Uniform;
    let mut report = Report {
        points,
        dropped: cloud.dropped_rows.len(),
        set_aside: points - sound.len(),
        heads,
        head_size,
        attributes,
        mask: kind,
        softmax: operator.is_softmax,
        scale: if masked { scales.clone() } else { vec![] },
        engines: forward.engines.iter().map(ToString::to_string).collect(),
        plans: forward.plans,
        scale_proposed: masked && arguments.scale.is_empty(),
        tol,
        seconds,
        threads: rayon::current_num_threads(),
        instruction_set: InstructionSet::best().to_string(),
        error,
        checked_rows: checked.len(),
        query: cloud.kept_rows()[query],
        head,
        files: vec![],
    };
    let is_metric =
        cloud.format == Format::Procedural || cloud.format.is_sweep() || cloud.units == Units::Metres([1.0; 2]);
    let unit = is_metric.then_some("m");
    let name = arguments.cloud.path().and_then(Path::file_name).map(|name| name.to_string_lossy());
    let mut drawn = sound;
    let drawn_query =
        drawn.binary_search(&query).inspect_err(|&place| drawn.insert(place, query)).unwrap_or_else(|at| at);
    let mut samples = run.mask_samples(query, head, forward.engines[head])?;
    let select = |values: &ndarray::Array1<f64>| values.select(ndarray::Axis(0), &drawn);
    (samples.exact, samples.applied) = (select(&samples.exact), select(&samples.applied));
    let picture = Picture {
        name: name.as_deref().unwrap_or("Procedural room"),
        details: details(&report, unit),
        keys: points,
        points: &up.turn_rows(&cloud.positions, drawn.iter().copied()),
        colors: cloud.attributes.get("color").map(|colors| colors.select(ndarray::Axis(0), &drawn)),
        normals: cloud.attributes.get("normal").map(|normals| up.turn_rows(normals, drawn.iter().copied())),
        unit,
        view,
        query: drawn_query,
        methods: ["Softmax", "Performer", operator.title()],
        rows: run.rows(query, head)?.each_ref().map(select),
        mask: samples,
    };
    let mut files = vec![(PICTURE, picture.draw()?)];
    if let Some(rows) = rows {
        files.push((TENSORS, tensors::encode(&forward.out, &rows)?));
    }
    report.files = arguments.out.write(files)?;
    Ok(report)
}

/// Runs the operator on one point, so that it refuses bad options before any long work.
fn check_options(arguments: &Arguments, head_size: usize) -> geoattn::Result<()> {
    let (mask, x) = (arguments.mask.mask(0, &[1.0], 0)?, Array3::<f32>::ones((1, 1, head_size)));
    let index = PointIndex::new(Array2::zeros((1, 3)).view())?;
    arguments.operator(head_size).attention(&mask, [x.view(); 3], &index).map(drop)
}

fn point_in_row(cloud: &Cloud, row: usize) -> anyhow::Result<usize> {
    if row >= cloud.file_rows() {
        return Err(bad_input!("--query is {row}; expected a row below {}", cloud.file_rows()));
    }
    cloud.kept_rows().binary_search(&row).map_err(|_| bad_input!("--query is {row}, a row without a finite position"))
}

/// The facts beside the picture's title.
fn details(report: &Report, unit: Option<&str>) -> Vec<String> {
    let mask = report.scale.get(report.head).map_or("no mask".to_owned(), |&scale| {
        let unit = unit.map(|unit| format!(" {unit}")).unwrap_or_default();
        format!("{} mask of scale {}{unit}", report.mask.title(), Axis::number(scale))
    });
    vec![counted(report.points, "point"), mask, format!("query {}, head {}", report.query, report.head)]
}
