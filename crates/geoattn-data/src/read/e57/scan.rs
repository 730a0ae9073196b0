//! From the stored fields of one scan's points to positions in the file's frame, and to attributes.

use e57::RecordName::{self, *};
use e57::{PointCloud, Record, RecordDataType, RecordValue};
use glam::{DQuat, DVec3};

use crate::Place;
use crate::error::{Result, malformed};
use crate::names::canonical;
use crate::read::columns::{AXES, NORMAL};

/// How far the length of a pose's quaternion may be from 1, as after rounding to a few decimals.
const QUATERNION_SLACK: f64 = 0.01;

/// Three fields that give a position, and the field that is not 0 where they do not.
#[derive(Clone, Copy)]
struct Coordinates {
    fields: [usize; 3],
    invalid: Option<usize>,
}

impl Coordinates {
    fn of(self, stored: &[f64]) -> Option<[f64; 3]> {
        self.invalid.is_none_or(|at| stored[at] == 0.0).then(|| self.fields.map(|at| stored[at]))
    }
}

/// A column that is a stored field, less `low` and divided by `span`.
struct Attribute {
    name: String,
    field: usize,
    /// The field that is not 0 where the value is missing.
    invalid: Option<usize>,
    low: f64,
    span: f64,
}

/// How the points of one scan are read.
pub(super) struct Scan {
    cartesian: Option<Coordinates>,
    /// The range, the azimuth from +x and the elevation from the horizon.
    spherical: Option<Coordinates>,
    /// Whether a point at the scanner is a cell of its grid that had no return.
    is_grid_without_states: bool,
    rotation: DQuat,
    translation: DVec3,
    attributes: Vec<Attribute>,
    /// The attributes that hold a normal, which turns with the scan.
    normal: Option<[usize; 3]>,
    /// The scan's number, in a file that has several.
    number: Option<usize>,
    bits: u32,
}

impl Scan {
    pub fn new(description: &PointCloud, number: Option<usize>) -> Result<Self> {
        let fault = |cause: &str| malformed!(Place::Header, "scan {} {cause}", number.unwrap_or(0));
        let find = |name: RecordName| description.prototype.iter().position(|field| field.name == name);
        let coordinates = |[a, b, c]: [RecordName; 3], state| {
            Some(Coordinates { fields: [find(a)?, find(b)?, find(c)?], invalid: find(state) })
        };
        let cartesian = coordinates([CartesianX, CartesianY, CartesianZ], CartesianInvalidState);
        let spherical = coordinates([SphericalRange, SphericalAzimuth, SphericalElevation], SphericalInvalidState);
        if cartesian.or(spherical).is_none() {
            return Err(fault("has neither Cartesian nor spherical coordinates"));
        }
        let bits = description.prototype.iter().map(|field| bits(&field.data_type)).sum();
        if bits == 0 {
            return Err(fault("stores nothing: each of its fields has a single value"));
        }

        let pose = description.transform.clone().unwrap_or_default();
        let rotation = DQuat::from_xyzw(pose.rotation.x, pose.rotation.y, pose.rotation.z, pose.rotation.w);
        let translation = DVec3::new(pose.translation.x, pose.translation.y, pose.translation.z);
        // Writers that have no rotation to give may leave all four numbers empty.
        let rotation = if rotation.length() == 0.0 { DQuat::IDENTITY } else { rotation };
        if !((rotation.length() - 1.0).abs() < QUATERNION_SLACK && translation.is_finite()) {
            return Err(fault("has a pose that is not a unit quaternion with a finite translation"));
        }

        let mut attributes: Vec<Attribute> = Vec::new();
        for (field, record) in description.prototype.iter().enumerate() {
            let Some((name, invalid)) = column_for(&record.name) else { continue };
            let [low, span] = match record.name {
                ColorRed | ColorGreen | ColorBlue => {
                    color_range(description, record).map(|[low, high]| [low, high - low])
                }
                // LAS, whose name the column has, counts returns from 1.
                ReturnIndex => Some([-1.0, 1.0]),
                _ => None,
            }
            .unwrap_or([0.0, 1.0]);
            let is_taken = AXES.contains(&&canonical(name)[..]) || name == "scan";
            if !is_taken && attributes.iter().all(|attribute| attribute.name != name) {
                attributes.push(Attribute { name: name.into(), field, invalid: invalid.and_then(find), low, span });
            }
        }
        let [x, y, z] = NORMAL.map(|part| attributes.iter().position(|attribute| canonical(&attribute.name) == part));
        Ok(Self {
            cartesian,
            spherical,
            is_grid_without_states: find(RowIndex).is_some() && find(CartesianInvalidState).is_none(),
            rotation: rotation.normalize(),
            translation,
            attributes,
            normal: x.zip(y).zip(z).map(|((x, y), z)| [x, y, z]),
            number,
            bits,
        })
    }

    /// The bits that a point takes in the file.
    pub fn bits(&self) -> u32 {
        self.bits
    }

    /// The names of the values in a [converted](Self::convert) row.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let attributes = self.attributes.iter().map(|attribute| &attribute.name[..]);
        AXES.into_iter().chain(attributes).chain(self.number.map(|_| "scan")).map(String::from)
    }

    /// Replaces `row` with a point's position and attributes, given its `stored` fields. What is invalid becomes NaN.
    pub fn convert(&self, stored: &[f64], row: &mut Vec<f64>) {
        let cartesian = self.cartesian.and_then(|coordinates| coordinates.of(stored)).map(DVec3::from);
        let position =
            cartesian.filter(|&point| !(self.is_grid_without_states && point == DVec3::ZERO)).or_else(|| {
                let [range, azimuth, elevation] = self.spherical?.of(stored).filter(|[range, ..]| *range > 0.0)?;
                Some(
                    range
                        * DVec3::new(elevation.cos() * azimuth.cos(), elevation.cos() * azimuth.sin(), elevation.sin()),
                )
            });
        row.clear();
        row.extend(position.map_or(DVec3::NAN, |point| self.rotation * point + self.translation).to_array());
        row.extend(self.attributes.iter().map(|Attribute { field, invalid, low, span, .. }| {
            if invalid.is_some_and(|at| stored[at] != 0.0) { f64::NAN } else { (stored[*field] - low) / span }
        }));
        if let Some(parts) = self.normal.map(|parts| parts.map(|at| AXES.len() + at)) {
            let turned = self.rotation * DVec3::from(parts.map(|at| row[at]));
            parts.into_iter().zip(turned.to_array()).for_each(|(at, value)| row[at] = value);
        }
        row.extend(self.number.map(|number| number as f64));
    }
}

/// The column that a field becomes, and the field that marks its missing values. Coordinates and marks become none.
fn column_for(field: &RecordName) -> Option<(&str, Option<RecordName>)> {
    Some(match field {
        Intensity => ("intensity", Some(IsIntensityInvalid)),
        ColorRed => ("red", Some(IsColorInvalid)),
        ColorGreen => ("green", Some(IsColorInvalid)),
        ColorBlue => ("blue", Some(IsColorInvalid)),
        TimeStamp => ("time", Some(IsTimeStampInvalid)),
        RowIndex => ("row_index", None),
        ColumnIndex => ("column_index", None),
        ReturnIndex => ("return_number", None),
        ReturnCount => ("number_of_returns", None),
        Unknown { name, .. } => (name, None),
        _ => return None,
    })
}

fn bits(stored: &RecordDataType) -> u32 {
    match *stored {
        RecordDataType::Single { .. } => 32,
        RecordDataType::Double { .. } => 64,
        RecordDataType::Integer { min, max } | RecordDataType::ScaledInteger { min, max, .. } => {
            (i128::from(max) - i128::from(min)).checked_ilog2().map_or(0, |highest| highest + 1)
        }
    }
}

/// The values of a colour's channel for none and for full: the scan's limits, or else those of an integer field.
fn color_range(description: &PointCloud, channel: &Record) -> Option<[f64; 2]> {
    let stated = description.color_limits.as_ref().and_then(|limits| match channel.name {
        ColorRed => limits.red_min.clone().zip(limits.red_max.clone()),
        ColorGreen => limits.green_min.clone().zip(limits.green_max.clone()),
        _ => limits.blue_min.clone().zip(limits.blue_max.clone()),
    });
    let of_type = match channel.data_type {
        RecordDataType::Integer { min, max } if max <= u16::MAX.into() => {
            Some((RecordValue::Integer(min), RecordValue::Integer(max)))
        }
        _ => None,
    };
    let range = |(low, high): (RecordValue, RecordValue)| {
        let [low, high] = [low, high].map(|limit| limit.to_f64(&channel.data_type).unwrap_or(f64::NAN));
        (low < high && (high - low).is_finite()).then_some([low, high])
    };
    stated.and_then(range).or_else(|| of_type.and_then(range))
}
