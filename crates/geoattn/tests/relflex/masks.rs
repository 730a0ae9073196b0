//! The masks, the features and the reference itself, against values worked out from their definitions.

use std::f64::consts::{PI, TAU};

use geoattn::{Features, Mask, PointIndex, RelFlex, Spectral, reference};
use ndarray::prelude::*;

use crate::support::*;

#[track_caller]
fn assert_near(got: f64, expected: f64, within: f64) {
    assert!((got - expected).abs() <= within, "{got} is not {expected}");
}

#[test]
fn formulas_take_their_scale_by_head_and_axis() {
    let scales = array![[1.0, 1.0], [2.0, 0.5]];
    let at = |mask: geoattn::Result<Mask>| mask.unwrap().value(1, &[6.0, -2.0]).unwrap();
    assert_near(at(Mask::gaussian(scales.clone())), (-12.5f64).exp(), 1e-20);
    assert_near(at(Mask::laplace(scales.clone())), (-5.0f64).exp(), 1e-17);
    assert_near(at(Mask::poisson(scales)), 1.0 / 676.0, 1e-17);
}

#[test]
fn a_table_is_a_cubic_b_spline_that_ends_at_zero() {
    let radial = Mask::radial(array![3.0, 0.0, 6.0, 0.0, 0.0, 9.0].view(), 10.0).unwrap();
    for (distance, value) in
        [(0.0, 3.0), (2.0, 1.5), (4.0, 4.0), (5.0, 2.875), (6.0, 1.0), (9.0, 0.0), (10.0, 0.0), (11.0, 0.0)]
    {
        assert_near(radial.value(0, &[0.0, distance]).unwrap(), value, 1e-12);
    }
    let custom = Mask::custom(array![5.0, 0.0, 0.0, 6.0, 5.0].view(), 2.0).unwrap();
    for (offset, value) in [(-2.0, 0.0), (-1.0, 0.0), (0.0, 1.0), (1.0, 4.0), (2.0, 0.0)] {
        assert_near(custom.value(0, &[offset]).unwrap(), value, 1e-12);
    }
}

#[test]
fn fitted_tables_follow_their_functions() {
    let shifted = |x: &[f64]| (-((x[0] - 0.5).powi(2) + x[1] * x[1] / 4.0) / 2.0).exp();
    let custom = Mask::custom_from_function(shifted, &[6.0, 11.0]).unwrap();
    let radial = Mask::radial_from_function(|r| (-r).exp(), 14.0).unwrap();
    for x in normal((300, 2), 1).outer_iter().map(|x| x.to_vec()).chain([vec![0.0; 2]]) {
        assert_near(custom.value(0, &x).unwrap(), shifted(&x), 4e-4);
        assert_near(radial.value(0, &x).unwrap(), (-x[0].hypot(x[1])).exp(), 2e-4);
    }
}

#[test]
fn quadrature_of_a_transform_gives_back_its_mask() {
    // A unit Gaussian centred on 0.7, by the trapezoid rule.
    let samples = Array::linspace(-1.5, 1.5, 61).into_shape_with_order((1, 61, 1)).unwrap();
    let (steps, size) =
        (Array2::from_elem((1, 61), 0.05), |xi: &[f64]| TAU.sqrt() * (-2.0 * (PI * xi[0]).powi(2)).exp());
    let shifted = |xi: &[f64]| (size(xi) * (TAU * xi[0] * 0.7).cos(), -size(xi) * (TAU * xi[0] * 0.7).sin());
    let even = Mask::from(Spectral::from_transform(size, samples.view(), steps.view()).unwrap());
    let shifted = Mask::from(Spectral::from_complex_transform(shifted, samples.view(), steps.view()).unwrap());
    for x in [-2.0, 0.0, 0.7, 3.0] {
        assert_near(even.value(0, &[x]).unwrap(), (-x * x / 2.0).exp(), 1e-12);
        assert_near(shifted.value(0, &[x]).unwrap(), (-(x - 0.7f64).powi(2) / 2.0).exp(), 1e-12);
    }
}

#[test]
fn the_papers_setting_has_eight_normal_frequencies_that_never_change() {
    let mask = Spectral::paper(500, 3, 0.5, 0).unwrap();
    let (frequencies, weights, phases) = mask.parameters();
    assert_eq!((frequencies.dim(), phases.abs().sum()), ((500, 8, 3), 0.0));
    assert_near(frequencies.mean().unwrap(), 0.0, 0.03);
    assert_near(frequencies.std(0.0), 1.0, 0.02);
    assert_near(weights[(3, 5)], (-0.5 * norm(&frequencies.slice(s![3, 5, ..]).to_owned())).exp() / 8.0, 1e-15);
    // Box-Muller on SplitMix64's first two outputs from a seed of 0.
    let [first, second] = [0xe220_a839_7b1d_cdaf_u64, 0x6e78_9e6a_a1b9_65f4].map(|bits| bits as f64 / 2f64.powi(64));
    assert_near(frequencies[(0, 0, 0)], (-2.0 * first.ln()).sqrt() * (TAU * second).cos(), 1e-12);
}

#[test]
fn the_reference_follows_the_formula() {
    let index = PointIndex::new(array![[0.0], [1.0]].view()).unwrap();
    let qkv = [array![[[1.0, -1.0]], [[0.0, 2.0]]], array![[[2.0, 1.0]], [[4.0, -3.0]]], array![[[10.0]], [[-20.0]]]];
    let first_row =
        |mask: Mask| reference::relflex_attention(views(&qkv), &index, &mask, Features::Relu).unwrap()[(0, 0, 0)];
    // The first query's scores are 2 and 4, and the second key's offset is −1.
    assert_near(first_row(Mask::uniform()), -60.0 / 6.000001, 1e-12);
    assert_near(first_row(Mask::poisson(1.0).unwrap()), 0.0, 1e-12);
    let wave = Spectral::new(array![[[0.25]]].view(), array![[2.0]].view())
        .unwrap()
        .phases(array![[PI / 2.0]].view())
        .unwrap();
    assert_near(first_row(wave.clone().into()), -20.0, 1e-12);
    assert_near(first_row(wave.floor(1.0).unwrap().into()), -160.0 * 8.0 / 12.000001f64.powi(2), 1e-12);
}

#[test]
fn favor_features_approach_softmax() {
    let [q, k, v] = qkv([60; 2], 1, [8, 4]);
    let (q, k) = (q * 0.4, k * 0.4);
    let [q2, k2, v2] = [&q, &k, &v].map(|x| x.index_axis(Axis(1), 0));
    let weights = (q2.dot(&k2.t()) / 8f64.sqrt()).exp();
    let softmax = weights.dot(&v2) / weights.sum_axis(Axis(1)).insert_axis(Axis(1));
    let (mask, index) = (Mask::uniform(), PointIndex::unplaced(&[60]).unwrap());
    let error = |count: usize| {
        let relflex = RelFlex::new(&mask).features(Features::Favor { count, seed: 1 });
        let out = relflex.attention(views(&[&q, &k, &v].map(single)), &index).unwrap().out;
        relative(&double(&out).remove_axis(Axis(1)), &softmax)
    };
    assert!(error(4096) < 0.03 && error(4096) < error(16) / 4.0, "{} and {}", error(16), error(4096));
}

#[test]
fn a_fitted_table_follows_its_function_or_is_refused() {
    let bell = |width: f64| move |r: f64| (-(r / width).powi(2) / 2.0).exp();
    let length = |delta: &[f64]| delta.iter().map(|x| x * x).sum::<f64>().sqrt();
    let custom = |width: f64, axes: usize| Mask::custom_from_function(|x| bell(width)(length(x)), &vec![4.0; axes]);
    let radial = |width: f64| Mask::radial_from_function(bell(width), 4.0);
    for (mask, width, axes, entries) in [
        (radial(0.8), 0.8, 3, 257),
        (radial(0.01), 0.01, 3, 4097),
        (custom(0.8, 3), 0.8, 3, 49),
        // 193 entries an axis leave this one 5.4e-4 off, just over the fit's aim.
        (custom(0.1, 2), 0.1, 2, 385),
    ] {
        let (mask, offsets) = (mask.unwrap(), normal((500, axes), 1) * width);
        let at = |f: &dyn Fn(&[f64]) -> f64| offsets.map_axis(Axis(1), |delta| f(&delta.to_vec()));
        let error = relative(&at(&|delta| mask.value(0, delta).unwrap()), &at(&|delta| bell(width)(length(delta))));
        assert!(error < 1e-3, "{width}: {error:e}");
        assert_eq!(mask.table().unwrap().shape()[0], entries);
    }
    refused(custom(0.1, 3), "off the finest table, of 97 entries an axis");
    refused(radial(1e-4), "off the finest table, of 16385 entries an axis");
    refused(Mask::custom_from_function(|_| 1.0, &[1.0; 3]), "so high at `reach`");
}
