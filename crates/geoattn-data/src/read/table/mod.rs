//! Tables with a line for each point: XYZ, PTS, CSV and the like. The content decides, not the extension.

mod headings;
mod layout;
mod rows;

use self::layout::Layout;
use super::columns::{AXES, COLOR, Column, NORMAL, find_axis};
use super::number::{Numbers, is_missing};
use super::reader::{Contents, Reader};
use super::{text, unnamed};
use crate::error::{Result, ambiguous, excerpt, malformed};
use crate::load::{FileEnds, decode};
use crate::names::canonical;
use crate::{Format, Place, limits};

pub(super) const READER: Reader = Reader {
    extensions: &["xyz", "pts", "csv", "tsv", "txt", "asc"],
    precheck: |ends, _| precheck(ends),
    read: |bytes, _| read(bytes),
};

/// Labels of the rows that spreadsheets put under a table, which would otherwise pass for named points.
const SUMMARIES: [&str; 7] = ["total", "totals", "subtotal", "grand total", "sum", "mean", "average"];

/// A column as it is read. One with no number at all is text, such as a point's name, and is left out.
#[derive(Default)]
struct Cells {
    values: Vec<f64>,
    has_number: bool,
    first_text: Option<(usize, String)>,
}

fn precheck(ends: &FileEnds) -> Result<()> {
    ends.check_text()?;
    // A long file's count is checked before its rows are read. Faults wait for the whole text.
    if ends.length > ends.head.len()
        && let Ok(Layout { count: Some((_, count)), .. }) = layout::find(&decode(ends.head))
    {
        text::check_rows(ends, 0, count, AXES.len())?;
    }
    Ok(())
}

fn read(bytes: &[u8]) -> Result<Contents> {
    let text = decode(bytes);
    if let Some(at) = text.find('\0') {
        let line = text[..at].matches('\n').count() + 1;
        return Err(malformed!(Place::Line(line), "a zero byte: this is binary data, or text that is not UTF-8"));
    }
    text.lines().zip(1..).try_for_each(|(line, number)| text::check_length(line, number))?;
    let layout = layout::find(&text)?;
    let cells = read_cells(&text, &layout)?;
    let columns = match &layout.names {
        Some(names) => named_columns(cells, names)?,
        None => unnamed_columns(cells, layout.line)?,
    };
    Ok(Contents::new(Format::Text, columns))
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
    rows::split(&text[layout.start..], layout.separator, layout.line, |line, fields| {
        let filled = rows::filled(fields).len();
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
        if SUMMARIES.iter().any(|word| word.eq_ignore_ascii_case(fields[0].trim_end_matches(':'))) {
            let label = excerpt(fields[0]);
            return Err(ambiguous!(Place::Line(line), "the row {label} looks like a summary; remove or rename it"));
        }
        for (cells, field) in cells.iter_mut().zip(fields) {
            let value = numbers.parse(field, line);
            if value.is_none() {
                cells.first_text.get_or_insert_with(|| (line, excerpt(field)));
            }
            cells.has_number |= value.is_some_and(|value| !value.is_nan() || !is_missing(field));
            limits::push(&mut cells.values, value.unwrap_or(f64::NAN))?;
        }
        rows += 1;
        limits::points(cells[0].values.len() as u64)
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

/// The numeric columns of a table with a header. Text is an error among the coordinates, and among the numbers of a
/// column with a common name.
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
    let follows_text = cells[..margin].iter().any(|cells| cells.first_text.is_some());
    let numeric = cells.into_iter().enumerate().skip(margin).filter(|(index, cells)| !is_blank(index - margin, cells));
    let columns = numeric.map(|(index, cells)| cells.into_column("", &(index + 1).to_string()));
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    if columns.len() < 3 {
        return Err(malformed!(Place::Line(line), "x, y and z need 3 columns of numbers, found {}", columns.len()));
    }
    if may_open_with_index(&columns) {
        return Err(ambiguous!(
            Place::Line(line),
            "the first column counts upwards, so it may be an index or x; add a header such as \"id x y z\""
        ));
    }
    if follows_text && may_open_with_end_of_name(&columns) {
        return Err(ambiguous!(
            Place::Line(line),
            "the whole number after the name may be part of it, or x; quote the names, or add a header"
        ));
    }
    unnamed::name(&mut columns);
    Ok(columns)
}

fn is_whole(column: &Column) -> bool {
    column.values.iter().all(|value| value.fract() == 0.0)
}

/// Whether integers come before coordinates with decimals, as in `Tree 7 10.5 20.5 1.5`.
fn may_open_with_end_of_name(columns: &[Column]) -> bool {
    matches!(columns, [first, x, y, _, ..] if is_whole(first) && !(is_whole(x) && is_whole(y)))
}

/// Whether the first column is of integers that rise by one, or that rise with gaps beside three columns of decimals,
/// as after filtering.
fn may_open_with_index(columns: &[Column]) -> bool {
    let [first, x, y, z, ..] = columns else { return false };
    let steps = || first.values.windows(2).map(|pair| pair[1] - pair[0]);
    let with_gaps = || steps().all(|step| step > 0.0) && ![x, y, z].into_iter().any(is_whole);
    first.values.len() >= 3 && is_whole(first) && (steps().all(|step| step == 1.0) || with_gaps())
}
