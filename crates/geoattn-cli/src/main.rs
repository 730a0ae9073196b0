//! The `geoattn` program: arguments in, one report out.

mod commands;
mod figure;
mod heap;
mod input;
mod interrupt;
mod limits;
mod masks;
mod names;
mod numbers;
mod output;
mod report;
mod rig;
mod scores;

use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

/// Attention for tokens that have a place in space.
#[derive(Parser)]
#[command(name = "geoattn", version)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,

    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    json: bool,

    /// Number of worker threads [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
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
    input::silence_decoder_panics();
    interrupt::listen()?;
    if let Some(threads) = arguments.threads {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.into());
        pool.build_global().with_context(|| format!("cannot start {threads} threads"))?;
    }
    arguments.command.run(arguments.json)
}

/// 2 for bad input, as clap gives for bad arguments, and 1 for a failure that other input would not cure.
fn exit_code(error: &anyhow::Error) -> ExitCode {
    let bad_input = error.is::<geoattn_data::Error>() || error.is::<geoattn::Error>() || error.is::<input::BadInput>();
    let bad_run = error.downcast_ref().is_some_and(|error| !matches!(error, geoattn_models::Error::Write(_)));
    if bad_input || bad_run { ExitCode::from(2) } else { ExitCode::FAILURE }
}
