//! The fields that LAS's point formats define, beside the position.

use las::PointData;
use laz::DecompressionSelection as Layers;

/// A field of the point formats.
pub(super) struct StandardField {
    pub name: &'static str,
    /// The cloud's attribute that the field becomes, or is a column of.
    pub attribute: &'static str,
    /// The layer of LAZ that holds the field.
    pub layer: u32,
    /// The field's values, or none if they are all zero or the format lacks the field.
    pub values: fn(&PointData) -> Vec<f64>,
}

macro_rules! field {
    ($name:literal in $attribute:literal, $layer:ident, |$points:ident| $values:expr) => {
        StandardField {
            name: $name,
            attribute: $attribute,
            layer: Layers::$layer,
            values: |$points| match $values.any(|value| f64::from(value) != 0.0) {
                true => $values.map(f64::from).collect(),
                false => Vec::new(),
            },
        }
    };
    ($name:literal, $($rest:tt)+) => { field!($name in $name, $($rest)+) };
}

/// The fields that come before the extra ones, in the order of their columns.
pub(super) const FIELDS: [StandardField; 12] = [
    field!("red" in "color", RGB, |points| points.rgb().into_iter().flatten().map(|color| color.0)),
    field!("green" in "color", RGB, |points| points.rgb().into_iter().flatten().map(|color| color.1)),
    field!("blue" in "color", RGB, |points| points.rgb().into_iter().flatten().map(|color| color.2)),
    field!("intensity", INTENSITY, |points| points.intensity()),
    field!("classification", CLASSIFICATION, |points| points.classification()),
    field!("return_number", XY_RETURNS_CHANNEL, |points| points.return_number()),
    field!("number_of_returns", XY_RETURNS_CHANNEL, |points| points.number_of_returns()),
    field!("scan_angle", SCAN_ANGLE, |points| points.scan_angle_degrees()),
    field!("user_data", USER_DATA, |points| points.user_data()),
    field!("point_source_id", POINT_SOURCE_ID, |points| points.point_source_id()),
    field!("time", GPS_TIME, |points| points.gps_time().into_iter().flatten()),
    field!("nir", NIR, |points| points.nir().into_iter().flatten()),
];

/// The flag for a point that counts as deleted. Its column comes after the extra fields.
pub(super) const WITHHELD: StandardField = field!("withheld", FLAGS, |points| withheld(points));

fn withheld(points: &PointData) -> impl Iterator<Item = bool> {
    let bit = if points.format().is_extended { 0x04 } else { 0x80 };
    points.raw_bytes().chunks_exact(points.record_len()).map(move |record| record[15] & bit != 0)
}
