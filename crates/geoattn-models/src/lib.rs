//! RelFlexformer models for point clouds and URoPE models for posed images, which train and run on the CPU.
//!
//! A [`Training`] makes a run folder for a [`Task`], and a [`Run`] applies one.
//!
//! ```
//! use geoattn_models::{Overrides, Reading, Run, Task, Training};
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # std::fs::create_dir("tiles")?;
//! # let rows: String = (0..400).map(|at| format!("{},{},{},{}\n", at % 20, at / 20, at % 2, 2 + at % 2 * 4)).collect();
//! # for name in ["tiles/0.csv", "new.csv"] {
//! #     std::fs::write(name, format!("x,y,z,class\n{rows}"))?;
//! # }
//!
//! let overrides = Overrides::default().set("classes", [2, 6]).set("steps", 2);
//! Training::new(Task::Segment, "run").data(["tiles"]).overrides(overrides).run(|_| ())?;
//!
//! let cloud = geoattn_data::read_cloud("new.csv")?;
//! let labelled = Run::open("run")?.segment(cloud, "new.csv", &Reading::default())?;
//! let file = geoattn_data::with_classes("new.csv", "labelled.ply", &labelled.codes)?;
//! std::fs::write("labelled.ply", file)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod network;
mod points;
mod run;
mod train;
mod vision;

mod classify;
mod detect;
mod rgbd;
mod segment;
mod stereo;
mod tiles;
mod views;

#[doc(inline)]
pub use geoattn_tasks::{
    Class, ClassMetrics, ClassScore, Depth, DetectMetrics, Error, Evaluation, Event, Guess, History, LabelledCloud,
    LabelledFrame, Metrics, ObjectScore, Overrides, Preset, Reading, Rendered, Result, Score, Start, StereoMetrics,
    Study, Task, ViewMetrics, psnr, score_detections, ssim,
};
pub use run::Run;
#[doc(hidden)]
pub use train::StepBenchmark;
pub use train::{Trained, Training};
