//! COLMAP's sparse models: world-to-camera poses in OpenCV's axes, with the first pixel's centre at (0.5, 0.5).

mod binary;
mod models;
mod records;
mod text;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ndarray::{Array2, array};

use super::reduced::{self, ImagePlace};
use super::{Contents, Reader, Signature};
use crate::error::{Result, malformed};
use crate::paths::{extension, first_file, folder_of, portable};
use crate::rig::Photo;
use crate::{Error, Frame, Place, RigFormat, load};
use records::{CameraRecord, ImageRecord};

pub(in crate::rig) const READER: Reader = Reader {
    format: RigFormat::Colmap,
    description: "a COLMAP model",
    file_in: |project| models::models_in(project).into_iter().next(),
    signature: Signature::Name(|stem, extension| {
        matches!((stem, extension), ("cameras" | "images" | "points3d", "txt" | "bin"))
    }),
    read: |file, given| if given.is_dir() { read_largest(file, given) } else { read(file) },
};

/// The folders that may hold the images, relative to a model's folder.
const IMAGE_FOLDERS: [&str; 4] = ["images", "../images", "../../images", "../../../images"];

/// The model's file with this stem, in the same encoding as `file`.
fn sibling(file: &Path, stem: &str) -> PathBuf {
    let named = file.with_file_name(stem).with_extension(file.extension().unwrap_or_default());
    first_file([named.clone()]).unwrap_or(named)
}

fn is_binary(file: &Path) -> bool {
    extension(file) == "bin"
}

/// The views of the model that `file` is part of.
fn listed_images(file: &Path) -> Result<Vec<ImageRecord>, Error> {
    let images = &sibling(file, "images");
    if is_binary(file) { binary::images(images) } else { load::long_text(images, text::images) }
}

/// Reads the model with the most views in `project`, and warns of the others. `first` is a file of its first model.
fn read_largest(first: &Path, project: &Path) -> Result<Contents, Error> {
    let files = models::models_in(project);
    if files.len() < 2 {
        return read(first);
    }
    let counted = files.into_iter().map(|file| Ok((listed_images(&file)?.len(), file)));
    let mut models = counted.collect::<Result<Vec<_>, Error>>()?;
    models.sort_by_key(|(views, _)| std::cmp::Reverse(*views));
    let name = |(views, file): &(usize, PathBuf)| {
        let (folder, noun) = (folder_of(file), if *views == 1 { "view" } else { "views" });
        format!("{} ({views} {noun})", folder.strip_prefix(project).unwrap_or(folder).display())
    };
    let (largest, others) = (name(&models[0]), Vec::from_iter(models[1..].iter().map(name)).join(", "));
    let warning =
        format!("its largest model is read, {largest}, and not {others}; name a model's folder to read that one");
    Ok(Contents { warnings: vec![warning], ..read(&models[0].1)? })
}

fn read(file: &Path) -> Result<Contents, Error> {
    let (cameras, points) = (&sibling(file, "cameras"), Some(sibling(file, "points3D")).filter(|file| file.is_file()));
    let cameras = if is_binary(file) { binary::cameras(cameras) } else { load::text(cameras, text::cameras) }?;
    let mut listed = listed_images(file)?;
    let points =
        points.map(|file| if is_binary(&file) { binary::points(&file) } else { load::long_text(&file, text::points) });
    let points = points.transpose()?;
    if listed.is_empty() {
        return Err(malformed!(Place::Data, "there are no views").in_file(&sibling(file, "images")));
    }
    listed.sort_by(|a, b| a.name.cmp(&b.name));
    let frames = listed.into_iter().map(|image| frame(image, &cameras, folder_of(file)));
    let mut frames = frames.collect::<Result<Vec<_>>>().map_err(|fault| fault.in_file(&sibling(file, "images")))?;
    reduced::fall_back(&mut frames, |frame| {
        IMAGE_FOLDERS
            .map(|folder| ImagePlace { folder: folder_of(file).join(folder), name: portable(&frame.name) })
            .into()
    })?;
    Ok(Contents::new(frames, points.map(Array2::from)))
}

fn frame(image: ImageRecord, cameras: &HashMap<u32, CameraRecord>, model: &Path) -> Result<Frame> {
    let ImageRecord { place, name, camera, pose: [w, x, y, z, tx, ty, tz] } = image;
    let camera =
        cameras.get(&camera).ok_or_else(|| malformed!(place, "{name:?} has camera {camera}, which is not listed"))?;
    let square = w * w + x * x + y * y + z * z;
    if !(0.99..1.01).contains(&square) {
        return Err(malformed!(place, "the quaternion of {name:?} has length {}; expected 1", square.sqrt()));
    }
    // A stored run knows its data by a hash of these bits. glam rounds differently, so that run could not be resumed.
    let s = 2.0 / square;
    let pose = array![
        [1.0 - s * (y * y + z * z), s * (x * y - z * w), s * (x * z + y * w), tx],
        [s * (x * y + z * w), 1.0 - s * (x * x + z * z), s * (y * z - x * w), ty],
        [s * (x * z - y * w), s * (y * z + x * w), 1.0 - s * (x * x + y * y), tz],
    ];
    let photo = Photo::find(IMAGE_FOLDERS.map(|folder| model.join(folder).join(portable(&name))));
    let frame = Frame::new(name, camera.k.clone(), pose, photo);
    Ok(Frame { size: Some(camera.size), lens: camera.lens, distortion: camera.distortion, ..frame })
}
