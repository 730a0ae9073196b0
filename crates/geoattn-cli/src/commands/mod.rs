//! The commands, one to a file. Each has its `Arguments`, and a `run` that returns a report.

mod info;

use crate::report;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Describe a point cloud: its size, bounds and attributes
    Info(info::Arguments),
}

impl Command {
    pub fn run(self, json: bool) -> anyhow::Result<()> {
        match self {
            Self::Info(arguments) => report::print(&info::run(&arguments)?, json),
        }
    }
}
