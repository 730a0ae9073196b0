//! What a cloud holds.

use std::collections::BTreeMap;
use std::fmt;

use geoattn_data::{Cloud, Units};
use ndarray::Array2;
use serde::Serialize;

use crate::report::table;

#[derive(Serialize)]
pub struct Report {
    format: String,
    /// Rows with a finite position, and rows without.
    points: usize,
    dropped: usize,
    #[serde(flatten)]
    bounds: Ranges,
    /// The unit, where the file states any.
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<Unit>,
    attributes: BTreeMap<String, Ranges>,
}

/// The metres in a unit of x and y, and of z; and whether x and y are longitude and latitude, or from the Earth's centre.
#[derive(Serialize)]
struct Unit {
    xy: Option<f64>,
    z: Option<f64>,
    degrees: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    geocentric: bool,
}

impl Unit {
    fn of(units: Units) -> Option<Self> {
        let (xy, z) = match units {
            Units::Metres([xy, z]) => (Some(xy), Some(z)),
            Units::Heights(z) => (None, Some(z)),
            Units::Degrees | Units::Geocentric => (None, None),
            _ => return None,
        };
        Some(Self { xy, z, degrees: units == Units::Degrees, geocentric: units == Units::Geocentric })
    }
}

/// The extremes of each column's finite values. A column with none has NaN, which JSON shows as null.
#[derive(Serialize)]
pub struct Ranges {
    min: Vec<f64>,
    max: Vec<f64>,
}

pub fn describe(cloud: &Cloud) -> Report {
    Report {
        format: cloud.format.to_string(),
        points: cloud.positions.nrows(),
        dropped: cloud.dropped_rows.len(),
        bounds: Ranges::of(&cloud.positions),
        unit: Unit::of(cloud.units),
        attributes: cloud.attributes.iter().map(|(name, values)| (name.clone(), Ranges::of(values))).collect(),
    }
}

impl Ranges {
    pub fn of(values: &Array2<f64>) -> Self {
        let extreme = |pick: fn(f64, f64) -> f64| {
            let columns = values.columns().into_iter();
            columns
                .map(|column| column.iter().copied().filter(|value| value.is_finite()).fold(f64::NAN, pick))
                .collect()
        };
        Self { min: extreme(f64::min), max: extreme(f64::max) }
    }

    pub fn column(&self, index: usize) -> String {
        let (min, max) = (self.min[index], self.max[index]);
        if min.is_nan() { "no finite value".to_owned() } else { format!("{} to {}", rounded(min), rounded(max)) }
    }
}

/// Four decimals, or an exponent where those would hide the value or fill the line.
fn rounded(value: f64) -> String {
    if value != 0.0 && !(1e-3..1e15).contains(&value.abs()) {
        return format!("{value:.2e}");
    }
    // Adding zero drops the sign of a negative one.
    format!("{:.4}", value + 0.0).trim_end_matches('0').trim_end_matches('.').to_owned()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![("format", self.format.clone()), ("points", self.points.to_string())];
        if self.dropped > 0 {
            lines.push(("dropped", format!("{} (no finite position)", self.dropped)));
        }
        lines.extend(["x", "y", "z"].into_iter().enumerate().map(|(axis, name)| (name, self.bounds.column(axis))));
        if let Some(unit) = &self.unit {
            let [xy, z] =
                [unit.xy, unit.z].map(|metres| metres.map_or("not stated".into(), |metres| rounded(metres) + " m"));
            let by_axis = format!("x and y: {}; z: {z}", if unit.degrees { "degrees" } else { &xy });
            lines.push(("unit", if unit.geocentric { "geocentric, from the Earth's centre".into() } else { by_axis }));
        }
        for (name, ranges) in &self.attributes {
            lines.push((name, (0..ranges.min.len()).map(|index| ranges.column(index)).collect::<Vec<_>>().join(", ")));
        }
        table(f, &lines)
    }
}
