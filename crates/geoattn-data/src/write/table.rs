//! A cloud with its attributes and classes, as columns, and those as binary PLY or as text.

use std::io::Write;

use ndarray::ArrayView1;

use crate::Cloud;
use crate::names::CLASSES;

/// The output's format, which decides the types that its usual readers need.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Text,
    /// Colour must be bytes.
    Ply,
    /// Colour must be bytes, and the fields of PCL's point types float32: PCL and Open3D read doubles there as zeros.
    Pcd,
}

/// The narrowest type that holds a column well enough.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stored {
    /// A colour, from 0 to 255.
    Byte,
    Single,
    Double,
}

pub(super) struct Column<'a> {
    /// The column's name. It has only letters, digits and underscores, so it never needs quotes.
    pub name: String,
    values: ArrayView1<'a, f64>,
    pub stored: Stored,
}

impl Column<'_> {
    fn value(&self, point: Option<usize>) -> f64 {
        let value = point.map_or(f64::NAN, |point| self.values[point]);
        if self.stored == Stored::Byte { (value * 255.0).round() } else { value }
    }

    pub fn write(&self, point: Option<usize>, out: &mut Vec<u8>) {
        match (self.stored, self.value(point)) {
            (Stored::Byte, value) => out.push(value as u8),
            (Stored::Single, value) => out.extend((value as f32).to_le_bytes()),
            (Stored::Double, value) => out.extend(value.to_le_bytes()),
        }
    }
}

/// The columns of a cloud's positions and attributes, without its classes.
pub(super) fn columns(cloud: &Cloud, dialect: Dialect) -> Vec<Column<'_>> {
    let normal = if dialect == Dialect::Pcd { "normal_" } else { "n" };
    let is_single = |&x: &f64| f64::from(x as f32) == x || x.is_nan();
    let is_byte = |&x: &f64| (0.0..=1.0).contains(&x) && (x * 255.0 - (x * 255.0).round()).abs() < 1e-9;
    let others = cloud.attributes.iter().filter(|(name, _)| *name != CLASSES).map(|(name, all)| (&name[..], all));
    let each = [("", &cloud.positions)].into_iter().chain(others).flat_map(|(name, all)| {
        let stored = match name {
            "color" if dialect != Dialect::Text || all.iter().all(is_byte) => Stored::Byte,
            "" | "normal" | "intensity" | "curvature" if dialect == Dialect::Pcd => Stored::Single,
            _ if all.iter().all(is_single) => Stored::Single,
            _ => Stored::Double,
        };
        (0..all.ncols()).map(move |at| {
            let name = match name {
                "" => ["x", "y", "z"][at].into(),
                "color" => ["red", "green", "blue"][at].into(),
                "normal" => format!("{normal}{}", ["x", "y", "z"][at]),
                _ if all.ncols() == 1 => name.into(),
                _ => format!("{name}_{at}"),
            };
            Column { name, values: all.column(at), stored }
        })
    });
    each.collect()
}

/// For each row of the file, its point if it has one, and its class.
pub(super) fn rows<'a>(cloud: &Cloud, codes: &'a [i32]) -> impl Iterator<Item = (Option<usize>, i32)> + 'a {
    let mut kept = cloud.kept_rows().into_iter().enumerate().peekable();
    codes
        .iter()
        .enumerate()
        .map(move |(row, &code)| (kept.next_if(|&(_, kept)| kept == row).map(|(point, _)| point), code))
}

pub(super) fn ply(cloud: &Cloud, codes: &[i32]) -> Vec<u8> {
    let columns = columns(cloud, Dialect::Ply);
    let property = |column: &Column| {
        format!("property {} {}\n", ["uchar", "float", "double"][column.stored as usize], column.name)
    };
    let start = format!("ply\nformat binary_little_endian 1.0\nelement vertex {}\n", codes.len());
    let mut out =
        (start + &columns.iter().map(property).collect::<String>() + "property int classification\nend_header\n")
            .into_bytes();
    for (point, code) in rows(cloud, codes) {
        columns.iter().for_each(|column| column.write(point, &mut out));
        out.extend(code.to_le_bytes());
    }
    out
}

pub(super) fn text(cloud: &Cloud, codes: &[i32], gap: char) -> Vec<u8> {
    let columns = columns(cloud, Dialect::Text);
    let mut out = (columns.iter().map(|column| format!("{}{gap}", column.name)).collect::<String>()
        + "classification\n")
        .into_bytes();
    for (point, code) in rows(cloud, codes) {
        let values = columns.iter().try_for_each(|column| write!(out, "{}{gap}", column.value(point)));
        values.and_then(|()| writeln!(out, "{code}")).expect("writing to memory");
    }
    out
}
