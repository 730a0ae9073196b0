//! Clouds and values that break a careless engine.

use geoattn::{Engine, Features, Mask, PointIndex, RelFlex, Wanted, reference};
use ndarray::{concatenate, prelude::*};

use crate::support::*;

/// Attention and FastMult under every mask, at both ends of the tolerances.
fn check(queries: &Array2<f64>, keys: Option<&Array2<f64>>, case: &str) {
    let (index, key_index) =
        (PointIndex::new(queries.view()).unwrap(), keys.map(|keys| PointIndex::new(keys.view()).unwrap()));
    let places = key_index.as_ref().map_or((&index).into(), |keys| (&index, keys).into());
    let qkv = qkv([queries.nrows(), keys.unwrap_or(queries).nrows()], 2, [5, 3]);
    for (mask, turn) in local_masks(1.0, queries.ncols()).into_iter().zip(case.len()..) {
        let exact = reference::fast_mult(qkv[2].view(), places, &mask).unwrap();
        for &tol in in_turn(&[1e-2, 1e-3, 1e-5], turn) {
            check_attention(&qkv, places, &mask, tol, case);
            for engine in ENGINES {
                let forward =
                    RelFlex::new(&mask).tol(tol).engine(engine).fast_mult(single(&qkv[2]).view(), places).unwrap();
                // Below float32's range an output is zero.
                let error = norm(&(double(&forward.out) - &exact)) / norm(&exact).max(1e-30);
                assert!(
                    error <= tol,
                    "{case}, {}, {}: FastMult is off by {error:e} at {tol:e}",
                    mask.name(),
                    forward.plans[0]
                );
            }
        }
    }
}

fn with(points: &Array2<f64>, more: &[[f64; 3]]) -> Array2<f64> {
    concatenate![Axis(0), points.view(), aview2(more)]
}

#[test]
fn one_point() {
    check(&array![[3.0, -2.0, 7e6]], None, "one point");
}

#[test]
fn all_points_equal() {
    check(&Array2::from_elem((700, 3), 6.1e6), None, "equal");
}

#[test]
fn a_plane() {
    check(&(uniform((900, 3), 9.0, 1) * array![1.0, 1.0, 0.0]), None, "level plane");
    check(&uniform((900, 2), 9.0, 1).dot(&array![[0.8, 0.0, 0.6], [0.0, 1.0, 0.1]]), None, "tilted plane");
}

#[test]
fn a_line() {
    check(&uniform((900, 1), 40.0, 1).dot(&array![[0.0, 1.0, 0.0]]), None, "line along an axis");
    check(&uniform((900, 1), 20.0, 1).dot(&array![[1.0, 0.7, -0.5]]), None, "diagonal line");
}

#[test]
fn positions_of_one_and_two_axes() {
    check(&uniform((800, 1), 300.0, 1), None, "1D");
    check(&uniform((800, 2), 12.0, 1), None, "2D");
}

#[test]
fn a_stray_point_far_away() {
    check(&with(&uniform((900, 3), 4.0, 1), &[[1e4, 0.0, 0.0]]), None, "10 km");
    check(&with(&(uniform((900, 3), 4.0, 1) + 6e9), &[[0.0; 3]]), None, "a zero among map coordinates");
}

#[test]
fn isolated_points_near_a_dense_cluster() {
    let lonely =
        [[3.0, 0.0, 0.0], [0.0, -4.0, 0.0], [0.0, 0.0, 5.0], [-6.0, 0.0, 0.0], [0.0, 9.0, 0.0], [0.0, 0.0, -14.0]];
    check(&with(&(normal((1500, 3), 1) * 0.1), &lonely), None, "isolated");
}

#[test]
fn a_row_that_gives_itself_no_weight_is_rescued() {
    // A tile of its own, so that pairs do not see the cluster through a neighbour's box.
    let points = concatenate![Axis(0), normal((2048, 3), 1) * 0.05, normal((16, 3), 2) * 0.01 + array![5.0, 0.0, 0.0]];
    let mut qkv = qkv([points.nrows(); 2], 1, [4, 3]);
    qkv[1].slice_mut(s![2048.., .., ..]).fill(-1.0);
    qkv[2] += 1.0;
    let (index, mask) = (PointIndex::new(points.view()).unwrap(), Mask::gaussian(1.0).unwrap());
    let (inputs, grad_out) = (qkv.each_ref().map(single), normal(qkv[2].dim(), 4));
    let exact = reference::relflex_attention_backward(
        views(&qkv),
        &index,
        &mask,
        Features::Relu,
        grad_out.view(),
        everything(),
    )
    .unwrap();
    for (forward, engine) in check_attention(&qkv, (&index).into(), &mask, 1e-3, "no self").iter().zip(ENGINES) {
        assert!((1..=16).contains(&forward.plans[0].rescued), "{}", forward.plans[0]);
        let got = RelFlex::new(&mask).attention_backward(
            views(&inputs),
            &index,
            forward,
            single(&grad_out).view(),
            everything(),
        );
        let within = if engine == Engine::Pairs { 2e-3 } else { 1e-2 };
        assert_gradients(&got.unwrap(), &exact, within, &format!("rescued from {engine}"));
    }
}

#[test]
fn queries_far_from_every_key() {
    let keys = uniform((900, 3), 2.0, 1);
    for distance in [5.0, 7.5, 12.0, 1e3] {
        check(&(uniform((100, 3), 1.0, 2) + array![distance, 0.0, 0.0]), Some(&keys), &format!("{distance} away"));
    }
}

#[test]
fn sparse_rows_under_a_heavy_tail_go_to_a_grid_rather_than_to_the_rescue() {
    let (queries, keys) = (uniform((60_000, 2), 2400.0, 1), uniform((60_000, 2), 2400.0, 2));
    let [queries, sample, keys] =
        [queries.view(), queries.slice(s![..200, ..]), keys.view()].map(|points| PointIndex::new(points).unwrap());
    let (qkv, mask) = (qkv([60_000; 2], 1, [4, 3]), Mask::poisson(1.0).unwrap());
    let forward = RelFlex::new(&mask).attention(views(&qkv.each_ref().map(single)), (&queries, &keys)).unwrap();
    assert!(forward.plans[0].engine == Engine::Grid && forward.plans[0].rescued < 600, "{}", forward.plans[0]);
    let sampled = [qkv[0].slice(s![..200, .., ..]), qkv[1].view(), qkv[2].view()];
    let exact = reference::relflex_attention(sampled, (&sample, &keys), &mask, Features::Relu).unwrap();
    assert_attention(&double(&forward.out.slice_move(s![..200, .., ..])), &exact, &qkv[2], 1e-3, "a heavy tail");
}

#[test]
fn queries_strewn_over_a_masks_tail() {
    let (keys, queries) = (uniform((1500, 1), 3.0, 1), uniform((200, 1), 30.0, 2));
    let [queries, keys] = [queries, keys].map(|points| PointIndex::new(points.view()).unwrap());
    for tol in [3e-3, 1e-3, 3e-4, 1e-4, 3e-5] {
        let (qkv, mask) = (qkv([200, 1500], 2, [6, 5]), Mask::laplace([1.0, 1.3]).unwrap());
        check_attention(&qkv, (&queries, &keys).into(), &mask, tol, "a tail");
    }
}

#[test]
fn flagged_rows_at_a_crowds_fringe_do_not_send_the_crowd_to_the_rescue() {
    let (crowd, fringe) = (normal((20_000, 3), 1) * 3.0, uniform((200, 3), 1.0, 2) + array![17.0, 0.0, 0.0]);
    let queries = concatenate![Axis(0), fringe, crowd];
    let [queries, sample, keys] =
        [queries.view(), queries.slice(s![..400, ..]), crowd.view()].map(|points| PointIndex::new(points).unwrap());
    let qkv = qkv([20_200, 20_000], 1, [4, 3]);
    let sampled = [qkv[0].slice(s![..400, .., ..]), qkv[1].view(), qkv[2].view()];
    for mask in [Mask::gaussian(1.0).unwrap(), Mask::laplace(0.3).unwrap()] {
        let forward = RelFlex::new(&mask).attention(views(&qkv.each_ref().map(single)), (&queries, &keys)).unwrap();
        assert!((100..4000).contains(&forward.plans[0].rescued), "{}: {}", mask.name(), forward.plans[0]);
        let exact = reference::relflex_attention(sampled, (&sample, &keys), &mask, Features::Relu).unwrap();
        assert_attention(&double(&forward.out.slice_move(s![..400, .., ..])), &exact, &qkv[2], 1e-3, mask.name());
    }
}

#[test]
fn values_that_cancel() {
    // Waves far shorter than the mask leave next to nothing of themselves, and all of a grid's aliasing.
    let points = Array2::from_shape_fn((4000, 1), |(i, _)| i as f64 * 0.01);
    let (index, mask) = (PointIndex::new(points.view()).unwrap(), Mask::gaussian(1.0).unwrap());
    for frequency in [0.6, 1.5, 2.5, 4.0] {
        let wave = |(i, _, _): (usize, usize, usize)| {
            let window = (i as f64 / 3999.0 * std::f64::consts::PI).sin().powi(4);
            f64::from((window * (std::f64::consts::TAU * frequency * points[(i, 0)]).sin()) as f32)
        };
        let qkv = [Array3::ones((4000, 1, 1)), Array3::ones((4000, 1, 1)), Array3::from_shape_fn((4000, 1, 1), wave)];
        for tol in [1e-2, 1e-3] {
            check_attention(&qkv, (&index).into(), &mask, tol, &format!("a wave of {frequency}"));
        }
    }
}

#[test]
fn fast_mult_of_an_impulse_is_a_column_of_the_mask() {
    let points = with(&normal((3000, 3), 1), &[[7.0, 0.0, 0.0]]);
    let index = PointIndex::new(points.view()).unwrap();
    for (mask, point) in local_masks(1.0, 3).iter().flat_map(|mask| [(mask, 17), (mask, 3000)]) {
        let u = Array3::from_shape_fn((3001, 1, 1), |(i, ..)| f32::from(i == point));
        let column =
            |(i, ..): (usize, usize, usize)| mask.value(0, &(&points.row(i) - &points.row(point)).to_vec()).unwrap();
        for engine in ENGINES {
            let forward = RelFlex::new(mask).engine(engine).fast_mult(u.view(), &index).unwrap();
            let error = relative(&double(&forward.out), &Array3::from_shape_fn(u.dim(), column));
            assert!(error <= 1e-3, "{}, point {point}, {}: {error:e}", mask.name(), forward.plans[0]);
        }
    }
}

#[test]
fn a_nan_in_one_channel_of_fast_mult_leaves_the_others_their_tolerance() {
    let [queries, keys] = [normal((40, 3), 1) * 0.1 + array![9.0, 0.0, 0.0], uniform((2000, 3), 2.0, 2)]
        .map(|points| PointIndex::new(points.view()).unwrap());
    let (mask, mut u) = (Mask::gaussian(1.0).unwrap(), normal((2000, 1, 2), 3));
    u[(7, 0, 1)] = f64::NAN;
    let exact = reference::fast_mult(u.view(), (&queries, &keys), &mask).unwrap();
    for engine in ENGINES {
        let out = RelFlex::new(&mask).engine(engine).fast_mult(single(&u).view(), (&queries, &keys)).unwrap().out;
        assert_eq!(out.is_nan(), exact.is_nan(), "{engine}");
        let [got, exact] = [&double(&out), &exact].map(|x| x.slice(s![.., 0, 0]).to_owned());
        assert!(relative(&got, &exact) <= 1e-3, "{engine}: {:e}", relative(&got, &exact));
    }
}

#[test]
fn long_sums_of_equal_terms_lose_nothing() {
    let (keys, queries) = (uniform((400_000, 3), 1e-3, 1), uniform((5, 3), 1.0, 2));
    let [keys, queries] = [keys, queries].map(|points| PointIndex::new(points.view()).unwrap());
    let u = Array3::from_elem((keys.len(), 1, 1), f64::from(0.1f32));
    let cases = [
        (Mask::uniform(), Engine::Auto),
        (Mask::gaussian(1.0).unwrap(), Engine::Grid),
        (Mask::gaussian(1.0).unwrap(), Engine::Pairs),
    ];
    for (mask, engine) in cases {
        let got = RelFlex::new(&mask).tol(1e-5).engine(engine).fast_mult(single(&u).view(), (&queries, &keys)).unwrap();
        let error = relative(&double(&got.out), &reference::fast_mult(u.view(), (&queries, &keys), &mask).unwrap());
        assert!(error <= 1e-5, "{engine}: {error:e}");
    }
}

#[test]
fn a_small_memory_budget_changes_the_plan_and_not_the_result() {
    let points = uniform((3000, 3), 1.0, 1) * array![120.0, 6.0, 2.0];
    let (index, qkv) = (PointIndex::new(points.view()).unwrap(), qkv([3000; 2], 1, [7, 9]));
    let (inputs, grad_out) = (qkv.each_ref().map(single), normal(qkv[2].dim(), 4));
    for mask in local_masks(1.0, 3) {
        let exact = reference::relflex_attention(views(&qkv), &index, &mask, Features::Relu).unwrap();
        let gradients = reference::relflex_attention_backward(
            views(&qkv),
            &index,
            &mask,
            Features::Relu,
            grad_out.view(),
            Wanted::QKV,
        )
        .unwrap();
        for bytes in [0, 2 << 20, 16 << 20] {
            let (relflex, case) =
                (RelFlex::new(&mask).engine(Engine::Grid).memory(bytes), format!("{} in {bytes}", mask.name()));
            let forward = relflex.attention(views(&inputs), &index).unwrap();
            assert_attention(&double(&forward.out), &exact, &qkv[2], 1e-3, &case);
            let got =
                relflex.attention_backward(views(&inputs), &index, &forward, single(&grad_out).view(), Wanted::QKV);
            assert_gradients(&got.unwrap(), &gradients, 1e-2, &case);
        }
    }
}

#[test]
fn a_nan_among_the_features_shows_where_the_reference_has_one() {
    let (queries, keys) =
        (with(&uniform((300, 3), 3.0, 1), &[[-500.0; 3]]), with(&uniform((300, 3), 3.0, 2), &[[500.0; 3]]));
    let [queries, keys] = [queries, keys].map(|points| PointIndex::new(points.view()).unwrap());
    let masks = local_masks(1.0, 3).into_iter().flat_map(|mask| ENGINES.map(|engine| (mask.clone(), engine)));
    for (mask, engine) in masks.chain([Mask::uniform(), spectral_mask(2, 3)].map(|mask| (mask, Engine::Auto))) {
        for (tensor, row, features) in
            [(0, 300, Features::Relu), (1, 300, Features::Elu), (1, 5, Features::Relu), (2, 300, Features::Relu)]
        {
            let mut qkv = qkv([301; 2], 2, [5, if mask.name() == "spectral" { 16 } else { 3 }]);
            // A key without features still hands on a NaN among its values.
            qkv[1].slice_mut(s![300, .., ..]).fill(-1.0);
            qkv[tensor][(row, 1, 2)] = f64::NAN;
            let relflex = RelFlex::new(&mask).engine(engine).features(features);
            let got = relflex.attention(views(&qkv.each_ref().map(single)), (&queries, &keys)).unwrap().out;
            let exact = reference::relflex_attention(views(&qkv), (&queries, &keys), &mask, features).unwrap();
            assert_eq!(got.is_nan(), exact.is_nan(), "{}, {engine}, tensor {tensor}", mask.name());
        }
    }
}
