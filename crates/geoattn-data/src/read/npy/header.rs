//! The header of an NPY file: a Python dictionary, which is rewritten as JSON and parsed as that.

use std::error::Error;
use std::io::Read;

use encoding_rs::mem::decode_latin1;
use serde::Deserialize;
use serde_json::Value;

use crate::read::scalar::unsigned_at;

/// The most bytes in a header. Real ones take about a hundred.
const LONGEST: usize = 1 << 14;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Header {
    /// A type code such as `<f4` or, for a structured array, a list of fields.
    pub descr: Value,
    pub fortran_order: bool,
    pub shape: Vec<usize>,
}

impl Header {
    /// The header at the start of `source`, and the bytes that it takes.
    pub fn read(source: &mut impl Read) -> Result<(Self, u64), Box<dyn Error>> {
        let mut bytes = vec![0; 12];
        source.read_exact(&mut bytes)?;
        let (start, size) = match bytes.strip_prefix(b"\x93NUMPY").ok_or("it does not start with NUMPY")? {
            [1, 0, ..] => (10, unsigned_at::<2>(&bytes, 8)),
            [2 | 3, 0, ..] => (12, unsigned_at::<4>(&bytes, 8)),
            _ => return Err("its version is not 1.0, 2.0 or 3.0".into()),
        };
        let Some(size @ 2..=LONGEST) = size else { return Err("the header's length is implausible".into()) };
        bytes.resize(start + size, 0);
        source.read_exact(&mut bytes[12..])?;
        let text =
            if bytes[6] == 3 { String::from_utf8_lossy(&bytes[start..]) } else { decode_latin1(&bytes[start..]) };
        let header = serde_json::from_str(&as_json(&text));
        let expected = "its header is not a dictionary of descr, fortran_order and shape";
        Ok((header.map_err(|_| expected)?, bytes.len() as u64))
    }
}

/// A Python literal as JSON: with double quotes, lists for tuples, no trailing commas, and `true` for `True`.
fn as_json(literal: &str) -> String {
    let (mut json, mut chars) = (String::new(), literal.chars());
    while let Some(c) = chars.next() {
        match c {
            '\'' | '"' => {
                let mut text = String::new();
                while let Some(inner) = chars.next().filter(|&inner| inner != c) {
                    text.extend(if inner == '\\' { chars.next() } else { Some(inner) });
                }
                json += &Value::from(text).to_string();
            }
            '(' => json.push('['),
            ')' | ']' | '}' => {
                json.truncate(json.trim_end_matches([',', ' ']).len());
                json.push(if c == '}' { '}' } else { ']' });
            }
            _ => json.push(c.to_ascii_lowercase()),
        }
    }
    json
}
