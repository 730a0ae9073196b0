//! A cloud as the network needs it: in metres from its own corner, with features, and sorted into columns.

use geoattn_data::{Cloud, Units};
use glam::{DVec2, DVec3, I64Vec2, Vec3Swizzles};
use ndarray::Array2;
use rustc_hash::FxHashMap;

use super::attributes::NORMAL;
use super::crop::{COLUMNS, PHASE};
use super::heights::{FEATURES, heights};
use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::settings::Reading;

/// In metres. It is more than the Earth's width, and keeps every cell's number in range.
const WIDEST: f64 = 1e8;

/// In metres: the finest cells, and the side of a square that the network sees at once.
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
    pub positions: Vec<DVec3>,
    /// One or more variants.
    pub heights: Vec<Vec<[f32; FEATURES]>>,
    pub attributes: Array2<f32>,
    /// The first column of the normals among those.
    pub normals: Option<usize>,
    /// The points in each upright square, of which [`COLUMNS`] span a crop.
    pub columns: FxHashMap<I64Vec2, Vec<u32>>,
}

/// In metres from the cloud's lowest corner. Positions without a stated unit count as metres.
pub(super) fn positions(cloud: &Cloud, name: &str, reading: &Reading) -> Result<Vec<DVec3>> {
    let [across, up] = match (reading.unit, cloud.units) {
        (Some(unit), _) if !(unit.is_normal() && unit > 0.0) => {
            return Err(unsuitable!("`unit` is {unit}; expected the metres in a unit, above 0"));
        }
        (Some(unit), Units::Heights(up)) => [unit, up],
        (Some(unit), _) => [unit; 2],
        (None, Units::Heights(up)) if up != 1.0 => {
            return Err(unsuitable!(
                "{name}: a unit of its z is {up:.4} m, but it states none for x and y; give their `unit`"
            ));
        }
        (None, Units::Metres(stated)) => stated,
        (None, Units::Degrees) => {
            return Err(unsuitable!("{name}: x and y are longitude and latitude; project them first"));
        }
        (None, _) => [1.0; 2],
    };
    let points = || cloud.positions.outer_iter().map(|row| DVec3::new(row[0], row[1], row[2]));
    let corner = points().fold(DVec3::MAX, DVec3::min);
    let all: Vec<_> = points().map(|point| (point - corner) * DVec3::new(across, across, up)).collect();
    match all.iter().fold(0.0, |most, point| point.max_element().max(most)) {
        _ if all.is_empty() || all.len() > u32::MAX as usize => {
            Err(unsuitable!("{name}: it has {} points; expected 1 to 2³²", all.len()))
        }
        ..=WIDEST => Ok(all),
        span => Err(unsuitable!("{name}: its points span {span:e} m; expected at most {WIDEST:e}")),
    }
}

impl Scan {
    pub fn new(cloud: Cloud, name: &str, config: &Config, reading: &Reading, variants: usize) -> Result<Self> {
        let (sizes, positions, known) =
            (Sizes::of(config)?, positions(&cloud, name, reading)?, &config.found.attributes);
        let values = known.iter().map(|own| own.values(&cloud, name)).collect::<Result<Vec<_>>>()?;
        let lanes: Vec<_> = known
            .iter()
            .zip(&values)
            .flat_map(|(own, values)| (0..own.width()).map(move |at| (own, values, at)))
            .collect();
        let attributes = Array2::from_shape_fn((positions.len(), lanes.len()), |(point, lane)| {
            let (own, values, at) = lanes[lane];
            own.feature(at, values[(point, at)])
        });
        let normals = lanes.iter().position(|lane| lane.0.name == NORMAL);
        drop(cloud);
        let heights = (0..variants).map(|variant| heights(&positions, sizes.voxel, variant)).collect();
        let mut scan = Self { sizes, positions, heights, attributes, normals, columns: FxHashMap::default() };
        for point in 0..scan.positions.len() {
            scan.columns.entry(scan.column_of(scan.positions[point].xy())).or_default().push(point as u32);
        }
        Ok(scan)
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
