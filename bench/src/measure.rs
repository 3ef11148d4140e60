//! Takes the figures of a run: rate, latency, CPU and memory.

mod latency;
mod pace;
mod process;
mod timeline;

use std::time::{Duration, Instant};

use anyhow::Result;

pub(crate) use self::latency::percentiles;
pub(crate) use self::pace::{Extent, Schedule};
pub(crate) use self::process::Processes;
pub(crate) use self::timeline::{BUCKET, Timeline};
use crate::limits::{QUIET_AFTER, QUIET_BEFORE};

/// Named values in the order they are shown. Each name ends in its unit.
pub(crate) type Figures = Vec<(&'static str, f64)>;

/// Measures the work done between [`Meter::start`] and [`Meter::finish`].
pub(crate) struct Meter {
    /// The server, if its process is known, with the CPU time it had used at the start.
    server: Option<(Duration, Processes)>,
    client_cpu: Duration,
    started: Instant,
}

impl Meter {
    /// Lets the server finish its earlier work, then starts the clock.
    pub(crate) fn start(server: Option<Processes>) -> Result<Self> {
        let server = match server {
            Some(server) => Some((server.cpu_once_quiet(QUIET_BEFORE)?, server)),
            None => None,
        };
        Ok(Self { server, client_cpu: Processes::own().cpu()?, started: Instant::now() })
    }

    /// Stops the clock at once, and the count of the server's CPU when its background work is done.
    pub(crate) fn finish(self, messages: u64, message_bytes: usize) -> Result<Figures> {
        let elapsed = self.started.elapsed();
        self.finish_as(elapsed, messages, message_bytes)
    }

    /// The same, for work that the caller has timed.
    pub(crate) fn finish_as(self, elapsed: Duration, messages: u64, message_bytes: usize) -> Result<Figures> {
        let mut figures = vec![
            ("messages", messages as f64),
            ("elapsed_ms", milliseconds(elapsed)),
            ("messages_per_s", messages as f64 / elapsed.as_secs_f64()),
        ];
        figures.extend((message_bytes > 0).then(|| throughput(messages * message_bytes as u64, elapsed)));
        figures.extend(self.finish_costs(messages)?);
        Ok(figures)
    }

    /// Only CPU and memory, for work that has no one rate.
    pub(crate) fn finish_costs(self, messages: u64) -> Result<Figures> {
        let per_message_us = |cpu: Duration| cpu.as_secs_f64() * 1e6 / messages as f64;
        let mut figures =
            vec![("client_cpu_per_message_us", per_message_us(Processes::own().cpu()? - self.client_cpu))];
        if let Some((cpu_at_start, server)) = self.server {
            let cpu = server.cpu_once_quiet(QUIET_AFTER)? - cpu_at_start;
            figures.push(("server_cpu_per_message_us", per_message_us(cpu)));
            figures.extend(server.memory()?);
        }
        Ok(figures)
    }
}

/// What a server costs while it is left alone for `span`.
pub(crate) fn idle(server: Processes, span: Duration) -> Result<Figures> {
    let cpu_at_start = server.cpu_once_quiet(QUIET_BEFORE)?;
    let started = Instant::now();
    std::thread::sleep(span);
    let share = (server.cpu()? - cpu_at_start).div_duration_f64(started.elapsed());
    let mut figures = vec![("server_cpu_percent", share * 100.0)];
    figures.extend(server.memory()?);
    Ok(figures)
}

/// A server's resident memory once its background work is done.
pub(crate) fn settled_memory_bytes(server: &Processes) -> Result<f64> {
    server.cpu_once_quiet(QUIET_AFTER)?;
    server.resident_bytes()
}

pub(crate) fn throughput(bytes: u64, elapsed: Duration) -> (&'static str, f64) {
    ("payload_mb_per_s", bytes as f64 / 1e6 / elapsed.as_secs_f64())
}

pub(crate) fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
