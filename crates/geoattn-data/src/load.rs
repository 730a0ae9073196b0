//! From a file to its bytes or text. The file's two ends are checked first, so that a large one is refused unread.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{Result, malformed};
use crate::limits::{self, LARGEST_FILE, LARGEST_SMALL_FILE, LONGEST_LINE};
use crate::{Error, Place};

/// The bytes that are read from a file's end: enough for the record that ends a ZIP archive, with its longest comment.
const TAIL: usize = 1 << 17;

/// What is known of a file before it is read. In a short file the two ends overlap.
pub(crate) struct FileEnds<'a> {
    pub head: &'a [u8],
    pub tail: &'a [u8],
    pub length: usize,
}

impl FileEnds<'_> {
    /// Refuses text that there is no room to decode, or whose space was reserved and never filled.
    pub fn check_text(&self) -> Result<()> {
        for (end, part) in [(self.head.len(), self.head), (self.length, self.tail)] {
            if part.ends_with(&[0; 16]) {
                let cause = "zero bytes where text is expected: this is binary data, or an unfinished copy";
                return Err(malformed!(Place::Byte(end - 16), "{cause}"));
            }
        }
        limits::memory(self.length as u64, 2)
    }
}

/// Gives `parse` the whole file, unless `precheck` refuses its ends.
pub(crate) fn bytes<T>(
    path: &Path,
    precheck: impl FnOnce(&FileEnds) -> Result<()>,
    parse: impl FnOnce(&[u8]) -> Result<T>,
) -> Result<T, Error> {
    with_file(path, |mut file, stated| {
        let (mut bytes, mut tail) = (Vec::new(), Vec::new());
        limits::reserve(&mut bytes, LONGEST_LINE.min(stated as usize))?;
        if (&file).take(LONGEST_LINE as u64).read_to_end(&mut bytes)? < LONGEST_LINE {
            precheck(&FileEnds { head: &bytes, tail: &bytes, length: bytes.len() })?;
            return parse(&bytes);
        }
        file.seek(SeekFrom::End(-(TAIL as i64)))?;
        (&file).take(TAIL as u64).read_to_end(&mut tail)?;
        let rest = (stated as usize).saturating_sub(LONGEST_LINE);
        precheck(&FileEnds { head: &bytes, tail: &tail, length: LONGEST_LINE + rest })?;
        limits::reserve(&mut bytes, rest)?;
        file.seek(SeekFrom::Start(LONGEST_LINE as u64))?;
        file.take(rest as u64).read_to_end(&mut bytes)?;
        parse(&bytes)
    })
}

/// Gives `read` the first `length` bytes of a file, or all of a shorter one.
pub(crate) fn head<T>(path: &Path, length: usize, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T, Error> {
    with_file(path, |file, _| {
        let mut head = Vec::new();
        file.take(length as u64).read_to_end(&mut head)?;
        read(&head)
    })
}

/// Gives `read` the open file and its length.
pub(crate) fn with_file<T>(path: &Path, read: impl FnOnce(File, u64) -> Result<T>) -> Result<T, Error> {
    let attempt = || {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        limits::at_most(length, LARGEST_FILE, "bytes")?;
        read(file, length)
    };
    attempt().map_err(|fault| fault.in_file(path))
}

/// Gives `parse` the text of a calibration or a list. Parsing may take many times the memory of the text.
pub(crate) fn text<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T, Error> {
    let precheck = |ends: &FileEnds| {
        limits::at_most(ends.length as u64, LARGEST_SMALL_FILE, "bytes")?;
        ends.check_text().and_then(|()| limits::memory(ends.length as u64, 16))
    };
    bytes(path, precheck, |bytes| parse(&decode(bytes)))
}

/// Gives `parse` a text that may run to gigabytes.
pub(crate) fn long_text<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T, Error> {
    bytes(path, |ends| ends.check_text(), |bytes| parse(&decode(bytes)))
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark. Each line then ends in `\n`, and DOS's end-of-file mark is gone.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if !text.contains('\r') && !text.ends_with('\x1a') {
        return text;
    }
    let (mut plain, mut pieces) = (String::with_capacity(text.len()), text.trim_end_matches('\x1a').split('\r'));
    plain.extend(pieces.next());
    plain.extend(pieces.flat_map(|piece| ["\n", piece.strip_prefix('\n').unwrap_or(piece)]));
    plain.into()
}

/// Parses a text as JSON.
pub(crate) fn json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|cause| malformed!(Place::Data, "{}{cause}", if cause.is_data() { "" } else { "not JSON: " }))
}
