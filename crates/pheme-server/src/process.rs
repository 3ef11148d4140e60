//! The process's dealings with its surroundings: logs, standard output, limits and signals.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::settings::{Advertised, LogLevel};

/// The target of the broker's event for each put and get.
const TRAFFIC: &str = "pheme::traffic";

/// Sends logs to standard error.
pub(crate) fn start_logging(level: LogLevel, is_verbose: bool) {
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
    let traffic = if is_verbose { LevelFilter::DEBUG } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(own).with_target("openraft", raft).with_target(TRAFFIC, traffic);
    tracing_subscriber::registry().with(output).with(filter).init();
}

/// Prints one line of the start-up report, which scripts read: a label, spaces, a value.
pub(crate) fn announce(label: &str, value: impl Display) {
    // A script may stop reading once it has the line it wants; the server goes on.
    let _ = writeln!(io::stdout(), "{label:<6} {value}");
}

/// Prints where a named server's HTTP listener is, in the terms that the shell's `add` takes.
pub(crate) fn introduce(name: &str, Advertised { host, port }: &Advertised) {
    let _ = writeln!(io::stdout(), "{name} at IP address {host} and port number: {port}");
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

/// How many files and sockets may be open at once.
pub(crate) fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// SIGTERM and SIGINT, caught from the moment this is made.
pub(crate) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    /// Speaks at most once.
    end_of_input: Option<mpsc::Receiver<()>>,
}

impl StopSignals {
    pub(crate) fn catch() -> io::Result<Self> {
        let (terminate, interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(Self { terminate, interrupt, end_of_input: None })
    }

    /// Makes the end of standard input a signal too. A parent that holds the other end of that pipe thus
    /// takes this process with it, however it dies.
    pub(crate) fn add_end_of_input(&mut self) -> io::Result<()> {
        let (ended, end_of_input) = mpsc::channel(1);
        self.end_of_input = Some(end_of_input);
        let watch = move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            let _ = ended.try_send(());
        };
        std::thread::Builder::new().name("pheme-input".to_owned()).spawn(watch).map(drop)
    }

    /// Waits for the next one and gives its name. Cancel-safe.
    pub(crate) async fn next(&mut self) -> &'static str {
        let end_of_input = async { self.end_of_input.as_mut()?.recv().await };
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
            Some(()) = end_of_input => "the end of standard input",
        }
    }
}
