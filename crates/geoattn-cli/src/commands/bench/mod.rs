//! `geoattn bench`: time and memory against the number of points, on the procedural room.

mod measure;
mod picture;
mod report;

use anyhow::Context;
use clap::builder::RangedU64ValueParser;
use geoattn::{Engine, InstructionSet};

use crate::limits;
use crate::masks::{self, Kind};
use crate::numbers::{counted, short};
use crate::output::OutputFolder;
use crate::report::progress;
use measure::{DENSE_SCALE, Workload};
use report::{Report, Series};

const PICTURE: &str = "bench.png";
const FEWEST_POINTS: usize = 1000;
const TOL: f64 = 1e-3;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    out: OutputFolder,

    /// The largest cloud. Lengths run 1,000, 3,000, 10,000 and so on up to it
    #[arg(long, value_name = "L", default_value_t = 1_000_000)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(FEWEST_POINTS as u64..=100_000_000))]
    max_points: usize,

    /// Stop a series before a run that would take longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = 10.0, value_parser = seconds, allow_negative_numbers = true)]
    max_seconds: f64,

    /// The masks' scale in metres. The room measures 6 by 5 by 2.6
    #[arg(long, value_name = "S", default_value_t = 0.25, value_parser = masks::scale, allow_negative_numbers = true)]
    scale: f64,

    /// The number of heads
    #[arg(long, value_name = "H", default_value_t = 4, value_parser = limits::heads())]
    heads: usize,

    /// Channels a head
    #[arg(long, value_name = "D", default_value_t = 16, value_parser = limits::head_size())]
    head_size: usize,

    /// Run the backward pass to q, k and v too
    #[arg(long)]
    backward: bool,
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|seconds: &f64| seconds.is_finite() && *seconds > 0.0).ok_or("expected a number above 0")
}

pub fn run(arguments: &Arguments) -> anyhow::Result<Report> {
    let &Arguments { max_points, max_seconds, scale, heads, head_size, backward, .. } = arguments;
    limits::check_shape([max_points, heads, head_size]).context("--max-points")?;
    arguments.out.prepare(&[PICTURE], &[])?;
    // The name, the operator, and the power of the length that its time grows with.
    let near_linear = |kind: Kind| (kind.title(), kind, scale, Engine::Auto, 1);
    let contenders = [
        near_linear(Kind::Uniform),
        near_linear(Kind::Spectral),
        near_linear(Kind::Gaussian),
        near_linear(Kind::Laplace),
        ("All pairs", Kind::Gaussian, DENSE_SCALE, Engine::Pairs, 2),
    ];
    let mut series = contenders.map(|(name, ..)| Series { name, runs: vec![], stopped_before: None });
    let lengths = lengths(max_points);
    for &points in &lengths {
        let mut workload = None;
        for (series, (name, kind, scale, engine, power)) in series.iter_mut().zip(contenders) {
            if series.stopped_before.is_some() {
                continue;
            }
            let forecast = series.runs.last().map(|run| run.seconds * (points as f64 / run.points as f64).powi(power));
            if let Some(forecast) = forecast.filter(|&forecast| forecast > max_seconds) {
                progress(format_args!("{name}: stopped, as the next run would take about {} s", short(forecast)));
                series.stopped_before = Some(points);
                continue;
            }
            if workload.is_none() {
                limits::check_memory([points, heads, head_size]).context("--max-points")?;
            }
            let workload = workload.get_or_insert_with(|| Workload::new([points, heads, head_size], backward));
            let mask = kind.mask(0, &vec![scale; heads], 0)?;
            let run = workload.measure(geoattn::RelFlex::new(&mask).tol(TOL).engine(engine))?;
            progress(format_args!("{name}: {} in {} s", counted(points, "point"), short(run.seconds)));
            series.runs.push(run);
        }
    }
    let mut report = Report {
        scene: "procedural room",
        scale,
        tol: TOL,
        heads,
        head_size,
        backward,
        threads: rayon::current_num_threads(),
        instruction_set: InstructionSet::best().to_string(),
        max_seconds,
        lengths,
        series: series.into(),
        files: vec![],
    };
    report.files = arguments.out.write(vec![(PICTURE, picture::draw(&report)?)])?;
    Ok(report)
}

/// The numbers of points to measure: two for each power of ten, and `most` itself.
fn lengths(most: usize) -> Vec<usize> {
    let powers = std::iter::successors(Some(FEWEST_POINTS), |power| Some(power * 10));
    powers.flat_map(|power| [power, 3 * power]).take_while(|&length| length < most).chain([most]).collect()
}
