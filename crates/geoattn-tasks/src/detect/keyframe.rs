//! A keyframe as the network takes it: at the working size, and in the vehicle's frame, made level.

use geoattn_data::{Keyframe, Object, affine_of};
use glam::{DAffine3, DQuat, DVec3};
use ndarray::Array3;
use rayon::prelude::*;

use super::objects::{counts, moved, place};
use crate::config::Config;
use crate::error::Result;
use crate::settings::Settings;
use crate::vision::{Viewpoint, fitted, level, patch_centres, patches};

/// A keyframe at the working size, in the vehicle's frame made level.
#[derive(Clone)]
pub struct PreparedKeyframe {
    /// The keyframe's time, in microseconds.
    pub time: i64,
    /// The map from the keyframe's frame to the world's. It turns about z alone.
    pub pose: DAffine3,
    pub viewpoints: Vec<Viewpoint>,
    pub images: Vec<Array3<u8>>,
    /// The labels that count.
    pub objects: Vec<Object>,
}

/// The line through a token's centre, in the keyframe's frame.
#[derive(Clone, Copy)]
pub struct Sightline {
    /// The centre of the token's camera.
    pub origin: DVec3,
    /// The step from the camera's centre to a depth of 1.
    pub step: DVec3,
}

impl Sightline {
    pub fn at(&self, depth: f64) -> DVec3 {
        self.origin + self.step * depth
    }
}

/// The number of a token's features: its pixels, and in its camera's axes its ray and the patch's width as an angle.
pub fn inputs(settings: &Settings) -> usize {
    3 * settings.patch.pow(2) + 4
}

impl PreparedKeyframe {
    pub fn new(keyframe: &Keyframe, settings: &Settings) -> Result<Self> {
        let (ego, width) = (affine_of(&keyframe.ego), Config::recorded(settings.image_width, "image_width")?);
        let pose = DAffine3::from_rotation_translation(
            DQuat::from_rotation_z(ego.x_axis.truncate().to_angle()),
            ego.translation,
        );
        let one = |frame| {
            let viewpoint = Viewpoint::of_pinhole(frame, fitted(frame, width, settings.patch), "detect")?;
            Ok((viewpoint.moved(pose.inverse()), viewpoint.image(frame)?))
        };
        let (viewpoints, images) = keyframe.frames.par_iter().map(one).collect::<Result<_>>()?;
        let objects =
            keyframe.objects.iter().filter(|label| counts(label, keyframe)).map(|&label| moved(label, pose.inverse()));
        Ok(Self { time: keyframe.time, pose, viewpoints, images, objects: objects.collect() })
    }

    /// The keyframe with its frame turned about z, which changes no image.
    pub fn turned(mut self, angle: f64) -> Self {
        let map = DAffine3::from_rotation_z(angle);
        self.pose *= map.inverse();
        self.viewpoints.iter_mut().for_each(|viewpoint| *viewpoint = viewpoint.moved(map));
        self.objects.iter_mut().for_each(|object| *object = moved(*object, map));
        self
    }

    /// The tokens' [`inputs`], and their lines of sight.
    pub fn tokens(&self, settings: &Settings) -> Result<(Vec<f32>, Vec<Sightline>)> {
        let (patch, mut features, mut lines) = (settings.patch, Vec::new(), Vec::new());
        for (viewpoint, image) in self.viewpoints.iter().zip(&self.images) {
            let (rays, bytes) = (viewpoint.rays()?, image.as_slice().expect("a new array"));
            for (pixels, centre) in
                patches(viewpoint.size, patch).zip(patch_centres(viewpoint.grid(patch), patch as f64))
            {
                for [column, row] in pixels.step_by(patch) {
                    features.extend(
                        bytes[3 * (row * viewpoint.size[0] + column)..][..3 * patch].iter().map(|&byte| level(byte)),
                    );
                }
                let ray = rays(centre)?;
                let step = viewpoint.pose.transform_vector3(ray / ray.z);
                // The slope to the horizon, and not that in the camera, tells how far away the ground is.
                features.extend(
                    [4.0 * ray.x, 16.0 * step.z, 4.0 * ray.z, 32.0 * patch as f64 / viewpoint.k.x_axis.x]
                        .map(|x| x as f32),
                );
                lines.push(Sightline { origin: viewpoint.pose.translation, step });
            }
        }
        Ok((features, lines))
    }

    /// For each token the nearest object whose middle it shows.
    pub fn shown(&self, patch: usize) -> Result<Vec<Option<usize>>> {
        let (mut order, mut all) = (Vec::from_iter(0..self.objects.len()), Vec::new());
        order.sort_by(|&a, &b| place(&self.objects[b]).length().total_cmp(&place(&self.objects[a]).length()));
        for viewpoint in &self.viewpoints {
            let (camera, [columns, rows], first) = (viewpoint.camera()?, viewpoint.grid(patch), all.len());
            all.resize(first + columns * rows, None);
            for &at in &order {
                let Object { centre, size: [length, width, height], .. } = self.objects[at];
                let Some(pixel) = camera.project(centre).filter(|_| camera.depth(centre) > 1.0) else { continue };
                let span = |axis: usize, side: f64, count: usize| {
                    let reach = (0.5 * side * viewpoint.k.x_axis.x / camera.depth(centre) / patch as f64).max(0.5);
                    let [low, high] = [-reach, reach]
                        .map(|offset| ((pixel[axis] / patch as f64 + offset).round() as usize).min(count));
                    low..high
                };
                for row in span(1, height, rows) {
                    span(0, length.min(width), columns)
                        .for_each(|column| all[first + row * columns + column] = Some(at));
                }
            }
        }
        Ok(all)
    }
}
