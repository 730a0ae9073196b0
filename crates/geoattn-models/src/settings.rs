//! What a user may choose about a run. docs/training.md gives each setting's meaning and default.

use std::path::Path;

use geoattn_data::Calibration;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::Task;
use crate::error::{Result, in_file, unsuitable};

/// The channels of a head.
pub(crate) const HEAD_SIZE: usize = 16;

pub(crate) const MOST_CONTEXT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Attention {
    Softmax,
    Performer,
    Relflex,
    RelflexSampled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Rotary {
    None,
    PointRope,
    String,
}

/// How attention between images learns where their tokens are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encoding {
    Urope,
    Plucker,
    Rope6d,
    Prope,
    Gta,
    None,
    Petr,
    Relflex,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AnchorsBy {
    Head,
    Channel,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Optimiser {
    Adamw,
    Muon,
}

/// Those that every task has.
const COMMON: [&str; 8] =
    ["seed", "steps", "batch", "optimiser", "learning_rate", "weight_decay", "augment", "validation"];

/// A task reads only [its own](Settings::of). A `None` among those is found from the data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default = "Settings::common")]
pub(crate) struct Settings {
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
    pub attention: Attention,
    pub rotary: Rotary,
    pub widths: Vec<usize>,
    pub blocks: Vec<usize>,
    pub tol: f64,
    pub classes: Option<Vec<i64>>,
    pub labels: Option<String>,
    pub attributes: Option<Vec<String>>,
    pub voxel: Option<f64>,
    pub crop: Option<f64>,
    pub points: Option<usize>,
    pub image_width: Option<usize>,
    pub encoding: Encoding,
    pub width: usize,
    pub layers: usize,
    pub heads: usize,
    pub expansion: usize,
    pub patch: usize,
    pub anchors: usize,
    pub anchors_by: AnchorsBy,
    pub context: usize,
    pub stride: usize,
    pub candidates: usize,
    pub queries: usize,
    pub memory: bool,
    pub reach: Option<f64>,
}

impl Settings {
    /// What the tasks have in common.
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
            attention: Attention::Relflex,
            rotary: Rotary::None,
            widths: vec![32, 64, 96],
            blocks: vec![1, 2, 2],
            tol: 1e-2,
            classes: None,
            labels: None,
            attributes: None,
            voxel: None,
            crop: None,
            points: None,
            image_width: None,
            encoding: Encoding::Urope,
            width: 64,
            layers: 3,
            heads: 4,
            expansion: 2,
            patch: 4,
            anchors: 4,
            anchors_by: AnchorsBy::Head,
            context: 2,
            stride: 1,
            candidates: 32,
            queries: 96,
            memory: false,
            reach: None,
        }
    }

    pub fn belongs(name: &str, task: Task) -> bool {
        COMMON.contains(&name) || task.recipe().own_settings().contains(&name)
    }

    /// Those that the task has, and that are set.
    pub fn of(&self, task: Task) -> Table {
        table_of(self).into_iter().filter(|(name, _)| Self::belongs(name, task)).collect()
    }

    pub fn check(&self) -> Result<()> {
        let is_length = |length: Option<f64>| length.is_none_or(|length| (1e-9..1e9).contains(&length));
        let is_width = |&width: &usize| width.is_multiple_of(HEAD_SIZE) && (1..=1024).contains(&width);
        let are_codes = |codes: &Vec<i64>| {
            let is_own =
                |(at, code): (usize, &i64)| (0..=i32::MAX.into()).contains(code) && !codes[..at].contains(code);
            (2..=crate::config::MOST_CLASSES).contains(&codes.len()) && codes.iter().enumerate().all(is_own)
        };
        let checks = [
            ("steps", (1..=10_000_000).contains(&self.steps), "1 to 10,000,000"),
            ("batch", (1..=1024).contains(&self.batch), "1 to 1,024"),
            ("learning_rate", self.learning_rate > 0.0 && self.learning_rate <= 1.0, "above 0, and at most 1"),
            ("weight_decay", (0.0..=1.0).contains(&self.weight_decay), "0 to 1"),
            ("balance", (0.0..=1.0).contains(&self.balance), "0 to 1"),
            ("smoothing", (0.0..=0.5).contains(&self.smoothing), "0 to 0.5"),
            ("validation", (0.0..=0.5).contains(&self.validation), "0 to 0.5"),
            (
                "widths",
                (1..=8).contains(&self.widths.len()) && self.widths.iter().all(is_width),
                "1 to 8 multiples of 16, up to 1,024",
            ),
            (
                "blocks",
                self.blocks.len() == self.widths.len() && self.blocks.iter().all(|&count| count <= 32),
                "0 to 32 for each of the widths",
            ),
            ("tol", (1e-5..=1e-2).contains(&self.tol), "1e-5 to 1e-2"),
            ("classes", self.classes.as_ref().is_none_or(are_codes), "2 to 1,024 distinct codes, none negative"),
            ("voxel", is_length(self.voxel), "a length above 0"),
            ("crop", is_length(self.crop), "a length above 0"),
            ("points", self.points.is_none_or(|points| (16..=65_536).contains(&points)), "16 to 65,536"),
            ("image_width", self.image_width.is_none_or(|width| (16..=2048).contains(&width)), "16 to 2,048"),
            ("layers", (1..=48).contains(&self.layers), "1 to 48"),
            ("heads", (1..=64).contains(&self.heads), "1 to 64"),
            (
                "width",
                (1..=2048).contains(&self.width)
                    && self.width.is_multiple_of(8 * self.heads)
                    && self.width >= 16 * self.heads,
                "up to 2,048, and for each of the `heads` a multiple of 8 from 16 on",
            ),
            ("expansion", (1..=8).contains(&self.expansion), "1 to 8"),
            ("patch", (2..=16).contains(&self.patch), "2 to 16"),
            ("anchors", self.heads.is_multiple_of(self.anchors), "a divisor of `heads`"),
            ("context", (1..=MOST_CONTEXT).contains(&self.context), "1 to 32"),
            ("stride", (1..=1000).contains(&self.stride), "1 to 1,000"),
            (
                "candidates",
                (8..=256).contains(&self.candidates) && self.candidates.is_multiple_of(4),
                "a multiple of 4, 8 to 256",
            ),
            ("queries", (8..=2000).contains(&self.queries), "8 to 2,000"),
            ("reach", self.reach.is_none_or(|reach| (1.0..=1000.0).contains(&reach)), "1 to 1,000 metres"),
        ];
        match checks.into_iter().find(|check| !check.1) {
            Some((name, _, expected)) => Err(unsuitable!("`{name}` is {}; expected {expected}", table_of(self)[name])),
            None => Ok(()),
        }
    }
}

pub(crate) fn table_of(value: &impl Serialize) -> Table {
    Table::try_from(value).expect("a struct of plain values")
}

/// Settings that take the place of a task's defaults.
#[derive(Clone, Debug, Default)]
pub struct Overrides(Table);

impl Overrides {
    /// From a TOML file of `name = value` lines.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut table: Table = read_toml(path)?;
        // A run's own config will do, to train another like it.
        if let (true, Some(Value::Table(settings))) = (table.contains_key("format"), table.get("settings")) {
            table = settings.clone();
        }
        Self(table).checked().map_err(in_file(path))
    }

    fn checked(self) -> Result<Self> {
        self.over(&Settings::common()).map(|_| self)
    }

    /// With one more.
    ///
    /// # Panics
    /// If TOML cannot hold `value`.
    pub fn set(mut self, name: &str, value: impl Serialize) -> Self {
        self.0.insert(name.to_owned(), Value::try_from(value).expect("a value that TOML can hold"));
        self
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn over(&self, defaults: &Settings) -> Result<Settings> {
        let mut table = table_of(defaults);
        table.extend(self.0.clone());
        table.try_into().map_err(|cause| unsuitable!("{}", cause.to_string().trim_end().replace('\n', ", ")))
    }
}

pub(crate) fn read_toml(path: &Path) -> Result<Table> {
    let bytes = std::fs::read(path).map_err(in_file(path))?;
    encoding_rs::UTF_8.decode(&bytes).0.parse().map_err(in_file(path))
}

/// What files may leave unsaid. Each overrules them, and holds only for the data that it is given with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reading {
    /// The metres in a unit of a cloud's positions.
    pub unit: Option<f64>,
    /// A depth camera's fx, fy, cx and cy, in pixels.
    pub intrinsics: Option<[f64; 4]>,
    /// The units in a metre of its images.
    pub depth_units_per_metre: Option<f64>,
    /// The nearest and the furthest depth that a pair's scene can have.
    pub depth_range: Option<[f64; 2]>,
}

impl Reading {
    /// For [`geoattn_data::find_frames`].
    pub fn calibration(&self) -> Calibration {
        Calibration::new(self.intrinsics, self.depth_units_per_metre)
    }
}
