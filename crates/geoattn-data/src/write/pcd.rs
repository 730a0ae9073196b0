//! A cloud with its attributes and classes as binary PCD, in the types that PCL and Open3D read.

use std::path::Path;

use super::table::{Dialect, Stored, columns, rows};
use crate::limits::LONGEST_LINE;
use crate::names::{CLASSES, canonical};
use crate::read::pcd::{Header, View};
use crate::{Cloud, Error, Format, load};

/// The most that float32 may move a point, in the file's unit: half a millimetre, if that is the metre.
const LARGEST_SHIFT: f64 = 5e-4;
/// The most that float32 may move a point, as a share of the cloud's width. This protects large units such as degrees.
const LARGEST_SHARE: f64 = 1e-4;

/// Refuses a cloud whose positions float32 would spoil.
pub(super) fn check_positions(cloud: &Cloud, output: &Path) -> Result<(), Error> {
    let span = |axis: usize| {
        let values = cloud.positions.column(axis);
        values.fold(f64::MIN, |most, &x| most.max(x)) - values.fold(f64::MAX, |least, &x| least.min(x))
    };
    let shift =
        |axis: usize| cloud.positions.column(axis).fold(0.0, |most, &x| (f64::from(x as f32) - x).abs().max(most));
    let (width, across) = (span(0).max(span(1)), shift(0).max(shift(1)));
    let largest = across.max(shift(2));
    if largest <= LARGEST_SHIFT && (width == 0.0 || across <= LARGEST_SHARE * width) {
        return Ok(());
    }
    let instead = if cloud.format.is_las() { ".laz, .ply or .csv" } else { ".ply or .csv" };
    let cause = format!("PCD's readers need float32 positions, which would move these by up to {largest:.1e}");
    Err(Error::unsuitable(output, format!("{cause}; write {instead}")))
}

/// The grid and viewpoint of the file at `input`, which holds `cloud`. Any format but PCD gives one row and no
/// viewpoint.
pub(super) fn view_of(input: &Path, cloud: &Cloud) -> Result<View, Error> {
    if cloud.format != Format::Pcd {
        return Ok(View { width: cloud.file_rows() as u64, height: 1, viewpoint: None });
    }
    load::head(input, LONGEST_LINE, |head| Ok(Header::read(head)?.view))
}

/// The bytes of a PCD file. As in PCL, colour is packed in `rgb` and the class is `label`. Beside another field that
/// could be taken for the class, it is `classification`.
pub(super) fn file(cloud: &Cloud, codes: &[i32], view: View) -> Vec<u8> {
    let (color, floats): (Vec<_>, Vec<_>) =
        columns(cloud, Dialect::Pcd).into_iter().partition(|column| column.stored == Stored::Byte);
    let class = if floats.iter().any(|column| canonical(&column.name) == CLASSES) { CLASSES } else { "label" };
    let fields = floats
        .iter()
        .map(|column| [&column.name[..], if column.stored == Stored::Single { "4" } else { "8" }, "F", "1"]);
    let packed = color.first().map(|_| ["rgb", "4", "U", "1"]);
    let fields: Vec<_> = fields.chain(packed).chain([[class, "4", "U", "1"]]).collect();
    let [names, sizes, types, counts] =
        [0, 1, 2, 3].map(|at| Vec::from_iter(fields.iter().map(|field| field[at])).join(" "));
    let (View { width, height, .. }, viewpoint) = (&view, view.viewpoint.as_deref().unwrap_or("0 0 0 1 0 0 0"));
    let layout = format!("VERSION 0.7\nFIELDS {names}\nSIZE {sizes}\nTYPE {types}\nCOUNT {counts}\n");
    let size = format!("WIDTH {width}\nHEIGHT {height}\nVIEWPOINT {viewpoint}\nPOINTS {}\nDATA binary\n", codes.len());
    let mut out = (layout + &size).into_bytes();
    for (point, code) in rows(cloud, codes) {
        floats.iter().chain(color.iter().rev()).for_each(|column| column.write(point, &mut out));
        out.extend(packed.map(|_| u8::MAX).into_iter().chain(code.to_le_bytes()));
    }
    out
}
