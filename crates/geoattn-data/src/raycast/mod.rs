//! A ray caster for textured boxes and balls, quick enough to make every training batch anew. The world's z is up.

mod rays;
mod texture;

use std::ops::Range;
use std::sync::Arc;

use geoattn::Lens;
use glam::{Affine3A, Mat3, Vec2, Vec3};
use ndarray::{Array2, Array3};

pub(crate) use texture::{Texture, in_unit_cube};

/// The rays along a pixel's side. The number is odd, so that one ray goes through the pixel's centre.
const RAYS_A_SIDE: usize = 3;

const SKY_COLOR: Vec3 = Vec3::new(0.72, 0.82, 0.95);
const TO_SUN: Vec3 = Vec3::new(0.36, 0.48, 0.8);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Box,
    /// A box whose face along +x is lighter, which shows its heading.
    MarkedBox,
    /// An ellipsoid with the solid's sides.
    Ball,
    /// A box, seen from inside.
    Room,
    /// The endless plane through the centre.
    Ground,
}

#[derive(Clone, Debug)]
pub(crate) struct Solid {
    pub form: Form,
    pub centre: Vec3,
    pub half_sides: Vec3,
    pub rotation: Mat3,
    pub texture: Arc<Texture>,
}

impl Solid {
    /// The map from the world to the solid's unit frame, in which it spans −1 to 1.
    fn to_unit(&self) -> Affine3A {
        Affine3A::from_mat3(Mat3::from_diagonal(self.half_sides.recip()) * self.rotation.transpose())
            * Affine3A::from_translation(-self.centre)
    }

    /// The number of `step`s from `start` to the solid, or infinity for a ray that misses it.
    pub fn distance(&self, start: Vec3, step: Vec3) -> f32 {
        let map = self.to_unit();
        hit_distance(self.form, map.transform_point3(start), map.transform_vector3(step))
    }
}

/// The number of `step`s from `start` to a form in its unit frame, or infinity for a ray that misses it.
#[inline(always)]
fn hit_distance(form: Form, start: Vec3, step: Vec3) -> f32 {
    // Unlike `f32::min`, these are single instructions.
    let (least, most) = (|a: f32, b: f32| if a < b { a } else { b }, |a: f32, b: f32| if a > b { a } else { b });
    let slab = |start: f32, step: f32| {
        let rate = 1.0 / step;
        [-start * rate - rate.abs(), -start * rate + rate.abs()]
    };
    let [x, y, z] = [slab(start.x, step.x), slab(start.y, step.y), slab(start.z, step.z)];
    let (enters, leaves) = (most(most(x[0], y[0]), z[0]), least(least(x[1], y[1]), z[1]));
    let (distance, meets) = match form {
        Form::Box | Form::MarkedBox => (enters, enters <= leaves),
        Form::Room => (leaves, true),
        Form::Ground => (-start.z / step.z, true),
        Form::Ball => {
            let (square, along) = (step.length_squared(), start.dot(step));
            let gap = along * along - square * (start.length_squared() - 1.0);
            ((-along - gap.abs().sqrt()) / square, gap >= 0.0)
        }
    };
    if meets && distance > 0.0 { distance } else { f32::INFINITY }
}

/// A camera in a world.
#[derive(Clone, Debug)]
pub(crate) struct CastCamera {
    pub world: Arc<Vec<Solid>>,
    /// The map from the camera, in OpenCV's axes, to the world.
    pub pose: Affine3A,
    /// The focal length, in widths of the image.
    pub focal: f32,
    /// The principal point, in widths and heights.
    pub centre: Vec2,
    pub size: [usize; 2],
    pub lens: Lens,
    /// A fisheye's k₁, from −0.02 to 0.02, so that it has no fold.
    pub k1: f32,
}

/// A solid as one camera sees it: the ray through (u, v) is `start` + t `rays` (u, v, 1), in the solid's unit frame.
/// Under a fisheye or a panorama, the pixel's ray in the camera's frame takes the place of (u, v, 1).
struct SolidInView<'a> {
    solid: &'a Solid,
    start: Vec3,
    rays: Mat3,
}

impl CastCamera {
    /// A pinhole whose principal point is the middle of its image.
    pub fn pinhole(world: Arc<Vec<Solid>>, pose: Affine3A, focal: f32, size: [usize; 2]) -> Self {
        Self { world, pose, focal, centre: Vec2::splat(0.5), size, lens: Lens::Pinhole, k1: 0.0 }
    }

    /// The width and height of the image, in the image plane.
    fn span(&self) -> Vec2 {
        Vec2::new(1.0, self.size[1] as f32 / self.size[0] as f32) / self.focal
    }

    /// A pinhole's map from pixels of an image of `size` to directions in the world, of depth 1.
    pub fn rays(&self, size: [usize; 2]) -> Mat3 {
        let (step, corner) = (self.span() / Vec2::from(size.map(|side| side as f32)), -self.centre * self.span());
        Mat3::from(self.pose.matrix3) * Mat3::from_cols(Vec3::X * step.x, Vec3::Y * step.y, corner.extend(1.0))
    }

    /// Each pixel's unit ray in the camera's frame, unless it is a pinhole.
    fn bent_rays(&self, size: [usize; 2]) -> Option<Vec<Vec3>> {
        match self.lens {
            Lens::Pinhole => None,
            Lens::Fisheye => Some(rays::fisheye(size, -self.centre * self.span(), self.span(), self.k1)),
            Lens::Panorama => Some(rays::panorama(size)),
        }
    }

    fn seen(&self, size: [usize; 2]) -> Vec<SolidInView<'_>> {
        let rays = if self.lens == Lens::Pinhole { self.rays(size) } else { self.pose.matrix3.into() };
        let seen = |solid| {
            let map = Solid::to_unit(solid);
            SolidInView {
                solid,
                start: map.transform_point3(self.pose.translation.into()),
                rays: Mat3::from(map.matrix3) * rays,
            }
        };
        self.world.iter().map(seen).collect()
    }

    /// Each pixel's depth, and the index of its solid, which for the sky is past the last.
    fn trace(&self, size: [usize; 2], bent: Option<&[Vec3]>) -> (Vec<f32>, Vec<u32>) {
        let (mut depths, mut owners) = (vec![f32::INFINITY; size[0] * size[1]], vec![u32::MAX; size[0] * size[1]]);
        for (seen, owner) in self.seen(size).iter().zip(0..) {
            if let Some(rays) = bent {
                seen.cover(owner, rays.iter().map(|&ray| seen.rays * ray), &mut depths, &mut owners);
                continue;
            }
            let [columns, rows] = seen.bounds(size);
            for row in rows {
                let span = row * size[0] + columns.start..row * size[0] + columns.end;
                let first = seen.rays * Vec3::new(columns.start as f32 + 0.5, row as f32 + 0.5, 1.0);
                let steps = (0..span.len()).map(|at| first + seen.rays.x_axis * at as i32 as f32);
                seen.cover(owner, steps, &mut depths[span.clone()], &mut owners[span]);
            }
        }
        (depths, owners)
    }

    /// The depth at each pixel's centre, and 0 for the sky.
    pub fn depth(&self, size: [usize; 2]) -> Array2<f32> {
        let depths = self
            .trace(size, self.bent_rays(size).as_deref())
            .0
            .into_iter()
            .map(|depth| if depth.is_finite() { depth } else { 0.0 });
        Array2::from_shape_vec((size[1], size[0]), depths.collect()).expect("one for each pixel")
    }

    /// The image, `[rows, columns, 3]`. Each solid in a pixel is shaded once, and counts by the rays that meet it.
    pub fn image(&self, [width, height]: [usize; 2]) -> Array3<u8> {
        let fine = [width * RAYS_A_SIDE, height * RAYS_A_SIDE];
        let bent = self.bent_rays(fine);
        let ((depths, owners), seen) = (self.trace(fine, bent.as_deref()), self.seen(fine));
        let shade = |[column, row]: [usize; 2]| {
            let at = row * fine[0] + column;
            let Some(seen) = seen.get(owners[at] as usize) else { return SKY_COLOR };
            let rays = match &bent {
                Some(rays) => {
                    let beside = if column > 0 { at - 1 } else { at + 1 };
                    let above = if row > 0 { at - fine[0] } else { at + fine[0] };
                    [rays[at], rays[at] - rays[beside], rays[at] - rays[above]].map(|ray| seen.rays * ray)
                }
                None => [
                    seen.rays * Vec3::new(column as f32 + 0.5, row as f32 + 0.5, 1.0),
                    seen.rays.x_axis,
                    seen.rays.y_axis,
                ],
            };
            seen.shade(rays, depths[at])
        };
        let mut pixels = Vec::with_capacity(3 * width * height);
        for (top, left) in
            (0..height).flat_map(|row| (0..width).map(move |column| (row * RAYS_A_SIDE, column * RAYS_A_SIDE)))
        {
            // From the middle on, so that a pixel of one solid is shaded at its centre.
            let rays = [4, 1, 3, 5, 7, 0, 2, 6, 8].map(|ray| [left + ray % RAYS_A_SIDE, top + ray / RAYS_A_SIDE]);
            let hits = rays.map(|[column, row]| owners[row * fine[0] + column]);
            let color = if hits.iter().all(|&owner| owner == hits[0]) {
                shade(rays[0])
            } else {
                let firsts = (0..hits.len()).filter(|&ray| !hits[..ray].contains(&hits[ray]));
                let share =
                    |ray: usize| hits.iter().filter(|&&owner| owner == hits[ray]).count() as f32 / hits.len() as f32;
                firsts.map(|ray| shade(rays[ray]) * share(ray)).sum()
            };
            pixels.extend(color.to_array().map(|value| (255.0 * value + 0.5) as u8));
        }
        Array3::from_shape_vec((height, width, 3), pixels).expect("three bytes a pixel")
    }
}

impl SolidInView<'_> {
    /// Makes the solid the `owner` of each pixel whose ray, given by its step, meets it before that pixel's depth.
    #[inline(always)]
    fn cover(&self, owner: u32, steps: impl Iterator<Item = Vec3>, depths: &mut [f32], owners: &mut [u32]) {
        // With the form a constant, each loop becomes vector code.
        macro_rules! fill {
            ($form:expr) => {
                for ((depth, nearest), step) in depths.iter_mut().zip(owners).zip(steps) {
                    let found = hit_distance($form, self.start, step);
                    (*depth, *nearest) = if found < *depth { (found, owner) } else { (*depth, *nearest) };
                }
            };
        }
        match self.solid.form {
            Form::Box | Form::MarkedBox => fill!(Form::Box),
            Form::Ball => fill!(Form::Ball),
            Form::Room => fill!(Form::Room),
            Form::Ground => fill!(Form::Ground),
        }
    }

    /// The columns and rows of a pinhole's image that the solid can cover.
    fn bounds(&self, size: [usize; 2]) -> [Range<usize>; 2] {
        if matches!(self.solid.form, Form::Room | Form::Ground) {
            return size.map(|side| 0..side);
        }
        let (to_pixels, mut low, mut high) = (self.rays.inverse(), Vec2::INFINITY, Vec2::NEG_INFINITY);
        let corner = |at: usize| Vec3::from([1, 2, 4].map(|bit| if at & bit == 0 { -1.0 } else { 1.0 }));
        let corners: [Vec3; 8] = std::array::from_fn(|at| to_pixels * (corner(at) - self.start));
        for (a, b) in (0..8).flat_map(|at| [1, 2, 4].map(|bit| (corners[at], corners[at ^ bit]))) {
            const NEAR: f32 = 1e-3;
            let end = if a.z < NEAR { a.lerp(b, (NEAR - a.z) / (b.z - a.z)) } else { a };
            if a.z.max(b.z) > NEAR {
                (low, high) = (low.min(end.truncate() / end.z), high.max(end.truncate() / end.z));
            }
        }
        [0, 1].map(|axis| {
            let end = (high[axis].ceil() as usize).min(size[axis]);
            (low[axis] as usize).min(end)..end
        })
    }

    /// The colour at a depth along a `ray`, which changes by `across` and `down` from one ray to the next.
    fn shade(&self, [ray, across, down]: [Vec3; 3], depth: f32) -> Vec3 {
        let (solid, point) = (self.solid, self.start + depth * ray);
        let normal = match solid.form {
            Form::Ball => point,
            Form::Ground => Vec3::Z,
            _ => Vec3::AXES[point.abs().max_position()] * point.signum(),
        };
        let side = |step: Vec3| {
            (step - ray * (step.dot(normal) / ray.dot(normal))) * solid.half_sides * (depth * RAYS_A_SIDE as f32)
        };
        let color = solid.texture.color(point * solid.half_sides, side(across), side(down));
        let light = 0.8 + 0.2 * (solid.rotation * (normal / solid.half_sides)).normalize().dot(TO_SUN);
        let color = if solid.form == Form::MarkedBox && normal.x > 0.0 { color.lerp(Vec3::ONE, 0.45) } else { color };
        (color * light).clamp(Vec3::ZERO, Vec3::ONE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rig::Photo;

    /// Each pixel's depth is that of the nearest solid along the ray that the core gives the pixel.
    #[test]
    fn every_lens_casts_the_rays_of_its_camera() {
        let rig = crate::random_mixed_rig(3, 1.0, &[Lens::Pinhole, Lens::Fisheye, Lens::Panorama]);
        assert_eq!(std::collections::HashSet::<Lens>::from_iter(rig.frames.iter().map(|frame| frame.lens)).len(), 3);
        for frame in &rig.frames {
            let (Photo::Cast(cast), camera) = (&frame.photo, frame.camera([30, 20]).unwrap()) else { panic!() };
            let origin = Vec3::from(cast.pose.translation);
            for ((row, column), &depth) in cast.depth([30, 20]).indexed_iter() {
                let ahead = camera.lift([column as f64 + 0.5, row as f64 + 0.5], 1.0).unwrap();
                let step = glam::DVec3::from(ahead).as_vec3() - origin;
                let exact = cast.world.iter().map(|solid| solid.distance(origin, step)).fold(f32::MAX, f32::min);
                assert!((depth / exact - 1.0).abs() < 1e-3, "{}: {depth}, not {exact}", frame.lens);
            }
        }
    }
}
