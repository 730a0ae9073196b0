//! Queries, keys and values made from the points' own attributes, for when no network has supplied any.

use geoattn::statistics::quantiles;
use geoattn_data::Cloud;
use ndarray::{Array2, Array3, ArrayView1, Axis, aview1};
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;

/// What a sensor sees of a surface. Labels, times and scan lines are left out.
const ATTRIBUTES: [&str; 4] = ["color", "normal", "intensity", "nir"];

/// Points count as alike within 1 / this many deviations. Less gives flat maps, and more shows the sensor's noise.
const SHARPNESS: f32 = 1.3;

/// `[q, k, v]`, each `[L, heads, size]`, and the names of what they were made from.
///
/// All are random Fourier features √2 cos(w·x + b) of the standardised attributes x, and q = k. So q·k / `size` is about
/// a Gaussian of the difference in attributes: points attend to their like, and no outlier can take over a softmax. Only the
/// `sound` rows decide the standardisation.
pub fn from_attributes(
    cloud: &Cloud,
    heights: &[f64],
    sound: &[usize],
    [heads, size]: [usize; 2],
    seed: u64,
) -> ([Array3<f32>; 3], Vec<&'static str>) {
    let present = ATTRIBUTES.into_iter().filter_map(|name| Some((name, cloud.attributes.get(name)?.view())));
    let (mut columns, mut names) = (vec![], vec![]);
    for (name, values) in present.chain([("height", aview1(heights).insert_axis(Axis(1)))]) {
        let varying: Vec<_> = values.columns().into_iter().filter_map(|column| standardised(column, sound)).collect();
        names.extend((!varying.is_empty()).then_some(name));
        columns.extend(varying);
    }
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    let mut project = || {
        let deviation = SHARPNESS / (columns.len() as f32).sqrt();
        // A head at a time, so that adding heads leaves the earlier ones' attention as it was.
        let (mut weights, mut phases) = (Array2::<f32>::zeros((heads * size, columns.len())), vec![]);
        for mut head in weights.axis_chunks_iter_mut(Axis(0), size) {
            head.map_inplace(|weight| *weight = deviation * random.sample::<f32, _>(StandardNormal));
            phases.extend((0..size).map(|_| random.random_range(0.0..std::f32::consts::TAU)));
        }
        let mut features = Array3::zeros((heights.len(), heads, size));
        let rows = features.as_slice_mut().expect("a new array is contiguous").par_chunks_mut(heads * size);
        rows.enumerate().for_each(|(point, row)| {
            for ((feature, weights), phase) in row.iter_mut().zip(weights.outer_iter()).zip(&phases) {
                let angle: f32 = weights.iter().zip(&columns).map(|(weight, column)| weight * column[point]).sum();
                *feature = std::f32::consts::SQRT_2 * (angle + phase).cos();
            }
        });
        features
    };
    let (keys, values) = (project(), project());
    ([keys.clone(), keys, values], names)
}

/// A column with mean 0 and deviation 1 in these `rows`, after clipping the outer hundredths. A value that is not
/// finite becomes the median. None if the column hardly varies.
fn standardised(column: ArrayView1<f64>, rows: &[usize]) -> Option<Vec<f32>> {
    let [low, median, high] = quantiles(rows.iter().map(|&row| column[row]), [0.01, 0.5, 0.99]);
    let clipped =
        column.mapv(|value| if value.is_finite() { (value.clamp(low, high) - median) / (high - low) } else { 0.0 });
    let measured = clipped.select(Axis(0), rows);
    let (mean, deviation) = (measured.mean()?, measured.std(0.0));
    deviation.is_normal().then(|| clipped.iter().map(|value| ((value - mean) / deviation) as f32).collect())
}
