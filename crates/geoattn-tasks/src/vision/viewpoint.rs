//! A camera at a model's working size, and its image as patches.

use std::path::{Path, PathBuf};

use geoattn::{Axes, Camera, Lens, Pose};
use geoattn_data::{Frame, affine_of};
use glam::{DAffine3, DMat3, DMat4};
use ndarray::{Array3, aview2};

use crate::error::{Result, unsuitable};

/// A camera with an image of the size that a network works at.
#[derive(Clone, Copy, Debug)]
pub struct Viewpoint {
    /// The intrinsics in pixels, which a panorama does not use.
    pub k: DMat3,
    /// The map from the camera's frame, in OpenCV's axes, to the world.
    pub pose: DAffine3,
    pub lens: Lens,
    /// The lens's coefficients, as a [`Frame`] has them.
    pub distortion: [f64; 8],
    pub size: [usize; 2],
}

/// The size with about the frame's shape and this `width`, in whole patches.
pub(crate) fn fitted(frame: &Frame, width: usize, patch: usize) -> [usize; 2] {
    let [across, down] = frame.size.unwrap_or([1; 2]).map(|side| side as f64);
    [1.0, (down / across).min(4.0)].map(|share| ((width as f64 * share / patch as f64).round() as usize).max(1) * patch)
}

impl Viewpoint {
    pub fn new(frame: &Frame, size: [usize; 2]) -> Result<Self> {
        let k = frame.intrinsics(size);
        let k = DMat3::from_cols_array(&std::array::from_fn(|at| k[(at % 3, at / 3)]));
        Ok(Self { k, pose: affine_of(&frame.camera_to_world()?), lens: frame.lens, distortion: frame.distortion, size })
    }

    /// [`Self::new`] for a `user`, such as a task, that takes only pinholes.
    pub(crate) fn of_pinhole(frame: &Frame, size: [usize; 2], user: &str) -> Result<Self> {
        frame.check_pinhole(user).map_err(|cause| unsuitable!("{cause}"))?;
        Self::new(frame, size)
    }

    /// The frame's image at this size. It must have one, and one that fits its calibration.
    pub fn image(&self, frame: &Frame) -> Result<Array3<u8>> {
        frame.check_image()?;
        frame.image(self.size)?.ok_or_else(|| unsuitable!("view {:?} has no image", frame.name))
    }

    /// The viewpoint in another world frame.
    pub fn moved(self, map: DAffine3) -> Self {
        Self { pose: map * self.pose, ..self }
    }

    pub fn camera(&self) -> Result<Camera> {
        let pose = Pose::camera_to_world(aview2(&DMat4::from(self.pose).transpose().to_cols_array_2d()), Axes::OpenCv)?;
        Ok(Camera::new(aview2(&self.k.transpose().to_cols_array_2d()), pose, self.size)?
            .with_lens(self.lens, &self.distortion)?)
    }

    /// The image's columns and rows of patches.
    pub fn grid(&self, patch: usize) -> [usize; 2] {
        self.size.map(|side| side / patch)
    }

    /// The number of the image's patches.
    pub fn tokens(&self, patch: usize) -> usize {
        self.grid(patch).iter().product()
    }

    /// The unit directions through pixels, in the camera's own axes.
    pub fn rays(&self) -> Result<impl Fn([f64; 2]) -> Result<glam::DVec3> + use<>> {
        let lens = (self.lens != Lens::Pinhole || self.distortion != [0.0; 8])
            .then(|| Self { pose: DAffine3::IDENTITY, ..*self }.camera())
            .transpose()?;
        let inverse = self.k.inverse();
        Ok(move |[x, y]: [f64; 2]| {
            let ray = match &lens {
                Some(camera) => camera.lift([x, y], 1.0)?.into(),
                None => inverse * glam::DVec3::new(x, y, 1.0),
            };
            Ok(ray.normalize())
        })
    }
}

/// The files of those `frames` that have their image in one.
pub(crate) fn image_paths<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> impl Iterator<Item = PathBuf> {
    frames.into_iter().filter_map(Frame::image_path).map(Path::to_owned)
}

/// The centre of each patch of a grid, row by row, in pixels. `side` is a patch's.
pub fn patch_centres([columns, rows]: [usize; 2], side: f64) -> impl Iterator<Item = [f64; 2]> {
    (0..columns * rows).map(move |at| [at % columns, at / columns].map(|place| (place as f64 + 0.5) * side))
}

/// A byte of an image, as the networks take it.
pub fn level(byte: u8) -> f32 {
    f32::from(byte) * (4.0 / 255.0) - 2.0
}

/// The column and row of every pixel of an image, patch by patch.
pub fn patches([width, height]: [usize; 2], patch: usize) -> impl Iterator<Item = impl Iterator<Item = [usize; 2]>> {
    let corners =
        (0..height).step_by(patch).flat_map(move |top| (0..width).step_by(patch).map(move |left| (left, top)));
    corners.map(move |(left, top)| {
        (top..top + patch).flat_map(move |row| (left..left + patch).map(move |column| [column, row]))
    })
}
