//! The units that a LAS file's coordinate system states, as well-known text, as GeoTIFF keys or as an EPSG code.

mod axes;
mod epsg;
mod geotiff;
mod wkt;

use super::record::Record;
use crate::Units;
use axes::AxisUnits;

const PROJECTION: &str = "LASF_Projection";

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
    texts.into_iter().chain([keys.stated()]).fold(AxisUnits::default(), AxisUnits::or).units()
}
