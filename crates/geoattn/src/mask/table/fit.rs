//! Fitting a Radial or Custom mask's table to a function, and checking the fit.

use ndarray::{Array1, Array2, ArrayD, ArrayView2, Axis};

use super::Table;
use crate::error::{Error, Result, check_entries};
use crate::mask::Scale;
use crate::tensor::in_three_axes;

/// The relative L2 error that a table is refined to. It leaves half of the default tolerance to the engines.
const AIM: f64 = 5e-4;

/// The largest relative L2 error that the finest table may have.
const LARGEST_ERROR: f64 = 1e-3;

/// A table falls to zero over its last step, whatever the function does. That may take this share of its weight.
const LARGEST_EDGE_LOSS: f64 = 1e-2;

/// The steps next to a table's edge that its fall to zero reaches.
const EDGE_STEPS: f64 = 2.0;

/// The most entries of a fitted table, in all and along one axis.
const MOST_ENTRIES: usize = 1_000_000;
const MOST_ALONG_AN_AXIS: usize = 16_385;

/// The fit of a table to a function.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Fit<'a> {
    /// The reach along each axis of a Custom mask, or the one of a Radial mask.
    pub reach: &'a [f64],
    /// Whether the function takes a distance, rather than an offset.
    pub radial: bool,
}

/// How far a table is from its function.
struct Misfit {
    /// The relative L2 error away from the edge.
    inside: f64,
    /// The share of the function's weight that is lost at the edge.
    edge: f64,
}

impl Fit<'_> {
    /// The coarsest table that follows `function`, which takes `[N, axes]` to `[N]`. It is called with a table's own
    /// points in their order, and then with the points between them, for one table after another.
    pub fn table<E: From<Error>>(
        self,
        mut function: impl FnMut(ArrayView2<f64>) -> std::result::Result<Array1<f64>, E>,
    ) -> std::result::Result<ArrayD<f64>, E> {
        if !(1..=3).contains(&self.reach.len()) {
            return Err(Error::dimensions("reach", &[self.reach.len()], "a value for each of 1 to 3 axes").into());
        }
        Scale::from(ndarray::aview1(self.reach).to_owned()).checked("reach")?;
        let mut steps = if self.radial { 256 } else { 48 };
        loop {
            let [nodes, middles] =
                [(steps + 1, 0.0), (steps, 0.5)].map(|(count, start)| self.lattice(steps, count, start));
            let at_nodes = function((&nodes * &ndarray::aview1(self.reach)).view())?;
            let at_middles = function((&middles * &ndarray::aview1(self.reach)).view())?;
            check_entries("function", at_middles.view().into_dyn(), "finite values", |_| true)?;
            let shape = vec![steps + 1; self.reach.len()];
            let entries = coefficients(at_nodes.to_shape(shape).expect("a value for each point").into_owned())?;
            let table = Table::new(entries.view(), self.radial, false)?;
            let misfit = self.misfit(&table, steps, [(&nodes, &at_nodes), (&middles, &at_middles)]);
            steps *= 2;
            let is_finest = (steps + 1).pow(self.reach.len() as u32) > MOST_ENTRIES || steps >= MOST_ALONG_AN_AXIS;
            if is_finest || misfit.inside <= AIM && misfit.edge <= LARGEST_EDGE_LOSS {
                return Ok(misfit.check(entries.shape()[0]).map(|()| entries)?);
            }
        }
    }

    /// `count` points along each axis, from `start` steps in, as shares of the reach.
    fn lattice(self, steps: usize, count: usize, start: f64) -> Array2<f64> {
        let axes = self.reach.len();
        Array2::from_shape_fn((count.pow(axes as u32), axes), |(point, axis)| {
            let share = ((point / count.pow((axes - 1 - axis) as u32) % count) as f64 + start) / steps as f64;
            if self.radial { share } else { 2.0 * share - 1.0 }
        })
    }

    /// Measures a table against its function's `samples`. A Radial mask is judged both along a line and by volume.
    fn misfit(self, table: &Table, steps: usize, samples: [(&Array2<f64>, &Array1<f64>); 2]) -> Misfit {
        let last_inside = 1.0 - EDGE_STEPS * if self.radial { 1.0 } else { 2.0 } / steps as f64;
        let peak = samples.iter().flat_map(|(_, values)| *values).fold(f64::MIN_POSITIVE, |peak, &x| peak.max(x));
        // The squares of the errors and of the values, by length and by volume; and the edge's loss and the whole weight.
        let mut sums = [[0.0; 2]; 3];
        for (is_between, (points, values)) in [false, true].into_iter().zip(samples) {
            for (point, value) in points.outer_iter().zip(values) {
                let fitted = table.at(0, in_three_axes(point));
                let (error, value) = ((fitted - value).abs() / peak, value / peak);
                let volume = if self.radial { point[0] * point[0] } else { 1.0 };
                let (inside, edge) =
                    if point.iter().all(|x| x.abs() < last_inside) { (error, 0.0) } else { (0.0, error) };
                for (sums, weight) in sums.iter_mut().zip([1.0, volume]) {
                    *sums = [sums[0] + inside * inside * weight, sums[1] + value * value * weight];
                }
                if is_between {
                    sums[2] = [sums[2][0] + edge * volume, sums[2][1] + value.abs() * volume];
                }
            }
        }
        let [by_length, by_volume, edge] = sums.map(|[part, whole]| part / whole.max(f64::MIN_POSITIVE));
        Misfit { inside: by_length.max(by_volume).sqrt(), edge }
    }
}

impl Misfit {
    fn check(&self, entries: usize) -> Result<()> {
        if self.inside > LARGEST_ERROR {
            let found = format!("{:.2}% off the finest table, of {entries} entries an axis", 100.0 * self.inside);
            return Err(Error::value("function", found, "a smoother one, or a `reach` no larger than it needs"));
        }
        if self.edge > LARGEST_EDGE_LOSS {
            let found =
                format!("so high at `reach` that the table's fall to zero loses {:.1}% of it", 100.0 * self.edge);
            return Err(Error::value("function", found, "one that falls to zero there, or a larger `reach`"));
        }
        Ok(())
    }
}

/// The coefficients whose spline follows a function's `values` at even steps, to fourth order in the step.
fn coefficients(mut values: ArrayD<f64>) -> Result<ArrayD<f64>> {
    // A function that ends at zero may round to just below it.
    let rounding = -1e-12 * values.fold(0.0f64, |most, &x| most.max(x));
    check_entries("function", values.view(), "finite values, at least 0, at every step", |value| value >= rounding)?;
    for axis in 0..values.ndim() {
        for mut line in values.lanes_mut(Axis(axis)) {
            // Two rounds of correcting the spline's blur come close to interpolation, without its ringing where the
            // function is cut off.
            let given = line.to_vec();
            for _ in 0..2 {
                for (i, around) in line.to_vec().windows(3).enumerate() {
                    line[i + 1] = given[i + 1] - (around[0] - 2.0 * around[1] + around[2]) / 6.0;
                }
            }
        }
    }
    Ok(values.mapv(|entry| entry.max(0.0)))
}
