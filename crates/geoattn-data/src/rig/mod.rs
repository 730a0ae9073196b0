//! Posed cameras and their photographs. Each reader states its format's conventions, and `check` holds a rig to them.

mod check;
mod convention;
mod formats;
mod frame;
pub(crate) mod lens;
mod matrices;
pub(crate) mod orientation;
mod read;

use std::fmt;

use ndarray::Array2;

pub(crate) use check::is_off_centre;
pub use check::{CheckLevel, Evidence, Findings, PoseFit, PoseFits};
pub use convention::{Convention, Direction, RigReading};
pub(crate) use formats::middlebury::disparities_in;
pub use frame::Frame;
pub(crate) use frame::Photo;
pub use matrices::affine_of;
pub(crate) use matrices::{from_whole_centres, matrix_of, pinhole, to_whole_centres};
pub use orientation::Orientation;
pub use read::{is_rig, read_checked_rig, read_rig};
pub(crate) use read::{is_rig_file, main_file, no_rig};

/// Cameras in one world frame.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rig {
    /// The views, at least one, in the file's order. COLMAP's are in the order of their names.
    pub frames: Vec<Frame>,
    /// The points of the scene that came with the cameras, `[N, 3]`. There may be none.
    pub points: Array2<f64>,
    /// Where the cameras came from.
    pub format: RigFormat,
    /// What the user should know of how the rig was read, such as which other models its folder holds.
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
    /// A procedural scene.
    Procedural,
    /// RGB-D frames with poses.
    DepthFrames,
    /// Zero-1-to-3's renderings of one object.
    Zero123,
}

impl fmt::Display for RigFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
