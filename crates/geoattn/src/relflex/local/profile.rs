//! One head's mask as the engines see it: a function of the offset in multiples of its scale.

use std::sync::{Arc, Mutex};

use glam::DVec3;

use super::grid::nufft::Splines;
use super::polynomial::Near;
use crate::mask::{Curve, Formula, Lookup, Shape};
use crate::simd::*;

pub(super) struct Profile<'a> {
    pub form: Form<'a>,
    pub axes: usize,
    /// The grids that were found to fit a table, for each tolerance. All clouds of a batch share the search.
    pub designs: Mutex<Vec<(f64, Arc<[Splines]>)>>,
}

pub(super) enum Form<'a> {
    Curve(Curve),
    Table(Lookup<'a>),
}

impl<'a> Profile<'a> {
    pub fn new(shape: &'a Shape, head: usize, axes: usize) -> Self {
        let form = match shape {
            Shape::Curve(curve) => Form::Curve(*curve),
            Shape::Table(table) => Form::Table(Lookup::new(table, head)),
            Shape::Ball => unreachable!("a call refuses this"),
        };
        Self { form, axes, designs: Mutex::default() }
    }

    pub fn at(&self, offset: DVec3) -> f64 {
        match &self.form {
            Form::Curve(curve) => curve.formula().value(offset.length_squared()),
            Form::Table(lookup) => lookup.table.at(lookup.head, offset),
        }
    }

    /// f at a distance along the first axis.
    pub fn at_distance(&self, distance: f64) -> f64 {
        self.at(DVec3::new(distance, 0.0, 0.0))
    }

    pub fn lookup(&self) -> Option<&Lookup<'a>> {
        match &self.form {
            Form::Curve(_) => None,
            Form::Table(lookup) => Some(lookup),
        }
    }

    /// Whether f depends on the distance alone.
    pub fn is_radial(&self) -> bool {
        self.lookup().is_none_or(|lookup| lookup.table.radial)
    }

    /// The distance beyond which f is at most `level`.
    pub fn radius_below(&self, level: f64) -> f64 {
        match &self.form {
            Form::Curve(curve) => curve.formula().radius_below(level.min(1.0)),
            Form::Table(lookup) => lookup.table.support(),
        }
    }

    /// The distance beyond which f is zero in float32.
    pub fn support(&self) -> f64 {
        self.radius_below(f32::MIN_POSITIVE.into())
    }

    /// Where pairs stop. Evenly spread keys beyond it hold at most 0.6 · `tol` of a row's sum. Rows that lose more are
    /// rescued.
    pub fn reach(&self, tol: f64) -> f64 {
        match &self.form {
            Form::Curve(curve) => curve.formula().reach(0.6 * tol),
            Form::Table(lookup) => lookup.table.support(),
        }
    }

    /// The size of [`Results::mask`](super::pass::Results::mask).
    pub fn parameters(&self) -> usize {
        self.lookup().map_or(3, Lookup::len)
    }

    /// The cycles that one vector of values takes, with its offsets.
    pub fn cycles(&self) -> f64 {
        match &self.form {
            Form::Curve(curve) => curve.formula().cycles(),
            Form::Table(lookup) => lookup.cycles(),
        }
    }
}

/// Sixteen offsets, and their squared lengths.
pub(super) struct Offsets<S: Simd> {
    pub x: [Vector<S>; 3],
    pub square: Vector<S>,
}

impl<S: Simd> Offsets<S> {
    #[inline(always)]
    fn times(&self, factor: Vector<S>) -> [Vector<S>; 3] {
        [self.x[0] * factor, self.x[1] * factor, self.x[2] * factor]
    }
}

/// A mask on vectors. A caller that drops the value or the gradient does not pay for it.
pub(super) trait VectorMask {
    /// The table, unless the mask is a formula of the distance.
    fn table(&self) -> Option<&Lookup<'_>>;

    /// f at sixteen offsets, and its gradient.
    fn whole<S: Simd>(&self, at: &Offsets<S>) -> (Vector<S>, [Vector<S>; 3]);

    /// [`Self::whole`] or, if it is given, the same of the `near` part alone.
    #[inline(always)]
    fn part<S: Simd>(&self, near: Option<&Near>, at: &Offsets<S>) -> (Vector<S>, [Vector<S>; 3]) {
        let ((mut value, mut gradient), zero) = (self.whole(at), splat(at.square.simd, 0.0));
        if let Some(near) = near {
            let (smooth, slope) = near.smooth.evaluate(at.square);
            let inside = at.square.simd_lt((near.radius * near.radius) as f32);
            let smooth_gradient = at.times(slope * 2.0);
            value = inside.select(value - smooth, zero);
            for axis in 0..3 {
                gradient[axis] = inside.select(gradient[axis] - smooth_gradient[axis], zero);
            }
        }
        (value, gradient)
    }
}

impl<F: Formula> VectorMask for F {
    #[inline(always)]
    fn table(&self) -> Option<&Lookup<'_>> {
        None
    }

    #[inline(always)]
    fn whole<S: Simd>(&self, at: &Offsets<S>) -> (Vector<S>, [Vector<S>; 3]) {
        let (value, slope) = self.value_and_slope(at.square);
        (value, at.times(slope))
    }
}

impl VectorMask for Lookup<'_> {
    #[inline(always)]
    fn table(&self) -> Option<&Lookup<'_>> {
        Some(self)
    }

    #[inline(always)]
    fn whole<S: Simd>(&self, at: &Offsets<S>) -> (Vector<S>, [Vector<S>; 3]) {
        self.evaluate(at.square.simd, &at.x, at.square.sqrt())
    }
}
