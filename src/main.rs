//! gpu-streamdiag finds and explains hangs and stalls in CUDA programs.
//!
//! `docs/architecture.md` shows how the modules fit together.

mod cli;
mod commands;
mod cuda;
mod diagnose;
mod names;
mod observe;
mod probes;
mod record;
mod report;
mod selector;
mod simulation;
mod supervise;
mod units;
mod worker;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

const USAGE_ERROR: u8 = 2;

fn main() -> ExitCode {
    let result = if env::args_os().nth(1).is_some_and(|first| first == worker::ARGUMENT) {
        worker::main().map(|()| 0)
    } else {
        let cli = cli::parse();
        start_logging(&cli.global);
        commands::run(cli)
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        // Standard error may be closed, and then there is nobody to tell.
        let _ = writeln!(io::stderr(), "error: {}", report::text::plain(&format!("{error:#}")));
        USAGE_ERROR
    }))
}

fn start_logging(global: &cli::Global) {
    let filter = match (global.quiet, global.verbose) {
        (true, _) => EnvFilter::new("error"),
        (_, 0) => {
            EnvFilter::builder().with_default_directive(LevelFilter::WARN.into()).from_env_lossy()
        }
        (_, 1) => EnvFilter::new("gpu_streamdiag=debug"),
        (_, _) => EnvFilter::new("gpu_streamdiag=trace"),
    };
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false)
        .init();
}
