//! The reference against values that are known, and against finite differences.

use geoattn::reference::{softmax_attention, softmax_attention_backward};
use geoattn::{Mask, MaskedSoftmax, Places, PointIndex};
use ndarray::prelude::*;

use crate::common::*;
use crate::everything;
use crate::points::*;

#[test]
fn two_keys_are_weighed_by_logit_and_mask() {
    let [queries, keys] = [array![[0.0]], array![[1.0], [-2.0]]].map(|at| PointIndex::new(at.view()).unwrap());
    let qkv = [array![[[2.0]]], array![[[0.5]], [[1.5]]], array![[[1.0]], [[0.0]]]];
    let first = |mask: Mask| {
        let operator = MaskedSoftmax::new(&mask);
        let row = operator.attention_row([single(&qkv[0]).view(), single(&qkv[1]).view()], (&queries, &keys), 0, 0);
        let out = softmax_attention(views(&qkv), (&queries, &keys), &operator).unwrap()[(0, 0, 0)];
        assert!((row.unwrap()[0] - out).abs() < 1e-15);
        out
    };
    let share = |near: f64, far: f64| 1f64.exp() * near / (1f64.exp() * near + 3f64.exp() * far);
    assert!((first(Mask::gaussian(1.0).unwrap()) - share((-0.5f64).exp(), (-2f64).exp())).abs() < 1e-15);
    assert!((first(Mask::poisson(1.0).unwrap()) - share(0.25, 0.04)).abs() < 1e-15);
    assert!((first(Mask::ball(2.0).unwrap()) - share(1.0, 1.0)).abs() < 1e-15);
    // Both values of this Gaussian underflow.
    assert_eq!(
        [Mask::gaussian(1e-3), Mask::ball(1.0), Mask::ball(0.9)].map(|mask| first(mask.unwrap())),
        [1.0, 1.0, 0.0]
    );
}

#[test]
fn the_gradients_match_finite_differences() {
    type Builder = fn(&ArrayD<f64>) -> geoattn::Result<Mask>;
    let masks: [(Builder, &[usize]); 6] = [
        (|scale| Mask::gaussian(scale.clone()), &[]),
        (|scale| Mask::laplace(scale.clone()), &[4, 2]),
        (|scale| Mask::poisson(scale.clone()), &[4]),
        (|table| Mask::radial(table.view(), 5.0), &[4, 5]),
        (|table| Mask::custom(table.view(), array![[4.0, 3.5]]), &[5, 6]),
        (|_| Mask::ball(4.5), &[]),
    ];
    for ((build, shape), cross) in masks.into_iter().flat_map(|mask| [(mask, false), (mask, true)]) {
        let keys = if cross { 9 } else { 7 };
        let kept: Vec<_> = (0..keys).map(|key| key != 1).collect();
        let mut inputs = vec![normal(&[7, 4, 3][..], 1), normal(&[keys, 2, 3][..], 2), normal(&[keys, 2, 2][..], 3)];
        inputs.extend([uniform(&[7, 4, 2][..], 3.0, 1)].into_iter().chain(cross.then(|| uniform(&[9, 2][..], 3.0, 2))));
        inputs.push(uniform(shape, 1.0, 5) + 0.7);
        let grad_out = normal((7, 4, 3), 4);
        let run = |inputs: &[ArrayD<f64>]| {
            let qkv = [0, 1, 2].map(|at| inputs[at].view().into_dimensionality::<Ix3>().unwrap());
            let queries = PointIndex::packed(inputs[3].view(), &[3, 7]).unwrap();
            let keys = cross.then(|| PointIndex::packed(inputs[4].view(), &[5, 9]).unwrap());
            let (places, mask) = (Places::new(&queries, keys.as_ref()), build(&inputs[inputs.len() - 1]).unwrap());
            let operator = MaskedSoftmax::new(&mask).scale(0.7).key_mask(&kept).log_sums(true);
            let gradients = softmax_attention_backward(qkv, places, &operator, grad_out.view(), everything(&mask));
            ((softmax_attention(qkv, places, &operator).unwrap() * &grad_out).sum(), listed(&gradients.unwrap()))
        };
        for (input, (name, analytic)) in run(&inputs).1.into_iter().enumerate() {
            let error = norm(&(&analytic - finite_differences(&inputs, input, |inputs| run(inputs).0)));
            assert!(error <= 1e-6 * norm(&analytic), "{shape:?}: {name} is off by {error:e}");
        }
    }
}
