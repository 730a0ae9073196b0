//! One head's mask as the engines see it: a function of the offset in multiples of its scale.

use std::f32::consts::LOG2_E;
use std::sync::{Arc, Mutex};

use super::grid::Design;
use super::lookup::Lookup;
use super::polynomial::Near;
use crate::mask::{Curve, Shape};
use crate::simd::*;

pub(super) struct Profile<'a> {
    pub form: Form<'a>,
    pub axes: usize,
    /// The grids that were found to fit a table, for each tolerance. All clouds of a batch share the search.
    pub designs: Mutex<Vec<(f64, Arc<[Design]>)>>,
}

pub(super) enum Form<'a> {
    Curve(Curve),
    Table(Lookup<'a>),
}

/// Sixteen offsets, and their squared lengths.
pub(super) struct Offsets<S: Simd> {
    pub x: [Vector<S>; 3],
    pub square: Vector<S>,
}

impl<'a> Profile<'a> {
    pub fn new(shape: &'a Shape, head: usize, axes: usize) -> Self {
        let form = match shape {
            Shape::Curve(curve) => Form::Curve(*curve),
            Shape::Table(table) => Form::Table(Lookup::new(table, head)),
        };
        Self { form, axes, designs: Mutex::default() }
    }

    pub fn at(&self, x: [f64; 3]) -> f64 {
        match &self.form {
            Form::Curve(curve) => curve.value(x.iter().map(|x| x * x).sum()),
            Form::Table(lookup) => lookup.table.at(lookup.head, x),
        }
    }

    pub fn lookup(&self) -> Option<&Lookup<'a>> {
        if let Form::Table(lookup) = &self.form { Some(lookup) } else { None }
    }

    /// Whether f depends on the distance alone.
    pub fn is_radial(&self) -> bool {
        !matches!(&self.form, Form::Table(lookup) if !lookup.table.radial)
    }

    /// The distance beyond which f is at most `level`.
    pub fn radius_below(&self, level: f64) -> f64 {
        let level = level.min(1.0);
        match self.form {
            Form::Curve(Curve::Gaussian) => (-2.0 * level.ln()).sqrt(),
            Form::Curve(Curve::Laplace) => -level.ln(),
            Form::Curve(Curve::Poisson) => (level.powf(-0.5) - 1.0).sqrt(),
            Form::Table(_) if self.is_radial() => 1.0,
            Form::Table(_) => (self.axes as f64).sqrt(),
        }
    }

    /// The distance beyond which f is zero in float32.
    pub fn support(&self) -> f64 {
        self.radius_below(f32::MIN_POSITIVE.into())
    }

    /// Where pairs stop. In an evenly filled volume, or on a surface for Poisson's heavy tail, the mass beyond is
    /// at most 0.6 · `tol` of a row's sum. Rows that lose more are rescued.
    pub fn reach(&self, tol: f64) -> f64 {
        let lost = 0.6 * tol;
        let settle = |ball: fn(f64) -> f64| (0..6).fold(4.0, |reach, _| self.radius_below(lost / ball(reach)));
        match self.form {
            Form::Curve(Curve::Gaussian) => settle(|reach| 0.8 * (reach + 1.0 / reach)),
            Form::Curve(Curve::Laplace) => settle(|reach| reach * reach / 2.0 + reach + 1.0),
            Form::Curve(Curve::Poisson) => (2.0 / lost).sqrt(),
            Form::Table(_) => self.radius_below(0.0),
        }
    }

    /// The size of [`Results::mask`](super::pass::Results::mask).
    pub fn parameters(&self) -> usize {
        match &self.form {
            Form::Curve(_) => 3,
            Form::Table(lookup) => lookup.len(),
        }
    }

    /// The cycles that one vector of values takes, with its offsets.
    pub fn cycles(&self) -> f64 {
        match &self.form {
            Form::Curve(Curve::Laplace) => 22.0,
            Form::Curve(_) => 15.0,
            Form::Table(lookup) => 35.0 + 30.0 * lookup.lines() as f64,
        }
    }
}

/// f at sixteen offsets, and its gradient. A caller that drops one does not pay for it.
#[inline(always)]
pub(super) fn evaluate<S: Simd>(form: &Form, near: Option<&Near>, at: &Offsets<S>) -> (Vector<S>, [Vector<S>; 3]) {
    let (simd, square) = (at.square.simd, at.square);
    let zero = splat(simd, 0.0);
    let (mut value, mut gradient) = match form {
        Form::Curve(Curve::Gaussian) => {
            let value = exp2(square * (-LOG2_E / 2.0));
            (value, at.times(-value))
        }
        Form::Curve(Curve::Laplace) => {
            let value = exp2(square.sqrt() * -LOG2_E);
            (value, at.times(square.simd_gt(0.0).select(-value / square.sqrt(), zero)))
        }
        Form::Curve(Curve::Poisson) => {
            let inverse = splat(simd, 1.0) / (square + 1.0);
            (inverse * inverse, at.times(inverse * inverse * (inverse * -4.0)))
        }
        Form::Table(lookup) => lookup.evaluate(simd, &at.x, square.sqrt()),
    };
    if let Some(near) = near {
        let (smooth, slope) = near.smooth.evaluate(square);
        let (inside, smooth_gradient) = (square.simd_lt((near.radius * near.radius) as f32), at.times(slope * 2.0));
        value = inside.select(value - smooth, zero);
        for axis in 0..3 {
            gradient[axis] = inside.select(gradient[axis] - smooth_gradient[axis], zero);
        }
    }
    (value, gradient)
}

impl<S: Simd> Offsets<S> {
    #[inline(always)]
    fn times(&self, factor: Vector<S>) -> [Vector<S>; 3] {
        [self.x[0] * factor, self.x[1] * factor, self.x[2] * factor]
    }
}
