//! `geoattn-tasks` for the PyTorch networks: configs, examples, run folders and scores.
//!
//! A config travels as the text of its `config.toml`, so that it can be pickled and sent to other ranks.

mod commands;
mod config;
mod errors;
mod examples;
mod exchange;
mod ground;
mod host;
mod runs;
mod training;

pub use commands::{EvalCommand, SubmitCommand, TrainCommand, act_as_program, say};
pub use config::{describe, learning_rates, mask_seeds};
pub use examples::Examples;
pub use ground::over_ground;
pub use runs::{evaluate, first_weights, label, open_run, save_run};
pub use training::{Training, validates_after};
