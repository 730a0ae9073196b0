//! Means, running sums and rounding.

use geoattn::statistics::significant;

/// `value` to three significant digits, for a config or a message that people read.
pub(crate) fn rounded(value: f64) -> f64 {
    significant(value, 3)
}

/// The natural logarithm of a positive number, to within 0.003. It is several times quicker than `ln`, and has the same bits
/// on every system.
pub(crate) fn quick_ln(value: f32) -> f32 {
    let (exponent, mantissa) = ((value.to_bits() >> 23) as i32 - 127, value.to_bits() & 0x7f_ffff);
    let share = mantissa as i32 as f32 / (1 << 23) as f32;
    std::f32::consts::LN_2 * (exponent as f32 + share + share * (1.0 - share) * (0.4229 - 0.159 * share))
}

/// ln(1 + |`value`| / `unit`) with the sign of the value, which keeps both centimetres and tens of metres apart.
pub(crate) fn signed_log(value: f32, unit: f32) -> f32 {
    quick_ln(1.0 + (value.abs() / unit).min(3000.0)).copysign(value)
}

/// The mean of some values. NaN without any.
pub(crate) fn mean(values: impl Iterator<Item = f64> + Clone) -> f64 {
    values.clone().sum::<f64>() / values.count() as f64
}

/// The mean of each column. NaN without any rows.
pub(crate) fn means<const N: usize>(rows: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|at| mean(rows.iter().map(|row| row[at])))
}

/// Where each of some runs of rows ends, given their lengths: the running sums.
pub fn ends(counts: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut sum = 0;
    let add = |count| {
        sum += count;
        sum
    };
    counts.into_iter().map(add).collect()
}

/// The middles of `count` equal steps from 0 to 1.
pub fn middles(count: usize) -> impl Iterator<Item = f64> + Clone {
    (0..count).map(move |at| (at as f64 + 0.5) / count as f64)
}
