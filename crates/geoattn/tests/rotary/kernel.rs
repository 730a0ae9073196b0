//! The promises that do not depend on the encoding: layouts, stored types, threads, and hard numbers.

use geoattn::half::{bf16, f16};
use geoattn::{Anchors, Cameras, Element, PointIndex, Rope, RopeAttention, URope, Wanted, reference};
use ndarray::prelude::*;

use crate::common::*;
use crate::rigs::*;

/// Enough keys for the backward pass to pass groups of queries round several chunks.
#[test]
fn the_bits_do_not_depend_on_the_threads() {
    let (cameras, anchors) = (cameras(&rig(&[[40, 30], [35, 33], [30, 29]], 1)), Anchors::new([4.0]).unwrap());
    let (urope, wanted) = (URope::new(&anchors), Wanted::QKV | Wanted::CAMERAS);
    let (qkv, grad_out) = (qkv([tokens(&cameras); 2], 1, [8, 8]), normal((tokens(&cameras), 1, 8), 4));
    let inputs = qkv.each_ref().map(single);
    let [one, two, many] = [1, 2, 7].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let forward = urope.attention(views(&inputs), &cameras).unwrap();
            let by = urope.attention_backward(views(&inputs), &cameras, &forward, single(&grad_out).view(), wanted);
            (forward.out, by.unwrap())
        })
    });
    assert!(one == two && one == many);
    let exact = reference::urope_attention_backward(views(&qkv), &cameras, &urope, grad_out.view(), wanted).unwrap();
    assert_gradients(&one.1, &exact, 1e-5, "long");
}

#[test]
fn layouts_and_strides_give_the_same_bits() {
    let rigs = [2, 3].map(|seed| views_of(&rig(&[[9, 8], [3, 5]], seed)));
    let (cameras, anchors) = (Cameras::batch(rigs.clone()).unwrap(), Anchors::new([4.0]).unwrap());
    let (urope, fused) = (URope::new(&anchors), single(&normal((2, 88, 3, 3, 2 * 12), 1)));
    let stacked = [0, 1, 2].map(|which| fused.slice(s![.., .., which, .., ..;-2]).permuted_axes([0, 2, 1, 3]));
    let forward = urope.attention(stacked, &cameras).unwrap();
    let by = urope.attention_backward(stacked, &cameras, &forward, stacked[0], Wanted::QKV).unwrap();
    for (item, rig) in rigs.into_iter().enumerate() {
        let one_rig =
            |x: ArrayView4<f32>| x.slice(s![item, .., .., ..]).permuted_axes([1, 0, 2]).as_standard_layout().to_owned();
        let (packed, cameras) = (stacked.map(one_rig), Cameras::new(rig).unwrap());
        let alone = urope.attention(views(&packed), &cameras).unwrap();
        let by_alone =
            urope.attention_backward(views(&packed), &cameras, &alone, packed[0].view(), Wanted::QKV).unwrap();
        assert_eq!(alone.out, one_rig(forward.out.view()));
        assert_eq!(
            [by_alone.q, by_alone.k, by_alone.v],
            [&by.q, &by.k, &by.v].map(|x| x.as_ref().map(|x| one_rig(x.view())))
        );
    }
}

fn check_half<T: Element>(narrow: fn(f64) -> T, rounding: f64) {
    let (cameras, anchors) = (cameras(&rig(&[[9, 8], [3, 5]], 4)), Anchors::new([4.0]).unwrap());
    let (urope, inputs) = (URope::new(&anchors), qkv([88; 2], 2, [12, 12]).map(|x| x.mapv(narrow)));
    let (exact, forward) = (inputs.each_ref().map(double), urope.attention(views(&inputs), &cameras).unwrap());
    assert_close(
        &double(&forward.out),
        &reference::urope_attention(views(&exact), &cameras, &urope).unwrap(),
        rounding,
        "out",
    );
    let got = urope.attention_backward(views(&inputs), &cameras, &forward, inputs[0].view(), Wanted::QKV).unwrap();
    let by =
        reference::urope_attention_backward(views(&exact), &cameras, &urope, exact[0].view(), Wanted::QKV).unwrap();
    for ((name, got), (_, by)) in listed(&got).iter().zip(listed(&by)) {
        assert_close(got, &by, 1.5 * rounding, name);
    }
}

#[test]
fn half_precision_costs_only_its_rounding() {
    check_half(bf16::from_f64, 2e-3);
    check_half(f16::from_f64, 2.5e-4);
}

#[test]
fn huge_logits_pick_one_key_and_nan_shows() {
    let (index, rope) = (PointIndex::unplaced(&[150, 160]).unwrap(), Rope::default());
    let (attention, [q, k, v]) = (RopeAttention::new(&rope).scale(1e6), qkv([160; 2], 1, [6, 4]));
    let mut inputs = [&q, &k, &v].map(single);
    let forward = attention.attention(views(&inputs), &index).unwrap();
    let exact = reference::rope_attention([q.view(), k.view(), v.view()], &index, &attention).unwrap();
    assert_close(&double(&forward.out), &exact, 1e-7, "one-hot");
    let by = attention.attention_backward(views(&inputs), &index, &forward, inputs[2].view(), Wanted::V).unwrap();
    assert!((by.v.unwrap().sum() - inputs[2].sum()).abs() < 1e-4);

    inputs[1][(3, 0, 2)] = f32::NAN;
    inputs[0][(155, 0, 0)] = f32::NAN;
    let out = attention.attention(views(&inputs), &index).unwrap().out;
    assert!(out.indexed_iter().all(|((query, ..), x)| x.is_nan() == (query < 150 || query == 155)));
}

#[test]
fn nothing_in_gives_nothing_out() {
    let (anchors, rope) = (Anchors::new([1.0]).unwrap(), Rope::default());
    let (cameras, x) = (Cameras::new([]).unwrap(), Array3::<f32>::zeros((0, 2, 8)));
    let forward = URope::new(&anchors).attention([x.view(); 3], &cameras).unwrap();
    let by = URope::new(&anchors).attention_backward([x.view(); 3], &cameras, &forward, x.view(), Wanted::CAMERAS);
    assert_eq!(by.unwrap().cameras, Some(vec![]));

    let (index, x) = (PointIndex::new(Array2::zeros((5, 2)).view()).unwrap(), Array3::<f32>::zeros((5, 0, 8)));
    let (attention, wanted) = (RopeAttention::new(&rope), Wanted::QKV | Wanted::POSITIONS);
    let forward = attention.attention([x.view(); 3], &index).unwrap();
    let by = attention.attention_backward([x.view(); 3], &index, &forward, x.view(), wanted).unwrap();
    assert_eq!((by.q, by.positions), (Some(x.clone()), Some(ArrayD::zeros(vec![5, 2]))));
    assert_eq!(rope.turn(x.view(), &index).unwrap(), x);
}
