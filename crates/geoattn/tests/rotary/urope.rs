//! URoPE's reference against its definition and against finite differences, and the fast path against the reference.

use std::f64::consts::TAU;

use geoattn::{
    Anchors, Axes, Camera, Cameras, InstructionSet, Lens, Pose, Rigs, URope, Wanted, lift, lift_backward, reference,
};
use ndarray::prelude::*;

use crate::common::*;
use crate::rigs::*;

/// The definition, step by step, on plain matrices. Heads have an anchor each, or none.
pub fn by_definition(
    qkv: &[Array3<f64>; 3],
    rig: &[Plain],
    anchors: &[Option<f64>],
    depths: Option<&Array2<f64>>,
    base: f64,
) -> Array3<f64> {
    let tokens: Vec<_> =
        rig.iter().flat_map(|view| view.pixels().into_iter().map(move |pixel| (view, pixel))).collect();
    let nearest = anchors.iter().flatten().fold(f64::MAX, |least, &depth| least.min(depth));
    let mut out = Array3::zeros(qkv[2].dim());
    for (head, &anchor) in anchors.iter().enumerate() {
        for (query, &(view, pixel)) in tokens.iter().enumerate() {
            let turn = |x: ArrayView1<f64>, p: [f64; 2], sign: f64| {
                let (frequency, step) = (|j: f64, n: f64| base.powf(-j / n), TAU / view.patches[0] as f64);
                let along_x = |j, n| match view.lens {
                    Lens::Panorama => step * (frequency(j, n) / step).round().max(1.0),
                    _ => frequency(j, n),
                };
                let [across, down] = p.map(|p| sign * p * f64::from(anchor.is_some()));
                turned(turned(x, &[across, 0.0], along_x).view(), &[0.0, down], frequency)
            };
            let key = |(key, &(source, pixel)): (usize, &(&Plain, [f64; 2]))| {
                let known = depths.map(|depths| depths[(key, head % depths.ncols())]).filter(|&depth| depth > 0.0);
                let p = view.landing(&source.lift(pixel, known.or(anchor).unwrap_or(1.0)), 5e-6 * nearest);
                [1, 2].map(|which| turn(qkv[which].slice(s![key, head, ..]), p, -1.0))
            };
            let keys: Vec<_> = tokens.iter().enumerate().map(key).collect();
            let p = view.landing(&view.lift(pixel, 1.0), 0.0);
            let q = turn(qkv[0].slice(s![query, head, ..]), p, -1.0);
            let gathered = softmax_row(&q, &keys, (q.len() as f64).powf(-0.5));
            out.slice_mut(s![query, head, ..]).assign(&turn(gathered.view(), p, 1.0));
        }
    }
    out
}

#[test]
fn the_reference_is_the_definition() {
    let mut rig = rig(&[[3, 2], [2, 4], [5, 1], [4, 3]], 1);
    // A quarter turn puts keys behind the view, and far enough to its side to be clamped.
    rig[3].pose = motion([0.0, 1.5, 0.0], [0.0, 0.0, 0.1]);
    let (cameras, anchors) = (cameras(&rig), Anchors::new([1.5, 7.0]).unwrap().plain_heads(1));
    let qkv = qkv([tokens(&cameras); 2], 5, [14, 14]);
    let out = reference::urope_attention(views(&qkv), &cameras, &URope::new(&anchors).base(30.0)).unwrap();
    let depths = [Some(1.5), Some(1.5), Some(7.0), Some(7.0), None];
    assert_close(&out, &by_definition(&qkv, &rig, &depths, None, 30.0), 1e-12, "definition");
}

/// A way to state a camera: its pose or projection matrix, and the camera from that and K.
type Convention = (&'static str, fn(&Plain) -> Array2<f64>, fn(ArrayView2<f64>, ArrayView2<f64>, [usize; 2]) -> Camera);

fn posed(k: ArrayView2<f64>, pose: geoattn::Result<Pose>, size: [usize; 2]) -> Camera {
    Camera::new(k, pose.unwrap(), size).unwrap()
}

const CONVENTIONS: [Convention; 4] = [
    (
        "world to camera",
        |view| flip().dot(&view.pose),
        |k, m, size| posed(k, Pose::world_to_camera(m, Axes::OpenGl), size),
    ),
    (
        "camera to world",
        |view| inverse(&view.pose),
        |k, m, size| posed(k, Pose::camera_to_world(m, Axes::OpenCv), size),
    ),
    ("projection", |view| view.projection() * 0.02, |_, m, size| Camera::from_projection(m, size).unwrap()),
    (
        "distorted",
        |view| view.pose.clone(),
        |k, m, size| {
            let lens = [-0.2, 0.05, 0.01, -0.02, 0.01, 0.03, 0.0, 0.01];
            posed(k, Pose::world_to_camera(m, Axes::OpenCv), size).distortion(&lens).unwrap()
        },
    ),
];

#[test]
fn camera_gradients_match_finite_differences() {
    let (rig, anchors) = (rig(&[[3, 2], [2, 3], [4, 2]], 2), Anchors::new([2.0, 5.0]).unwrap().plain_heads(1));
    for (name, matrix, camera) in CONVENTIONS {
        // The last view has its K and its pose moved.
        let moved = |by_k: &Array2<f64>, by_pose: &Array2<f64>| {
            let view = |(at, view): (usize, &Plain)| {
                let share = f64::from(at == 2);
                view.cut(camera((&view.k + by_k * share).view(), (matrix(view) + by_pose * share).view(), view.size))
            };
            Cameras::new(rig.iter().enumerate().map(view)).unwrap()
        };
        let (no_k, no_pose) = (Array2::zeros((3, 3)), Array2::zeros(matrix(&rig[0]).dim()));
        let (still, other) = (moved(&no_k, &no_pose), cameras(&rig[..2]));
        let check = |by: &geoattn::CameraGradient, loss: &dyn Fn(&Cameras) -> f64, case: &str| {
            assert_slope(&by.pose, |step| loss(&moved(&no_k, step)), &format!("{name}, {case}, pose"));
            assert_eq!(by.intrinsics.is_none(), name == "projection");
            by.intrinsics.iter().for_each(|by| assert_slope(by, |step| loss(&moved(step, &no_pose)), case));
        };
        for (side, rotate_values) in [("self", true), ("queries", true), ("keys", false)] {
            fn pick<'a>(side: &str, varied: &'a Cameras, other: &'a Cameras) -> (Rigs<'a>, [usize; 2]) {
                match side {
                    "self" => (varied.into(), [varied, varied].map(tokens)),
                    "queries" => ((varied, other).into(), [varied, other].map(tokens)),
                    _ => ((other, varied).into(), [other, varied].map(tokens)),
                }
            }
            let (urope, (rigs, lengths)) =
                (URope::new(&anchors).rotate_values(rotate_values), pick(side, &still, &other));
            let (qkv, grad_out) = (qkv(lengths, 3, [8, 8]), normal((lengths[0], 3, 8), 4));
            let by = reference::urope_attention_backward(views(&qkv), rigs, &urope, grad_out.view(), Wanted::CAMERAS)
                .unwrap();
            let out = |varied: &Cameras| {
                reference::urope_attention(views(&qkv), pick(side, varied, &other).0, &urope).unwrap()
            };
            let by = if side == "keys" { by.key_cameras } else { by.cameras };
            check(&by.unwrap()[2], &|varied| (out(varied) * &grad_out).sum(), side);
        }
        let grad_out = normal((tokens(&still), 3, 3), 5);
        let by = lift_backward(&still, &anchors, grad_out.view()).unwrap();
        check(&by[2], &|varied| (lift(varied, &anchors, 3).unwrap() * &grad_out).sum(), "lift");
    }
}

#[test]
fn feature_gradients_match_finite_differences() {
    let (cameras, anchors) = (cameras(&rig(&[[3, 2], [2, 3]], 3)), Anchors::new([3.0]).unwrap().plain_heads(1));
    let (urope, qkv, grad_out) = (URope::new(&anchors), qkv([13; 2], 2, [9, 9]), normal((13, 2, 9), 4));
    let by = reference::urope_attention_backward(views(&qkv), &cameras, &urope, grad_out.view(), Wanted::QKV).unwrap();
    for (which, gradient) in [by.q, by.k, by.v].into_iter().enumerate() {
        let loss = |step: &Array3<f64>| {
            let mut qkv = qkv.clone();
            qkv[which] += step;
            (reference::urope_attention(views(&qkv), &cameras, &urope).unwrap() * &grad_out).sum()
        };
        assert_slope(&gradient.unwrap(), loss, "qkv");
    }
}

#[track_caller]
pub fn check(urope: &URope, rigs: Rigs, qkv: &[Array3<f64>; 3], case: &str) {
    let limits = [(Wanted::QKV, 1.5e-6), (Wanted::CAMERAS, 1e-5), (Wanted::V, 1e-6), (Wanted::K, 1.5e-6)];
    check_gradients(urope, rigs, qkv, &limits, case);
}

/// Holds the fast path's output to the reference, and each set of gradients within its limit.
#[track_caller]
pub fn check_gradients(urope: &URope, rigs: Rigs, qkv: &[Array3<f64>; 3], limits: &[(Wanted, f64)], case: &str) {
    let exact = reference::urope_attention(views(qkv), rigs, urope).unwrap();
    let wanted = limits.iter().fold(Wanted::NONE, |all, limit| all | limit.0);
    let (inputs, grad_out) = (qkv.each_ref().map(single), normal(exact.dim(), 4));
    let by = reference::urope_attention_backward(views(qkv), rigs, urope, grad_out.view(), wanted).unwrap();
    for isa in InstructionSet::available() {
        let (urope, case) = (urope.clone().instruction_set(isa), format!("{case}, {isa}"));
        let forward = urope.attention(views(&inputs), rigs).unwrap();
        assert_close(&double(&forward.out), &exact, 1e-6, &case);
        for &(wanted, within) in limits {
            let got =
                urope.attention_backward(views(&inputs), rigs, &forward, single(&grad_out).view(), wanted).unwrap();
            assert_gradients(&got, &by, within, &case);
        }
    }
}

#[test]
fn the_fast_path_matches_the_reference() {
    let rigs = [rig(&[[19, 15], [3, 2], [9, 8], [13, 19]], 4), vec![], rig(&[[5, 3], [1, 1]], 5)];
    let cameras = Cameras::batch(rigs.iter().map(|rig| views_of(rig))).unwrap();
    let anchors = Anchors::log(2.0, 9.0, 2).unwrap().plain_heads(1);
    for (size, values) in [(22, 22), (37, 5)] {
        let urope = URope::new(&anchors).rotate_values(size == values).scale(0.3);
        check(&urope, (&cameras).into(), &qkv([tokens(&cameras); 2], 3, [size, values]), &format!("{size} channels"));
    }
}

#[test]
fn masks_hold_in_cross_attention() {
    let batch = |rigs: [Vec<Plain>; 2]| Cameras::batch(rigs.iter().map(|rig| views_of(rig))).unwrap();
    let queries = batch([rig(&[[9, 9], [3, 2], [4, 5]], 6), rig(&[[5, 3], [2, 2]], 7)]);
    let keys = batch([rig(&[[7, 6], [5, 5], [11, 7], [2, 1]], 8), rig(&[[3, 3]], 9)]);
    let (anchors, qkv) = (Anchors::new([4.0]).unwrap(), qkv([tokens(&queries), tokens(&keys)], 2, [12, 12]));
    let mut view_mask = Array3::from_elem((2, 3, 4), true);
    view_mask.slice_mut(s![0, .., ..]).assign(&array![[1, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 0]].mapv(|x| x == 1));
    let key_mask: Vec<_> = (0..tokens(&keys)).map(|key| key % 5 != 2).collect();
    let urope = URope::new(&anchors).view_mask(view_mask.view()).key_mask(&key_mask);
    check(&urope, (&queries, &keys).into(), &qkv, "masked");

    // What is masked has no effect, even if it is NaN, and a view with nothing to attend to gets zeros.
    let mut inputs = qkv.each_ref().map(single);
    let out = urope.attention(views(&inputs), (&queries, &keys)).unwrap().out;
    assert!(out.slice(s![81..88, .., ..]).iter().all(|&x| x == 0.0));
    inputs[1..].iter_mut().for_each(|x| x.slice_mut(s![2..;5, .., ..]).fill(f32::NAN));
    inputs[2].slice_mut(s![68..147, .., ..]).fill(f32::NAN);
    let spoiled = urope.attention(views(&inputs), (&queries, &keys)).unwrap().out;
    assert_eq!(spoiled.slice(s![..88, .., ..]), out.slice(s![..88, .., ..]));
    assert!(spoiled.slice(s![88..110, .., ..]).iter().all(|x| x.is_nan()));
}

/// Each view attends to itself and to those before it, whether all come at once or one by one over cached keys.
#[test]
fn streaming_equals_a_block_causal_mask() {
    let (rig, anchors) = (rig(&[[9, 8], [4, 3], [6, 5]], 10), Anchors::uniform(2.0, 10.0, 2).unwrap());
    let [q, k, v] = qkv([tokens(&cameras(&rig)); 2], 2, [16, 16]).map(|x| single(&x));
    let causal = Array2::from_shape_fn((3, 3), |(view, key_view)| key_view <= view);
    let urope = URope::new(&anchors).view_mask(causal.view());
    let whole = double(&urope.attention([q.view(), k.view(), v.view()], &cameras(&rig)).unwrap().out);
    for view in 0..3 {
        let (new, seen) = (cameras(&rig[view..=view]), cameras(&rig[..=view]));
        let (new_rows, past) = (s![tokens(&seen) - tokens(&new)..tokens(&seen), .., ..], s![..tokens(&seen), .., ..]);
        let step =
            URope::new(&anchors).attention([q.slice(new_rows), k.slice(past), v.slice(past)], (&new, &seen)).unwrap();
        assert_close(&double(&step.out), &whole.slice(new_rows).to_owned(), 5e-7, "streamed");
    }
}

#[test]
fn a_row_of_weights_gives_the_output() {
    let cameras = Cameras::batch([views_of(&rig(&[[2, 2]], 11)), views_of(&rig(&[[3, 2], [4, 4]], 12))]).unwrap();
    let (anchors, [q, k, v]) = (Anchors::new([3.0]).unwrap(), qkv([27; 2], 2, [8, 3]).map(|x| single(&x)));
    let urope = URope::new(&anchors).rotate_values(false);
    let out = double(&urope.attention([q.view(), k.view(), v.view()], &cameras).unwrap().out);
    let row = urope.attention_row([q.view(), k.view()], &cameras, 12, 1).unwrap();
    assert_close(&row.dot(&double(&v).slice(s![4.., 1, ..])), &out.slice(s![12, 1, ..]).to_owned(), 1e-6, "row");
}
