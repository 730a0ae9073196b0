//! The commands, one to a module. Each has its `Arguments`, and a `run` that returns a report.

mod attend;
mod bench;
mod cameras;
mod eval;
mod generate;
mod info;
mod pool;
mod predict;
mod submit;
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
    /// Train a model on scans, shapes, depth images or posed images
    Train(train::Arguments),
    /// Score a trained run on data that it has not seen
    Eval(eval::Arguments),
    /// Apply a trained run to new data
    Predict(predict::Arguments),
    /// Label a benchmark's test split, as its server takes it
    Submit(submit::Arguments),
    /// Join the scores of a benchmark's folds
    Pool(pool::Arguments),
    /// Write procedural scenes in the layout of a real data set
    Generate(generate::Arguments),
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
            Self::Predict(arguments) => predict::run(&arguments, json),
            Self::Submit(arguments) => report::print(&submit::run(&arguments)?, json),
            Self::Pool(arguments) => report::print(&pool::run(&arguments)?, json),
            Self::Generate(arguments) => report::print(&generate::run(&arguments)?, json),
            Self::Bench(arguments) => report::print(&bench::run(&arguments)?, json),
        }
    }
}
