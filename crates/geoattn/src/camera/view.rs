//! The tokens of one image.

use glam::DVec2;
use ndarray::ArrayView2;

use super::Camera;
use crate::error::{Error, Result, check_entries};

/// A camera with its tokens: first any class and register tokens, then the patches, row by row. Make one with
/// [`Camera::patches`].
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub(super) camera: Camera,
    pub(super) patches: [usize; 2],
    extra_tokens: usize,
    pixels: Option<Vec<DVec2>>,
}

impl View {
    pub(super) fn new(camera: Camera, patches: [usize; 2]) -> Self {
        Self { camera, patches, extra_tokens: 0, pixels: None }
    }

    /// Puts class or register tokens before the patches. They take the ray through the image's centre.
    pub fn extra_tokens(self, count: usize) -> Self {
        Self { extra_tokens: count, ..self }
    }

    /// Replaces the patches by tokens at the given pixels, `[N, 2]` as (x, y), for pruned or sparse sets. The grid
    /// still sets the size of a patch, which is the unit of all positions.
    pub fn pixels(self, pixels: ArrayView2<f64>) -> Result<Self> {
        if pixels.ncols() != 2 {
            return Err(Error::dimensions("pixels", pixels.shape(), "[N, 2]"));
        }
        check_entries("pixels", pixels.into_dyn(), "finite coordinates, within 1e12", |x| x.abs() <= 1e12)?;
        Ok(Self { pixels: Some(pixels.outer_iter().map(|pixel| DVec2::new(pixel[0], pixel[1])).collect()), ..self })
    }

    /// The view's camera.
    pub fn camera(&self) -> &Camera {
        &self.camera
    }

    /// The number of the view's tokens, with the extra ones.
    pub fn tokens(&self) -> usize {
        let patches = self.pixels.as_ref().map_or(self.patches[0].saturating_mul(self.patches[1]), Vec::len);
        self.extra_tokens.saturating_add(patches)
    }

    /// The number of patches in one pixel, along each axis.
    pub(super) fn gain(&self) -> DVec2 {
        [0, 1].map(|axis| self.patches[axis] as f64 / self.camera.size[axis] as f64).into()
    }

    /// Each token's pixel.
    pub(super) fn token_pixels(&self) -> impl Iterator<Item = DVec2> {
        let (columns, gain) = (self.patches[0], self.gain());
        (0..self.tokens()).map(move |token| match (token.checked_sub(self.extra_tokens), &self.pixels) {
            (None, _) => DVec2::from(self.camera.size.map(|side| side as f64)) / 2.0,
            (Some(at), Some(pixels)) => pixels[at],
            (Some(at), None) => (DVec2::new((at % columns) as f64, (at / columns) as f64) + 0.5) / gain,
        })
    }
}
