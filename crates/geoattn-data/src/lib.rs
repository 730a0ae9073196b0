//! Point clouds, shapes, camera rigs and depth frames from and to files, and procedural scenes.
//!
//! [`read_cloud`] gives the same [`Cloud`] whatever the format: float64 positions, and attributes under common names.
//! [`read_rig`] gives posed cameras with their images. [`room`] and [`room_rig`] give one of each without a file.
//! [`find_scans`], [`read_shapes`] and [`find_frames`] know the layouts of labelled data sets, and [`with_classes`]
//! writes labels back. [`find_rigs`], [`find_pairs`] and [`read_drives`] do so for sets of posed images.
//!
//! A file may hold 2²⁸ points or 2¹⁸ views, and an image 2²⁸ pixels. More gives [`Error::TooLarge`].

mod cloud;
mod drives;
mod error;
mod limits;
mod load;
mod names;
mod parse;
mod paths;
mod pfm;
mod pixels;
mod raycast;
mod read;
mod rig;
mod scene;
mod sets;
mod write;

pub use cloud::{Cloud, Format, Units};
pub use drives::{
    Drive, Keyframe, OBJECT_ATTRIBUTES, OBJECT_CLASSES, Object, detections_json, read_checked_drives, read_drives,
    tracks_json,
};
pub use error::{Error, Place};
pub use read::{CloudReader, read_cloud};
pub use rig::{Direction, Frame, Orientation, Rig, RigFormat, RigReading, read_checked_rig, read_rig};
pub use scene::{room, room_rig};
pub use sets::{
    Calibration, DepthFrame, FoundPairs, FrameFiles, Pair, ScanFiles, Shape, Split, find_checked_pairs, find_frames,
    find_pairs, find_rigs, find_scans, read_shapes,
};
pub use write::with_classes;
// For geoattn's own models and program. These may change in any release.
#[doc(hidden)]
pub use {
    drives::{has_drives, write_drives},
    paths::is_las,
    read::{Area, Extent, Rectangle, Selection},
    rig::{CheckLevel, Convention, Evidence, Findings, PoseFit, PoseFits, affine_of, is_rig},
    scene::{
        ROOM_CLASSES, random_drive, random_frame, random_mixed_rig, random_pair, random_rig, random_room, random_shape,
    },
    sets::{
        FoundTiles, LEDGER, ListedView, ListedViews, Part, ViewList, find_scans_of_any_official_part, find_shapes,
        find_tiles, holds_predictions, is_survey, keep_official_part, scene_name, test_views_of,
    },
    write::{
        Submission, SubmissionFormat, WholeFolder, color_image, depth_image, float_image, label_image, labelled_name,
        names_output, write_rectified, write_rig, write_whole, write_whole_via,
    },
};

// The workspace's README, whose path differs in a package.
#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Readme;
