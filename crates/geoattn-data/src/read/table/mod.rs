//! Tables with a line for each point: XYZ, PTS, CSV and the like. The content decides, not the extension.

mod layout;

use std::borrow::Cow;

use self::layout::Layout;
use super::columns::{AXES, COLOR, Column, NORMAL, canonical, find_axis};
use super::number::{Numbers, is_number};
use super::{text, unnamed};
use crate::error::{Result, ambiguous, excerpt, malformed};
use crate::{Format, Place};

/// A column as it is read. One with no number at all is text, such as a point's name, and is left out.
#[derive(Default)]
struct Cells {
    values: Vec<f64>,
    has_number: bool,
    first_text: Option<(usize, String)>,
}

pub(super) fn read(bytes: &[u8]) -> Result<(Format, Vec<Column>)> {
    let text = text::decode(bytes);
    if let Some(at) = text.find('\0') {
        let line = text[..at].matches('\n').count() + 1;
        return Err(malformed!(Place::Line(line), "a zero byte: this is binary data, or text that is not UTF-8"));
    }
    let layout = layout::find(&text)?;
    let cells = read_cells(&text, &layout)?;
    let columns = match &layout.names {
        Some(names) => named_columns(cells, names)?,
        None => unnamed_columns(cells, layout.line)?,
    };
    Ok((Format::Text, columns))
}

/// A spreadsheet's `#N/A` or `#REF!` is a value.
fn is_comment(start: &str) -> bool {
    let is_value = ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NAME?", "#NULL!"]
        .iter()
        .any(|error| start.starts_with(error));
    start.starts_with("//") || start.starts_with('%') || (start.starts_with('#') && !is_value)
}

/// Calls `visit` with the line number and the fields of each row that is not a comment.
fn split(
    text: &str,
    separator: u8,
    first_line: usize,
    mut visit: impl FnMut(usize, &[&str]) -> Result<()>,
) -> Result<()> {
    let spaced = separator == b' ';
    let blanks = ['\t', '\u{a0}'];
    let text = if spaced && text.contains(blanks) { text.replace(blanks, " ").into() } else { Cow::from(text) };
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
        visit(line, &fields)?;
    }
}

fn read_cells(text: &str, layout: &Layout) -> Result<Vec<Cells>> {
    let width = layout.width;
    let mut cells: Vec<_> = (0..width).map(|_| Cells::default()).collect();
    let mut numbers = Numbers::default();
    // A PTS file has a count before each of its scans.
    let (mut count, mut rows) = (layout.count, 0);
    let check_count = |count: Option<(usize, u64)>, rows: u64| match count {
        Some((line, count)) if count != rows => {
            Err(malformed!(Place::Line(line), "{count} points are declared, but {rows} follow"))
        }
        _ => Ok(()),
    };
    split(&text[layout.start..], layout.separator, layout.line, |line, fields| {
        let filled = fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1);
        // Files that were joined repeat their header.
        if filled == 0 || layout.names.as_ref().is_some_and(|names| names[..] == fields[..filled]) {
            return Ok(());
        }
        if let (1, Some(_), Ok(next)) = (filled, count, fields[0].parse()) {
            return check_count(count.replace((line, next)), std::mem::take(&mut rows));
        }
        if fields.len() < width || filled > width {
            let row = excerpt(&fields.join(char::from(layout.separator).encode_utf8(&mut [0; 4])));
            let source = if layout.names.is_some() { "the header" } else { "the first full point" };
            return Err(malformed!(Place::Line(line), "{row} has {filled} values, but {source} has {width}"));
        }
        for (cells, field) in cells.iter_mut().zip(fields) {
            let value = numbers.parse(field, line);
            if value.is_none() {
                cells.first_text.get_or_insert_with(|| (line, excerpt(field)));
            }
            cells.has_number |= value.is_some_and(|value| !value.is_nan());
            cells.values.push(value.unwrap_or(f64::NAN));
        }
        rows += 1;
        Ok(())
    })?;
    check_count(count, rows)?;
    numbers.finish()?;
    Ok(cells)
}

impl Cells {
    fn into_column(self, name: &str, label: &str) -> Result<Column> {
        match self.first_text {
            Some((line, text)) => Err(malformed!(Place::Line(line), "{text} in column {label} is not a number")),
            None => Ok(Column::new(name, self.values)),
        }
    }
}

/// Text is an error among the coordinates, and among the numbers of a column with a common name.
fn named_columns(cells: Vec<Cells>, names: &[String]) -> Result<Vec<Column>> {
    let common: Vec<_> = names.iter().map(|name| canonical(name)).collect();
    let axes = AXES.map(|axis| find_axis(&common, axis));
    let columns = cells.into_iter().enumerate().filter(|(index, cells)| {
        let name = common[*index].as_str();
        let is_measure = name == "intensity" || COLOR.contains(&name) || NORMAL.contains(&name);
        axes.contains(&Some(*index)) || (cells.has_number && (is_measure || cells.first_text.is_none()))
    });
    columns.map(|(index, cells)| cells.into_column(&names[index], &excerpt(&names[index]))).collect()
}

fn unnamed_columns(cells: Vec<Cells>, line: usize) -> Result<Vec<Column>> {
    let is_blank = |index: usize, cells: &Cells| !cells.has_number && (cells.first_text.is_some() || index >= 3);
    // Empty columns to the left are a spreadsheet's margin.
    let margin = cells.iter().take_while(|cells| !cells.has_number).count().min(cells.len().saturating_sub(3));
    let numeric = cells.into_iter().enumerate().skip(margin).filter(|(index, cells)| !is_blank(index - margin, cells));
    let columns = numeric.map(|(index, cells)| cells.into_column("", &(index + 1).to_string()));
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    if columns.len() < 3 {
        return Err(malformed!(Place::Line(line), "x, y and z need 3 columns of numbers, found {}", columns.len()));
    }
    let first = &columns[0].values;
    let counts_up =
        first.len() >= 3 && first[0].fract() == 0.0 && first.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
    if columns.len() > 3 && counts_up {
        return Err(ambiguous!(
            Place::Line(line),
            "the first column counts up by one, so it may be an index or x; add a header such as \"id x y z\""
        ));
    }
    unnamed::name(&mut columns);
    Ok(columns)
}
