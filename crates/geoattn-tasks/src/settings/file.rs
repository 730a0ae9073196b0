//! TOML files, with errors that fit on a line.

use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::Table;

use crate::error::{Result, in_file, unsuitable};

/// The size of the largest TOML file, which has room for the paths of a hundred thousand scans.
pub(crate) const MOST_BYTES: usize = 16 << 20;

pub(crate) fn read_toml(path: &Path) -> Result<Table> {
    let text = read_text(path, "a TOML file of settings")?;
    text.parse().map_err(|cause: toml::de::Error| {
        let start = cause.span().map_or(0, |span| span.start);
        let number = text.bytes().take(start).filter(|&byte| byte == b'\n').count();
        let line: String = text.lines().nth(number).unwrap_or_default().chars().take(60).collect();
        unsuitable!("{}: line {}, {line:?}, is not TOML: {}", path.display(), number + 1, cause.message())
    })
}

/// Turns a table into a struct. An error names the key, and no type of Rust's.
pub fn parse<T: DeserializeOwned>(table: Table) -> Result<T> {
    const KINDS: [(&str, &str); 6] = [
        ("usize", "a whole number from 0 on"),
        ("u32", "a whole number from 0 to 4,294,967,295"),
        ("u64", "a whole number from 0 on"),
        ("i64", "a whole number"),
        ("f64", "a number"),
        ("a sequence", "a list in [brackets]"),
    ];
    table.try_into().map_err(|cause| {
        let plain =
            |text: String, (name, words)| text.replace(&format!("expected {name}"), &format!("expected {words}"));
        unsuitable!("{}", KINDS.into_iter().fold(cause.to_string(), plain).trim_end().replace('\n', ", "))
    })
}

/// The text of a small file, which messages say should be `what`.
pub(crate) fn read_text(path: &Path, what: &str) -> Result<String> {
    let (file, mut bytes) = (std::fs::File::open(path).map_err(in_file(path))?, Vec::new());
    file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(in_file(path))?;
    if bytes.len() > MOST_BYTES {
        return Err(unsuitable!("{}: it has over 16 MiB; expected {what}", path.display()));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
