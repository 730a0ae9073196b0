//! What the tasks on posed images share.

mod cache;
mod viewpoint;

pub(crate) use cache::{Cache, MOST_BYTES};
pub use viewpoint::{Viewpoint, level, patch_centres, patches};
pub(crate) use viewpoint::{fitted, image_paths};
