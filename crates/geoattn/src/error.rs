//! The one error type of the crate.

use std::fmt::Display;

/// Why a call was refused. Each variant names the argument, what it was and what was expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument's shape is impossible, or does not fit the other arguments.
    #[error("`{argument}` has {found}; expected {expected}")]
    Shape {
        /// The argument's name.
        argument: &'static str,
        /// The shape or the count that the argument has.
        found: String,
        /// The shape or the count that the argument should have.
        expected: String,
    },
    /// An argument holds a value outside its range.
    #[error("`{argument}` is {found}; expected {expected}")]
    Value {
        /// The argument's name.
        argument: &'static str,
        /// The value that the argument holds.
        found: String,
        /// The values that the argument may hold.
        expected: String,
    },
    /// Valid arguments ask for something that cannot be done.
    #[error("`{argument}` asks for {request}; {remedy}")]
    Unsupported {
        /// The argument's name.
        argument: &'static str,
        /// What was asked.
        request: String,
        /// What to do instead.
        remedy: &'static str,
    },
}

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn shape(argument: &'static str, found: impl Display, expected: impl Display) -> Self {
        Self::Shape { argument, found: found.to_string(), expected: expected.to_string() }
    }

    pub(crate) fn dimensions(argument: &'static str, shape: &[usize], expected: impl Display) -> Self {
        Self::shape(argument, format!("shape {shape:?}"), expected)
    }

    pub(crate) fn value(argument: &'static str, found: impl Display, expected: impl Display) -> Self {
        Self::Value { argument, found: found.to_string(), expected: expected.to_string() }
    }

    pub(crate) fn unsupported(argument: &'static str, request: impl Display, remedy: &'static str) -> Self {
        Self::Unsupported { argument, request: request.to_string(), remedy }
    }
}

/// Refuses the first entry of `values` that is not finite or fails `valid`, and says where it is.
pub(crate) fn check_entries(
    argument: &'static str,
    values: ndarray::ArrayViewD<f64>,
    expected: &str,
    valid: impl Fn(f64) -> bool,
) -> Result<()> {
    let Some((mut flat, value)) = values.iter().enumerate().find(|(_, x)| !(x.is_finite() && valid(**x))) else {
        return Ok(());
    };
    let mut place = values.shape().to_vec();
    for length in place.iter_mut().rev() {
        (flat, *length) = (flat / *length, flat % *length);
    }
    let found = if place.is_empty() { format!("{value:?}") } else { format!("{value:?} at {place:?}") };
    Err(Error::value(argument, found, expected))
}
