//! Keys at their own depths.

use geoattn::{Anchors, Cameras, URope, Wanted, lift, lift_to_depths, lift_to_depths_backward, reference};
use ndarray::prelude::*;

use crate::common::*;
use crate::rigs::*;
use crate::urope::{by_definition, check_gradients};

/// Depths from 1 to 6, with holes of both kinds.
fn with_holes(keys: usize, heads: usize) -> Array2<f64> {
    let mut depths = uniform((keys, heads), 5.0, 7) + 1.0;
    depths.slice_mut(s![1..;5, 0]).fill(0.0);
    depths.slice_mut(s![2..;7, -1]).fill(f64::NAN);
    depths
}

#[test]
fn depths_follow_the_definition_and_its_slopes() {
    let rig = mixed_rig(&[[3, 2], [3, 3], [4, 2]], 1);
    let (cameras, anchors) = (cameras(&rig), Anchors::new([1.5, 7.0]).unwrap().plain_heads(1));
    let length = tokens(&cameras);
    let (qkv, grad_out, by_points) =
        (qkv([length; 2], 5, [8, 8]), normal((length, 5, 8), 4), normal((length, 5, 3), 5));
    let out = |depths: &Array2<f64>| {
        reference::urope_attention(views(&qkv), &cameras, &URope::new(&anchors).depths(depths.view())).unwrap()
    };
    for depths in [with_holes(length, 1), with_holes(length, 5)] {
        let by_head = [Some(1.5), Some(1.5), Some(7.0), Some(7.0), None];
        assert_close(&out(&depths), &by_definition(&qkv, &rig, &by_head, Some(&depths), 100.0), 1e-12, "definition");

        let is_known = depths.mapv(|depth| f64::from(depth > 0.0));
        let urope = URope::new(&anchors).depths(depths.view());
        let by = reference::urope_attention_backward(views(&qkv), &cameras, &urope, grad_out.view(), Wanted::DEPTHS);
        let loss = |step: &Array2<f64>| (out(&(&depths + step * &is_known)) * &grad_out).sum();
        assert_slope(&by.unwrap().depths.unwrap(), loss, "attention");

        let by = lift_to_depths_backward(&cameras, &anchors, Some(depths.view()), by_points.view()).unwrap();
        let lifted = |depths: Array2<f64>| lift_to_depths(&cameras, &anchors, 5, Some(depths.view())).unwrap();
        assert_slope(&by.depths.unwrap(), |step| (lifted(&depths + step * &is_known) * &by_points).sum(), "lift");
    }
}

#[test]
fn the_cameras_gradient_uses_the_depths() {
    let (rig, anchors) = (rig(&[[3, 2], [2, 3]], 2), Anchors::new([2.0]).unwrap());
    let (depths, qkv, grad_out) = (with_holes(13, 2), qkv([13; 2], 2, [8, 8]), normal((13, 2, 8), 4));
    let urope = URope::new(&anchors).depths(depths.view());
    let by = reference::urope_attention_backward(views(&qkv), &cameras(&rig), &urope, grad_out.view(), Wanted::CAMERAS);
    let loss = |step: &Array2<f64>| {
        let moved = [rig[0].clone(), Plain { pose: &rig[1].pose + step, ..rig[1].clone() }];
        (reference::urope_attention(views(&qkv), &cameras(&moved), &urope).unwrap() * &grad_out).sum()
    };
    assert_slope(&by.unwrap().cameras.unwrap()[1].pose, loss, "pose");
}

#[test]
fn the_fast_path_matches_the_reference_across_rigs() {
    let batch = |rigs: [Vec<Plain>; 2]| Cameras::batch(rigs.iter().map(|rig| views_of(rig))).unwrap();
    let queries = batch([mixed_rig(&[[9, 9], [3, 2], [4, 5]], 6), rig(&[[5, 3], [2, 2]], 7)]);
    let keys = batch([mixed_rig(&[[7, 6], [5, 5], [11, 7]], 8), rig(&[[3, 3]], 9)]);
    let (anchors, qkv) = (Anchors::new([4.0]).unwrap().plain_heads(1), qkv([&queries, &keys].map(tokens), 3, [12, 12]));
    for depths in [with_holes(tokens(&keys), 1), with_holes(tokens(&keys), 3)] {
        let wanted = [(Wanted::DEPTHS, 1e-5), (Wanted::DEPTHS | Wanted::CAMERAS | Wanted::QKV, 1e-5)];
        check_gradients(&URope::new(&anchors).depths(depths.view()), (&queries, &keys).into(), &qkv, &wanted, "depths");
    }
}

#[test]
fn each_scene_of_a_batch_can_have_its_own_anchors() {
    let rigs = [3, 4].map(|seed| views_of(&rig(&[[3, 2], [2, 2]], seed)));
    let (by_scene, batch) = ([[1.0, 2.0], [30.0, 50.0]], Cameras::batch(rigs.clone()).unwrap());
    let depths = Array2::from_shape_fn((22, 2), |(key, head)| by_scene[key / 11][head]);
    let lifted = lift_to_depths(&batch, &Anchors::new([1.0]).unwrap(), 2, Some(depths.view())).unwrap();
    for ((rig, anchors), lifted) in rigs.into_iter().zip(by_scene).zip(lifted.axis_chunks_iter(Axis(0), 11)) {
        assert_eq!(lifted, lift(&Cameras::new(rig).unwrap(), &Anchors::new(anchors).unwrap(), 2).unwrap());
    }
}

#[test]
fn bad_depths_are_refused() {
    let (cameras, anchors) = (cameras(&rig(&[[3, 2]], 1)), Anchors::new([1.0]).unwrap().plain_heads(1));
    let x = Array3::<f32>::ones((6, 3, 8));
    let with = |depths: Array2<f64>| URope::new(&anchors).depths(depths.view()).attention([x.view(); 3], &cameras);
    let spoiled =
        |head: usize, depth: f64| Array2::from_shape_fn((6, 3), |at| if at == (4, head) { depth } else { 1.0 });
    refused(with(spoiled(1, -2.0)), "`depths` is -2.0 for key 4");
    refused(with(spoiled(0, f64::INFINITY)), "`depths` is inf for key 4");
    refused(with(Array2::ones((6, 2))), "`depths` has shape [6, 2]; expected [6, 1] or [6, 3]");
    let forward = with(spoiled(2, -2.0)).expect("plain heads ignore depths");
    let by = URope::new(&anchors).attention_backward([x.view(); 3], &cameras, &forward, x.view(), Wanted::DEPTHS);
    refused(by, "the gradient of depths");
}
