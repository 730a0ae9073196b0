//! The `geoattn` program: arguments in, one report out.

mod commands;
mod heap;
mod input;
mod limits;
mod masks;
mod output;
mod rig;

use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use geoattn_console::flags::CommonFlags;
pub(crate) use geoattn_console::{figure, interrupt, names, numbers, report, scores};

/// Attention for tokens that have a place in space.
#[derive(Parser)]
#[command(name = "geoattn", version)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,

    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report::progress(format_args!("error: {error:#}"));
            exit_code(&error)
        }
    }
}

fn run(arguments: Arguments) -> anyhow::Result<()> {
    report::silence_decoder_panics();
    interrupt::listen()?;
    if let Some(threads) = arguments.common.threads {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.into());
        pool.build_global().with_context(|| format!("cannot start {threads} threads"))?;
    }
    arguments.command.run(arguments.common.json)
}

/// 2 for bad input, as clap gives for bad arguments, and 1 for a failure that other input would not cure.
fn exit_code(error: &anyhow::Error) -> ExitCode {
    let bad_input = error.is::<geoattn_data::Error>() || error.is::<geoattn::Error>() || error.is::<input::BadInput>();
    let bad_run = error.downcast_ref().is_some_and(|error| !matches!(error, geoattn_models::Error::Write(_)));
    if bad_input || bad_run { ExitCode::from(2) } else { ExitCode::FAILURE }
}
