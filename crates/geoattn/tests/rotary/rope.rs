//! n-axis RoPE, alone and in attention.

use std::f64::consts::TAU;

use geoattn::{InstructionSet, Places, PointIndex, Rope, RopeAttention, Wanted, reference};
use ndarray::prelude::*;

use crate::common::*;
use crate::rigs::{assert_close, assert_slope, softmax_row, turned};

fn learned(frequencies: &Array3<f64>) -> Rope {
    Rope::learned(frequencies.view()).unwrap()
}

#[test]
fn the_references_are_the_definitions() {
    let (positions, qkv) = (uniform((9, 3), 20.0, 1), qkv([9, 9], 1, [20, 4]));
    let index = PointIndex::new(positions.view()).unwrap();
    type Frequency = fn(f64, f64) -> f64;
    let cases: [(Rope, Frequency); 2] = [
        (Rope::base(50.0).unwrap(), |j, count| 50f64.powf(-j / count)),
        (Rope::wavelengths(0.5, 8.0).unwrap(), |j, _| TAU / [0.5, 2.0, 8.0][j as usize]),
    ];
    for (rope, frequency) in cases {
        let turn =
            |which: usize, at: usize| turned(qkv[which].slice(s![at, 0, ..]), &positions.row(at).to_vec(), frequency);
        let keys: Vec<_> = (0..9).map(|at| [turn(1, at), qkv[2].slice(s![at, 0, ..]).to_owned()]).collect();
        let alone = reference::rope(qkv[0].view(), &index, &rope).unwrap();
        let out = reference::rope_attention(views(&qkv), &index, &RopeAttention::new(&rope)).unwrap();
        for at in 0..9 {
            assert_close(&alone.slice(s![at, 0, ..]).to_owned(), &turn(0, at), 1e-13, "alone");
            let expected = softmax_row(&turn(0, at), &keys, 20f64.powf(-0.5));
            assert_close(&out.slice(s![at, 0, ..]).to_owned(), &expected, 1e-12, "attention");
        }
    }
    let frequencies = normal((1, 10, 3), 2);
    let alone = reference::rope(qkv[0].view(), &index, &learned(&frequencies)).unwrap();
    let angles = frequencies.index_axis(Axis(0), 0).dot(&positions.row(4));
    let expected = turned(qkv[0].slice(s![4, 0, ..]), &[1.0], |j, _| angles[j as usize]);
    assert_close(&alone.slice(s![4, 0, ..]).to_owned(), &expected, 1e-13, "learned");
}

#[test]
fn gradients_match_finite_differences() {
    let wanted = Wanted::QKV | Wanted::POSITIONS | Wanted::FREQUENCIES;
    let inputs = [uniform((7, 2, 2), 3.0, 1), uniform((11, 1, 2), 3.0, 2), normal((2, 3, 2), 3)];
    let (qkv, grad_out) = (qkv([7, 11], 2, [7, 7]), normal((7, 2, 7), 4));
    let geometry = |which: usize, step: &Array3<f64>| {
        let mut moved = inputs.clone();
        moved[which] += step;
        let index = |at: usize, ends| PointIndex::packed(moved[at].view(), ends).unwrap();
        (index(0, &[3, 7]), index(1, &[5, 11]), learned(&moved[2]))
    };
    let (queries, keys, rope) = geometry(2, &Array3::zeros((2, 3, 2)));
    let with_three_axes = |gradient: Option<ArrayD<f64>>| gradient.unwrap().into_dimensionality().unwrap();
    for rotate_values in [false, true] {
        let attention = RopeAttention::new(&rope).rotate_values(rotate_values);
        let by =
            reference::rope_attention_backward(views(&qkv), (&queries, &keys), &attention, grad_out.view(), wanted)
                .unwrap();
        for (which, gradient) in
            [with_three_axes(by.positions), with_three_axes(by.key_positions), by.frequencies.unwrap()]
                .iter()
                .enumerate()
        {
            let loss = |step: &Array3<f64>| {
                let (queries, keys, rope) = geometry(which, step);
                let attention = RopeAttention::new(&rope).rotate_values(rotate_values);
                (reference::rope_attention(views(&qkv), (&queries, &keys), &attention).unwrap() * &grad_out).sum()
            };
            assert_slope(gradient, loss, "attention");
        }
    }
    let by = reference::rope_backward(qkv[0].view(), &queries, &rope, grad_out.view(), wanted).unwrap();
    let loss =
        |x: &Array3<f64>, (index, _, rope)| (reference::rope(x.view(), &index, &rope).unwrap() * &grad_out).sum();
    assert_slope(&with_three_axes(by.positions), |step| loss(&qkv[0], geometry(0, step)), "positions");
    assert_slope(&by.frequencies.unwrap(), |step| loss(&qkv[0], geometry(2, step)), "frequencies");
    assert_slope(&by.v.unwrap(), |step| loss(&(&qkv[0] + step), (queries.clone(), keys.clone(), rope.clone())), "x");
}

/// The embeddings under test, each with the gradients that it has.
fn ropes(heads: usize, size: usize, axes: usize) -> [(Rope, Wanted); 4] {
    let of = |heads: usize| (learned(&normal((heads, size / 2, axes), 5)), Wanted::POSITIONS | Wanted::FREQUENCIES);
    [
        (Rope::default(), Wanted::POSITIONS),
        (Rope::wavelengths(0.05, 30.0).unwrap(), Wanted::POSITIONS),
        of(heads),
        of(1),
    ]
}

#[test]
fn the_rotation_matches_the_reference_in_map_coordinates() {
    for (position_heads, axes, size) in [(1, 3, 23), (3, 6, 50), (1, 1, 2)] {
        let index =
            PointIndex::packed((uniform((1300, position_heads, axes), 50.0, 1) + 6e6).view(), &[1130, 1130, 1300])
                .unwrap();
        let [x, grad_out] = [2, 3].map(|seed| normal((1300, 3, size), seed));
        for (rope, geometry) in ropes(3, size, axes) {
            let got = rope.turn(single(&x).view(), &index).unwrap();
            assert_close(&double(&got), &reference::rope(x.view(), &index, &rope).unwrap(), 4e-7, "turned");
            let exact =
                reference::rope_backward(x.view(), &index, &rope, grad_out.view(), Wanted::V | geometry).unwrap();
            let got =
                rope.turn_backward(single(&x).view(), &index, single(&grad_out).view(), Wanted::V | geometry).unwrap();
            assert_gradients(&got, &exact, 1e-6, "turned");
        }
    }
}

#[track_caller]
fn check(attention: RopeAttention, places: Places, qkv: &[Array3<f64>; 3], geometry: Wanted) {
    let exact = reference::rope_attention(views(qkv), places, &attention).unwrap();
    let (inputs, grad_out, wanted) = (qkv.each_ref().map(single), normal(exact.dim(), 4), Wanted::QKV | geometry);
    let by = reference::rope_attention_backward(views(qkv), places, &attention, grad_out.view(), wanted).unwrap();
    for isa in InstructionSet::available() {
        let (attention, case) = (attention.instruction_set(isa), isa.to_string());
        let forward = attention.attention(views(&inputs), places).unwrap();
        assert_close(&double(&forward.out), &exact, 1e-6, &case);
        for wanted in [Wanted::Q | Wanted::V, Wanted::K | geometry] {
            let got = attention.attention_backward(views(&inputs), places, &forward, single(&grad_out).view(), wanted);
            assert_gradients(&got.unwrap(), &by, 3e-6, &case);
        }
    }
}

#[test]
fn attention_matches_the_reference_on_ragged_batches() {
    let queries = PointIndex::packed((uniform((400, 3, 3), 9.0, 1) + 6e6).view(), &[0, 301, 320, 320, 400]).unwrap();
    let keys = PointIndex::packed((uniform((250, 3), 9.0, 2) + 6e6).view(), &[0, 131, 131, 180, 250]).unwrap();
    let mask: Vec<_> = (0..250).map(|key| key % 7 > 1).collect();
    for (rope, geometry) in ropes(3, 19, 3) {
        let attention = RopeAttention::new(&rope);
        check(attention.key_mask(&mask), (&queries, &keys).into(), &qkv([400, 250], 3, [19, 70]), geometry);
        check(attention.rotate_values(true), (&keys).into(), &qkv([250; 2], 3, [19, 19]), geometry);
    }
}

#[test]
fn without_positions_it_is_plain_softmax() {
    let (index, rope) = (PointIndex::unplaced(&[70, 200]).unwrap(), Rope::default());
    for size in [1, 256] {
        let qkv = qkv([200; 2], 2, [size, 3]);
        check(RopeAttention::new(&rope), (&index).into(), &qkv, Wanted::NONE);
        let out = reference::rope_attention(views(&qkv), &index, &RopeAttention::new(&rope)).unwrap();
        let row = |x: &Array3<f64>, at: usize| x.slice(s![at, 1, ..]).to_owned();
        let keys: Vec<_> = (70..200).map(|at| [row(&qkv[1], at), row(&qkv[2], at)]).collect();
        assert_close(&row(&out, 99), &softmax_row(&row(&qkv[0], 99), &keys, (size as f64).powf(-0.5)), 1e-13, "plain");
    }
}
