//! One view of a rig: its calibration as the file states it, and its photograph.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use geoattn::{Axes, Camera, Pose};
use glam::{DAffine3, DMat4, DVec3};
use image::{DynamicImage, imageops::FilterType};
use ndarray::{Array2, Array3, array};
use serde::{Deserialize, Serialize};

use super::orientation::{Turn, has_proportions, turn_of, turned_size, unsettled};
use super::{Convention, Orientation};
use crate::paths::first_file;
use crate::pixels::Header;
use crate::scene::Exposure;
use crate::{Error, pixels};

/// Which way a pose maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// From the world to the camera's axes.
    WorldToCamera,
    /// From the camera's axes to the world.
    CameraToWorld,
}

/// One view of a [`Rig`](super::Rig).
#[derive(Clone, Debug)]
pub struct Frame {
    /// The image's name in the file, or the camera's.
    pub name: String,
    /// 3 × 4 or 4 × 4, in the convention that `axes` and `direction` state.
    pub pose: Array2<f64>,
    /// The camera's own axes.
    pub axes: Axes,
    /// Which way `pose` maps.
    pub direction: Direction,
    /// The width and height that the calibration is for: from the file, or else from the images.
    pub size: Option<[usize; 2]>,
    /// k1, k2, p1, p2, k3, k4, k5, k6, as in OpenCV.
    pub distortion: [f64; 8],
    /// K is the first, plus the width times the second, plus the height times the third.
    pub(crate) intrinsics: [Array2<f64>; 3],
    pub(crate) photo: Photo,
    /// How an image with an EXIF orientation was calibrated, once that is known.
    pub(crate) orientation: Option<Orientation>,
    /// Whether the file states no size, so that `size` is only that of an image.
    pub(crate) is_sized_by_image: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Photo {
    File(PathBuf),
    Rendered(Arc<DynamicImage>),
    /// Cast anew at each size.
    Cast(Arc<Exposure>),
    Missing,
}

impl Photo {
    /// The first of `paths` that exists, as it is or with an image's extension added.
    pub fn find(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let spellings = |path: PathBuf| {
            let added = ["png", "jpg", "jpeg"].map(|extension| path.with_added_extension(extension));
            [path].into_iter().chain(added)
        };
        first_file(paths.into_iter().flat_map(spellings)).map_or(Self::Missing, Self::File)
    }
}

/// K from fx, fy, cx and cy.
pub(crate) fn pinhole([fx, fy, cx, cy]: [f64; 4]) -> Array2<f64> {
    array![[fx, 0.0, cx], [0.0, fy, cy], [0.0, 0.0, 1.0]]
}

/// K for pixel centres at halves, from one for pixel centres at whole numbers.
pub(crate) fn from_whole_centres(k: &Array2<f64>) -> Array2<f64> {
    pinhole([1.0, 1.0, 0.5, 0.5]).dot(k)
}

pub(crate) fn to_whole_centres(k: &Array2<f64>) -> Array2<f64> {
    pinhole([1.0, 1.0, -0.5, -0.5]).dot(k)
}

/// 4 × 4.
pub(crate) fn matrix_of(pose: DAffine3) -> Array2<f64> {
    DMat4::from(pose).transpose().to_cols_array_2d().to_vec().into()
}

/// The motion that a 3 × 4 or 4 × 4 matrix holds.
pub fn affine_of(matrix: &Array2<f64>) -> DAffine3 {
    DAffine3::from_cols_array(&std::array::from_fn(|at| matrix[(at % 3, at / 3)]))
}

impl Frame {
    /// World to camera in OpenCV's axes, with K in pixels and no distortion.
    pub(crate) fn new(name: impl Into<String>, k: Array2<f64>, pose: Array2<f64>, photo: Photo) -> Self {
        let intrinsics = [k, Array2::zeros((3, 3)), Array2::zeros((3, 3))];
        let (axes, direction) = (Axes::OpenCv, Direction::WorldToCamera);
        let (size, distortion, orientation, is_sized_by_image) = (None, [0.0; 8], None, false);
        Self {
            name: name.into(),
            pose,
            axes,
            direction,
            size,
            distortion,
            intrinsics,
            photo,
            orientation,
            is_sized_by_image,
        }
    }

    /// K in pixels, for the image resized to `size`. A frame without a size of its own is taken to have that one.
    pub fn intrinsics(&self, size: [usize; 2]) -> Array2<f64> {
        let ([fixed, by_width, by_height], own) = (&self.intrinsics, self.size.unwrap_or(size).map(|side| side as f64));
        let resize = pinhole([size[0] as f64 / own[0], size[1] as f64 / own[1], 0.0, 0.0]);
        resize.dot(&(fixed + by_width * own[0] + by_height * own[1]))
    }

    fn stated_pose(&self) -> geoattn::Result<Pose> {
        match self.direction {
            Direction::WorldToCamera => Pose::world_to_camera(self.pose.view(), self.axes),
            Direction::CameraToWorld => Pose::camera_to_world(self.pose.view(), self.axes),
        }
    }

    /// The camera, for the image resized to `size`, as in [`Self::intrinsics`].
    pub fn camera(&self, size: [usize; 2]) -> geoattn::Result<Camera> {
        Camera::new(self.intrinsics(size).view(), self.stated_pose()?, size)?.distortion(&self.distortion)
    }

    /// The camera at the frame's size, with its pose read in this convention.
    pub(super) fn camera_in(&self, Convention { direction, axes }: Convention) -> Option<Camera> {
        Self { direction, axes, ..self.clone() }.camera(self.size.unwrap_or([1000; 2])).ok()
    }

    /// 4 × 4, from OpenCV's axes, whatever the convention of [`Self::pose`].
    pub fn camera_to_world(&self) -> geoattn::Result<Array2<f64>> {
        let camera = Camera::new(pinhole([64.0; 4]).view(), self.stated_pose()?, [128; 2])?;
        let [ahead, right, below] =
            [[64.0, 64.0], [128.0, 64.0], [64.0, 128.0]].map(|pixel| camera.lift(pixel, 1.0).map(DVec3::from));
        let (centre, ahead) = (DVec3::from(camera.centre()), ahead?);
        Ok(matrix_of(DAffine3::from_cols(right? - ahead, below? - ahead, ahead - centre, centre)))
    }

    /// Whether its image was found.
    pub fn has_image(&self) -> bool {
        !matches!(self.photo, Photo::Missing)
    }

    /// Its image's file.
    pub fn image_path(&self) -> Option<&Path> {
        if let Photo::File(path) = &self.photo { Some(path) } else { None }
    }

    /// The size that the file says the calibration is for.
    pub(super) fn stated_size(&self) -> Option<[usize; 2]> {
        self.size.filter(|_| !self.is_sized_by_image)
    }

    /// The turn that its image gets. One whose orientation is open stays as it is stored.
    fn turn(&self, header: Header) -> Turn {
        turn_of(header, self.stated_size(), self.orientation).unwrap_or(Turn::NoTransforms)
    }

    /// Says so if the image cannot be the calibrated one, or a resized copy of it.
    pub(super) fn misfit(&self, header: Header) -> Option<String> {
        let found = turned_size(header.size, self.turn(header));
        let stated = self.stated_size().filter(|&size| !has_proportions(found, size))?;
        let remedy = if has_proportions([found[1], found[0]], stated) {
            "it has been turned, so turn it back"
        } else {
            "it has been cropped or stretched, so give the size and intrinsics that it has now"
        };
        let [found, stated] = [found, stated].map(|[width, height]| format!("{width} × {height}"));
        Some(format!("{:?} is {found}, but its calibration is for {stated}; {remedy}", self.name))
    }

    /// The image's own width and height, which may differ from [`Self::size`].
    pub fn image_size(&self) -> Result<Option<[usize; 2]>, Error> {
        Ok(match &self.photo {
            Photo::File(path) => {
                pixels::header(path).map(|header| Some(turned_size(header.size, self.turn(header))))?
            }
            Photo::Rendered(image) => Some([image.width() as usize, image.height() as usize]),
            Photo::Cast(exposure) => Some(exposure.size),
            Photo::Missing => None,
        })
    }

    /// Refuses an image that has other proportions than its calibration, or an EXIF orientation that may or may not apply.
    pub fn check_image(&self) -> Result<(), Error> {
        let Some(path) = self.image_path() else { return Ok(()) };
        let header = pixels::header(path)?;
        let open = || turn_of(header, self.stated_size(), self.orientation).is_none().then(|| unsettled(header));
        self.misfit(header).or_else(open).map_or(Ok(()), |cause| Err(Error::unsuitable(path, cause)))
    }

    /// Says how its image was calibrated, should that have an EXIF orientation.
    pub fn set_orientation(&mut self, orientation: Orientation) -> Result<(), Error> {
        self.orientation = Some(orientation);
        super::size_by_images(std::slice::from_mut(self))
    }

    /// The image resized to `size`, as `[rows, columns, 3]`. Where it is transparent it is white.
    ///
    /// Its EXIF orientation is applied where the calibration is known to be for the turned image.
    pub fn image(&self, [width, height]: [usize; 2]) -> Result<Option<Array3<u8>>, Error> {
        let resize = |image: &DynamicImage| image.resize_exact(width as u32, height as u32, FilterType::Triangle);
        let resized = match &self.photo {
            Photo::File(path) => {
                let (mut image, header) = pixels::photograph(path)?;
                image.apply_orientation(self.turn(header));
                resize(&image)
            }
            Photo::Rendered(image) => resize(image),
            Photo::Cast(exposure) => return Ok(Some(exposure.image([width, height]))),
            Photo::Missing => return Ok(None),
        };
        Ok(Some(
            Array3::from_shape_vec((height, width, 3), resized.into_rgb8().into_raw()).expect("three bytes a pixel"),
        ))
    }
}
