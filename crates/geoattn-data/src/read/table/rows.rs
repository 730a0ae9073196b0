//! From the text of a table to rows of fields.

use std::borrow::Cow;

use crate::error::{Result, malformed};
use crate::read::number::is_number;
use crate::{Place, limits};

/// A row without the empty fields that trailing separators leave.
pub(super) fn filled<'a, 'b>(row: &'a [&'b str]) -> &'a [&'b str] {
    &row[..row.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)]
}

/// Whether a line is a comment. A spreadsheet's `#N/A` or `#REF!` is a value.
pub(super) fn is_comment(line: &str) -> bool {
    let start = line.trim_start();
    let is_value = ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NAME?", "#NULL!"]
        .iter()
        .any(|error| start.starts_with(error));
    start.starts_with("//") || start.starts_with('%') || (start.starts_with('#') && !is_value)
}

/// Calls `visit` with the line number and the fields of each row. A comment has no fields.
pub(super) fn split(
    text: &str,
    separator: u8,
    first_line: usize,
    mut visit: impl FnMut(usize, &[&str]) -> Result<()>,
) -> Result<()> {
    let spaced = separator == b' ';
    let blanks = ['\t', '\u{a0}'];
    let mut text = Cow::from(text);
    if spaced && text.contains(blanks) {
        limits::memory(text.len() as u64, 1)?;
        text = text.replace(blanks, " ").into();
    }
    let mut reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let mut record = csv::StringRecord::new();
    loop {
        // The reader's position is before the blank lines that it is about to skip.
        let position = reader.position();
        let skipped = text.as_bytes()[position.byte() as usize..].iter().take_while(|&&byte| byte == b'\n').count();
        let line = first_line + position.line() as usize - 1 + skipped;
        if !reader.read_record(&mut record).map_err(|error| malformed!(Place::Line(line), "{error}"))? {
            return Ok(());
        }
        // A note may run over several lines; one that holds whole rows has swallowed them.
        let mut inner_lines =
            record.iter().filter(|field| field.contains('\n')).flat_map(|field| field.lines().skip(1));
        if inner_lines
            .any(|inner| inner.split(char::from(separator)).filter(|field| is_number(field.trim())).count() >= 3)
        {
            return Err(malformed!(Place::Line(line), "a quotation mark is not closed"));
        }
        let mut fields = Vec::with_capacity(record.len());
        for field in record.iter().map(|field| field.trim().trim_matches('"')) {
            // Between separators, `#ff0000` is a value: a comment opens the line or follows a number and a space.
            let first = fields.is_empty() || spaced;
            if first && is_comment(field) {
                break;
            }
            if let Some((value, _)) = field.split_once('#')
                && value.ends_with(' ')
                && is_number(value.trim_end())
            {
                fields.push(value.trim_end());
                break;
            }
            if !(spaced && field.is_empty()) {
                fields.push(field);
            }
        }
        if spaced && let Some(last) = fields.last_mut() {
            *last = last.trim_end_matches([',', ';']);
        }
        visit(line, &fields)?;
    }
}
