//! Whether a line above a table names its columns, though not as x, y and z, and shows that those do not come first.

use crate::names::canonical;
use crate::read::columns::{AXES, find_axis};
use crate::read::number::{is_missing, is_number};

/// Words that show a line to be a sentence.
const PROSE: [&str; 16] =
    ["in", "is", "are", "of", "the", "by", "from", "with", "and", "for", "on", "to", "at", "as", "was", "were"];

/// Canonical names of columns that hold no coordinate, beside those that end in `_id`.
const NO_COORDINATE: [&str; 16] = [
    "id",
    "index",
    "idx",
    "fid",
    "pid",
    "pointid",
    "no",
    "nr",
    "number",
    "time",
    "t",
    "frame",
    "ring",
    "intensity",
    "classification",
    "point_number",
];

const ANGLES: [&str; 5] = ["lon", "long", "longitude", "lat", "latitude"];

pub(super) fn is_prose(words: &[String]) -> bool {
    words.iter().any(|word| PROSE.contains(&&word.to_lowercase()[..]))
}

/// Whether each of these `words` is the name of a usual column.
pub(super) fn are_all_known(words: &[String]) -> bool {
    let is_known = |name: &str| [&AXES[..], &NO_COORDINATE].concat().contains(&name);
    words.iter().all(|word| crate::names::claim(word).is_some() || is_known(&canonical(word)))
}

/// The canonical `names` of the columns that hold numbers in the `first` row.
pub(super) fn of_numbers(names: &[String], first: &[String]) -> Vec<String> {
    let numeric = names.iter().zip(first).filter(|(_, field)| is_number(field) || is_missing(field));
    numeric.map(|(name, _)| canonical(name)).collect()
}

/// Whether canonical `names` show that the first three columns are not x, y and z.
pub(super) fn put_axes_elsewhere(names: &[String]) -> bool {
    let is_misplaced = |(at, axis): (usize, &&str)| find_axis(names, axis).is_some_and(|found| found != at);
    let is_no_coordinate = |name: &String| NO_COORDINATE.contains(&&name[..]) || name.ends_with("_id");
    let is_angle = |name: &String| ANGLES.contains(&&name[..]);
    AXES.iter().enumerate().any(is_misplaced)
        || (names.len() > 3 && (is_no_coordinate(&names[0]) || names[2..].iter().any(is_angle)))
}
