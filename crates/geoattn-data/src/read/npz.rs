//! Archives of NumPy arrays.

use std::io::{Cursor, Read};

use zip::ZipArchive;

use super::columns::{AXES, Column, find_axis};
use super::npy::Array;
use super::reader::{Contents, Reader};
use super::scalar::Scalar;
use crate::error::{Fault, Result, ambiguous, excerpt, malformed};
use crate::load::FileEnds;
use crate::names::{canonical, spelled};
use crate::{Format, Place, limits};

pub(super) const READER: Reader =
    Reader { extensions: &["npz"], precheck: |ends, _| precheck(ends), read: |bytes, _| read(bytes) };

/// What positions are called in archives, by preference, in canonical spelling.
pub(crate) const POSITION_KEYS: [&str; 11] =
    ["points", "coord", "coords", "xyz", "positions", "pos", "vertices", "point_cloud", "pointcloud", "pc", "cloud"];

/// Makes columns of the bytes that follow an array's header.
type Decode<'a> = dyn Fn(Array, &mut dyn Read) -> Result<Vec<Column>> + 'a;

/// Refuses a file without the record that ends an archive, for which the `zip` crate would search the whole file.
pub(crate) fn precheck(ends: &FileEnds) -> Result<()> {
    if !ends.tail.windows(4).rev().any(|word| word == b"PK\x05\x06") {
        return Err(bad_zip("its list of contents is missing"));
    }
    Ok(())
}

fn bad_zip(error: impl std::fmt::Display) -> Fault {
    malformed!(Place::Data, "cut short or not a valid NPZ archive: {error}")
}

/// An archive whose arrays are asked for by name.
pub(crate) struct Archive<'a>(ZipArchive<Cursor<&'a [u8]>>);

impl<'a> Archive<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        ZipArchive::new(Cursor::new(bytes)).map(Self).map_err(bad_zip)
    }

    /// The name of the entry at `index`, if it is an array.
    fn key(&mut self, index: usize) -> Result<Option<String>> {
        let file = self.0.by_index_raw(index).map_err(bad_zip)?;
        Ok(file.name().map_err(bad_zip)?.strip_suffix(".npy").map(str::to_owned))
    }

    fn entry<T>(&mut self, index: usize, read: impl FnOnce(Array, &mut dyn Read) -> Result<T>) -> Result<T> {
        let label = format!("array {}", excerpt(&self.key(index)?.unwrap_or_default()));
        let mut file = self.0.by_index(index).map_err(bad_zip)?;
        read(Array::open(label, file.size(), &mut file)?, &mut file)
    }

    fn first<T>(&mut self, keys: &[&str], read: impl FnOnce(Array, &mut dyn Read) -> Result<T>) -> Result<Option<T>> {
        let found = keys.iter().find_map(|key| self.0.index_for_name(&format!("{key}.npy")));
        found.map(|index| self.entry(index, read)).transpose()
    }

    /// The shape and the values, in row-major order, of the first of these arrays that the archive has.
    pub fn numbers(&mut self, keys: &[&str]) -> Result<Option<(Vec<usize>, Vec<f64>)>> {
        self.first(keys, |array, data| Ok((array.header.shape.clone(), array.column("", data)?.values)))
    }

    /// The entries of the first of these arrays that the archive has, as text, whether they are that or numbers.
    pub fn words(&mut self, keys: &[&str]) -> Result<Option<Vec<String>>> {
        self.first(keys, |array, data| array.words(data))
    }
}

fn read(bytes: &[u8]) -> Result<Contents> {
    let mut archive = Archive::new(bytes)?;
    let (mut entries, mut listing) = (Vec::new(), Vec::new());
    for index in 0..archive.0.len() {
        let Some(key) = archive.key(index)? else { continue };
        let array = archive.entry(index, |array, _| Ok(array))?;
        listing.push(format!("{} {:?}", key.escape_debug(), array.header.shape));
        entries.push((index, spelled(&key), array));
    }
    let keys: Vec<_> = entries.iter().map(|(_, name, _)| canonical(name)).collect();
    let listing = listing.join(", ");
    let separate = AXES.iter().map(|axis| find_axis(&keys, axis)).collect::<Option<Vec<_>>>();
    let named = POSITION_KEYS.iter().find_map(|wanted| keys.iter().position(|key| key == wanted));
    let could_be_points =
        |array: &Array| array.point_layout().is_ok() || array.is_stack() || array.header.shape == [0, 3];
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
    let mut load = |entry: usize, read: &Decode| archive.entry(entries[entry].0, read);
    let mut columns = chosen.map_or(Ok(Vec::new()), |entry| load(entry, &|array, data| array.points(data)))?;
    let rows = match (columns.first(), &separate) {
        (None, Some(axes)) => entries[axes[0]].2.header.shape.first().copied().unwrap_or_default(),
        (first, _) => first.map_or(0, |column| column.values.len()),
    };
    limits::points(rows as u64)?;
    let mut attributes = Vec::new();
    if rows == 0 && !columns.is_empty() {
        return Err(Fault::Empty(0));
    }
    for (entry, ((_, name, array), key)) in entries.iter().zip(&keys).enumerate() {
        let has_rows = matches!(array.header.shape[..], [length] | [length, (1..)] if length == rows);
        if !has_rows || array.scalar().is_err() {
            continue;
        }
        if chosen.is_some_and(|chosen| chosen == entry || AXES.contains(&key.as_str())) {
            continue;
        }
        let name = if key == "rgb" && !keys.iter().any(|key| key == "color") { "color" } else { name };
        // An array's name says more than a guess at a column of the positions.
        columns.retain(|column| !replaces(&canonical(name), &column.name));
        attributes.extend(load(entry, &|array, data| Ok(vec![array.column(name, data)?]))?);
    }
    columns.extend(attributes);
    let positions = chosen.or(separate.map(|axes| axes[0])).map(|entry| entries[entry].2.scalar());
    if matches!(positions, Some(Ok((scalar, _))) if !matches!(scalar, Scalar::F16 | Scalar::F32 | Scalar::F64)) {
        rescale(&mut archive, &mut columns)?;
    }
    Ok(Contents::new(Format::Npz, columns))
}

/// Multiplies positions that are stored as integers by the archive's `scale` and adds its `offset`, as in LAS.
fn rescale(archive: &mut Archive, columns: &mut [Column]) -> Result<()> {
    let mut by_axis = |keys: &[&str]| -> Result<_> {
        let is_short =
            |array: &Array| matches!(array.header.shape[..], [] | [1 | 3] | [1, 3]) && array.scalar().is_ok();
        let found = archive.first(keys, |array, data| is_short(&array).then(|| array.column("", data)).transpose())?;
        Ok(found.flatten().map(|found| [0, 1, 2].map(|axis| found.values[axis % found.values.len()])))
    };
    let Some(scale) = by_axis(&["scale", "scales"])? else { return Ok(()) };
    let offset = by_axis(&["offset", "offsets"])?.unwrap_or_default();
    if !scale.iter().all(|&factor| factor > 0.0 && factor <= 1.0) {
        return Err(ambiguous!(
            Place::Header,
            "its positions are integers, which its scale of {scale:?} may multiply or divide; save them as floats"
        ));
    }
    let names: Vec<_> = columns.iter().map(|column| canonical(&column.name)).collect();
    for (axis, at) in AXES.iter().enumerate().filter_map(|(axis, name)| Some((axis, find_axis(&names, name)?))) {
        columns[at].values.iter_mut().for_each(|value| *value = *value * scale[axis] + offset[axis]);
    }
    Ok(())
}

/// Whether an `array` of this name holds what a column of the positions was guessed to be.
fn replaces(array: &str, guess: &str) -> bool {
    matches!(
        (array, guess),
        ("intensity", "intensity") | ("color", "red" | "green" | "blue") | ("normal", "nx" | "ny" | "nz")
    )
}
