//! Lines of text, and the rows of numbers that PLY, PCD and OFF files keep in them.

use super::columns::check_room;
use super::number::Numbers;
use crate::Place;
use crate::error::{Fault, Result, excerpt, malformed};
use crate::limits::{self, LONGEST_LINE};
use crate::load::FileEnds;

/// Refuses a line that is too long. One takes many times its length once it is split into fields.
pub(super) fn check_length(line: &str, number: usize) -> Result<()> {
    if line.len() > LONGEST_LINE {
        return Err(Fault::TooLarge(format!("line {number} is over the limit of {LONGEST_LINE} bytes")));
    }
    Ok(())
}

/// Refuses text whose `count` rows of `width` values, from byte `start` on, cannot be there or cannot be held.
pub(super) fn check_rows(ends: &FileEnds, start: usize, count: u64, width: usize) -> Result<()> {
    limits::points(count).and_then(|()| ends.check_text())?;
    if ends.length == ends.head.len() {
        // Reading a short file finds the line at fault.
        return Ok(());
    }
    // A value takes a digit and a blank.
    if count.saturating_mul(2 * width as u64) > (ends.length - start + 1) as u64 {
        return Err(malformed!(
            Place::Byte(ends.length),
            "the file is too short for the {count} rows that it declares"
        ));
    }
    check_room(count, width, ends.length)
}

/// The length of a text header that may be followed by binary data: up to the end of the line that `is_last` picks.
pub(super) fn header_len(bytes: &[u8], is_last: impl Fn(&[u8]) -> bool) -> Option<usize> {
    let mut end = 0;
    for line in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
        end += line.len();
        if is_last(line.trim_ascii()) {
            return Some(end + usize::from(bytes[end - 1..].starts_with(b"\r\n")));
        }
    }
    None
}

/// Rows of numbers between white space. Blank lines and `#` comments are passed over.
pub(super) struct Rows<'a> {
    lines: std::str::Lines<'a>,
    /// The number of the last line taken.
    line: usize,
    numbers: Numbers,
    values: Vec<f64>,
}

impl<'a> Rows<'a> {
    /// The rows of `text`, which follows `lines_before` lines of its file.
    pub fn new(text: &'a str, lines_before: usize) -> Self {
        Self { lines: text.lines(), line: lines_before, numbers: Numbers::default(), values: Vec::new() }
    }

    pub fn place(&self) -> Place {
        Place::Line(self.line.max(1))
    }

    pub fn next_line(&mut self) -> Option<&'a str> {
        self.lines.by_ref().find_map(|line| {
            self.line += 1;
            let content = line.split_once('#').map_or(line, |(content, _)| content).trim();
            (!content.is_empty()).then_some(content)
        })
    }

    /// The values of row `index` of the `count` that the header declares, and their place.
    pub fn row(&mut self, index: u64, count: u64, what: &str) -> Result<(&[f64], Place)> {
        let Some(line) = self.next_line() else {
            return Err(malformed!(self.place(), "the file ends after {index} of the {count} {what} that it declares"));
        };
        let place = self.place();
        check_length(line, self.line)?;
        self.values.clear();
        for field in line.split_whitespace() {
            let value = self.numbers.parse(field, self.line);
            self.values.push(value.ok_or_else(|| malformed!(place, "{} is not a number", excerpt(field)))?);
        }
        Ok((&self.values, place))
    }

    /// Refuses rows that are left over, which mean that the header's counts are too small.
    pub fn finish(mut self) -> Result<()> {
        match self.next_line() {
            Some(line) => {
                Err(malformed!(self.place(), "{} follows the last row that the header declares", excerpt(line)))
            }
            None => self.numbers.finish(),
        }
    }
}
