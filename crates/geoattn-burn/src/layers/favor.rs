//! FAVOR's features, scaled as the operator would, but once for all keys, so that row sums can be compared.

use burn::tensor::{Tensor, TensorData};
use geoattn::{Features, Places, PointIndex, Result};

use super::heads::select;
use crate::bridge::value_error;

/// The channels that the operator takes in a head.
const MOST_FEATURES: usize = 256;

fn cloud_of_each_token(index: &PointIndex) -> impl Iterator<Item = usize> {
    (0..index.len()).map(|row| index.offsets().partition_point(|&end| end <= row))
}

/// φ(q) and φ(k).
pub(super) fn features(
    [q, k]: [Tensor<3>; 2],
    count: usize,
    seed: u64,
    places: Places,
    key_mask: Option<&[bool]>,
) -> Result<[Tensor<3>; 2]> {
    if count > MOST_FEATURES {
        let expected = format!("at most {MOST_FEATURES} beside extra tokens");
        return Err(value_error("features", format!("a count of {count}"), expected));
    }
    let ([_, key_heads, size], heads, device) = (k.dims(), q.dims()[1], k.device());
    let directions = Features::favor_directions(count, size, seed)?.t().iter().map(|&x| x as f32).collect();
    let directions = Tensor::<2>::from_data(TensorData::new(directions, [size, count]), &device);
    let project = |x: Tensor<3>| {
        let [length, heads, _] = x.dims();
        x.reshape([length * heads, size]).matmul(directions.clone()).reshape([length, heads, count])
    };
    let of_keys = project(k.clone()) - k.square().sum_dim(2) / (2.0 * (size as f32).sqrt());
    let keys = places.cross_keys().unwrap_or(places.queries());
    let of_cloud = |(&start, &end): (&usize, &usize)| {
        let kept: Vec<_> = (start..end).filter(|&key| key_mask.is_none_or(|mask| mask[key])).collect();
        match kept.is_empty() {
            true => Tensor::zeros([1, key_heads, count], &device),
            false => select(of_keys.clone(), 0, kept).max_dim(0),
        }
    };
    let peaks = Tensor::cat([0].iter().chain(keys.offsets()).zip(keys.offsets()).map(of_cloud).collect(), 0);
    let by_query_head = select(peaks.clone(), 1, (0..heads).map(|head| head * key_heads / heads));
    let of_queries = project(q) + select(by_query_head, 0, cloud_of_each_token(places.queries()));
    let of_keys = of_keys - select(peaks, 0, cloud_of_each_token(keys));
    // A masked key may lie above the peaks, and must not overflow.
    Ok([(of_queries.clone() - of_queries.max_dim(2)).exp(), of_keys.clamp_max(1.0).exp()])
}
