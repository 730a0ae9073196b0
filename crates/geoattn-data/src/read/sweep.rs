//! Headerless float32 sweeps: KITTI's x, y, z, reflectance and nuScenes' x, y, z, intensity, ring.
//!
//! One size in four or five suits both layouts, and files get renamed, so the values decide. Read with the wrong
//! period, coordinates fall into the last columns, where they show as negative or fractional values.

use super::columns::Column;
use super::scalar::{Endian, Scalar};
use crate::error::{Result, ambiguous, malformed};
use crate::{Format, Place};

#[derive(Clone, Copy)]
pub(super) enum Layout {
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

/// `named` is the layout that the file's name suggests.
pub(super) fn read(bytes: &[u8], named: Layout) -> Result<(Format, Vec<Column>)> {
    let layout = choose(bytes, named)?;
    let size = layout.record_size();
    if !bytes.len().is_multiple_of(size) {
        let (place, format) = (Place::Byte(bytes.len()), layout.format());
        return Err(malformed!(place, "the file ends inside a point: a {format} sweep has {size} bytes for each"));
    }
    let columns = layout.names().iter().enumerate().map(|(i, name)| {
        let mut column = Scalar::F32.column(name, 1);
        Scalar::F32.extend(&mut column, bytes, size, 4 * i, Endian::Little);
        column
    });
    Ok((layout.format(), columns.collect()))
}

fn choose(bytes: &[u8], named: Layout) -> Result<Layout> {
    const REMEDY: &str = "save the points as an [L, C] .npy array";
    let other = match named {
        Layout::Kitti => Layout::NuScenes,
        Layout::NuScenes => Layout::Kitti,
    };
    let (named_fit, other_fit) = (named.fit(bytes), other.fit(bytes));
    // Digits read as float32 are tiny positive numbers, which would pass for reflectance.
    let is_text = bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    if is_text || named_fit.max(other_fit) == Fit::No {
        return Err(malformed!(
            Place::Data,
            "neither a KITTI sweep (float32 x y z reflectance) nor a nuScenes one (x y z intensity ring); {REMEDY}"
        ));
    }
    if other_fit > named_fit {
        Ok(other)
    } else if named_fit > other_fit || named_fit == Fit::Typical || !bytes.len().is_multiple_of(other.record_size()) {
        Ok(named)
    } else {
        Err(ambiguous!(Place::Data, "the values suit 4 floats a point (KITTI) as well as 5 (nuScenes); {REMEDY}"))
    }
}
