//! Why a model could not be trained or applied.

use std::path::Path;

/// Why a model could not be trained or applied. The message is complete.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read as data.
    #[error(transparent)]
    Data(#[from] geoattn_data::Error),
    /// An operator refused its arguments.
    #[error(transparent)]
    Operator(#[from] geoattn::Error),
    /// A setting, a run folder or the data does not suit the request.
    #[error("{0}")]
    Unsuitable(String),
    /// A file could not be written.
    #[error(transparent)]
    Write(#[from] std::io::Error),
}

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

macro_rules! unsuitable {
    ($($message:tt)+) => { $crate::Error::Unsuitable(format!($($message)+)) };
}
pub(crate) use unsuitable;

/// Turns a cause into an error that names the file at `path`.
pub fn in_file<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| unsuitable!("{}: {}", path.display(), cause.to_string().trim_end())
}
