//! What `attention.png` shows, and the size of its page.

use glam::DVec3;
use ndarray::{Array1, Array2};

use crate::figure::View;

pub const WIDTH: f64 = 2200.0;
pub const MARGIN: f64 = 36.0;

/// What the picture shows. Arrays have an entry for each point that is drawn.
pub struct Picture<'a> {
    /// The cloud's name, and a few facts about the run.
    pub name: &'a str,
    pub details: Vec<String>,
    /// How many points the query attends over, drawn or not.
    pub keys: usize,
    /// The points' positions, with z up.
    pub points: &'a [DVec3],
    pub colors: Option<Array2<f64>>,
    pub normals: Option<Vec<DVec3>>,
    /// The unit of length, where it is known.
    pub unit: Option<&'a str>,
    pub view: View,
    pub query: usize,
    /// The names of three attentions, and the query's weights under each.
    pub methods: [&'a str; 3],
    pub rows: [Array1<f64>; 3],
    pub mask: MaskSamples,
}

/// The mask between each point and the query.
pub struct MaskSamples {
    /// The distance within which the mask does its work. None without a mask.
    pub reach: Option<f64>,
    /// The mask itself, unless it depends on direction as well as on distance.
    pub profile: Option<geoattn::Mask>,
    pub exact: Array1<f64>,
    pub applied: Array1<f64>,
    pub engine: String,
    pub tol: f64,
}

impl Picture<'_> {
    /// The size of a weight as a multiple of the uniform one, which reads the same for any number of points.
    pub(super) fn relative(&self, weight: f64) -> f64 {
        weight.abs() * self.keys as f64
    }

    pub(super) fn peak(&self) -> f64 {
        self.rows.iter().flatten().map(|&weight| self.relative(weight)).fold(1.0, f64::max)
    }

    /// A Spectral mask gives negative weights, which a log scale can only show by their size.
    pub(super) fn weight_label(&self) -> &'static str {
        if self.rows.iter().flatten().any(|&weight| weight < 0.0) { "|weight| ÷ uniform" } else { "weight ÷ uniform" }
    }
}
