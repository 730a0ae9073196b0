//! RayRoPE against its definition in float64, which takes each mean by quadrature and each gradient by differences.

use std::f64::consts::TAU;

use burn::tensor::TensorData;
use geoattn_data::random_rig;
use glam::DVec2;
use ndarray::{Array2, Array3, ArrayD, Ix2, Ix3};
use rand::Rng;

use super::*;

const PATCH: usize = 8;
const HEADS: usize = 2;

/// A token: its view, and the pixel at its patch's top left corner.
type Token = (Viewpoint, [f64; 2]);

fn tokens(views: &[Viewpoint]) -> Vec<Token> {
    let corners = |&view: &Viewpoint| {
        patch_centres(view.grid(PATCH), PATCH as f64).map(move |centre| (view, centre.map(|x| x - 4.0)))
    };
    views.iter().flat_map(corners).collect()
}

/// A token's coordinates at a depth in the frame of the view `from`, each with its longest period.
fn coordinates(from: &Viewpoint, (view, [left, top]): &Token, depth: f64, size: usize) -> Vec<[f64; 2]> {
    let (camera, in_frame) =
        (view.camera().unwrap(), |point: [f64; 3]| from.pose.inverse().transform_point3(point.into()));
    let mut all = in_frame(camera.centre()).to_array().map(|x| [x, 4.0]).to_vec();
    for [x, y] in if size.is_multiple_of(24) { &[[0.0, 0.0], [8.0, 0.0], [0.0, 8.0]][..] } else { &[[4.0, 4.0]] } {
        let seen = from.k * in_frame(camera.lift([left + x, top + y], depth).unwrap());
        let [width, height] = from.size.map(|side| side as f64);
        let g = DVec3::new(seen.x / width - seen.z / 2.0, seen.y / height - seen.z / 2.0, seen.z);
        all.extend([[g.x / g.length(), 8.0], [g.y / g.length(), 8.0], [g.z.abs().min(10.0), 80.0]]);
    }
    all
}

/// The mean of e^(iθ) for each pair of channels.
fn means(from: &Viewpoint, token: &Token, [m, sigma]: [f64; 2], size: usize) -> Vec<DVec2> {
    let [near, far] = [m - sigma, m + sigma].map(|log| coordinates(from, token, log.min(3.0).exp().max(0.01), size));
    let mean = |pair: usize| {
        let (level, [start, period], end) = (pair / near.len(), near[pair % near.len()], far[pair % near.len()][0]);
        let turn =
            |share: f64| DVec2::from_angle(TAU * (start + share * (end - start)) * 3.0_f64.powi(level as i32) / period);
        // Simpson's rule.
        let panel =
            |at: u8| [(0.0, 1.0), (0.5, 4.0), (1.0, 1.0)].map(|(x, weight)| weight * turn((f64::from(at) + x) / 64.0));
        if (level + 1) * near.len() > size / 2 {
            DVec2::X
        } else {
            (0..64).flat_map(panel).sum::<DVec2>() / (6.0 * 64.0)
        }
    };
    (0..size / 2).map(mean).collect()
}

/// The attention's output, from q, k, v and the spans of the queries and of the keys.
fn reference([queries, keys]: [&[&[Viewpoint]]; 2], inputs: &[ArrayD<f64>]) -> Array3<f64> {
    let [q, k, v] = [0, 1, 2].map(|at| inputs[at].view().into_dimensionality::<Ix3>().unwrap());
    let span = |side: usize, row: usize| {
        [0, 1].map(|at| inputs[3 + side].view().into_dimensionality::<Ix2>().unwrap()[(row, at)])
    };
    let (size, mut out, mut row, mut first) = (q.dim().2, Array3::zeros(q.dim()), 0, 0);
    let turned = |x: ndarray::ArrayView3<f64>, row: usize, head: usize, means: &[DVec2]| {
        let pair = |at: usize| DVec2::new(x[(row, head, at)], x[(row, head, at + size / 2)]);
        Vec::from_iter(means.iter().enumerate().map(|(at, mean)| DVec2::new(mean.x, -mean.y).rotate(pair(at))))
    };
    for (views, keys) in queries.iter().zip(keys.iter().map(|views| tokens(views))) {
        for from in *views {
            let seen =
                Vec::from_iter(keys.iter().zip(first..).map(|(token, at)| (at, means(from, token, span(1, at), size))));
            for token in tokens(&[*from]) {
                let own = means(from, &token, span(0, row), size);
                for head in 0..HEADS {
                    let (query, mut total, mut sums) = (turned(q, row, head, &own), 0.0, vec![DVec2::ZERO; size / 2]);
                    for (at, means) in &seen {
                        let logit: f64 = query.iter().zip(turned(k, *at, head, means)).map(|(a, b)| a.dot(b)).sum();
                        let weight = (logit / (size as f64).sqrt()).exp();
                        total += weight;
                        sums.iter_mut()
                            .zip(turned(v, *at, head, means))
                            .for_each(|(sum, value)| *sum += weight * value);
                    }
                    for (at, (sum, mean)) in sums.iter().zip(&own).enumerate() {
                        [out[(row, head, at)], out[(row, head, at + size / 2)]] = mean.rotate(sum / total).into();
                    }
                }
                row += 1;
            }
        }
        first += keys.len();
    }
    out
}

#[test]
fn rayrope_and_its_gradients_match_the_definition() {
    let views = |seed: u64, sizes: &[[usize; 2]]| {
        Vec::from_iter(
            random_rig(seed, 1.0).frames.iter().zip(sizes).map(|(frame, &size)| Viewpoint::new(frame, size).unwrap()),
        )
    };
    let (first, mut second) = (views(1, &[[24, 16], [16, 16], [16, 24]]), views(2, &[[16, 16], [24, 16]]));
    // This camera has the other's tokens behind it.
    second[1].pose *= glam::DAffine3::from_rotation_y(2.8);
    let sides: [&[&[Viewpoint]]; 2] = [&[&first[1..], &second], &[&first, &second]];
    let (random, device) = (&mut geoattn_tasks::random::random(0, 0), Device::flex().autodiff());
    for size in [16, 24, 40, 48] {
        let mut draw =
            |shape: &[usize]| ArrayD::from_shape_simple_fn(shape, || f64::from(random.random_range(-1.5..1.5_f32)));
        let mut inputs =
            [&[20, HEADS, size][..], &[26, HEADS, size], &[26, HEADS, size], &[20, 2], &[26, 2]].map(&mut draw);
        // A span of no length, one past both limits, and a short one.
        for spans in &mut inputs[3..] {
            spans.slice_mut(ndarray::s![..3, ..]).assign(&Array2::from(vec![
                [0.5, 0.0],
                [-0.5, 4.5],
                [0.25, 0.031_25],
            ]));
        }
        let (grad_out, directions) = (draw(&[20, HEADS, size]), inputs.each_ref().map(|x| draw(x.shape())));

        let data = |x: &ArrayD<f64>| TensorData::new(x.iter().map(|&x| x as f32).collect(), x.shape().to_vec());
        let qkv = [0, 1, 2].map(|at| Tensor::<3>::from_data(data(&inputs[at]), &device).require_grad());
        let spans = [3, 4].map(|at| Tensor::<2>::from_data(data(&inputs[at]), &device).require_grad());
        let out = RayRope::new(sides, PATCH, size).unwrap().attend(qkv.clone(), spans.clone()).unwrap();
        let gradients = (out.clone() * Tensor::from_data(data(&grad_out), &device)).sum().backward();

        let (exact, found) = (reference(sides, &inputs), out.into_data());
        let error: f64 = found.iter::<f64>().zip(&exact).map(|(found, exact)| (found - exact).powi(2)).sum();
        assert!((error / exact.pow2().sum()).sqrt() < 3e-6, "{size} channels: the output is off by {error}");

        let of_qkv = qkv.iter().map(|x| x.grad(&gradients).unwrap().into_data());
        for (at, gradient) in of_qkv.chain(spans.iter().map(|x| x.grad(&gradients).unwrap().into_data())).enumerate() {
            let moved = |step: f64| {
                let mut inputs = inputs.clone();
                inputs[at].scaled_add(step, &directions[at]);
                (reference(sides, &inputs).into_dyn() * &grad_out).sum()
            };
            let found: f64 = gradient.iter::<f64>().zip(&directions[at]).map(|(slope, step)| slope * step).sum();
            let (exact, length) =
                ((moved(1e-6) - moved(-1e-6)) / 2e-6, gradient.iter::<f64>().map(|x| x * x).sum::<f64>().sqrt());
            assert!((found - exact).abs() < 3e-5 * length, "{size} channels, input {at}: {found}; expected {exact}");
        }
    }
}
