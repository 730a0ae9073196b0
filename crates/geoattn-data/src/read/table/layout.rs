//! What the first lines of a table say: the separator, the column names, and where the points begin.

use super::headings;
use super::rows::{filled, is_comment, split};
use crate::Place;
use crate::error::{Fault, Result, ambiguous, excerpt, malformed};
use crate::names::canonical;
use crate::read::columns::{AXES, find_axis};
use crate::read::number::{is_missing, is_number};

/// The separators, by preference where several split a line equally well. A space stands for any run of white space.
const SEPARATORS: [u8; 5] = *b";\t| ,";

/// The most lines of titles and comments before the first point.
const MAX_PREAMBLE: usize = 1000;

pub(super) struct Layout {
    pub separator: u8,
    /// The header's names, if there is a header.
    pub names: Option<Vec<String>>,
    pub width: usize,
    /// The line of the first point, counted from 1.
    pub line: usize,
    /// The offset of the first point in the text.
    pub start: usize,
    /// The line and value of a count of points, as PTS files have.
    pub count: Option<(usize, u64)>,
}

/// A line's fields, without the empty ones at the end.
fn fields(line: &str, separator: u8) -> Vec<String> {
    let mut fields = Vec::new();
    let read = split(line, separator, 1, |_, row| {
        fields.extend(filled(row).iter().map(|&field| field.to_owned()));
        Ok(())
    });
    read.map_or(Vec::new(), |()| fields)
}

fn numbers(fields: &[String]) -> usize {
    fields.iter().filter(|field| is_number(field)).count()
}

/// The separators that occur in a line, each with the fields that it gives.
fn readings(line: &str) -> impl DoubleEndedIterator<Item = (u8, Vec<String>)> {
    let occurs = move |&separator: &u8| separator == b' ' || line.as_bytes().contains(&separator);
    SEPARATORS.into_iter().filter(occurs).map(move |separator| (separator, fields(line, separator)))
}

/// The reading of a line that gives the most numbers, unless it gets them by splitting names or numbers at their
/// spaces.
fn best_reading(line: &str) -> (u8, Vec<String>) {
    let mut all: Vec<_> = readings(line).collect();
    // In `1,5 200,5 300,5` the commas would leave `5 200`, which passes for a number.
    let has_no_stray_comma = |word: &String| is_number(word) || !word.contains(',');
    if all.iter().any(|(separator, row)| *separator == b' ' && numbers(row) >= 3 && row.iter().all(has_no_stray_comma))
    {
        all.retain(|(separator, _)| *separator != b',');
    }
    let is_one_value = |field: &String| {
        let words: Vec<_> = field.split_whitespace().map(str::to_owned).collect();
        let holds_point = words.windows(3).any(|run| numbers(run) == 3);
        is_number(field) || (numbers(&words) < words.len() && !holds_point) || words.is_empty()
    };
    if all.iter().any(|(separator, row)| *separator != b' ' && numbers(row) >= 3 && row.iter().all(is_one_value)) {
        all.retain(|(separator, _)| *separator != b' ');
    }
    all.into_iter().rev().max_by_key(|(_, row)| numbers(row)).unwrap_or((b' ', Vec::new()))
}

/// A line without the marks that make it a comment, and without a caption such as `Columns:`.
fn bare(line: &str) -> &str {
    let text = line.trim_start_matches(' ').trim_start_matches(['#', '/', '%']);
    let is_caption = |start: &str| start.chars().all(|c| c.is_alphabetic() || c == ' ') && start.trim().len() > 3;
    match text.split_once(": ") {
        Some((start, names)) if is_comment(line) && is_caption(start) => names,
        _ => text,
    }
}

/// The names in a line. A unit set apart, as in `x [m]`, is no column.
fn names_in(line: &str, separator: u8) -> Vec<String> {
    let mut names = fields(bare(line), separator);
    names.retain(|name| separator != b' ' || !name.starts_with(['(', '[']));
    names
}

/// The names in a line that names x, y and z, even inside a comment, as CloudCompare and NumPy write it.
fn header(line: &str) -> Option<(u8, Vec<String>)> {
    // A space comes last, since it may be part of a name.
    let separators =
        SEPARATORS.into_iter().filter(|&separator| separator != b' ' && line.as_bytes().contains(&separator));
    separators.chain([b' ']).find_map(|separator| {
        let names = names_in(line, separator);
        let common: Vec<_> = names.iter().map(|name| canonical(name)).collect();
        AXES.iter().all(|axis| find_axis(&common, axis).is_some()).then_some((separator, names))
    })
}

/// Whether these fields are the header that pandas gives to unnamed columns: 0, 1, 2 and so on.
fn is_numbering(fields: &[String]) -> bool {
    fields.len() >= 3 && fields.iter().enumerate().all(|(index, field)| *field == index.to_string())
}

/// A line that comes before the first full point, and is not blank.
struct Line<'a> {
    number: usize,
    start: usize,
    text: &'a str,
}

pub(super) fn find(text: &str) -> Result<Layout> {
    let mut preamble = Vec::<Line>::new();
    // Of the preamble, the lines that are known to be no header.
    let (mut end, mut titles) = (0, 0);
    for (index, whole) in text.split_inclusive('\n').enumerate() {
        let line = Line { number: index + 1, start: end, text: whole.trim_end_matches('\n') };
        end += whole.len();
        if preamble.len() == MAX_PREAMBLE {
            break;
        }
        if line.text.trim().is_empty() {
            continue;
        }
        let (separator, first) = best_reading(line.text);
        if is_comment(line.text) || numbers(&first) < 3 {
            preamble.push(line);
            continue;
        }
        let (next_separator, next) = best_reading(text[end..].lines().next().unwrap_or_default());
        // A title such as `Scan 12 of 3 March 2024` has numbers too, but the line after it is of another shape.
        let is_word = |field: &String| !is_number(field) && !is_missing(field);
        let opens_with_word = separator == b' ' && is_word(&first[0]);
        // The names of points may differ in their numbers of words.
        let has_decimals = first.iter().filter(|field| is_number(field) && field.contains(['.', ','])).count() >= 3;
        let is_named_point =
            has_decimals && (text[end..].trim().is_empty() || (numbers(&next) >= 3 && is_word(&next[0])));
        let stands_apart = (next_separator, next.len()) != (separator, first.len()) && !is_named_point;
        titles += preamble[titles..].iter().take_while(|line| header(line.text).is_none()).count();
        if opens_with_word && stands_apart && titles == preamble.len() {
            preamble.push(line);
            continue;
        }

        let layout =
            Layout { separator, names: None, width: first.len(), line: line.number, start: line.start, count: None };
        if first[0].is_empty() && is_numbering(&first[1..]) {
            let others = (5..=first.len()).map(|column| format!("column_{column}"));
            let names = ["", "x", "y", "z"].map(String::from).into_iter().chain(others).collect();
            return Ok(Layout { names: Some(names), line: line.number + 1, start: end, ..layout });
        }
        let layout = interpret(text, &preamble, layout)?;
        let decimals_follow = next.iter().filter(|field| field.contains('.')).count() >= 3;
        if layout.names.is_none() && separator == b',' && is_numbering(&first) && decimals_follow {
            let (place, line) = (Place::Line(line.number), excerpt(line.text));
            return Err(ambiguous!(place, "{line} may be a point or a header; name the columns x,y,z"));
        }
        return Ok(layout);
    }
    Err(no_points(&preamble))
}

/// The fault of a table without a point. It blames the first line with a number in it, or else the first that is
/// neither a comment nor a header. A header or a count of 0 that nothing follows is an empty cloud.
fn no_points(lines: &[Line]) -> Fault {
    let is_opening = |line: &Line| line.text.trim() == "0" || header(line.text).is_some();
    let content = || lines.iter().filter(|line| !is_comment(line.text) && !is_opening(line));
    if lines.last().is_some_and(is_opening) && content().all(|line| numbers(&best_reading(line.text).1) < 2) {
        return Fault::Empty(0);
    }
    let count = |line: &Line| numbers(&best_reading(line.text).1);
    content().find(|line| count(line) > 0).or_else(|| content().next()).map_or(Fault::Empty(0), |line| {
        let (found, text) = (count(line), excerpt(line.text));
        if found >= 3 {
            let cause = "starts with a word and differs from the next line, as a title does, and no points follow";
            return malformed!(Place::Line(line.number), "{text} {cause}; add a header");
        }
        malformed!(
            Place::Line(line.number),
            "x, y and z need 3 numbers, but {text} has {found}, and no later line has 3"
        )
    })
}

/// Finds the header and the count among the lines before the first full point.
fn interpret(text: &str, preamble: &[Line], mut layout: Layout) -> Result<Layout> {
    let (mut after_header, first) = (0, text[layout.start..].lines().next().unwrap_or_default());
    for (index, &Line { text: line, .. }) in preamble.iter().enumerate() {
        let Some((separator, names)) = header(line) else { continue };
        let has_a_name_for_each = separator != b' ' && first.split(char::from(separator)).count() == names.len();
        // A comment may be a sentence that mentions the axes.
        let is_sentence = || {
            !(headings::are_all_known(&names)
                && headings::put_axes_elsewhere(&Vec::from_iter(names.iter().map(|name| canonical(name)))))
        };
        if is_comment(line) && names.len() != layout.width && !has_a_name_for_each && is_sentence() {
            continue;
        }
        let is_split_by_tabs = separator == b' ' && fields(first, b' ').len() != names.len();
        if separator == b' ' && layout.separator == b'\t' && !is_split_by_tabs {
            layout.separator = b' ';
        } else if layout.separator == b' ' && has_a_name_for_each && layout.width != names.len() {
            layout.separator = separator;
        }
        (layout.width, layout.names, after_header) = (names.len(), Some(names), index + 1);
    }
    if layout.separator == b'\t' && layout.names.is_none() {
        // Tabs that only align the columns.
        let spaced = fields(first, b' ');
        if numbers(&spaced) == spaced.len() && spaced.len() == numbers(&fields(first, b'\t')) {
            (layout.separator, layout.width) = (b' ', spaced.len());
        }
    }

    for (index, &Line { number, start, text: line }) in preamble.iter().enumerate() {
        let row = fields(line, layout.separator);
        if is_comment(line) || row.is_empty() {
            continue;
        }
        if let [lone] = &row[..]
            && let Ok(count) = lone.parse()
        {
            layout.count = Some((number, count));
        } else if index >= after_header {
            if layout.names.is_some() && row.iter().all(|field| matches!(field.as_str(), "" | "-")) {
                // A row of units, for columns that have none.
                continue;
            }
            // A damaged or incomplete first point must not pass for a title.
            let values = row.iter().filter(|field| is_number(field) || is_missing(field)).count();
            let under_header = layout.names.is_some() && numbers(&row) > 0;
            let opens_with_number = is_number(&row[0]) && row.len() <= layout.width;
            let full = fields(first, layout.separator);
            let faults =
                row.iter().zip(&full).filter(|(field, due)| is_number(due) && !is_number(field) && !is_missing(field));
            let is_named_point = row.len() == full.len() && numbers(&row) >= 2 && faults.count() == 1;
            if under_header
                || is_named_point
                || opens_with_number
                || values == row.len()
                || (row.len() == layout.width && values + 1 >= row.len())
            {
                (layout.line, layout.start) = (number, start);
                break;
            }
        }
    }
    if layout.names.is_none() {
        check_other_names(&preamble[..preamble.partition_point(|line| line.number < layout.line)], &layout, first)?;
    }
    Ok(layout)
}

/// Refuses a table without known names if one of the `lines` above it, a comment or not, has other names for the
/// columns of its `first` row, and those leave in doubt where x, y and z are.
fn check_other_names(lines: &[Line], layout: &Layout, first: &str) -> Result<()> {
    let first = fields(first, layout.separator);
    // A spreadsheet saves an empty row as its separators.
    let lines: Vec<_> = lines.iter().filter(|line| !names_in(line.text, layout.separator).is_empty()).collect();
    for (index, line) in lines.iter().enumerate() {
        for separator in [layout.separator, b' ', b','] {
            let names = names_in(line.text, separator);
            if names.len() != layout.width || (separator == b' ' && headings::is_prose(&names)) {
                continue;
            }
            let numeric = headings::of_numbers(&names, &first);
            let is_last = lines[index + 1..].iter().all(|later| is_comment(later.text) && !is_comment(line.text));
            // Between spaces, any title of as many words would pass for a header.
            let is_surely_header = is_last
                && separator == layout.separator
                && separator != b' '
                && !(is_comment(line.text) && numbers(&names) > 0);
            if headings::put_axes_elsewhere(&numeric) || (is_surely_header && numeric.len() > 3) {
                let (place, line) = (Place::Line(line.number), excerpt(line.text));
                return Err(ambiguous!(place, "{line} does not name all of x, y and z; rename the columns"));
            }
        }
    }
    Ok(())
}
