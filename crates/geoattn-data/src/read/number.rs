//! Numbers as people and spreadsheets write them, with one decimal mark for a whole file.

use crate::Place;
use crate::error::{Result, ambiguous, excerpt};

/// What programs write for a missing value. `nan` and `inf` parse as numbers.
const MISSING: [&str; 13] =
    ["", "-", "na", "n/a", "#n/a", "<na>", "null", "none", "-nan(ind)", "nan(ind)", "1.#qnan", "-1.#ind", "1.#inf"];

/// Separators of thousands that can be nothing else.
const GROUPERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];

pub(super) fn is_missing(field: &str) -> bool {
    MISSING.iter().any(|word| word.eq_ignore_ascii_case(field))
}

pub(super) fn is_number(field: &str) -> bool {
    parse(field).is_some()
}

#[derive(Clone, Copy)]
enum Mark {
    None,
    Point,
    Comma,
    /// A comma that might separate thousands, as in `1,234`.
    DoubtfulComma,
}

fn parse(field: &str) -> Option<(f64, Mark)> {
    if let Ok(value) = field.parse() {
        return Some((value, if field.as_bytes().contains(&b'.') { Mark::Point } else { Mark::None }));
    }
    let (sign, unsigned) = match field.strip_prefix(['-', '\u{2212}']) {
        Some(rest) => ("-", rest),
        None => ("", field.strip_prefix('+').unwrap_or(field)),
    };
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    // Fortran writes its exponents with a D.
    let (mantissa, exponent) = unsigned.split_once(['e', 'E', 'd', 'D']).unwrap_or((unsigned, "0"));
    let last = mantissa.rfind(['.', ',']).map(|at| (at, char::from(mantissa.as_bytes()[at])));
    let (whole, fraction, mark) = match last {
        Some((at, '.')) if !mantissa[..at].contains('.') => (&mantissa[..at], &mantissa[at + 1..], Mark::Point),
        Some((at, ',')) if !mantissa[..at].contains(',') && at + 1 < mantissa.len() => {
            let doubtful = mantissa.len() == unsigned.len() && at <= 3 && is_grouped(mantissa);
            (&mantissa[..at], &mantissa[at + 1..], if doubtful { Mark::DoubtfulComma } else { Mark::Comma })
        }
        // A mark that is repeated separates thousands, which makes the other one decimal.
        Some((_, '.')) => (mantissa, "", Mark::Comma),
        Some(_) => (mantissa, "", Mark::Point),
        None => (mantissa, "", Mark::None),
    };
    if !whole.bytes().all(|byte| byte.is_ascii_digit()) && !is_grouped(whole) {
        return None;
    }
    let digits: String = whole.chars().filter(char::is_ascii_digit).collect();
    Some((format!("{sign}{digits}.{fraction}e{exponent}").parse().ok()?, mark))
}

/// Whether this is an integer in groups of three digits, such as `12,345,678`.
fn is_grouped(whole: &str) -> bool {
    let mut groups = whole.split(|c| matches!(c, '.' | ',') || GROUPERS.contains(&c));
    let digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && digits(first) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && digits(group))
}

/// Parses the numbers of one file, and remembers the first line and value with each kind of decimal mark.
#[derive(Default)]
pub(super) struct Numbers {
    point: Option<(usize, String)>,
    comma: Option<(usize, String)>,
    doubtful: Option<(usize, String)>,
}

impl Numbers {
    /// A field's number. A missing value gives NaN, and text gives `None`.
    pub fn parse(&mut self, field: &str, line: usize) -> Option<f64> {
        let Some((value, mark)) = parse(field) else { return is_missing(field).then_some(f64::NAN) };
        let first = match mark {
            Mark::None => return Some(value),
            Mark::Point => &mut self.point,
            Mark::Comma => &mut self.comma,
            Mark::DoubtfulComma => &mut self.doubtful,
        };
        first.get_or_insert_with(|| (line, excerpt(field)));
        Some(value)
    }

    /// Fails unless the file as a whole shows that its commas were rightly read as decimal marks.
    pub fn finish(self) -> Result<()> {
        const REMEDY: &str = "write every number with a decimal point and no thousands separator";
        match self {
            Self { doubtful: Some((line, value)), comma: None, .. } => {
                Err(ambiguous!(Place::Line(line), "the comma in {value} may mark decimals or thousands; {REMEDY}"))
            }
            Self { point: Some((other, point)), comma: Some((line, comma)), .. } => Err(ambiguous!(
                Place::Line(line),
                "{comma} has a decimal comma, but {point} on line {other} has a point; {REMEDY}"
            )),
            _ => Ok(()),
        }
    }
}
