//! How late messages reach a live reader.

use std::panic::resume_unwind;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, value_parser};

use super::Clients;
use crate::delay::{Shape, Store, Tail};
use crate::http::Target;
use crate::limits::PATIENCE;
use crate::measure::{Extent, Figures, Meter, Schedule, percentiles};
use crate::note::{Note, Tally, wall_ms, wall_time};

#[derive(Args)]
pub(crate) struct Lateness {
    #[command(flatten)]
    clients: Clients,
    #[command(flatten)]
    extent: Extent,
    /// How many other messages are held throughout.
    #[arg(long, default_value_t = 1_000_000)]
    held: u64,
    /// Messages a second. Each millisecond's are scheduled in one request.
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// How long each is held.
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=20_000))]
    delay_ms: u32,
}

impl Lateness {
    pub(super) fn run(&self, store: &dyn Store, server: &Target) -> Result<Figures> {
        self.clients.connect(store, false)?.hold(self.held)?;
        let [warm_up, count] =
            [self.extent.warm_up(), self.extent].map(|extent| extent.count_at(self.rate.into()));
        let mut tail = store.follow()?;
        self.pass(store, &mut *tail, self.held, warm_up)?;

        let meter = Meter::start(server.process())?;
        let lateness = self.pass(store, &mut *tail, self.held + warm_up, count)?;
        let mut figures = percentiles(lateness);
        figures.extend(meter.finish_costs(count)?);
        store.check_held(self.held)?;
        Ok(figures)
    }

    fn pass(&self, store: &dyn Store, tail: &mut dyn Tail, first: u64, count: u64) -> Result<Vec<Duration>> {
        let mut tally = Tally::new(first, count, self.clients.body_bytes);
        let mut lateness = Vec::with_capacity(count as usize);
        std::thread::scope(|scope| {
            let sender = scope.spawn(|| self.send(store, first, count));
            let (mut last_came, mut followed) = (Instant::now(), Ok(()));
            while followed.is_ok() && tally.missing() > 0 && last_came.elapsed() < PATIENCE {
                followed = tail.receive(&mut |body| {
                    lateness.push(tally.accept(body, wall_time())?);
                    last_came = Instant::now();
                    Ok(())
                });
            }
            sender.join().unwrap_or_else(|panic| resume_unwind(panic)).and(followed)
        })?;
        tally.finish()?;
        Ok(lateness)
    }

    /// Due times are fixed in advance, so they keep their even spread when the sender falls behind.
    fn send(&self, store: &dyn Store, first: u64, count: u64) -> Result<()> {
        let shape = Shape { body_bytes: self.clients.body_bytes, has_id: false };
        let (mut connection, mut request) = (store.connect_to_schedule()?, Vec::new());
        let (schedule, start_ms) =
            (Schedule::starting_now(self.rate.into()), wall_ms() + u64::from(self.delay_ms));
        let note =
            |index| Note { number: first + index, due_ms: start_ms + index * 1000 / u64::from(self.rate) };
        let mut sent = 0;
        while sent < count {
            schedule.wait_for(sent);
            let until_ms = note(sent).due_ms.max(wall_ms() + u64::from(self.delay_ms));
            let notes: Vec<_> = (sent..count).map(note).take_while(|note| note.due_ms <= until_ms).collect();
            request.clear();
            store.write_schedule(&notes, shape, &mut request);
            store.check_scheduled(notes.len() as u64, connection.call(&request)?)?;
            sent += notes.len() as u64;
        }
        Ok(())
    }
}
