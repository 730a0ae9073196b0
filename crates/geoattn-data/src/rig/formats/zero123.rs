//! Zero-1-to-3's renderings of Objaverse: `000.png` and so on, each with an `.npy` of its 3 × 4 matrix from the world to
//! the camera, in OpenGL's axes.

use std::path::{Path, PathBuf};

use geoattn::Axes;
use ndarray::array;

use super::{Contents, Reader, Signature};
use crate::paths::{entries, extension, first_file, folder_of, stem};
use crate::read::read_matrix;
use crate::rig::{Photo, pinhole};
use crate::{Error, Frame, RigFormat};

pub(in crate::rig) const READER: Reader = Reader {
    format: RigFormat::Zero123,
    description: "Zero-1-to-3's renderings (000.png with 000.npy)",
    // The image stands for the rig, since a file called 000.npy may well be a cloud.
    file_in: |folder| Some(folder.join("000.png")).filter(|file| file.is_file() && folder.join("000.npy").is_file()),
    signature: Signature::Name(|stem, extension| (stem, extension) == ("000", "png")),
    read: |file, _| read(&std::path::absolute(file).map_err(Error::io(file))?),
};

/// The focal length in widths of the image: a lens of 35 mm on a sensor of 32 mm.
const FOCAL: f64 = 35.0 / 32.0;

fn read(file: &Path) -> Result<Contents, Error> {
    let is_pose = |file: &PathBuf| extension(file) == "npy" && stem(file).parse::<u16>().is_ok();
    let frame = |file: PathBuf| {
        let pose = read_matrix(&file)?;
        if pose.dim() != (3, 4) {
            return Err(Error::unsuitable(&file, format!("it has shape {:?}; expected a pose, [3, 4]", pose.shape())));
        }
        let photo = first_file([file.with_extension("png")]).map_or(Photo::Missing, Photo::File);
        let mut frame = Frame { axes: Axes::OpenGl, ..Frame::new(stem(&file), pinhole([0.0; 4]), pose, photo) };
        frame.intrinsics[1] = array![[FOCAL, 0.0, 0.5], [0.0, FOCAL, 0.0], [0.0; 3]];
        frame.intrinsics[2][(1, 2)] = 0.5;
        Ok(frame)
    };
    let frames = entries(folder_of(file))?.into_iter().filter(is_pose).map(frame);
    Ok(Contents::new(frames.collect::<Result<_, _>>()?, None))
}
