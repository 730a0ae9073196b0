//! What must hold for any cloud, mask and tolerance, on cases that are drawn from a seed.

use geoattn::{Engine, Features, InstructionSet, Mask, PointIndex, RelFlex, Spectral, Wanted, reference};
use ndarray::{concatenate, prelude::*};

use crate::support::*;

/// A few parts of different kinds, sizes and densities, a few units apart.
fn cloud(draw: &mut Draw, most: usize, axes: usize) -> Array2<f64> {
    let parts = draw.count(1, 4);
    let part = |_| {
        let (shape, seed) = ((draw.count(1, most / parts), axes), draw.seed());
        let unit = match draw.count(0, 4) {
            0 => normal(shape, seed),
            1 => uniform(shape, 1.0, seed).powi(6),
            2 => uniform(shape, 12.0, seed).floor() / 6.0,
            3 => (uniform((shape.0, 1), 9.0, seed) + uniform((1, axes), 6.0, seed)).sin(),
            _ => uniform(shape, 2.0, seed),
        };
        // One side in five is flat.
        let sides = Array::from_shape_simple_fn(axes, || draw.pick(&[0.0, 1.0, 1.0, 1.0, 1.0]) * draw.spread(0.1, 5.0));
        unit * sides + normal(axes, draw.seed()) * 2.0
    };
    let parts: Vec<_> = (0..parts).map(part).collect();
    concatenate(Axis(0), &parts.iter().map(|part| part.view()).collect::<Vec<_>>()).unwrap()
}

/// A mask of distance alone, for a given unit of length.
fn isotropic(draw: &mut Draw) -> impl Fn(f64) -> Mask + use<> {
    let (kind, scales) = (draw.count(0, 3), [(); 2].map(|()| draw.spread(0.05, 10.0)));
    let table = uniform(draw.count(3, 12), 1.0, draw.seed());
    move |unit| {
        let scales = scales.map(|scale| scale * unit);
        match kind {
            0 => Mask::gaussian(scales),
            1 => Mask::laplace(scales),
            2 => Mask::poisson(scales),
            _ => Mask::radial(table.view(), scales),
        }
        .unwrap()
    }
}

/// A mask for two heads.
fn mask(draw: &mut Draw, axes: usize) -> Mask {
    let scales = Array::from_shape_simple_fn((2, axes), || draw.spread(0.5, 2.0)) * draw.spread(0.05, 10.0);
    let (waves, seed) = (draw.count(1, 13), draw.seed());
    match draw.count(0, 7) {
        0 => Mask::gaussian(scales).unwrap(),
        1 => Mask::laplace(scales).unwrap(),
        2 => Mask::poisson(scales).unwrap(),
        3 => Mask::custom(uniform(vec![draw.count(3, 8); axes], 1.0, seed).view(), scales).unwrap(),
        4 => {
            let frequencies = normal((2, waves, axes), seed) * 0.1;
            Spectral::new(frequencies.view(), normal((2, waves), seed + 1).view()).unwrap().into()
        }
        _ => isotropic(draw)(1.0),
    }
}

/// Grids are forced most often, since the planner seldom gives them a cloud that is small enough for the reference.
fn operator<'a>(draw: &mut Draw, mask: &'a Mask, tol: f64) -> RelFlex<'a> {
    let engine = draw.pick(&[Engine::Auto, Engine::Pairs, Engine::Grid, Engine::Grid]);
    let engine = if mask.name() == "spectral" { Engine::Auto } else { engine };
    RelFlex::new(mask).tol(tol).engine(engine).instruction_set(draw.pick(&InstructionSet::available()))
}

fn attend(relflex: RelFlex, qkv: &[Array3<f64>; 3], points: &Array2<f64>) -> Array3<f64> {
    let index = PointIndex::new(points.view()).unwrap();
    double(&relflex.attention(views(&qkv.each_ref().map(single)), &index).unwrap().out)
}

#[test]
fn any_plan_keeps_its_tolerance() {
    for_each_seed(60, check_any_plan);
}

/// In this case cells are three scales wide, and most queries lie a few scales off the keys.
#[test]
fn large_cells_keep_the_tolerance_in_a_gaussians_tail() {
    check_any_plan(&mut Draw::new(875));
}

fn check_any_plan(draw: &mut Draw) {
    let (axes, tol) = (draw.pick(&[1, 2, 3, 3, 3]), draw.spread(1e-5, 1e-2));
    let origin = draw.pick(&[0.0, 6e6]);
    let [queries, keys] = [300, 2500].map(|most| PointIndex::new((cloud(draw, most, axes) + origin).view()).unwrap());
    let both_sides = PointIndex::new((cloud(draw, 900, axes) + origin).view()).unwrap();
    let (lengths, places) = match draw.pick(&[true, false]) {
        true => ([queries.len(), keys.len()], (&queries, &keys).into()),
        false => ([both_sides.len(); 2], geoattn::Places::from(&both_sides)),
    };
    let (mask, features) = (mask(draw, axes), draw.pick(&[Features::Relu, Features::Relu, Features::Elu]));
    let relflex = operator(draw, &mask, tol).features(features);
    let qkv = qkv(lengths, 2, [draw.count(1, 18), draw.pick(&[1, 5, 16])]);
    let (inputs, grad_out) = (qkv.each_ref().map(single), normal((lengths[0], 2, qkv[2].dim().2), 4));

    let forward = relflex.attention(views(&inputs), places).unwrap();
    let (name, plans) = (mask.name(), &forward.plans);
    let case = format!("{name} on {lengths:?} points of {axes} axes, {:?}; {}; {}", qkv[2].dim(), plans[0], plans[1]);
    let exact = reference::relflex_attention(views(&qkv), places, &mask, features).unwrap();
    assert_attention(&double(&forward.out), &exact, &qkv[2], tol, &case);

    // The promise for any u, since a few rows may cancel however random it is.
    let product = double(&relflex.fast_mult(inputs[2].view(), places).unwrap().out);
    let [exact, size] = [qkv[2].clone(), qkv[2].abs()].map(|u| reference::fast_mult(u.view(), places, &mask).unwrap());
    let error = norm(&(product - &exact)) / norm(&size).max(norm(&exact)).max(1e-30);
    assert!(error <= tol, "{case}: FastMult is off by {error:.2e} at tol {tol:.2e}");

    let by_v = relflex.attention_backward(views(&inputs), places, &forward, single(&grad_out).view(), Wanted::V);
    let exact = reference::relflex_attention_backward(views(&qkv), places, &mask, features, grad_out.view(), Wanted::V);
    let (by_v, exact) = (double(&by_v.unwrap().v.unwrap()), exact.unwrap().v.unwrap());
    let error = norm(&(by_v - &exact)) / norm(&exact).max(1e-3 * norm(&grad_out));
    assert!(error <= 10.0 * tol, "{case}: the gradient of v is off by {error:.2e} at tol {tol:.2e}");
}

#[test]
fn order_place_bearing_and_unit_change_nothing() {
    for_each_seed(20, |draw| {
        let (points, masks, tol) = (cloud(draw, 2000, 3), isotropic(draw), draw.spread(1e-4, 1e-2));
        let (qkv, unit) = (qkv([points.nrows(); 2], 2, [7, 3]), draw.spread(1e-4, 1e4));
        let order = draw.order(points.nrows());
        // A reflection in a random plane, which is as hard for a grid as any rotation.
        let normal = normal((3, 1), draw.seed());
        let mirror = Array2::eye(3) - normal.dot(&normal.t()) * 2.0 / normal.pow2().sum();
        let moved = (points.select(Axis(0), &order).dot(&mirror) + array![7e5, 5e6, 30.0]) * unit;

        let still = attend(operator(draw, &masks(1.0), tol), &qkv, &points);
        let moved =
            attend(operator(draw, &masks(unit), tol), &qkv.each_ref().map(|x| x.select(Axis(0), &order)), &moved);
        assert_attention(&moved, &still.select(Axis(0), &order), &qkv[2], 2.0 * tol, masks(1.0).name());
    });
}

#[test]
fn attention_is_an_average_that_is_linear_in_the_values() {
    for_each_seed(20, |draw| {
        let (points, mask, tol) = (cloud(draw, 2000, 3), isotropic(draw)(1.0), draw.spread(1e-4, 1e-2));
        let [q, k, mut v] = qkv([points.nrows(); 2], 2, [7, 4]);
        let mixture = &v.slice(s![.., .., 0]) * 0.5 - &v.slice(s![.., .., 1]) * 2.0;
        v.slice_mut(s![.., .., 2]).assign(&mixture);
        v.slice_mut(s![.., .., 3]).fill(1.0);
        // These features are positive, so every row has at least its own weight, which is far above ε.
        let out = attend(operator(draw, &mask, tol).features(Features::Elu), &[q, k, v], &points);
        let column = |at: usize| out.slice(s![.., .., at]).to_owned();
        assert!(relative(&(column(0) * 0.5 - column(1) * 2.0), &column(2)) <= tol, "{}", mask.name());
        assert!(column(3).iter().all(|one| (one - 1.0).abs() <= 10.0 * tol), "{}", mask.name());
    });
}

#[test]
fn fast_mult_has_its_backward_pass_as_its_adjoint() {
    for_each_seed(20, |draw| {
        let (axes, tol) = (draw.count(1, 3), draw.spread(1e-4, 1e-2));
        let (index, mask) = (PointIndex::new(cloud(draw, 2000, axes).view()).unwrap(), mask(draw, axes));
        let (relflex, shape) = (operator(draw, &mask, tol), (index.len(), 2, draw.count(1, 20)));
        let u = single(&normal(shape, 1));
        let forward = relflex.fast_mult(u.view(), &index).unwrap();
        // Against M u itself, the product is ‖M u‖², which cannot cancel.
        let back = relflex.fast_mult_backward(u.view(), &index, &forward, forward.out.view(), Wanted::V).unwrap();
        let (ahead, behind) = (double(&forward.out).pow2().sum(), (double(&back.v.unwrap()) * double(&u)).sum());
        assert!((ahead - behind).abs() <= 10.0 * tol * ahead, "{}: {ahead} and {behind}", mask.name());
    });
}
