//! `geoattn generate`: procedural scenes, as files that `train`, `eval` and `predict` read.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use geoattn::Lens;
use geoattn_data::{random_drive, random_mixed_rig, random_pair, write_drives, write_rectified, write_rig};
use geoattn_tasks::split::FIRST_TEST_SEED;
use rayon::prelude::*;
use serde::Serialize;

use crate::input::bad_input;
use crate::interrupt::Hold;
use crate::numbers::counted;
use crate::output;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// Rigs of eight views, each a transforms.json
    Views,
    /// Rectified pairs, each a Middlebury scene
    Stereo,
    /// Drives of twelve keyframes, as nuScenes' tables
    Detect,
}

#[derive(clap::Args)]
pub struct Arguments {
    task: Kind,

    /// A folder that does not exist yet
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// The scenes for training
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u64).range(..=10_000))]
    train: u64,

    /// The scenes for scoring, which no procedural run has seen
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    val: u64,

    /// For views, a comma list of pinhole, fisheye and panorama, of which each view draws one [default: pinhole]
    #[arg(long, value_name = "LENS", value_delimiter = ',')]
    lenses: Vec<Lens>,
}

#[derive(Serialize)]
pub struct Report {
    folder: String,
    train: u64,
    val: u64,
}

fn write(task: Kind, folder: &Path, train: u64, val: u64, lenses: &[Lens]) -> std::io::Result<()> {
    let parts = [("train", 0, train), ("val", FIRST_TEST_SEED, val)];
    let each = |write: &(dyn Fn(&Path, u64, u64) -> std::io::Result<()> + Sync)| {
        parts.iter().try_for_each(|&(name, first, count)| {
            (0..count).into_par_iter().try_for_each(|at| write(&folder.join(format!("{name}/{at:04}")), first, at))
        })
    };
    match task {
        Kind::Views => each(&|folder, first, at| write_rig(folder, &random_mixed_rig(first + at, 1.0, lenses))),
        Kind::Stereo => each(&|folder, first, at| write_rectified(folder, &random_pair(first + 2 * at))),
        Kind::Detect => {
            let [train, val] =
                parts.map(|(_, first, count)| (first..first + count).map(random_drive).collect::<Vec<_>>());
            write_drives(folder, &train, &val)
        }
    }
}

pub fn run(&Arguments { task, ref out, train, val, ref lenses }: &Arguments) -> anyhow::Result<Report> {
    if !lenses.is_empty() && !matches!(task, Kind::Views) {
        return Err(bad_input!("--lenses is for views; the other tasks take only pinholes"));
    }
    if out.exists() {
        return Err(bad_input!("--out {}: it exists; choose a new folder", out.display()));
    }
    output::prepare_files(&[out], None::<&Path>)?;
    // The folder gets its name once it is whole.
    let hold = Hold::new();
    let staging = tempfile::TempDir::with_prefix_in("unfinished-", std::path::absolute(out)?.parent().unwrap_or(out))?;
    let whole = staging.path().join("scenes");
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| write(task, &whole, train, val, lenses));
        while !writer.is_finished() {
            // A file in the folder's place makes the next write fail. If a writer is quicker, the next round tries again.
            if hold.is_interrupted() && !whole.is_file() {
                let _ = std::fs::rename(&whole, tempfile::tempdir_in(&staging)?.keep().join("stopped"));
                let _ = std::fs::File::create_new(&whole);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    if !hold.is_interrupted() {
        std::fs::rename(whole, out)?;
    }
    Ok(Report { folder: out.display().to_string(), train, val })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "Wrote {} for training and {} for scoring to {}.",
            counted(self.train as usize, "scene"),
            self.val,
            self.folder
        )
    }
}
