//! A rig at the working size and in its own unit of length, and the examples that are cut from it.

use std::sync::Arc;

use geoattn::{Anchors, Cameras};
use geoattn_data::{Frame, Rig};
use glam::{DAffine3, DMat3, DVec3};
use ndarray::Array3;

use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::settings::Settings;
use crate::vision::{Cache, Shot, fitted};

/// Every so many frames one is a target for scoring.
const TARGET_EVERY: usize = 8;

/// Which of a rig's frames are scored.
#[derive(Clone, Copy)]
pub(super) enum HeldOut {
    /// Frames 0, 8 and so on, as in LLFF, Mip-NeRF 360 and the work that compares with them.
    FromFirst,
    /// Frames 4, 12 and so on, or the middle one of fewer than eight.
    FromMiddle,
}

impl HeldOut {
    /// The frames that a run scores. One of format 1 may have been trained on frames 0, 8 and so on.
    pub fn of(config: &Config) -> Self {
        if config.format == 1 { Self::FromMiddle } else { Self::FromFirst }
    }
}

/// The most cameras from which a rig's depth is estimated.
const SURVEYED: usize = 16;

pub(super) struct Scene {
    pub frames: Vec<Frame>,
    /// The scene's median depth is 1.
    pub shots: Vec<Shot>,
    held_out: HeldOut,
}

/// Some views with their images, and last the one to render, in a frame of their own.
pub(crate) struct Example {
    pub shots: Vec<Shot>,
    /// The target's is there if it is known.
    pub images: Vec<Arc<Array3<u8>>>,
}

impl Scene {
    /// It keeps every `stride`-th frame that has an image, and then those that have none.
    pub fn new(rig: Rig, name: &dyn std::fmt::Display, settings: &Settings, held_out: HeldOut) -> Result<Self> {
        let (seen, unseen): (Vec<_>, Vec<_>) = rig.frames.into_iter().partition(Frame::has_image);
        let mut frames: Vec<_> = seen.into_iter().step_by(settings.stride).collect();
        if frames.len() + unseen.len().min(1) < 2 || frames.is_empty() {
            return Err(unsuitable!(
                "{name}: {} of its views have images, at this `stride`; expected at least 2",
                frames.len()
            ));
        }
        frames.extend(unseen);
        let width = Config::recorded(settings.image_width, "image_width")?;
        let mut shots = frames
            .iter()
            .map(|frame| Shot::new(frame, fitted(frame, width, settings.patch)))
            .collect::<Result<Vec<_>>>()?;
        let views = shots.iter().step_by(shots.len().div_ceil(SURVEYED)).map(|shot| Ok(shot.camera()?.patches([4, 4])));
        let cameras = Cameras::new(views.collect::<Result<Vec<_>>>()?)?;
        let depth = Anchors::propose(&cameras, (!rig.points.is_empty()).then(|| rig.points.view()), 1);
        let depth = depth.map_err(|cause| unsuitable!("{name}: its depth cannot be estimated: {cause}"))?.depths()[0];
        shots.iter_mut().for_each(|shot| shot.pose.translation /= depth);
        Ok(Self { frames, shots, held_out })
    }

    /// The frames with images come first.
    pub fn seen(&self) -> usize {
        self.frames.partition_point(Frame::has_image)
    }

    /// The frames with images that are not scored, and those that are.
    pub fn parts(&self) -> [Vec<usize>; 2] {
        let count = self.seen();
        let first = match self.held_out {
            HeldOut::FromFirst => 0,
            HeldOut::FromMiddle => count.min(TARGET_EVERY) / 2,
        };
        (0..count).partition(|at| at % TARGET_EVERY != first).into()
    }

    /// The others of the `pool`, by how far their cameras are from the target's, and what they face.
    pub fn nearest(&self, target: usize, pool: &[usize]) -> Vec<usize> {
        let own = self.shots[target].pose;
        let gap = |at: &usize| {
            let other = self.shots[*at].pose;
            [DVec3::ZERO, DVec3::Z]
                .map(|point| own.transform_point3(point).distance(other.transform_point3(point)))
                .iter()
                .sum::<f64>()
        };
        let mut others: Vec<_> = pool.iter().filter(|&&at| at != target).map(|at| (gap(at), *at)).collect();
        others.sort_by(|a, b| a.0.total_cmp(&b.0));
        others.into_iter().map(|other| other.1).collect()
    }

    /// Of these frames, the last being the target. The world's frame is the mean of the others' cameras, as in LVSM.
    pub fn example(&self, frames: &[usize], cache: &Cache<Array3<u8>>, key: Option<usize>) -> Result<Example> {
        let context = frames[..frames.len() - 1].iter().map(|&at| self.shots[at].pose);
        let mean = |of: fn(DAffine3) -> DVec3| context.clone().map(of).sum::<DVec3>() / context.len() as f64;
        let forward = mean(|pose| pose.z_axis).normalize_or(DVec3::Z);
        let right = mean(|pose| pose.y_axis).cross(forward).normalize_or(forward.any_orthonormal_vector());
        let turn = DMat3::from_cols(right, forward.cross(right), forward);
        let map = DAffine3::from_mat3_translation(turn, mean(|pose| pose.translation)).inverse();
        let image =
            |&at: &usize| cache.get(key.map(|key| [key, at]), Array3::len, || self.shots[at].image(&self.frames[at]));
        Ok(Example {
            shots: frames.iter().map(|&at| self.shots[at].moved(map)).collect(),
            images: frames.iter().filter(|&&at| self.frames[at].has_image()).map(image).collect::<Result<_>>()?,
        })
    }
}

impl Example {
    pub fn context(&self) -> usize {
        self.shots.len() - 1
    }

    pub fn target(&self) -> &Shot {
        &self.shots[self.context()]
    }

    /// With the colour channels in another order, and perhaps mirrored from left to right.
    pub fn vary(&mut self, channels: [usize; 3], mirrors: bool) {
        for image in &mut self.images {
            let last = image.dim().1 - 1;
            let pixel = |(row, column, channel): (usize, usize, usize)| {
                image[(row, if mirrors { last - column } else { column }, channels[channel])]
            };
            *image = Arc::new(Array3::from_shape_fn(image.dim(), pixel));
        }
        for shot in self.shots.iter_mut().filter(|_| mirrors) {
            let mirror = DAffine3::from_scale(DVec3::new(-1.0, 1.0, 1.0));
            shot.pose = mirror * shot.pose * mirror;
            (shot.k.y_axis.x, shot.k.z_axis.x) = (-shot.k.y_axis.x, shot.size[0] as f64 - shot.k.z_axis.x);
            shot.distortion[3] *= -1.0;
        }
    }
}
