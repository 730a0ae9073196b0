//! Two images and the line in the second along which each pixel of the first is sought.
//!
//! Depth is measured by s, from 0 at the far end of a pair's range to 1 at the near end, evenly in its inverse. Pixel x
//! of the first image is then at H x + s e in the second, and nothing else of the cameras or their unit matters.
//! That holds for pinholes, so the images are undistorted first.

use geoattn::Camera;
use geoattn_data::Pair;
use glam::{DMat3, DMat4, DVec2, DVec3, Vec3};
use ndarray::{Array2, Array3, aview2};
use rand::Rng;
use rand::seq::SliceRandom;

use super::undistorted::Undistorted;
use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::random::Random;
use crate::settings::{Reading, Settings};
use crate::vision::{Viewpoint, fitted};

/// The pixels along a token's side, and between two candidates at most.
pub const STRIDE: usize = 4;
const SPACING: f64 = 2.0;

/// The part of the first image that the network takes at a time.
pub(super) const WINDOW: [usize; 2] = [64, 48];

/// The pixels along the side of what a token sees.
const FIELD: usize = 2 * STRIDE;

/// The number of a token's features: the mean colour of the pixels that it sees, and how each differs from that.
pub const INPUTS: usize = 3 + 3 * FIELD * FIELD;

/// The map from a pixel x of the first image and a depth s to H x + s e in the second. s is 0 far away, and 1 near.
#[derive(Clone, Copy)]
pub struct Sweep {
    h: DMat3,
    e: DVec3,
    /// The inverse depths at s = 0 and 1.
    inverse: [f64; 2],
}

/// The nearest and the furthest depth that are searched.
pub(super) fn depth_range(pair: &Pair, reading: &Reading) -> Result<[f64; 2]> {
    let unknown = || unsuitable!("{}: its range of depths is unknown; state a `depth-range`", pair.name);
    let [near, far] = reading.depth_range.or(pair.range).ok_or_else(unknown)?;
    if !(near > 0.0 && far > near && far.is_finite()) {
        return Err(unsuitable!("{}: its depths range from {near} to {far}; expected 0 < near < far", pair.name));
    }
    Ok([near, far])
}

/// The pair's views at the working size: shrunk until the candidates are close enough together, and no wider than
/// `image_width`.
pub(super) fn working_views(pair: &Pair, settings: &Settings, reading: &Reading) -> Result<[Undistorted; 2]> {
    let sizes = pair.frames.each_ref().map(|frame| frame.size.unwrap_or(WINDOW));
    let pinhole = |at: usize| Viewpoint::of_pinhole(&pair.frames[at], sizes[at], "stereo");
    let viewpoints = [pinhole(0)?, pinhole(1)?];
    let (length, width) = (Sweep::new(viewpoints, depth_range(pair, reading)?).length(sizes[0]), sizes[0][0] as f64);
    if length < 0.5 {
        return Err(unsuitable!(
            "{}: its views are taken from one place or face apart, so they show no depth",
            pair.name
        ));
    }
    let most = Config::recorded(settings.image_width, "image_width")? as f64 / width;
    let scale = (SPACING * settings.candidates as f64 / length).max(WINDOW[0] as f64 / width).min(most).min(1.0);
    scaled_views(pair, scale, STRIDE)
}

/// The pair's views at about this `scale`, with sides that are multiples of `stride`.
pub(super) fn scaled_views(pair: &Pair, scale: f64, stride: usize) -> Result<[Undistorted; 2]> {
    let [first, second] = pair.frames.each_ref().map(|frame| {
        let size = fitted(frame, (scale * frame.size.unwrap_or(WINDOW)[0] as f64) as usize, stride);
        Undistorted::new(Viewpoint::new(frame, size)?, stride)
    });
    Ok([first?, second?])
}

impl Sweep {
    /// The sweep between two cameras, taken as pinholes.
    fn new([first, second]: [Viewpoint; 2], [near, far]: [f64; 2]) -> Self {
        let motion = second.pose.inverse() * first.pose;
        let (mut h, shift) = (second.k * motion.matrix3 * first.k.inverse(), second.k * motion.translation);
        h.z_axis += shift / far;
        Self { h, e: shift * (1.0 / near - 1.0 / far), inverse: [1.0 / far, 1.0 / near] }
    }

    /// Where the second image shows a `pixel` of the first at the depth `s`. `None` behind the second camera.
    pub fn at(&self, pixel: DVec2, s: f64) -> Option<DVec2> {
        let seen = self.h * pixel.extend(1.0) + s * self.e;
        (seen.z > 1e-3).then(|| seen.truncate() / seen.z)
    }

    /// The unit direction of the epipolar line through a `pixel` of the first image, or zero at the epipole.
    pub(super) fn direction(&self, pixel: DVec2) -> DVec2 {
        let epipole = self.h.inverse() * self.e;
        (epipole.truncate() - pixel * epipole.z).normalize_or_zero()
    }

    pub fn depth(&self, s: f64) -> f64 {
        1.0 / (self.inverse[0] + s * (self.inverse[1] - self.inverse[0]))
    }

    /// The s of a depth. It is NaN for a depth that is unknown, or well outside the range.
    pub fn share(&self, depth: f32) -> f32 {
        let s = (1.0 / f64::from(depth) - self.inverse[0]) / (self.inverse[1] - self.inverse[0]);
        if (-0.05..1.05).contains(&s) { s as f32 } else { f32::NAN }
    }

    /// About the pixels that the middle of the first image moves by, from s = 0 to 1, or a corner if that is more.
    pub fn length(&self, size: [usize; 2]) -> f64 {
        let pixels = corners([0.0; 2], size).into_iter().chain([DVec2::new(size[0] as f64, size[1] as f64) / 2.0]);
        pixels
            .filter_map(|pixel| Some(self.at(pixel, 0.0)?.distance(self.at(pixel, 0.01)?) * 100.0))
            .fold(0.0, f64::max)
    }

    /// The sweep after each image's pixels have been mapped.
    fn mapped(self, [first, second]: [DMat3; 2]) -> Self {
        Self { h: second * self.h * first.inverse(), e: second * self.e, ..self }
    }

    /// The two cameras, in a projective frame in which the first is [I | 0] and a depth is 1 / (1 + s).
    pub fn projections(&self) -> [DMat4; 2] {
        let turn = DMat3::from_cols(self.h.x_axis, self.h.y_axis, self.h.z_axis - self.e);
        [DMat4::IDENTITY, DMat4::from_mat3_translation(turn, self.e)]
    }
}

fn corners([left, top]: [f64; 2], size: [usize; 2]) -> [DVec2; 4] {
    [[0, 0], [1, 0], [0, 1], [1, 1]].map(|[x, y]| DVec2::new(left + (x * size[0]) as f64, top + (y * size[1]) as f64))
}

/// A whole pair at the working size, or a window of one.
pub struct Stereogram {
    /// The two images as [`level`](crate::vision::level)s, in whole tokens.
    pub images: [Array3<f32>; 2],
    pub sweep: Sweep,
    /// The first image's s, and NaN where it is unknown.
    pub truth: Array2<f32>,
}

impl Stereogram {
    /// A whole pair, as its [`working_views`] see it.
    pub fn new(pair: &Pair, depth: Option<&Array2<f32>>, settings: &Settings, reading: &Reading) -> Result<Self> {
        Self::seen_by(&working_views(pair, settings, reading)?, pair, depth, reading)
    }

    /// A whole pair, as these views of it see it.
    pub(super) fn seen_by(
        [first, second]: &[Undistorted; 2],
        pair: &Pair,
        depth: Option<&Array2<f32>>,
        reading: &Reading,
    ) -> Result<Self> {
        let (sweep, [width, height]) =
            (Sweep::new([first.pinhole, second.pinhole], depth_range(pair, reading)?), first.pinhole.size);
        let truth = match depth {
            Some(depth) => first.depths(depth)?.mapv(|depth| sweep.share(depth)),
            None => Array2::from_elem((height, width), f32::NAN),
        };
        Ok(Self { images: [first.image(&pair.frames[0])?, second.image(&pair.frames[1])?], sweep, truth })
    }

    pub fn size(&self, view: usize) -> [usize; 2] {
        [self.images[view].dim().1, self.images[view].dim().0]
    }

    pub fn grid(&self, view: usize) -> [usize; 2] {
        self.size(view).map(|side| side / STRIDE)
    }

    pub(super) fn bytes(&self) -> usize {
        4 * (self.images[0].len() + self.images[1].len() + self.truth.len())
    }

    pub fn camera(&self, view: usize) -> Result<Camera> {
        let rows = self.sweep.projections()[view].transpose().to_cols_array_2d();
        Ok(Camera::from_projection(aview2(&rows[..3]), self.size(view))?)
    }

    /// The [`INPUTS`] of the first image's tokens, and then of the second's.
    pub fn features(&self) -> Vec<f32> {
        let mut all = Vec::new();
        for (view, image) in self.images.iter().enumerate() {
            let ([columns, rows], [width, height], image) =
                (self.grid(view), self.size(view), image.as_standard_layout());
            let pixels = image.as_slice().expect("rows end to end").as_chunks::<3>().0;
            all.reserve(columns * rows * INPUTS);
            for token in 0..columns * rows {
                let along = |at: usize, side: usize| -> [usize; FIELD] {
                    std::array::from_fn(|step| (at * STRIDE + step).saturating_sub((FIELD - STRIDE) / 2).min(side - 1))
                };
                let across = along(token % columns, width);
                let field = along(token / columns, height)
                    .map(|row| across.map(|column| Vec3::from(pixels[row * width + column])));
                let mean = field.as_flattened().iter().sum::<Vec3>() / (FIELD * FIELD) as f32;
                all.extend((3.0 * mean).to_array());
                all.extend_from_slice(
                    field.map(|row| row.map(|pixel| (3.0 * (pixel - mean)).to_array())).as_flattened().as_flattened(),
                );
            }
        }
        all
    }

    /// The size of the windows that are cut from the pair.
    pub(super) fn window_size(&self) -> [usize; 2] {
        [0, 1].map(|axis| WINDOW[axis].min(self.size(0)[axis]))
    }

    /// The window from this column and row on, and the part of the second image in which its pixels can be.
    pub fn window(&self, corner: [usize; 2]) -> Self {
        let size = self.window_size();
        let pixels = corners(corner.map(|x| x as f64), size);
        let seen: Vec<_> =
            pixels.iter().flat_map(|&pixel| [0.0, 0.25, 0.5, 1.0].map(|s| self.sweep.at(pixel, s))).flatten().collect();
        let spans = [0, 1].map(|axis| {
            let (side, along) = (self.size(1)[axis], seen.iter().map(|pixel| pixel[axis]));
            let [low, high] = [along.clone().fold(f64::MAX, f64::min), along.fold(f64::MIN, f64::max)]
                .map(|x| (x.round() as usize).min(side));
            let length = high.saturating_sub(low).max(1).next_multiple_of(STRIDE).min(side);
            (low.min(side - length), length)
        });
        let cut = |image: &Array3<f32>, [left, top]: [usize; 2], [width, height]: [usize; 2]| {
            image.slice(ndarray::s![top..top + height, left..left + width, ..]).to_owned()
        };
        let other = spans.map(|span| span.0);
        let shifts = [corner, other].map(|[left, top]| DMat3::from_translation(-DVec2::new(left as f64, top as f64)));
        Self {
            images: [cut(&self.images[0], corner, size), cut(&self.images[1], other, spans.map(|span| span.1))],
            sweep: self.sweep.mapped(shifts),
            truth: self
                .truth
                .slice(ndarray::s![corner[1]..corner[1] + size[1], corner[0]..corner[0] + size[0]])
                .to_owned(),
        }
    }

    /// Augments the images: other colours, which differ a little between the views, noise, and perhaps a flip upside
    /// down.
    pub(super) fn vary(&mut self, random: &mut Random) {
        let (mut channels, flips) = ([0, 1, 2], random.random());
        channels.shuffle(random);
        let (contrast, noise) = (random.random_range(0.5..1.3), random.random_range(0.0..0.05));
        for image in &mut self.images {
            let (gain, offset) = (contrast * random.random_range(0.95..1.05), random.random_range(-0.06..0.06));
            for pixel in image.as_slice_mut().expect("a new array").as_chunks_mut::<3>().0 {
                let grains = random.random::<u32>().to_le_bytes();
                *pixel = channels.map(|at| gain * pixel[at] + offset + noise * (f32::from(grains[at]) / 127.5 - 1.0));
            }
        }
        if flips {
            let flip =
                |view: usize| DMat3::from_cols(DVec3::X, -DVec3::Y, DVec3::new(0.0, self.size(view)[1] as f64, 1.0));
            self.sweep = self.sweep.mapped([flip(0), flip(1)]);
            self.images.iter_mut().for_each(|image| image.invert_axis(ndarray::Axis(0)));
            self.truth.invert_axis(ndarray::Axis(0));
        }
    }
}
