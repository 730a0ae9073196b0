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

mod classify;
mod config;
mod detect;
mod error;
#[doc(hidden)]
pub mod memory;
mod metrics;
mod network;
#[doc(hidden)]
pub mod numbers;
mod points;
mod rgbd;
mod run;
mod segment;
mod settings;
mod stereo;
mod task;
mod train;
mod views;
mod vision;

pub use classify::Guess;
pub use config::Class;
pub use detect::{DetectMetrics, ObjectScore, score_detections};
pub use error::{Error, Result};
pub use metrics::{ClassMetrics, ClassScore, Metrics};
pub use rgbd::LabelledFrame;
pub use run::{Evaluation, Run};
pub use segment::LabelledCloud;
#[doc(hidden)]
pub use segment::sound_rows;
pub use settings::{Overrides, Reading};
pub use stereo::{Depth, StereoMetrics};
pub use task::{Score, Task};
pub use train::{Event, History, Preset, Start, Trained, Training};
pub use views::{Rendered, Study, ViewMetrics, psnr, ssim};
#[doc(hidden)]
pub use {
    run::training_files,
    train::{Rehearsal, is_run},
};
