//! The workloads, each of which runs on any [`Store`].

mod due;
mod lateness;

use anyhow::{Context, Result};
use clap::{Args, Subcommand, value_parser};

use self::due::Due;
use self::lateness::Lateness;
use super::scheduler::{Scheduler, in_an_hour};
use super::{Shape, Store};
use crate::http::Target;
use crate::measure::{Extent, Figures, Meter, percentiles, settled_memory_bytes};
use crate::note::body_bytes_parser;

#[derive(Subcommand)]
pub(crate) enum Workload {
    /// Schedule messages for an hour or two ahead, with one request in flight on each connection.
    Schedule(Schedule),
    /// Hold messages, and report the memory that each takes. This needs --pid.
    Hold(Hold),
    /// Let many messages fall due together, and have workers take them.
    Due(Due),
    /// Time each message from when it is due until a live reader has it.
    Lateness(Lateness),
}

impl Workload {
    pub(super) fn run(&self, store: &dyn Store, server: &Target) -> Result<Figures> {
        match self {
            Self::Schedule(workload) => workload.run(store, server),
            Self::Hold(workload) => workload.run(store, server),
            Self::Due(workload) => workload.run(store, server),
            Self::Lateness(workload) => workload.run(store, server),
        }
    }
}

#[derive(Args)]
struct Clients {
    /// The size of each message.
    #[arg(long, default_value_t = 100, value_parser = body_bytes_parser())]
    body_bytes: usize,
    /// How many requests are in flight.
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u32).range(1..=10_000))]
    connections: u32,
}

impl Clients {
    fn connect<'a>(&self, store: &'a dyn Store, has_id: bool) -> Result<Scheduler<'a>> {
        Scheduler::connect(store, Shape { body_bytes: self.body_bytes, has_id }, self.connections)
    }
}

#[derive(Args)]
pub(crate) struct Schedule {
    #[command(flatten)]
    clients: Clients,
    #[command(flatten)]
    extent: Extent,
    /// How many messages go in one request.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..=1000))]
    batch: u64,
    /// Delays differ at random by less than this. With 1, messages fall due in the order sent.
    #[arg(long, default_value_t = 3_600_000, value_parser = value_parser!(u32).range(1..))]
    spread_ms: u32,
    /// Give each message a UUID.
    #[arg(long)]
    ids: bool,
}

impl Schedule {
    fn run(&self, store: &dyn Store, server: &Target) -> Result<Figures> {
        let mut scheduler = self.clients.connect(store, self.ids)?;
        let mut run = |extent| scheduler.run(extent, self.batch, in_an_hour, self.spread_ms.into());
        run(self.extent.warm_up())?;
        let meter = Meter::start(server.process())?;
        let driven = run(self.extent)?;
        let mut figures = meter.finish(driven.messages, self.clients.body_bytes)?;
        figures.extend(percentiles(driven.latencies));
        store.check_held(scheduler.scheduled)?;
        Ok(figures)
    }
}

#[derive(Args)]
pub(crate) struct Hold {
    #[command(flatten)]
    clients: Clients,
    /// How many messages are held.
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(2..))]
    count: u64,
    /// Give each message a UUID.
    #[arg(long)]
    ids: bool,
}

impl Hold {
    fn run(&self, store: &dyn Store, server: &Target) -> Result<Figures> {
        let process = server.process().context("give --pid, so that the server's memory can be read")?;
        let mut scheduler = self.clients.connect(store, self.ids)?;
        let mut memory_after = |count| scheduler.hold(count).and_then(|()| settled_memory_bytes(&process));
        let later = self.count / 2;
        let [empty, half, full] = [memory_after(0)?, memory_after(self.count - later)?, memory_after(later)?];
        let mut figures = vec![
            ("messages", self.count as f64),
            ("memory_per_message_bytes", (full - empty) / self.count as f64),
            ("memory_per_later_message_bytes", (full - half) / later as f64),
        ];
        figures.extend(process.memory()?);
        store.check_held(self.count)?;
        Ok(figures)
    }
}
