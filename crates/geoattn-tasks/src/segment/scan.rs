//! A cloud as the network needs it: in metres from its own corner, with features, and sorted into columns.

use geoattn_data::Cloud;
use glam::{DVec2, DVec3, I64Vec2, Vec3Swizzles};
use ndarray::{Array2, Axis, Zip, s};
use rand::Rng;
use rustc_hash::FxHashMap;

use super::attributes::{Moments, NORMAL};
use super::grid::{COLUMNS, PHASE};
use super::heights::{FEATURES, heights};
use super::returns::{Return, returns};
use crate::config::{Attribute, Config};
use crate::error::{Result, unsuitable};
use crate::random::{Random, hash};

/// The widest scan, in metres. It is more than the Earth's width, and keeps every cell's number in range.
const WIDEST: f64 = 1e8;

/// The sides of the finest cells and of a square that the network sees at once, in metres.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub voxel: f64,
    pub crop: f64,
}

impl Sizes {
    pub fn of(config: &Config) -> Result<Self> {
        let [voxel, crop] =
            [Config::recorded(config.settings.voxel, "voxel")?, Config::recorded(config.settings.crop, "crop")?];
        if !(4.0..=65_536.0).contains(&(crop / voxel)) {
            return Err(unsuitable!("`crop` is {crop} m; expected 4 to 65,536 times the `voxel` of {voxel} m"));
        }
        Ok(Self { voxel, crop })
    }
}

pub(super) struct Scan {
    pub sizes: Sizes,
    /// The cloud's row for each point. Only those that take part are here.
    pub rows: Vec<u32>,
    pub positions: Vec<DVec3>,
    /// How far the scan's corner is from that of its survey, where the grids of airborne scans start, in metres.
    pub offset: DVec2,
    /// Each point's return, if the scan is airborne.
    pub returns: Vec<Return>,
    /// Each point's height features, in one or more variants.
    pub heights: Vec<Vec<[f32; FEATURES]>>,
    pub attributes: Array2<f32>,
    /// The first column of the normals among the attributes.
    pub normals: Option<usize>,
    /// How the scan's attributes differ from those of training.
    pub warnings: Vec<String>,
    /// The points in each upright square, of which [`COLUMNS`] span a crop.
    pub columns: FxHashMap<I64Vec2, Vec<u32>>,
}

/// The position in a cloud's `row`, in its own units.
pub(super) fn position(cloud: &Cloud, row: usize) -> DVec3 {
    DVec3::from([0, 1, 2].map(|axis| cloud.positions[(row, axis)]))
}

/// The positions in some `rows`, in metres from their lowest corner. `metres` are those in a unit of each axis.
pub(super) fn from_corner(
    cloud: &Cloud,
    rows: impl Iterator<Item = u32> + Clone,
    metres: DVec3,
) -> impl Iterator<Item = DVec3> {
    let points = rows.map(|row| position(cloud, row as usize));
    let corner = points.clone().fold(DVec3::MAX, DVec3::min);
    points.map(move |point| (point - corner) * metres)
}

/// The positions [`from_corner`], or an error for a scan that is too wide.
pub(super) fn positions(cloud: &Cloud, name: &str, rows: &[u32], metres: DVec3) -> Result<Vec<DVec3>> {
    let all: Vec<_> = from_corner(cloud, rows.iter().copied(), metres).collect();
    match all.iter().fold(0.0, |most, point| point.max_element().max(most)) {
        ..=WIDEST => Ok(all),
        span => Err(unsuitable!("{name}: its points span {span:e} m; expected at most {WIDEST:e}")),
    }
}

impl Scan {
    /// The scan of these `rows` of a cloud, with `metres` in a unit of each axis. It is yet to be
    /// [prepared](Self::prepared).
    pub fn new(mut cloud: Cloud, name: &str, config: &Config, rows: Vec<u32>, metres: DVec3) -> Result<Self> {
        let (sizes, known) = (Sizes::of(config)?, &config.found.attributes);
        let mut attributes = Array2::zeros((rows.len(), known.iter().map(Attribute::width).sum()));
        let (mut first, mut normals, mut warnings) = (0, None, Vec::new());
        for attribute in known {
            let values = attribute.values(&cloud, name, config)?;
            let moments = Moments::of(&attribute.name, values, &rows);
            let rescaling = attribute.rescaling(&moments);
            let features = attributes.slice_mut(s![.., first..first + attribute.width()]);
            Zip::indexed(features).for_each(|(point, column), feature| {
                *feature = attribute.feature(column, values[(rows[point] as usize, column)], rescaling);
            });
            warnings.extend(attribute.warning(&moments));
            normals = normals.or((attribute.name == NORMAL).then_some(first));
            first += attribute.width();
        }
        let returns = if config.is_airborne() { returns(&cloud, &rows) } else { Vec::new() };
        cloud.attributes.clear();
        let positions = positions(&cloud, name, &rows, metres)?;
        let (offset, heights, columns) = Default::default();
        Ok(Self { sizes, rows, positions, offset, returns, heights, attributes, normals, warnings, columns })
    }

    /// Adds the scan's columns, and so many `variants` of its heights. The network needs both, unless it is airborne.
    pub fn prepared(mut self, config: &Config, variants: usize) -> Self {
        if config.is_airborne() {
            return self;
        }
        self.heights = (0..variants).map(|variant| heights(&self.positions, self.sizes.voxel, variant)).collect();
        for point in 0..self.positions.len() {
            self.columns.entry(self.column_of(self.positions[point].xy())).or_default().push(point as u32);
        }
        self
    }

    /// Deals the points into `count` thinner scans of the same area. A point's share follows from its position alone.
    pub fn dealt(&self, count: usize) -> Vec<Vec<usize>> {
        let mut shares = vec![Vec::new(); count];
        for (point, position) in self.positions.iter().enumerate() {
            let millimetres = (position * 1000.0 + PHASE).as_i64vec3().to_array();
            let hash = hash(millimetres.into_iter().chain([0; 2]).map(|number| number as u64));
            shares[hash as usize % count].push(point);
        }
        shares
    }

    /// A scan of some of its `points`, which is yet to be prepared.
    pub fn part(&self, points: &[usize]) -> Self {
        Self {
            rows: points.iter().map(|&point| self.rows[point]).collect(),
            positions: points.iter().map(|&point| self.positions[point]).collect(),
            returns: points.iter().filter_map(|&point| self.returns.get(point).copied()).collect(),
            attributes: self.attributes.select(Axis(0), points),
            heights: Vec::new(),
            warnings: Vec::new(),
            columns: FxHashMap::default(),
            ..*self
        }
    }

    /// Gives each of the scan's attributes but its normals a random gain and shift. They are the last columns of `features`.
    pub fn shift_attributes(&self, features: &mut Array2<f32>, random: &mut Random) {
        let first = features.ncols() - self.attributes.ncols();
        for (at, mut column) in features.columns_mut().into_iter().skip(first).enumerate() {
            if self.normals.is_none_or(|first| !(first..first + 3).contains(&at)) {
                let (gain, shift) = (random.random_range(0.85..1.15), random.random_range(-0.2..0.2));
                column.mapv_inplace(|value| gain * value + shift);
            }
        }
    }

    pub fn column_of(&self, place: DVec2) -> I64Vec2 {
        (place / self.sizes.crop * COLUMNS as f64 + PHASE).floor().as_i64vec2()
    }

    /// The points in a rectangle of columns, both corners included.
    pub fn within(&self, low: I64Vec2, high: I64Vec2) -> impl Iterator<Item = u32> {
        let all = (low.x..=high.x).flat_map(move |x| (low.y..=high.y).map(move |y| I64Vec2::new(x, y)));
        all.filter_map(|column| self.columns.get(&column)).flatten().copied()
    }
}
