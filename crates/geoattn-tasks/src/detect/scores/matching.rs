//! What the detection and the tracking scores share.

use geoattn_data::Object;

use crate::detect::objects::place;

/// The labels and the predictions of a keyframe that count.
pub(super) struct Compared {
    /// The keyframe's time, in microseconds.
    pub time: i64,
    pub labels: Vec<Object>,
    pub found: Vec<Object>,
}

/// The distance on the ground between the centres of two boxes.
pub(super) fn gap(a: &Object, b: &Object) -> f64 {
    place(a).distance(place(b))
}

/// The value at `x`, along straight lines through points whose `xs` never fall. It is the first of `ys` before them, and `beyond` after.
pub(super) fn interpolated(x: f64, xs: &[f64], ys: &[f64], beyond: f64) -> f64 {
    match xs.partition_point(|&known| known <= x) {
        0 => ys[0],
        after if xs[after - 1] == x => ys[after - 1],
        after if after == xs.len() => beyond,
        after => (ys[after] - ys[after - 1]) / (xs[after] - xs[after - 1]) * (x - xs[after - 1]) + ys[after - 1],
    }
}
