//! What a user may choose about a run. docs/training.md gives each setting's meaning and default.

mod file;
mod limits;
mod reading;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::Table;

use crate::error::{Result, unsuitable};
pub use file::parse;
pub(crate) use file::read_text;
pub(crate) use file::{MOST_BYTES, read_toml};
pub use reading::Reading;

/// The number of channels in a head of the network for points.
pub const HEAD_SIZE: usize = 16;

pub(crate) const MOST_CONTEXT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Attention {
    Softmax,
    Performer,
    Relflex,
    RelflexSampled,
    /// Softmax under the local mask.
    Masked,
}

/// The kind of a local mask.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MaskShape {
    Gaussian,
    Laplace,
    Ball,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rotary {
    None,
    PointRope,
    String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AnchorsBy {
    Head,
    Channel,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Optimiser {
    Adamw,
    Muon,
}

/// The settings of a run. A task reads those that its profile names, and finds any `None` among them from the data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default = "Settings::common")]
pub struct Settings {
    pub seed: u32,
    pub steps: usize,
    pub batch: usize,
    pub optimiser: Optimiser,
    pub learning_rate: f64,
    pub weight_decay: f64,
    pub balance: f64,
    pub smoothing: f64,
    pub augment: bool,
    pub validation: f64,
    /// The name of the benchmark whose rules the run follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub benchmark: Option<String>,
    /// The benchmark's fold that is scored, and not learned from, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fold: Option<usize>,
    /// Whether training leaves out the driving sets' validation sweeps. Runs that do not say have learned from them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub official_splits: Option<bool>,
    pub attention: Attention,
    pub rotary: Rotary,
    /// The local mask of an attention that has one. Without it, that is a Gaussian.
    pub mask: Option<MaskShape>,
    pub widths: Vec<usize>,
    pub blocks: Vec<usize>,
    pub tol: f64,
    pub classes: Option<Vec<i64>>,
    pub labels: Option<String>,
    pub attributes: Option<Vec<String>>,
    pub voxel: Option<f64>,
    pub crop: Option<f64>,
    pub airborne: Option<bool>,
    /// The run to fine-tune.
    pub from: Option<PathBuf>,
    /// By the start of a file's name and by a code in it, the classes that a point of that code may be.
    pub meanings: Option<BTreeMap<String, BTreeMap<String, Vec<i64>>>>,
    pub temperature: Option<f64>,
    pub other_threshold: Option<f64>,
    pub points: Option<usize>,
    pub image_width: Option<usize>,
    /// The name of an encoding. Each task on posed images has its own set of them.
    pub encoding: String,
    pub width: usize,
    pub layers: usize,
    pub heads: usize,
    pub expansion: usize,
    /// An MLP's hidden width, in place of the `expansion`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mlp_width: Option<usize>,
    /// Whether each head's queries and keys go through an RMS norm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qk_norm: Option<bool>,
    /// The weight of a perceptual loss beside the squared error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub perceptual: Option<f64>,
    pub patch: usize,
    pub anchors: usize,
    pub anchors_by: AnchorsBy,
    pub context: usize,
    pub stride: usize,
    /// Whether a rig that holds out frames validates on others than it tests. Runs that lack the setting do not.
    pub validate_apart: Option<bool>,
    /// The names of the lenses of which each view of a procedural rig draws one.
    pub lenses: Option<Vec<String>>,
    pub candidates: usize,
    /// Whether the network's depths are refined at the pair's own size. Runs that lack the setting leave them.
    pub refine: Option<bool>,
    pub queries: usize,
    pub memory: bool,
    pub reach: Option<f64>,
}

impl Settings {
    /// The defaults from which each task's own start.
    pub fn common() -> Self {
        Self {
            seed: 0,
            steps: 1000,
            batch: 8,
            optimiser: Optimiser::Adamw,
            learning_rate: 4e-3,
            weight_decay: 0.05,
            balance: 0.5,
            smoothing: 0.0,
            augment: true,
            validation: 0.15,
            benchmark: None,
            fold: None,
            official_splits: None,
            attention: Attention::Relflex,
            rotary: Rotary::None,
            mask: None,
            widths: vec![32, 64, 96],
            blocks: vec![1, 2, 2],
            tol: 1e-2,
            classes: None,
            labels: None,
            attributes: None,
            voxel: None,
            crop: None,
            airborne: None,
            from: None,
            meanings: None,
            temperature: None,
            other_threshold: None,
            points: None,
            image_width: None,
            encoding: "urope".into(),
            width: 64,
            layers: 3,
            heads: 4,
            expansion: 2,
            mlp_width: None,
            qk_norm: None,
            perceptual: None,
            patch: 4,
            anchors: 4,
            anchors_by: AnchorsBy::Head,
            context: 2,
            stride: 1,
            validate_apart: None,
            lenses: None,
            candidates: 32,
            refine: None,
            queries: 96,
            memory: false,
            reach: None,
        }
    }

    /// The hidden width of an MLP in a network for images.
    pub fn hidden_width(&self) -> usize {
        self.mlp_width.unwrap_or(self.expansion * self.width)
    }

    /// The one of a `task`'s encodings that the settings name.
    pub(crate) fn encoding_among<E: Copy>(&self, task: &str, encodings: &[(&str, E)]) -> Result<E> {
        encodings.iter().find(|(name, _)| *name == self.encoding).map(|&(_, encoding)| encoding).ok_or_else(|| {
            let names = Vec::from_iter(encodings.iter().map(|&(name, _)| name)).join(", ");
            unsuitable!("`encoding` is {}; {task} has {names}", self.encoding.escape_debug())
        })
    }

    /// The learning rate at a step, counted from 0. It rises in a line, and falls along a cosine.
    pub fn learning_rate_at(&self, step: usize) -> f64 {
        /// The share of the steps over which the rate rises.
        const WARM_UP: f64 = 0.06;
        let done = (step as f64 + 0.5) / self.steps as f64;
        self.learning_rate * (done / WARM_UP).min(1.0) * 0.5 * (1.0 + (std::f64::consts::PI * done).cos())
    }
}

pub(crate) fn table_of(value: &impl Serialize) -> Table {
    Table::try_from(value).expect("a struct of plain values")
}
