//! The number of values that a point has in a run of floats, where their ranges do not show it.
//!
//! The values of one column differ less, on average, than those of two, even if the rows are shuffled.

use geoattn::statistics::quantiles;

/// The number of values that are judged. With fewer the means are noise, and more add only time.
const SAMPLE: std::ops::Range<usize> = 400..1 << 16;

/// The widths that are tried.
const WIDTHS: std::ops::RangeInclusive<usize> = 3..=32;

/// Another width wins if its differences are at most this share of the expected one's.
const MARGIN: f64 = 0.8;
/// The share for a multiple of the expected width, which has a second test to pass.
const MULTIPLE_MARGIN: f64 = 0.9;

/// A bound that scores, colours and normals stay above, and a scanner's x and y do not.
const LOWEST_FEATURE: f32 = -2.0;

/// The most rows on which two columns are compared.
const ROWS: usize = 2000;
/// The share of rows on which two columns must agree.
const AGREEMENT: f64 = 0.75;

/// A number of floats a point that suits the `floats` clearly better than `expected`, if there is one.
pub(super) fn likelier_than(expected: usize, floats: &[[u8; 4]]) -> Option<usize> {
    let sample: Vec<_> = floats.iter().take(SAMPLE.end).map(|&raw| f64::from(f32::from_le_bytes(raw))).collect();
    if sample.len() < SAMPLE.start {
        return None;
    }
    let difference = |lag: usize| {
        let gaps = sample.windows(lag + 1).map(|run| (run[lag] - run[0]).abs());
        gaps.filter(|gap| gap.is_finite()).sum::<f64>() / (sample.len() - lag) as f64
    };
    let usual = difference(expected);
    let is_rival = |&(width, difference): &(usize, f64)| match width.is_multiple_of(expected) {
        // A multiple wins too where lasers take turns or lines are short, but then its rows hold several points.
        true => {
            difference < MULTIPLE_MARGIN * usual
                && floats.len().is_multiple_of(width)
                && !has_more_points(floats, width, expected)
        }
        false => difference < MARGIN * usual,
    };
    let rivals: Vec<_> = WIDTHS.map(|width| (width, difference(width))).filter(is_rival).collect();
    let least = rivals.iter().map(|rival| rival.1).fold(f64::INFINITY, f64::min);
    // A width's multiples do about as well as it does.
    rivals.into_iter().find(|rival| MARGIN * rival.1 <= least).map(|rival| rival.0)
}

/// Whether rows of `width` floats, cut into parts of `part`, hold a second point. A second point has the first one's
/// ranges, or is far below zero, or lies in the direction of another, as from lasers that fire together. Features do
/// none of these.
fn has_more_points(floats: &[[u8; 4]], width: usize, part: usize) -> bool {
    let rows = floats.chunks_exact(width).step_by((floats.len() / width / ROWS).max(1));
    let pairs = |first: usize, second: usize| {
        let all = rows.clone().map(|row| [row[first], row[second]].map(f32::from_le_bytes));
        // A laser without a return gives zeros.
        Vec::from_iter(all.filter(|pair| pair.iter().all(|value| value.is_normal())))
    };
    let shares_sides_of_medians = |pairs: &[[f32; 2]]| shares_sides(pairs, [0, 1].map(|at| quantile(pairs, at, 0.5)));
    (part..width).step_by(part).any(|start| {
        let with_first = [0, 1, 2].map(|axis| pairs(axis, start + axis));
        let with_previous = [0, 1].map(|axis| pairs(start - part + axis, start + axis));
        let is_far_behind = |pairs: &Vec<[f32; 2]>| quantile(pairs, 1, 0.1) < LOWEST_FEATURE;
        with_first[..2].iter().any(is_far_behind)
            || with_first.iter().filter(|pairs| shares_range(pairs)).count() >= 2
            || with_first[..2].iter().all(|pairs| shares_sides_of_medians(pairs))
            || with_first[..2].iter().chain(&with_previous).any(|pairs| shares_sides(pairs, [0.0; 2]))
    })
}

/// The value below which a `share` of the pairs' values at index `at` lie.
fn quantile(pairs: &[[f32; 2]], at: usize, share: f64) -> f32 {
    quantiles(pairs.iter().map(|pair| pair[at].into()), [share])[0] as f32
}

/// Whether the first values of the pairs mostly lie in the range of the second, and the other way round.
fn shares_range(pairs: &[[f32; 2]]) -> bool {
    [0, 1].into_iter().all(|at| {
        let range = quantile(pairs, at, 0.02)..=quantile(pairs, at, 0.98);
        pairs.iter().filter(|pair| range.contains(&pair[1 - at])).count() as f64 > AGREEMENT * pairs.len() as f64
    })
}

/// Whether the first values of the pairs lie on both sides of their middle, with the second ones mostly on the same.
fn shares_sides(pairs: &[[f32; 2]], middles: [f32; 2]) -> bool {
    [false, true].into_iter().all(|is_below| {
        let on_side = pairs.iter().filter(|pair| (pair[0] < middles[0]) == is_below);
        let agreeing = on_side.clone().filter(|pair| (pair[1] < middles[1]) == is_below);
        agreeing.count() as f64 > AGREEMENT * on_side.count() as f64
    })
}
