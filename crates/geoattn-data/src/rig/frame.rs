//! One view of a rig: its calibration as the file states it, and its photograph.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use geoattn::{Axes, Camera, Lens, Pose};
use glam::{DAffine3, DVec3};
use image::{DynamicImage, imageops::FilterType};
use ndarray::{Array2, Array3};

use super::matrices::{matrix_of, pinhole};
use super::orientation::{Turn, has_proportions, open_orientation_message, turn_of, turned_size};
use super::{Convention, Direction, Orientation};
use crate::paths::first_file;
use crate::pixels::Header;
use crate::raycast::CastCamera;
use crate::{Error, pixels};

/// One view of a [`Rig`](super::Rig).
#[derive(Clone, Debug)]
pub struct Frame {
    /// The image's name in the file, or the camera's.
    pub name: String,
    /// The camera's pose, 3 × 4 or 4 × 4, in the convention that `axes` and `direction` state.
    pub pose: Array2<f64>,
    /// The camera's axes.
    pub axes: Axes,
    /// Which way `pose` maps.
    pub direction: Direction,
    /// The width and height that the calibration is for: from the file, or else from the images.
    pub size: Option<[usize; 2]>,
    /// The camera's lens.
    pub lens: Lens,
    /// A pinhole's k1, k2, p1, p2, k3, k4, k5 and k6, as in OpenCV, or a fisheye's k1 to k4 and then zeros.
    pub distortion: [f64; 8],
    /// K is the first matrix, plus the width times the second, plus the height times the third. Some formats state it
    /// in shares of a size that they do not give.
    pub(crate) intrinsics: [Array2<f64>; 3],
    pub(crate) photo: Photo,
    /// How an image with an EXIF orientation was calibrated, once that is known.
    pub(crate) orientation: Option<Orientation>,
    /// Whether the file states no size, so that `size` is only that of an image.
    pub(crate) is_sized_by_image: bool,
    /// The name of an image that masks some of this one's pixels, if the file gives one.
    pub(crate) mask: Option<String>,
}

/// Where a frame's image comes from.
#[derive(Clone, Debug)]
pub(crate) enum Photo {
    File(PathBuf),
    Rendered(Arc<DynamicImage>),
    /// A procedural view, which is cast anew at each size.
    Cast(Arc<CastCamera>),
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

impl Convention {
    /// The convention that a frame's pose is read in.
    pub fn of(frame: &Frame) -> Self {
        Self { direction: frame.direction, axes: frame.axes }
    }
}

/// Gives each frame whose file states no size the size of its image.
pub(super) fn size_by_images(frames: &mut [Frame]) -> Result<(), Error> {
    for frame in frames.iter_mut().filter(|frame| frame.is_sized_by_image && frame.has_image()) {
        frame.size = frame.image_size()?;
    }
    // In the formats that give no size all images have one size, so a missing image takes that of another.
    let common =
        frames.iter().filter(|frame| frame.has_image() || !frame.is_sized_by_image).find_map(|frame| frame.size);
    for frame in frames.iter_mut().filter(|frame| frame.is_sized_by_image && !frame.has_image()) {
        frame.size = common.or(frame.size);
    }
    Ok(())
}

impl Frame {
    /// A frame whose `pose` is world to camera in OpenCV's axes, with `k` in pixels and no distortion.
    pub(crate) fn new(name: impl Into<String>, k: Array2<f64>, pose: Array2<f64>, photo: Photo) -> Self {
        Self {
            name: name.into(),
            pose,
            axes: Axes::OpenCv,
            direction: Direction::WorldToCamera,
            size: None,
            lens: Lens::Pinhole,
            distortion: [0.0; 8],
            intrinsics: [k, Array2::zeros((3, 3)), Array2::zeros((3, 3))],
            photo,
            orientation: None,
            is_sized_by_image: false,
            mask: None,
        }
    }

    /// The frame of a procedural camera. `placement` is where the origin of the camera's world lies.
    pub(crate) fn cast(name: String, camera: CastCamera, placement: DAffine3) -> Self {
        let ([width, height], pose) = (camera.size.map(|side| side as f64), placement * camera.pose.as_daffine3());
        let (focal, centre) = (f64::from(camera.focal) * width, camera.centre.as_dvec2());
        let (k, size) = (pinhole([focal, focal, centre.x * width, centre.y * height]), Some(camera.size));
        let (lens, distortion) = (camera.lens, std::array::from_fn(|at| if at == 0 { camera.k1.into() } else { 0.0 }));
        let frame = Self::new(name, k, matrix_of(pose), Photo::Cast(Arc::new(camera)));
        Self { size, lens, distortion, direction: Direction::CameraToWorld, ..frame }
    }

    /// K in pixels, for the image resized to `size`. A frame without a size of its own is taken to have that one.
    ///
    /// A panorama's camera does not use it. Its focal lengths are the pixels in half a turn, as Nerfstudio has them.
    pub fn intrinsics(&self, size: [usize; 2]) -> Array2<f64> {
        let [fixed, by_width, by_height] = &self.intrinsics;
        let [width, height] = self.size.unwrap_or(size).map(|side| side as f64);
        let resize = pinhole([size[0] as f64 / width, size[1] as f64 / height, 0.0, 0.0]);
        resize.dot(&(fixed + by_width * width + by_height * height))
    }

    fn stated_pose(&self) -> geoattn::Result<Pose> {
        match self.direction {
            Direction::WorldToCamera => Pose::world_to_camera(self.pose.view(), self.axes),
            Direction::CameraToWorld => Pose::camera_to_world(self.pose.view(), self.axes),
        }
    }

    /// The camera, for the image resized to `size`, as in [`Self::intrinsics`].
    pub fn camera(&self, size: [usize; 2]) -> geoattn::Result<Camera> {
        let camera = match self.lens {
            Lens::Panorama => Camera::panorama(self.stated_pose()?, size),
            Lens::Pinhole | Lens::Fisheye => Camera::new(self.intrinsics(size).view(), self.stated_pose()?, size),
        };
        camera?.with_lens(self.lens, &self.distortion)
    }

    /// Refuses a fisheye or a panorama, with a message that names the `user` who needs a pinhole.
    #[doc(hidden)]
    pub fn check_pinhole(&self, user: &str) -> Result<(), String> {
        match self.lens {
            Lens::Pinhole => Ok(()),
            lens => Err(format!("view {:?} is a {lens}, but {user} takes only pinholes", self.name)),
        }
    }

    /// The camera at the frame's size, with its pose read in this convention.
    pub(super) fn camera_in(&self, Convention { direction, axes }: Convention) -> Option<Camera> {
        Self { direction, axes, ..self.clone() }.camera(self.size.unwrap_or([1000; 2])).ok()
    }

    /// The 4 × 4 matrix from the camera, in OpenCV's axes, to the world, whatever the convention of [`Self::pose`].
    pub fn camera_to_world(&self) -> geoattn::Result<Array2<f64>> {
        let camera = Camera::new(pinhole([64.0; 4]).view(), self.stated_pose()?, [128; 2])?;
        let [ahead, right, below] =
            [[64.0, 64.0], [128.0, 64.0], [64.0, 128.0]].map(|pixel| camera.lift(pixel, 1.0).map(DVec3::from));
        let (centre, ahead) = (DVec3::from(camera.centre()), ahead?);
        Ok(matrix_of(DAffine3::from_cols(right? - ahead, below? - ahead, ahead - centre, centre)))
    }

    /// Whether the frame's image was found.
    pub fn has_image(&self) -> bool {
        !matches!(self.photo, Photo::Missing)
    }

    /// The file of the frame's image, unless that is missing or procedural.
    pub fn image_path(&self) -> Option<&Path> {
        if let Photo::File(path) = &self.photo { Some(path) } else { None }
    }

    /// The size that the file says the calibration is for.
    pub(super) fn stated_size(&self) -> Option<[usize; 2]> {
        self.size.filter(|_| !self.is_sized_by_image)
    }

    /// The turn that brings the image to its calibration. Where that is unknown, the image stays as it is stored.
    fn turn(&self, header: Header) -> Turn {
        turn_of(header, self.stated_size(), self.orientation).unwrap_or(Turn::NoTransforms)
    }

    /// A message with the remedy, if the image cannot be the calibrated one or a resized copy of it.
    pub(super) fn size_mismatch(&self, header: Header) -> Option<String> {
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

    /// The width and height of the image itself, which may differ from [`Self::size`].
    pub fn image_size(&self) -> Result<Option<[usize; 2]>, Error> {
        Ok(match &self.photo {
            Photo::File(path) => {
                pixels::header(path).map(|header| Some(turned_size(header.size, self.turn(header))))?
            }
            Photo::Rendered(image) => Some([image.width() as usize, image.height() as usize]),
            Photo::Cast(camera) => Some(camera.size),
            Photo::Missing => None,
        })
    }

    /// Refuses an image that has other proportions than its calibration, or an EXIF orientation that may or may not
    /// apply.
    pub fn check_image(&self) -> Result<(), Error> {
        let Some(path) = self.image_path() else { return Ok(()) };
        let header = pixels::header(path)?;
        let open = || {
            turn_of(header, self.stated_size(), self.orientation).is_none().then(|| open_orientation_message(header))
        };
        self.size_mismatch(header).or_else(open).map_or(Ok(()), |cause| Err(Error::unsuitable(path, cause)))
    }

    /// States how the frame's image was calibrated, in case it has an EXIF orientation.
    pub fn set_orientation(&mut self, orientation: Orientation) -> Result<(), Error> {
        self.orientation = Some(orientation);
        size_by_images(std::slice::from_mut(self))
    }

    /// The image resized to `size`, as `[rows, columns, 3]`. Where it is transparent it is white.
    ///
    /// Its EXIF orientation is applied where the calibration is known to be for the turned image.
    pub fn image(&self, size: [usize; 2]) -> Result<Option<Array3<u8>>, Error> {
        self.resized(size, pixels::photograph)
    }

    /// As [`Self::image`], but a transparent pixel has the colour that is stored for it.
    #[doc(hidden)]
    pub fn stored_colors(&self, size: [usize; 2]) -> Result<Option<Array3<u8>>, Error> {
        self.resized(size, pixels::opaque_photograph)
    }

    fn resized(
        &self,
        [width, height]: [usize; 2],
        read: fn(&Path) -> Result<(DynamicImage, Header), Error>,
    ) -> Result<Option<Array3<u8>>, Error> {
        let resize = |image: &DynamicImage| image.resize_exact(width as u32, height as u32, FilterType::Triangle);
        let resized = match &self.photo {
            Photo::File(path) => {
                let (mut image, header) = read(path)?;
                image.apply_orientation(self.turn(header));
                resize(&image)
            }
            Photo::Rendered(image) => resize(image),
            Photo::Cast(camera) => return Ok(Some(camera.image([width, height]))),
            Photo::Missing => return Ok(None),
        };
        Ok(Some(
            Array3::from_shape_vec((height, width, 3), resized.into_rgb8().into_raw()).expect("three bytes a pixel"),
        ))
    }
}
