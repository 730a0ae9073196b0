//! Robust summaries of many numbers, and numbers written for people.

/// The values at `fractions` of the way through the finite `values`, in order. Zeros if there are none.
pub fn quantiles<const N: usize>(values: impl IntoIterator<Item = f64>, fractions: [f64; N]) -> [f64; N] {
    let mut values: Vec<f64> = values.into_iter().filter(|value| value.is_finite()).collect();
    let Some(last) = values.len().checked_sub(1) else { return [0.0; N] };
    fractions
        .map(|fraction| *values.select_nth_unstable_by((fraction * last as f64).round() as usize, f64::total_cmp).1)
}

/// Up to `count` ascending indices below `length`, one from each of as many equal runs. Their places in the runs follow
/// the golden ratio, since an even stride could fall in step with a scanner's lines.
pub fn spread(length: usize, count: usize) -> impl Iterator<Item = usize> + Clone {
    let count = count.min(length);
    (0..count).map(move |run| {
        let (start, end) = (run * length / count, (run + 1) * length / count);
        start + ((run as f64 * 0.618_033_988_749_895).fract() * (end - start) as f64) as usize
    })
}

/// `value` to `digits` significant digits.
pub fn significant(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

/// Three significant digits, with an exponent where zeros would take over.
pub fn short(value: f64) -> String {
    let value = significant(value, 3) + 0.0;
    if value == 0.0 || (1e-3..1e5).contains(&value.abs()) { format!("{value}") } else { format!("{value:e}") }
}

/// With commas between the thousands.
pub fn grouped(count: usize) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

/// "1 head", "1,024 heads".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// The first few, and how many more there are.
pub fn listed(items: &[String]) -> String {
    const SHOWN: usize = 4;
    let first = items[..items.len().min(SHOWN)].join(", ");
    if items.len() > SHOWN { format!("{first} and {} more", grouped(items.len() - SHOWN)) } else { first }
}

/// A share from 0 to 1, in whole percent.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
