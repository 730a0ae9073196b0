//! A cloud's classes, in the format that an output's extension names.

use std::path::Path;

use super::{las, pcd, table};
use crate::paths::{extension, stem};
use crate::read::las::precheck;
use crate::{CloudReader, Error, load};

/// Refuses an `output` that could not hold the cloud at `input` with these class `codes`, before any work is done.
pub fn check_classes(input: &Path, output: &Path, codes: impl IntoIterator<Item = i64>) -> Result<(), Error> {
    CloudReader::default().check_classes(input, output, codes)
}

/// Refuses a format that is not written, or that cannot hold the `codes`.
fn check_format(input: &Path, output: &Path, codes: impl IntoIterator<Item = i64>) -> Result<(), Error> {
    let (what, most) = match &extension(output)[..] {
        "las" | "laz" if stem(output).ends_with(".copc") => {
            return Err(Error::unsuitable(output, "COPC is not written; leave .copc out of the name to get plain LAZ"));
        }
        "las" | "laz" if ["las", "laz"].contains(&&extension(input)[..]) => {
            let format = las::point_format(input)?;
            (format!("LAS point format {format}, which the input has,"), if format < 6 { 31 } else { 255 })
        }
        "las" | "laz" => return Err(Error::unsuitable(output, "only a LAS file is written as LAS; use .ply or .csv")),
        "label" => ("a .label file".into(), u16::MAX.into()),
        "bin" => ("a .bin file of labels".into(), u8::MAX.into()),
        "ply" | "pcd" | "csv" | "xyz" | "txt" | "npy" => ("this format".into(), i32::MAX.into()),
        _ => {
            return Err(Error::unsuitable(
                output,
                "expected a name ending in .las, .laz, .ply, .pcd, .csv, .xyz, .txt, .npy, .label or .bin",
            ));
        }
    };
    match codes.into_iter().find(|code| !(0..=most).contains(code)) {
        Some(code) => Err(Error::unsuitable(output, format!("{what} holds classes from 0 to {most}, and not {code}"))),
        None => Ok(()),
    }
}

/// The bytes of `output`: the cloud at `input`, with a class for each of its points that has a finite position.
///
/// LAS keeps all else that the input holds, but for COPC's index. PLY, PCD and text keep the attributes, and PCD the
/// viewpoint and the grid of a PCD input. `.npy`, SemanticKITTI's `.label` and nuScenes' `.bin` hold the codes alone.
/// Rows without a position stay in their places, with the class 0.
///
/// # Errors
///
/// [`Error::Unsuitable`] if the format cannot hold the codes, if the name promises COPC, or if PCD's float32 would
/// spoil the positions, as it does map coordinates.
pub fn with_classes(input: impl AsRef<Path>, output: impl AsRef<Path>, codes: &[i64]) -> Result<Vec<u8>, Error> {
    CloudReader::default().with_classes(input, output, codes)
}

impl CloudReader {
    #[doc(hidden)]
    pub fn check_classes(self, input: &Path, output: &Path, codes: impl IntoIterator<Item = i64>) -> Result<(), Error> {
        check_format(input, output, codes)?;
        if extension(output) == "pcd" { pcd::check_positions(&self.cloud(input)?, output) } else { Ok(()) }
    }

    /// The bytes of `output`, as for [`with_classes`].
    pub fn with_classes(
        self,
        input: impl AsRef<Path>,
        output: impl AsRef<Path>,
        codes: &[i64],
    ) -> Result<Vec<u8>, Error> {
        let (input, output) = (input.as_ref(), output.as_ref());
        check_format(input, output, codes.iter().copied())?;
        let kind = extension(output);
        if kind == "las" || kind == "laz" {
            return load::bytes(input, precheck, |bytes| las::with_classes(bytes, codes, kind == "laz"));
        }
        let cloud = self.cloud(input)?;
        if cloud.positions.nrows() != codes.len() {
            return Err(Error::unsuitable(
                input,
                format!("it has {} points; expected {}", cloud.positions.nrows(), codes.len()),
            ));
        }
        let mut by_row = vec![0; cloud.file_rows()];
        cloud.kept_rows().into_iter().zip(codes).for_each(|(row, &code)| by_row[row] = code as i32);
        Ok(match &kind[..] {
            "ply" => table::ply(&cloud, &by_row),
            "pcd" => {
                pcd::check_positions(&cloud, output)?;
                pcd::file(&cloud, &by_row, pcd::view_of(input, &cloud)?)
            }
            "csv" => table::text(&cloud, &by_row, ','),
            "xyz" | "txt" => table::text(&cloud, &by_row, ' '),
            "label" => by_row.iter().flat_map(|code| code.to_le_bytes()).collect(),
            "bin" => by_row.iter().map(|&code| code as u8).collect(),
            _ => npy(&by_row),
        })
    }
}

/// An NPY file of int32. Its header is padded so that the values start at byte 128, a multiple of 64 as NumPy wants.
fn npy(codes: &[i32]) -> Vec<u8> {
    let fields = format!("{{'descr': '<i4', 'fortran_order': False, 'shape': ({},)}}", codes.len());
    let header = format!("{fields:117}\n");
    let start = [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat();
    start.into_iter().chain(codes.iter().flat_map(|code| code.to_le_bytes())).collect()
}
