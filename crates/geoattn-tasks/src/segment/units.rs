//! The metres in a unit of a scan, and the refusal of coordinates that are not lengths with z up.

use geoattn::statistics::quantiles;
use geoattn_data::{Cloud, Format, Units};
use glam::{DVec3, Vec3Swizzles};

use super::scan::position;
use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::numbers::rounded;
use crate::settings::Reading;

/// The most points that a guess rests on, and the fewest.
const MOST_SAMPLED_POINTS: usize = 10_000;
const FEWEST_SAMPLED_POINTS: usize = 16;

/// The Earth's radii at the equator and at the poles, and how far from that ellipsoid a scan can be, in metres.
const RADII: DVec3 = DVec3::new(6_378_137.0, 6_378_137.0, 6_356_752.0);
const ALTITUDE: f64 = 15_000.0;

/// The ratios to training's spacing that pass without a warning.
pub(super) const USUAL_SPACING: std::ops::Range<f64> = 0.5..2.0;

/// The ratios beyond which two scans cannot both be in metres. Real scans are far more often denser than sparser.
pub(super) const SAME_UNIT: std::ops::Range<f64> = 0.005..50.0;

/// Some of a cloud's positions, by which its coordinates are judged. Every measure of them leaves out the extremes.
struct Coordinates(Vec<DVec3>);

impl Coordinates {
    fn of(cloud: &Cloud) -> Self {
        let (count, withheld) = (cloud.positions.nrows(), cloud.withheld());
        let rows = (0..count).filter(|&row| !withheld[row] && position(cloud, row) != DVec3::ZERO);
        Self(rows.step_by(count.div_ceil(MOST_SAMPLED_POINTS).max(1)).map(|row| position(cloud, row)).collect())
    }

    fn middle(&self) -> DVec3 {
        DVec3::from([0, 1, 2].map(|axis| quantiles(self.0.iter().map(|point| point[axis]), [0.5])[0]))
    }

    fn span(&self, direction: DVec3) -> f64 {
        let [low, high] = quantiles(self.0.iter().map(|point| point.dot(direction)), [0.05, 0.95]);
        high - low
    }

    /// Whether x and y could be longitude and latitude, in either order.
    fn fit_degrees(&self) -> bool {
        let size = self.middle().xy().abs();
        size.min_element() <= 90.0 && size.max_element() <= 360.0
    }

    /// Whether x and y look like degrees. As lengths, those make a scan a needle or, if it is flat, a speck far from
    /// the origin.
    fn look_like_degrees(&self) -> bool {
        let width = self.span(DVec3::X).max(self.span(DVec3::Y));
        let is_speck = width < 0.1 && self.middle().xy().length() > 500.0 * width;
        self.0.len() >= FEWEST_SAMPLED_POINTS
            && self.fit_degrees()
            && width > 0.0
            && (self.span(DVec3::Z) > 200.0 * width || is_speck)
    }

    /// Whether the positions could be metres from the Earth's centre.
    fn fit_geocentric(&self) -> bool {
        ((self.middle() / RADII).length() - 1.0).abs() < ALTITUDE / RADII.x
    }

    /// A northing can be the Earth's radius too. So where z could be a height, the scan must be thinnest along the radius.
    fn look_geocentric(&self) -> bool {
        let up = self.middle().normalize_or_zero();
        let lies_level = || self.span(up) < 0.6 * self.span(DVec3::Z).min(self.span(up.cross(DVec3::Z)));
        self.fit_geocentric()
            && (self.middle().z.abs() > 2.0 * ALTITUDE || (self.0.len() >= FEWEST_SAMPLED_POINTS && lies_level()))
    }
}

/// Refuses degrees and geocentric coordinates. A `unit` overrules the header or the values, but not both.
fn check_lengths(cloud: &Cloud, name: &str, has_unit: bool) -> Result<()> {
    const OTHERWISE: &str = "If they are lengths with z up, give the metres in a unit as --unit";
    let values = Coordinates::of(cloud);
    let cause = match cloud.units {
        Units::Degrees if values.look_like_degrees() || (!has_unit && values.fit_degrees()) => {
            "x and y are longitude and latitude, in degrees; project them first".into()
        }
        Units::Geocentric if values.look_geocentric() || (!has_unit && values.fit_geocentric()) => {
            "its coordinates are geocentric, so z is not up; project them first".into()
        }
        _ if has_unit => return Ok(()),
        Units::Degrees | Units::Geocentric => {
            let stated = if cloud.units == Units::Degrees { "in degrees" } else { "geocentric" };
            let [x, y, z] = values.middle().round().to_array();
            format!("its header is wrong: coordinates around ({x}, {y}, {z}) cannot be {stated}. {OTHERWISE}")
        }
        _ if values.look_like_degrees() => {
            format!("x and y look like longitude and latitude, in degrees; project them first. {OTHERWISE}")
        }
        _ if values.look_geocentric() => {
            format!("its coordinates look geocentric, so z is not up; project them first. {OTHERWISE}")
        }
        _ => return Ok(()),
    };
    Err(unsuitable!("{name}: {cause}"))
}

/// The metres in a unit of each axis. A cloud that states none is in metres, unless the run's own data was not.
pub(crate) fn metres(cloud: &Cloud, name: &str, config: &Config, reading: &Reading) -> Result<DVec3> {
    if let Some(unit) = reading.unit.filter(|unit| !(unit.is_normal() && *unit > 0.0)) {
        return Err(unsuitable!("`unit` is {unit}; expected the metres in a unit, above 0"));
    }
    check_lengths(cloud, name, reading.unit.is_some())?;
    let [across, up] = match (reading.unit, cloud.units) {
        (Some(unit), Units::Heights(up)) => [unit, up],
        (Some(unit), Units::Metres([across, up])) if across != up => [unit, up],
        (Some(unit), _) => [unit; 2],
        (None, Units::Metres(stated)) => stated,
        (None, Units::Heights(up)) if up != 1.0 => {
            return Err(unsuitable!(
                "{name}: a unit of its z is {up:.4} m, but it states none for x and y; give theirs as --unit"
            ));
        }
        (None, _) => match config.reading.unit {
            Some(trained) if trained != 1.0 => {
                return Err(unsuitable!(
                    "{name}: it states no unit, and the run was trained with --unit {trained}; give that again, or --unit 1 for metres"
                ));
            }
            _ => [1.0; 2],
        },
    };
    Ok(DVec3::new(across, across, up))
}

/// Whether a cloud's unit is only assumed to be the metre.
pub(super) fn is_assumed(cloud: &Cloud, reading: &Reading) -> bool {
    reading.unit.is_none()
        && !matches!(cloud.units, Units::Metres(_))
        && cloud.format != Format::Procedural
        && cloud.positions.nrows() >= 100
}

/// Refuses a scan of an assumed unit whose `spacing` shows another: it is far from the `usual` one, or fits that better in
/// the `unit` that training's scans stated.
pub(super) fn check_spacing(name: &str, spacing: f64, usual: f64, unit: Option<f64>) -> Result<()> {
    let misfit = |unit: f64| (unit * spacing / usual).ln().abs();
    let likelier = unit.filter(|&unit| misfit(unit) < misfit(1.0));
    if likelier.is_none() && SAME_UNIT.contains(&(spacing / usual)) {
        return Ok(());
    }
    let [spacing, usual] = [spacing, usual].map(rounded);
    let hint = likelier.map(|unit| format!(", whose scans had a unit of {unit:.4} m")).unwrap_or_default();
    Err(unsuitable!(
        "{name}: it states no unit, and its points are {spacing} apart, against {usual} m in training{hint}; give the metres in a unit as --unit"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_that_fits_the_feet_of_training_is_not_taken_for_metres() {
        assert!(check_spacing("a", 1.5, 0.5, Some(0.3048)).is_err_and(|error| error.to_string().contains("0.3048")));
        assert!(check_spacing("a", 0.6, 0.5, Some(0.3048)).is_ok() && check_spacing("a", 1.5, 0.5, None).is_ok());
    }
}
