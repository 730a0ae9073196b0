//! The commands, one to a module. Each has its `Arguments`, and a `run` that returns a report.

mod attend;
mod bench;
mod cameras;
mod eval;
mod info;
mod predict;
mod train;

use crate::report;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Describe a point cloud or a camera rig
    Info(info::Arguments),
    /// Run RelFlexformer attention over a point cloud, measure its error and draw it
    Attend(attend::Arguments),
    /// Run URoPE over a rig's images, check its poses and depth anchors, and draw them
    Cameras(cameras::Arguments),
    /// Train a model on labelled scans, shapes or depth images
    Train(train::Arguments),
    /// Score a trained run on labelled data that it has not seen
    Eval(eval::Arguments),
    /// Label new data with a trained run
    Predict(predict::Arguments),
    /// Measure time and memory against the number of points, and plot them
    Bench(bench::Arguments),
}

impl Command {
    pub fn run(self, json: bool) -> anyhow::Result<()> {
        match self {
            Self::Info(arguments) => info::run(&arguments, json),
            Self::Attend(arguments) => report::print(&attend::run(&arguments)?, json),
            Self::Cameras(arguments) => report::print(&cameras::run(&arguments)?, json),
            Self::Train(arguments) => report::print(&train::run(&arguments)?, json),
            Self::Eval(arguments) => report::print(&eval::run(&arguments)?, json),
            Self::Predict(arguments) => report::print(&predict::run(&arguments)?, json),
            Self::Bench(arguments) => report::print(&bench::run(&arguments)?, json),
        }
    }
}
