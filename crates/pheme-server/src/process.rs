//! The process's dealings with its surroundings: logs, standard output, limits and signals.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::settings::LogLevel;

/// Sends logs to standard error.
pub(crate) fn start_logging(level: LogLevel) {
    // openraft narrates every vote and append, which an operator wants only when debugging.
    let (own, raft) = match level {
        LogLevel::Error => (LevelFilter::ERROR, LevelFilter::ERROR),
        LogLevel::Warn => (LevelFilter::WARN, LevelFilter::ERROR),
        LogLevel::Info => (LevelFilter::INFO, LevelFilter::ERROR),
        LogLevel::Debug => (LevelFilter::DEBUG, LevelFilter::WARN),
    };
    let mut output = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        // Reporting a failed write means writing to standard error again, and that panics.
        .log_internal_errors(false);
    if !io::stderr().is_terminal() {
        output.set_ansi(false);
    }
    let filter = Targets::new().with_default(own).with_target("openraft", raft);
    tracing_subscriber::registry().with(output).with(filter).init();
}

/// Prints one line of the start-up report, which scripts read: a label, spaces, a value.
pub(crate) fn announce(label: &str, value: impl Display) {
    // A script may stop reading once it has the line it wants; the server goes on.
    let _ = writeln!(io::stdout(), "{label:<6} {value}");
}

/// Lifts the soft limit on open files, often 1,024, to the hard one: every client needs a descriptor.
pub(crate) fn raise_descriptor_limit() {
    // macOS reports no hard limit, yet refuses a soft one above its OPEN_MAX.
    const OPEN_MAX: u64 = 10_240;

    let Rlimit { current: Some(current), maximum } = getrlimit(Resource::Nofile) else { return };
    let wanted = maximum.unwrap_or(OPEN_MAX);
    if current < wanted
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        tracing::warn!(%error, limit = current, "could not raise the limit on open files");
    }
}

/// How many Kafka clients leave enough descriptors for the store and the other listeners.
pub(crate) fn descriptors_for_clients() -> Option<usize> {
    const KEPT: u64 = 256 + 1024;

    getrlimit(Resource::Nofile).current.map(|limit| (limit - KEPT.min(limit / 2)) as usize)
}

/// SIGTERM and SIGINT, caught from the moment this is made.
pub(crate) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    /// Waits for the next one and gives its name. Cancel-safe.
    pub(crate) async fn next(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        }
    }
}
