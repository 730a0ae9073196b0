//! The flags of `train`.

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use geoattn_tasks::run::Request;
use geoattn_tasks::{Overrides, Preset, Start, Task};

use crate::flags::ReadingFlags;

fn task_parser() -> impl TypedValueParser<Value = Task> {
    let names = Task::ALL.iter().map(|&(task, summary)| PossibleValue::new(task.profile().name).help(summary));
    let named = |name: String| Task::ALL.iter().map(|&(task, _)| task).find(|task| task.profile().name == name);
    PossibleValuesParser::new(names).map(move |name| named(name).expect("one of the possible values"))
}

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = task_parser())]
    pub task: Task,

    /// Labelled files or folders, rigs, pairs or nuScenes' tables [default: procedural scenes]
    pub data: Vec<PathBuf>,

    /// The run's folder, created if missing
    #[arg(long, value_name = "RUN", default_value = "run")]
    pub out: PathBuf,

    /// For segment: a finished run to fine-tune, or `airborne` for the built-in one. The classes may differ from its own
    #[arg(long, value_name = "RUN")]
    from: Option<String>,

    /// The class codes to learn. Other points are left out [default: all that the data holds]
    #[arg(long, value_name = "2,3,…", value_delimiter = ',')]
    classes: Option<Vec<i64>>,

    /// The kind of attention [default: relflex]
    #[arg(long, value_parser = ["softmax", "performer", "relflex", "relflex-sampled", "masked"])]
    attention: Option<String>,

    /// A rotary embedding on top of it [default: none]
    #[arg(long, value_parser = ["none", "pointrope", "string"])]
    rotary: Option<String>,

    /// How tokens of images learn where they are. views has plucker, rope6d, prope, gta, rayrope and urope-learned;
    /// stereo prope and none; and detect petr and relflex [default: urope]
    #[arg(long, value_parser = ["urope", "plucker", "rope6d", "prope", "gta", "rayrope", "urope-learned", "none", "petr", "relflex"])]
    encoding: Option<String>,

    /// For detect: carry queries from one keyframe to the next
    #[arg(long, num_args = 0, default_missing_value = "true")]
    memory: Option<bool>,

    /// Follow a benchmark's rules: its classes, its splits and its scores
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(geoattn_tasks::benchmarks::NAMES))]
    benchmark: Option<String>,

    /// For s3dis: the area that is scored, and not learned from [default: 5]
    #[arg(long, value_name = "N")]
    fold: Option<u32>,

    /// For a benchmark, or for views: the paper's size and schedule in place of the defaults
    #[arg(long, value_parser = ["paper"])]
    preset: Option<String>,

    /// The number of steps [default: a few minutes' worth on two cores, and more for many scans]
    #[arg(long, value_name = "N")]
    steps: Option<u32>,

    /// The crops, shapes, frames or examples in a step [default: the task's own]
    #[arg(long, value_name = "N")]
    batch: Option<u32>,

    /// For the first weights, the batches and the augmentation [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,

    /// A TOML file of settings, which the flags overrule
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Go on from the last checkpoint in the run's folder
    #[arg(long)]
    resume: bool,

    /// Replace a run that is already in the folder
    #[arg(long, conflicts_with = "resume")]
    overwrite: bool,

    #[command(flatten)]
    reading: ReadingFlags,
}

impl Arguments {
    pub fn request(&self) -> anyhow::Result<Request> {
        self.reading.check(self.task)?;
        let mut overrides = self.config.as_ref().map(Overrides::read).transpose()?.unwrap_or_default();
        macro_rules! flags {
            ($($name:ident),*) => {$(
                if let Some(value) = &self.$name {
                    overrides = overrides.set(stringify!($name), value);
                }
            )*};
        }
        flags!(benchmark, fold, from, classes, attention, rotary, encoding, memory, steps, batch, seed);
        let start = match (self.resume, self.overwrite) {
            (true, _) => Start::Resume,
            (_, true) => Start::Overwrite,
            _ => Start::New,
        };
        Ok(Request {
            task: self.task,
            folder: self.out.clone(),
            data: self.data.clone(),
            overrides,
            reading: self.reading.get(),
            start,
            preset: self.preset.as_ref().map(|_| Preset::Paper),
            has_perceptual_loss: true,
        })
    }
}
