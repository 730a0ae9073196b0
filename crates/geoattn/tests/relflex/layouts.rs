//! Batches, strides, stored types and threads change nothing.

use geoattn::half::{bf16, f16};
use geoattn::{Element, Engine, Features, Mask, PointIndex, RelFlex, Wanted, reference};
use ndarray::prelude::*;

use crate::support::*;

fn operators() -> Vec<(Mask, Engine)> {
    let local = local_masks(1.0, 3).into_iter().flat_map(|mask| [(mask.clone(), Engine::Grid), (mask, Engine::Pairs)]);
    local.chain([(spectral_mask(2, 3), Engine::Spectral)]).collect()
}

#[test]
fn the_bits_do_not_depend_on_the_threads() {
    let (points, qkv) =
        (normal((9001, 3), 1) * array![3.0, 2.0, 0.3], qkv([9001; 2], 2, [6, 5]).each_ref().map(single));
    // Each kind of mask meets one of its two engines.
    let operators = operators();
    for (mask, engine) in operators.chunks(2).enumerate().flat_map(|(turn, both)| in_turn(both, turn)).cloned() {
        let run = |threads: usize| {
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
                let (index, relflex) = (PointIndex::new(points.view()).unwrap(), RelFlex::new(&mask).engine(engine));
                let forward = relflex.attention(views(&qkv), &index).unwrap();
                let wanted = if mask.name() == "custom" { Wanted::QKV } else { everything() };
                let gradients =
                    relflex.attention_backward(views(&qkv), &index, &forward, qkv[2].view(), wanted).unwrap();
                (forward.out, forward.plans, gradients, relflex.fast_mult(qkv[2].view(), &index).unwrap().out)
            })
        };
        assert!(run(1) == run(5), "{}, {engine}", mask.name());
    }
}

#[test]
fn a_cloud_gets_the_same_bits_in_any_batch() {
    let (points, qkv) = (uniform((900, 3), 4.0, 1), qkv([900; 2], 2, [6, 5]).each_ref().map(single));
    let batch = PointIndex::packed(points.view(), &[0, 300, 300, 700, 900, 900]).unwrap();
    let alone = PointIndex::new(points.slice(s![300..700, ..])).unwrap();
    for (mask, engine) in operators() {
        let relflex = RelFlex::new(&mask).engine(engine);
        let together = relflex.attention(views(&qkv), &batch).unwrap();
        let apart = relflex.attention(qkv.each_ref().map(|x| x.slice(s![300..700, .., ..])), &alone).unwrap();
        assert_eq!(together.out.slice(s![300..700, .., ..]), apart.out);
        assert_eq!(
            together.plans.iter().map(|plan| (plan.cloud, plan.head)).collect::<Vec<_>>(),
            [(1, 0), (1, 1), (3, 0), (3, 1), (4, 0), (4, 1)]
        );
    }
}

#[test]
fn nothing_at_all_gives_nothing() {
    let none = PointIndex::packed(Array2::zeros((0, 3)).view(), &[]).unwrap();
    let (empty, five) =
        (PointIndex::new(Array2::zeros((0, 3)).view()).unwrap(), PointIndex::new(normal((5, 3), 1).view()).unwrap());
    for (mask, engine) in operators() {
        for (queries, keys, values) in [(&none, &none, 3), (&empty, &five, 3), (&five, &empty, 3), (&five, &five, 0)] {
            let (relflex, qkv) = (
                RelFlex::new(&mask).engine(engine),
                qkv([queries.len(), keys.len()], 2, [4, values]).each_ref().map(single),
            );
            let forward = relflex.attention(views(&qkv), (queries, keys)).unwrap();
            assert_eq!(forward.out, Array3::<f32>::zeros((queries.len(), 2, values)));
            let grad_out = Array3::ones(forward.out.dim());
            let gradients = relflex
                .attention_backward(views(&qkv), (queries, keys), &forward, grad_out.view(), everything())
                .unwrap();
            assert!(listed(&gradients).iter().all(|(_, gradient)| norm(gradient) == 0.0));
        }
    }
}

#[test]
fn stacked_fused_and_strided_tensors_match_packed_ones() {
    // [B, L, 3, H, D], as a projection gives it, read backwards along D.
    let (fused, points) = (single(&normal((3, 130, 3, 2, 7), 1)), uniform((3, 2, 130, 3), 4.0, 2));
    let stacked = [0, 1, 2].map(|at| fused.slice(s![.., .., at, .., ..;-1]).permuted_axes([0, 2, 1, 3]));
    let pack = |x: ArrayView4<f32>| {
        x.permuted_axes([0, 2, 1, 3]).to_shape((390, 2, 7)).unwrap().as_standard_layout().into_owned()
    };
    let pack_points = |x: ArrayView4<f64>| x.permuted_axes([0, 2, 1, 3]).to_shape((390, 2, 3)).unwrap().into_owned();
    let packed = stacked.map(pack);
    let indices =
        [PointIndex::stacked(points.view()), PointIndex::packed(pack_points(points.view()).view(), &[130, 260, 390])]
            .map(Result::unwrap);
    for (mask, engine) in operators() {
        let relflex = RelFlex::new(&mask).engine(engine);
        let (a, b) =
            (relflex.attention(stacked, &indices[0]).unwrap(), relflex.attention(views(&packed), &indices[1]).unwrap());
        assert_eq!(pack(a.out.view()), b.out);
        let a = relflex.attention_backward(stacked, &indices[0], &a, stacked[0], everything()).unwrap();
        let b = relflex.attention_backward(views(&packed), &indices[1], &b, packed[0].view(), everything()).unwrap();
        assert_eq!([&a.q, &a.k, &a.v].map(|x| pack(x.as_ref().unwrap().view())), [b.q, b.k, b.v].map(Option::unwrap));
        assert_eq!(
            pack_points(a.positions.unwrap().view().into_dimensionality().unwrap()).into_dyn(),
            b.positions.unwrap()
        );
        assert_eq!(a.mask, b.mask);
    }
}

/// A half type's result is the float32 one, rounded once.
fn check_half<T: Element + PartialEq + std::fmt::Debug>(round: fn(f32) -> T, rounding: f64) {
    let index = PointIndex::new(uniform((500, 3), 4.0, 1).view()).unwrap();
    let half = qkv([500; 2], 2, [9, 6]).map(|x| single(&x).mapv(round));
    let wide = half.each_ref().map(|x| single(&double(x)));
    for (mask, engine) in operators() {
        let relflex = RelFlex::new(&mask).engine(engine);
        let (a, b) =
            (relflex.attention(views(&half), &index).unwrap(), relflex.attention(views(&wide), &index).unwrap());
        assert_eq!(a.out, b.out.mapv(round));
        let products = (relflex.fast_mult(half[2].view(), &index), relflex.fast_mult(wide[2].view(), &index));
        assert_eq!(products.0.unwrap().out, products.1.unwrap().out.mapv(round));
        let a = relflex.attention_backward(views(&half), &index, &a, half[2].view(), Wanted::QKV).unwrap();
        let b = relflex.attention_backward(views(&wide), &index, &b, wide[2].view(), Wanted::QKV).unwrap();
        for ((name, a), (_, b)) in listed(&a).iter().zip(listed(&b)) {
            assert!(relative(a, &b) < 2.0 * rounding, "{}, {engine}, {name}: {:e}", mask.name(), relative(a, &b));
        }
    }
}

#[test]
fn half_types_are_summed_in_float32() {
    check_half(bf16::from_f32, 2f64.powi(-8));
    check_half(f16::from_f32, 2f64.powi(-11));
}

#[test]
fn a_row_of_the_matrix_reproduces_its_output() {
    let (index, qkv) =
        (PointIndex::packed(uniform((90, 3), 4.0, 1).view(), &[30, 30, 90]).unwrap(), qkv([90; 2], 2, [6, 5]));
    for (mask, _) in operators() {
        let [q, k, _] = qkv.each_ref().map(single);
        let row =
            RelFlex::new(&mask).features(Features::Elu).attention_row([q.view(), k.view()], &index, 30, 1).unwrap();
        let exact = reference::relflex_attention(views(&qkv), &index, &mask, Features::Elu).unwrap();
        assert!(relative(&row.dot(&qkv[2].slice(s![30.., 1, ..])), &exact.slice(s![30, 1, ..]).to_owned()) < 1e-12);
    }
}
