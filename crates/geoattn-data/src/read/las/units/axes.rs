//! The units of the horizontal and vertical axes, as far as one description of a coordinate system states them.

use crate::Units;

/// What x and y are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Horizontal {
    /// Map coordinates, with the metres in their unit.
    Metres(f64),
    Degrees,
    Geocentric,
}

/// What one description of a coordinate system says. Another may fill its gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct AxisUnits {
    pub across: Option<Horizontal>,
    /// The metres in a unit of z.
    pub up: Option<f64>,
}

impl AxisUnits {
    pub fn or(self, other: Self) -> Self {
        Self { across: self.across.or(other.across), up: self.up.or(other.up) }
    }

    /// The cloud's units. Heights for which no unit is stated have that of x and y.
    pub fn units(self) -> Units {
        match (self.across, self.up) {
            (Some(Horizontal::Metres(across)), up) => Units::Metres([across, up.unwrap_or(across)]),
            (Some(Horizontal::Degrees), _) => Units::Degrees,
            (Some(Horizontal::Geocentric), _) => Units::Geocentric,
            (None, up) => up.map_or(Units::Unstated, Units::Heights),
        }
    }
}

pub(super) fn is_length(metres: &f64) -> bool {
    metres.is_normal() && *metres > 0.0
}
