//! One head of one cloud: its points and features in sorted order, padded to whole tiles by repeating the last.

use std::f64::consts::LOG2_E;

use glam::DVec3;
use ndarray::Ix2;
use rayon::prelude::*;

use super::Clouds;
use super::bias::{Bias, Site};
use super::call::Call;
use super::search::Strength;
use crate::error::{Error, Result};
use crate::index::Order;
use crate::matrix::{COPY_ROWS, Matrix, copy_in};
use crate::sides::HeadId;
use crate::simd::*;
use crate::statistics::median;
use crate::stored::Input;
use crate::tree::{Frame, Tree};

/// The sources in one round of products. Their rows and weights together stay in the first-level cache.
pub(super) const BATCH: usize = 96;

/// The keys whose median is taken as the centre of all.
const SAMPLE: usize = 31;

/// The queries, or the keys that take part.
pub(super) struct Points {
    /// Its rows are the points' numbers in their cloud.
    pub tree: Tree,
    pub sites: Vec<Site>,
    /// The rows of the tree, padded.
    pub tokens: Vec<u32>,
}

pub(super) struct Head<'a> {
    pub call: &'a Call<'a>,
    pub bias: Bias<'a>,
    pub order: &'a Order,
    pub queries: Points,
    /// `None` where the keys are the queries.
    keys: Option<Points>,
    /// The number of keys in the cloud, with those that take no part.
    pub key_count: usize,
    /// q, times the factor that makes its products base-2 logits.
    pub q: Matrix,
    /// k less its centre, which moves all logits of a row alike, and makes their bound closer.
    pub k: Matrix,
    pub key_centre: Vec<f32>,
    /// v less its centre, whose rounding would drown the gradients.
    pub v: Matrix,
    /// The centre of v. It is NaN in each channel that a key or a value spoils.
    pub centre: Vec<f32>,
    /// The mean norm of the rows of `v`.
    pub value_size: f32,
    pub query_norms: Vec<f32>,
    /// A key's offset lets a large value count from further away.
    pub key_strengths: Vec<Strength>,
    /// Whether a key is not finite. It then spoils every output and gradient, and nothing needs to be summed.
    pub is_spoilt: bool,
}

impl<'a> Head<'a> {
    pub fn new(call: &'a Call, qkv: &[Clouds; 3], id: HeadId) -> Result<Self> {
        let (isa, bias, is_kept) = (call.op.isa, Bias::new(call.op.isa, call.op.mask, id.head), call.is_kept(id.cloud));
        let orders = call.places.map(|index| index.order(id.cloud, id.head));
        let kept = orders.keys.points.iter().zip(&orders.keys.positions).filter(|&(&key, _)| is_kept(key as usize));
        let (tokens, positions): (Vec<u32>, Vec<DVec3>) = kept.unzip();
        // The middle key is hardly ever a stray.
        let frame = Frame {
            origin: positions[tokens.len() / 2],
            scales: bias.scales.unwrap_or(DVec3::INFINITY),
            cloud: id.cloud,
        };
        let points = |argument: &'static str, index: &crate::PointIndex, tokens: &[u32], positions: &[DVec3]| {
            let tree =
                Tree::new(frame.points(argument, index.cloud(id.cloud, id.head), tokens, positions)?, tokens.to_vec());
            let sites: Vec<_> = in_whole_tiles(positions).map(|position| bias.site(position)).collect();
            match sites[0].at.is_finite() {
                true => Ok(Points { tree, sites, tokens: in_whole_tiles(tokens).collect() }),
                false => {
                    Err(Error::value(argument, positions[0], "coordinates within 1e308 mask scales of the origin"))
                }
            }
        };
        let are_same = std::ptr::eq(call.places.queries, call.places.keys) && tokens.len() == orders.keys.points.len();
        let argument = if call.places.cross { "key_positions" } else { "positions" };
        let keys = (!are_same).then(|| points(argument, call.places.keys, &tokens, &positions)).transpose()?;
        let queries = points("positions", call.places.queries, &orders.queries.points, &orders.queries.positions)?;

        let (heads, key_tokens) = (call.heads_of(id.head), &keys.as_ref().unwrap_or(&queries).tokens);
        let [q, k, v] = [0, 1, 2].map(|at| qkv[at][id.cloud].head(heads[at]));
        let (key_centre, mut centre) = (centre_of(k, &tokens), centre_of(v, &tokens));
        let q = stage(isa, q, &queries.tokens, &[], (call.scale * LOG2_E) as f32);
        let (k, mut v) = (stage(isa, k, key_tokens, &key_centre, 1.0), stage(isa, v, key_tokens, &centre, 1.0));
        let (key_norms, mut value_norms) = (norms(isa, &k), norms(isa, &v));
        if value_norms.iter().any(|norm| !norm.is_finite()) {
            // The channels of the values do not interact, so the others keep their sums.
            for (at, value) in v.values.iter_mut().enumerate().filter(|(_, value)| !value.is_finite()) {
                (*value, centre[at % v.stride]) = (0.0, f32::NAN);
            }
            value_norms = norms(isa, &v);
        }
        let is_spoilt = key_norms.iter().any(|norm| !norm.is_finite());
        if is_spoilt {
            centre.fill(f32::NAN);
        }
        let value_size =
            (value_norms.iter().map(|&norm| f64::from(norm)).sum::<f64>() / value_norms.len() as f64) as f32;
        let strength = |(norm, value): (f32, f32)| match is_spoilt {
            true => Strength::NONE,
            false => Strength { norm, offset: if value > value_size { (value / value_size).log2() } else { 0.0 } },
        };
        let key_strengths = key_norms.into_iter().zip(value_norms).map(strength).collect();
        let (order, key_count, query_norms) = (orders.queries, orders.keys.points.len(), norms(isa, &q));
        Ok(Self {
            call,
            bias,
            order,
            queries,
            keys,
            key_count,
            q,
            k,
            key_centre,
            v,
            centre,
            value_size,
            query_norms,
            key_strengths,
            is_spoilt,
        })
    }

    pub fn keys(&self) -> &Points {
        self.keys.as_ref().unwrap_or(&self.queries)
    }

    /// Whether each query has a key in its own place.
    pub fn are_keys_queries(&self) -> bool {
        self.keys.is_none()
    }
}

fn in_whole_tiles<T: Copy>(items: &[T]) -> impl Iterator<Item = T> {
    (0..padded(items.len())).map(|at| items[at.min(items.len() - 1)])
}

/// The median of each channel over a sample of the `tokens`, padded to whole vectors.
fn centre_of(x: Input<Ix2>, tokens: &[u32]) -> Vec<f32> {
    let (sample, stride) = (tokens.iter().step_by(tokens.len().div_ceil(SAMPLE)), padded(x.width()));
    let mut rows = vec![0.0; sample.len() * stride];
    x.read_rows(sample.map(|&token| token as usize), &mut rows, stride);
    let of_channel = |channel: usize| median(rows[channel..].iter().step_by(stride).map(|&value| value.into()));
    (0..stride).map(|channel| of_channel(channel).unwrap_or(0.0) as f32).collect()
}

/// The rows of `tokens` as (x − `centre`) · `factor`, padded to whole vectors. An empty centre counts as zero.
pub(super) fn stage(isa: InstructionSet, x: Input<Ix2>, tokens: &[u32], centre: &[f32], factor: f32) -> Matrix {
    let stride = padded(x.width());
    copy_in(&[x], tokens, x.width(), stride, |tokens, to| {
        x.read_rows(tokens.iter().map(|&token| token as usize), to, stride);
        dispatch!(isa, simd => for row in to.chunks_exact_mut(stride) {
            for (at, values) in (0..).step_by(LANES).zip(row.chunks_exact_mut(LANES)) {
                store((load(simd, values) - load_padded(simd, centre.get(at..).unwrap_or_default())) * factor, values);
            }
        });
    })
}

/// Each row's L2 norm.
fn norms(isa: InstructionSet, matrix: &Matrix) -> Vec<f32> {
    let mut norms = vec![0.0; matrix.values.len() / matrix.stride];
    norms.par_chunks_mut(COPY_ROWS).zip(matrix.values.par_chunks(COPY_ROWS * matrix.stride)).for_each(
        |(norms, rows)| {
            dispatch!(isa, simd => for (norm, row) in norms.iter_mut().zip(rows.chunks_exact(matrix.stride)) {
                *norm = match dot(simd, row, row) {
                    square if square.is_normal() => square.sqrt(),
                    _ => row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt() as f32,
                };
            });
        },
    );
    norms
}

/// Sixteen rows of a [`Matrix`], with one vector for each channel.
pub(super) struct Channels {
    isa: InstructionSet,
    pub values: Buffer,
    width: usize,
}

impl Channels {
    pub fn new(isa: InstructionSet, width: usize) -> Self {
        Self { isa, values: Buffer::new(padded(width) * LANES), width }
    }

    pub fn load(&mut self, matrix: &Matrix, tile: usize) {
        let rows = (&matrix.values[tile * LANES * matrix.stride..], matrix.stride);
        dispatch!(self.isa, simd => transpose(simd, [LANES, padded(self.width)], rows, (&mut self.values, LANES)));
    }

    /// Moves the vectors to sixteen `rows`, and leaves zeros.
    pub fn unload(&mut self, rows: &mut [f32]) {
        let stride = rows.len() / LANES;
        dispatch!(self.isa, simd => transpose(simd, [padded(self.width), LANES], (&self.values, LANES), (rows, stride)));
        self.values.fill(0.0);
    }

    /// For each of the `sources`' rows at `places`, its dot products with these rows.
    pub fn dots(&self, sources: &Matrix, places: &[u32], dots: &mut [f32], update: impl Update) {
        sources.rows().dots(self.isa, places, &self.values, dots, update);
    }

    /// Takes the sum of the `sources`' rows at `places`, under each lane's weights.
    pub fn sum(&mut self, sources: &Matrix, places: &[u32], weights: &[f32], update: impl Update) {
        sources.rows().sum(self.isa, places, weights, &mut self.values, update);
    }

    pub fn vectors(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks_exact(LANES).take(self.width)
    }
}
