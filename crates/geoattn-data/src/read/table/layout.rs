//! What the first lines of a table say: the separator, the column names, and where the points begin.

use super::{is_comment, split};
use crate::Place;
use crate::error::{Fault, Result, ambiguous, excerpt, malformed};
use crate::read::columns::{AXES, canonical, find_axis};
use crate::read::number::{is_missing, is_number};

/// By preference, where several split a line equally well. A space stands for any run of white space.
const SEPARATORS: [u8; 5] = *b";\t| ,";

/// Lines of titles and comments that may come before the first point.
const MAX_PREAMBLE: usize = 1000;

pub(super) struct Layout {
    pub separator: u8,
    /// The header's names, if there is a header.
    pub names: Option<Vec<String>>,
    pub width: usize,
    /// The line of the first point, counted from 1, and its offset in the text.
    pub line: usize,
    pub start: usize,
    /// The line and value of a count of points, as PTS files have.
    pub count: Option<(usize, u64)>,
}

/// A line's fields, without the empty ones at the end.
fn fields(line: &str, separator: u8) -> Vec<String> {
    let mut fields = Vec::new();
    split(line, separator, 1, |_, row| {
        fields.extend(row.iter().map(|&field| field.to_owned()));
        Ok(())
    })
    .map_or(Vec::new(), |()| {
        fields.truncate(fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1));
        fields
    })
}

fn numbers(fields: &[String]) -> usize {
    fields.iter().filter(|field| is_number(field)).count()
}

/// The separators that occur in a line, each with the fields that it gives.
fn readings(line: &str) -> impl DoubleEndedIterator<Item = (u8, Vec<String>)> {
    let occurs = move |&separator: &u8| separator == b' ' || line.as_bytes().contains(&separator);
    SEPARATORS.into_iter().filter(occurs).map(move |separator| (separator, fields(line, separator)))
}

/// The reading of a line that gives the most numbers.
fn best_reading(line: &str) -> (u8, Vec<String>) {
    readings(line).rev().max_by_key(|(_, fields)| numbers(fields)).unwrap_or((b' ', Vec::new()))
}

/// The names in a line that names x, y and z, even inside a comment, as CloudCompare and NumPy write it.
fn header(line: &str) -> Option<(u8, Vec<String>)> {
    // A space comes last, since it may be part of a name.
    let mut readings: Vec<_> = readings(line.trim_start_matches(['#', '/', '%'])).collect();
    readings.sort_by_key(|&(separator, _)| separator == b' ');
    readings.into_iter().find_map(|(separator, mut fields)| {
        // A unit set apart, as in `x [m]`, is no column.
        fields.retain(|field| separator != b' ' || !field.starts_with(['(', '[']));
        let names: Vec<_> = fields.iter().map(|field| canonical(field)).collect();
        AXES.iter().all(|axis| find_axis(&names, axis).is_some()).then_some((separator, fields))
    })
}

/// The header that pandas gives to unnamed columns: 0, 1, 2 and so on.
fn is_numbering(fields: &[String]) -> bool {
    fields.len() >= 3 && fields.iter().enumerate().all(|(index, field)| *field == index.to_string())
}

pub(super) fn find(text: &str) -> Result<Layout> {
    let mut preamble = Vec::new();
    let mut start = 0;
    for (index, whole) in text.split_inclusive('\n').enumerate() {
        let line = whole.trim_end_matches('\n');
        if preamble.len() == MAX_PREAMBLE {
            break;
        }
        if !is_comment(line.trim_start()) {
            let (separator, first) = best_reading(line);
            let next = || best_reading(text[start + whole.len()..].lines().next().unwrap_or_default());
            // A title such as `Scan 12 of 3 March 2024` has numbers too, but the line after it is of another shape.
            let is_title = || {
                !is_number(&first[0]) && !is_missing(&first[0]) && separator == b' ' && {
                    let next = next();
                    (next.0, next.1.len()) != (separator, first.len())
                        && !preamble.iter().any(|&(_, line)| header(line).is_some())
                }
            };
            if numbers(&first) >= 3 && !is_title() {
                if separator != b' ' && first[0].is_empty() && is_numbering(&first[1..]) {
                    let names = (0..first.len()).map(|i| match i {
                        0 => String::new(),
                        1..=3 => AXES[i - 1].to_owned(),
                        _ => format!("column_{i}"),
                    });
                    let (names, width) = (Some(names.collect()), first.len());
                    return Ok(Layout {
                        separator,
                        names,
                        width,
                        line: index + 2,
                        start: start + whole.len(),
                        count: None,
                    });
                }
                if separator == b','
                    && is_numbering(&first)
                    && next().1.iter().filter(|field| field.contains('.')).count() >= 3
                {
                    let line = excerpt(line);
                    return Err(ambiguous!(
                        Place::Line(index + 1),
                        "{line} may be a point or a header; name the columns x,y,z"
                    ));
                }
                let layout = Layout { separator, names: None, width: first.len(), line: index + 1, start, count: None };
                return interpret(text, &preamble, layout);
            }
        }
        if !line.trim().is_empty() {
            preamble.push(((index + 1, start), line));
        }
        start += whole.len();
    }
    let content = preamble.iter().rfind(|(_, line)| !is_comment(line.trim_start()) && header(line).is_none());
    Err(content.map_or(Fault::Empty(0), |&((number, _), line)| {
        malformed!(Place::Line(number), "no line up to here holds x, y and z as numbers; this one is {}", excerpt(line))
    }))
}

/// Finds the header and the count among the lines, each with its number and offset, before the first full point.
fn interpret(text: &str, preamble: &[((usize, usize), &str)], mut layout: Layout) -> Result<Layout> {
    let mut after_header = 0;
    for (index, &(_, line)) in preamble.iter().enumerate() {
        let Some((separator, names)) = header(line) else { continue };
        // A comment may be a sentence that mentions the axes.
        if is_comment(line.trim_start()) && names.len() != layout.width {
            continue;
        }
        if separator == b' ' && layout.separator == b'\t' {
            layout.separator = b' ';
        }
        (layout.width, layout.names, after_header) = (names.len(), Some(names), index + 1);
    }
    if layout.separator == b'\t' && layout.names.is_none() {
        // Tabs that only align the columns.
        let first = text[layout.start..].lines().next().unwrap_or_default();
        let spaced = fields(first, b' ');
        if numbers(&spaced) == spaced.len() && spaced.len() == numbers(&fields(first, b'\t')) {
            (layout.separator, layout.width) = (b' ', spaced.len());
        }
    }

    let mut unknown_header = None;
    for (index, &((number, start), line)) in preamble.iter().enumerate() {
        let row = fields(line, layout.separator);
        if is_comment(line.trim_start()) || row.is_empty() {
            continue;
        }
        if let [lone] = &row[..]
            && let Ok(count) = lone.parse()
        {
            layout.count = Some((number, count));
        } else if index >= after_header {
            // A damaged or incomplete first point must not pass for a title.
            let values = row.iter().filter(|field| is_number(field) || is_missing(field)).count();
            let under_header = layout.names.is_some() && numbers(&row) > 0;
            let opens_with_number = is_number(&row[0]) && row.len() <= layout.width;
            if under_header
                || opens_with_number
                || values == row.len()
                || (row.len() == layout.width && values + 1 >= row.len())
            {
                (layout.line, layout.start) = (number, start);
                break;
            }
            unknown_header = (row.len() == layout.width).then_some((number, line, row));
        }
    }
    if let (None, Some((number, line, row))) = (&layout.names, unknown_header) {
        let names: Vec<_> = row.iter().map(|field| canonical(field)).collect();
        let misplaced =
            AXES.iter().enumerate().any(|(at, axis)| find_axis(&names, axis).is_some_and(|found| found != at));
        if misplaced || (row.len() > 3 && (layout.separator != b' ' || names[0] == "id" || names[0] == "index")) {
            let line = excerpt(line);
            return Err(ambiguous!(Place::Line(number), "{line} does not name all of x, y and z; rename the columns"));
        }
    }
    Ok(layout)
}
