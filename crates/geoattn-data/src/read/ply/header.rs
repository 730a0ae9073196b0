//! The header of a PLY file: its encoding, and its elements with their properties.

use crate::Place;
use crate::error::{Fault, Result, ambiguous, excerpt, malformed};
use crate::load::decode;
use crate::names::canonical;
use crate::read::columns::{AXES, Column, find_axis};
use crate::read::scalar::{Endian, Scalar};
use crate::read::text::header_len;

const VERTEX: &str = "vertex";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Ascii,
    Binary(Endian),
}

/// An element's property: one value, or a list whose length comes first.
pub(super) struct Property {
    pub length: Option<Scalar>,
    pub item: Scalar,
    /// Where the values go, for the scalar properties of the points.
    pub column: Option<Column>,
}

pub(super) struct Element {
    pub name: String,
    pub count: u64,
    pub properties: Vec<Property>,
}

impl Element {
    pub fn has_lists(&self) -> bool {
        self.properties.iter().any(|property| property.length.is_some())
    }

    fn has_axes(&self) -> bool {
        let columns = self.properties.iter().filter_map(|property| property.column.as_ref());
        let names: Vec<_> = columns.map(|column| canonical(&column.name)).collect();
        AXES.iter().all(|axis| find_axis(&names, axis).is_some())
    }
}

pub(super) struct Header {
    pub encoding: Encoding,
    pub elements: Vec<Element>,
    /// The index of the element that holds the points.
    pub points: usize,
    /// The header's length in bytes.
    pub length: usize,
    pub lines: usize,
}

impl Header {
    /// Reads the header at the start of `bytes`.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let length = header_len(bytes, |line| line == b"end_header").ok_or_else(|| {
            malformed!(Place::Header, "no end_header line in ASCII: the file is cut short, or is not PLY")
        })?;
        let (text, mut encoding, mut elements) = (decode(&bytes[..length]), None, Vec::new());
        for (index, (place, line)) in crate::parse::lines(&text).enumerate() {
            let words: Vec<_> = line.split_whitespace().collect();
            let is_valid =
                if index == 0 { line == "ply" } else { add_line(&words, &mut encoding, &mut elements).is_some() };
            if !is_valid {
                return Err(malformed!(place, "{} is not valid here in a PLY header", excerpt(line)));
            }
        }
        let encoding = encoding.ok_or_else(|| malformed!(Place::Header, "there is no format line"))?;
        let points = element_of_points(&elements)?;
        for (_, element) in elements.iter_mut().enumerate().filter(|&(index, _)| index != points) {
            element.properties.iter_mut().for_each(|property| property.column = None);
        }
        Ok(Self { encoding, elements, points, length, lines: text.lines().count() })
    }
}

/// Adds what a line of these `words` declares. `None` if it is not valid.
fn add_line(words: &[&str], encoding: &mut Option<Encoding>, elements: &mut Vec<Element>) -> Option<()> {
    match *words {
        ["comment" | "obj_info", ..] | ["end_header"] => {}
        ["format", name, _version] => {
            let named = match name {
                "ascii" => Encoding::Ascii,
                "binary_little_endian" => Encoding::Binary(Endian::Little),
                "binary_big_endian" => Encoding::Binary(Endian::Big),
                _ => return None,
            };
            return (*encoding.get_or_insert(named) == named).then_some(());
        }
        ["element", name, count] if name.bytes().all(|byte| byte.is_ascii_graphic()) => {
            elements.push(Element { name: name.to_owned(), count: count.parse().ok()?, properties: Vec::new() });
        }
        ["property", "list", length, item, _name] => {
            let list = Property { length: Some(scalar(length)?), item: scalar(item)?, column: None };
            elements.last_mut()?.properties.push(list);
        }
        ["property", item, name] => {
            let item = scalar(item)?;
            elements.last_mut()?.properties.push(Property { length: None, item, column: Some(item.column(name, 1)) });
        }
        _ => return None,
    }
    Some(())
}

fn scalar(name: &str) -> Option<Scalar> {
    Some(match name {
        "char" | "int8" => Scalar::I8,
        "uchar" | "uint8" => Scalar::U8,
        "short" | "int16" => Scalar::I16,
        "ushort" | "uint16" => Scalar::U16,
        "int" | "int32" => Scalar::I32,
        "uint" | "uint32" => Scalar::U32,
        "float" | "float32" => Scalar::F32,
        "double" | "float64" => Scalar::F64,
        _ => return None,
    })
}

/// The index of `vertex` if that has rows, and else of the one element that has x, y and z and is no camera.
fn element_of_points(elements: &[Element]) -> Result<usize> {
    let vertex = elements.iter().position(|element| element.name == VERTEX);
    let mut fitting: Vec<_> = (0..elements.len())
        .filter(|&at| elements[at].has_axes() && !elements[at].name.to_lowercase().starts_with("camera"))
        .collect();
    if fitting.iter().any(|&at| elements[at].count > 0) {
        fitting.retain(|&at| elements[at].count > 0);
    }
    match (vertex, &fitting[..]) {
        (Some(vertex), _) if elements[vertex].count > 0 => Ok(vertex),
        (Some(_), []) => Err(Fault::Empty(0)),
        (None, []) => Err(malformed!(Place::Header, "no element is called {VERTEX}, or has x, y and z")),
        (_, &[first, second, ..]) if elements[first].count > 0 => {
            let (first, second) = (excerpt(&elements[first].name), excerpt(&elements[second].name));
            Err(ambiguous!(
                Place::Header,
                "both {first} and {second} have x, y and z; call the points' element {VERTEX}"
            ))
        }
        (_, &[only, ..]) => Ok(only),
    }
}
