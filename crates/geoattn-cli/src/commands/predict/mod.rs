//! `geoattn predict`: a run's results for new data.

mod boxes;
mod depths;
mod frames;
mod picture;
mod scan;
mod shapes;
mod views;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf, absolute};
use std::time::Instant;

use geoattn_models::{Run, Task};
use serde::Serialize;

use crate::input::{ReadingFlags, bad_input};
use crate::numbers::{counted, grouped, listed};
use crate::{output, report, scores};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that `train` made
    run: PathBuf,

    /// A cloud; shapes; a colour image with its depth, or a folder of frames; a rig; stereo pairs; or nuScenes' tables
    input: PathBuf,

    /// For a cloud, a .las, .laz, .ply, .pcd, .csv, .xyz, .txt, .npy, .label or .bin; for shapes, a .csv; for frames,
    /// a folder or one .png; for pairs, a folder, one .png of depth or one .pfm of disparity; otherwise a folder
    #[arg(long, value_name = "OUTPUT")]
    out: PathBuf,

    /// Draw the result too
    #[arg(long, value_name = "PNG")]
    draw: Option<PathBuf>,

    /// For views: the number of context views [default: as in training]
    #[arg(long, value_name = "N")]
    context: Option<usize>,

    #[command(flatten)]
    reading: ReadingFlags,
}

/// What a task has made of the input. Nothing of it is written yet.
#[derive(Default)]
struct Outcome {
    files: Vec<(PathBuf, Vec<u8>)>,
    predicted: usize,
    counts: BTreeMap<i64, usize>,
    kept: usize,
    set_aside: usize,
    warnings: Vec<String>,
}

impl Outcome {
    fn count(&mut self, codes: impl IntoIterator<Item = i64>) {
        codes.into_iter().for_each(|code| *self.counts.entry(code).or_default() += 1);
    }
}

#[derive(Serialize)]
pub struct Report {
    task: Task,
    /// The number of points, shapes, pixels, views, pairs or keyframes.
    predicted: usize,
    /// The number of points that keep the class that they had.
    kept: usize,
    /// The points that are noise, withheld or without a return, and so had no effect on the others.
    set_aside: usize,
    classes: Vec<Count>,
    seconds: f64,
    files: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Count {
    code: i64,
    name: String,
    count: usize,
    #[serde(skip)]
    title: String,
}

/// The classes in a result, with those that are kept from the input.
fn counts(run: &Run, outcome: &Outcome) -> Vec<Count> {
    let one = |(&code, &count): (&i64, &usize)| match run.classes().iter().find(|class| class.code == code) {
        Some(class) => Count { code, name: class.name.clone(), count, title: scores::name(run.task(), class) },
        None if run.task() == Task::Detect => {
            let name = geoattn_data::OBJECT_CLASSES[code as usize];
            Count { code, name: name.into(), count, title: name.into() }
        }
        None => Count { code, name: String::new(), count, title: format!("{code} (kept)") },
    };
    outcome.counts.iter().map(one).collect()
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

impl Arguments {
    /// Checks that the `outputs` and the picture can be written, and that none is among the `inputs` or the run's data.
    fn prepare(
        &self,
        outputs: impl IntoIterator<Item = impl AsRef<Path>>,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> anyhow::Result<()> {
        let outputs = Vec::from_iter(outputs);
        let outputs: Vec<_> = outputs.iter().map(AsRef::as_ref).collect();
        let is_output = |path: &Path| outputs.iter().any(|output| absolute(output).ok() == absolute(path).ok());
        if let Some(path) = self.draw.as_deref().filter(|path| !has_extension(path, "png") || is_output(path)) {
            return Err(bad_input!(
                "--draw {}: expected another name than the output's, that ends in .png",
                path.display()
            ));
        }
        output::prepare_results(&[&outputs, self.draw.as_deref().as_slice()].concat(), inputs, &self.run)
    }

    /// The output, for a task that writes several files.
    fn folder(&self) -> anyhow::Result<&Path> {
        if ["png", "jpg", "json"].iter().any(|extension| has_extension(&self.out, extension)) {
            return Err(bad_input!("--out {}: expected a folder", self.out.display()));
        }
        Ok(&self.out)
    }

    fn title(&self) -> String {
        self.input.file_name().unwrap_or(self.input.as_os_str()).to_string_lossy().into_owned()
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<Report> {
    let (start, run) = (Instant::now(), Run::open(&arguments.run)?);
    if arguments.context.is_some() && run.task() != Task::Views {
        return Err(bad_input!("--context is for views; the run's task is {}", run.task()));
    }
    arguments.reading.check(run.task())?;
    let outcome = match run.task() {
        Task::Views => views::predict(&run, arguments),
        Task::Stereo => depths::predict(&run, arguments),
        Task::Detect => boxes::predict(&run, arguments),
        Task::Classify => shapes::predict(&run, arguments),
        Task::Rgbd => frames::predict(&run, arguments),
        Task::Segment => scan::predict(&run, arguments),
    }?;
    outcome.warnings.iter().for_each(report::warn);
    let files = output::write(&outcome.files)?;
    Ok(Report {
        task: run.task(),
        predicted: if run.task().has_classes() { outcome.counts.values().sum() } else { outcome.predicted },
        kept: outcome.kept,
        set_aside: outcome.set_aside,
        classes: counts(&run, &outcome),
        seconds: start.elapsed().as_secs_f64(),
        files,
        warnings: outcome.warnings,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let noun = self.task.profile().target;
        let verb = match self.task {
            Task::Views => "Rendered",
            Task::Stereo => "Matched",
            Task::Detect => "Searched",
            Task::Segment | Task::Classify | Task::Rgbd => "Labelled",
        };
        writeln!(
            f,
            "{verb} {} in {:.1} s, and wrote {}.",
            counted(self.predicted, noun),
            self.seconds,
            listed(&self.files)
        )?;
        if self.kept > 0 {
            writeln!(f, "{} kept the class in the input.", counted(self.kept, noun))?;
        }
        if self.set_aside > 0 {
            writeln!(f, "{} took no part: noise, withheld, or without a return.", counted(self.set_aside, noun))?;
        }
        if !self.classes.is_empty() {
            writeln!(f)?;
        }
        report::table(
            f,
            &self
                .classes
                .iter()
                .map(|class| (&class.title[..], format!("{:>11}", grouped(class.count))))
                .collect::<Vec<_>>(),
        )
    }
}
