//! The units that a LAS file's coordinate system states, as well-known text, as GeoTIFF keys or as an EPSG code.

mod axes;
mod epsg;
mod geotiff;
mod wkt;

use std::borrow::Cow;

use super::record::Record;
use crate::Units;
use axes::AxisUnits;

const PROJECTION: &str = "LASF_Projection";

/// Whether a record may describe the coordinate system.
pub(crate) fn is_description(record: &Record) -> bool {
    record.is_of(PROJECTION) || record.is_of("liblas")
}

/// The units in a file's variable-length `records`. Well-known text comes first, and the GeoTIFF keys fill its gaps.
pub(crate) fn of(records: &[Record]) -> Units {
    let (texts, keys) = descriptions(records);
    texts.iter().map(|text| wkt::stated(text)).chain([keys.stated()]).fold(AxisUnits::default(), AxisUnits::or).units()
}

/// The EPSG codes of the projected and of the vertical system, as far as the `records` give them.
pub(crate) fn codes(records: &[Record]) -> [Option<u32>; 2] {
    let (texts, keys) = descriptions(records);
    let stated = Vec::from_iter(texts.iter().map(|text| wkt::codes(text)).chain([keys.codes()]));
    [0, 1].map(|system| stated.iter().find_map(|codes| codes[system]))
}

/// The well-known texts and the GeoTIFF keys. Those that the file lacks are empty.
fn descriptions<'a>(records: &[Record<'a>]) -> ([Cow<'a, str>; 3], geotiff::Keys<'a>) {
    let payload = |user, id| records.iter().find(|record| record.is(user, id)).map_or(&[][..], Record::payload);
    // The standard's record, PDAL's for version 2, and libLAS's.
    let texts = [(PROJECTION, 2112), (PROJECTION, 4224), ("liblas", 2112)]
        .map(|(user, id)| String::from_utf8_lossy(payload(user, id)));
    let keys = geotiff::Keys {
        directory: payload(PROJECTION, 34735),
        doubles: payload(PROJECTION, 34736),
        text: payload(PROJECTION, 34737),
    };
    (texts, keys)
}
