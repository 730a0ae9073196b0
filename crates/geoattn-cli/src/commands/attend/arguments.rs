//! The options of `geoattn attend`, and the checks that need no file.

use std::path::PathBuf;

use geoattn::{Engine, Features};
use glam::DVec3;
use ndarray::Array2;

use super::operator::Operator;
use crate::input::{CloudSource, bad_input};
use crate::output::OutputFolder;
use crate::{limits, masks};

const HEADS: usize = 4;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub cloud: CloudSource,

    /// The mask, as a function of the distance r and the scale s
    #[arg(long, value_enum, default_value = "gaussian", ignore_case = true)]
    pub mask: masks::Kind,

    /// The mask's scale in the cloud's units, or a comma list with one for each head [default: from the spacing]
    #[arg(long, value_name = "S", value_delimiter = ',', value_parser = masks::scale, allow_negative_numbers = true)]
    pub scale: Vec<f64>,

    /// Softmax attention under the mask, in place of linear attention
    #[arg(long, conflicts_with_all = ["engine", "features"])]
    softmax: bool,

    /// The largest relative error of the output, from 1e-5 to 1e-2
    #[arg(long, value_name = "T", default_value_t = 1e-3, allow_negative_numbers = true)]
    pub tol: f64,

    #[command(flatten)]
    pub out: OutputFolder,

    /// A safetensors file with q, k and v, each [points, heads, channels]; the result goes to out.safetensors
    /// [default: features made from the points' attributes]
    #[arg(long, value_name = "FILE")]
    pub qkv: Option<PathBuf>,

    /// Heads of the made features [default: one for each of several scales, or 4]
    #[arg(long, value_name = "H", conflicts_with = "qkv", value_parser = limits::heads())]
    heads: Option<usize>,

    /// Channels a head of the made features
    #[arg(long, value_name = "D", conflicts_with = "qkv", default_value_t = 16)]
    #[arg(value_parser = limits::head_size())]
    pub head_size: usize,

    /// Overrule the planner
    #[arg(long, value_enum, default_value = "auto")]
    engine: EngineName,

    /// The feature map φ
    #[arg(long, value_enum, default_value = "relu")]
    features: FeatureName,

    /// Seeds the made features, FAVOR's projection and the spectral mask's frequencies
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,

    /// The point to draw the attention of: its row in the file, from 0 [default: one in plain view]
    #[arg(long, value_name = "ROW", help_heading = "Picture")]
    pub query: Option<usize>,

    /// The head to draw, from 0
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Picture")]
    pub head: usize,

    /// Where the viewer stands, in degrees around the vertical from +x, and above the horizon
    #[arg(long, value_name = "AZIMUTH,ELEVATION", default_value = "-55,32", allow_hyphen_values = true)]
    #[arg(value_parser = angles, help_heading = "Picture")]
    pub view: [f64; 2],

    /// The cloud's vertical axis, along which height is measured too
    #[arg(long, value_enum, default_value = "z", allow_hyphen_values = true, help_heading = "Picture")]
    pub up: Up,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum EngineName {
    Auto,
    Spectral,
    Grid,
    Pairs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FeatureName {
    Relu,
    Elu,
    Favor,
    Identity,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Up {
    Z,
    Y,
    #[value(name = "-y")]
    MinusY,
}

impl Up {
    /// Turns a vector so that z is up.
    pub fn turn(self, [x, y, z]: [f64; 3]) -> [f64; 3] {
        match self {
            Self::Z => [x, y, z],
            Self::Y => [x, -z, y],
            Self::MinusY => [x, z, -y],
        }
    }

    /// Some `rows` of `[L, 3]` vectors, turned so that z is up.
    pub fn turn_rows(self, vectors: &Array2<f64>, rows: impl IntoIterator<Item = usize>) -> Vec<DVec3> {
        rows.into_iter().map(|row| self.turn([0, 1, 2].map(|axis| vectors[(row, axis)])).into()).collect()
    }
}

fn angles(text: &str) -> Result<[f64; 2], &'static str> {
    let angle = |text: &str| text.trim().parse().ok().filter(|angle: &f64| angle.is_finite());
    let angles = text.split_once(',').and_then(|(azimuth, elevation)| Some([angle(azimuth)?, angle(elevation)?]));
    angles.ok_or("expected two angles in degrees, such as -55,32")
}

impl Arguments {
    /// The attention for heads of `size` channels.
    pub fn operator(&self, size: usize) -> Operator {
        let engine = match self.engine {
            EngineName::Auto => Engine::Auto,
            EngineName::Spectral => Engine::Spectral,
            EngineName::Grid => Engine::Grid,
            EngineName::Pairs => Engine::Pairs,
        };
        let features = match self.features {
            FeatureName::Relu => Features::Relu,
            FeatureName::Elu => Features::Elu,
            FeatureName::Favor => Features::Favor { count: (2 * size).min(256), seed: self.seed },
            FeatureName::Identity => Features::Identity,
        };
        // A ball goes to linear attention only to be refused there, where an option asks for that.
        let is_plain = engine == Engine::Auto && features == Features::Relu;
        Operator {
            is_softmax: self.softmax || (self.mask == masks::Kind::Ball && is_plain),
            features,
            engine,
            tol: self.tol,
        }
    }

    /// The number of heads: that of the user's tensors, if there are any.
    pub fn heads(&self, given: Option<usize>) -> anyhow::Result<usize> {
        let listed = Some(self.scale.len()).filter(|&count| count > 1);
        let heads = given.or(self.heads).or(listed).unwrap_or(HEADS);
        if let Some(count) = listed.filter(|&count| count != heads) {
            return Err(bad_input!("--scale has {count} values; expected 1, or {heads} for one a head"));
        }
        if self.head >= heads {
            return Err(bad_input!("--head is {}; expected a number below {heads}", self.head));
        }
        Ok(heads)
    }
}
