//! Some views and one to render from them, as the arrays that a network takes and gives.

use std::sync::Arc;

use geoattn::Lens;
use glam::{DAffine3, DVec3};
use ndarray::Array3;

use crate::error::Result;
use crate::settings::Settings;
use crate::vision::{Viewpoint, level, patches};

/// How attention between images learns where their tokens are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// URoPE: keys are lifted to depth anchors, and projected into the query's view.
    Urope,
    /// URoPE, for which each layer moves each key's anchors along its ray by what it reads from the key's token.
    UropeLearned,
    /// RayRoPE: each layer reads a span of depths from each token, and turns it by the mean rotation over that span.
    Rayrope,
    /// Each pixel's Plücker ray is among its features.
    Plucker,
    /// RoPE on each patch's camera centre and direction.
    Rope6d,
    /// PRoPE: part of each head is mapped by its camera's projection.
    Prope,
    /// GTA: as PRoPE, without the intrinsics.
    Gta,
}

impl Encoding {
    /// The encoding that the settings name.
    pub fn of(settings: &Settings) -> Result<Self> {
        settings.encoding_among(
            "views",
            &[
                ("urope", Self::Urope),
                ("plucker", Self::Plucker),
                ("rope6d", Self::Rope6d),
                ("prope", Self::Prope),
                ("gta", Self::Gta),
                ("rayrope", Self::Rayrope),
                ("urope-learned", Self::UropeLearned),
            ],
        )
    }
}

/// The number of a token's features: a flag for the target, and for each pixel its colour and its ray.
pub fn inputs(patch: usize, encoding: Encoding) -> usize {
    1 + patch.pow(2) * if encoding == Encoding::Plucker { 9 } else { 6 }
}

/// Some views with their images, and last the one to render, in a frame of their own.
pub struct Example {
    pub viewpoints: Vec<Viewpoint>,
    /// The views' images. The target's is there if it is known.
    pub images: Vec<Arc<Array3<u8>>>,
}

impl Example {
    /// The number of views that the target is rendered from.
    pub fn context(&self) -> usize {
        self.viewpoints.len() - 1
    }

    pub fn target(&self) -> &Viewpoint {
        &self.viewpoints[self.context()]
    }

    /// The [`inputs`] of each view's tokens. Plücker rays are in the world's frame, and others in their own camera's.
    pub fn features(&self, patch: usize, encoding: Encoding) -> Result<Vec<f32>> {
        let tokens = self.viewpoints.iter().map(|viewpoint| viewpoint.tokens(patch)).sum::<usize>();
        let mut all = Vec::with_capacity(inputs(patch, encoding) * tokens);
        for (at, viewpoint) in self.viewpoints.iter().enumerate() {
            let (image, rays) = ((at < self.context()).then(|| &self.images[at]), viewpoint.rays()?);
            for pixels in patches(viewpoint.size, patch) {
                all.push(if image.is_some() { 0.0 } else { 4.0 });
                for [column, row] in pixels {
                    all.extend(
                        [0, 1, 2].map(|channel| image.map_or(0.0, |image| level(image[(row, column, channel)]))),
                    );
                    let mut ray = rays([column as f64 + 0.5, row as f64 + 0.5])?;
                    if encoding == Encoding::Plucker {
                        ray = viewpoint.pose.transform_vector3(ray);
                        all.extend((2.0 * viewpoint.pose.translation.cross(ray)).as_vec3().to_array());
                    }
                    all.extend((2.0 * (ray - DVec3::Z)).as_vec3().to_array());
                }
            }
        }
        Ok(all)
    }

    /// The index in the target's image of each of the network's outputs, which come patch by patch.
    fn places(&self, patch: usize) -> impl Iterator<Item = (usize, usize, usize)> + use<> {
        let pixels = patches(self.target().size, patch).flatten();
        pixels.flat_map(|[column, row]| [0, 1, 2].map(|channel| (row, column, channel)))
    }

    /// What the network should give: the target's image, which must be known, patch by patch and as [`level`]s.
    pub fn truth(&self, patch: usize) -> Vec<f32> {
        self.places(patch).map(|place| level(self.images[self.context()][place])).collect()
    }

    /// The target's image, from the next of a network's outputs.
    pub(super) fn image_of(&self, levels: impl Iterator<Item = f32>, patch: usize) -> Array3<u8> {
        let mut image = Array3::zeros((self.target().size[1], self.target().size[0], 3));
        for (place, value) in self.places(patch).zip(levels) {
            image[place] = ((value - level(0)) / (level(1) - level(0))).round() as u8;
        }
        image
    }

    /// Augments the example: puts the colour channels in another order, and perhaps mirrors it from left to right.
    pub(super) fn vary(&mut self, channels: [usize; 3], mirrors: bool) {
        for image in &mut self.images {
            let last = image.dim().1 - 1;
            let pixel = |(row, column, channel): (usize, usize, usize)| {
                image[(row, if mirrors { last - column } else { column }, channels[channel])]
            };
            *image = Arc::new(Array3::from_shape_fn(image.dim(), pixel));
        }
        for viewpoint in self.viewpoints.iter_mut().filter(|_| mirrors) {
            let mirror = DAffine3::from_scale(DVec3::new(-1.0, 1.0, 1.0));
            viewpoint.pose = mirror * viewpoint.pose * mirror;
            (viewpoint.k.y_axis.x, viewpoint.k.z_axis.x) =
                (-viewpoint.k.y_axis.x, viewpoint.size[0] as f64 - viewpoint.k.z_axis.x);
            if viewpoint.lens == Lens::Pinhole {
                viewpoint.distortion[3] *= -1.0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirrored_example_has_mirrored_rays_under_every_lens() {
        for (lens, p2_or_k4) in [(Lens::Pinhole, 0.01), (Lens::Fisheye, 0.001), (Lens::Panorama, 0.0)] {
            let frame = &geoattn_data::random_mixed_rig(0, 1.0, &[lens]).frames[0];
            let mut viewpoint = Viewpoint::new(frame, [32, 16]).unwrap();
            viewpoint.distortion[3] = p2_or_k4;
            let mut example = Example { viewpoints: vec![viewpoint], images: Vec::new() };
            example.vary([0, 1, 2], true);
            let (ray, mirrored) =
                (viewpoint.rays().unwrap()([3.0, 5.0]), example.target().rays().unwrap()([29.0, 5.0]));
            assert!(mirrored.unwrap().abs_diff_eq(ray.unwrap() * DVec3::new(-1.0, 1.0, 1.0), 1e-12), "{lens}");
        }
    }
}
