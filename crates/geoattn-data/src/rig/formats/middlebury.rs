//! Middlebury's `calib.txt`: a rectified pair, with pixel centres at whole numbers.
//!
//! The world is the left camera's frame, in millimetres. `doffs` repeats the gap between the two principal points.

use std::path::{Path, PathBuf};

use ndarray::{Array2, aview1};

use super::{Contents, Reader, Signature};
use crate::error::{Result, malformed};
use crate::parse::{Entries, key_and_value, stated_size};
use crate::paths::{first_file, folder_of};
use crate::rig::{Photo, from_whole_centres};
use crate::{Error, Frame, Place, RigFormat, load, pfm};

pub(in crate::rig) const READER: Reader = Reader {
    format: RigFormat::Middlebury,
    description: "Middlebury's calib.txt",
    file_in: |folder| first_file([folder.join("calib.txt")]),
    signature: Signature::Line(|_, line| matches!(&key_and_value(line).0[..], "cam0" | "cam1")),
    read: |file, _| read(file),
};

/// One pixel in this many, along each axis of the true disparity, becomes a point of the scene.
const STRIDE: usize = 4;

fn read(file: &Path) -> Result<Contents, Error> {
    let frames = load::text(file, |text| frames(&Entries(text), folder_of(file)))?;
    let truth = disparities_in(folder_of(file));
    let points = truth.map(|path| pfm::read(&path)).transpose()?.map(|disparities| points(&disparities, &frames));
    Ok(Contents::new(frames, points))
}

/// The file of the left view's true disparities.
pub(crate) fn disparities_in(folder: &Path) -> Option<PathBuf> {
    first_file(["disp0GT.pfm", "disp0.pfm"].map(|name| folder.join(name)))
}

fn frames(entries: &Entries, folder: &Path) -> Result<Vec<Frame>> {
    let ([baseline], size) =
        (entries.require("baseline")?, stated_size(entries.one("width")?, entries.one("height")?)?);
    if baseline <= 0.0 {
        return Err(malformed!(Place::Data, "the baseline is {baseline}; expected millimetres above 0"));
    }
    let frame = |at: u8| {
        let k =
            aview1(&entries.require::<9>(&format!("cam{at}"))?).to_owned().into_shape_with_order((3, 3)).expect("nine");
        let (name, mut pose) = (format!("im{at}"), Array2::eye(4));
        pose[(0, 3)] = -baseline * f64::from(at);
        Ok(Frame { size, ..Frame::new(&name, from_whole_centres(&k), pose, Photo::find([folder.join(&name)])) })
    };
    (0..2).map(frame).collect()
}

fn points(disparities: &Array2<f32>, frames: &[Frame]) -> Array2<f64> {
    let [left, right] = [0, 1].map(|at| frames[at].intrinsics([disparities.ncols(), disparities.nrows()]));
    let point = |((row, column), &disparity): ((usize, usize), &f32)| {
        let depth = -frames[1].pose[(0, 3)] * left[(0, 0)] / (f64::from(disparity) + right[(0, 2)] - left[(0, 2)]);
        let along = |axis: usize, at: usize| (at as f64 + 0.5 - left[(axis, 2)]) / left[(axis, axis)] * depth;
        let point = [along(0, column), along(1, row), depth];
        (row % STRIDE == 0 && column % STRIDE == 0 && depth > 0.0 && point.iter().all(|x| x.is_finite()))
            .then_some(point)
    };
    disparities.indexed_iter().filter_map(point).collect::<Vec<_>>().into()
}
