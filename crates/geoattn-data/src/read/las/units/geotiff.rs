//! The units that GeoTIFF's keys state. A key for a unit overrules the code of the system.

use super::axes::{AxisUnits, Horizontal, is_length};
use super::{epsg, wkt};

const MODEL: u16 = 1024;
const GEODETIC_SYSTEM: u16 = 2048;
const PROJECTED_SYSTEM: u16 = 3072;
const PROJECTED_CITATION: u16 = 3073;
const LINEAR_UNIT: u16 = 3076;
const LINEAR_UNIT_SIZE: u16 = 3077;
const VERTICAL_SYSTEM: u16 = 4096;
const VERTICAL_CITATION: u16 = 4097;
const VERTICAL_UNIT: u16 = 4099;

/// The first code that is not EPSG's.
const USER_DEFINED: u32 = 32767;

/// GeoTIFF 1.0 gave these codes of a vertical system to ellipsoids and datums, which have no unit.
const DATUMS: std::ops::RangeInclusive<u32> = 5001..=5106;

/// The three records that hold the keys.
pub(super) struct Keys<'a> {
    pub directory: &'a [u8],
    pub doubles: &'a [u8],
    pub text: &'a [u8],
}

struct Entry {
    key: u16,
    count: usize,
    /// The value itself, or its place among the doubles or in the text.
    value: u16,
}

impl Keys<'_> {
    /// The keys that are defined. A value of 0 in the directory itself means that a key is not.
    fn entries(&self) -> impl Iterator<Item = Entry> {
        self.directory.as_chunks::<8>().0.iter().skip(1).filter_map(|bytes| {
            let [key, record, count, value] = [0, 2, 4, 6].map(|at| u16::from_le_bytes([bytes[at], bytes[at + 1]]));
            (record != 0 || value != 0).then_some(Entry { key, count: count.into(), value })
        })
    }

    fn code(&self, key: u16) -> Option<u32> {
        self.entries().find(|entry| entry.key == key).map(|entry| entry.value.into())
    }

    fn double(&self, key: u16) -> Option<f64> {
        self.doubles.as_chunks().0.get(self.code(key)? as usize).map(|&bytes| f64::from_le_bytes(bytes))
    }

    fn citation(&self, key: u16) -> String {
        let entry = self.entries().find(|entry| entry.key == key);
        let bytes = entry.and_then(|entry| self.text.get(entry.value.into()..)?.chunks(entry.count.max(1)).next());
        String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
    }

    /// The EPSG codes of the projected and of the vertical system.
    pub fn codes(&self) -> [Option<u32>; 2] {
        let is_system = |code: &u32| *code < USER_DEFINED && !DATUMS.contains(code);
        [self.code(PROJECTED_SYSTEM).filter(|&code| code < USER_DEFINED), self.code(VERTICAL_SYSTEM).filter(is_system)]
    }

    pub fn stated(&self) -> AxisUnits {
        let system = |key| self.code(key).map(epsg::system).unwrap_or_default();
        let unit = |key| self.code(key).and_then(epsg::metres);
        let (projected, geodetic) = (system(PROJECTED_SYSTEM), system(GEODETIC_SYSTEM));
        let citation = self.citation(PROJECTED_CITATION);
        let cited = citation.split_once("ESRI PE String =").map(|(_, text)| wkt::stated(text)).unwrap_or_default();
        let has_projection = self.entries().any(|entry| (PROJECTED_SYSTEM..VERTICAL_SYSTEM).contains(&entry.key));
        let across = match (self.code(MODEL), projected.across) {
            (Some(3), _) => Some(Horizontal::Geocentric),
            (Some(2), _) if geodetic.across == Some(Horizontal::Geocentric) => geodetic.across,
            (Some(2), _) => Some(Horizontal::Degrees),
            // Some writers put any code into the key for projected systems.
            (_, Some(Horizontal::Degrees | Horizontal::Geocentric)) => projected.across,
            (model, _) if model != Some(1) && !has_projection => geodetic.across,
            _ => {
                let metres = unit(LINEAR_UNIT).or(self.double(LINEAR_UNIT_SIZE).filter(is_length));
                metres.map(Horizontal::Metres).or(projected.or(cited).across)
            }
        };
        let vertical = self.code(VERTICAL_SYSTEM).filter(|code| !DATUMS.contains(code)).map(epsg::system);
        let by_system = vertical.unwrap_or_default().or(projected).or(cited).up;
        // A citation does not say which foot, so one that agrees with another key yields to that.
        let in_words = named_unit(&self.citation(VERTICAL_CITATION)).map(|named| {
            let across =
                across.and_then(|across| if let Horizontal::Metres(metres) = across { Some(metres) } else { None });
            by_system.into_iter().chain(across).find(|metres| (metres / named - 1.0).abs() < 1e-4).unwrap_or(named)
        });
        AxisUnits { across, up: unit(VERTICAL_UNIT).or(in_words).or(by_system) }
    }
}

/// The metres in the one unit that a citation such as `NAVD88 - Geoid12B (Meters)` names.
fn named_unit(citation: &str) -> Option<f64> {
    let citation = citation.to_lowercase();
    let has = |names: &[&str]| citation.split(|c: char| !c.is_alphabetic()).any(|word| names.contains(&word));
    match (has(&["metre", "metres", "meter", "meters"]), has(&["foot", "feet", "ft", "ftus", "usft"])) {
        (true, false) => Some(1.0),
        (false, true) => epsg::metres(if has(&["us", "survey", "ftus", "usft"]) { 9003 } else { 9002 }),
        _ => None,
    }
}
