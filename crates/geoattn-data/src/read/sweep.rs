//! Headerless float32 sweeps: KITTI's x, y, z, reflectance; nuScenes' x, y, z, intensity, ring; or a width that is
//! stated.
//!
//! One size in four or five suits both layouts, and files get renamed, so the values decide. Read with the wrong
//! period, coordinates fall into the last columns, where they show as negative or fractional values.

use super::columns::{Column, check_room};
use super::reader::{Contents, Hints, Reader};
use super::scalar::{Endian, Scalar};
use super::{period, unnamed};
use crate::error::{Fault, Result, ambiguous, malformed};
use crate::load::FileEnds;
use crate::{Format, Place};

pub(super) const READER: Reader = Reader { extensions: &["bin"], precheck, read };

const REMEDY: &str = "state their number with --floats-per-point";

/// The numbers of floats a point that may be stated, as for the columns of an array.
const WIDTHS: std::ops::RangeInclusive<usize> = 3..=64;

#[derive(Clone, Copy)]
enum Layout {
    Kitti,
    NuScenes,
}

/// How well the columns after x, y and z suit a layout.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    Possible,
    Typical,
}

impl Layout {
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Kitti => &["x", "y", "z", "intensity"],
            Self::NuScenes => &["x", "y", "z", "intensity", "ring"],
        }
    }

    fn record_size(self) -> usize {
        self.names().len() * size_of::<f32>()
    }

    fn format(self) -> Format {
        match self {
            Self::Kitti => Format::Kitti,
            Self::NuScenes => Format::NuScenes,
        }
    }

    fn fit(self, bytes: &[u8]) -> Fit {
        let fits = bytes.chunks_exact(self.record_size()).filter_map(|record| {
            let value = |i: usize| Scalar::F32.decode(&record[4 * i..], Endian::Little);
            let (intensity, last) = (value(3), value(self.names().len() - 1));
            if intensity.is_nan() || last.is_nan() {
                return None;
            }
            let typical = match self {
                Self::Kitti => intensity <= 1.0,
                Self::NuScenes => intensity <= 255.0 && last <= 255.0 && last.fract() == 0.0,
            };
            Some(match [intensity, last].iter().all(|value| (0.0..=65535.0).contains(value)) {
                false => Fit::No,
                true if typical => Fit::Typical,
                true => Fit::Possible,
            })
        });
        fits.min().unwrap_or(Fit::Possible)
    }
}

fn precheck(ends: &FileEnds, hints: &Hints) -> Result<()> {
    if let Some(width) = hints.floats_per_point {
        if !WIDTHS.contains(&width) {
            return Err(malformed!(Place::Data, "{width} floats a point are stated; expected 3 to 64"));
        }
        return check_size(width, ends.length);
    }
    if ends.head.iter().all(|&byte| byte == 0) {
        return Err(malformed!(Place::Data, "its first {} bytes are all zero; expected points", ends.head.len()));
    }
    // A long file is judged by its start, and a short one with all its values.
    if ends.length > ends.head.len() {
        let possible = [Layout::Kitti, Layout::NuScenes].into_iter().filter(|layout| layout.fit(ends.head) > Fit::No);
        let sizes =
            possible.map(|layout| (ends.length.is_multiple_of(layout.record_size()), layout.record_size(), layout));
        let (.., layout) = sizes.max_by_key(|&(is_whole, size, _)| (is_whole, size)).ok_or_else(neither)?;
        check_size(layout.names().len(), ends.length)?;
    }
    Ok(())
}

fn neither() -> Fault {
    malformed!(
        Place::Data,
        "neither a KITTI sweep (float32 x y z reflectance) nor a nuScenes one (x y z intensity ring); if it has other floats for each point, {REMEDY}"
    )
}

fn check_size(width: usize, length: usize) -> Result<()> {
    let size = width * size_of::<f32>();
    if !length.is_multiple_of(size) {
        return Err(malformed!(
            Place::Byte(length),
            "the file ends inside a point of {width} floats; if a point has more or fewer, {REMEDY}"
        ));
    }
    check_room((length / size) as u64, width, length)
}

fn read(bytes: &[u8], hints: &Hints) -> Result<Contents> {
    let (width, layout) = match hints.floats_per_point {
        Some(4) => (4, Some(Layout::Kitti)),
        Some(5) if Layout::NuScenes.fit(bytes) == Fit::Typical => (5, Some(Layout::NuScenes)),
        Some(width) => (width, None),
        None => {
            let layout = choose(bytes, if hints.stem.ends_with(".pcd") { Layout::NuScenes } else { Layout::Kitti })?;
            let width = layout.names().len();
            check_size(width, bytes.len()).and_then(|()| check_period(bytes, width))?;
            (width, Some(layout))
        }
    };
    let columns = (0..width).map(|at| {
        let mut column = Scalar::F32.column(layout.map_or("", |layout| layout.names()[at]), 1);
        Scalar::F32.extend(&mut column, bytes, 4 * width, 4 * at, Endian::Little).map(|()| column)
    });
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    if layout.is_none() {
        name_columns(&mut columns);
    }
    Ok(Contents::new(layout.map_or(Format::Floats, Layout::format), columns))
}

/// Names the columns of a stated width. Rooms have six or nine floats a point, with colours or normals, and a scanner's
/// further values follow its intensity.
fn name_columns(columns: &mut [Column]) {
    unnamed::name(columns);
    if !matches!(columns.len(), 3 | 6 | 9) && columns[3].name != "intensity" {
        columns.iter_mut().zip(1..).skip(4).for_each(|(column, number)| column.name = format!("column_{number}"));
        columns[3].name = "intensity".into();
    }
}

fn check_period(bytes: &[u8], width: usize) -> Result<()> {
    let floats = bytes.as_chunks().0;
    if floats.iter().map(|&raw| f32::from_le_bytes(raw)).all(|value| value.is_nan() || (0.0..=1.0).contains(&value)) {
        return Err(ambiguous!(
            Place::Data,
            "all values are from 0 to 1, so nothing shows the floats a point; {REMEDY}"
        ));
    }
    match period::likelier_than(width, floats) {
        Some(other) => {
            Err(ambiguous!(Place::Data, "the values suggest {other} floats a point rather than {width}; {REMEDY}"))
        }
        None => Ok(()),
    }
}

/// The layout that the values suit. `named`, which the file's name suggests, only breaks a tie.
fn choose(bytes: &[u8], named: Layout) -> Result<Layout> {
    let other = match named {
        Layout::Kitti => Layout::NuScenes,
        Layout::NuScenes => Layout::Kitti,
    };
    let (named_fit, other_fit) = (named.fit(bytes), other.fit(bytes));
    // Digits read as float32 are tiny positive numbers, which would pass for reflectance.
    let is_text = bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    if is_text || named_fit.max(other_fit) == Fit::No {
        return Err(neither());
    }
    if other_fit > named_fit {
        Ok(other)
    } else if named_fit > other_fit || named_fit == Fit::Typical || !bytes.len().is_multiple_of(other.record_size()) {
        Ok(named)
    } else {
        Err(ambiguous!(Place::Data, "the values suit 4 floats a point (KITTI) as well as 5 (nuScenes); {REMEDY}"))
    }
}
