//! What must not change URoPE's result. Most of these do change that of the authors' code.

use geoattn::{Anchors, Axes, Camera, Cameras, Mask, PointIndex, Pose, RelFlex, Rope, RopeAttention, lift};
use ndarray::prelude::*;

use crate::common::*;
use crate::rigs::*;

const GRIDS: [[usize; 2]; 3] = [[7, 5], [4, 6], [9, 3]];

fn anchors(scale: f64) -> Anchors {
    Anchors::uniform(2.0 * scale, 12.0 * scale, 2).unwrap()
}

fn in_world(rig: &[Plain], motion: &Array2<f64>) -> Vec<Plain> {
    rig.iter().map(|view| Plain { pose: view.pose.dot(&inverse(motion)), ..view.clone() }).collect()
}

#[test]
fn one_view_is_2d_rope_at_any_width_and_skew() {
    for (grid, skew) in [([5, 4], 0.0), ([128, 2], 0.0), ([300, 1], 0.0), ([6, 7], 0.1)] {
        let mut rig = rig(&[grid], 1);
        rig[0].k[(0, 1)] = skew * rig[0].k[(0, 0)];
        let places =
            Array2::from_shape_fn((grid[0] * grid[1], 2), |(at, axis)| -([at % grid[0], at / grid[0]][axis] as f64));
        let (qkv, rope) = (qkv([places.nrows(); 2], 4, [20, 20]).map(|x| single(&x)), Rope::default());
        let index = PointIndex::new(places.view()).unwrap();
        let flat = RopeAttention::new(&rope).rotate_values(true).attention(views(&qkv), &index).unwrap().out;
        assert_close(&attend(&cameras(&rig), &anchors(1.0)), &double(&flat), 1e-6, &format!("{grid:?}"));
    }
}

#[test]
fn the_world_may_move_and_grow() {
    let rig = rig(&GRIDS, 2);
    let still = attend(&cameras(&rig), &anchors(1.0));
    for shift in [[3.0, -2.0, 1.0], [1e5, 0.0, 0.0], [7e5, 5e6, 30.0]] {
        let moved = cameras(&in_world(&rig, &motion([2.0, -0.7, 1.1], shift)));
        assert_close(&attend(&moved, &anchors(1.0)), &still, 1e-6, &format!("{shift:?}"));
    }
    for scale in [1e-6, 1e6] {
        let mut scaled = rig.clone();
        scaled.iter_mut().for_each(|view| view.pose.slice_mut(s![..3, 3]).mapv_inplace(|x| x * scale));
        assert_close(&attend(&cameras(&scaled), &anchors(scale)), &still, 1e-6, &format!("{scale} times"));
    }
    assert!(relative(&attend(&cameras(&rig), &anchors(0.2)), &still) > 0.1, "the anchors matter");
}

#[test]
fn every_way_to_state_a_camera_agrees() {
    let rig = rig(&GRIDS, 3);
    let posed =
        |view: &Plain, pose: geoattn::Result<Pose>| Camera::new(view.k.view(), pose.unwrap(), view.size).unwrap();
    let mirror = Array2::from_diag(&array![1.0, -1.0, 1.0, 1.0]);
    let ways: [&dyn Fn(&Plain) -> Camera; 6] = [
        &|view| posed(view, Pose::world_to_camera(flip().dot(&view.pose).view(), Axes::OpenGl)),
        &|view| posed(view, Pose::camera_to_world(inverse(&view.pose).slice(s![..3, ..]), Axes::OpenCv)),
        &|view| posed(view, Pose::camera_to_world(inverse(&view.pose).dot(&flip()).view(), Axes::OpenGl)),
        &|view| Plain { k: &view.k * -3.0, ..view.clone() }.camera(),
        &|view| Camera::from_projection((view.projection() * 7.0).view(), view.size).unwrap(),
        &|view| Camera::from_projection(view.projection().dot(&mirror).view(), view.size).unwrap(),
    ];
    for (at, way) in ways.iter().enumerate() {
        let stated = Cameras::new(rig.iter().map(|view| view.cut(way(view)))).unwrap();
        assert_close(
            &attend(&stated, &anchors(1.0)),
            &attend(&cameras(&rig), &anchors(1.0)),
            1e-6,
            &format!("way {at}"),
        );
    }
}

#[test]
fn tokens_at_pixels_are_the_grid_without_its_masked_keys() {
    let (rig, anchors) = (rig(&GRIDS[..1], 4), anchors(1.0));
    let kept: Vec<_> = (0..35).filter(|token| token % 3 != 1).collect();
    let pixels = Array2::from(rig[0].pixels()).select(Axis(0), &kept);
    let pruned = Cameras::new([views_of(&rig).remove(0).pixels(pixels.view()).unwrap()]).unwrap();
    let (qkv, mask) =
        (qkv([35; 2], 2, [8, 8]).map(|x| single(&x)), Vec::from_iter((0..35).map(|token| token % 3 != 1)));
    let urope = geoattn::URope::new(&anchors);
    let sparse = urope.attention(views(&qkv.each_ref().map(|x| x.select(Axis(0), &kept))), &pruned).unwrap().out;
    let dense = urope.key_mask(&mask).attention(views(&qkv), &cameras(&rig)).unwrap().out;
    assert_close(&double(&sparse), &double(&dense.select(Axis(0), &kept)), 5e-7, "pruned");
}

#[test]
fn lifted_attention_follows_the_rig() {
    let (rig, anchors, mask) = (rig(&GRIDS, 5), anchors(1.0), Mask::gaussian(1.5).unwrap());
    let lifted = |rig: &[Plain]| lift(&cameras(rig), &anchors, 2).unwrap();
    let expected = rig.iter().flat_map(|view| view.pixels().into_iter().map(|pixel| view.lift(pixel, 7.0)));
    for (got, expected) in lifted(&rig).outer_iter().zip(expected) {
        assert_close(&got.row(1).to_owned(), &expected.slice(s![..3]).to_owned(), 1e-14, "lifted");
    }
    let qkv = qkv([tokens(&cameras(&rig)); 2], 2, [12, 12]).map(|x| single(&x));
    let index = |rig: &[Plain]| PointIndex::new(lifted(rig).view()).unwrap();
    let linear =
        |rig: &[Plain]| double(&RelFlex::new(&mask).tol(1e-5).attention(views(&qkv), &index(rig)).unwrap().out);
    assert_close(&linear(&in_world(&rig, &motion([1.0, 2.0, 3.0], [5e6, 0.0, 9.0]))), &linear(&rig), 2e-5, "linear");
    let rope = Rope::default();
    let softmax = |rig: &[Plain]| double(&RopeAttention::new(&rope).attention(views(&qkv), &index(rig)).unwrap().out);
    assert_close(&softmax(&in_world(&rig, &motion([0.0; 3], [5e6, 0.0, 9.0]))), &softmax(&rig), 1e-6, "softmax");
}
