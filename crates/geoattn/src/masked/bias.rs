//! The bias log₂ f on the logits, between a tile of targets and one source at a time.
//!
//! Offsets are taken in float64. That decides a Ball's edge, and serves a query that is far from every key: its bias is
//! a difference from that of its nearest key, which float32 could not hold.

use std::f64::consts::LOG2_E;

use fearless_simd::f64x8;
use glam::DVec3;

use crate::Mask;
use crate::mask::{Curve, Formula, Kind, Lookup, Shape, ball, with_formula};
use crate::simd::*;

/// A squared distance between boxes counts for this share of itself, so that no rounding can make a bound too low.
const CERTAIN_SHARE: f32 = 1.0 - 4e-6;

/// A weight without its table's value counts for at most this power of two. It is unbounded where the table is zero.
const LARGEST_POWER: f32 = 100.0;

/// A point as the bias takes it. Lengths are in the [`Bias::site`]'s unit.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub at: DVec3,
    /// For a query that is far from every key, the squared distance to the nearest. For any other point, zero.
    pub base: f64,
}

/// One head's mask.
pub(super) struct Bias<'a> {
    isa: InstructionSet,
    form: Form<'a>,
    /// The mask's scales, unless it does not depend on the positions.
    pub scales: Option<DVec3>,
    /// The power of two by which positions are multiplied. That is exact, and keeps their squares in range.
    power: f64,
    /// The factors that give every axis the first one's scale, unless it has that.
    stretch: Option<DVec3>,
    /// The scales in one unit of a [`Site`].
    unit: f64,
}

enum Form<'a> {
    Uniform,
    /// It holds the largest squared distance that is inside.
    Ball(f64),
    Curve(Curve),
    Table(Lookup<'a>),
}

/// Sixteen targets.
pub(super) struct Targets {
    at: [[f64; LANES]; 3],
    bases: [f64; LANES],
    /// Whether they are keys, so that the mask's argument is source − target.
    mirrored: bool,
}

/// The sources that a tile meets at once.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a> {
    pub sites: &'a [Site],
    pub places: &'a [u32],
}

/// The gradients of a batch's logits, with a vector for each source.
pub(super) struct Pulls<'a> {
    pub by_logits: &'a [f32],
    /// The weights' base-2 logarithms, but for the bias.
    pub unbiased: &'a [f32],
    /// The gradients of the weights, less their row's mean.
    pub by_weights: &'a [f32],
}

impl Targets {
    pub fn new(sites: &[Site], mirrored: bool) -> Self {
        let at = [0, 1, 2].map(|axis| std::array::from_fn(|lane| sites[lane].at[axis]));
        Self { at, bases: std::array::from_fn(|lane| sites[lane].base), mirrored }
    }
}

impl<'a> Bias<'a> {
    pub fn new(isa: InstructionSet, mask: &'a Mask, head: usize) -> Self {
        let (shape, scales) = match &mask.0 {
            Kind::Local(shape, scale) => (shape, scale.of_head(head)),
            Kind::Uniform => {
                return Self { isa, form: Form::Uniform, scales: None, power: 0.0, stretch: None, unit: 0.0 };
            }
            Kind::Spectral(_) => unreachable!("a call refuses this"),
        };
        let power = ball::exact_unit(scales.x);
        let form = match shape {
            Shape::Ball => Form::Ball(ball::largest_square(scales.x * power)),
            Shape::Curve(curve) => Form::Curve(*curve),
            Shape::Table(table) => Form::Table(Lookup::new(table, head)),
        };
        let stretch = Some(scales.x / scales).filter(|&stretch| stretch != DVec3::ONE);
        Self { isa, form, scales: Some(scales), power, stretch, unit: (scales.x * power).recip() }
    }

    pub fn site(&self, position: DVec3) -> Site {
        Site { at: position * self.power, base: 0.0 }
    }

    /// The squared distance between two sites, in their own unit.
    pub fn square(&self, a: &Site, b: &Site) -> f64 {
        ((a.at - b.at) * self.stretch.unwrap_or(DVec3::ONE)).length_squared()
    }

    /// A [`Self::square`] in scales.
    pub fn in_scales(&self, square: f64) -> f64 {
        square * self.unit * self.unit
    }

    /// The formula, if f only fades with distance. Under any other mask, every key where f is not zero counts.
    pub fn fading(&self) -> Option<&dyn Formula> {
        if let Form::Curve(curve) = &self.form { Some(curve.formula()) } else { None }
    }

    /// log₂ f at a site's base, which its biases leave out.
    pub fn at_base(&self, site: &Site) -> f64 {
        let formula = self.fading().filter(|_| site.base > 0.0);
        formula.map_or(0.0, |formula| formula.log_and_slope(self.in_scales(site.base)).0 * LOG2_E)
    }

    pub fn lookup(&self) -> Option<&Lookup<'a>> {
        if let Form::Table(lookup) = &self.form { Some(lookup) } else { None }
    }

    /// The most that log₂ f can be at these squared distances in scales. Unless f fades, it is 0 wherever f may not be.
    #[inline(always)]
    pub fn bound<S: Simd>(&self, squares: Vector<S>) -> Vector<S> {
        let (zero, squares) = (splat(squares.simd, 0.0), squares * CERTAIN_SHARE);
        let support = match &self.form {
            Form::Curve(curve) => return with_formula!(curve, formula => formula.log2_ratio_and_slope(squares, zero).0),
            Form::Uniform => f32::INFINITY,
            Form::Ball(_) => 1.0,
            Form::Table(lookup) => lookup.table.lengths.len() as f32,
        };
        squares.simd_le(support).select(zero, splat(squares.simd, f32::NEG_INFINITY))
    }

    /// Writes a vector of biases for each source.
    pub fn fill(&self, targets: &Targets, sources: Sources, biases: &mut [f32]) {
        let biases = &mut biases.as_chunks_mut::<LANES>().0[..sources.places.len()];
        dispatch!(self.isa, simd => {
            let lanes = Lanes::new(simd, self, targets);
            let pairs = sources.places.iter().map(|&place| &sources.sites[place as usize]).zip(biases);
            match &self.form {
                Form::Uniform => pairs.for_each(|(_, bias)| bias.fill(0.0)),
                Form::Ball(largest) => for (source, bias) in pairs {
                    // No product is fused, so that a key on the edge falls as it does in the reference.
                    let [x, y, z] = lanes.offsets(source);
                    let beyond = lanes.narrow(#[inline(always)] |half| x[half] * x[half] + y[half] * y[half] + z[half] * z[half] - *largest);
                    *bias = beyond.simd_le(0.0).select(splat(simd, 0.0), splat(simd, f32::NEG_INFINITY)).to_array();
                },
                Form::Curve(curve) => with_formula!(curve, formula => for (source, bias) in pairs {
                    let (excess, base) = lanes.beyond_base(lanes.offsets(source), source);
                    *bias = formula.log2_ratio_and_slope(excess, base).0.to_array();
                }),
                Form::Table(lookup) => for (source, bias) in pairs {
                    let (x, radius) = lanes.in_scales(lanes.offsets(source), targets.mirrored);
                    *bias = log2(lookup.evaluate(simd, &x, radius).0).to_array();
                },
            }
        });
    }

    /// Adds to the gradients of the targets' positions in scales, `[3, LANES]`, and of the mask's parameters, which are
    /// the scales' logarithms or a lookup's coefficients. `by_parameters` may be empty.
    pub fn pull_back(
        &self,
        targets: &Targets,
        sources: Sources,
        pulls: Pulls,
        by_positions: &mut [f32],
        by_parameters: &mut [f64],
    ) {
        dispatch!(self.isa, simd => {
            let (lanes, mut by_offset) = (Lanes::new(simd, self, targets), [splat(simd, 0.0); 3]);
            let pairs = sources.places.iter().map(|&place| &sources.sites[place as usize]).zip((0..).step_by(LANES));
            match &self.form {
                Form::Uniform | Form::Ball(_) => {}
                Form::Curve(curve) => with_formula!(curve, formula => {
                    let mut by_log_scale = [splat(simd, 0.0); 3];
                    for (source, at) in pairs {
                        let offsets = lanes.offsets(source);
                        let ((excess, base), (x, _)) = (lanes.beyond_base(offsets, source), lanes.in_scales(offsets, false));
                        let pull = formula.log2_ratio_and_slope(excess, base).1 * load(simd, &pulls.by_logits[at..]);
                        for axis in 0..3 {
                            by_offset[axis] += pull * x[axis];
                            by_log_scale[axis] = (pull * x[axis]).mul_add(-x[axis], by_log_scale[axis]);
                        }
                    }
                    for (sum, by_log_scale) in by_parameters.iter_mut().zip(by_log_scale) {
                        *sum += f64::from(by_log_scale.reduce_sum());
                    }
                }),
                Form::Table(lookup) => for (source, at) in pairs {
                    let (x, radius) = lanes.in_scales(lanes.offsets(source), targets.mirrored);
                    let power = load(simd, &pulls.unbiased[at..]).min(LARGEST_POWER);
                    let by_value = exp2(power) * load(simd, &pulls.by_weights[at..]);
                    if !by_parameters.is_empty() {
                        lookup.scatter(&x, radius, by_value, by_parameters);
                    }
                    let gradient = lookup.evaluate(simd, &x, radius).1;
                    for axis in 0..3 {
                        by_offset[axis] += gradient[axis] * if targets.mirrored { -by_value } else { by_value };
                    }
                },
            }
            for (sums, by_offset) in by_positions.chunks_exact_mut(LANES).zip(by_offset) {
                add_to(by_offset, sums);
            }
        });
    }
}

/// Sixteen float64 numbers.
type Doubles<S> = [f64x8<S>; 2];

/// [`Targets`] by value, so that a loop keeps them in registers.
#[derive(Clone, Copy)]
struct Lanes<S: Simd> {
    simd: S,
    at: [Doubles<S>; 3],
    bases: Doubles<S>,
    stretch: Option<DVec3>,
    unit: f32,
}

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    fn new(simd: S, bias: &Bias, targets: &Targets) -> Self {
        let [x, y, z] = &targets.at;
        let at = [doubles(simd, x), doubles(simd, y), doubles(simd, z)];
        Self { simd, at, bases: doubles(simd, &targets.bases), stretch: bias.stretch, unit: bias.unit as f32 }
    }

    #[inline(always)]
    fn narrow(self, half: impl Fn(usize) -> f64x8<S>) -> Vector<S> {
        self.simd.narrow_f64x8(half(0), half(1))
    }

    /// Target − source along each axis.
    #[inline(always)]
    fn offsets(self, source: &Site) -> [Doubles<S>; 3] {
        let mut offsets = self.at;
        for (axis, [low, high]) in offsets.iter_mut().enumerate() {
            (*low, *high) = (*low - source.at[axis], *high - source.at[axis]);
        }
        if let Some(stretch) = self.stretch {
            for (axis, [low, high]) in offsets.iter_mut().enumerate().skip(1) {
                (*low, *high) = (*low * stretch[axis], *high * stretch[axis]);
            }
        }
        offsets
    }

    /// In scales: the squared distance less the query's base, and that base.
    #[inline(always)]
    fn beyond_base(self, [x, y, z]: [Doubles<S>; 3], source: &Site) -> (Vector<S>, Vector<S>) {
        let bases = [self.bases[0] + source.base, self.bases[1] + source.base];
        let excess = self.narrow(
            #[inline(always)]
            |half| x[half].mul_add(x[half], y[half].mul_add(y[half], z[half].mul_sub(z[half], bases[half]))),
        );
        let area = self.unit * self.unit;
        (excess * area, self.simd.narrow_f64x8(bases[0], bases[1]) * area)
    }

    /// The offsets in scales, with their signs turned if it `flips`, and their lengths.
    #[inline(always)]
    fn in_scales(self, offsets: [Doubles<S>; 3], flips: bool) -> ([Vector<S>; 3], Vector<S>) {
        let (mut x, unit) = ([splat(self.simd, 0.0); 3], if flips { -self.unit } else { self.unit });
        for (x, [low, high]) in x.iter_mut().zip(offsets) {
            *x = self.simd.narrow_f64x8(low, high) * unit;
        }
        (x, x[0].mul_add(x[0], x[1].mul_add(x[1], x[2] * x[2])).sqrt())
    }
}

#[inline(always)]
fn doubles<S: Simd>(simd: S, values: &[f64; LANES]) -> Doubles<S> {
    [f64x8::from_slice(simd, &values[..8]), f64x8::from_slice(simd, &values[8..])]
}
