//! NumPy arrays. Their values are widened to float64, whatever their type.

mod header;

use std::io::Read;

use ndarray::{ArrayView, ShapeBuilder};
use serde_json::Value;

use super::columns::{Column, check_room};
use super::reader::{Contents, Reader};
use super::scalar::{Endian, Scalar};
use super::unnamed;
use crate::error::{Fault, Result, ambiguous, excerpt, malformed};
use crate::load::FileEnds;
use crate::{Format, Place, limits};
use header::Header;

pub(super) const READER: Reader =
    Reader { extensions: &["npy"], precheck: |ends, _| precheck(ends), read: |bytes, _| read(bytes) };

/// The most values a point may have. An array that is wider has a point in each column, or is something else.
const MAX_WIDTH: usize = 64;

/// The file's one array, and what follows its header.
fn open(mut bytes: &[u8], length: usize) -> Result<(Array, &[u8])> {
    Ok((Array::open("the array".into(), length as u64, &mut bytes)?, bytes))
}

pub(super) fn precheck(ends: &FileEnds) -> Result<()> {
    open(ends.head, ends.length)?.0.check_points(ends.length)
}

pub(super) fn read(bytes: &[u8]) -> Result<Contents> {
    let (array, data) = open(bytes, bytes.len())?;
    Ok(Contents::new(Format::Npy, array.points(data)?))
}

pub(super) fn precheck_plain(ends: &FileEnds) -> Result<()> {
    let array = open(ends.head, ends.length)?.0;
    array.check_length(array.scalar()?.0.size())
}

/// Reads any numeric array: its shape, and its values with a row for each entry of the first axis.
pub(super) fn read_plain(bytes: &[u8]) -> Result<(Vec<usize>, Column)> {
    let (array, data) = open(bytes, bytes.len())?;
    Ok((array.header.shape.clone(), array.column("", data)?))
}

/// An array whose header has been read.
pub(super) struct Array {
    /// What messages call the array.
    label: String,
    pub header: Header,
    /// The bytes after the header, as the file's size or the archive has them.
    length: u64,
}

impl Array {
    /// Reads the header of an array of `length` bytes, which include that header.
    pub fn open(label: String, length: u64, source: &mut impl Read) -> Result<Self> {
        let (header, header_bytes) = Header::read(source)
            .map_err(|cause| malformed!(Place::Header, "{label} is cut short or not valid NPY: {cause}"))?;
        Ok(Self { label, header, length: length.saturating_sub(header_bytes) })
    }

    fn unsupported_type(&self) -> Fault {
        let found = excerpt(&self.header.descr.to_string().replace('"', "'"));
        malformed!(Place::Header, "{} has dtype {found}, expected integers or floats", self.label)
    }

    pub fn scalar(&self) -> Result<(Scalar, Endian)> {
        self.header.descr.as_str().and_then(scalar).ok_or_else(|| self.unsupported_type())
    }

    fn items(&self) -> u64 {
        self.header.shape.iter().fold(1, |items, &extent| u64::saturating_mul(items, extent as u64))
    }

    /// Refuses data that is longer or shorter than the declared items.
    fn check_length(&self, item_size: usize) -> Result<()> {
        let (label, shape, expected) = (&self.label, &self.header.shape, self.items().saturating_mul(item_size as u64));
        match self.length {
            found if found == expected => Ok(()),
            found if found < expected => {
                Err(malformed!(Place::Data, "{label} ends after {found} of the {expected} bytes of shape {shape:?}"))
            }
            _ => Err(malformed!(Place::Data, "{label} has more data than its shape {shape:?} declares")),
        }
    }

    /// The rest of `source`, if there is room for it and for `more` bytes an item.
    fn data(&self, source: impl Read, item_size: usize, more: usize) -> Result<Vec<u8>> {
        self.check_length(item_size)?;
        limits::memory(self.items(), item_size + more)?;
        let (label, mut data) = (&self.label, Vec::with_capacity(self.length as usize));
        // Reading on to the end makes an archive compare its checksum.
        match source.take(self.length + 1).read_to_end(&mut data) {
            Ok(found) if found as u64 == self.length => Ok(data),
            Ok(_) => Err(malformed!(Place::Data, "{label} does not have the {} bytes that are listed", self.length)),
            Err(error) => Err(malformed!(Place::Data, "{label} is corrupt: {error}")),
        }
    }

    pub fn column(&self, name: &str, source: impl Read) -> Result<Column> {
        let ((scalar, endian), shape) = (self.scalar()?, &self.header.shape);
        let data = self.data(source, scalar.size(), if self.header.fortran_order { 16 } else { 8 })?;
        let mut values: Vec<_> = data.chunks_exact(scalar.size()).map(|value| scalar.decode(value, endian)).collect();
        if self.header.fortran_order && !values.is_empty() {
            let stored = ArrayView::from_shape(shape.clone().f(), &values).expect("as many values");
            values = stored.iter().copied().collect();
        }
        let width = values.len() / shape.first().map_or(1, |&rows| rows.max(1));
        Ok(Column { values, ..scalar.column(name, width) })
    }

    pub fn words(&self, source: impl Read) -> Result<Vec<String>> {
        /// About the bytes that a short `String` takes.
        const STRING_BYTES: usize = 64;
        let code = self.header.descr.as_str().unwrap_or_default();
        let length = |kind: &str| code.strip_prefix(kind)?.parse::<u16>().ok().map(usize::from).filter(|&n| n > 0);
        let (size, unit) = match (length("<U"), length("|S")) {
            (Some(length), _) => (4 * length, 4),
            (_, Some(length)) => (length, 1),
            _ => {
                limits::memory(self.items(), STRING_BYTES)?;
                return Ok(self.column("", source)?.values.iter().map(f64::to_string).collect());
            }
        };
        let word = |bytes: &[u8]| match unit {
            1 => String::from_utf8_lossy(bytes).into_owned(),
            _ => bytes.as_chunks().0.iter().filter_map(|&code| char::from_u32(u32::from_le_bytes(code))).collect(),
        };
        Ok(self
            .data(source, size, size + STRING_BYTES)?
            .chunks(size)
            .map(|bytes| word(bytes).trim_end_matches('\0').to_owned())
            .collect())
    }

    pub fn is_stack(&self) -> bool {
        matches!(self.header.shape[..], [clouds, _, 3..=MAX_WIDTH] | [clouds, 3..=MAX_WIDTH, _] if clouds > 1)
    }

    /// The number of points, the number of values in each, and whether a point's values lie side by side.
    pub fn point_layout(&self) -> Result<(usize, usize, bool)> {
        let (label, shape, fortran) = (&self.label, &self.header.shape, self.header.fortran_order);
        match shape[..] {
            [0] | [0, _] | [1, 0, _] | [3..=MAX_WIDTH, 0] => Err(Fault::Empty(0)),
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

    /// Refuses a cloud that is cut short, or too large beside `other` bytes.
    fn check_points(&self, other: usize) -> Result<()> {
        let (rows, width, size) = if self.header.descr.is_array() {
            let (fields, size) = self.fields()?;
            (self.items(), fields.iter().map(|field| field.width).sum(), size)
        } else {
            let (size, (rows, width, _)) = (self.scalar()?.0.size(), self.point_layout()?);
            (rows as u64, width, size)
        };
        limits::points(rows)?;
        self.check_length(size)?;
        check_room(rows, width, other.saturating_add(self.length as usize))
    }

    pub fn points(&self, source: impl Read) -> Result<Vec<Column>> {
        self.check_points(0)?;
        if self.header.descr.is_array() {
            return self.records(source);
        }
        let (scalar, endian) = self.scalar()?;
        let (rows, width, interleaved) = self.point_layout()?;
        let (size, data) = (scalar.size(), self.data(source, scalar.size(), 0)?);
        let mut columns: Vec<_> = (0..width).map(|_| scalar.column("", 1)).collect();
        for (index, column) in columns.iter_mut().enumerate() {
            if interleaved {
                scalar.extend(column, &data, width * size, index * size, endian)?;
            } else {
                scalar.extend(column, &data[index * rows * size..][..rows * size], size, 0, endian)?;
            }
        }
        unnamed::name(&mut columns);
        Ok(columns)
    }

    /// The fields of a structured array, and the bytes of a record. An aligned one has padding, of a type such as
    /// `|V4`.
    fn fields(&self) -> Result<(Vec<Field<'_>>, usize)> {
        let (mut fields, mut offset) = (Vec::new(), 0);
        let listed = self.header.descr.as_array().into_iter().flatten().try_for_each(|entry| {
            let [name, code, shape @ ..] = &entry.as_array()?[..] else { return None };
            let (name, code) = (name.as_str()?, code.as_str()?);
            let extents =
                shape.iter().flat_map(|shape| shape.as_array().map_or(std::slice::from_ref(shape), Vec::as_slice));
            let width =
                extents.map(Value::as_u64).try_fold(1_u16, |width, extent| width.checked_mul(extent?.try_into().ok()?));
            let width = usize::from(width.filter(|&width| width > 0)?);
            if let Some(padding) = code.strip_prefix("|V") {
                offset += width * usize::from(padding.parse::<u16>().ok()?);
            } else {
                let (scalar, endian) = scalar(code)?;
                fields.push(Field { name, scalar, endian, width, offset });
                offset += width * scalar.size();
            }
            Some(())
        });
        listed.map(|()| (fields, offset)).ok_or_else(|| self.unsupported_type())
    }

    fn records(&self, source: impl Read) -> Result<Vec<Column>> {
        let (fields, size) = self.fields()?;
        let data = self.data(source, size, 0)?;
        let column = |Field { name, scalar, endian, width, offset }| {
            let mut column = scalar.column(name, width);
            scalar.extend(&mut column, &data, size, offset, endian).map(|()| column)
        };
        fields.into_iter().map(column).collect()
    }
}

struct Field<'a> {
    name: &'a str,
    scalar: Scalar,
    endian: Endian,
    width: usize,
    /// The field's offset within a record, in bytes.
    offset: usize,
}

/// The type that a code such as `<f4` stands for.
fn scalar(code: &str) -> Option<(Scalar, Endian)> {
    let scalar = Scalar::from_code(code.trim_start_matches(['<', '>', '|', '=']))?;
    Some((scalar, if code.starts_with('>') { Endian::Big } else { Endian::Little }))
}
