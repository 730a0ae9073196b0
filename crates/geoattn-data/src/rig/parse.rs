//! The lines, entries and numbers that calibration files are made of.

use std::path::Path;

use crate::error::{Fault, Result, malformed};
use crate::read::text::decode;
use crate::{Error, Place};

pub(crate) fn parse_bytes<T>(file: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T, Error> {
    parse(&std::fs::read(file).map_err(Error::io(file))?).map_err(|fault| fault.in_file(file))
}

pub(crate) fn parse_text<T>(file: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T, Error> {
    parse_bytes(file, |bytes| parse(&decode(bytes)))
}

/// The lines that are neither blank nor comments, trimmed.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (Place, &str)> {
    let numbered = text.lines().enumerate().map(|(at, line)| (Place::Line(at + 1), line.trim()));
    numbered.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// A line's first word, in lower case, and what follows the `:` or `=` after it.
pub(crate) fn key_and_value(line: &str) -> (String, &str) {
    let is_gap = |c: char| c == ':' || c == '=' || c.is_whitespace();
    let (key, value) = line.split_once(is_gap).unwrap_or((line, ""));
    (key.to_lowercase(), value.trim_start_matches(is_gap))
}

/// A file of `key: numbers` or `key=[numbers]` lines.
pub(crate) struct Entries<'a>(Vec<(Place, String, &'a str)>);

impl<'a> Entries<'a> {
    pub fn new(text: &'a str) -> Self {
        Self(
            lines(text)
                .map(|(place, line)| (place, key_and_value(line)))
                .map(|(place, (a, b))| (place, a, b))
                .collect(),
        )
    }

    /// The numbers of the entry that has one of these names, if there is one.
    pub fn get<const N: usize>(&self, names: &[&str]) -> Result<Option<[f64; N]>> {
        let mut found = self.0.iter().filter(|(_, key, _)| names.iter().any(|name| name.eq_ignore_ascii_case(key)));
        let Some(&(place, _, value)) = found.next() else { return Ok(None) };
        if let Some((again, ..)) = found.find(|other| other.2 != value) {
            return Err(Fault::Ambiguous(*again, format!("{} differs from that on {place}; keep one", names[0])));
        }
        let fields = value.split(|c: char| c.is_whitespace() || "[];".contains(c)).filter(|field| !field.is_empty());
        numbers(fields, place, names[0]).map(Some)
    }

    pub fn require<const N: usize>(&self, name: &str) -> Result<[f64; N]> {
        self.get(&[name])?.ok_or_else(|| malformed!(Place::Data, "there is no {name}"))
    }
}

/// Exactly `N` finite numbers.
pub(crate) fn numbers<'a, const N: usize>(
    fields: impl IntoIterator<Item = &'a str>,
    place: Place,
    what: &str,
) -> Result<[f64; N]> {
    let values = fields.into_iter().map(|field| number(field, place)).collect::<Result<Vec<_>>>()?;
    values.try_into().map_err(|values: Vec<_>| malformed!(place, "{what} has {} numbers; expected {N}", values.len()))
}

pub(crate) fn number(field: &str, place: Place) -> Result<f64> {
    let value = field.parse().ok().filter(|value: &f64| value.is_finite());
    value.ok_or_else(|| {
        malformed!(place, "{} is not a finite number with a decimal point", crate::error::excerpt(field))
    })
}

/// An image's width and height.
pub(crate) fn sides(size: [f64; 2], place: Place) -> Result<[usize; 2]> {
    if size.iter().all(|side| (1.0..=1e6).contains(side)) {
        return Ok(size.map(|side| side.round() as usize));
    }
    Err(malformed!(place, "the image size is {} × {}; expected 1 to 1,000,000 pixels a side", size[0], size[1]))
}

/// The folder that a file is in.
pub(crate) fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}
