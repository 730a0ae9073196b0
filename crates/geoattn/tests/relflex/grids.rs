//! The grids of moments by themselves: how much of the tolerance they spend, and their levels.

use geoattn::{Engine, Features, Mask, PointIndex, RelFlex, Wanted, reference};
use ndarray::{concatenate, prelude::*};

use crate::support::*;

/// A result that had to be repeated more tightly is an eighth as far off, so the lower bound shows that none was.
#[test]
fn a_gaussians_grid_spends_about_a_third_of_the_tolerance() {
    let mask = Mask::gaussian(1.0).unwrap();
    for sides in [&[60.0][..], &[14.0, 11.0], &[9.0, 7.0, 5.0]] {
        let points = uniform((9000, sides.len()), 1.0, 1) * aview1(sides);
        let [all, sample] = [points.view(), points.slice(s![..300, ..])].map(|points| PointIndex::new(points).unwrap());
        let u = normal((9000, 1, 5), 2);
        let exact = reference::fast_mult(u.view(), (&sample, &all), &mask).unwrap();
        for tol in [1e-2, 1e-3, 1e-4] {
            let forward = RelFlex::new(&mask).tol(tol).engine(Engine::Grid).fast_mult(single(&u).view(), &all).unwrap();
            let spent = relative(&double(&forward.out).slice_move(s![..300, .., ..]), &exact) / tol;
            assert!((0.12..0.5).contains(&spent), "{sides:?} at {tol:e}, {}: {spent:.2}", forward.plans[0]);
        }
    }
}

/// The density falls a thousandfold from the core outwards, so queries enter at several levels.
#[test]
fn a_cusp_is_refined_only_where_points_are_dense() {
    let part = |size: f64, seed: u64| normal((4000, 3), seed) * array![size, size, size / 10.0];
    let (sparse, rows) = (part(3.0, 1), s![..;100, .., ..]);
    let points = concatenate![Axis(0), sparse, part(0.5, 2), part(0.1, 3)];
    let [sparse, all, sample] =
        [sparse.view(), points.view(), points.slice(s![..;100, ..])].map(|points| PointIndex::new(points).unwrap());
    let (qkv, mut grad_out) = (qkv([12_000; 2], 1, [5, 3]), Array3::zeros((12_000, 1, 3)));
    grad_out.slice_mut(rows).assign(&normal((120, 1, 3), 4));
    let (inputs, sampled) = (qkv.each_ref().map(single), [qkv[0].slice(rows), qkv[1].view(), qkv[2].view()]);
    for mask in [Mask::laplace, Mask::poisson].map(|build| build(array![[1.0, 1.2, 0.9]]).unwrap()) {
        let relflex = RelFlex::new(&mask).engine(Engine::Grid);
        let forward = relflex.attention(views(&inputs), &all).unwrap();
        let exact = reference::relflex_attention(sampled, (&sample, &all), &mask, Features::Relu).unwrap();
        assert_attention(&double(&forward.out).slice_move(rows), &exact, &qkv[2], 1e-3, mask.name());

        let wanted = Wanted::K | Wanted::V | Wanted::MASK;
        let got = relflex.attention_backward(views(&inputs), &all, &forward, single(&grad_out).view(), wanted);
        let (places, grad_out) = ((&sample, &all), grad_out.slice(rows));
        let exact = reference::relflex_attention_backward(sampled, places, &mask, Features::Relu, grad_out, wanted);
        assert_gradients(&got.unwrap(), &exact.unwrap(), 5e-3, mask.name());

        if mask.name() == "laplace" {
            let alone = relflex.attention(inputs.each_ref().map(|x| x.slice(s![..4000, .., ..])), &sparse).unwrap();
            let [coarse, fine] = [&alone, &forward].map(|forward| forward.plans[0].grid.as_ref().unwrap().near);
            assert!(coarse > 4.0 * fine, "{} and {}", alone.plans[0], forward.plans[0]);
        }
    }
}

/// Under FAVOR one or two keys make up a row, wherever they are, so no error of the mask's tail averages out.
#[test]
fn rows_that_live_on_single_far_keys_keep_the_tolerance() {
    for_each_seed(40, |draw| {
        let (tol, features) = (draw.spread(1e-5, 1e-2), Features::Favor { count: 37, seed: 1 });
        let points = uniform((400, 3), 1.0, draw.seed()) * aview1(&draw.pick(&[[30.0, 2.0, 2.0], [12.0, 12.0, 1.0]]));
        let [q, k] = [(); 2].map(|()| normal((400, 1, 16), draw.seed()) * 4.0);
        let (qkv, index) = ([q, k, normal((400, 1, 3), draw.seed())], PointIndex::new(points.view()).unwrap());
        let mask = draw.pick(&[Mask::gaussian, Mask::gaussian, Mask::laplace, Mask::poisson])(1.0).unwrap();
        let relflex = RelFlex::new(&mask).tol(tol).features(features).engine(Engine::Grid);
        let forward = relflex.attention(views(&qkv.each_ref().map(single)), &index).unwrap();
        let exact = reference::relflex_attention(views(&qkv), &index, &mask, features).unwrap();
        let case = format!("{}, {}", mask.name(), forward.plans[0]);
        let error = assert_attention(&double(&forward.out), &exact, &qkv[2], tol, &case);
        println!("{case}: {:.2} of {tol:.0e}", error / tol);
    });
}

/// So many pairs would take far longer than a grid. That one ran shows in a result other than theirs.
#[test]
fn a_wide_coarse_table_learns_on_a_grid() {
    let tent = |entries: usize| Array::linspace(0.0, 1.0, entries).mapv(|x: f64| (1.0 - x * x).powi(4));
    let lopsided = |shape: &[usize]| Mask::custom((uniform(shape, 1.0, 5) + 0.5).view(), 1.2).unwrap();
    let cases = [
        (Mask::radial(tent(9).view(), 1.2).unwrap(), &[2.0, 1.5][..]),
        (Mask::radial(tent(5).view(), 1.5).unwrap(), &[1.0, 1.2, 0.4]),
        (Mask::radial(tent(9).view(), 30.0).unwrap(), &[2.0, 1.5]),
        (lopsided(&[7, 9]), &[9.0, 1.0]),
        (lopsided(&[5, 4, 5]), &[1.0, 1.2, 0.7]),
    ];
    for (mask, sides) in cases {
        let [queries, keys] =
            [(4000, 1), (12_000, 2)].map(|(count, seed)| uniform((count, sides.len()), 1.0, seed) * aview1(sides));
        let [queries, sample, keys] =
            [queries.view(), queries.slice(s![..40, ..]), keys.view()].map(|points| PointIndex::new(points).unwrap());
        let (qkv, mut grad_out, rows) = (qkv([4000, 12_000], 1, [5, 3]), normal((4000, 1, 3), 4), s![..40, .., ..]);
        grad_out.slice_mut(s![40.., .., ..]).fill(0.0);
        let (relflex, inputs, places) = (RelFlex::new(&mask), qkv.each_ref().map(single), (&queries, &keys));
        let forward = relflex.attention(views(&inputs), places).unwrap();
        let [got, by_pairs] = [relflex, relflex.engine(Engine::Pairs)].map(|relflex| {
            relflex
                .attention_backward(views(&inputs), places, &forward, single(&grad_out).view(), Wanted::MASK)
                .unwrap()
        });
        assert_ne!(listed(&got), listed(&by_pairs), "{} on {sides:?}", mask.name());

        let (sampled, places) = ([qkv[0].slice(rows), qkv[1].view(), qkv[2].view()], (&sample, &keys));
        let exact = reference::relflex_attention_backward(
            sampled,
            places,
            &mask,
            Features::Relu,
            grad_out.slice(rows),
            Wanted::MASK,
        );
        assert_gradients(&got, &exact.unwrap(), 5e-3, mask.name());
    }
}
