//! The one place that writes to standard output.

use std::fmt::{self, Display};
use std::io::{ErrorKind, Write};

use anyhow::Context;
use serde::Serialize;

use crate::names::{printable, shortened};

/// Prints a report as one JSON object, or as text whose every line is ended.
pub fn print(report: &(impl Serialize + Display), json: bool) -> anyhow::Result<()> {
    let text = if json { serde_json::to_string(report)? + "\n" } else { report.to_string() };
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        // A reader such as `head` has all that it wanted.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Says on standard error what is being done. If that is closed, the work goes on.
pub fn progress(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&message.to_string()));
}

/// Says on standard error what may be wrong with a result.
pub fn warn(message: impl Display) {
    progress(format_args!("warning: {message}"));
}

/// Writes names and values in two columns.
pub fn table(f: &mut fmt::Formatter, lines: &[(&str, String)]) -> fmt::Result {
    let lines = Vec::from_iter(lines.iter().map(|(name, value)| (shortened(name), printable(value))));
    let width = lines.iter().map(|(name, _)| name.chars().count()).max().unwrap_or_default();
    lines.iter().try_for_each(|(name, value)| writeln!(f, "{name:width$}  {value}"))
}

/// The decoders of LAZ and E57 panic on some damaged files. The readers turn that into an error, which is all that a user needs.
pub fn silence_decoder_panics() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|location| ["laz-", "e57-"].iter().any(|name| location.file().contains(name)))
        {
            report(panic);
        }
    }));
}
