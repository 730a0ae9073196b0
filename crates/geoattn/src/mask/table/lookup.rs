//! A Radial or Custom table, evaluated for sixteen offsets at a time.

use fearless_simd::i32x16;
use glam::DVec3;

use super::Table;
use crate::simd::*;

/// One head's spline coefficients, with the extra one beyond each end of each axis. A table's axes take the last of
/// three slots, so four neighbouring coefficients always lie side by side.
pub(crate) struct Lookup<'a> {
    pub table: &'a Table,
    pub head: usize,
    coefficients: Vec<f32>,
    /// The number of coefficients along each slot, which is 1 in an unused one.
    lengths: [usize; 3],
}

/// Where sixteen offsets fall in the table.
struct Stencils<S: Simd> {
    /// Each lane's first coefficient.
    starts: [i32; LANES],
    /// `[slot, coefficient]`. The last slot's are zero outside the table.
    weights: [[Vector<S>; 4]; 3],
    slopes: [[Vector<S>; 4]; 3],
}

impl<'a> Lookup<'a> {
    pub fn new(table: &'a Table, head: usize) -> Self {
        let mut lengths = [1; 3];
        lengths[3 - table.lengths.len()..]
            .iter_mut()
            .zip(&table.lengths)
            .for_each(|(slot, entries)| *slot = entries + 2);
        let mut lookup = Self { table, head, coefficients: Vec::new(), lengths };
        let (entries, mut coefficients) = (table.head(head), vec![0.0; lengths.iter().product()]);
        lookup.for_each_source(|coefficient, entry, factor| coefficients[coefficient] += factor * entries[entry]);
        lookup.coefficients = coefficients.into_iter().map(|coefficient| coefficient as f32).collect();
        lookup
    }

    pub fn len(&self) -> usize {
        self.coefficients.len()
    }

    /// The cycles that sixteen values take, with their offsets. They grow with the lines that one offset touches.
    pub fn cycles(&self) -> f64 {
        35.0 + 30.0 * (self.taps(0) * self.taps(1)) as f64
    }

    #[inline(always)]
    fn taps(&self, slot: usize) -> usize {
        self.lengths[slot].min(4)
    }

    fn for_each_source(&self, mut visit: impl FnMut(usize, usize, f64)) {
        let [a, b, c] = [0, 1, 2].map(|slot| match (slot + self.table.lengths.len()).checked_sub(3) {
            None => vec![(0, 0, 1.0)],
            Some(axis) => (0..self.lengths[slot])
                .flat_map(|at| self.table.sources(axis, at).map(|(entry, factor)| (at, entry, factor)))
                .filter(|&(.., factor)| factor != 0.0)
                .collect(),
        });
        let entries = self.lengths.map(|length| length.saturating_sub(2).max(1));
        for (a, b) in a.iter().flat_map(|a| b.iter().map(move |b| (a, b))) {
            for c in &c {
                let coefficient = (a.0 * self.lengths[1] + b.0) * self.lengths[2] + c.0;
                visit(coefficient, (a.1 * entries[1] + b.1) * entries[2] + c.1, a.2 * b.2 * c.2);
            }
        }
    }

    /// The gradient of the table's entries, from that of the coefficients.
    pub fn entry_gradient(&self, by_coefficient: &[f64]) -> Vec<f64> {
        let mut by_entry = vec![0.0; self.table.head(self.head).len()];
        self.for_each_source(|coefficient, entry, factor| by_entry[entry] += factor * by_coefficient[coefficient]);
        by_entry
    }

    #[inline(always)]
    fn stencils<S: Simd>(&self, simd: S, x: &[Vector<S>; 3], radius: Vector<S>) -> Stencils<S> {
        let (zero, one, unused) = (splat(simd, 0.0), splat(simd, 1.0), 3 - self.table.lengths.len());
        let (mut weights, mut slopes) = ([[one; 4]; 3], [[zero; 4]; 3]);
        let (mut starts, mut inside) = (i32x16::splat(simd, 0), one);
        for slot in unused..3 {
            let steps = (self.lengths[slot] - 3) as f32;
            let (x, gain) = if self.table.radial { (radius, steps) } else { (x[slot - unused], steps / 2.0) };
            inside = x.abs().simd_lt(1.0).select(inside, zero);
            let at = x.mul_add(gain, steps - gain).max(0.0).min(steps);
            let cell = at.floor().min(steps - 1.0);
            starts = starts * self.lengths[slot] as i32 + cell.to_int::<i32x16<S>>();
            let (t, kept) = (at - cell, if slot == 2 { inside } else { one });
            let (u, sixth, half) = (one - t, kept / 6.0, kept * (gain / 2.0));
            let (t2, u2) = (t * t, u * u);
            let (falling, rising) = (t2.mul_add(t.mul_sub(3.0, 6.0), 4.0), u2.mul_add(u.mul_sub(3.0, 6.0), 4.0));
            weights[slot] = [u2 * u * sixth, falling * sixth, rising * sixth, t2 * t * sixth];
            slopes[slot] = [-u2 * half, t * t.mul_sub(3.0, 4.0) * half, -u * u.mul_sub(3.0, 4.0) * half, t2 * half];
        }
        Stencils { starts: starts.to_array(), weights, slopes }
    }

    #[inline(always)]
    fn line(&self, a: usize, b: usize) -> usize {
        (a * self.lengths[1] + b) * self.lengths[2]
    }

    /// The value and the gradient at x, whose length is `radius`. A caller that drops one does not pay for it.
    #[inline(always)]
    pub fn evaluate<S: Simd>(&self, simd: S, x: &[Vector<S>; 3], radius: Vector<S>) -> (Vector<S>, [Vector<S>; 3]) {
        let Stencils { starts, weights, slopes } = self.stencils(simd, x, radius);
        let zero = splat(simd, 0.0);
        let (mut value, mut by_slot) = (zero, [zero; 3]);
        for a in 0..self.taps(0) {
            for b in 0..self.taps(1) {
                let coefficients = gather_fours(simd, &self.coefficients[self.line(a, b)..], &starts);
                let (mut line, mut line_slope) = (zero, zero);
                for c in 0..4 {
                    line = coefficients[c].mul_add(weights[2][c], line);
                    line_slope = coefficients[c].mul_add(slopes[2][c], line_slope);
                }
                value = line.mul_add(weights[0][a] * weights[1][b], value);
                by_slot[0] = line.mul_add(slopes[0][a] * weights[1][b], by_slot[0]);
                by_slot[1] = line.mul_add(weights[0][a] * slopes[1][b], by_slot[1]);
                by_slot[2] = line_slope.mul_add(weights[0][a] * weights[1][b], by_slot[2]);
            }
        }
        let gradient = match self.table.lengths.len() {
            _ if self.table.radial => {
                let slope = radius.simd_gt(0.0).select(by_slot[2] / radius, zero);
                [slope * x[0], slope * x[1], slope * x[2]]
            }
            1 => [by_slot[2], zero, zero],
            2 => [by_slot[1], by_slot[2], zero],
            _ => by_slot,
        };
        (value, gradient)
    }

    /// Adds `weight` times the derivative of the value at x to that by each coefficient.
    #[inline(always)]
    pub fn scatter<S: Simd>(
        &self,
        x: &[Vector<S>; 3],
        radius: Vector<S>,
        weight: Vector<S>,
        by_coefficient: &mut [f64],
    ) {
        let Stencils { starts, weights: [first, second, last], .. } = self.stencils(weight.simd, x, radius);
        let live = (weight * last[1]).simd_ne(0.0).to_bitmask() as u32;
        for a in 0..self.taps(0) {
            for b in 0..self.taps(1) {
                let (line, factor) = (&mut by_coefficient[self.line(a, b)..], weight * first[a] * second[b]);
                let shares = [*(last[0] * factor), *(last[1] * factor), *(last[2] * factor), *(last[3] * factor)];
                for lane in bits(live) {
                    for (sum, share) in line[starts[lane] as usize..][..4].iter_mut().zip(&shares) {
                        *sum += f64::from(share[lane]);
                    }
                }
            }
        }
    }

    /// [`Self::scatter`] for any number of offsets, each with its weight.
    pub fn scatter_all(
        &self,
        isa: InstructionSet,
        all: impl Iterator<Item = (DVec3, f64)>,
        by_coefficient: &mut [f64],
    ) {
        let mut all = all.peekable();
        while all.peek().is_some() {
            let mut lanes = [[0.0; LANES]; 5];
            for (lane, (x, weight)) in all.by_ref().take(LANES).enumerate() {
                lanes
                    .iter_mut()
                    .zip([x.x, x.y, x.z, x.length(), weight])
                    .for_each(|(to, value)| to[lane] = value as f32);
            }
            dispatch!(isa, simd => {
                let x = [load(simd, &lanes[0]), load(simd, &lanes[1]), load(simd, &lanes[2])];
                self.scatter(&x, load(simd, &lanes[3]), load(simd, &lanes[4]), by_coefficient);
            });
        }
    }
}

/// For each lane, the four values from its start on.
#[inline(always)]
fn gather_fours<S: Simd>(simd: S, values: &[f32], starts: &[i32; LANES]) -> [Vector<S>; 4] {
    let mut quarters = [splat(simd, 0.0); 4];
    for (quarter, starts) in quarters.iter_mut().zip(starts.chunks_exact(4)) {
        let mut fours = [fearless_simd::f32x4::splat(simd, 0.0); 4];
        for (four, &start) in fours.iter_mut().zip(starts) {
            *four = fearless_simd::f32x4::from_slice(simd, &values[start as usize..][..4]);
        }
        *quarter = fours[0].combine(fours[1]).combine(fours[2].combine(fours[3]));
    }
    let ((even_a, odd_a), (even_b, odd_b)) =
        (quarters[0].deinterleave(quarters[1]), quarters[2].deinterleave(quarters[3]));
    let ((c0, c2), (c1, c3)) = (even_a.deinterleave(even_b), odd_a.deinterleave(odd_b));
    [c0, c1, c2, c3]
}
