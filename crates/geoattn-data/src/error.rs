//! Why a file could not be read.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why a file could not be read. The message is complete: it names the file, the place and the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system could not supply the file.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file at fault.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// The extension is not that of a point cloud.
    #[error("{}: unknown format: expected a name ending in {expected}", path.display())]
    #[non_exhaustive]
    UnknownFormat {
        /// The file at fault.
        path: PathBuf,
        /// The extensions that are read, in words.
        expected: String,
    },
    /// The file or folder holds no cameras in a known format.
    #[error("{}: no cameras: expected {expected}", path.display())]
    #[non_exhaustive]
    NoRig {
        /// The file or folder at fault.
        path: PathBuf,
        /// The formats that are read, in words.
        expected: String,
    },
    /// A camera has a lens that is neither a pinhole nor radial-tangential.
    #[error("{}: unsupported lens model {model:?}: undistort the images to a pinhole camera first", path.display())]
    #[non_exhaustive]
    UnsupportedLens {
        /// The file at fault.
        path: PathBuf,
        /// The file's name for the lens.
        model: String,
    },
    /// The file is cut short, is corrupt, contradicts its header or does not hold one cloud or rig.
    #[error("{}: {place}: {cause}", path.display())]
    #[non_exhaustive]
    Malformed {
        /// The file at fault.
        path: PathBuf,
        /// Where the fault showed.
        place: Place,
        /// What was found, and what was expected.
        cause: String,
    },
    /// The file can be read in more than one way.
    #[error("{}: {place}: {cause}", path.display())]
    #[non_exhaustive]
    Ambiguous {
        /// The file at fault.
        path: PathBuf,
        /// Where the readings part.
        place: Place,
        /// The readings, and how to settle the matter.
        cause: String,
    },
    /// A data set's files do not fit together, or an output cannot hold what it is asked to.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Unsuitable {
        /// The file or folder at fault.
        path: PathBuf,
        /// What was found, and what was expected.
        cause: String,
    },
    /// The file holds or declares more points, views, pixels or bytes than the limits allow, or than fit in memory.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    TooLarge {
        /// The file at fault.
        path: PathBuf,
        /// The amount, and the limit.
        cause: String,
    },
    /// No row has a finite position.
    #[error("{}: no points: {}", path.display(), emptiness(*rows))]
    #[non_exhaustive]
    Empty {
        /// The file at fault.
        path: PathBuf,
        /// The number of rows in the file.
        rows: usize,
    },
}

impl Error {
    pub(crate) fn unsuitable(path: &Path, cause: impl Into<String>) -> Self {
        Self::Unsuitable { path: path.to_owned(), cause: cause.into() }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}

fn emptiness(rows: usize) -> String {
    if rows == 0 {
        "the file is empty, or has only a header".into()
    } else {
        format!("none of the {rows} rows has finite x, y and z")
    }
}

/// A place in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// The part that describes the data.
    Header,
    /// The data as a whole.
    Data,
    /// A line of text, counted from 1.
    Line(usize),
    /// An offset from the start of the file.
    Byte(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header => f.write_str("header"),
            Self::Data => f.write_str("data"),
            Self::Line(line) => write!(f, "line {line}"),
            Self::Byte(offset) => write!(f, "byte {offset}"),
        }
    }
}

/// An [`Error`] that lacks only its path, so that readers need nothing but bytes.
#[derive(Debug)]
pub(crate) enum Fault {
    Malformed(Place, String),
    Ambiguous(Place, String),
    Empty(usize),
    Lens(String),
    TooLarge(String),
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

impl Fault {
    pub(crate) fn in_file(self, path: &Path) -> Error {
        let path = path.to_owned();
        match self {
            Self::Malformed(place, cause) => Error::Malformed { path, place, cause },
            Self::Ambiguous(place, cause) => Error::Ambiguous { path, place, cause },
            Self::Lens(model) => Error::UnsupportedLens { path, model },
            Self::TooLarge(cause) => Error::TooLarge { path, cause },
            Self::Io(cause) => Error::Io { path, cause },
            Self::Empty(rows) => Error::Empty { path, rows },
        }
    }
}

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

macro_rules! malformed {
    ($place:expr, $($cause:tt)+) => { $crate::error::Fault::Malformed($place, format!($($cause)+)) };
}

macro_rules! ambiguous {
    ($place:expr, $($cause:tt)+) => { $crate::error::Fault::Ambiguous($place, format!($($cause)+)) };
}

pub(crate) use {ambiguous, malformed};

/// Lists alternatives for a message, as in "a, b or c".
pub(crate) fn in_words(alternatives: impl Iterator<Item = impl ToString>) -> String {
    let mut all: Vec<_> = alternatives.map(|one| one.to_string()).collect();
    let last = all.pop().unwrap_or_default();
    if all.is_empty() { last } else { format!("{} or {last}", all.join(", ")) }
}

/// Quotes a piece of a file for a message: short, and with control characters escaped.
pub(crate) fn excerpt(text: &str) -> String {
    let start: String = text.chars().take(60).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
