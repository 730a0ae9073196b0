//! `geoattn info`: what a file holds.

mod cloud;
mod drives;
mod rig;

use std::path::PathBuf;

use geoattn_console::flags::SweepWidth;

use crate::input::load;
use crate::report::print;

#[derive(clap::Args)]
pub struct Arguments {
    /// A cloud, as for `attend`; a rig, as for `cameras`; or nuScenes' tables [default: a procedural room]
    path: Option<PathBuf>,

    #[command(flatten)]
    width: SweepWidth,
}

pub fn run(arguments: &Arguments, json: bool) -> anyhow::Result<()> {
    match arguments.path.as_deref() {
        Some(path) if geoattn_data::has_drives(path) => {
            print(&drives::describe(&geoattn_data::read_drives(path, geoattn_data::Split::All)?), json)
        }
        Some(path) if geoattn_data::is_rig(path) => match geoattn_data::read_rig(path) {
            Err(error @ geoattn_data::Error::NoRig { .. }) if path.is_dir() => {
                Err(anyhow::Error::from(error).context("a folder is read as a rig; for a point cloud, name its file"))
            }
            rig => print(&rig::describe(&rig?)?, json),
        },
        path => print(&cloud::describe(&load(path, &arguments.width)?), json),
    }
}
