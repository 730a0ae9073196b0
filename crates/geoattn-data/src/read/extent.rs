//! Where a cloud lies, and in which coordinate system.

use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::las::header::read_summary;
use super::las::record::{EVLR_HEADER, LENGTH_OFFSET, Record, VLR_HEADER};
use super::las::units;
use super::scalar::unsigned_at;
use super::selection::Rectangle;
use crate::limits::LONGEST_LINE;
use crate::{Cloud, Error, Units, load};

/// The most records that are searched for a coordinate system, before the points and after them.
const MOST_RECORDS: u32 = 1024;

/// Where a cloud lies.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// The range of x and y, in the file's units. It is empty for a file without points.
    pub bounds: Rectangle,
    /// The units that the file states.
    pub units: Units,
    /// The EPSG codes of the projected and of the vertical system, where the file states them.
    pub systems: [Option<u32>; 2],
}

impl Extent {
    /// The extent of a cloud in memory, which knows no codes of its systems.
    pub fn of(cloud: &Cloud) -> Self {
        Self { bounds: Rectangle::around(cloud.places()), units: cloud.units, systems: [None; 2] }
    }

    /// What a LAS file's header and records state. No point is read, so nothing checks the bounds.
    pub fn stated(path: &Path) -> Result<Self, Error> {
        load::with_file(path, |file, _| {
            let (mut file, mut head) = (BufReader::new(file), Vec::new());
            file.by_ref().take(1024).read_to_end(&mut head)?;
            let (raw, header) = read_summary(&head)?;
            let before = (raw.header_size.into(), raw.number_of_variable_length_records);
            let after = raw.evlr.map(|evlr| (evlr.start_of_first_evlr, evlr.number_of_evlrs)).unwrap_or_default();
            let mut found = Vec::new();
            for ((start, count), is_extended) in [(before, false), (after, true)] {
                file.seek(SeekFrom::Start(start))?;
                // Records that are cut short are the reader's to report.
                let records = (0..count.min(MOST_RECORDS)).map_while(|_| system_record(&mut file, is_extended));
                found.extend(records.flatten().map(|bytes| (bytes, is_extended)));
            }
            let records =
                Vec::from_iter(found.iter().map(|(bytes, is_extended)| Record { bytes, is_extended: *is_extended }));
            let bounds = match header.number_of_points() {
                0 => Rectangle::EMPTY,
                _ => Rectangle { min: [raw.min_x, raw.min_y], max: [raw.max_x, raw.max_y] },
            };
            Ok(Self { bounds, units: units::of(&records), systems: units::codes(&records) })
        })
    }
}

/// Passes the next record, if the file has one, and gives its bytes if it describes the coordinate system.
fn system_record(file: &mut BufReader<std::fs::File>, is_extended: bool) -> Option<Option<Vec<u8>>> {
    let mut bytes = vec![0; if is_extended { EVLR_HEADER } else { VLR_HEADER }];
    file.read_exact(&mut bytes).ok()?;
    let length =
        if is_extended { unsigned_at::<8>(&bytes, LENGTH_OFFSET) } else { unsigned_at::<2>(&bytes, LENGTH_OFFSET) }?;
    if length > LONGEST_LINE || !units::is_description(&Record { bytes: &bytes, is_extended }) {
        return file.seek_relative(length.try_into().ok()?).ok().map(|()| None);
    }
    file.take(length as u64).read_to_end(&mut bytes).ok().map(|_| Some(bytes))
}
