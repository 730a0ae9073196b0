//! An orthographic camera, so that one scale bar holds across a picture, and the part of its image that is shown.

use geoattn::statistics::quantiles;
use glam::{DMat3, DVec3};

/// An orthographic camera: the turn from the world to axes that point right, up and towards the viewer.
#[derive(Clone, Copy)]
pub struct View(DMat3);

impl View {
    /// The view from `azimuth` degrees anticlockwise of +x and `elevation` degrees above the horizon, with z up.
    pub fn new(azimuth: f64, elevation: f64) -> Self {
        let ((sin, cos), (rise, run)) = (azimuth.to_radians().sin_cos(), elevation.to_radians().sin_cos());
        let axes = [[-sin, cos, 0.0], [-rise * cos, -rise * sin, run], [run * cos, run * sin, rise]];
        Self(DMat3::from_cols_array_2d(&axes).transpose())
    }

    pub fn project(&self, point: DVec3) -> DVec3 {
        self.0 * point
    }
}

/// A rectangle of the image plane, in the cloud's units.
#[derive(Clone, Copy)]
pub struct Window {
    pub centre: [f64; 2],
    /// Half the width and half the height.
    pub reach: [f64; 2],
}

impl Window {
    /// Holds the origin and the bulk of the projected `points`, with a margin; width over height lies within
    /// `aspects`. `fallback` is the reach where the points have no extent.
    pub fn around(points: &[DVec3], aspects: [f64; 2], fallback: f64) -> Self {
        let spans = [0, 1].map(|axis| {
            let values = || points.iter().map(|point| point[axis]);
            // Strays go first, as a percentile alone would keep one among a few dozen points.
            let [low, high] = quantiles(values(), [0.1, 0.9]);
            let slack = if high > low { 3.0 * (high - low) } else { fallback };
            let near = values().filter(|value| (low - slack..=high + slack).contains(value));
            // Then the thin fringe of a LiDAR scan; the corners of a solid object are close enough to stay.
            let [least, low, high, most] = quantiles(near, [0.0, 0.015, 0.985, 1.0]);
            let slack = 0.15 * (high - low);
            [least.max(low - slack).min(0.0), most.min(high + slack).max(0.0)]
        });
        let [across, up] = spans.map(|[low, high]| high - low);
        let aspect = (across / up).max(aspects[0]).min(aspects[1]);
        let reach = 0.53 * across.max(up * aspect);
        let reach = if reach.is_normal() { reach } else { fallback };
        Self { centre: spans.map(|[low, high]| low.midpoint(high)), reach: [reach, reach / aspect] }
    }

    /// A point's place, from 0 to 1 across the window and from 0 to 1 down it.
    pub fn fractions(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        [0.5 + (x - self.centre[0]) / (2.0 * self.reach[0]), 0.5 - (y - self.centre[1]) / (2.0 * self.reach[1])]
    }

    pub fn holds(&self, point: DVec3) -> bool {
        self.fractions([point.x, point.y]).iter().all(|fraction| (0.0..=1.0).contains(fraction))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_point_does_not_widen_the_window() {
        let mut points: Vec<_> = (0..20).map(|i| DVec3::new(f64::from(i), f64::from(i % 5), 0.0)).collect();
        points.push(DVec3::new(1e4, -1e4, 0.0));
        let window = Window::around(&points, [1.25; 2], 1.0);
        assert!(points[..20].iter().all(|&point| window.holds(point)));
        assert!(window.reach[0] < 12.0);
    }
}
