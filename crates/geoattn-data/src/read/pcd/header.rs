//! The header of a PCD file: lines of a key and its words, in any order, up to `DATA`.

use std::collections::HashMap;
use std::str::FromStr;

use crate::Place;
use crate::error::{Fault, Result, excerpt, malformed};
use crate::load::decode;
use crate::read::scalar::Scalar;
use crate::read::text::header_len;

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Ascii,
    Binary,
    Compressed,
}

#[derive(Clone)]
pub(super) struct Field {
    pub name: String,
    pub declared: Scalar,
    /// The values that the field has for each point. A `COUNT` of 0 gives 1.
    pub width: usize,
    has_zero_count: bool,
}

impl Field {
    /// Whether the field is the four bytes of a colour, which are often declared as a float.
    pub fn is_packed_color(&self) -> bool {
        ["rgb", "rgba"].iter().any(|name| self.name.eq_ignore_ascii_case(name))
            && self.declared.size() == 4
            && self.width == 1
    }

    pub fn read_as(&self) -> Scalar {
        if self.is_packed_color() { Scalar::U32 } else { self.declared }
    }

    /// The field's bytes in each point.
    pub fn size(&self) -> usize {
        self.declared.size() * self.width
    }
}

/// How a file's rows form an image, and where the sensor was.
#[derive(Clone)]
pub(crate) struct View {
    pub width: u64,
    pub height: u64,
    /// The seven numbers of `VIEWPOINT`, as they are written.
    pub viewpoint: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Header {
    pub(super) fields: Vec<Field>,
    /// Whether fields with a `COUNT` of 0 have been left out.
    pub(super) has_dropped_fields: bool,
    pub(super) points: u64,
    pub(super) encoding: Encoding,
    pub view: View,
    /// The header's length in bytes.
    pub(super) length: usize,
    pub(super) lines: usize,
}

/// The words after each key, by the key in upper case.
struct Entries<'a>(HashMap<String, Vec<&'a str>>);

impl Entries<'_> {
    fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    fn fault(&self, key: &str, expected: &str) -> Fault {
        let found = self.0.get(key).map_or("missing".to_owned(), |words| excerpt(&words.join(" ")));
        malformed!(Place::Header, "{key} is {found}; expected {expected}")
    }

    /// Exactly `count` values.
    fn values<T: FromStr>(&self, key: &str, count: usize, expected: &str) -> Result<Vec<T>> {
        let words = self.0.get(key).filter(|words| words.len() == count);
        let values = words.and_then(|words| words.iter().map(|word| word.parse().ok()).collect());
        values.ok_or_else(|| self.fault(key, expected))
    }

    fn fields(&self) -> Result<Vec<Field>> {
        let names = ["FIELDS", "COLUMNS"].iter().find_map(|&key| self.0.get(key)).filter(|names| !names.is_empty());
        let names = names.ok_or_else(|| self.fault("FIELDS", "the names of the fields"))?;
        let (count, for_each) = (names.len(), &format!("a whole number for each of {} fields", names.len()));
        let widths: Vec<u32> = if self.has("COUNT") { self.values("COUNT", count, for_each)? } else { vec![1; count] };
        let sizes: Vec<u32> = self.values("SIZE", count, for_each)?;
        let types: Vec<char> = self.values("TYPE", count, &format!("I, U or F for each of {count} fields"))?;
        let field = |at: usize| {
            // Padding of no values may have any type.
            let code =
                if widths[at] == 0 && sizes[at] == 0 { "u1".into() } else { format!("{}{}", types[at], sizes[at]) };
            let declared = Scalar::from_code(&code.to_lowercase());
            let declared =
                declared.ok_or_else(|| malformed!(Place::Header, "{} is no type and size", excerpt(&code)))?;
            let (width, has_zero_count) = (widths[at].max(1) as usize, widths[at] == 0);
            Ok(Field { name: names[at].to_owned(), declared, width, has_zero_count })
        };
        (0..count).map(field).collect()
    }
}

impl Header {
    /// Reads the header at the start of `bytes`.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let is_last = |line: &[u8]| {
            line.split(u8::is_ascii_whitespace).next().is_some_and(|key| key.eq_ignore_ascii_case(b"DATA"))
        };
        let length = header_len(bytes, is_last)
            .ok_or_else(|| malformed!(Place::Header, "no DATA line in ASCII: the file is cut short, or is not PCD"))?;
        let text = decode(&bytes[..length]);
        let entries = text.lines().filter_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            Some((words.next()?.to_uppercase(), words.collect()))
        });
        let entries = Entries(entries.collect());

        // Old files have no version.
        if entries.has("VERSION") && ![0.5, 0.6, 0.7].contains(&entries.values("VERSION", 1, "a number")?[0]) {
            return Err(entries.fault("VERSION", "0.5, 0.6 or 0.7"));
        }
        let encoding = match entries.0.get("DATA").map(Vec::as_slice) {
            Some(["ascii"]) => Encoding::Ascii,
            Some(["binary"]) => Encoding::Binary,
            Some(["binary_compressed"]) => Encoding::Compressed,
            _ => return Err(entries.fault("DATA", "ascii, binary or binary_compressed")),
        };
        let whole = |key| entries.values::<u64>(key, 1, "a whole number").map(|values| values[0]);
        let (fields, width, height, points) = (entries.fields()?, whole("WIDTH")?, whole("HEIGHT")?, whole("POINTS")?);
        if points == 0 {
            return Err(Fault::Empty(0));
        }
        if width.checked_mul(height) != Some(points) {
            return Err(malformed!(Place::Header, "POINTS is {points}, but WIDTH x HEIGHT is {width} x {height}"));
        }
        let viewpoint = entries.0.get("VIEWPOINT").map(|words| words.join(" "));
        if viewpoint.is_some() {
            entries.values::<f64>("VIEWPOINT", 7, "seven numbers")?;
        }
        let (view, lines) = (View { width, height, viewpoint }, text.lines().count());
        Ok(Self { fields, has_dropped_fields: false, points, encoding, view, length, lines })
    }

    /// The bytes of one point.
    pub(super) fn record_size(&self) -> usize {
        self.fields.iter().map(Field::size).sum()
    }

    /// The header without its fields whose `COUNT` is 0, if it has some of those and some others.
    pub(super) fn without_zero_counts(&self) -> Option<Self> {
        let fields: Vec<_> = self.fields.iter().filter(|field| !field.has_zero_count).cloned().collect();
        let is_mixed = (1..self.fields.len()).contains(&fields.len());
        is_mixed.then(|| Self { fields, has_dropped_fields: true, ..self.clone() })
    }
}
