//! A cloud's classes, in the format that an output's extension names.

use std::path::{Path, PathBuf};

use ndarray::Array2;

use super::las::LasCopy;
use super::{pcd, table};
use crate::error::in_words;
use crate::names::CONFIDENCE;
use crate::paths::{extension, is_las, stem};
use crate::read::las::header::precheck;
use crate::{CloudReader, Error, load};

/// The extensions of the formats that keep a cloud's positions and attributes.
const CLOUD_OUTPUTS: [&str; 7] = ["las", "laz", "ply", "pcd", "csv", "xyz", "txt"];

/// The extensions of the formats that hold no positions.
const LABEL_OUTPUTS: [&str; 3] = ["npy", "label", "bin"];

/// Whether a path's extension names a format that classes are written in.
pub fn names_output(path: &Path) -> bool {
    CLOUD_OUTPUTS.iter().chain(&LABEL_OUTPUTS).any(|known| *known == extension(path))
}

/// The name of a labelled tile: its own, or that with `.ply` after it if its format is not written.
pub fn labelled_name(tile: &Path) -> PathBuf {
    if CLOUD_OUTPUTS.contains(&&extension(tile)[..]) { tile.into() } else { tile.with_added_extension("ply") }
}

/// Refuses `codes` that `what` cannot hold.
fn check_codes(output: &Path, what: &str, most: i64, codes: impl IntoIterator<Item = i64>) -> Result<(), Error> {
    match codes.into_iter().find(|code| !(0..=most).contains(code)) {
        Some(code) => Err(Error::unsuitable(output, format!("{what} holds classes from 0 to {most}, and not {code}"))),
        None => Ok(()),
    }
}

/// Refuses a format other than LAS that is not written, or that cannot hold the `codes` and their confidence.
fn check_format(output: &Path, codes: impl IntoIterator<Item = i64>, has_confidence: bool) -> Result<(), Error> {
    let refusal = |cause: &str| Err(Error::unsuitable(output, cause));
    match &extension(output)[..] {
        "label" | "bin" if has_confidence => {
            refusal("this format holds classes alone; for a confidence, use .npy or .ply")
        }
        "label" => check_codes(output, "a .label file", u16::MAX.into(), codes),
        "bin" => check_codes(output, "a .bin file of labels", u8::MAX.into(), codes),
        _ if names_output(output) => check_codes(output, "this format", i32::MAX.into(), codes),
        _ => {
            let known = in_words(CLOUD_OUTPUTS.iter().chain(&LABEL_OUTPUTS).map(|known| format!(".{known}")));
            refusal(&format!("expected a name ending in {known}"))
        }
    }
}

/// Plans the copy of the LAS file at `input`, checks that it can hold the `codes`, and gives it to `write`.
fn with_las_copy<T>(
    [input, output]: [&Path; 2],
    codes: impl IntoIterator<Item = i64>,
    has_confidence: bool,
    write: impl FnOnce(LasCopy) -> crate::error::Result<T>,
) -> Result<T, Error> {
    if !is_las(input) {
        return Err(Error::unsuitable(output, "only a LAS file is written as LAS; use .ply or .csv"));
    }
    load::bytes(input, precheck, |bytes| {
        let copy = LasCopy::new(bytes, extension(output) == "laz", has_confidence)?;
        if stem(output).ends_with(".copc") && !copy.is_copc() {
            let cause = "COPC is written only as .laz, from COPC whose index is sound; leave .copc out of the name";
            return Ok(Err(Error::unsuitable(output, cause)));
        }
        let what = format!("LAS point format {}, which the input has,", copy.format);
        match check_codes(output, &what, if copy.format < 6 { 31 } else { 255 }, codes) {
            Ok(()) => write(copy).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    })?
}

/// The bytes of `output`: the cloud at `input`, with a class for each of its points that has a finite position.
///
/// LAS keeps all else that the input holds, and COPC written as `.laz` stays COPC. PLY, PCD and text keep the attributes,
/// and PCD the viewpoint and the grid of a PCD input. `.npy`, SemanticKITTI's `.label` and nuScenes' `.bin` hold the codes
/// alone. Rows without a position stay in their places, with the class 0.
///
/// # Errors
///
/// [`Error::Unsuitable`] if the format cannot hold the codes, if the name promises COPC and the input is none, or if PCD's
/// float32 would spoil the positions, as it does map coordinates.
pub fn with_classes(input: impl AsRef<Path>, output: impl AsRef<Path>, codes: &[i64]) -> Result<Vec<u8>, Error> {
    CloudReader::default().with_classes(input, output, codes)
}

impl CloudReader {
    /// Refuses an `output` that could not hold the cloud at `input` with these class `codes`, before any work is done.
    #[doc(hidden)]
    pub fn check_classes(
        self,
        input: &Path,
        output: &Path,
        codes: impl IntoIterator<Item = i64>,
        has_confidence: bool,
    ) -> Result<(), Error> {
        if is_las(output) {
            return with_las_copy([input, output], codes, has_confidence, |_| Ok(()));
        }
        check_format(output, codes, has_confidence)?;
        if extension(output) == "pcd" { pcd::check_positions(&self.cloud(input)?, output) } else { Ok(()) }
    }

    /// The bytes of `output`, as for [`with_classes`].
    pub fn with_classes(
        self,
        input: impl AsRef<Path>,
        output: impl AsRef<Path>,
        codes: &[i64],
    ) -> Result<Vec<u8>, Error> {
        self.labelled(input.as_ref(), output.as_ref(), codes, None)
    }

    /// The bytes of `output`, as for [`with_classes`], and with a float32 attribute `confidence` in place of any that the
    /// input has.
    ///
    /// In LAS that is an extra-bytes field, and `.npy` becomes a structured array. `.label` and `.bin` are refused.
    pub fn with_confidence(
        self,
        input: impl AsRef<Path>,
        output: impl AsRef<Path>,
        codes: &[i64],
        confidence: &[f32],
    ) -> Result<Vec<u8>, Error> {
        if confidence.len() != codes.len() {
            let cause = format!("there are {} confidences; expected {}, as classes", confidence.len(), codes.len());
            return Err(Error::unsuitable(output.as_ref(), cause));
        }
        self.labelled(input.as_ref(), output.as_ref(), codes, Some(confidence))
    }

    fn labelled(
        self,
        input: &Path,
        output: &Path,
        codes: &[i64],
        confidence: Option<&[f32]>,
    ) -> Result<Vec<u8>, Error> {
        if is_las(output) {
            let write = |copy: LasCopy| copy.write(codes, confidence.unwrap_or_default());
            return with_las_copy([input, output], codes.iter().copied(), confidence.is_some(), write);
        }
        check_format(output, codes.iter().copied(), confidence.is_some())?;
        let mut cloud = self.cloud(input)?;
        if cloud.positions.nrows() != codes.len() {
            return Err(Error::unsuitable(
                input,
                format!("it has {} points; expected {}", cloud.positions.nrows(), codes.len()),
            ));
        }
        if let Some(values) = confidence {
            let column = Array2::from_shape_fn((values.len(), 1), |(point, _)| values[point].into());
            cloud.attributes.insert(CONFIDENCE.into(), column);
        }
        let mut by_row = vec![0; cloud.file_rows()];
        cloud.kept_rows().into_iter().zip(codes).for_each(|(row, &code)| by_row[row] = code as i32);
        Ok(match (&extension(output)[..], confidence) {
            ("ply", _) => table::ply(&cloud, &by_row),
            ("pcd", _) => {
                pcd::check_positions(&cloud, output)?;
                pcd::file(&cloud, &by_row, pcd::view_of(input, &cloud)?)
            }
            ("csv", _) => table::text(&cloud, &by_row, ','),
            ("xyz" | "txt", _) => table::text(&cloud, &by_row, ' '),
            ("label", _) => by_row.iter().flat_map(|code| code.to_le_bytes()).collect(),
            ("bin", _) => by_row.iter().map(|&code| code as u8).collect(),
            (_, None) => npy("'<i4'", by_row.len(), by_row.iter().map(|code| code.to_le_bytes())),
            (_, Some(values)) => {
                let fields = |(point, code): (Option<usize>, i32)| {
                    [code.to_le_bytes(), point.map_or(f32::NAN, |point| values[point]).to_le_bytes()]
                };
                let rows = table::rows(&cloud, &by_row).flat_map(fields);
                npy("[('classification', '<i4'), ('confidence', '<f4')]", by_row.len(), rows)
            }
        })
    }
}

/// An NPY file of `count` items. Its header is padded so that they start at byte 128, a multiple of 64 as NumPy wants.
fn npy(dtype: &str, count: usize, values: impl Iterator<Item = [u8; 4]>) -> Vec<u8> {
    let fields = format!("{{'descr': {dtype}, 'fortran_order': False, 'shape': ({count},)}}");
    let header = format!("{fields:117}\n");
    let start = [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat();
    start.into_iter().chain(values.flatten()).collect()
}
