//! Features and values like a trained network's: sparse, varying by region, off centre, and with outliers.

use std::sync::{Barrier, Mutex};

use geoattn::{Engine, Features, Mask, PointIndex, RelFlex, Wanted, reference};
use ndarray::prelude::*;

use crate::support::*;

/// A slab whose sides are in multiples of the scale.
fn slab(points: usize, sides: [f64; 3], seed: u64) -> Array2<f64> {
    uniform((points, 3), 1.0, seed) * aview1(&sides)
}

/// Rounds to the numbers that float32 holds.
fn rounded(x: Array3<f64>) -> Array3<f64> {
    double(&single(&x))
}

/// q and k of 16 channels, of which about a quarter are positive. Each of a few stripes across x has its own.
fn by_region(points: &Array2<f64>, stripe: f64, seed: u64) -> [Array3<f64>; 2] {
    [seed, seed + 1].map(|seed| {
        let (kinds, noise) = (normal((5, 16), seed), normal((points.nrows(), 1, 16), seed + 2));
        let kind = |point: usize| (points[(point, 0)].abs() / stripe) as usize % 5;
        rounded(Array3::from_shape_fn(noise.dim(), |(point, _, at)| kinds[(kind(point), at)]) + noise * 0.1 - 0.7)
    })
}

/// Attention and the gradients of q, k, v and the mask, against the reference.
#[track_caller]
fn check(
    relflex: RelFlex,
    tol: f64,
    mask: (&Mask, Features),
    qkv: &[Array3<f64>; 3],
    points: &Array2<f64>,
    case: &str,
) {
    let ((mask, features), index) = (mask, PointIndex::new(points.view()).unwrap());
    let (relflex, inputs, grad_out) =
        (relflex.tol(tol).features(features), qkv.each_ref().map(single), normal(qkv[2].dim(), 4));
    let wanted = Wanted::QKV | Wanted::MASK.when(mask.name() != "uniform");
    let forward = relflex.attention(views(&inputs), &index).unwrap();
    let case = format!("{case}, {}, {features:?}, {}", mask.name(), forward.plans[0]);
    let exact = reference::relflex_attention(views(qkv), &index, mask, features).unwrap();
    assert_attention(&double(&forward.out), &exact, &qkv[2], tol, &case);
    let got = relflex.attention_backward(views(&inputs), &index, &forward, single(&grad_out).view(), wanted).unwrap();
    let exact =
        reference::relflex_attention_backward(views(qkv), &index, mask, features, grad_out.view(), wanted).unwrap();
    assert_gradients(&got, &exact, 10.0 * tol, &case);
}

#[test]
fn any_such_features_keep_every_promise() {
    for_each_seed(24, |draw| {
        let sides = draw.pick(&[[20.0, 20.0, 1.0], [30.0, 3.0, 3.0], [6.0; 3], [40.0, 40.0, 0.2]]);
        let (mut points, tol) = (slab(draw.count(400, 1000), sides, draw.seed()), draw.spread(1e-5, 1e-2));
        let length = points.nrows();
        let [mut q, mut k, mut v] = qkv([length; 2], 1, [16, 4]);
        match draw.count(0, 2) {
            0 => [q, k] = by_region(&points, draw.spread(2.0, 10.0), draw.seed()),
            1 => [q, k] = [q, k].map(|x| rounded(x - 2.0)),
            _ => {}
        }
        match draw.count(0, 3) {
            0 => v += draw.spread(10.0, 1e4),
            1 => v *= &(normal((length, 1, 1), draw.seed()) * 2.0).exp(),
            2 => {
                // Huge values that no query of their own sees, a few scales off the cloud.
                let (huge, height) = (s![..draw.pick(&[1usize, 30]), .., ..], sides[2] + draw.spread(1.0, 6.0));
                let count = v.slice(huge).dim().0;
                points.slice_mut(s![..count, ..]).assign(&(normal((count, 3), 5) * 0.1 + array![3.0, 2.0, height]));
                q.slice_mut(huge).fill(-1.0);
                k.slice_mut(huge).fill(1.0);
                v.slice_mut(huge).fill(draw.spread(1e2, 1e7));
            }
            _ => {}
        }
        let scales = Array2::ones((1, 3));
        let mask = draw.pick(&[Mask::gaussian, Mask::gaussian, Mask::laplace, Mask::poisson])(scales).unwrap();
        let relflex = RelFlex::new(&mask).engine(draw.pick(&[Engine::Grid, Engine::Grid, Engine::Pairs]));
        check(relflex, tol, (&mask, Features::Relu), &[q, k, rounded(v)], &points, &format!("tol {tol:.1e}"));
    });
}

#[test]
fn a_row_that_weighs_no_key_near_it_needs_no_rescue() {
    // The two halves share no channel, and each half's queries weigh only the other's keys, which are out of reach.
    let points = slab(8000, [10.0, 10.0, 0.2], 1) + Array2::from_shape_fn((8000, 3), |(at, _)| (at % 2 * 20) as f64);
    let side =
        |shift: usize| Array3::from_shape_fn((8000, 1, 2), |(at, _, channel)| ((at + channel + shift) % 2) as f32);
    let (index, mask) = (PointIndex::new(points.view()).unwrap(), Mask::gaussian(1.0).unwrap());
    for engine in ENGINES {
        let forward =
            RelFlex::new(&mask).engine(engine).attention([side(0).view(), side(1).view(), side(0).view()], &index);
        let forward = forward.unwrap();
        assert!(forward.plans[0].rescued == 0 && forward.out.iter().all(|&out| out == 0.0), "{}", forward.plans[0]);
    }
}

/// A crowd lies just beyond the pairs' reach, so that many rows only just fail their bound and many only just pass it.
#[test]
fn rows_that_only_just_pass_are_rescued_only_where_their_errors_add_up() {
    let (mut keys, mask) = (uniform((4064, 3), 0.01, 1), Mask::gaussian(1.0).unwrap());
    keys.slice_mut(s![64.., 0]).mapv_inplace(|x| x + 4.9);
    let queries = slab(4000, [0.65, 0.01, 0.01], 2);
    let [queries, keys] = [queries, keys].map(|points| PointIndex::new(points.view()).unwrap());
    let rescued = |crowd: f64| {
        let v = Array3::from_shape_fn((4064, 1, 1), |(key, ..)| if key < 64 { 1.0 } else { crowd });
        let qkv = [Array3::ones((4000, 1, 1)), Array3::ones((4064, 1, 1)), v];
        let forward =
            RelFlex::new(&mask).engine(Engine::Pairs).attention(views(&qkv.each_ref().map(single)), (&queries, &keys));
        let exact = reference::relflex_attention(views(&qkv), (&queries, &keys), &mask, Features::Relu).unwrap();
        let forward = forward.unwrap();
        assert_attention(&double(&forward.out), &exact, &qkv[2], 1e-3, "a crowd");
        forward.plans[0].rescued
    };
    let [alike, opposite] = [0.96875, -1.0].map(rescued);
    assert!(alike > 4000 / 16 && opposite > alike + 4000 / 8, "{alike} and {opposite}");
}

/// So many rows need so many keys that a grid rescues them. Only a few get a gradient, which keeps the reference cheap.
#[test]
fn a_crowd_in_the_tail_of_another_keeps_its_tolerance_and_its_gradients() {
    for (mask, length) in [(Mask::gaussian(Array2::ones((1, 2))), 9.0), (Mask::laplace(Array2::ones((1, 2))), 28.0)] {
        let (mask, count) = (mask.unwrap(), 40_000);
        let queries = uniform((count, 2), 1.0, 1) * array![length, 2.0] + array![1.0, 0.0];
        let keys = uniform((count, 2), 1.0, 2) * array![1.0, 2.0];
        let [queries, sample, keys] =
            [queries.view(), queries.slice(s![..60, ..]), keys.view()].map(|points| PointIndex::new(points).unwrap());
        let (qkv, mut grad_out) = (qkv([count; 2], 1, [4, 3]), normal((count, 1, 3), 4));
        grad_out.slice_mut(s![60.., .., ..]).fill(0.0);
        let (inputs, wanted) = (qkv.each_ref().map(single), Wanted::K | Wanted::V | Wanted::MASK);
        let relflex = RelFlex::new(&mask);
        let forward = relflex.attention(views(&inputs), (&queries, &keys)).unwrap();
        let (plan, sampled) = (&forward.plans[0], [qkv[0].slice(s![..60, .., ..]), qkv[1].view(), qkv[2].view()]);
        assert!(plan.rescued > count / 4 && plan.rescued_by == Engine::Grid, "{plan}");

        let exact = reference::relflex_attention(sampled, (&sample, &keys), &mask, Features::Relu).unwrap();
        assert_attention(&double(&forward.out).slice_move(s![..60, .., ..]), &exact, &qkv[2], 1e-3, mask.name());
        let got =
            relflex.attention_backward(views(&inputs), (&queries, &keys), &forward, single(&grad_out).view(), wanted);
        let grad_out = grad_out.slice(s![..60, .., ..]);
        let exact =
            reference::relflex_attention_backward(sampled, (&sample, &keys), &mask, Features::Relu, grad_out, wanted);
        assert_gradients(&got.unwrap(), &exact.unwrap(), 1e-2, mask.name());
    }
}

#[test]
fn values_with_a_large_mean_keep_the_gradients_under_every_kind_of_mask() {
    let points = slab(700, [10.0, 10.0, 1.0], 1);
    let mut qkv = qkv([700; 2], 2, [16, 5]);
    qkv[0].slice_mut(s![..20, .., ..]).fill(-1.0);
    qkv[2] = rounded(&qkv[2] + 1e4);
    let wide = geoattn::Spectral::new((normal((2, 3, 3), 7) * 0.01).view(), Array2::ones((2, 3)).view()).unwrap();
    let table = local_masks(1.0, 3).swap_remove(3);
    for mask in [Mask::gaussian([1.0, 2.0]).unwrap(), table, Mask::uniform(), wide.into(), spectral_mask(2, 3)] {
        check(RelFlex::new(&mask), 1e-4, (&mask, Features::Relu), &qkv, &points, "a mean");
    }
}

#[test]
fn a_sum_that_fails_every_check_ends_exact() {
    // Each key has a twin with the opposite value, a hair away, so that float32's rounding is all that is left.
    let points = Array2::from_shape_fn((3000, 1), |(at, _)| (at / 2) as f64 * 0.02 + (at % 2) as f64 * 1e-3);
    let v = Array3::from_shape_fn((3000, 1, 1), |(at, ..)| if at % 2 == 0 { 1.0f32 } else { -1.0 });
    let (index, mask) = (PointIndex::new(points.view()).unwrap(), Mask::gaussian(1.0).unwrap());
    let forward = RelFlex::new(&mask).tol(1e-5).engine(Engine::Grid).fast_mult(v.view(), &index).unwrap();
    assert_eq!(forward.plans[0].engine, Engine::Pairs, "{}", forward.plans[0]);
    let exact = reference::fast_mult(double(&v).view(), &index, &mask).unwrap();
    assert!((double(&forward.out) - exact).abs().iter().all(|&error| error < 1e-5));
}

const FAVOR: Features = Features::Favor { count: 37, seed: 1 };

#[test]
fn favor_averages_the_values_however_large_q_and_k_are() {
    let index = PointIndex::packed(uniform((500, 3), 1.0, 1).view(), &[200, 500]).unwrap();
    let ones = Array3::ones((500, 2, 1));
    for (mask, size) in
        [Mask::gaussian(1.0).unwrap(), Mask::uniform()].iter().flat_map(|mask| [(mask, 3.0), (mask, 30.0)])
    {
        let [q, k, _] = qkv([500; 2], 2, [64, 1]).map(|x| single(&(x * size)));
        let out = RelFlex::new(mask).features(FAVOR).attention([q.view(), k.view(), ones.view()], &index).unwrap().out;
        assert!(out.iter().all(|one| (one - 1.0).abs() < 1e-5), "{} at {size}", mask.name());
    }
}

/// Most queries are far from the keys that hold the peaks, so their rows fade and the peaks matter.
#[test]
fn favors_peaks_pass_their_gradient_on() {
    let (points, [q, k, v]) = (slab(400, [30.0, 2.0, 2.0], 1), qkv([400; 2], 2, [16, 3]));
    let (qkv, mask) = ([rounded(q * 4.0), rounded(k * 4.0), v], Mask::gaussian([1.0, 1.5]).unwrap());
    for engine in [Engine::Grid, Engine::Pairs] {
        check(RelFlex::new(&mask).engine(engine), 1e-4, (&mask, FAVOR), &qkv, &points, "faded rows");
    }
}

#[test]
fn shards_agree_on_favors_peaks() {
    // Weights this small leave every row under the floor, where ε and so the peaks matter.
    let waves = geoattn::Spectral::new((normal((2, 3, 3), 7) * 0.1).view(), Array2::from_elem((2, 3), 1e-8).view());
    let (mask, points, qkv): (Mask, _, _) = (waves.unwrap().into(), normal((90, 3), 1), qkv([90; 2], 2, [8, 3]));
    let (index, grad_out) = (PointIndex::new(points.view()).unwrap(), normal((90, 2, 3), 4));
    let exact = reference::relflex_attention(views(&qkv), &index, &mask, FAVOR).unwrap();
    let by_k = reference::relflex_attention_backward(views(&qkv), &index, &mask, FAVOR, grad_out.view(), Wanted::K);
    let by_k = by_k.unwrap().k.unwrap();

    let (total, barrier) = (Mutex::new(Vec::new()), Barrier::new(3));
    let all_reduce = |values: &mut [f32]| {
        total.lock().unwrap().resize(values.len(), 0.0);
        total.lock().unwrap().iter_mut().zip(&*values).for_each(|(sum, value)| *sum += value);
        barrier.wait();
        values.copy_from_slice(&total.lock().unwrap());
        if barrier.wait().is_leader() {
            total.lock().unwrap().clear();
        }
        barrier.wait();
    };
    let shard = |rows: std::ops::Range<usize>| {
        let (part, index) = (s![rows.clone(), .., ..], PointIndex::new(points.slice(s![rows, ..])).unwrap());
        let [q, k, v, grad_out] = [&qkv[0], &qkv[1], &qkv[2], &grad_out].map(|x| single(x).slice_move(part));
        let (relflex, inputs) =
            (RelFlex::new(&mask).features(FAVOR).shard(&all_reduce), [q.view(), k.view(), v.view()]);
        let forward = relflex.attention(inputs, &index).unwrap();
        let by_k = relflex.attention_backward(inputs, &index, &forward, grad_out.view(), Wanted::K).unwrap().k.unwrap();
        [forward.out, by_k].map(|x| double(&x))
    };
    let parts = std::thread::scope(|scope| {
        [0..50, 50..50, 50..90].map(|rows| scope.spawn(|| shard(rows))).map(|thread| thread.join().unwrap())
    });
    for (at, exact) in [exact, by_k].iter().enumerate() {
        let got = ndarray::concatenate(Axis(0), &parts.each_ref().map(|part| part[at].view())).unwrap();
        assert!(relative(&got, exact) < 2e-5, "{at}: {:e}", relative(&got, exact));
    }
}
