//! Depths as colours.

use geoattn::statistics::quantiles;
use ndarray::Array2;

use crate::figure::{Axis, Canvas, Color, Frame, color_bar};

/// A log scale over most of an image's depths. An image without any has none.
pub struct DepthScale(Option<Axis>);

fn shade(distance: f64) -> Color {
    colorous::VIRIDIS.eval_continuous(1.0 - 0.85 * distance).into_array()
}

impl DepthScale {
    pub fn of(depths: &Array2<f32>) -> Self {
        let known = depths.iter().filter(|&&depth| depth > 0.0).map(|&depth| f64::from(depth));
        Self(known.clone().next().map(|_| {
            let [near, far] = quantiles(known, [0.01, 0.99]);
            Axis::log(near.max(1e-9), far.max(1.01 * near).max(1e-8))
        }))
    }

    /// A depth's colour. A missing depth is black.
    pub fn color(&self, depth: f32) -> Color {
        self.0.filter(|_| depth > 0.0).map_or([0; 3], |axis| shade(axis.fraction(depth.into()).clamp(0.0, 1.0)))
    }

    /// Draws the scale under an `image`, with its `name` to the left.
    pub fn draw_under(&self, canvas: &mut Canvas, image: Frame, name: &str) {
        if let Some(axis) = self.0 {
            color_bar(canvas, Frame { top: image.bottom() + 12.0, height: 14.0, ..image }, axis, name, shade);
        }
    }
}
