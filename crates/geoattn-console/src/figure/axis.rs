//! A linear or logarithmic range with round ticks, for charts and colour bars.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

use crate::numbers::short;

/// The most ticks on an axis. More would let the longest labels touch.
const MOST_TICKS: f64 = 6.0;

#[derive(Clone, Copy)]
pub struct Axis {
    low: f64,
    high: f64,
    log: bool,
}

impl Axis {
    /// A linear axis. A range that is empty or not finite becomes 0 to 1.
    pub fn linear(low: f64, high: f64) -> Self {
        let (low, high) = if (high - low).is_normal() && high > low { (low, high) } else { (0.0, 1.0) };
        Self { low, high, log: false }
    }

    /// Widened to a factor of four at least, so that it has two ticks. One that is not positive becomes 0.5 to 2.
    pub fn log(low: f64, high: f64) -> Self {
        let (low, high) = if low > 1e-300 && high < 1e300 && high >= low { (low, high) } else { (1.0, 1.0) };
        let widening = (4.0 * low / high).sqrt().max(1.0);
        Self { low: low / widening, high: high * widening, log: true }
    }

    /// [`Self::log`], out to whole powers of ten.
    pub fn decades(low: f64, high: f64) -> Self {
        Self::log(10f64.powf(low.log10().floor()), 10f64.powf(high.log10().ceil()))
    }

    /// A value's place, from 0 at the low end to 1 at the high end. On a log axis, zero and less give minus infinity.
    pub fn fraction(&self, value: f64) -> f64 {
        let [value, low, high] = [value, self.low, self.high].map(|x| if self.log { x.max(0.0).ln() } else { x });
        (value - low) / (high - low)
    }

    /// The inverse of [`Self::fraction`].
    pub fn at(&self, fraction: f64) -> f64 {
        if self.log {
            self.low.powf(1.0 - fraction) * self.high.powf(fraction)
        } else {
            self.low + fraction * (self.high - self.low)
        }
    }

    pub fn holds(&self, value: f64) -> bool {
        (-1e-9..=1.0 + 1e-9).contains(&self.fraction(value))
    }

    pub fn ticks(&self) -> Vec<f64> {
        let ticks: Vec<f64> = if self.log {
            let (low, high) = (self.low.log10(), self.high.log10());
            let leads: &[f64] = match high - low {
                ..1.7 => &[1.0, 2.0, 5.0],
                ..2.6 => &[1.0, 3.0],
                _ => &[1.0],
            };
            let stride = ((high - low) / (MOST_TICKS + 1.5)).ceil() as i32;
            let powers = (low.floor() as i32..=high.ceil() as i32).filter(|power| power % stride == 0);
            powers.flat_map(|power| leads.iter().map(move |lead| lead * 10f64.powi(power))).collect()
        } else {
            let step = round_down(2.5 * (self.high - self.low) / (MOST_TICKS + 1.0));
            let first = (self.low / step).floor();
            (0..=MOST_TICKS as u8 + 2).map(|tick| (first + f64::from(tick)) * step).collect()
        };
        ticks.into_iter().filter(|&tick| self.holds(tick)).collect()
    }

    /// A tick's label. An axis's ticks are all plain numbers or all powers of ten.
    pub fn label(&self, tick: f64) -> String {
        if self.log && (self.low < 0.9e-3 || self.high > 0.9e4) { power_of_ten(tick) } else { Self::number(tick) }
    }

    /// A number to three digits, set as in print.
    pub fn number(value: f64) -> String {
        let text = short(value);
        if text.contains('e') { power_of_ten(value) } else { text }.replace('-', "−")
    }
}

fn power_of_ten(value: f64) -> String {
    const RAISED: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];
    let text = format!("{value:.2e}");
    let Some((lead, power)) = text.split_once('e') else { return text };
    let power: String = power.chars().map(|c| c.to_digit(10).map_or('⁻', |digit| RAISED[digit as usize])).collect();
    match lead.trim_end_matches('0').trim_end_matches('.') {
        "1" => format!("10{power}"),
        lead => format!("{lead}×10{power}"),
    }
}

/// The largest of 1, 2 or 5 times a power of ten that is at most `value`.
pub fn round_down(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    [5.0, 2.0].into_iter().map(|lead| lead * power).find(|&round| round <= value).unwrap_or(power)
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (start, end): (i32, i32)) -> i32 {
        start + (self.fraction(*value) * f64::from(end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { vec![] } else { self.ticks() }
    }

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, tick: &f64) -> String {
        self.label(*tick)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis) -> String {
        axis.ticks().iter().map(|&tick| axis.label(tick)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ticks_are_round_and_few() {
        assert_eq!(labels(Axis::linear(-0.25, 0.65)), "−0.2 0 0.2 0.4 0.6");
        assert_eq!(labels(Axis::log(0.15, 6.0)), "0.2 0.5 1 2 5");
        assert_eq!(labels(Axis::decades(2e-10, 0.02)), "10⁻¹⁰ 10⁻⁸ 10⁻⁶ 10⁻⁴ 10⁻²");
    }

    #[test]
    fn degenerate_ranges_still_have_ticks() {
        for (low, high) in [(0.0, 0.0), (3.0, 3.0), (f64::NAN, 1.0), (1.0, f64::INFINITY), (2.0, 1.0)] {
            for axis in [Axis::linear(low, high), Axis::log(low, high), Axis::decades(low, high)] {
                assert!(axis.ticks().len() >= 2, "{low} to {high}");
            }
        }
    }
}
