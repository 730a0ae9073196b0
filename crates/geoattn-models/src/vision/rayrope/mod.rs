//! RayRoPE (Wu, Jeon, Chang, Tuzel and Tulsiani, arXiv:2601.15275), with its authors' defaults.
//!
//! A layer reads m and σ from each token, which then lies between the depths exp(m − σ) and exp(m + σ). In the frame of a
//! query's view, a token has these coordinates at each of the two depths:
//!
//! | Coordinates | Longest period |
//! | --- | --- |
//! | x, y and z of its camera's centre | 4 |
//! | For each ray of its patch, with g = K̂ times the ray's point: g_x / ‖g‖ and g_y / ‖g‖ | 8 |
//! | For each ray, min(abs(g_z), 10) | 80 |
//!
//! Each further period is a third of the last. Channels j and j + D/2 are a complex number, for the j-th of all periods and
//! coordinates. It is multiplied by the mean of e^(iθ) over the angles between the two depths: the output by that mean, and q, k
//! and v by its conjugate.

mod means;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use burn::module::Param;
use burn::tensor::{Device, Tensor};
use geoattn::{PointIndex, Rope};
use geoattn_burn::bridge::{Values, apply, input};
use geoattn_burn::{Linear, Rotary};
use geoattn_tasks::Result;
use geoattn_tasks::numbers::ends;
use geoattn_tasks::vision::{Viewpoint, patch_centres};
use glam::DVec3;
use rayon::prelude::*;

use super::Projective;
use means::{Sighting, Sightings};

/// The first biases of m and σ, with which a token may lie anywhere from 0.05 to 20.
const FIRST_SPAN: [f32; 2] = [0.0, 3.0];

/// The rays of a patch, as offsets from its centre in its sides: three corners, or else the centre.
const CORNERS: [[f64; 2]; 3] = [[-0.5, -0.5], [0.5, -0.5], [-0.5, 0.5]];
const CENTRE: [[f64; 2]; 1] = [[0.0; 2]];

/// The tokens of an attention, as each view of the queries sees them. Each such view is a sequence, with its own copy of the keys.
pub(crate) struct RayRope {
    queries: Sightings,
    keys: Sightings,
    /// Tokens without places, over which rotary attention is plain.
    sequences: [PointIndex; 2],
}

/// The tokens of the view `seen`, which are numbered from `first` on, in the frame of the view `from`.
fn sightings(from: &Viewpoint, seen: &Viewpoint, first: usize, patch: usize, offsets: &[[f64; 2]]) -> Vec<Sighting> {
    let (motion, k) = (from.pose.inverse() * seen.pose, Projective::unit_image(from.size) * from.k);
    let (map, side) = (k * motion.matrix3 * seen.k.inverse(), patch as f64);
    let sighting = |([x, y], token): ([f64; 2], usize)| {
        let step = |[across, down]: &[f64; 2]| (map * DVec3::new(x + side * across, y + side * down, 1.0)).as_vec3();
        let steps = std::array::from_fn(|ray| step(&offsets[ray % offsets.len()]));
        Sighting { token, centre: motion.translation.as_vec3(), origin: (k * motion.translation).as_vec3(), steps }
    };
    patch_centres(seen.grid(patch), side).zip(first..).map(sighting).collect()
}

impl RayRope {
    /// The layer that reads m and σ from tokens of this `width`.
    pub fn layer(width: usize, device: &Device) -> Linear {
        let mut layer = Linear::new(width, 2, device);
        layer.bias = Some(Param::from_tensor(Tensor::from_floats(FIRST_SPAN, device)));
        layer
    }

    /// The geometry for heads of `size` channels. Each side has a list of views for each example.
    ///
    /// A head has a patch's corners if their 12 coordinates divide its pairs of channels, and otherwise its centre's 6.
    pub fn new([queries, keys]: [&[&[Viewpoint]]; 2], patch: usize, size: usize) -> Result<Self> {
        let offsets = if size.is_multiple_of(24) { &CORNERS[..] } else { &CENTRE };
        let (mut own, mut others, mut counts, mut first_key) = (Vec::new(), Vec::new(), [vec![], vec![]], 0);
        for (queries, keys) in queries.iter().zip(keys) {
            let key_count: usize = keys.iter().map(|view| view.tokens(patch)).sum();
            for from in *queries {
                own.extend(sightings(from, from, own.len(), patch, offsets));
                let mut first = first_key;
                for seen in *keys {
                    others.extend(sightings(from, seen, first, patch, offsets));
                    first += seen.tokens(patch);
                }
                counts[0].push(from.tokens(patch));
                counts[1].push(key_count);
            }
            first_key += key_count;
        }
        let [queries, keys] = [own, others].map(|all| Sightings { all: all.into(), rays: offsets.len(), size });
        let [query_index, key_index] = counts.map(|counts| PointIndex::unplaced(&ends(counts)));
        Ok(Self { queries, keys, sequences: [query_index?, key_index?] })
    }

    /// Attention on `[L, H, D]`, with the m and σ of the queries and of the keys.
    pub(super) fn attend(
        &self,
        [q, k, v]: [Tensor<3>; 3],
        [query_spans, key_spans]: [Tensor<2>; 2],
    ) -> Result<Tensor<3>> {
        let (of_queries, of_keys) = (self.queries.means(query_spans)?, self.keys.means(key_spans)?);
        let key = |x| multiplied(x, &self.keys.all, of_keys.clone(), CONJUGATE);
        let qkv = [multiplied(q, &self.queries.all, of_queries.clone(), CONJUGATE)?, key(k)?, key(v)?];
        let [queries, keys] = &self.sequences;
        multiplied(
            Rotary::new(Rope::default()).attention(qkv, (queries, keys))?,
            &self.queries.all,
            of_queries,
            -CONJUGATE,
        )
    }
}

/// The factor on a mean's imaginary part that conjugates it.
const CONJUGATE: f32 = -1.0;

/// A head's pairs of channels, or a row of means, as complex numbers.
fn pairs(row: &[f32]) -> impl Iterator<Item = (&f32, &f32)> {
    let (real, imaginary) = row.split_at(row.len() / 2);
    real.iter().zip(imaginary)
}

/// Adds to `sums` the complex products of two rows, whose imaginary parts are first multiplied by the two `signs`.
fn add_products(sums: &mut [f32], first: &[f32], second: &[f32], signs: [f32; 2]) {
    let (real, imaginary) = sums.split_at_mut(sums.len() / 2);
    for ((real, imaginary), ((a, b), (c, d))) in real.iter_mut().zip(imaginary).zip(pairs(first).zip(pairs(second))) {
        let (b, d) = (signs[0] * b, signs[1] * d);
        *real += a * c - b * d;
        *imaginary += a * d + b * c;
    }
}

/// For each sighting its token's heads times its `means`, whose imaginary parts take this `sign`.
fn multiplied(x: Tensor<3>, sightings: &Arc<[Sighting]>, means: Tensor<2>, sign: f32) -> Result<Tensor<3>> {
    let [_, heads, size] = x.dims();
    let width = heads * size;
    Ok(apply(vec![input("x", x), input("means", means)], |inputs, _| {
        let (x, means, mut out) = (inputs[0].all(), inputs[1].all(), vec![0.0; sightings.len() * width]);
        let rows = out.par_chunks_mut(width).zip(means.par_chunks(size)).zip(&sightings[..]);
        rows.with_min_len(256).for_each(|((out, means), sighting)| {
            for (out, head) in out.chunks_exact_mut(size).zip(x[sighting.token * width..].chunks_exact(size)) {
                add_products(out, head, means, [1.0, sign]);
            }
        });
        let kept = sightings.clone();
        let pullback = move |inputs: &[Values], grad_out: &Values, _: &[bool]| {
            let (x, means) = (inputs[0].all(), inputs[1].all());
            let (mut by_x, mut by_means) = (vec![0.0; x.len()], vec![0.0; means.len()]);
            let rows = by_means.chunks_exact_mut(size).zip(means.chunks_exact(size)).zip(&kept[..]);
            for (((by_means, means), sighting), slopes) in rows.zip(grad_out.all().chunks_exact(width)) {
                for (slopes, first) in slopes.chunks_exact(size).zip((sighting.token * width..).step_by(size)) {
                    add_products(&mut by_x[first..][..size], slopes, means, [1.0, -sign]);
                    add_products(by_means, slopes, &x[first..][..size], [sign, -sign]);
                }
            }
            vec![Some(Values::new(by_x, inputs[0].shape())), Some(Values::new(by_means, inputs[1].shape()))]
        };
        Ok((Values::new(out, &[sightings.len(), heads, size]), Box::new(pullback)))
    })?)
}
