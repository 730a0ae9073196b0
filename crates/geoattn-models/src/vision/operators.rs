//! Small operators on rows of tokens, each one node of the graph.

use std::sync::Arc;

use burn::tensor::{Device, Tensor, TensorData};
use geoattn_burn::bridge::{Values, apply, input};
use geoattn_tasks::{Error, Result};

/// A matrix from its rows, laid end to end.
pub(crate) fn matrix(values: Vec<f32>, width: usize, device: &Device) -> Tensor<2> {
    let rows = values.len() / width;
    Tensor::from_data(TensorData::new(values, [rows, width]), device)
}

/// A network's output, row by row.
pub(crate) fn floats(x: &Tensor<2>) -> Result<Vec<f32>> {
    let values = x.clone().into_data().as_slice::<f32>().expect("floats").to_vec();
    if values.iter().fold(true, |all, value| all & value.is_finite()) {
        Ok(values)
    } else {
        Err(Error::Unsuitable(
            "the weights give results that are not finite; train with a lower `learning_rate`".into(),
        ))
    }
}

/// A loss that was worked out by hand, with its slope for each entry of the tensors that it depends on.
pub(crate) fn loss_with_slopes(loss: f64, parts: Vec<(Tensor<2>, Vec<f32>)>) -> Result<Tensor<1>> {
    let (inputs, slopes): (Vec<_>, Vec<_>) = parts.into_iter().map(|(x, slopes)| (input("x", x), slopes)).unzip();
    let slopes = Arc::new(slopes);
    Ok(apply(inputs, |_, _| {
        let slopes = slopes.clone();
        let pullback = move |_: &[Values], grad_out: &Values, _: &[bool]| {
            let factor = grad_out.all()[0];
            slopes
                .iter()
                .map(|slopes| Some(Values::new(slopes.iter().map(|slope| slope * factor).collect(), &[slopes.len()])))
                .collect()
        };
        Ok((Values::new(vec![loss as f32], &[1]), Box::new(pullback)))
    })?)
}

/// Replaces a row of logits with its softmax.
pub(crate) fn softmax(row: &mut [f32]) {
    let most = row.iter().copied().fold(f32::MIN, f32::max);
    // The floor keeps slow subnormal numbers out of the backward pass.
    row.iter_mut().for_each(|x| *x = (*x - most).max(-30.0).exp());
    let factor = 1.0 / row.iter().sum::<f32>();
    row.iter_mut().for_each(|x| *x *= factor);
}

/// Each key's depth for each of the `heads`: its anchor times exp(tanh(x)), where `x` has a column for each anchor.
///
/// Consecutive heads share an anchor. The bound keeps a key from drifting to where its depth no longer has a slope.
pub(super) fn moved_anchors(x: Tensor<2>, anchors: &[f64], heads: usize) -> Result<Tensor<2>> {
    let ([keys, count], sharing) = (x.dims(), heads / anchors.len());
    Ok(apply(vec![input("x", x)], |inputs, _| {
        let moved = inputs[0].all().iter().zip(anchors.iter().cycle()).map(|(x, &anchor)| {
            let (tanh, depth) = (x.tanh(), anchor as f32 * x.tanh().exp());
            (depth, depth * (1.0 - tanh * tanh))
        });
        let (depths, slopes): (Vec<_>, Vec<_>) = moved.unzip();
        let pullback = move |_: &[Values], grad_out: &Values, _: &[bool]| {
            let by_x = grad_out
                .all()
                .chunks_exact(sharing)
                .zip(&slopes)
                .map(|(shared, slope)| slope * shared.iter().sum::<f32>());
            vec![Some(Values::new(by_x.collect(), &[keys, count]))]
        };
        let depths = depths.into_iter().flat_map(|depth| std::iter::repeat_n(depth, sharing));
        Ok((Values::new(depths.collect(), &[keys, heads]), Box::new(pullback)))
    })?)
}

/// A choice of rows, of which so many at a time are laid side by side.
#[derive(Clone)]
pub(crate) struct Rows {
    chosen: Arc<[usize]>,
    side_by_side: usize,
}

impl Rows {
    pub fn new(rows: impl IntoIterator<Item = usize>) -> Self {
        Self { chosen: rows.into_iter().collect(), side_by_side: 1 }
    }

    /// Each token with its eight neighbours, for grids laid end to end. At an edge the nearest token stands in.
    pub fn neighbours(grids: impl IntoIterator<Item = [usize; 2]>) -> Self {
        let (mut rows, mut first) = (Vec::new(), 0);
        for [width, height] in grids {
            let around = |at: usize, side: usize| [at.saturating_sub(1), at, (at + 1).min(side - 1)];
            for (row, column) in (0..width * height).map(|at| (at / width, at % width)) {
                rows.extend(
                    around(row, height)
                        .map(|row| around(column, width).map(|column| first + row * width + column))
                        .as_flattened(),
                );
            }
            first += width * height;
        }
        Self { chosen: rows.into(), side_by_side: 9 }
    }

    pub fn all(&self) -> &[usize] {
        &self.chosen
    }

    pub fn of(&self, x: Tensor<2>) -> Result<Tensor<2>> {
        let width = x.dims()[1];
        Ok(apply(vec![input("x", x)], |inputs, _| {
            let (rows, mut out) = (self.chosen.clone(), Vec::with_capacity(self.chosen.len() * width));
            let all = inputs[0].all();
            rows.iter().for_each(|row| out.extend_from_slice(&all[row * width..][..width]));
            let pullback = move |inputs: &[Values], grad_out: &Values, _: &[bool]| {
                let mut sums = vec![0.0; inputs[0].all().len()];
                for (row, slopes) in rows.iter().zip(grad_out.all().chunks_exact(width)) {
                    sums[row * width..][..width].iter_mut().zip(slopes).for_each(|(sum, slope)| *sum += slope);
                }
                vec![Some(Values::new(sums, inputs[0].shape()))]
            };
            Ok((
                Values::new(out, &[self.chosen.len() / self.side_by_side, self.side_by_side * width]),
                Box::new(pullback),
            ))
        })?)
    }
}
