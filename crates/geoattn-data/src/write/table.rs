//! A cloud with its attributes and classes, as binary PLY or as CSV.

use ndarray::ArrayView1;

use crate::Cloud;

/// Every column but the classes: its name, its values, and their factor to the file's.
fn columns(cloud: &Cloud) -> Vec<(String, ArrayView1<'_, f64>, f64)> {
    let is_bytes = |values: &ndarray::Array2<f64>| {
        values.iter().all(|x| (x * 255.0 - (x * 255.0).round()).abs() < 1e-9 && (0.0..=1.0).contains(x))
    };
    let others =
        cloud.attributes.iter().filter(|(name, _)| *name != "classification").map(|(name, all)| (&name[..], all));
    let each = [("", &cloud.positions)].into_iter().chain(others).flat_map(|(name, all)| {
        let factor = if name == "color" && is_bytes(all) { 255.0 } else { 1.0 };
        all.columns().into_iter().enumerate().map(move |(at, values)| {
            let own = match name {
                "" => ["x", "y", "z"][at].into(),
                "color" => ["red", "green", "blue"][at].into(),
                "normal" => ["nx", "ny", "nz"][at].into(),
                _ if all.ncols() == 1 => name.into(),
                _ => format!("{name}_{at}"),
            };
            (own, values, factor)
        })
    });
    each.collect()
}

/// For each row of the file, its point if it has one, and its class.
fn rows<'a>(cloud: &Cloud, codes: &'a [i32]) -> impl Iterator<Item = (Option<usize>, i32)> + 'a {
    let mut kept = cloud.kept_rows().into_iter().enumerate().peekable();
    codes.iter().enumerate().map(move |(row, &code)| (kept.next_if(|own| own.1 == row).map(|own| own.0), code))
}

pub(super) fn ply(cloud: &Cloud, codes: &[i32]) -> Vec<u8> {
    let columns = columns(cloud);
    let properties: String = columns
        .iter()
        .map(|(name, _, factor)| format!("property {} {name}\n", if *factor == 1.0 { "double" } else { "uchar" }))
        .collect();
    let start = format!("ply\nformat binary_little_endian 1.0\nelement vertex {}\n", codes.len());
    let mut out = format!("{start}{properties}property int classification\nend_header\n").into_bytes();
    for (point, code) in rows(cloud, codes) {
        for (_, values, factor) in &columns {
            let value = point.map_or(f64::NAN, |point| values[point]);
            if *factor == 1.0 { out.extend(value.to_le_bytes()) } else { out.push((value * factor).round() as u8) }
        }
        out.extend(code.to_le_bytes());
    }
    out
}

/// Names hold only letters, digits and underscores, so nothing needs quotes.
pub(super) fn csv(cloud: &Cloud, codes: &[i32]) -> Vec<u8> {
    let columns = columns(cloud);
    let mut out = columns.iter().map(|(name, ..)| format!("{name},")).collect::<String>() + "classification\n";
    for (point, code) in rows(cloud, codes) {
        for (_, values, factor) in &columns {
            let value = point.map_or(f64::NAN, |point| values[point]);
            out += &format!("{},", if *factor == 1.0 { value } else { (value * factor).round() });
        }
        out += &format!("{code}\n");
    }
    out.into_bytes()
}
