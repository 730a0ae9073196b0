//! The reference's gradients against finite differences, and every engine's against the reference's.

use geoattn::{Engine, Features, InstructionSet, Mask, Places, PointIndex, RelFlex, Spectral, Wanted, reference};
use ndarray::prelude::*;

use crate::support::*;

const FEATURES: [Features; 4] =
    [Features::Relu, Features::Elu, Features::Identity, Features::Favor { count: 19, seed: 3 }];

/// The error of the pairs engine's gradients where it leaves out no key that matters. All that is left is float32's
/// rounding, and far less than the promise of ten tolerances.
const PAIRS_ROUNDING: f64 = 2e-5;

/// An operator, with the errors that its output and its gradients may have.
#[derive(Clone, Copy)]
struct Run<'a> {
    relflex: RelFlex<'a>,
    tol: f64,
    gradients_within: f64,
}

impl<'a> Run<'a> {
    fn grid(mask: &'a Mask, tol: f64) -> Self {
        Self { relflex: RelFlex::new(mask).tol(tol).engine(Engine::Grid), tol, gradients_within: 10.0 * tol }
    }

    fn pairs(mask: &'a Mask, tol: f64, gradients_within: f64) -> Self {
        Self { relflex: RelFlex::new(mask).tol(tol).engine(Engine::Pairs), tol, gradients_within }
    }

    /// The spectral engine is exact but for rounding.
    fn spectral(mask: &'a Mask) -> Self {
        Self { relflex: RelFlex::new(mask), tol: 5e-6, gradients_within: 3e-5 }
    }

    fn on(self, isa: InstructionSet) -> Self {
        Self { relflex: self.relflex.instruction_set(isa), ..self }
    }
}

/// Makes a mask from its parameters, in the order of their gradients.
type Builder = fn(&[ArrayD<f64>]) -> Mask;

fn parametrised_masks() -> Vec<(Builder, Vec<ArrayD<f64>>)> {
    let positive = |shape: &[usize]| vec![uniform(shape, 1.0, 5) + 0.7];
    let spectral: Builder = |parameters| {
        let [weights, phases] = [1, 2].map(|at| parameters[at].view().into_dimensionality().unwrap());
        let waves = Spectral::new(parameters[0].view().into_dimensionality().unwrap(), weights).unwrap();
        waves.phases(phases).unwrap().floor(0.2).unwrap().into()
    };
    let waves = |heads: usize| {
        vec![normal(&[heads, 3, 2][..], 5) * 0.2, normal(&[heads, 3][..], 6), normal(&[heads, 3][..], 7)]
    };
    vec![
        (|parameters| Mask::gaussian(parameters[0].clone()).unwrap(), positive(&[])),
        (|parameters| Mask::laplace(parameters[0].clone()).unwrap(), positive(&[2, 2])),
        (|parameters| Mask::poisson(parameters[0].clone()).unwrap(), positive(&[2])),
        (|parameters| Mask::radial(parameters[0].view(), [2.0, 3.0]).unwrap(), positive(&[6])),
        (|parameters| Mask::radial(parameters[0].view(), 2.5).unwrap(), positive(&[2, 5])),
        (|parameters| Mask::custom_by_head(parameters[0].view(), array![[2.0, 2.5]]).unwrap(), positive(&[2, 5, 6])),
        (spectral, waves(2)),
        (spectral, waves(1)),
    ]
}

#[test]
fn the_reference_matches_finite_differences() {
    let cases = FEATURES.map(Some).into_iter().chain([None]).flat_map(|features| [(features, false), (features, true)]);
    for ((features, cross), (build, parameters)) in
        cases.flat_map(|case| parametrised_masks().into_iter().map(move |mask| (case, mask)))
    {
        let keys = if cross { 9 } else { 7 };
        let mut inputs: Vec<_> = qkv([7, keys], 2, [3, 4]).map(Array::into_dyn).into();
        if features == Some(Features::Identity) {
            inputs[..2].iter_mut().for_each(|x| *x = x.abs() + 0.1);
        }
        inputs.extend([uniform(&[7, 2, 2][..], 3.0, 1)].into_iter().chain(cross.then(|| uniform(&[9, 2][..], 3.0, 2))));
        let first_parameter = inputs.len();
        inputs.extend(parameters);
        let grad_out = normal((7, 2, 4), 4);
        let run = |inputs: &[ArrayD<f64>]| {
            let qkv = [0, 1, 2].map(|at| inputs[at].view().into_dimensionality::<Ix3>().unwrap());
            let queries = PointIndex::packed(inputs[3].view(), &[3, 7]).unwrap();
            let keys = cross.then(|| PointIndex::packed(inputs[4].view(), &[5, 9]).unwrap());
            let places: Places = keys.as_ref().map_or((&queries).into(), |keys| (&queries, keys).into());
            let mask = build(&inputs[first_parameter..]);
            let (out, gradients) = match features {
                Some(features) => (
                    reference::relflex_attention(qkv, places, &mask, features),
                    reference::relflex_attention_backward(qkv, places, &mask, features, grad_out.view(), everything()),
                ),
                None => (
                    reference::fast_mult(qkv[2], places, &mask),
                    reference::fast_mult_backward(qkv[2], places, &mask, grad_out.view(), everything()),
                ),
            };
            ((out.unwrap() * &grad_out).sum(), listed(&gradients.unwrap()))
        };
        let (gradients, first) = (run(&inputs).1, if features.is_some() { 0 } else { 2 });
        assert_eq!(gradients.len(), inputs.len() - first);
        for (input, (name, analytic)) in (first..).zip(gradients) {
            let numeric = finite_differences(&inputs, input, |inputs| run(inputs).0);
            let error = relative(&analytic, &numeric);
            assert!(
                error < 1e-6,
                "{}, {features:?}: {name} is off by {error:e}",
                build(&inputs[first_parameter..]).name()
            );
        }
    }
}

/// Attention and FastMult, forward and backward, with each set of gradients that takes a path of its own.
fn check(places: Places, qkv: &[Array3<f64>; 3], mask: &Mask, features: Features, runs: &[Run]) {
    let (inputs, grad_out) = (qkv.each_ref().map(single), normal((qkv[0].dim().0, qkv[2].dim().1, qkv[2].dim().2), 4));
    let parameters = if mask.name() == "uniform" { Wanted::NONE } else { Wanted::MASK };
    let all = Wanted::QKV | Wanted::POSITIONS | parameters;
    let out = reference::relflex_attention(views(qkv), places, mask, features).unwrap();
    let product = reference::fast_mult(qkv[2].view(), places, mask).unwrap();
    let exact =
        reference::relflex_attention_backward(views(qkv), places, mask, features, grad_out.view(), all).unwrap();
    let exact_product = reference::fast_mult_backward(qkv[2].view(), places, mask, grad_out.view(), all).unwrap();
    for &Run { relflex, tol, gradients_within: within } in runs {
        let (relflex, u, grad_out) = (relflex.features(features), inputs[2].view(), single(&grad_out));
        let (forward, multiplied) =
            (relflex.attention(views(&inputs), places).unwrap(), relflex.fast_mult(u, places).unwrap());
        let case = format!("{}, {features:?}, tol {tol:e}, {}", mask.name(), forward.plans[0]);
        assert_attention(&double(&forward.out), &out, &qkv[2], tol, &case);
        assert!(relative(&double(&multiplied.out), &product) <= tol, "FastMult, {case}");
        for wanted in [Wanted::QKV | parameters, Wanted::V | Wanted::POSITIONS, Wanted::Q | Wanted::K] {
            let got = relflex.attention_backward(views(&inputs), places, &forward, grad_out.view(), wanted).unwrap();
            assert_gradients(&got, &exact, within, &case);
        }
        for wanted in [Wanted::V | parameters, Wanted::POSITIONS] {
            let got = relflex.fast_mult_backward(u, places, &multiplied, grad_out.view(), wanted).unwrap();
            assert_gradients(&got, &exact_product, within, &format!("FastMult, {case}"));
        }
    }
}

/// The gradient of one scale for all heads is a single sum of random signs, which may cancel to nothing.
fn curves_by_head(scale: f64) -> [Mask; 3] {
    [Mask::gaussian, Mask::laplace, Mask::poisson].map(|build| build([scale; 2]).unwrap())
}

#[test]
fn local_engines_match_the_reference_at_every_tolerance() {
    for axes in 1..=3 {
        let index = PointIndex::new(uniform((601, axes), [40.0, 9.0, 5.0][axes - 1], 1).view()).unwrap();
        let masks = curves_by_head(1.0).into_iter().chain(local_masks(1.0, axes).split_off(3));
        for (mask, turn) in masks.zip(axes..) {
            let at = |&tol: &f64| {
                // These clouds reach past the first two masks' cut-off, and past Poisson's at the loosest tolerance.
                let within = match mask.name() {
                    "gaussian" | "laplace" => 1.5 * tol,
                    "poisson" => PAIRS_ROUNDING.max(tol / 20.0),
                    _ => PAIRS_ROUNDING,
                };
                [Run::grid(&mask, tol), Run::pairs(&mask, tol, within)]
            };
            let runs: Vec<_> = in_turn(&[[1e-2, 1e-4], [1e-3, 1e-5]], turn).iter().flatten().flat_map(at).collect();
            check((&index).into(), &qkv([601; 2], 2, [7, 5]), &mask, Features::Relu, &runs);
        }
    }
}

#[test]
fn local_engines_match_on_every_instruction_set() {
    // Ragged cross attention, with positions and scales that differ by head and axis.
    let queries = PointIndex::packed(uniform((331, 2, 3), 4.0, 1).view(), &[200, 200, 217, 331]).unwrap();
    let keys = PointIndex::packed(uniform((419, 3), 4.0, 2).view(), &[290, 301, 301, 419]).unwrap();
    let scales = uniform((2, 3), 1.0, 3) + 0.8;
    let mut masks = local_masks(1.0, 3).split_off(3);
    masks.extend(
        [Mask::gaussian(scales.clone()), Mask::laplace(scales.clone()), Mask::poisson(scales)].map(Result::unwrap),
    );
    let sets = InstructionSet::available();
    for (turn, (mask, features)) in masks.iter().zip(FEATURES.into_iter().cycle()).enumerate() {
        let mut qkv = qkv([331, 419], 2, [21, 18]);
        if features == Features::Identity {
            qkv[..2].iter_mut().for_each(|x| *x = x.abs());
        }
        // Each set meets a grid under at least one table and one curve, which are the two kinds of convolution.
        let grids = in_turn(&sets, turn).iter().map(|&isa| Run::grid(mask, 1e-3).on(isa));
        // The Gaussian's cut-off just reaches into this cloud.
        let within = if mask.name() == "gaussian" { 5e-5 } else { PAIRS_ROUNDING };
        let runs: Vec<_> = grids.chain(sets.iter().map(|&isa| Run::pairs(mask, 1e-3, within).on(isa))).collect();
        check((&queries, &keys).into(), &qkv, mask, features, &runs);
    }
}

#[test]
fn the_spectral_engine_is_exact_to_rounding_on_every_instruction_set() {
    for (features, axes) in FEATURES.into_iter().zip([1, 2, 3, 6]) {
        let queries =
            PointIndex::packed((uniform((731, 3, axes), 9.0, 1) + 6e6).view(), &[600, 600, 617, 731]).unwrap();
        let keys = PointIndex::packed((uniform((919, axes), 9.0, 2) + 6e6).view(), &[790, 801, 801, 919]).unwrap();
        for (mask, sizes) in
            [(spectral_mask(3, axes), [21, 18]), (spectral_mask(1, axes), [16, 16]), (Mask::uniform(), [5, 33])]
        {
            let mut qkv = qkv([731, 919], 3, sizes);
            if features == Features::Identity {
                qkv[..2].iter_mut().for_each(|x| *x = x.abs());
            }
            let on = |isa| Run::spectral(&mask).on(isa);
            check(
                (&queries, &keys).into(),
                &qkv,
                &mask,
                features,
                &InstructionSet::available().into_iter().map(on).collect::<Vec<_>>(),
            );
        }
    }
}

/// 30 waves take a part of every size, and the last cloud ends inside a tile.
#[test]
fn skipping_the_zeros_of_relu_is_exact_too() {
    let index = PointIndex::packed(uniform((411, 3), 9.0, 1).view(), &[1, 300, 411]).unwrap();
    let waves = Spectral::new((normal((3, 15, 3), 7) * 0.1).view(), normal((3, 15), 8).view()).unwrap();
    let (mask, mut qkv) = (waves.floor(0.05).unwrap().into(), qkv([411; 2], 3, [21, 48]));
    qkv[..2].iter_mut().for_each(|x| x.slice_mut(s![40..50, .., ..]).fill(-1.0));
    let on = |isa| Run::spectral(&mask).on(isa);
    let runs: Vec<_> = InstructionSet::available().into_iter().map(on).collect();
    check((&index).into(), &qkv, &mask, Features::Relu, &runs);
}

#[test]
fn a_mask_narrower_than_the_spacing_keeps_the_slopes_of_its_neighbours() {
    let lattice = Array2::from_shape_fn((512, 3), |(point, axis)| (point >> (3 * axis) & 7) as f64);
    let index = PointIndex::new(lattice.view()).unwrap();
    let (u, grad_out) = (normal((512, 1, 3), 1), normal((512, 1, 3), 2));
    for mask in [Mask::gaussian(0.2), Mask::laplace(0.07), Mask::poisson(0.015)].map(Result::unwrap) {
        let (relflex, wanted) = (RelFlex::new(&mask), Wanted::POSITIONS | Wanted::MASK);
        let forward = relflex.fast_mult(single(&u).view(), &index).unwrap();
        let got = relflex.fast_mult_backward(single(&u).view(), &index, &forward, single(&grad_out).view(), wanted);
        let exact = reference::fast_mult_backward(u.view(), &index, &mask, grad_out.view(), wanted).unwrap();
        assert_gradients(&got.unwrap(), &exact, PAIRS_ROUNDING, mask.name());
    }
}

/// The strays share their tile with a query among the keys, so the forward pass reaches those for them by luck.
#[test]
fn a_query_beyond_the_reach_of_every_key_hands_them_its_gradient() {
    let [queries, keys] =
        [array![[0.5], [6.0], [5.8]], uniform((400, 1), 1.0, 1)].map(|x| PointIndex::new(x.view()).unwrap());
    let (mask, qkv) = (Mask::gaussian(1.0).unwrap(), qkv([3, 400], 2, [6, 5]));
    let run = Run::pairs(&mask, 1e-3, PAIRS_ROUNDING);
    check((&queries, &keys).into(), &qkv, &mask, Features::Elu, &[run]);
}

#[test]
fn a_mask_far_wider_than_the_cloud_keeps_its_gradients() {
    let index = PointIndex::new(uniform((601, 3), 0.6, 1).view()).unwrap();
    for mask in [3.0, 10.0].into_iter().flat_map(curves_by_head) {
        let runs = [Run::grid(&mask, 1e-3), Run::pairs(&mask, 1e-3, PAIRS_ROUNDING)];
        check((&index).into(), &qkv([601; 2], 2, [7, 5]), &mask, Features::Relu, &runs);
    }
}

#[test]
fn a_spectral_row_whose_sum_is_zero_keeps_its_gradients() {
    let [queries, keys] = [array![[0.0]], array![[0.0], [1.0]]].map(|points| PointIndex::new(points.view()).unwrap());
    let mask = Spectral::new(array![[[0.5]]].view(), array![[1.0]].view()).unwrap().into();
    let (qkv, places) = ([array![[[1.0]]], array![[[1.0]], [[1.0]]], array![[[1.0]], [[0.0]]]], (&queries, &keys));
    let (relflex, inputs) = (RelFlex::new(&mask), qkv.each_ref().map(single));
    let forward = relflex.attention(views(&inputs), places).unwrap();
    let got = relflex.attention_backward(views(&inputs), places, &forward, inputs[0].view(), Wanted::K).unwrap();
    let exact =
        reference::relflex_attention_backward(views(&qkv), places, &mask, Features::Relu, qkv[0].view(), Wanted::K);
    assert_gradients(&got, &exact.unwrap(), 1e-3, "a sum of zero");
}

#[test]
fn the_smallest_and_largest_heads_work() {
    let index = PointIndex::new(uniform((150, 3), 3.0, 1).view()).unwrap();
    let (gaussian, spectral) = (Mask::gaussian(1.0).unwrap(), spectral_mask(1, 3));
    for sizes in [[2, 1], [256, 3], [3, 256], [64, 64]] {
        let qkv = qkv([150; 2], 1, sizes);
        let runs = [Run::grid(&gaussian, 1e-3), Run::pairs(&gaussian, 1e-3, PAIRS_ROUNDING)];
        check((&index).into(), &qkv, &gaussian, Features::Elu, &runs);
        check((&index).into(), &qkv, &spectral, Features::Elu, &[Run::spectral(&spectral)]);
    }
}

#[test]
fn only_the_wanted_gradients_come_back() {
    let (index, qkv) =
        (PointIndex::new(uniform((40, 3), 3.0, 1).view()).unwrap(), qkv([40; 2], 2, [4, 4]).each_ref().map(single));
    for mask in [Mask::gaussian(1.0).unwrap(), spectral_mask(2, 3)] {
        let relflex = RelFlex::new(&mask);
        let forward = relflex.attention(views(&qkv), &index).unwrap();
        let backward =
            |wanted| listed(&relflex.attention_backward(views(&qkv), &index, &forward, qkv[2].view(), wanted).unwrap());
        let all = backward(everything());
        for (at, wanted) in [Wanted::Q, Wanted::K, Wanted::V, Wanted::POSITIONS].into_iter().enumerate() {
            assert_eq!(backward(wanted), all[at..=at]);
        }
        assert_eq!(backward(Wanted::MASK), all[4..]);
        assert!(backward(Wanted::NONE).is_empty());
    }
}
