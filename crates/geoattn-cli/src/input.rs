//! The cloud that a command works on, and the error for input that it cannot use.

use std::path::{Path, PathBuf};

use geoattn_data::{Cloud, CloudReader};
use geoattn_models::{Reading, Task};

use crate::rig::RigFlags;

/// Dense enough to show chair legs in a picture, and small enough for a first run to be quick.
const ROOM_POINTS: usize = 100_000;
const ROOM_SEED: u64 = 0;

#[derive(clap::Args)]
pub struct CloudSource {
    /// A PLY, PCD, LAS, LAZ, E57, OFF, XYZ, PTS, CSV, TXT, NPY, NPZ, KITTI or nuScenes file [default: a procedural room]
    path: Option<PathBuf>,

    #[command(flatten)]
    width: SweepWidth,
}

impl CloudSource {
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn load(&self) -> Result<Cloud, geoattn_data::Error> {
        self.width.load(self.path())
    }
}

#[derive(clap::Args)]
pub struct SweepWidth {
    /// The float32 values for each point of a .bin file, of which x, y and z come first [default: 4 or 5, as the values show]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(3..=64))]
    floats_per_point: Option<u8>,
}

impl SweepWidth {
    fn count(&self) -> Option<usize> {
        self.floats_per_point.map(usize::from)
    }

    /// The cloud at `path`, or without one a procedural room.
    pub fn load(&self, path: Option<&Path>) -> Result<Cloud, geoattn_data::Error> {
        let Some(path) = path else { return Ok(geoattn_data::room(ROOM_POINTS, ROOM_SEED)) };
        CloudReader::default().floats_per_point(self.count()).cloud(path)
    }
}

/// What a model's data may leave unsaid.
#[derive(clap::Args)]
#[command(next_help_heading = "Reading the data")]
pub struct ReadingFlags {
    /// The metres in a unit of the clouds, such as 0.3048 for feet [default: what a LAS file states, or 1]
    #[arg(long, value_name = "METRES")]
    unit: Option<f64>,

    #[command(flatten)]
    width: SweepWidth,

    /// The depth camera's intrinsics, in pixels [default: from intrinsics.json or intrinsics.txt]
    #[arg(long, value_name = "FX,FY,CX,CY", value_parser = numbers::<4>)]
    intrinsics: Option<[f64; 4]>,

    /// The units in a metre of the depth images [default: from intrinsics.json, or 1000]
    #[arg(long, value_name = "N")]
    depth_units_per_metre: Option<f64>,

    /// The depths that a stereo pair's scene lies between [default: from its calibration or its points; 0.5,10 for RGB-D]
    #[arg(long, value_name = "NEAR,FAR", value_parser = numbers::<2>)]
    depth_range: Option<[f64; 2]>,

    #[command(flatten)]
    rigs: RigFlags,
}

fn numbers<const N: usize>(text: &str) -> Result<[f64; N], String> {
    let numbers: Option<Vec<f64>> = text.split(',').map(|part| part.trim().parse().ok()).collect();
    numbers
        .and_then(|numbers| numbers.try_into().ok())
        .ok_or_else(|| format!("expected {N} numbers with commas between them"))
}

impl ReadingFlags {
    /// Refuses a flag that the task would not read.
    pub fn check(&self, task: Task) -> anyhow::Result<()> {
        let flags = [
            ("unit", self.unit.is_some()),
            ("floats-per-point", self.width.floats_per_point.is_some()),
            ("intrinsics", self.intrinsics.is_some()),
            ("depth-units-per-metre", self.depth_units_per_metre.is_some()),
            ("depth-range", self.depth_range.is_some()),
            ("pose", self.rigs.pose.is_some()),
            ("axes", self.rigs.axes.is_some()),
            ("orientation", self.rigs.orientation.is_some()),
        ];
        let reads = |task: Task, name: &str| task.profile().reading.contains(&name);
        let Some((name, _)) = flags.into_iter().find(|&(name, is_given)| is_given && !reads(task, name)) else {
            return Ok(());
        };
        let tasks = Task::ALL.iter().filter(|(task, _)| reads(*task, name)).map(|(task, _)| task.to_string());
        let tasks = Vec::from_iter(tasks).join(" and ");
        Err(anyhow::Error::new(BadInput(format!("--{name} is for {tasks}; the task is {task}"))))
    }

    pub fn get(&self) -> Reading {
        let mut reading = Reading::default();
        (reading.unit, reading.intrinsics, reading.depth_units_per_metre) =
            (self.unit, self.intrinsics, self.depth_units_per_metre);
        reading.depth_range = self.depth_range;
        reading.floats_per_point = self.width.count();
        (reading.pose, reading.axes, reading.orientation) = (self.rigs.pose, self.rigs.axes, self.rigs.orientation);
        reading
    }
}

/// The decoders of LAZ and E57 panic on some damaged files. The readers turn that into an error, which is all that a user needs.
pub fn silence_decoder_panics() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|location| ["laz-", "e57-"].iter().any(|name| location.file().contains(name)))
        {
            report(panic);
        }
    }));
}

/// An option or a file that the user must change. The message names it, what it was and what was expected.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

macro_rules! bad_input {
    ($($message:tt)+) => { anyhow::Error::new($crate::input::BadInput(format!($($message)+))) };
}

pub(crate) use bad_input;
