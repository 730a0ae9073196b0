//! The lines, entries and numbers that calibration files are made of.

use crate::error::{Fault, Result, malformed};
use crate::{Place, limits};

/// The lines that are neither blank nor comments, trimmed.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (Place, &str)> {
    let numbered = text.lines().enumerate().map(|(at, line)| (Place::Line(at + 1), line.trim()));
    numbered.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// The [`lines`], without a comment that follows the values. Not for files that name images, whose names may have a
/// `#`.
pub(crate) fn values(text: &str) -> impl Iterator<Item = (Place, &str)> {
    lines(text)
        .map(|(place, line)| (place, line.split('#').next().unwrap_or(line).trim_end().trim_end_matches([',', ';'])))
}

/// A line's first word, in lower case, and what follows the `:` or `=` after it.
pub(crate) fn key_and_value(line: &str) -> (String, &str) {
    let is_gap = |c: char| c == ':' || c == '=' || c.is_whitespace();
    let (key, value) = line.split_once(is_gap).unwrap_or((line, ""));
    (key.to_lowercase(), value.trim_start_matches(is_gap))
}

/// A file of `key: numbers` or `key=[numbers]` lines.
pub(crate) struct Entries<'a>(pub &'a str);

impl Entries<'_> {
    /// The numbers of the entry that has one of these names, if there is one.
    pub fn get<const N: usize>(&self, names: &[&str]) -> Result<Option<[f64; N]>> {
        let mut found = values(self.0).filter_map(|(place, line)| {
            let (key, value) = key_and_value(line);
            names.iter().any(|name| name.eq_ignore_ascii_case(&key)).then_some((place, value))
        });
        let Some((place, value)) = found.next() else { return Ok(None) };
        if let Some((again, _)) = found.find(|other| other.1 != value) {
            return Err(Fault::Ambiguous(again, format!("{} differs from that on {place}; keep one", names[0])));
        }
        let fields = value.split(|c: char| c.is_whitespace() || "[];".contains(c)).filter(|field| !field.is_empty());
        numbers(fields, place, names[0]).map(Some)
    }

    pub fn one(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.get(&[name])?.map(|[value]| value))
    }

    pub fn require<const N: usize>(&self, name: &str) -> Result<[f64; N]> {
        self.get(&[name])?.ok_or_else(|| malformed!(Place::Data, "there is no {name}"))
    }
}

/// Parses exactly `N` finite numbers. `what` names them in a message.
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

/// An image's width and height, if the file states them.
pub(crate) fn stated_size(width: Option<f64>, height: Option<f64>) -> Result<Option<[usize; 2]>> {
    match (width, height) {
        (Some(width), Some(height)) => limits::sides([width, height], Place::Data).map(Some),
        (None, None) => Ok(None),
        _ => Err(malformed!(
            Place::Data,
            "only one side of the image is given; expected a width and a height, or neither"
        )),
    }
}
