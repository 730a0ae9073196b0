//! From a path to a rig, through the list of readers.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::formats::{self, Contents, Reader, Signature};
use super::frame::size_by_images;
use crate::error::{in_words, malformed};
use crate::parse::lines;
use crate::{CheckLevel, Error, Place, Rig, RigReading, load};

/// The formats of rigs. Of several in one folder, the first is read.
const READERS: &[Reader] = &[
    formats::transforms::READER,
    formats::middlebury::READER,
    formats::kitti::READER,
    formats::colmap::READER,
    formats::realestate::READER,
    formats::zero123::READER,
];

/// The bytes at the start of a text file that are searched for a format's signature.
const SIGNATURE_BYTES: u64 = 8192;

/// Reads cameras from a file, or from the folder that holds it, and looks for their images where the format keeps them.
///
/// The poses are taken to be in the format's convention. [`read_checked_rig`] makes sure of that.
///
/// ```
/// let folder = tempfile::tempdir()?;
/// let k = "[900 0 319.5; 0 900 239.5; 0 0 1]";
/// std::fs::write(folder.path().join("calib.txt"), format!("cam0={k}\ncam1={k}\nbaseline=80\nwidth=640\nheight=480"))?;
///
/// let right = &geoattn_data::read_rig(&folder)?.frames[1];
/// assert_eq!(right.camera([640, 480])?.project([80.0, 0.0, 1000.0]), Some([320.0, 240.0]));
/// assert!(!right.has_image());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// A file that is missing, malformed, too large or of no known format, or that has a lens model which is not
/// read, gives the [`Error`] of that name. A missing image is no error.
pub fn read_rig(path: impl AsRef<Path>) -> Result<Rig, Error> {
    let path = path.as_ref();
    let file = if path.metadata().map_err(Error::io(path))?.is_dir() { main_file(path) } else { Some(path.to_owned()) };
    let file = file.ok_or_else(|| no_rig(path))?;
    let reader = reader_for(&file).ok_or_else(|| no_rig(path))?;
    let Contents { mut frames, points, warnings } = (reader.read)(&file, path)?;
    if frames.is_empty() {
        return Err(malformed!(Place::Data, "there are no views").in_file(&file));
    }
    frames.iter_mut().for_each(|frame| frame.is_sized_by_image = frame.size.is_none());
    size_by_images(&mut frames)?;
    for frame in &frames {
        let built = frame.camera(frame.size.unwrap_or([1000; 2]));
        built.map_err(|cause| malformed!(Place::Data, "view {:?}: {cause}", frame.name).in_file(&file))?;
    }
    Ok(Rig { frames, points, format: reader.format, warnings })
}

/// Reads a rig as the program's models do: like [`read_rig`], but the poses are compared with the images, which also
/// shows whether their EXIF orientation applies.
///
/// # Errors
///
/// Those of [`read_rig`], and [`Error::Unsuitable`] for poses that clearly fit another convention, for images that were
/// turned or cropped after their calibration, for intrinsics that are not in their pixels, and for a `mask_path`.
pub fn read_checked_rig(path: impl AsRef<Path>, reading: &RigReading) -> Result<Rig, Error> {
    read_rig(&path)?.checked(path.as_ref(), reading, CheckLevel::Full)
}

/// Whether `path` is one for [`read_rig`] rather than for [`read_cloud`](crate::read_cloud).
pub fn is_rig(path: impl AsRef<Path>) -> bool {
    path.as_ref().is_dir() || is_rig_file(path.as_ref())
}

pub(crate) fn is_rig_file(file: &Path) -> bool {
    reader_for(file).is_some()
}

/// The file that makes a folder a rig.
pub(crate) fn main_file(folder: &Path) -> Option<PathBuf> {
    READERS.iter().find_map(|reader| (reader.file_in)(folder))
}

/// The error for a `path` that holds no rig.
pub(crate) fn no_rig(path: &Path) -> Error {
    Error::NoRig { path: path.to_owned(), expected: in_words(READERS.iter().map(|reader| reader.description)) }
}

fn reader_for(file: &Path) -> Option<&'static Reader> {
    let name = file.file_name()?.to_string_lossy().to_lowercase();
    let (stem, extension) = name.rsplit_once('.')?;
    let named =
        READERS.iter().find(|reader| matches!(reader.signature, Signature::Name(fits) if fits(stem, extension)));
    if named.is_some() || extension != "txt" {
        return named;
    }
    let mut start = Vec::new();
    std::fs::File::open(file).ok()?.take(SIGNATURE_BYTES).read_to_end(&mut start).ok()?;
    lines(&load::decode(&start)).enumerate().find_map(|(index, (_, line))| {
        READERS.iter().find(|reader| matches!(reader.signature, Signature::Line(fits) if fits(index, line)))
    })
}
