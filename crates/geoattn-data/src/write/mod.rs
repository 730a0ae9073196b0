//! Classes, images and scenes as files.

mod classes;
mod folder;
mod images;
mod las;
mod pcd;
mod scenes;
mod submission;
mod table;
mod whole;

pub use classes::{labelled_name, names_output, with_classes};
pub use folder::WholeFolder;
pub use images::{color_image, depth_image, float_image, label_image};
pub(crate) use scenes::photograph;
pub use scenes::{write_rectified, write_rig};
pub use submission::{Submission, SubmissionFormat};
pub(crate) use whole::StagedFiles;
pub use whole::{write_whole, write_whole_via};
