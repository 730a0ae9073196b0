//! Pooling over runs of rows, and its reverse. `ends` holds each run's cumulative end.

use std::ops::Range;

use burn::tensor::Tensor;
use geoattn::Result;
use rayon::prelude::*;

use crate::bridge::{Values, apply, input, shape_error, value_error};

/// The rows that a thread takes at least.
const GRAIN: usize = 256;

fn run(ends: &[usize], at: usize, width: usize) -> Range<usize> {
    at.checked_sub(1).map_or(0, |before| ends[before] * width)..ends[at] * width
}

/// Checks that each run has rows, and returns the number of rows in all.
fn checked(ends: &[usize], shape: [usize; 2]) -> Result<usize> {
    match (0..ends.len()).find(|&at| run(ends, at, 1).is_empty()) {
        Some(at) => {
            Err(value_error("ends", format!("{} at [{at}]", ends[at]), "cumulative ends of runs that have rows"))
        }
        None if shape[1] == 0 => Err(shape_error("x", &shape, "at least one channel")),
        None => Ok(ends.last().copied().unwrap_or(0)),
    }
}

/// A row for each run, from its rows of `all`.
fn reduce(all: &[f32], ends: &[usize], width: usize, combine: impl Fn(f32, f32) -> f32 + Sync) -> Values {
    let mut out = vec![0.0; ends.len() * width];
    out.par_chunks_mut(width).with_min_len(GRAIN).enumerate().for_each(|(at, out)| {
        let (first, rest) = all[run(ends, at, width)].split_at(width);
        out.copy_from_slice(first);
        for row in rest.chunks_exact(width) {
            out.iter_mut().zip(row).for_each(|(out, &x)| *out = combine(*out, x));
        }
    });
    Values::new(out, &[ends.len(), width])
}

/// Rows for all runs. `fill` gets a run's number, and its part of them.
fn expand(ends: &[usize], width: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Values {
    let rows = ends.last().copied().unwrap_or(0);
    let mut out = vec![0.0; rows * width];
    let mut rest = &mut out[..];
    let runs: Vec<_> = (0..ends.len()).flat_map(|at| rest.split_off_mut(..run(ends, at, width).len())).collect();
    runs.into_par_iter().with_min_len(GRAIN).enumerate().for_each(|(at, rows)| fill(at, rows));
    Values::new(out, &[rows, width])
}

/// The largest value of each channel in each run of `[L, C]`. The first row that has it gets the gradient.
pub fn max_pool(x: Tensor<2>, ends: &[usize]) -> Result<Tensor<2>> {
    let [rows, width] = x.dims();
    if checked(ends, x.dims())? != rows {
        return Err(shape_error("x", &x.dims(), "as many rows as the runs have"));
    }
    apply(vec![input("x", x)], |inputs, _| {
        let out = reduce(inputs[0].all(), ends, width, |most, x| if x > most || x.is_nan() { x } else { most });
        let (most, ends) = (out.clone(), ends.to_vec());
        let pullback = move |inputs: &[Values], grad_out: &Values, _: &[bool]| {
            let (x, most, grad_out) = (inputs[0].all(), most.all(), grad_out.all());
            let gradient = expand(&ends, width, |at, rows| {
                // The last row holds what no earlier one has taken.
                let (earlier, left) = rows.split_at_mut(rows.len() - width);
                left.copy_from_slice(&grad_out[at * width..][..width]);
                for (to, row) in earlier.chunks_exact_mut(width).zip(x[run(&ends, at, width)].chunks_exact(width)) {
                    for (((to, left), x), most) in to.iter_mut().zip(&mut *left).zip(row).zip(&most[at * width..]) {
                        *to = if x == most { *left } else { 0.0 };
                        *left -= *to;
                    }
                }
            });
            vec![Some(gradient)]
        };
        Ok((out, Box::new(pullback)))
    })
}

/// `skip`, with each row of `x` added to all rows of its run.
pub fn unpool(x: Tensor<2>, ends: &[usize], skip: Tensor<2>) -> Result<Tensor<2>> {
    let ([runs, width], rows) = (x.dims(), checked(ends, x.dims())?);
    if runs != ends.len() {
        return Err(shape_error("x", &x.dims(), format!("a row for each of {} runs", ends.len())));
    }
    if skip.dims() != [rows, width] {
        return Err(shape_error("skip", &skip.dims(), format!("[{rows}, {width}]")));
    }
    apply(vec![input("x", x), input("skip", skip)], |inputs, _| {
        let (x, skip) = (inputs[0].all(), inputs[1].all());
        let out = expand(ends, width, |at, rows| {
            for (to, row) in rows.chunks_exact_mut(width).zip(skip[run(ends, at, width)].chunks_exact(width)) {
                to.iter_mut().zip(row).zip(&x[at * width..]).for_each(|((to, skip), x)| *to = skip + x);
            }
        });
        let ends = ends.to_vec();
        let pullback = move |_: &[Values], grad_out: &Values, _: &[bool]| {
            vec![Some(reduce(grad_out.all(), &ends, width, |sum, x| sum + x)), Some(grad_out.clone())]
        };
        Ok((out, Box::new(pullback)))
    })
}
