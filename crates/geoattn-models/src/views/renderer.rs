//! A decoder-only transformer in the manner of LVSM: the target's tokens hold only rays, and come out as pixels.

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use geoattn::{Anchors, PointIndex, Rope};
use geoattn_burn::{LayerNorm, Linear};
use geoattn_tasks::Result;
use geoattn_tasks::config::Config;
use geoattn_tasks::numbers::{ends, middles};
use geoattn_tasks::settings::{AnchorsBy, Settings};
use geoattn_tasks::views::{Encoding, Example, Views, inputs};
use geoattn_tasks::vision::{Viewpoint, patch_centres};
use glam::{DMat3, DMat4};
use ndarray::{Array2, Array3};
use rayon::prelude::*;

use crate::network::Network;
use crate::vision::{Attention, Feed, Geometry, Projective, RayRope, Rows, floats, loss_with_slopes, matrix, unplaced};

/// The depths that the anchors divide evenly in their inverse, in units of the scene's median depth.
const DEPTHS: [f64; 2] = [0.5, 2.5];

/// The radians a unit of the first and the last head of 6D RoPE, whose heads may have only one pair for each axis.
const RATES: [f64; 2] = [1.0, 12.0];

/// A squared error that is as good as none.
const FLOOR: f32 = 1e-4;

/// The first bias of queries and keys; see [`Attention::focused`].
const FOCUS: f32 = 2.0;

#[derive(Module, Debug)]
pub(crate) struct Renderer {
    embed: Linear,
    attention: Vec<Attention>,
    feed: Vec<Feed>,
    norm: LayerNorm,
    head: Linear,
    #[module(skip)]
    settings: Settings,
    #[module(skip)]
    encoding: Encoding,
}

impl Renderer {
    /// Each patch's camera centre and direction.
    fn ray_index(&self, rigs: &[&[Viewpoint]], ends: &[usize]) -> Result<PointIndex> {
        let (patch, mut places) = (self.settings.patch, Vec::new());
        for viewpoint in rigs.iter().copied().flatten() {
            let rays = viewpoint.rays()?;
            for pixel in patch_centres(viewpoint.grid(patch), patch as f64) {
                let ray = viewpoint.pose.transform_vector3(rays(pixel)?);
                let centre = viewpoint.pose.translation;
                places.push([centre.x, centre.y, centre.z, ray.x, ray.y, ray.z]);
            }
        }
        Ok(PointIndex::packed(Array2::from(places).view(), ends)?)
    }

    /// The geometry under the encoding. Each side has a list of views for each example.
    fn geometry(&self, sides: [&[&[Viewpoint]]; 2]) -> Result<Geometry> {
        let Settings { patch, heads, width, anchors, anchors_by, .. } = self.settings;
        let counts = sides.map(|rigs| {
            rigs.iter().map(|rig| rig.iter().map(|viewpoint| viewpoint.tokens(patch)).sum()).collect::<Vec<usize>>()
        });
        let sequences = [unplaced(counts[0].clone())?, unplaced(counts[1].clone())?];
        // The slowest pair of channels then turns by a radian or two across an image, however small it is.
        let base = (Config::recorded(self.settings.image_width, "image_width")? / patch).max(2) as f64;
        Ok(match self.encoding {
            Encoding::Urope | Encoding::UropeLearned => {
                let depths = middles(anchors).map(|share| 1.0 / ((1.0 - share) / DEPTHS[0] + share / DEPTHS[1]));
                let (anchors, view) = (Anchors::new(depths.collect::<Vec<_>>())?, |viewpoint: &Viewpoint| {
                    Ok((viewpoint.camera()?, viewpoint.grid(patch)))
                });
                let [queries, keys] =
                    sides.map(|rigs| rigs.iter().map(|rig| rig.iter().map(view).collect()).collect::<Result<Vec<_>>>());
                match anchors_by {
                    AnchorsBy::Head => Geometry::by_head(anchors, base, [&queries?, &keys?])?,
                    AnchorsBy::Channel => Geometry::by_channel(&anchors, base, [&queries?, &keys?])?,
                }
            }
            Encoding::Rope6d => {
                let (pairs, each) = (width / heads / 2, width / heads / 12);
                let rates = Array3::from_shape_fn((heads, pairs, 6), |(head, pair, axis)| {
                    let share = (pair / 6 * heads + head) as f64 / ((each * heads).max(2) - 1) as f64;
                    if pair % 6 == axis && pair < 6 * each { RATES[0] * (RATES[1] / RATES[0]).powf(share) } else { 0.0 }
                });
                let index = |side: usize| self.ray_index(sides[side], &ends(counts[side].clone()));
                Geometry::rotary(Rope::learned(rates.view())?, true, [index(0)?, index(1)?])
            }
            Encoding::Prope | Encoding::Gta => {
                let view = |viewpoint: &Viewpoint| {
                    let k = if self.encoding == Encoding::Gta {
                        DMat3::IDENTITY
                    } else {
                        Projective::unit_image(viewpoint.size) * viewpoint.k
                    };
                    (DMat4::from_mat3(k) * viewpoint.pose.inverse(), viewpoint.grid(patch))
                };
                Geometry::Projective(
                    sides.map(|rigs| Projective::new(rigs.iter().copied().flatten().map(view), width / heads, base)),
                    sequences,
                )
            }
            Encoding::Rayrope => Geometry::Ray(RayRope::new(sides, patch, width / heads)?),
            Encoding::Plucker => Geometry::plain(sequences),
        })
    }

    /// The targets' pixels, patch by patch, as [`Example::truth`] has them.
    fn forward(&self, examples: &[Example]) -> Result<Tensor<2>> {
        let (patch, inputs) = (self.settings.patch, inputs(self.settings.patch, self.encoding));
        let features =
            examples.par_iter().map(|example| example.features(patch, self.encoding)).collect::<Result<Vec<_>>>()?;
        let mut x = self.embed.forward(matrix(features.concat(), inputs, &self.head.weight.val().device()))?;
        let all: Vec<_> = examples.iter().map(|example| &example.viewpoints[..]).collect();
        let targets: Vec<_> = examples.iter().map(|example| std::slice::from_ref(example.target())).collect();
        let (geometry, last) = (self.geometry([&all, &all])?, self.settings.layers - 1);
        for (attention, feed) in self.attention.iter().zip(&self.feed).take(last) {
            x = feed.forward(attention.within(x, &geometry)?)?;
        }
        // Nothing reads the context's tokens after the last layer, so there only the targets' ask.
        let ends = ends(features.iter().map(|values| values.len() / inputs));
        let rows = Rows::new(
            ends.into_iter().zip(examples).flat_map(|(end, example)| end - example.target().tokens(patch)..end),
        );
        let (attention, geometry) = (&self.attention[last], self.geometry([&targets, &all])?);
        let normed = attention.norm.forward(x.clone())?;
        x = self.feed[last].forward(attention.forward(rows.of(x)?, rows.of(normed.clone())?, normed, &geometry)?)?;
        Ok(self.head.fused(x, Some(&self.norm), None)?)
    }
}

impl Network<Views> for Renderer {
    fn new(Config { settings, .. }: &Config, device: &Device) -> Result<Self> {
        let encoding = Encoding::of(settings)?;
        let attention = |_| {
            let mut layer = Attention::new(settings, FOCUS, device);
            layer.depth = match encoding {
                Encoding::Rayrope => Some(RayRope::layer(settings.width, device)),
                Encoding::UropeLearned => Some(Linear::new(settings.width, settings.anchors, device)),
                _ => None,
            };
            layer
        };
        Ok(Self {
            embed: Linear::new(inputs(settings.patch, encoding), settings.width, device),
            attention: (0..settings.layers).map(attention).collect(),
            feed: (0..settings.layers).map(|_| Feed::new(settings, device)).collect(),
            norm: LayerNorm::new(settings.width, device),
            head: Linear::new(settings.width, 3 * settings.patch.pow(2), device),
            settings: settings.clone(),
            encoding,
        })
    }

    /// The mean logarithm of each image's squared error. Like the PSNR, it lets no hard image outweigh the easy ones.
    fn loss(&self, _: &Config, examples: &Vec<Example>) -> Result<Tensor<1>> {
        let out = self.forward(examples)?;
        let mut slopes = floats(&out)?;
        let (mut rest, mut loss) = (&mut slopes[..], 0.0);
        for example in examples {
            let truth = example.truth(self.settings.patch);
            let errors = rest.split_off_mut(..truth.len()).expect("an output for each value");
            errors.iter_mut().zip(&truth).for_each(|(error, truth)| *error -= truth);
            let mean = errors.iter().map(|error| error * error).sum::<f32>() / truth.len() as f32 + FLOOR;
            errors.iter_mut().for_each(|error| *error *= 2.0 / (mean * (truth.len() * examples.len()) as f32));
            loss += f64::from((mean / FLOOR).ln()) / examples.len() as f64;
        }
        loss_with_slopes(loss, vec![(out, slopes)])
    }

    fn predict(&self, examples: &Vec<Example>) -> Result<Vec<f32>> {
        floats(&self.forward(examples)?)
    }
}
