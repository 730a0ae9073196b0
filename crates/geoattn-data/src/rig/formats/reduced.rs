//! Smaller copies of a rig's images, which LLFF, Mip-NeRF 360 and Nerfstudio keep in `images_2`, `images_4` and so on.

use std::path::{Path, PathBuf};

use crate::rig::Photo;
use crate::{Error, Frame};

const FACTORS: std::ops::RangeInclusive<usize> = 2..=32;

/// Where a frame's image belongs.
pub(super) struct ImagePlace {
    /// The folder of images at full size.
    pub folder: PathBuf,
    /// The image's path in that folder.
    pub name: String,
}

fn reduced_folder(folder: &Path, factor: usize) -> PathBuf {
    let mut name = folder.as_os_str().to_owned();
    name.push(format!("_{factor}"));
    name.into()
}

/// If no frame has an image, gives the frames those of the most complete smaller set, and of equal sets the largest.
pub(super) fn fall_back(frames: &mut [Frame], places: impl Fn(&Frame) -> Vec<ImagePlace>) -> Result<(), Error> {
    let Some(first) = frames.first().filter(|_| !frames.iter().any(Frame::has_image)) else { return Ok(()) };
    let exists = |&factor: &usize| places(first).iter().any(|place| reduced_folder(&place.folder, factor).is_dir());
    let photo = |frame: &Frame, factor: usize| {
        let paths = places(frame).into_iter().map(|place| reduced_folder(&place.folder, factor).join(place.name));
        // The copies are often PNGs of JPEGs.
        Photo::find(paths.flat_map(|path| [path.clone(), path.with_extension("")]))
    };
    let sets = FACTORS.filter(exists).map(|factor| (factor, frames.iter().map(|frame| photo(frame, factor)).collect()));
    let missing = |photos: &Vec<Photo>| photos.iter().filter(|photo| matches!(photo, Photo::Missing)).count();
    let Some((factor, photos)) = sets.min_by_key(|(_, photos)| missing(photos)) else { return Ok(()) };
    for (frame, photo) in frames.iter_mut().zip(photos) {
        frame.photo = photo;
        if frame.size.is_none() {
            // Intrinsics in pixels are still those of the full size.
            frame.size = frame.image_size()?.map(|size| size.map(|side| side * factor));
        }
    }
    Ok(())
}
