//! Point clouds, shapes, camera rigs and depth frames from and to files, and procedural scenes.
//!
//! [`read_cloud`] gives the same [`Cloud`] whatever the format: float64 positions, and attributes under common names.
//! [`read_rig`] gives posed cameras with their images. [`room`] and [`room_rig`] give one of each without a file.
//! [`find_scans`], [`read_shapes`] and [`find_frames`] know the layouts of labelled data sets, and [`with_classes`]
//! writes labels back.

mod cloud;
mod error;
mod read;
mod rig;
mod scene;
mod sets;
mod write;

pub use cloud::{Cloud, Format, Units};
pub use error::{Error, Place};
pub use read::read_cloud;
pub use rig::{Direction, Frame, Rig, RigFormat, is_rig, read_rig};
pub use scene::{ROOM_CLASSES, random_frame, random_room, random_shape, room, room_rig};
pub use sets::{
    Calibration, DepthFrame, FrameFiles, ScanFiles, Shape, Split, find_frames, find_scans, find_shapes, read_shapes,
};
pub use write::{check_classes, label_image, with_classes, write_whole};

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
