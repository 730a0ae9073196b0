//! URoPE over features made from the patches' colours, and where its anchors land.

use std::time::Instant;

use geoattn::{Anchors, Cameras, URope, lift};
use ndarray::{Array1, Array2, Array3, Axis, s};
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;

use super::view::SampledView;

const HEAD_SIZE: usize = 64;
/// Radians for the whole range of a colour channel, and the logit of a key that matches in both look and place.
const SHARPNESS: f64 = 0.7;
const BEST_LOGIT: f64 = 16.0;

pub fn cameras(views: &[SampledView]) -> geoattn::Result<Cameras> {
    Cameras::new(views.iter().map(|view| view.camera.patches(view.patches)))
}

/// Each pair of channels is a unit vector at an angle that is linear in the patch's colours. URoPE adds the angle of
/// its position, so a logit is the mean cosine of both differences: large where look and place agree.
fn features(views: &[SampledView]) -> Array2<f32> {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let waves =
        Array2::from_shape_simple_fn((HEAD_SIZE / 2, 12), || SHARPNESS * random.sample::<f64, _>(StandardNormal));
    let token = |(view, token): (&SampledView, usize)| {
        let angles = waves.dot(&Array1::from_iter(view.colors(token).into_iter().flat_map(|color| color.to_array())));
        std::array::from_fn::<_, HEAD_SIZE, _>(|channel| {
            let (block, pair) = (channel / (HEAD_SIZE / 4), channel % (HEAD_SIZE / 4));
            let angle = angles[block / 2 * (HEAD_SIZE / 4) + pair];
            (if block % 2 == 0 { angle.cos() } else { angle.sin() }) as f32
        })
    };
    views.iter().flat_map(|view| (0..view.tokens()).map(move |at| (view, at))).map(token).collect::<Vec<_>>().into()
}

/// Runs the attention with a head for each anchor. It returns the seconds taken, and the mean weight that `query`
/// gives to each key.
pub fn attend(views: &[SampledView], anchors: &Anchors, query: usize) -> geoattn::Result<(f64, Array1<f64>)> {
    let (features, heads) = (features(views).insert_axis(Axis(1)), anchors.depths().len());
    let x = features.broadcast((features.dim().0, heads, HEAD_SIZE)).expect("one head to many");
    let (urope, start) = (URope::new(anchors).scale(BEST_LOGIT / (HEAD_SIZE / 2) as f64), Instant::now());
    let cameras = cameras(views)?;
    urope.attention([x; 3], &cameras)?;
    let (seconds, mut weights) = (start.elapsed().as_secs_f64(), Array1::zeros(features.dim().0));
    for head in 0..heads {
        weights.scaled_add(1.0 / heads as f64, &urope.attention_row([x; 2], &cameras, query, head)?);
    }
    Ok((seconds, weights))
}

/// For each anchor, the share of keys that land inside at least one other view, and inside any given other view.
pub fn coverage(views: &[SampledView], anchors: &Anchors) -> geoattn::Result<(Vec<f64>, Vec<f64>)> {
    let points: Array3<f64> = lift(&cameras(views)?, anchors, anchors.depths().len())?;
    let owners: Vec<_> = views.iter().flat_map(|view| std::iter::repeat_n(view.number, view.tokens())).collect();
    let shares = |anchor: usize| {
        let sightings = |(key, &owner): (usize, &usize)| {
            let point = points.slice(s![key, anchor, ..]);
            views.iter().filter(|view| view.number != owner && view.camera.sees([point[0], point[1], point[2]])).count()
        };
        let counts: Vec<_> = owners.par_iter().enumerate().map(sightings).collect();
        let (keys, others) = (counts.len() as f64, (views.len() - 1).max(1) as f64);
        (
            counts.iter().filter(|&&count| count > 0).count() as f64 / keys,
            counts.iter().sum::<usize>() as f64 / keys / others,
        )
    };
    Ok((0..anchors.depths().len()).map(shares).unzip())
}
