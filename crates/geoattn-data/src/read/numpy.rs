//! NumPy arrays and archives. `ndarray-npy` parses the headers; the values are widened here, whatever their type.

use std::fmt::Display;
use std::io::{Cursor, Read};

use ndarray::{ArrayView, ShapeBuilder};
use ndarray_npy::npy::header::Header;
use zip::ZipArchive;

use super::columns::{AXES, Column, canonical, find_axis};
use super::scalar::{Endian, Scalar, unsigned_at};
use super::unnamed;
use crate::error::{Fault, Result, ambiguous, excerpt, malformed};
use crate::{Format, Place};

/// What positions are called in archives, by preference, in canonical spelling.
pub(crate) const POSITION_KEYS: [&str; 11] =
    ["points", "coord", "coords", "xyz", "positions", "pos", "vertices", "point_cloud", "pointcloud", "pc", "cloud"];

/// The most values a point may have. An array that is wider has a point in each column, or is something else.
const MAX_WIDTH: usize = 64;

/// Bytes; real headers take about a hundred.
const MAX_HEADER: usize = 1 << 16;

/// Makes columns of the bytes that follow an array's header.
type Decode<'a> = dyn Fn(&Array, &mut dyn Read) -> Result<Vec<Column>> + 'a;

pub(super) fn read_array(mut bytes: &[u8]) -> Result<(Format, Vec<Column>)> {
    let array = Array::open("the array".into(), &mut bytes)?;
    Ok((Format::Npy, array.points(bytes)?))
}

/// Any numeric array: its shape, and its values with a row for each entry of the first axis.
pub(super) fn read_plain(mut bytes: &[u8]) -> Result<(Vec<usize>, Column)> {
    let array = Array::open("the array".into(), &mut bytes)?;
    Ok((array.header.shape.clone(), array.column("", bytes)?))
}

fn bad_zip(error: zip::result::ZipError) -> Fault {
    malformed!(Place::Data, "cut short or not a valid NPZ archive: {error}")
}

/// An archive whose arrays are asked for by name.
pub(crate) struct Archive<'a>(ZipArchive<Cursor<&'a [u8]>>);

impl<'a> Archive<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        ZipArchive::new(Cursor::new(bytes)).map(Self).map_err(bad_zip)
    }

    fn first<T>(&mut self, keys: &[&str], read: impl FnOnce(&Array, &mut dyn Read) -> Result<T>) -> Result<Option<T>> {
        let found = keys.iter().find_map(|key| Some((key, self.0.index_for_name(&format!("{key}.npy"))?)));
        let Some((key, index)) = found else { return Ok(None) };
        let mut file = self.0.by_index(index).map_err(bad_zip)?;
        read(&Array::open(format!("array {key:?}"), &mut file)?, &mut file).map(Some)
    }

    /// The shape and the values, in row-major order, of the first of these arrays that it has.
    pub fn numbers(&mut self, keys: &[&str]) -> Result<Option<(Vec<usize>, Vec<f64>)>> {
        self.first(keys, |array, data| Ok((array.header.shape.clone(), array.column("", data)?.values)))
    }

    /// Likewise, each entry as text, whether it is that or a number.
    pub fn words(&mut self, keys: &[&str]) -> Result<Option<Vec<String>>> {
        self.first(keys, |array, data| array.words(data))
    }
}

pub(super) fn read_archive(bytes: &[u8]) -> Result<(Format, Vec<Column>)> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(bad_zip)?;
    let (mut entries, mut listing) = (Vec::new(), Vec::new());
    for index in 0..archive.len() {
        let mut file = archive.by_index(index).map_err(bad_zip)?;
        let Some(key) = file.name().map_err(bad_zip)?.strip_suffix(".npy").map(str::to_owned) else { continue };
        let array = Array::open(format!("array {}", excerpt(&key)), &mut file)?;
        listing.push(format!("{} {:?}", key.escape_debug(), array.header.shape));
        entries.push((index, canonical(&key), array));
    }
    let keys: Vec<_> = entries.iter().map(|(_, key, _)| key.clone()).collect();
    let listing = listing.join(", ");
    let separate = AXES.iter().map(|axis| find_axis(&keys, axis)).collect::<Option<Vec<_>>>();
    let named = POSITION_KEYS.iter().find_map(|wanted| keys.iter().position(|key| key == wanted));
    let could_be_points = |array: &Array| array.point_layout().is_ok() || array.is_stack();
    let fitting: Vec<_> = (0..keys.len())
        .filter(|&i| {
            could_be_points(&entries[i].2) && !matches!(keys[i].as_str(), "color" | "rgb" | "normal" | "faces")
        })
        .collect();
    let chosen = match (named, &separate, &fitting[..]) {
        (Some(chosen), ..) | (None, None, &[chosen]) => Some(chosen),
        (None, Some(_), _) => None,
        (None, None, []) => {
            return Err(malformed!(Place::Header, "no array of shape [L, 3] or wider among: {listing}"));
        }
        _ => return Err(ambiguous!(Place::Header, "call the positions \"points\": they may be any of {listing}")),
    };

    // Each array is opened again, so that only those that are needed are inflated.
    let mut load = |entry: usize, read: &Decode| {
        let (index, _, array) = &entries[entry];
        let mut file = archive.by_index(*index).map_err(bad_zip)?;
        read(&Array::open(array.label.clone(), &mut file)?, &mut file)
    };
    let mut columns = chosen.map_or(Ok(Vec::new()), |entry| load(entry, &|array, data| array.points(data)))?;
    let rows = match (columns.first(), &separate) {
        (None, Some(axes)) => entries[axes[0]].2.header.shape.first().copied().unwrap_or_default(),
        (first, _) => first.map_or(0, |column| column.values.len()),
    };
    for (entry, (_, key, array)) in entries.iter().enumerate() {
        let has_rows = matches!(array.header.shape[..], [length] | [length, (1..)] if length == rows);
        if !has_rows || array.scalar().is_err() {
            continue;
        }
        if chosen.is_some_and(|chosen| chosen == entry || AXES.contains(&key.as_str())) {
            continue;
        }
        let name = if key == "rgb" { "color" } else { key };
        // An array's name says more than a guess at a column of the positions.
        columns.retain(|column| !replaces(name, &column.name));
        columns.extend(load(entry, &|array, data| Ok(vec![array.column(name, data)?]))?);
    }
    Ok((Format::Npz, columns))
}

fn replaces(array: &str, guess: &str) -> bool {
    matches!(
        (array, guess),
        ("intensity", "intensity") | ("color", "red" | "green" | "blue") | ("normal", "nx" | "ny" | "nz")
    )
}

/// An array whose header has been read.
struct Array {
    /// What messages call it.
    label: String,
    header: Header,
}

impl Array {
    fn open(label: String, source: &mut impl Read) -> Result<Self> {
        let bad = |cause: &dyn Display| malformed!(Place::Header, "{label} is cut short or not valid NPY: {cause}");
        // Magic, version, and the header's length: two bytes in version 1, then four.
        let mut opening = [0; 12];
        source.read_exact(&mut opening).map_err(|error| bad(&error))?;
        if opening.starts_with(b"\x93NUMPY") && opening[6] > 1 && unsigned_at::<4>(&opening, 8) > Some(MAX_HEADER) {
            return Err(bad(&"the header's length is implausible"));
        }
        let header = Header::from_reader(&mut opening.chain(source)).map_err(|error| bad(&error))?;
        Ok(Self { label, header })
    }

    fn unsupported_type(&self) -> Fault {
        let found = excerpt(&self.header.type_descriptor.to_string());
        malformed!(Place::Header, "{} has dtype {found}, expected integers or floats", self.label)
    }

    fn scalar(&self) -> Result<(Scalar, Endian)> {
        self.header.type_descriptor.as_string().and_then(|code| scalar(code)).ok_or_else(|| self.unsupported_type())
    }

    /// The rest of `source`, which must be exactly the declared items. Memory grows only as the bytes arrive.
    fn data(&self, source: impl Read, item_size: usize) -> Result<Vec<u8>> {
        let (label, shape) = (&self.label, &self.header.shape);
        let expected = shape.iter().fold(item_size as u64, |size, &extent| size.saturating_mul(extent as u64));
        let mut data = Vec::new();
        let read = source.take(expected.saturating_add(1)).read_to_end(&mut data);
        match read.map_err(|error| malformed!(Place::Data, "{label} is corrupt: {error}"))? as u64 {
            found if found == expected => Ok(data),
            found if found < expected => {
                Err(malformed!(Place::Data, "{label} ends after {found} of the {expected} bytes of shape {shape:?}"))
            }
            _ => Err(malformed!(Place::Data, "{label} has more data than its shape {shape:?} declares")),
        }
    }

    fn column(&self, name: &str, source: impl Read) -> Result<Column> {
        let ((scalar, endian), shape) = (self.scalar()?, &self.header.shape);
        let data = self.data(source, scalar.size())?;
        let mut values: Vec<_> = data.chunks_exact(scalar.size()).map(|value| scalar.decode(value, endian)).collect();
        if self.header.layout.is_fortran() && !values.is_empty() {
            let stored = ArrayView::from_shape(shape.clone().f(), &values).expect("as many values");
            values = stored.iter().copied().collect();
        }
        let width = values.len() / shape.first().map_or(1, |&rows| rows.max(1));
        Ok(Column { values, ..scalar.column(name, width) })
    }

    fn words(&self, source: impl Read) -> Result<Vec<String>> {
        let code = self.header.type_descriptor.as_string().map_or("", String::as_str);
        let length = |kind: &str| code.strip_prefix(kind)?.parse::<u16>().ok().map(usize::from).filter(|&n| n > 0);
        let (size, unit) = match (length("<U"), length("|S")) {
            (Some(length), _) => (4 * length, 4),
            (_, Some(length)) => (length, 1),
            _ => return Ok(self.column("", source)?.values.iter().map(f64::to_string).collect()),
        };
        let word = |bytes: &[u8]| match unit {
            1 => String::from_utf8_lossy(bytes).into_owned(),
            _ => bytes.as_chunks().0.iter().filter_map(|&code| char::from_u32(u32::from_le_bytes(code))).collect(),
        };
        Ok(self.data(source, size)?.chunks(size).map(|bytes| word(bytes).trim_end_matches('\0').to_owned()).collect())
    }

    fn is_stack(&self) -> bool {
        matches!(self.header.shape[..], [clouds, _, 3..=MAX_WIDTH] | [clouds, 3..=MAX_WIDTH, _] if clouds > 1)
    }

    /// The number of points, the number of values in each, and whether a point's values lie side by side.
    fn point_layout(&self) -> Result<(usize, usize, bool)> {
        let (label, shape, fortran) = (&self.label, &self.header.shape, self.header.layout.is_fortran());
        match shape[..] {
            [3, rows @ 11..=MAX_WIDTH] => Err(ambiguous!(
                Place::Header,
                "{label} has shape {shape:?}, which may be 3 points or {rows}; save it with a row for each point and \
                 at most 10 columns"
            )),
            [rows, width @ 3..=MAX_WIDTH] | [1, rows, width @ 3..=MAX_WIDTH] => Ok((rows, width, !fortran)),
            [width @ 3..=MAX_WIDTH, rows] | [1, width @ 3..=MAX_WIDTH, rows] if rows > MAX_WIDTH => {
                Ok((rows, width, fortran))
            }
            _ if self.is_stack() => Err(ambiguous!(
                Place::Header,
                "{label} has shape {shape:?}, a stack of {} clouds or an image of points; save one cloud (a[0]) or \
                 all the points as one (a.reshape(-1, C))",
                shape[0]
            )),
            _ => Err(malformed!(Place::Header, "{label} has shape {shape:?}, expected [L, 3] to [L, {MAX_WIDTH}]")),
        }
    }

    fn points(&self, source: impl Read) -> Result<Vec<Column>> {
        if self.header.type_descriptor.is_list() {
            return self.fields(source);
        }
        let (scalar, endian) = self.scalar()?;
        let (rows, width, interleaved) = self.point_layout()?;
        let (size, data) = (scalar.size(), self.data(source, scalar.size())?);
        let mut columns: Vec<_> = (0..width).map(|_| scalar.column("", 1)).collect();
        for (index, column) in columns.iter_mut().enumerate() {
            if interleaved {
                scalar.extend(column, &data, width * size, index * size, endian);
            } else {
                scalar.extend(column, &data[index * rows * size..][..rows * size], size, 0, endian);
            }
        }
        unnamed::name(&mut columns);
        Ok(columns)
    }

    /// The fields of a structured array.
    fn fields(&self, source: impl Read) -> Result<Vec<Column>> {
        let fields = self.header.type_descriptor.as_list().into_iter().flatten().map(|field| {
            let [name, code] = &field.as_tuple()?[..] else { return None };
            Some((name.as_string()?, scalar(code.as_string()?)?))
        });
        let fields = fields.collect::<Option<Vec<_>>>().ok_or_else(|| self.unsupported_type())?;
        let size = fields.iter().map(|(_, (scalar, _))| scalar.size()).sum();
        let data = self.data(source, size)?;
        let mut offset = 0;
        let columns = fields.into_iter().map(|(name, (scalar, endian))| {
            let mut column = scalar.column(name, 1);
            scalar.extend(&mut column, &data, size, offset, endian);
            offset += scalar.size();
            column
        });
        Ok(columns.collect())
    }
}

/// From a code such as `<f4`.
fn scalar(code: &str) -> Option<(Scalar, Endian)> {
    let scalar = match code.trim_start_matches(['<', '>', '|', '=']) {
        "i1" => Scalar::I8,
        "u1" | "b1" => Scalar::U8,
        "i2" => Scalar::I16,
        "u2" => Scalar::U16,
        "i4" => Scalar::I32,
        "u4" => Scalar::U32,
        "i8" => Scalar::I64,
        "u8" => Scalar::U64,
        "f2" => Scalar::F16,
        "f4" => Scalar::F32,
        "f8" => Scalar::F64,
        _ => return None,
    };
    Some((scalar, if code.starts_with('>') { Endian::Big } else { Endian::Little }))
}
