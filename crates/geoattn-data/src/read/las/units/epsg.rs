//! What the codes of the EPSG Dataset say of units. `epsg.txt` lists them.

use std::str::SplitWhitespace;

use super::axes::{AxisUnits, Horizontal};

/// The fields of the table's lines of one `kind`.
fn lines(kind: &str) -> impl Iterator<Item = SplitWhitespace<'static>> {
    include_str!("epsg.txt").lines().filter_map(move |line| line.strip_prefix(kind)).map(str::split_whitespace)
}

/// The metres in the unit of length that has this code.
pub(super) fn metres(code: u32) -> Option<f64> {
    lines("unit").find_map(|mut fields| (fields.next()?.parse() == Ok(code)).then(|| fields.next()?.parse().ok())?)
}

/// The units of the coordinate system that has this code. An unknown code states none.
pub(super) fn system(code: u32) -> AxisUnits {
    let has_code = |run: &str| {
        let (first, last) = run.split_once(['-', ':']).unwrap_or((run, run));
        let (Ok(first), Ok(last)) = (first.parse(), last.parse()) else { return false };
        (first..=last).contains(&code) && (!run.contains(':') || (code - first).is_multiple_of(2))
    };
    let length = |unit: &str| metres(unit.parse().ok()?);
    let found = lines("systems").find_map(|mut fields| {
        let (across, up) = (fields.next()?, fields.next()?);
        fields.any(has_code).then(|| AxisUnits {
            across: match across {
                "degrees" => Some(Horizontal::Degrees),
                "geocentric" => Some(Horizontal::Geocentric),
                unit => length(unit).map(Horizontal::Metres),
            },
            up: length(up),
        })
    });
    found.unwrap_or_default()
}
