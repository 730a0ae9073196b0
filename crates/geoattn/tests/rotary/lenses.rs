//! Fisheyes and panoramas, alone and on a mixed rig.

use std::f64::consts::PI;

use geoattn::{Anchors, Axes, Camera, Cameras, Lens, Pose, URope, Wanted, lift, lift_backward, reference};
use ndarray::prelude::*;

use crate::common::*;
use crate::rigs::*;
use crate::urope::{by_definition, check};

fn fisheye(coefficients: [f64; 4]) -> Plain {
    let k = array![[300.0, 0.0, 640.5], [0.0, 310.0, 480.25], [0.0, 0.0, 1.0]];
    let (size, patches) = ([1280, 960], [8, 6]);
    Plain { k, pose: Array2::eye(4), size, patches, extra: 1, lens: Lens::Fisheye, coefficients }
}

#[test]
fn projections_are_those_of_opencv_and_colmap() {
    let camera = fisheye([-0.03, 0.004, -0.001, 0.0001]).camera();
    // From `cv2.fisheye.projectPoints`. pycolmap's `OPENCV_FISHEYE` gives the same.
    for (point, pixel) in [
        ([0.6, -0.8, 2.0], [723.4329675394001, 365.9868002790486]),
        ([-5.0, 3.0, 1.0], [297.96528708209604, 692.6215220091004]),
        ([1.0, 9.0, 0.25], [688.6063918070012, 927.6394438051109]),
    ] {
        assert_close(&arr1(&camera.project(point).unwrap()), &arr1(&pixel), 1e-13, "fisheye");
    }
    let pose = Pose::world_to_camera(Array2::eye(4).view(), Axes::OpenCv).unwrap();
    let panorama = Camera::panorama(pose, [800, 400]).unwrap();
    for (point, pixel) in [([3.0, 0.0, 0.0], [600.0, 200.0]), ([-1.0, -(2f64.sqrt()), -1.0], [100.0, 100.0])] {
        assert_close(&arr1(&panorama.project(point).unwrap()), &arr1(&pixel), 1e-15, "panorama");
    }
    assert!(panorama.sees([0.0, 0.0, -1.0]) && !panorama.sees([0.0; 3]));
}

#[test]
fn lifting_undoes_projection_past_a_right_angle() {
    for view in [fisheye([-0.03, 0.004, 0.0, 0.0]), Plain { lens: Lens::Panorama, ..fisheye([0.0; 4]) }] {
        let (camera, anchors) = (view.camera(), Anchors::new([3.0]).unwrap());
        let points = lift(&cameras(std::slice::from_ref(&view)), &anchors, 1).unwrap();
        assert!(points.slice(s![.., 0, 2]).iter().any(|&z| z < -1.0));
        for (point, pixel) in points.rows().into_iter().zip(view.pixels()) {
            let point = [point[0], point[1], point[2]];
            assert_close(&arr1(&camera.project(point).unwrap()), &arr1(&pixel), 1e-13, "lifted");
            assert!((camera.depth(point) - 3.0).abs() < 1e-14);
        }
    }
}

#[test]
fn a_fisheye_stops_where_its_radius_stops_growing() {
    // ρ = θ − θ³ / 12 is greatest at θ = 2.
    let camera = fisheye([-1.0 / 12.0, 0.0, 0.0, 0.0]).camera();
    let beyond = camera.lift([1270.0, 480.25], 1.0).unwrap();
    assert_close(&arr1(&beyond), &array![2f64.sin(), 0.0, 2f64.cos()], 1e-14, "beyond the fold");
    assert!(camera.sees([1.9f64.sin(), 0.0, 1.9f64.cos()]) && !camera.sees([2.1f64.sin(), 0.0, 2.1f64.cos()]));
    let backwards = fisheye([0.0; 4]).camera().lift([640.5 + 300.0 * PI + 1.0, 480.25], 1.0).unwrap();
    assert_close(&arr1(&backwards), &array![0.0, 0.0, -1.0], 2e-8, "beyond π");
}

#[test]
fn a_mixed_rig_follows_the_definition() {
    let rig = mixed_rig(&[[3, 2], [4, 4], [7, 3], [5, 4], [2, 3], [5, 4], [12, 2]], 1);
    let (cameras, anchors) = (cameras(&rig), Anchors::new([1.5, 7.0]).unwrap().plain_heads(1));
    let qkv = qkv([tokens(&cameras); 2], 3, [14, 14]);
    let out = reference::urope_attention(views(&qkv), &cameras, &URope::new(&anchors).base(30.0)).unwrap();
    let exact = by_definition(&qkv, &rig, &[Some(1.5), Some(7.0), None], None, 30.0);
    assert_close(&out, &exact, 1e-12, "definition");
}

#[test]
fn the_fast_path_matches_the_reference_on_a_mixed_rig() {
    let rigs = [mixed_rig(&[[9, 7], [19, 15], [13, 6], [3, 2], [5, 5]], 2), mixed_rig(&[[2, 2], [3, 3], [5, 1]], 3)];
    let cameras = Cameras::batch(rigs.iter().map(|rig| views_of(rig))).unwrap();
    let anchors = Anchors::log(2.0, 9.0, 2).unwrap().plain_heads(1);
    check(&URope::new(&anchors), (&cameras).into(), &qkv([tokens(&cameras); 2], 3, [22, 22]), "mixed");
}

#[test]
fn gradients_of_a_mixed_rig_match_finite_differences() {
    let mut rig = mixed_rig(&[[3, 2], [3, 3], [4, 2], [4, 3]], 4);
    // This fisheye's middle patch and its class token lie on its axis.
    [rig[1].k[(0, 2)], rig[1].k[(1, 2)]] = rig[1].size.map(|side| side as f64 / 2.0);
    let (still, anchors) = (cameras(&rig), Anchors::new([2.0, 5.0]).unwrap());
    let (urope, length) = (URope::new(&anchors), tokens(&still));
    let (qkv, grad_out, by_points) =
        (qkv([length; 2], 2, [8, 8]), normal((length, 2, 8), 4), normal((length, 2, 3), 5));
    let by = reference::urope_attention_backward(views(&qkv), &still, &urope, grad_out.view(), Wanted::CAMERAS);
    let attended = |rig: &Cameras| (reference::urope_attention(views(&qkv), rig, &urope).unwrap() * &grad_out).sum();
    let lifted = |rig: &Cameras| (lift(rig, &anchors, 2).unwrap() * &by_points).sum();
    let by_lifted = lift_backward(&still, &anchors, by_points.view()).unwrap();
    for (gradients, loss) in
        [(by.unwrap().cameras.unwrap(), &attended as &dyn Fn(&Cameras) -> f64), (by_lifted, &lifted)]
    {
        for (at, by) in gradients.iter().enumerate() {
            let moved = |change: &dyn Fn(&mut Plain)| {
                let mut rig = rig.clone();
                change(&mut rig[at]);
                loss(&cameras(&rig))
            };
            assert_slope(&by.pose, |step| moved(&|view| view.pose += step), &format!("pose {at}"));
            let by_k = by.intrinsics.as_ref().unwrap();
            match rig[at].lens {
                Lens::Panorama => assert!(by_k.iter().all(|&x| x == 0.0)),
                // K's last row multiplies pixels, so its step is kept small.
                _ => {
                    let weights = array![[1.0], [1.0], [1e-3]];
                    let loss = |step: &Array2<f64>| moved(&|view| view.k += &(step * &weights));
                    assert_slope(&(by_k * &weights * 3.0), |step| loss(&(step * 3.0)), &format!("K {at}"));
                }
            }
        }
    }
}

/// Turning a panorama about its own vertical axis by whole patches only rolls its tokens.
#[test]
fn a_panorama_has_no_seam() {
    let mut rig = mixed_rig(&[[3, 2], [3, 3], [7, 1]], 5);
    rig[2].extra = 0;
    let (anchors, first) = (Anchors::new([3.0]).unwrap(), tokens(&cameras(&rig[..2])));
    let qkv = qkv([first + 7; 2], 1, [12, 12]);
    let out = reference::urope_attention(views(&qkv), &cameras(&rig), &URope::new(&anchors)).unwrap();
    rig[2].pose = motion([0.0, -3.0 * 2.0 * PI / 7.0, 0.0], [0.0; 3]).dot(&rig[2].pose);
    let order: Vec<_> = (0..first).chain((0..7).map(|column| first + (column + 3) % 7)).collect();
    let rolled = qkv.each_ref().map(|x| x.select(Axis(0), &order));
    let turned = reference::urope_attention(views(&rolled), &cameras(&rig), &URope::new(&anchors)).unwrap();
    assert_close(&turned, &out.select(Axis(0), &order), 1e-12, "rolled");
}

/// Pixels past the lens's rim too land on their own positions, wherever the camera stands.
#[test]
fn one_view_does_not_depend_on_its_pose() {
    for coefficients in [[0.0; 4], [-1.0 / 12.0, 0.0, 0.0, 0.0]] {
        let mut view = fisheye(coefficients);
        view.k.slice_mut(s![..2, ..2]).mapv_inplace(|x| x / 2.0);
        let (moved, anchors) = (Plain { pose: motion([0.3, 2.0, -1.0], [5.0, 1.0, 2.0]), ..view.clone() }, [4.0]);
        let [here, there] = [view, moved].map(|view| attend(&cameras(&[view]), &Anchors::new(anchors).unwrap()));
        assert_close(&here, &there, 1e-6, "moved");
    }
}

#[test]
fn keys_at_a_centre_a_pole_or_straight_behind_have_finite_gradients() {
    let at = |lens, pose| Plain { lens, pose, patches: [1, 1], extra: 0, size: [1024, 512], ..fisheye([0.0; 4]) };
    let mut key = at(Lens::Pinhole, Array2::eye(4));
    key.k = array![[256.0, 0.0, 512.0], [0.0, 256.0, 256.0], [0.0, 0.0, 1.0]];
    // Powers of two lift the key to exactly (0, 0, 2).
    let shifts = [[0.0, 0.0, -2.0], [0.0, 1.0, -2.0], [0.0, 0.0, -3.0]];
    let queries = [Lens::Fisheye, Lens::Panorama].map(|lens| shifts.map(|shift| at(lens, motion([0.0; 3], shift))));
    let (queries, keys, anchors) = (cameras(queries.as_flattened()), cameras(&[key]), Anchors::new([2.0]).unwrap());
    let (qkv, depths) = (qkv([6, 1], 1, [8, 8]).map(|x| single(&x)), array![[2.0]]);
    let (urope, rigs) = (URope::new(&anchors).depths(depths.view()), (&queries, &keys));
    let forward = urope.attention(views(&qkv), rigs).unwrap();
    // In the panorama at its centre, the key lands where the query is.
    assert_close(&double(&forward.out).slice_move(s![3..4, .., ..]), &double(&qkv[2]), 1e-6, "centre");
    for wanted in [Wanted::CAMERAS, Wanted::DEPTHS] {
        let by = urope.attention_backward(views(&qkv), rigs, &forward, qkv[0].view(), wanted).unwrap();
        assert!(listed(&by).iter().all(|(_, gradient)| gradient.iter().all(|x| x.abs() < 1e3)));
    }
}

#[test]
fn coefficients_must_suit_the_lens() {
    let view = fisheye([0.1, 0.0, 0.0, 0.0]);
    assert_eq!(view.camera().distortion(&[0.1, 0.0, 0.0, 0.0, 0.0]).unwrap(), view.camera());
    refused(view.camera().distortion(&[0.1, 0.0, 0.0, 0.0, 0.2]), "expected a fisheye's k1 k2 k3 k4");
    refused(view.camera().distortion(&[f64::NAN]), "`distortion` is NaN");
    refused(view.camera().with_lens(Lens::Panorama, &[0.1]), "expected zeros for a panorama");
    let projection = Camera::from_projection(view.projection().view(), view.size).unwrap();
    refused(projection.with_lens(Lens::Fisheye, &[]), "`lens` asks for a lens on a projection matrix");
    refused(cameras(&[view]).like_the_authors(), "the authors' lifting of a fisheye");
}
