//! The flags that several commands have.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use geoattn::Axes;
use geoattn_data::{Direction, Orientation, RigReading};
use geoattn_tasks::{Error, Reading, Task};

#[derive(clap::Args)]
pub struct CommonFlags {
    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    pub json: bool,

    /// Number of worker threads [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
}

#[derive(clap::Args)]
pub struct SweepWidth {
    /// The float32 values for each point of a .bin file, of which x, y and z come first [default: 4 or 5, as the values show]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(3..=64))]
    floats_per_point: Option<u8>,
}

impl SweepWidth {
    pub fn count(&self) -> Option<usize> {
        self.floats_per_point.map(usize::from)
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
        Err(Error::Unsuitable(format!("--{name} is for {tasks}; the task is {task}")).into())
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

/// What posed images may leave unsaid.
#[derive(clap::Args)]
pub struct RigFlags {
    /// Read a rig's poses in this direction, rather than in the format's own
    #[arg(long, value_parser = either([("world_to_camera", Direction::WorldToCamera), ("camera_to_world", Direction::CameraToWorld)]))]
    pub pose: Option<Direction>,

    /// Read a rig's poses in these axes, rather than in the format's own
    #[arg(long, value_parser = either([("opencv", Axes::OpenCv), ("opengl", Axes::OpenGl)]))]
    pub axes: Option<Axes>,

    /// Whether images were calibrated as they are stored, or as their EXIF orientation turns them [default: as their
    /// proportions or their matches show]
    #[arg(long, value_parser = either([("stored", Orientation::Stored), ("exif", Orientation::Exif)]))]
    pub orientation: Option<Orientation>,
}

/// Parses one of two names.
fn either<T: Copy + Send + Sync + 'static>(
    [first, second]: [(&'static str, T); 2],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new([first.0, second.0]).map(move |name| if name == first.0 { first.1 } else { second.1 })
}

impl RigFlags {
    pub fn get(&self) -> RigReading {
        let mut reading = RigReading::default();
        (reading.direction, reading.axes, reading.orientation) = (self.pose, self.axes, self.orientation);
        reading
    }
}
