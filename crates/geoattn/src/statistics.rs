//! Quantiles and rounding, for all of geoattn's crates. It is not part of the stable interface.

/// The finite `values` that stand at `fractions` of the way from the least to the largest. Each is the value of the
/// nearest rank, never a blend of two. They are zeros if no value is finite.
pub fn quantiles<const N: usize>(values: impl IntoIterator<Item = f64>, fractions: [f64; N]) -> [f64; N] {
    let mut values = finite(values);
    fractions.map(|fraction| select(&mut values, fraction).unwrap_or(0.0))
}

/// The middle one of the finite `values`, or the upper of the middle two. `None` if no value is finite.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    select(&mut finite(values), 0.5)
}

/// `value`, rounded to `digits` significant decimal digits, of which there must be at least one.
pub fn significant(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

fn finite(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    values.into_iter().filter(|value| value.is_finite()).collect()
}

fn select(values: &mut [f64], fraction: f64) -> Option<f64> {
    let rank = (fraction * values.len().checked_sub(1)? as f64).round() as usize;
    Some(*values.select_nth_unstable_by(rank, f64::total_cmp).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_take_the_nearest_rank_among_finite_values() {
        let values = [40.0, f64::NAN, 10.0, 30.0, f64::INFINITY, 20.0];
        assert_eq!(quantiles(values, [0.0, 0.3, 0.9, 1.0]), [10.0, 20.0, 40.0, 40.0]);
        assert_eq!((median(values), median([3.0, 1.0, 2.0])), (Some(30.0), Some(2.0)));
        assert_eq!((median([f64::NAN]), quantiles([], [0.5])), (None, [0.0]));
    }

    #[test]
    fn rounding_keeps_the_leading_digits() {
        assert_eq!([1234.5, -0.012_36, 0.0].map(|value| significant(value, 3)), [1230.0, -0.0124, 0.0]);
    }
}
