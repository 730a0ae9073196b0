//! The kernels between a run of points and one vector of a cell's expansion.
//!
//! Each keeps as many terms in registers as fit, and visits only the points that have a part in the vector.

use super::basis::RUN;
use super::bundles::{RunVectors, Staged};
use crate::simd::*;

/// The most terms in a tile. The last tile may reach past the last term, by fewer than [`PADDING`].
const TALLEST: usize = 20;

/// The terms of zeros that must follow the values of the last one.
pub(super) const PADDING: usize = 5;

/// The multiply-adds in which memory can deliver one cache line.
const WORK_A_FETCH: usize = 20;

/// Runs `$body` on each tile of so many terms, with its `$first` term, its `$count` of them and a constant `$height` that
/// is at least that.
macro_rules! for_tiles {
    ($terms:expr, $set:ty, ($first:ident, $count:ident, $height:ident) => $body:expr) => {
        let mut $first = 0;
        while $first < $terms {
            let most = if registers::<$set>() == 1 { TALLEST } else if is_roomy::<$set>() { 6 } else { 2 };
            let $count = share($terms - $first, most);
            for_tiles!(@pick $count, $height => $body;
                2 if !is_roomy::<$set>(), 4 if is_roomy::<$set>(), 6 if is_roomy::<$set>() && registers::<$set>() > 1,
                10 if registers::<$set>() == 1, 14 if registers::<$set>() == 1, 18 if registers::<$set>() == 1,
                20 if registers::<$set>() == 1);
            $first += $count;
        }
    };
    (@pick $count:ident, $height:ident => $body:expr; $($m:literal if $possible:expr),*) => {
        $(if const { $possible } && $count <= $m {
            const $height: usize = $m;
            $body
        } else)* {
            unreachable!()
        }
    };
}

/// A run of points in one vector of a bundle.
#[derive(Clone, Copy)]
pub(super) struct Points<'a> {
    /// The terms' values at the points, as `[term, point]`, and then the padding.
    pub values: &'a [[f32; RUN]],
    pub staged: &'a Staged<'a>,
    /// The vector's number in its bundle.
    pub vector: usize,
    /// A bit for each point to visit.
    pub visited: u64,
}

/// What the field at each point adds to.
pub(super) struct Sums<'a> {
    /// The sum of the fields times the point's factors.
    pub by_factors: Option<&'a mut RunVectors>,
    /// The field times the point's lanes.
    pub by_lanes: Option<&'a mut RunVectors>,
}

impl Points<'_> {
    /// Writes each term's sum over the points into `moments`, or `adds` it there.
    #[inline(always)]
    pub fn spread<S: Simd>(self, simd: S, moments: &mut [[f32; LANES]], adds: bool, ahead: &mut Lookahead) {
        for_tiles!(moments.len(), S, (first, count, HEIGHT) => {
            ahead.fetch(self.visited.count_ones() as usize * HEIGHT / WORK_A_FETCH);
            self.spread_tile::<S, HEIGHT>(simd, first, &mut moments[first..][..count], adds)
        });
    }

    /// Evaluates a `polynomial` at the points, and adds its products to the `sums`.
    #[inline(always)]
    pub fn gather<S: Simd>(self, simd: S, polynomial: &[[f32; LANES]], sums: &mut Sums, ahead: &mut Lookahead) {
        for_tiles!(polynomial.len(), S, (first, count, HEIGHT) => {
            ahead.fetch(self.visited.count_ones() as usize * HEIGHT / WORK_A_FETCH);
            self.gather_tile::<S, HEIGHT>(simd, first, &polynomial[first..][..count], sums)
        });
    }

    #[inline(always)]
    fn spread_tile<S: Simd, const M: usize>(self, simd: S, first: usize, moments: &mut [[f32; LANES]], adds: bool) {
        let (values, mut sums) = (self.values[first..].first_chunk::<M>().expect("padding"), [splat(simd, 0.0); M]);
        let (lanes, factors) = (&*self.staged.lanes, &*self.staged.factors);
        for point in bits(self.visited) {
            let channels = Vector::load_array(simd, lanes[point % RUN])
                * factors[point % RUN][(self.staged.first_factor + self.vector) % LANES];
            for m in 0..M {
                sums[m] = channels.mul_add(values[m][point % RUN], sums[m]);
            }
        }
        for (m, sum) in sums.into_iter().enumerate() {
            if let Some(to) = moments.get_mut(m) {
                *to = if adds { sum + Vector::load_array(simd, *to) } else { sum }.to_array();
            }
        }
    }

    #[inline(always)]
    fn gather_tile<S: Simd, const M: usize>(self, simd: S, first: usize, polynomial: &[[f32; LANES]], sums: &mut Sums) {
        let (values, mut terms) = (self.values[first..].first_chunk::<M>().expect("padding"), [splat(simd, 0.0); M]);
        let (lanes, factors) = (&*self.staged.lanes, &*self.staged.factors);
        let (mut by_factors, mut by_lanes) = (sums.by_factors.as_deref_mut(), sums.by_lanes.as_deref_mut());
        for (m, term) in terms.iter_mut().enumerate() {
            if let Some(&from) = polynomial.get(m) {
                *term = Vector::load_array(simd, from);
            }
        }
        for point in bits(self.visited) {
            // Several chains of sums wait less for each other.
            let (point, mut chains, count) = (point % RUN, [splat(simd, 0.0); 3], M.div_ceil(7));
            for m in 0..M {
                let value = values[m][point];
                chains[m % count] =
                    if m < count { terms[m] * value } else { terms[m].mul_add(value, chains[m % count]) };
            }
            let mut field = chains[0];
            for &chain in &chains[1..count] {
                field += chain;
            }
            if let Some(sums) = &mut by_factors {
                let factor = factors[point][(self.staged.first_factor + self.vector) % LANES];
                sums[point] = field.mul_add(factor, Vector::load_array(simd, sums[point])).to_array();
            }
            if let Some(sums) = &mut by_lanes {
                let lanes = Vector::load_array(simd, lanes[point]);
                sums[point] = field.mul_add(lanes, Vector::load_array(simd, sums[point])).to_array();
            }
        }
    }
}
