//! The attributes that serve as features, and what training saw of each.

use geoattn::statistics::quantiles;
use geoattn_data::Cloud;
use ndarray::ArrayView2;

use super::source::column_named;
use crate::config::{Attribute, Config};
use crate::error::{Result, unsuitable};
use crate::numbers::rounded;

/// The attributes that are features by default: those that describe the surface. Times, angles and source numbers would
/// only tell where a point is.
pub(super) const DEFAULT_ATTRIBUTES: [&str; 6] =
    ["normal", "color", "intensity", "nir", "return_number", "number_of_returns"];

/// Those of airborne scans. Their intensity does not carry from one scanner to the next, and their returns are always used.
pub(super) const AIRBORNE_ATTRIBUTES: [&str; 2] = ["color", "nir"];

/// The name of the normals. They turn with the cloud, so they are not standardised.
pub(super) const NORMAL: &str = "normal";

/// The attributes whose scale is up to the sensor or the exporter. Each scan's values count relative to their mean.
const RELATIVE: [&str; 2] = ["intensity", "nir"];

/// The mean of an ordinary colour, and the bits by which a scan's must be off to count as having another depth, such as 12
/// bits stored in 16. Less could be a dark scene.
const USUAL_COLOR: f64 = 0.4;
const COLOR_BITS: f64 = 2.6;

/// The largest feature, and the shift of a mean that earns a warning, in standard deviations.
const LARGEST_FEATURE: f64 = 6.0;
const WARNING_SHIFT: f64 = 1.5;

/// The count, mean and variance of a column's finite values.
#[derive(Clone, Copy)]
struct Column {
    count: f64,
    mean: f64,
    variance: f64,
}

/// What the values of an attribute are like, in one scan or in several.
#[derive(Clone)]
pub(super) struct Moments {
    columns: Vec<Column>,
    /// Whether they go well below zero, so that zero is no fixed point of their scale.
    is_signed: bool,
}

/// Brings a scan's values to another scale.
#[derive(Clone, Copy)]
pub(super) struct Rescaling {
    gain: f64,
    offset: f64,
}

impl Moments {
    /// The moments of the attribute `name` in these `rows`.
    pub fn of(name: &str, values: ArrayView2<f64>, rows: &[u32]) -> Self {
        let finite = |column| rows.iter().map(move |&row| values[(row as usize, column)]).filter(|x| x.is_finite());
        let [low, high] = if RELATIVE.contains(&name) { quantiles(finite(0), [0.01, 0.99]) } else { [0.0; 2] };
        // A few saturated returns must not set the scale.
        let most = if high > 0.0 { 4.0 * high.max(-low) } else { f64::INFINITY };
        let column = |column: usize| {
            let all = || finite(column).map(|value| value.min(most));
            let (count, first) = (all().count().max(1) as f64, all().next().unwrap_or(0.0));
            let mean = first + all().map(|value| value - first).sum::<f64>() / count;
            Column { count, mean, variance: all().map(|value| (value - mean).powi(2)).sum::<f64>() / count }
        };
        Self { columns: (0..values.ncols()).map(column).collect(), is_signed: low < 0.0 }
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// What brings the attribute `name` to the scale on which it has this `mean` and `deviation`.
    fn rescaling(&self, name: &str, mean: f64, deviation: f64) -> Rescaling {
        let level = self.columns.iter().map(|column| column.mean).sum::<f64>() / self.width() as f64;
        let (ratio, is_relative) = (mean / level, RELATIVE.contains(&name));
        if is_relative && !self.is_signed && ratio.is_normal() && ratio > 0.0 {
            Rescaling { gain: ratio, offset: 0.0 }
        } else if is_relative {
            let gain = Some(deviation / self.columns[0].variance.sqrt()).filter(|gain| gain.is_finite()).unwrap_or(0.0);
            Rescaling { gain, offset: mean - gain * level }
        } else if name == "color" && ratio.is_normal() && ratio > 0.0 && ratio.log2().abs() > COLOR_BITS {
            Rescaling { gain: ratio.log2().round().exp2(), offset: 0.0 }
        } else {
            Rescaling { gain: 1.0, offset: 0.0 }
        }
    }

    fn rescaled(mut self, Rescaling { gain, offset }: Rescaling) -> Self {
        for column in &mut self.columns {
            (column.mean, column.variance) = (gain * column.mean + offset, gain * gain * column.variance);
        }
        self
    }

    /// The moments on a scale that all scans share, so that they can be joined: a [`RELATIVE`] attribute gets a mean of
    /// 1.
    pub fn levelled(self, name: &str) -> Self {
        let rescaling = self.rescaling(name, if name == "color" { USUAL_COLOR } else { 1.0 }, 0.5);
        let mut levelled = self.rescaled(rescaling);
        if let ([column], true) = (&mut levelled.columns[..], RELATIVE.contains(&name)) {
            // Without its rounding error, which would make a constant vary from scan to scan.
            column.mean = 1.0;
        }
        levelled
    }

    pub fn join(mut self, other: &Self) -> Self {
        for (sum, added) in self.columns.iter_mut().zip(&other.columns) {
            let (share, gap) = (added.count / (sum.count + added.count), added.mean - sum.mean);
            *sum = Column {
                count: sum.count + added.count,
                mean: sum.mean + share * gap,
                variance: sum.variance + share * (added.variance - sum.variance + (1.0 - share) * gap * gap),
            };
        }
        self
    }

    /// The attribute as a config records it. `None` if it is constant.
    pub fn attribute(&self, name: &str) -> Option<Attribute> {
        let deviation: Vec<_> = self.columns.iter().map(|column| rounded(column.variance.sqrt())).collect();
        let mean = self.columns.iter().map(|column| column.mean).collect();
        deviation.iter().any(|&value| value > 0.0).then(|| Attribute { name: name.into(), mean, deviation })
    }
}

impl Attribute {
    pub(super) fn values<'a>(&self, cloud: &'a Cloud, file: &str, config: &Config) -> Result<ArrayView2<'a, f64>> {
        let found = column_named(cloud, &self.name, config).filter(|values| values.ncols() == self.width());
        found.map(|values| values.view()).ok_or_else(|| {
            let (name, present) = (&self.name, Vec::from_iter(cloud.attributes.keys()));
            unsuitable!("{file}: it has no `{name}`, which the run was trained with. It has {present:?}; to train with fewer, set `attributes`")
        })
    }

    /// What brings a scan with these `moments` to training's scale.
    pub(super) fn rescaling(&self, moments: &Moments) -> Rescaling {
        let mean = self.mean.iter().sum::<f64>() / self.width() as f64;
        moments.rescaling(&self.name, mean, self.deviation.first().copied().unwrap_or(0.0))
    }

    /// What the network sees of a scan's `value`. A missing value counts as the mean.
    pub(super) fn feature(&self, column: usize, value: f64, Rescaling { gain, offset }: Rescaling) -> f32 {
        let standard = match &self.name[..] {
            NORMAL => value,
            _ => (gain * value + offset - self.mean[column]) / self.deviation[column],
        };
        if standard.is_finite() { standard.clamp(-LARGEST_FEATURE, LARGEST_FEATURE) as f32 } else { 0.0 }
    }

    /// How a scan with these `moments` still differs from training's, once it is on their scale.
    pub(super) fn warning(&self, moments: &Moments) -> Option<String> {
        let columns = moments.clone().rescaled(self.rescaling(moments)).columns;
        columns.iter().zip(&self.mean).zip(&self.deviation).find_map(|((column, &trained), &deviation)| {
            let is_far = (column.mean - trained).abs() > WARNING_SHIFT * deviation
                || !(0.25..3.0).contains(&(column.variance.sqrt() / deviation));
            let [mean, spread, trained] = [column.mean, column.variance.sqrt(), trained].map(rounded);
            let scale = if RELATIVE.contains(&&self.name[..]) { " once rescaled" } else { "" };
            (is_far && deviation > 0.0 && self.name != NORMAL).then(|| {
                format!("its `{}` is {mean} ± {spread}{scale}, against {trained} ± {deviation} in training", self.name)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Axis, aview1};

    use super::*;

    fn moments(name: &str, values: &[f64]) -> Moments {
        Moments::of(name, aview1(values).insert_axis(Axis(1)), &Vec::from_iter(0..values.len() as u32))
    }

    #[test]
    fn moments_join_and_a_constant_is_dropped() {
        let Column { count, mean, variance } =
            moments("a", &[1.0, f64::NAN, 3.0]).join(&moments("a", &[8.0])).columns[0];
        assert!(count == 3.0 && (mean - 4.0).abs() < 1e-12 && (variance - 26.0 / 3.0).abs() < 1e-12);
        let [dim, bright] = [0.1, 49.0].map(|value| moments("nir", &[value; 3]).levelled("nir"));
        assert!(dim.join(&bright).attribute("nir").is_none());
    }

    #[test]
    fn a_feature_does_not_depend_on_the_scale() {
        let usual = Vec::from_iter((0..1000).map(|at| f64::from(at % 100) / 120.0));
        for (name, gain, offset) in [
            ("intensity", 255.0, 0.0),
            ("nir", 65_535.0, 0.0),
            ("intensity", 4095.0, -2048.0),
            ("color", 1.0 / 16.0, 0.0),
            ("color", 1.0 / 256.0, 0.0),
        ] {
            let trained = moments(name, &usual).levelled(name).attribute(name).unwrap();
            let feature = |values: &[f64]| trained.feature(0, values[90], trained.rescaling(&moments(name, values)));
            let other = Vec::from_iter(usual.iter().map(|value| gain * value + offset));
            assert!((feature(&other) - feature(&usual)).abs() < 2e-3, "{name} × {gain} + {offset}");
        }
    }
}
