//! The views that the command works on, each with a small copy of its image.

use geoattn::Camera;
use geoattn_data::{Frame, Rig};
use glam::{DVec2, DVec3};
use ndarray::{Array3, s};
use rayon::prelude::*;

/// The most views and tokens. Softmax over all pairs of tokens takes about a second at these sizes.
const MOST_VIEWS: usize = 64;
const ALL_TOKENS: usize = 16_384;
const VIEW_TOKENS: usize = 1200;

/// The longer side of the small copies: enough for the patches' colours and for the picture.
const WORKING_SIDE: f64 = 320.0;

/// A view of the rig that takes part in the attention.
pub struct SampledView<'a> {
    /// The view's place in the rig.
    pub number: usize,
    pub frame: &'a Frame,
    pub camera: Camera,
    pub patches: [usize; 2],
    /// The small copy of the image, `[rows, columns, 3]`.
    pub image: Option<Array3<u8>>,
}

/// The chosen view first, then an even sample of the others: of those with images, if there are any.
pub fn select(rig: &Rig, chosen: usize) -> anyhow::Result<Vec<SampledView<'_>>> {
    let others = (0..rig.frames.len()).filter(|&number| number != chosen);
    let pictured: Vec<_> = others.clone().filter(|&number| rig.frames[number].has_image()).collect();
    let others = if pictured.is_empty() { others.collect() } else { pictured };
    let sample = crate::numbers::spread(others.len(), MOST_VIEWS - 1).map(|at| others[at]);
    let numbers: Vec<_> = [chosen].into_iter().chain(sample).collect();
    let tokens = VIEW_TOKENS.min(ALL_TOKENS / numbers.len()) as f64;
    let view = |number: usize| {
        let frame = &rig.frames[number];
        let size = frame.size.expect("every frame has been given a size");
        let sides = sides(size);
        let scaled = |factor: f64, most: f64| (sides * factor).round().clamp(DVec2::ONE, DVec2::splat(most)).to_array();
        let patches =
            scaled((tokens / sides.element_product()).sqrt().min(1.0), WORKING_SIDE).map(|count| count as usize);
        let image = frame.image(scaled(WORKING_SIDE / sides.max_element(), WORKING_SIDE).map(|side| side as usize))?;
        Ok(SampledView { number, frame, camera: frame.camera(size)?, patches, image })
    };
    numbers.into_par_iter().map(view).collect::<Vec<_>>().into_iter().collect()
}

pub fn sides(size: [usize; 2]) -> DVec2 {
    size.map(|side| side as f64).into()
}

impl SampledView<'_> {
    pub fn tokens(&self) -> usize {
        self.patches[0] * self.patches[1]
    }

    /// The pixel at a patch's centre.
    pub fn centre(&self, token: usize) -> DVec2 {
        (sides([token % self.patches[0], token / self.patches[0]]) + 0.5) / sides(self.patches)
            * sides(self.camera.size())
    }

    /// The patch that holds a pixel, if the image does.
    pub fn token_at(&self, pixel: [f64; 2]) -> Option<usize> {
        let share = DVec2::from(pixel) / sides(self.camera.size());
        let [column, row] = (share * sides(self.patches)).to_array().map(|at| at as usize);
        (share.cmpge(DVec2::ZERO) & share.cmplt(DVec2::ONE)).all().then(|| row * self.patches[0] + column)
    }

    /// The mean colours of a patch's four quarters, from 0 to 1. Without an image they are grey.
    pub fn colors(&self, token: usize) -> [DVec3; 4] {
        let Some(image) = &self.image else { return [DVec3::splat(0.5); 4] };
        std::array::from_fn(|quarter| {
            let span = |at: usize, count: usize, length: usize| {
                let start = at * length / (2 * count);
                start..((at + 1) * length / (2 * count)).max(start + 1)
            };
            let columns = span(token % self.patches[0] * 2 + quarter % 2, self.patches[0], image.dim().1);
            let rows = span(token / self.patches[0] * 2 + quarter / 2, self.patches[1], image.dim().0);
            let part = image.slice(s![rows, columns, ..]);
            let sum: DVec3 =
                part.rows().into_iter().map(|pixel| DVec3::from([0, 1, 2].map(|at| pixel[at].into()))).sum();
            sum / (85 * part.len()) as f64
        })
    }

    /// A patch near the centre that stands out from its neighbours.
    pub fn telling_patch(&self) -> usize {
        let colors: Vec<DVec3> = (0..self.tokens()).map(|token| self.colors(token).into_iter().sum()).collect();
        let score = |token: usize| {
            let steps = [1, 2, self.patches[0], 2 * self.patches[0]];
            let near = steps.into_iter().flat_map(|step| [token.wrapping_sub(step), token + step]);
            let contrast: f64 =
                near.filter_map(|other| colors.get(other)).map(|other| other.distance(colors[token]).sqrt()).sum();
            (contrast + 0.1) * (-12.0 * (self.centre(token) / sides(self.camera.size()) - 0.5).length_squared()).exp()
        };
        (0..self.tokens()).max_by(|&a, &b| score(a).total_cmp(&score(b))).unwrap_or(0)
    }
}
