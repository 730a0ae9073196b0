//! Ray-cast views of a scene. Its surfaces are matt and mottled, so a point looks alike, and unlike others, in all
//! views.

use std::sync::Arc;

use glam::{DMat3, DVec2, DVec3, Vec3Swizzles};
use image::RgbImage;
use ndarray::Array2;

use super::surface::{Scene, Shape};
use crate::Frame;
use crate::rig::{Photo, pinhole};

const SIZE: [usize; 2] = [800, 600];
const BACKGROUND: [u8; 3] = [206, 220, 232];
const LIGHT: DVec3 = DVec3::new(0.48, -0.36, 0.8);

/// What a camera sees of a scene.
pub(super) struct Rendering {
    pub image: RgbImage,
    /// The depth and the index of the surface at each pixel, `[columns, rows]`.
    pub hits: Array2<Option<(f64, usize)>>,
    to_world: DMat3,
}

impl Scene {
    /// Renders an upright view from `eye` towards `target`, with a focal length in pixels.
    pub fn render(&self, size: [usize; 2], eye: DVec3, target: DVec3, focal: f64) -> Rendering {
        let (sides, ahead) = (DVec2::from(size.map(|side| side as f64)), (target - eye).normalize());
        let right = ahead.cross(DVec3::Z).normalize();
        let to_world = DMat3::from_cols(right, ahead.cross(right), ahead);
        let mut hits = Array2::from_elem(size, None);
        let mut image = RgbImage::from_pixel(size[0] as u32, size[1] as u32, BACKGROUND.into());
        for (surface, (shape, color)) in self.surfaces.iter().enumerate() {
            let corners = shape.corners().map(|corner| to_world.transpose() * (corner - eye));
            if corners.iter().all(|corner| corner.z <= 0.0) {
                continue;
            }
            let pixels = corners.map(|corner| corner.xy() / corner.z * focal + sides / 2.0);
            let [low, high] = match corners.iter().all(|corner| corner.z > 0.0) {
                true => [pixels.into_iter().fold(sides, DVec2::min), pixels.into_iter().fold(DVec2::ZERO, DVec2::max)],
                false => [DVec2::ZERO, sides],
            };
            let range = |axis: usize| low[axis] as usize..(high[axis].ceil() as usize).min(size[axis]);
            for (column, row) in range(0).flat_map(|column| range(1).map(move |row| (column, row))) {
                let ray = to_world * ((DVec2::new(column as f64, row as f64) + 0.5 - sides / 2.0) / focal).extend(1.0);
                let nearest = hits[(column, row)].map_or(f64::MAX, |(depth, _)| depth);
                let Some((depth, normal)) = shape.hit(eye, ray).filter(|hit| hit.0 < nearest) else {
                    continue;
                };
                let shade = (0.72 + 0.3 * normal.dot(LIGHT).abs()) * mottle(eye + depth * ray);
                image[(column as u32, row as u32)].0 =
                    [1, 2, 3].map(|at| (f64::from(color.to_be_bytes()[at]) * shade) as u8);
                hits[(column, row)] = Some((depth, surface));
            }
        }
        Rendering { image, hits, to_world }
    }

    /// Renders a view as a rig's frame, with a focal length in widths of the image.
    pub fn photograph(&self, number: usize, eye: [f64; 3], target: [f64; 3], focal: f64) -> Frame {
        let (eye, sides) = (DVec3::from(eye), DVec2::from(SIZE.map(|side| side as f64)));
        let focal = focal * sides.x;
        let Rendering { image, to_world, .. } = self.render(SIZE, eye, target.into(), focal);
        let entry = |(row, column)| if column < 3 { to_world.col(row)[column] } else { -to_world.col(row).dot(eye) };
        let (k, photo) =
            (pinhole([focal, focal, sides.x / 2.0, sides.y / 2.0]), Photo::Rendered(Arc::new(image.into())));
        Frame {
            size: Some(SIZE),
            ..Frame::new(format!("view {number}"), k, Array2::from_shape_fn((3, 4), entry), photo)
        }
    }
}

/// A brightness near 1, in blotches of about a decimetre.
fn mottle(point: DVec3) -> f64 {
    let warped = point * 17.0 + 2.5 * (point.yzx() * 7.3 + point.zxy() * 3.1).map(f64::sin);
    1.0 + 0.025 * warped.map(f64::sin).element_sum()
}

impl Shape {
    /// The corners of a box around the shape.
    fn corners(&self) -> [DVec3; 8] {
        let spans = match *self {
            Self::Panel { spans, .. } => spans,
            Self::Band { centre, from, to } => {
                let [x, y] = centre.map(|middle| [middle - from.0.max(to.0), middle + from.0.max(to.0)]);
                [x, y, [from.1, to.1]]
            }
            Self::Sphere { centre, radius } => centre.map(|middle| [middle - radius, middle + radius]),
        };
        std::array::from_fn(|corner| [0, 1, 2].map(|axis| spans[axis][corner >> axis & 1]).into())
    }

    /// The least positive t at which `eye` + t · `ray` is on the shape, and the normal there.
    fn hit(&self, eye: DVec3, ray: DVec3) -> Option<(f64, DVec3)> {
        let between = |x: f64, a: f64, b: f64| (a.min(b) - 1e-9..=a.max(b) + 1e-9).contains(&x);
        // The roots of a t² + 2b t + c.
        let roots = |a: f64, b: f64, c: f64| [-1.0, 1.0].map(|sign| (sign * (b * b - a * c).sqrt() - b) / a);
        let first = |all: [f64; 2], is_on: &dyn Fn(DVec3) -> bool| {
            all.into_iter().filter(|&t| t > 0.0 && is_on(eye + t * ray)).reduce(f64::min)
        };
        match *self {
            Self::Panel { spans, normal } => {
                let normal = DVec3::from(normal);
                let t = (DVec3::from(spans.map(|span| span[0])) - eye).dot(normal) / ray.dot(normal);
                Some((
                    first([t; 2], &|at| (0..3).all(|axis| between(at[axis], spans[axis][0], spans[axis][1])))?,
                    normal,
                ))
            }
            Self::Band { centre, from, to } if from.1 == to.1 => {
                let is_on = |at: DVec3| between(at.xy().distance(centre.into()), from.0, to.0);
                Some((first([(from.1 - eye.z) / ray.z; 2], &is_on)?, DVec3::Z))
            }
            Self::Band { centre, from, to } => {
                let (slope, offset) = ((to.0 - from.0) / (to.1 - from.1), eye.xy() - DVec2::from(centre));
                let (radius, growth) = (from.0 + slope * (eye.z - from.1), slope * ray.z);
                let (a, c) = (ray.xy().length_squared() - growth * growth, offset.length_squared() - radius * radius);
                let t = first(roots(a, offset.dot(ray.xy()) - radius * growth, c), &|at| between(at.z, from.1, to.1))?;
                Some((t, (offset + t * ray.xy()).normalize_or_zero().extend(-slope).normalize()))
            }
            Self::Sphere { centre, radius } => {
                let offset = eye - DVec3::from(centre);
                let t = first(roots(ray.dot(ray), offset.dot(ray), offset.dot(offset) - radius * radius), &|_| true)?;
                Some((t, (offset + t * ray) / radius))
            }
        }
    }
}
