//! Many messages that fall due together.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, value_parser};

use super::Clients;
use crate::delay::Store;
use crate::delay::scheduler::Scheduler;
use crate::http::Target;
use crate::interrupt;
use crate::limits::{PATIENCE, POLL_INTERVAL};
use crate::measure::{Figures, Meter};
use crate::note::{Tally, wall_ms, wall_time};
use crate::socket::{Connection, converse};

#[derive(Args)]
pub(crate) struct Due {
    #[command(flatten)]
    clients: Clients,
    /// How many messages fall due.
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// They fall due at random times within this span.
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    within_ms: u32,
    /// The most that a worker takes at a time.
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    batch: u32,
    /// The time allowed for scheduling them [default: 2 s, and 1 s for each 100,000].
    #[arg(long)]
    lead_ms: Option<u32>,
}

impl Due {
    pub(super) fn run(&self, store: &dyn Store, server: &Target) -> Result<Figures> {
        let mut scheduler = self.clients.connect(store, false)?;
        let mut workers: Vec<_> =
            (0..self.clients.connections).map(|_| store.connect_to_take()).collect::<Result<_>>()?;
        self.pass(store, &mut scheduler, &mut workers, self.count.div_ceil(3))?;

        // A server may do part of delivery ahead of time, so its CPU counts from the scheduling on.
        let meter = Meter::start(server.process())?;
        let elapsed = self.pass(store, &mut scheduler, &mut workers, self.count)?;
        let figures = meter.finish_as(elapsed, self.count, self.clients.body_bytes)?;
        store.check_held(0)?;
        Ok(figures)
    }

    /// Returns the time from when the first message could be due until the last is done with.
    fn pass(
        &self,
        store: &dyn Store,
        scheduler: &mut Scheduler,
        workers: &mut [Connection],
        count: u64,
    ) -> Result<Duration> {
        let mut tally = Tally::new(scheduler.scheduled, count, self.clients.body_bytes);
        let start_ms = wall_ms() + self.lead_ms.map_or(2000 + count / 100, u64::from);
        let start = Duration::from_millis(start_ms);
        let filled = scheduler.fill(count, start_ms, self.within_ms.into());
        start.checked_sub(wall_time()).context("scheduling took too long: raise --lead-ms")?;
        filled?;

        // One worker keeps asking until the start, which shows whatever is released early.
        while let Some(rest) = start.checked_sub(wall_time()) {
            interrupt::check()?;
            if rest > 2 * POLL_INTERVAL {
                self.take(store, &mut workers[..1], &mut tally, Duration::ZERO)?;
            }
            std::thread::sleep(POLL_INTERVAL.min(start.saturating_sub(wall_time())));
        }
        let patience = PATIENCE + Duration::from_millis(self.within_ms.into());
        self.take(store, workers, &mut tally, patience)?;
        tally.finish()?;
        Ok(wall_time().saturating_sub(start))
    }

    /// Takes and acknowledges messages until all have come, or none has for `patience`.
    fn take(
        &self,
        store: &dyn Store,
        workers: &mut [Connection],
        tally: &mut Tally,
        patience: Duration,
    ) -> Result<()> {
        let mut deadline = Instant::now() + patience;
        converse(workers, |_, reply, request| {
            let Some(reply) = reply else {
                store.write_take(self.batch, &[], request);
                return Ok(());
            };
            let (now, missing) = (wall_time(), tally.missing());
            store.read_taken(reply, &mut |body| Ok(tally.accept(body, now).map(drop)?))?;
            if tally.missing() < missing {
                deadline = Instant::now() + patience;
            }
            if tally.missing() > 0 && Instant::now() < deadline {
                store.write_take(self.batch, reply, request);
            } else {
                store.write_acknowledge(reply, request);
            }
            Ok(())
        })
    }
}
