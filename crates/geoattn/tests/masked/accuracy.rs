//! The fast path's promises, on ordinary inputs and on those that defeat a cut-off by distance.

use geoattn::half::bf16;
use geoattn::{InstructionSet, Mask, MaskedSoftmax, Places, PointIndex, Wanted, reference};
use ndarray::prelude::*;

use crate::common::*;
use crate::points::*;
use crate::{check, everything, masks};

/// A thin slab of points.
fn slab(count: usize, side: f64, seed: u64) -> Array2<f64> {
    uniform((count, 3), side, seed) * array![1.0, 1.0, 0.05]
}

fn index(positions: &Array2<f64>) -> PointIndex {
    PointIndex::new(positions.view()).unwrap()
}

#[test]
fn every_mask_matches_the_reference_on_every_instruction_set() {
    let queries = PointIndex::packed(uniform((181, 4, 3), 5.0, 1).view(), &[70, 70, 75, 181]).unwrap();
    let keys = PointIndex::packed(uniform((413, 3), 5.0, 2).view(), &[301, 310, 310, 413]).unwrap();
    let kept: Vec<_> = (0..413).map(|key| key % 7 != 3).collect();
    let qkv = [normal((181, 4, 19), 1), normal((413, 2, 19), 2), normal((413, 2, 21), 3)];
    for (mask, isa) in
        masks(0.8, 3).iter().flat_map(|mask| InstructionSet::available().into_iter().map(move |isa| (mask, isa)))
    {
        let operator = MaskedSoftmax::new(mask).key_mask(&kept).instruction_set(isa);
        check(operator, 1e-5, &qkv, (&queries, &keys).into(), everything(mask), &format!("{}, {isa}", mask.name()));
    }
}

#[test]
fn any_cloud_keeps_the_promises() {
    for_each_seed(24, |draw: &mut Draw| {
        let (count, axes, tol) = (draw.count(2, 900), draw.count(1, 3), draw.spread(1e-5, 1e-2));
        let side = draw.spread(0.3, 2.0) * (count as f64).powf(1.0 / axes as f64);
        let mut positions = uniform((count, axes), side, draw.seed()) + draw.pick(&[0.0, 6e6]);
        // Some points coincide.
        let twins = positions.select(Axis(0), &draw.order(count)[..count / 8]);
        positions.slice_mut(s![..count / 8, ..]).assign(&twins);
        let mut all = masks(1.0, axes);
        all.extend(
            [Mask::gaussian(uniform((2, axes), 1.0, 1) + 0.7), Mask::ball(uniform((2, axes), 2.0, 1) + 2.0)]
                .map(Result::unwrap),
        );
        let (mask, mut qkv) = (draw.pick(&all), qkv([count; 2], 2, [draw.count(1, 40), draw.count(1, 40)]));
        qkv[0] *= draw.spread(0.1, 4.0);
        qkv[1] += draw.pick(&[0.0, 3.0]);
        qkv[2] += draw.pick(&[0.0, 1e3]);
        check(MaskedSoftmax::new(&mask), tol, &qkv, (&index(&positions)).into(), everything(&mask), mask.name());
    });
}

#[test]
fn a_far_key_counts_if_its_logit_or_its_value_is_large() {
    let (points, mask) = (index(&slab(1500, 30.0, 1)), Mask::gaussian(1.0).unwrap());
    let (usual, operator) = (qkv([1500; 2], 1, [16, 16]), MaskedSoftmax::new(&mask));
    let pairs = check(operator, 1e-3, &usual, (&points).into(), everything(&mask), "usual").pairs[0];
    assert!(pairs < 1500 * 1500 / 3, "{pairs}");
    for (tensor, factor) in [(0, 40.0), (1, 40.0), (2, 1e12)] {
        let mut qkv = usual.clone();
        qkv[tensor].slice_mut(s![77, .., ..]).mapv_inplace(|x| x * factor);
        let forward = check(operator, 1e-3, &qkv, (&points).into(), everything(&mask), "one large row");
        assert!(forward.pairs[0] < pairs * 5 / 4, "one row took {} more pairs", forward.pairs[0] - pairs);
    }
}

#[test]
fn a_crowd_of_faint_keys_counts_where_the_near_values_cancel() {
    for distance in [4.0, 4.5, 5.0, 5.5, 6.0] {
        let mut keys = uniform((4064, 3), 0.01, 1);
        keys.slice_mut(s![64.., 0]).mapv_inplace(|x| x + distance);
        let value = |(key, _, _): (usize, usize, usize)| if key < 64 { (key % 2) as f64 * 2.0 - 1.0 } else { 1.0 };
        let qkv = [Array3::zeros((20, 1, 4)), Array3::zeros((4064, 1, 4)), Array3::from_shape_fn((4064, 1, 3), value)];
        let (queries, mask) = (index(&uniform((20, 3), 0.01, 2)), Mask::gaussian(1.0).unwrap());
        check(MaskedSoftmax::new(&mask), 1e-3, &qkv, (&queries, &index(&keys)).into(), Wanted::V, "a crowd");
    }
}

#[test]
fn queries_far_from_every_key_still_attend() {
    let (keys, qkv) = (index(&slab(700, 10.0, 1)), qkv([90, 700], 2, [8, 8]));
    for mask in &masks(0.5, 3)[..3] {
        for height in [5.0, 50.0] {
            let mut queries = slab(90, 10.0, 2);
            queries.slice_mut(s![..;3, 2]).mapv_inplace(|z| z + height);
            queries.row_mut(7).fill(1e5);
            let (queries, case) = (index(&queries), format!("{} at {height}", mask.name()));
            check(MaskedSoftmax::new(mask), 1e-4, &qkv, (&queries, &keys).into(), everything(mask), &case);
        }
    }
}

#[test]
fn a_ball_holds_the_points_on_its_edge() {
    let cell = |(point, axis): (usize, usize)| (point / 11usize.pow(axis as u32) % 11) as f64;
    let voxels = Array2::from_shape_fn((1331, 3), cell);
    let qkv = [Array3::zeros((1331, 1, 1)), Array3::zeros((1331, 1, 1)), normal((1331, 1, 2), 1)];
    for (step, origin) in [(1.0, 0.0), (1.0, 6e6), (0.1, 0.0), (0.02, 6e6), (1e-200, 0.0)] {
        let (points, ball) = (index(&(&voxels * step + origin)), Mask::ball(5.0 * step).unwrap());
        let operator = MaskedSoftmax::new(&ball);
        check(operator, 1e-5, &qkv, (&points).into(), Wanted::V, "voxels");
        let zeros = single(&qkv[0]);
        let middle = operator.attention_row([zeros.view(); 2], &points, 665, 0).unwrap();
        // So many points of a lattice are within 5 of one of them.
        assert!(step != 1.0 || middle.iter().filter(|&&weight| weight > 0.0).count() == 515);
    }
}

#[test]
fn rows_without_weight_are_zero_and_hidden_keys_may_hold_anything() {
    let mut positions = slab(200, 10.0, 1);
    positions.row_mut(5).fill(1e20);
    let queries = PointIndex::packed((slab(60, 20.0, 2)).view(), &[50, 60]).unwrap();
    let (keys, mut qkv) = (PointIndex::packed(positions.view(), &[190, 200]).unwrap(), qkv([60, 200], 1, [8, 8]));
    qkv[1..].iter_mut().for_each(|x| x.slice_mut(s![5, .., ..]).fill(f64::NAN));
    let (kept, places): (Vec<_>, Places) =
        ((0..200).map(|key| key != 5 && key < 190).collect(), (&queries, &keys).into());
    let (ball, narrow, pull) = (Mask::ball(2.0).unwrap(), qkv.each_ref().map(single), normal((60, 1, 9), 4));
    for mask in [&ball, &Mask::laplace(0.3).unwrap()] {
        let operator = MaskedSoftmax::new(mask).key_mask(&kept).log_sums(true).tol(1e-5);
        let exact = reference::softmax_attention(views(&qkv), places, &operator).unwrap();
        let forward = operator.attention(views(&narrow), places).unwrap();
        let empty = exact.iter().filter(|&&x| x == f64::NEG_INFINITY).count();
        assert!(if mask == &ball { empty > 20 } else { empty == 10 });
        assert!(exact.iter().zip(&forward.out).all(|(&a, &b)| a == f64::from(b) || (a - f64::from(b)).abs() < 3e-5));
        let exact =
            reference::softmax_attention_backward(views(&qkv), places, &operator, pull.view(), everything(mask));
        let got = operator.attention_backward(views(&narrow), places, &forward, single(&pull).view(), everything(mask));
        assert_gradients(&got.unwrap(), &exact.unwrap(), 1e-4, mask.name());
    }
}

#[test]
fn a_table_has_a_gradient_where_it_is_zero() {
    let mask = Mask::radial(array![1.0, 1.0, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0].view(), 6.0).unwrap();
    let (points, qkv) = (index(&slab(300, 10.0, 1)), qkv([300; 2], 1, [8, 8]));
    check(MaskedSoftmax::new(&mask), 1e-4, &qkv, (&points).into(), everything(&mask), "a table with zeros");
}

#[test]
fn a_nan_shows_and_takes_no_longer() {
    let (points, mask) = (index(&slab(1000, 60.0, 1)), Mask::gaussian(1.0).unwrap());
    for (tensor, spoilt) in [(0, 4), (1, 4000), (2, 1000)] {
        let mut qkv = qkv([1000; 2], 1, [4, 4]).each_ref().map(single);
        qkv[tensor][(3, 0, 1)] = f32::NAN;
        let (operator, ones) = (MaskedSoftmax::new(&mask), Array3::ones((1000, 1, 4)));
        let forward = operator.attention(views(&qkv), &points).unwrap();
        assert_eq!(forward.out.iter().filter(|x| x.is_nan()).count(), spoilt);
        assert!(forward.pairs[0] < 200_000);
        let gradients = operator.attention_backward(views(&qkv), &points, &forward, ones.view(), Wanted::Q).unwrap();
        assert!(gradients.q.unwrap()[(3, 0, 0)].is_nan());
    }
}

#[test]
fn layouts_types_and_threads_agree() {
    let (positions, mask) = (uniform((2, 700, 3), 8.0, 1), Mask::gaussian([0.3, 0.6]).unwrap());
    let stacked = [1, 2, 3].map(|seed| normal((2, 2, 700, 8), seed).mapv(bf16::from_f64));
    let packed = stacked
        .each_ref()
        .map(|x| single(&double(x)).permuted_axes([0, 2, 1, 3]).to_shape((1400, 2, 8)).unwrap().to_owned());
    let (points, operator) = (PointIndex::stacked(positions.view()).unwrap(), MaskedSoftmax::new(&mask));
    let [one, three] = [1, 3].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let forward = operator.attention(views(&packed), &points).unwrap();
            let gradients =
                operator.attention_backward(views(&packed), &points, &forward, packed[0].view(), everything(&mask));
            (forward.out, gradients.unwrap())
        })
    });
    assert!(one == three);
    let half = operator.attention(views(&stacked), &points).unwrap().out.permuted_axes([0, 2, 1, 3]);
    assert!(half.iter().zip(&one.0).all(|(&half, &full)| half == bf16::from_f32(full)));
}

#[test]
#[ignore = "needs ../shared"]
fn rows_of_the_driving_scan_match_the_reference() {
    let path = shared("data/segmentation/semantickitti/sequences/00/velodyne/000000.bin");
    let positions = geoattn_data::read_cloud(path).unwrap().positions;
    let (count, some) = (positions.nrows(), s![..;1999, .., ..]);
    let (all, sample, qkv) =
        (index(&positions), index(&positions.slice(s![..;1999, ..]).to_owned()), qkv([count; 2], 1, [16, 16]));
    for mask in [Mask::ball(0.9), Mask::gaussian(0.1), Mask::laplace(0.05)].map(Result::unwrap) {
        let operator = MaskedSoftmax::new(&mask);
        let forward = operator.attention(views(&qkv.each_ref().map(single)), &all).unwrap();
        let exact = reference::softmax_attention(
            [qkv[0].slice(some), qkv[1].view(), qkv[2].view()],
            (&sample, &all),
            &operator,
        );
        let error =
            assert_attention(&double(&forward.out).slice_move(some), &exact.unwrap(), &qkv[2], 1e-3, mask.name());
        println!("{}: {error:.1e}, {} keys a query", mask.name(), forward.pairs[0] / count as u64);
    }
}
