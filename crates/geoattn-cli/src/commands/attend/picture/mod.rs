//! `attention.png`: one query's attention as heat maps over the cloud, and as charts against distance.

mod charts;
mod maps;

use glam::DVec3;
use ndarray::{Array1, Array2};

use crate::figure::{Canvas, Frame, View};

const WIDTH: f64 = 2200.0;
const MARGIN: f64 = 36.0;
const METHODS: [&str; 3] = ["Softmax", "Performer", "RelFlexformer"];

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
    /// The query's attention weights under each of [`METHODS`].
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
    pub fn draw(&self) -> anyhow::Result<Vec<u8>> {
        // Relative to the query, so that map coordinates lose nothing.
        let offsets = self.points.iter().map(|&point| point - self.points[self.query]);
        let projected: Vec<_> = offsets.map(|offset| self.view.project(offset)).collect();
        let distances: Vec<_> = projected.iter().map(|offset| offset.length()).collect();

        let maps = maps::Maps::new(self, &projected, &distances);
        let (maps_top, width) = (116.0, WIDTH - 2.0 * MARGIN);
        let charts = Frame { left: MARGIN, top: maps_top + maps.height() + 52.0, width, height: 530.0 };
        let mut canvas = Canvas::new(WIDTH, charts.bottom() + MARGIN);

        canvas.header(self.name, &self.details, MARGIN);
        maps.draw(&mut canvas, maps_top);
        charts::draw(&mut canvas, charts, self, &distances)?;
        Ok(canvas.png()?)
    }

    /// The size of a weight as a multiple of the uniform one, which reads the same for any number of points.
    fn relative(&self, weight: f64) -> f64 {
        weight.abs() * self.keys as f64
    }

    fn peak(&self) -> f64 {
        self.rows.iter().flatten().map(|&weight| self.relative(weight)).fold(1.0, f64::max)
    }

    /// A Spectral mask gives negative weights, which a log scale can only show by their size.
    fn weight_label(&self) -> &'static str {
        if self.rows.iter().flatten().any(|&weight| weight < 0.0) { "|weight| ÷ uniform" } else { "weight ÷ uniform" }
    }
}
