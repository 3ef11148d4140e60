//! Connections that schedule numbered notes.

use anyhow::Result;

use super::{Shape, Store};
use crate::measure::Extent;
use crate::note::{Note, wall_ms};
use crate::socket::{Connection, Driven, drive};

const HOUR_MS: u64 = 3_600_000;
/// About how much a request carries when a store is only being filled.
const FILL_REQUEST_BYTES: usize = 64 << 10;

pub(super) struct Scheduler<'a> {
    store: &'a dyn Store,
    shape: Shape,
    connections: Vec<Connection>,
    /// Seeded, so that every server gets the same due times.
    random: fastrand::Rng,
    /// The next note's number.
    pub(super) scheduled: u64,
}

impl<'a> Scheduler<'a> {
    pub(super) fn connect(store: &'a dyn Store, shape: Shape, connections: u32) -> Result<Self> {
        let connections = (0..connections).map(|_| store.connect_to_schedule()).collect::<Result<_>>()?;
        Ok(Self { store, shape, connections, random: fastrand::Rng::with_seed(0), scheduled: 0 })
    }

    /// Schedules notes, `batch` a request, each for a random one of the `spread_ms` milliseconds from the
    /// time that `start_ms` gives as its request is made.
    pub(super) fn run(
        &mut self,
        extent: Extent,
        batch: u64,
        start_ms: impl Fn() -> u64,
        spread_ms: u64,
    ) -> Result<Driven> {
        let mut notes = Vec::new();
        let write = |count, request: &mut Vec<u8>| {
            let (numbers, start_ms) = (self.scheduled..self.scheduled + count, start_ms());
            notes.clear();
            notes.extend(
                numbers.map(|number| Note { number, due_ms: start_ms + self.random.u64(..spread_ms) }),
            );
            self.scheduled += count;
            self.store.write_schedule(&notes, self.shape, request);
        };
        drive(&mut self.connections, extent, batch, write, |count, reply| {
            self.store.check_scheduled(count, reply)
        })
    }

    /// Schedules `count` notes as fast as can be.
    pub(super) fn fill(&mut self, count: u64, start_ms: u64, spread_ms: u64) -> Result<()> {
        let batch = FILL_REQUEST_BYTES.div_ceil(self.shape.body_bytes.max(100)) as u64;
        self.run(Extent::of(count), batch, || start_ms, spread_ms).map(drop)
    }

    /// Schedules `count` notes that will not fall due during the run.
    pub(super) fn hold(&mut self, count: u64) -> Result<()> {
        self.fill(count, in_an_hour(), HOUR_MS)
    }
}

pub(super) fn in_an_hour() -> u64 {
    wall_ms() + HOUR_MS
}
