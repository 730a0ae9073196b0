//! What geoattn's tasks are, apart from any network: their settings, splits, features, examples as plain arrays, tiling
//! and scores, and the run folder.
//!
//! [`Task`] names the tasks. `geoattn-models` gives each a Burn network, and exports all that is documented here.
//!
//! ```
//! use geoattn_tasks::Task;
//!
//! assert_eq!(Task::Segment.scores()[0].key, "miou");
//! ```
//!
//! The modules that these docs hide serve the trainers, and may change in any release. A task implements their `Recipe`,
//! and a trainer drives a `run::Session`.

mod classes;
mod error;
mod list;
mod metrics;
mod plane;
mod pool;

#[doc(hidden)]
pub mod benchmarks;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod numbers;
#[doc(hidden)]
pub mod points;
#[doc(hidden)]
pub mod profile;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod recipe;
#[doc(hidden)]
pub mod run;
#[doc(hidden)]
pub mod settings;
#[doc(hidden)]
pub mod split;
#[doc(hidden)]
pub mod tiles;
#[doc(hidden)]
pub mod vision;

#[doc(hidden)]
pub mod classify;
#[doc(hidden)]
pub mod detect;
#[doc(hidden)]
pub mod rgbd;
#[doc(hidden)]
pub mod segment;
#[doc(hidden)]
pub mod stereo;
#[doc(hidden)]
pub mod views;

pub use classes::Class;
pub use classify::Guess;
pub use detect::score_detections;
#[doc(hidden)]
pub use error::in_file;
pub use error::{Error, Result};
pub use list::Task;
pub use metrics::{
    ClassMetrics, ClassScore, DetectMetrics, Evaluation, Metrics, ObjectScore, Score, StereoMetrics, ViewMetrics,
};
#[doc(hidden)]
pub use pool::{Pooled, pool};
pub use rgbd::LabelledFrame;
pub use run::{Event, History, Overrides, Preset, Start};
pub use segment::LabelledCloud;
pub use settings::Reading;
pub use stereo::Depth;
pub use views::{Rendered, Study, psnr, ssim};
