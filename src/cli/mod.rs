//! The command line. Results go to standard output and notes to standard error.

mod capture;
mod compile;
mod doctor;
mod emulate;
mod explain;
mod files;
mod npy;
mod profile;
mod run;
mod source;
mod targets;
mod tune;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};

use clap::Parser;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::fmt::time::Uptime;
use wavetile_runtime::internal::error;

pub use self::capture::capture;
use crate::inputs::refusal;
use crate::{ErrorKind, Result};

/// A tile compiler for AMD and NVIDIA GPUs
#[derive(Parser)]
#[command(name = "wavetile", version)]
enum Command {
    /// Compile functions of a script for one or more targets
    Compile(compile::Options),
    /// Run a function on tensors from files
    Run(run::Options),
    /// Run a kernel of any AMD code object on the emulator
    Emulate(emulate::Options),
    /// Show what the compiler decides for each line: variants, vectors, masks, barriers, layouts and memory
    Explain(explain::Options),
    /// Count what the kernels of a script, a bundle or an AMD code object do, and model their cycles
    Profile(profile::Options),
    /// Find the best configuration of a function that has a tuning space
    Tune(tune::Options),
    /// List the GPUs that can be compiled for
    Targets(targets::Options),
    /// Say which drivers, GPUs and ways of reading weights work here, and what would enable the rest
    Doctor(doctor::Options),
}

/// Runs the `wavetile` command with these arguments, the program's name first, and gives its exit status: 0 for
/// success, 1 for a refused input or a failed check, and 2 for wrong usage.
pub fn command_line(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    start_log();
    let command = Command::try_parse_from(arguments).and_then(|mut command| {
        if let Command::Compile(options) = &mut command {
            options.complete()?;
        }
        Ok(command)
    });
    let run = |command| match command {
        Command::Compile(options) => compile::run(options),
        Command::Run(options) => run::run(options),
        Command::Emulate(options) => emulate::run(options),
        Command::Explain(options) => explain::run(options),
        Command::Profile(options) => profile::run(options),
        Command::Tune(options) => tune::run(options),
        Command::Targets(options) => targets::run(options),
        Command::Doctor(options) => doctor::run(options),
    };
    match command.map(|command| crate::compiler::on_large_stack(|| run(command))) {
        Ok(Ok(())) => 0,
        Ok(Err(refusal)) => {
            say(format_args!("error: {refusal}"));
            1
        }
        Err(usage) => {
            // There is nowhere left to report that the terminal has gone.
            usage.print().ok();
            if usage.use_stderr() { 2 } else { 0 }
        }
    }
}

/// Writes a line to standard error, whose failure stops nothing.
fn say(line: impl Display) {
    writeln!(io::stderr(), "{line}").ok();
}

/// Writes a result to standard output. A reader that has had enough, as `head` does, is no failure.
fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(error(ErrorKind::Io, format!("cannot write to standard output: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Parses `NAME=VALUE`.
fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// With `WAVETILE_LOG=debug`, writes each pass and its time to standard error. `trace` adds the IR.
fn start_log() {
    if let Some(level) =
        std::env::var("WAVETILE_LOG").ok().and_then(|level| level.parse::<LevelFilter>().ok())
    {
        let log = tracing_subscriber::fmt().with_max_level(level).with_span_events(FmtSpan::CLOSE);
        // A program that calls the command line twice has its log already.
        log.with_target(false).with_timer(Uptime::default()).with_writer(std::io::stderr).try_init().ok();
    }
}
