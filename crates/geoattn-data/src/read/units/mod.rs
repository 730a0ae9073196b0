//! The units that a LAS file's coordinate system states, as well-known text, as GeoTIFF keys or as an EPSG code.

mod epsg;
mod geotiff;
mod wkt;

use super::las::Record;
use crate::Units;

const PROJECTION: &str = "LASF_Projection";

/// What x and y are.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Across {
    /// Map coordinates, with the metres in their unit.
    Metres(f64),
    Degrees,
    Geocentric,
}

/// What one description of a coordinate system says. Another may fill its gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Stated {
    across: Option<Across>,
    /// The metres in a unit of z.
    up: Option<f64>,
}

impl Stated {
    fn or(self, other: Self) -> Self {
        Self { across: self.across.or(other.across), up: self.up.or(other.up) }
    }

    /// Heights for which no unit is stated have that of x and y.
    fn units(self) -> Units {
        match (self.across, self.up) {
            (Some(Across::Metres(across)), up) => Units::Metres([across, up.unwrap_or(across)]),
            (Some(Across::Degrees), _) => Units::Degrees,
            (Some(Across::Geocentric), _) => Units::Geocentric,
            (None, up) => up.map_or(Units::Unstated, Units::Heights),
        }
    }
}

fn is_length(metres: &f64) -> bool {
    metres.is_normal() && *metres > 0.0
}

/// The units in a file's variable-length `records`. Well-known text comes first, and the GeoTIFF keys fill its gaps.
pub(super) fn of(records: &[Record]) -> Units {
    let payload = |user, id| records.iter().find(|record| record.is(user, id)).map_or(&[][..], Record::payload);
    // The standard's record, PDAL's for version 2, and libLAS's.
    let texts = [(PROJECTION, 2112), (PROJECTION, 4224), ("liblas", 2112)]
        .map(|(user, id)| wkt::stated(&String::from_utf8_lossy(payload(user, id))));
    let keys = geotiff::Keys {
        directory: payload(PROJECTION, 34735),
        doubles: payload(PROJECTION, 34736),
        text: payload(PROJECTION, 34737),
    };
    texts.into_iter().chain([keys.stated()]).fold(Stated::default(), Stated::or).units()
}
