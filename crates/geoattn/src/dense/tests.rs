use ndarray::{Array2, Axis, aview1};

use super::*;

fn numbers(count: usize, seed: usize) -> Vec<f32> {
    (0..count).map(|at| (((at + 1) * (at + seed)) as f64 * 0.37).sin() as f32).collect()
}

/// The formula in float64. `all` holds x, then the parameters in the order of their gradients.
fn reference(all: &[Vec<f64>], widths: &[usize], has_norm: bool) -> Array2<f64> {
    let matrix =
        |values: &[f64], width| aview1(values).into_shape_with_order((values.len() / width, width)).unwrap().to_owned();
    let (mut x, mut rest) = (matrix(&all[0], widths[0]), all[1..].chunks(2));
    if has_norm {
        let pair = rest.next().unwrap();
        let deviations = (x.var_axis(Axis(1), 0.0) + 1e-5).sqrt().insert_axis(Axis(1));
        x = (&x - &x.mean_axis(Axis(1)).unwrap().insert_axis(Axis(1))) / deviations * aview1(&pair[0])
            + aview1(&pair[1]);
    }
    for (at, pair) in rest.enumerate() {
        if at == 1 {
            x.mapv_inplace(|x| {
                0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
            });
        }
        x = x.dot(&matrix(&pair[0], widths[at]).t()) + aview1(&pair[1]);
    }
    x
}

#[test]
fn outputs_and_gradients_match_float64() {
    let cases: [(&[usize], bool); 5] =
        [(&[19], true), (&[5, 37], false), (&[21, 3], true), (&[7, 70, 18], false), (&[32, 64, 32], true)];
    for (widths, has_norm) in cases {
        let (length, outputs) = (211, widths[widths.len() - 1]);
        let of_norm = vec![widths[0]; if has_norm { 2 } else { 0 }];
        let sizes =
            [length * widths[0]].into_iter().chain(of_norm).chain(widths.windows(2).flat_map(|w| [w[0] * w[1], w[1]]));
        let all: Vec<_> = sizes.enumerate().map(|(seed, size)| numbers(size, seed)).collect();
        let wide: Vec<Vec<f64>> = all.iter().map(|values| values.iter().map(|&x| x.into()).collect()).collect();
        let (grad_out, exact) = (numbers(length * outputs, 9), reference(&wide, widths, has_norm));
        let pairs = all[if has_norm { 3 } else { 1 }..].chunks(2);
        let layers: Vec<_> =
            pairs.map(|pair| Layer { weight: &pair[0], bias: Some(&pair[1]), outputs: pair[1].len() }).collect();
        for isa in InstructionSet::available() {
            let dense = Dense {
                inputs: widths[0],
                norm: has_norm.then(|| [&all[1][..], &all[2]]),
                layers: layers.clone(),
                isa,
            };
            let [out, hidden] = dense.forward(&all[0], Some(&grad_out), true);
            let size = exact.abs().fold(0.0f64, |most, &x| most.max(x));
            assert!(
                exact
                    .iter()
                    .zip(&grad_out)
                    .zip(&out)
                    .all(|((y, &p), &got)| (y + f64::from(p - got)).abs() < 2e-6 * size)
            );
            assert_eq!(dense.forward(&all[0], Some(&grad_out), false)[0], out);
            let gradients = dense.backward(&all[0], &hidden, &grad_out, true);
            assert_eq!(dense.backward(&all[0], &hidden, &grad_out, false)[1..], gradients[1..]);
            for (which, gradient) in gradients.iter().enumerate() {
                let direction = numbers(gradient.len(), 20 + which);
                let loss = |step: f64| {
                    let mut moved = wide.clone();
                    moved[which].iter_mut().zip(&direction).for_each(|(x, &along)| *x += step * f64::from(along));
                    reference(&moved, widths, has_norm)
                        .iter()
                        .zip(&grad_out)
                        .map(|(y, &p)| y * f64::from(p))
                        .sum::<f64>()
                };
                let got: f64 = gradient.iter().zip(&direction).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
                let norm = gradient.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
                assert!((got - (loss(1e-5) - loss(-1e-5)) / 2e-5).abs() < 1e-5 * norm, "{isa}, {widths:?}, {which}");
            }
        }
    }
}

#[test]
fn no_rows_give_zero_gradients() {
    let layers = vec![Layer { weight: &[1.0; 6], bias: None, outputs: 3 }];
    let dense = Dense { inputs: 2, norm: None, layers, isa: InstructionSet::best() };
    assert!(dense.forward(&[], None, true)[0].is_empty());
    assert_eq!(dense.backward(&[], &[], &[], true), [vec![], vec![0.0; 6], vec![0.0; 3]]);
}
