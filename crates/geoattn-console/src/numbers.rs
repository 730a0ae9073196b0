//! Even samples of many rows, and numbers written for people.

use geoattn::statistics::significant;

/// Up to `count` ascending indices below `length`, one from each of as many equal runs. Their places in the runs follow
/// the golden ratio, since an even stride could fall in step with a scanner's lines.
pub fn spread(length: usize, count: usize) -> impl Iterator<Item = usize> + Clone {
    let count = count.min(length);
    (0..count).map(move |run| {
        let (start, end) = (run * length / count, (run + 1) * length / count);
        start + ((run as f64 * 0.618_033_988_749_895).fract() * (end - start) as f64) as usize
    })
}

/// Three significant digits, with an exponent where zeros would take over.
pub fn short(value: f64) -> String {
    let value = significant(value, 3) + 0.0;
    if value == 0.0 || (1e-3..1e5).contains(&value.abs()) { format!("{value}") } else { format!("{value:e}") }
}

/// A count with commas between the thousands.
pub fn grouped(count: usize) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

/// A count with its noun: "1 head", "1,024 heads".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// The first few items, and how many more there are.
pub fn listed(items: &[String]) -> String {
    const SHOWN: usize = 4;
    let first = items[..items.len().min(SHOWN)].join(", ");
    if items.len() > SHOWN { format!("{first} and {} more", grouped(items.len() - SHOWN)) } else { first }
}

/// A share from 0 to 1, in whole percent.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
