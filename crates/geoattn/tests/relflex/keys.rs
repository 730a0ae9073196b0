//! Key masks, fewer key heads than query heads, and row sums.

use geoattn::reference::{self, Exact};
use geoattn::{Engine, Features, Mask, PointIndex, RelFlex, Wanted};
use ndarray::prelude::*;

use crate::support::*;

const ENDS: [usize; 4] = [40, 40, 350, 360];
const FEATURES: [Features; 3] = [Features::Relu, Features::Elu, Features::Favor { count: 9, seed: 1 }];

fn operators() -> [(Mask, Engine); 3] {
    let gaussians = Mask::gaussian([0.9, 1.1, 1.3, 1.5, 2.0, 3.0]).unwrap();
    [(gaussians.clone(), Engine::Pairs), (gaussians, Engine::Grid), (spectral_mask(6, 3), Engine::Spectral)]
}

/// Six query heads on two key heads.
fn grouped(length: usize) -> [Array3<f64>; 3] {
    [normal((length, 6, 7), 1), normal((length, 2, 7), 2), normal((length, 2, 5), 3)]
}

/// It keeps two keys of three, and none of the last cloud.
fn key_mask() -> Vec<bool> {
    (0..360).map(|key| key % 3 > 0 && key < 350).collect()
}

fn spoilt(mut x: Array3<f64>) -> Array3<f64> {
    x.outer_iter_mut().zip(key_mask()).filter(|(_, is_kept)| !is_kept).for_each(|(mut row, _)| row.fill(f64::NAN));
    x
}

#[test]
fn the_reference_leaves_masked_keys_out_and_repeats_key_heads() {
    let (points, [q, k, v], key_mask) = (uniform((360, 3), 4.0, 1), grouped(360), key_mask());
    let kept: Vec<_> = (0..360).filter(|&key| key_mask[key]).collect();
    let ends = ENDS.map(|end| kept.partition_point(|&key| key < end));
    let index = PointIndex::packed(points.view(), &ENDS).unwrap();
    let fewer = PointIndex::packed(points.select(Axis(0), &kept).view(), &ends).unwrap();
    let [plain_k, plain_v] = [&k, &v].map(|x| x.select(Axis(0), &kept).select(Axis(1), &[0, 0, 0, 1, 1, 1]));
    let (masked, plain, pull) = ([q.clone(), spoilt(k), spoilt(v)], [q, plain_k, plain_v], normal((360, 6, 5), 4));
    for ((mask, _), features) in operators().iter().zip(FEATURES) {
        let exact = Exact(RelFlex::new(mask).features(features).key_mask(&key_mask));
        let out = reference::relflex_attention(views(&plain), (&index, &fewer), mask, features).unwrap();
        assert!(relative(&exact.attention(views(&masked), &index).unwrap(), &out) < 1e-14);
        let row =
            exact.0.attention_row([0, 1].map(|at| single(&masked[at])).each_ref().map(|x| x.view()), &index, 50, 4);
        let values = masked[2].slice(s![40..350, 1, ..]).mapv(|x| if x.is_nan() { 1e9 } else { x });
        assert!(relative(&row.unwrap().dot(&values), &out.slice(s![50, 4, ..]).to_owned()) < 1e-12);

        let got = exact.attention_backward(views(&masked), (&index, &index), pull.view(), everything()).unwrap();
        let right = reference::relflex_attention_backward(
            views(&plain),
            (&index, &fewer),
            mask,
            features,
            pull.view(),
            everything(),
        )
        .unwrap();
        assert_eq!((&got.q, &got.positions, &got.mask), (&right.q, &right.positions, &right.mask));
        let moves = got.key_positions.unwrap();
        assert_eq!(moves.select(Axis(0), &kept), right.key_positions.unwrap());
        assert!(moves.outer_iter().zip(&key_mask).all(|(row, &is_kept)| is_kept || row.iter().all(|&x| x == 0.0)));
        for (got, by_head) in [(got.k, right.k), (got.v, right.v)].map(|(a, b)| (a.unwrap(), b.unwrap())) {
            let mut summed = Array3::zeros(got.dim());
            for ((row, head, channel), gradient) in by_head.indexed_iter() {
                summed[(kept[row], head / 3, channel)] += gradient;
            }
            assert!(relative(&got, &summed) < 1e-14);
        }
    }
}

#[test]
fn every_engine_takes_a_key_mask_and_grouped_heads() {
    let (index, key_mask) = (PointIndex::packed(uniform((360, 3), 4.0, 1).view(), &ENDS).unwrap(), key_mask());
    let ([q, k, v], pull) = (grouped(360), normal((360, 6, 5), 4));
    for (mask, engine) in operators() {
        // The last values share a part that the backward pass has to take out.
        for (features, mean) in FEATURES.into_iter().zip([0.0; 3]).chain([(Features::Elu, 4096.0)]) {
            let qkv = [q.clone(), spoilt(k.clone()), spoilt(double(&single(&(&v + mean))))];
            let relflex = RelFlex::new(&mask).features(features).engine(engine).tol(1e-4).key_mask(&key_mask);
            let (case, singles) = (format!("{engine}, {features:?}, {mean}"), qkv.each_ref().map(single));
            let forward = relflex.attention(views(&singles), &index).unwrap();
            assert!(
                relative(&double(&forward.out), &Exact(relflex).attention(views(&qkv), &index).unwrap()) < 1e-4,
                "{case}"
            );
            let got = relflex.attention_backward(views(&singles), &index, &forward, single(&pull).view(), everything());
            let (got, exact) =
                (got.unwrap(), Exact(relflex).attention_backward(views(&qkv), &index, pull.view(), everything()));
            assert_gradients(&got, &exact.unwrap(), 1e-3, &case);
            assert!([got.k, got.v].iter().flatten().all(|x| x.slice(s![..;3, .., ..]).iter().all(|&x| x == 0.0)));
        }
    }
}

#[test]
fn fast_mult_takes_a_key_mask_on_stacked_clouds() {
    let (index, key_mask) = (PointIndex::stacked(uniform((2, 6, 180, 3), 4.0, 1).view()).unwrap(), key_mask());
    let stacked = |x: Array3<f64>| x.into_shape_with_order((2, 180, 6, 5)).unwrap().permuted_axes([0, 2, 1, 3]);
    let (u, pull) = (stacked(spoilt(normal((360, 6, 5), 2))), stacked(normal((360, 6, 5), 3)));
    for (mask, engine) in operators() {
        let (relflex, wanted) = (RelFlex::new(&mask).engine(engine).tol(1e-4).key_mask(&key_mask), everything());
        let forward = relflex.fast_mult(single(&u).view(), &index).unwrap();
        assert!(relative(&double(&forward.out), &Exact(relflex).fast_mult(u.view(), &index).unwrap()) < 1e-4);
        let got =
            relflex.fast_mult_backward(single(&u).view(), &index, &forward, single(&pull).view(), wanted).unwrap();
        let exact = Exact(relflex).fast_mult_backward(u.view(), &index, pull.view(), wanted).unwrap();
        assert_gradients(&got, &exact, 1e-3, &engine.to_string());
    }
}

#[test]
fn grouped_heads_give_the_same_bits_on_any_threads() {
    let (index, qkv) =
        (PointIndex::new(uniform((1500, 3), 9.0, 1).view()).unwrap(), grouped(1500).each_ref().map(single));
    for (mask, engine) in operators() {
        let run = |threads: usize| {
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
                let relflex = RelFlex::new(&mask).engine(engine);
                let forward = relflex.attention(views(&qkv), &index).unwrap();
                relflex.attention_backward(views(&qkv), &index, &forward, forward.out.view(), Wanted::QKV).unwrap()
            })
        };
        assert!(run(1) == run(5), "{engine}");
    }
}

#[test]
fn row_sums_are_the_sums_of_the_weights_and_have_gradients() {
    let (index, qkv) = (PointIndex::packed(uniform((360, 3), 4.0, 1).view(), &ENDS).unwrap(), grouped(360));
    let (singles, pull) = (qkv.each_ref().map(single), normal((360, 6, 6), 4));
    let phi_k = qkv[1].select(Axis(1), &[0, 0, 0, 1, 1, 1]).mapv(|x| x.max(0.0));
    for (mask, engine) in operators() {
        let relflex = RelFlex::new(&mask).engine(engine).tol(1e-4).row_sums(true);
        let masked = reference::fast_mult(phi_k.view(), &index, &mask).unwrap();
        let sums = (masked * qkv[0].mapv(|x| x.max(0.0))).sum_axis(Axis(2));
        let (forward, exact) = (relflex.attention(views(&singles), &index).unwrap(), Exact(relflex));
        let last = |out: &Array3<f64>| out.slice(s![.., .., 5]).to_owned();
        assert!(relative(&last(&exact.attention(views(&qkv), &index).unwrap()), &sums) < 1e-14);
        assert!(relative(&last(&double(&forward.out)), &sums) < 1e-4, "{engine}");
        let plain = relflex.row_sums(false).attention(views(&singles), &index).unwrap();
        assert_eq!(forward.out.slice(s![.., .., ..5]), plain.out);

        let right = exact.attention_backward(views(&qkv), &index, pull.view(), everything()).unwrap();
        let got = relflex.attention_backward(views(&singles), &index, &forward, single(&pull).view(), everything());
        assert_gradients(&got.unwrap(), &right, 1e-3, &engine.to_string());
        let step = normal((360, 2, 7), 5) * 1e-8;
        let loss =
            |k: Array3<f64>| (exact.attention([qkv[0].view(), k.view(), qkv[2].view()], &index).unwrap() * &pull).sum();
        let slope = (loss(&qkv[1] + &step) - loss(&qkv[1] - &step)) / 2.0;
        assert!((slope / (right.k.unwrap() * step).sum() - 1.0).abs() < 1e-4, "{engine}");
    }
}

#[test]
fn bad_keys_are_named() {
    let (index, mask) = (PointIndex::new(normal((6, 3), 1).view()).unwrap(), Mask::gaussian(1.0).unwrap());
    let (relflex, [six, four]) = (RelFlex::new(&mask), [6, 4].map(|heads| single(&normal((6, heads, 3), 1))));
    let (six, four) = (six.view(), four.view());
    refused(relflex.attention([six, four, four], &index), "`k` has shape [6, 4, 3]; expected 6 heads");
    refused(relflex.key_mask(&[true; 5]).fast_mult(six, &index), "`key_mask` has 5 entries; expected 6");
    refused(relflex.features(FEATURES[2]).row_sums(true).attention([six; 3], &index), "row sums under FAVOR");
    let forward = relflex.attention([six; 3], &index).unwrap();
    let masked = relflex.key_mask(&[false; 6]);
    refused(
        masked.attention_backward([six; 3], &index, &forward, six, Wanted::QKV),
        "`forward` is the result of another",
    );
}
