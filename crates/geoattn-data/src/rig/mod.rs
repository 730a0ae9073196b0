//! Posed cameras and their photographs. Each reader states its format's own conventions, and `check` holds a rig to them.

mod check;
mod colmap;
mod convention;
mod frame;
mod kitti;
pub(crate) mod lens;
mod middlebury;
pub(crate) mod orientation;
pub(crate) mod parse;
mod realestate;
mod reduced;
mod transforms;

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use ndarray::Array2;

use crate::error::{Result, malformed};
use crate::paths::first_file;
use crate::read::text::decode;
use crate::{Error, Place, load};
pub(crate) use check::is_off_centre;
pub use check::{CheckLevel, Evidence, Findings, PoseFit, PoseFits};
pub use convention::{Convention, RigReading};
pub use frame::affine_of;
pub use frame::{Direction, Frame};
pub(crate) use frame::{Photo, from_whole_centres, matrix_of, pinhole, to_whole_centres};
pub(crate) use middlebury::truth_in;
pub use orientation::Orientation;
use parse::{key_and_value, lines};

/// Cameras in one world frame.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rig {
    /// At least one, in the file's order. COLMAP's are in the order of their names.
    pub frames: Vec<Frame>,
    /// `[N, 3]`: points of the scene that came with the cameras, if any.
    pub points: Array2<f64>,
    /// Where the cameras came from.
    pub format: RigFormat,
    /// What the user should know of how it was read, such as which other models the folder holds.
    pub warnings: Vec<String>,
}

/// The source of a [`Rig`]. It displays as a short lower-case name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RigFormat {
    /// A COLMAP sparse model, as text or binary.
    Colmap,
    /// The `transforms.json` of NeRF, Instant NGP and Nerfstudio.
    Transforms,
    /// A RealEstate10K clip.
    RealEstate10k,
    /// A KITTI calibration file.
    Kitti,
    /// A Middlebury `calib.txt`.
    Middlebury,
    /// A generated scene.
    Procedural,
    /// RGB-D frames with poses.
    DepthFrames,
}

impl fmt::Display for RigFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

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
/// A file that is missing, malformed, too large or of no known format, or that has a lens model other than
/// radial-tangential, gives the [`Error`] of that name. A missing image is no error.
pub fn read_rig(path: impl AsRef<Path>) -> Result<Rig, Error> {
    let path = path.as_ref();
    let file = if path.metadata().map_err(Error::io(path))?.is_dir() { main_file(path) } else { Some(path.to_owned()) };
    let no_rig = || Error::NoRig { path: path.to_owned() };
    let file = file.ok_or_else(no_rig)?;
    let format = format_of(&file).ok_or_else(no_rig)?;
    let choice = if format == RigFormat::Colmap && path.is_dir() { colmap::largest(path)? } else { None };
    let (file, warnings) = choice.map_or((file, Vec::new()), |choice| (choice.file, vec![choice.warning]));
    let (mut frames, points) = match format {
        RigFormat::Colmap => colmap::read(&file)?,
        RigFormat::Transforms => transforms::read(&file)?,
        RigFormat::RealEstate10k => (load::text(&file, |text| realestate::frames(text, &file))?, None),
        RigFormat::Kitti => kitti::read(&file)?,
        _ => middlebury::read(&file)?,
    };
    if frames.is_empty() {
        return Err(malformed!(Place::Data, "there are no views").in_file(&file));
    }
    frames.iter_mut().for_each(|frame| frame.is_sized_by_image = frame.size.is_none());
    size_by_images(&mut frames)?;
    for frame in &frames {
        let built = frame.camera(frame.size.unwrap_or([1000; 2]));
        built.map_err(|cause| malformed!(Place::Data, "view {:?}: {cause}", frame.name).in_file(&file))?;
    }
    Ok(Rig { frames, points: points.unwrap_or_else(|| Array2::zeros((0, 3))), format, warnings })
}

/// [`read_rig`], as the program's models read one: the poses are compared with the images, which also shows whether their EXIF
/// orientation applies.
///
/// # Errors
///
/// Those of [`read_rig`], and [`Error::Unsuitable`] for poses that clearly fit another convention, for images that were turned
/// or cropped after their calibration, and for intrinsics that are not in their pixels.
pub fn read_checked_rig(path: impl AsRef<Path>, reading: &RigReading) -> Result<Rig, Error> {
    read_rig(&path)?.checked(path.as_ref(), reading, CheckLevel::Full)
}

/// Gives the frames whose file states no size that of their image.
fn size_by_images(frames: &mut [Frame]) -> Result<(), Error> {
    for frame in frames.iter_mut().filter(|frame| frame.is_sized_by_image && frame.has_image()) {
        frame.size = frame.image_size()?;
    }
    // The formats that give no size are those whose images are all of one.
    let common =
        frames.iter().filter(|frame| frame.has_image() || !frame.is_sized_by_image).find_map(|frame| frame.size);
    for frame in frames.iter_mut().filter(|frame| frame.is_sized_by_image && !frame.has_image()) {
        frame.size = common.or(frame.size);
    }
    Ok(())
}

/// Whether `path` is one for [`read_rig`] rather than for [`read_cloud`](crate::read_cloud).
pub fn is_rig(path: impl AsRef<Path>) -> bool {
    path.as_ref().is_dir() || format_of(path.as_ref()).is_some()
}

/// What a reader gives: the frames, and any points.
type Contents = (Vec<Frame>, Option<Array2<f64>>);

/// The file that makes a folder a rig.
pub(crate) fn main_file(folder: &Path) -> Option<PathBuf> {
    let names = ["transforms.json", "transforms_train.json", "calib.txt", "calib_cam_to_cam.txt"];
    first_file(names.map(|name| folder.join(name))).or_else(|| colmap::models_in(folder).into_iter().next())
}

/// By the name or, since three formats and many clouds end in `.txt`, by the first lines.
pub(crate) fn format_of(file: &Path) -> Option<RigFormat> {
    let name = file.file_name()?.to_string_lossy().to_lowercase();
    match name.rsplit_once('.')? {
        (_, "json") => return Some(RigFormat::Transforms),
        ("cameras" | "images" | "points3d", "txt" | "bin") => return Some(RigFormat::Colmap),
        (_, "txt") => {}
        _ => return None,
    }
    let mut start = Vec::new();
    std::fs::File::open(file).ok()?.take(8192).read_to_end(&mut start).ok()?;
    lines(&decode(&start)).enumerate().find_map(|(at, (_, line))| match key_and_value(line).0.as_str() {
        "cam0" | "cam1" => Some(RigFormat::Middlebury),
        "p0" | "p2" | "p_rect_00" | "p_rect_02" if line.contains(':') => Some(RigFormat::Kitti),
        "http" | "https" if at == 0 => Some(RigFormat::RealEstate10k),
        _ => None,
    })
}
