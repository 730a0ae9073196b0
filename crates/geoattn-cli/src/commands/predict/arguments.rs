//! The arguments of `geoattn predict`, and the checks of its outputs.

use std::path::{Path, PathBuf, absolute};

use geoattn_console::flags::ReadingFlags;
use geoattn_models::Task;
use geoattn_tasks::tiles::Options;

use crate::input::bad_input;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// `airborne`, the built-in run for airborne LiDAR, or the folder that `train` made
    pub run: PathBuf,

    /// A cloud, or a folder of tiles; shapes; a colour image with its depth, or a folder of frames; a rig; stereo pairs; or nuScenes' tables
    pub input: PathBuf,

    /// For a cloud, a folder/ or a .las, .laz, .ply, .pcd, .csv, .xyz, .txt, .npy, .label or .bin; for shapes, a .csv; for frames,
    /// a folder or one .png; for pairs, a folder, one .png of depth or one .pfm of disparity; for tiles and the rest, a folder
    #[arg(long, value_name = "OUTPUT")]
    pub out: PathBuf,

    /// Draw the result too
    #[arg(long, value_name = "PNG")]
    pub draw: Option<PathBuf>,

    /// For clouds: the classes that points keep if they have them already, such as 2,9
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    pub keep: Vec<u16>,

    /// For clouds: add the attribute `confidence`, the probability from 0 to 1 that a point's class is right
    #[arg(long)]
    pub confidence: bool,

    /// For tiles: also replace outputs that were edited, or that came from elsewhere
    #[arg(long)]
    pub overwrite: bool,

    /// For views: the number of context views [default: as in training]
    #[arg(long, value_name = "N")]
    pub context: Option<usize>,

    #[command(flatten)]
    pub reading: ReadingFlags,
}

pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

impl Arguments {
    /// Refuses a flag that the run's `task` would not read.
    pub fn check(&self, task: Task) -> anyhow::Result<()> {
        let flags = [
            ("context", self.context.is_some(), Task::Views),
            ("keep", !self.keep.is_empty(), Task::Segment),
            ("confidence", self.confidence, Task::Segment),
            ("overwrite", self.overwrite, Task::Segment),
        ];
        match flags.into_iter().find(|&(_, is_given, reader)| is_given && reader != task) {
            Some((name, _, reader)) => Err(bad_input!("--{name} is for {reader}; the run's task is {task}")),
            None => self.reading.check(task),
        }
    }

    /// What the flags ask of labelled clouds.
    pub fn options(&self) -> Options {
        let keep = std::collections::BTreeSet::from_iter(self.keep.iter().copied());
        Options { keep: keep.into_iter().collect(), confidence: self.confidence, reading: self.reading.get() }
    }

    /// Checks that the `outputs` and the picture can be written, and that none is among the `inputs` or the run's data.
    pub fn prepare(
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
    pub fn folder(&self) -> anyhow::Result<&Path> {
        if ["png", "jpg", "json"].iter().any(|extension| has_extension(&self.out, extension)) {
            return Err(bad_input!("--out {}: expected a folder", self.out.display()));
        }
        Ok(&self.out)
    }

    pub fn title(&self) -> String {
        self.input.file_name().unwrap_or(self.input.as_os_str()).to_string_lossy().into_owned()
    }
}
