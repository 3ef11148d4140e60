//! End-to-end latency at a fixed rate.

use std::ops::Range;
use std::panic::resume_unwind;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, value_parser};

use crate::check::{Checker, Coverage};
use crate::kafka::Target;
use crate::kafka::native::Fetched;
use crate::kafka::reader::Reader;
use crate::kafka::topic::Topic;
use crate::kafka::writer::{Records, Writer};
use crate::measure::{Extent, Figures, Meter, Schedule, percentiles};
use crate::record::Stamp;

#[derive(Args)]
pub(crate) struct Latency {
    #[command(flatten)]
    pub(super) records: Records,
    #[command(flatten)]
    extent: Extent,
    /// Records a second.
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
}

struct Pipeline {
    writer: Writer,
    reader: Reader,
    checker: Checker,
}

impl Latency {
    pub(super) fn run(&self, target: &Target, topic: &Topic) -> Result<Figures> {
        let writer = Writer::connect(target, topic, &self.records, 0)?;
        let checker = Checker::new(&writer.ledger(), Coverage::All);
        let mut pipeline = Pipeline { writer, reader: Reader::live(target, topic)?, checker };
        let warm_up_count = self.extent.warm_up().count_at(self.rate.into());
        let count = self.extent.count_at(self.rate.into());
        self.relay(&mut pipeline, 0..warm_up_count)?;

        let meter = Meter::start(target.process())?;
        let latencies = self.relay(&mut pipeline, warm_up_count..warm_up_count + count)?;
        let mut figures = meter.finish(count, self.records.record_bytes)?;
        figures.extend(percentiles(latencies));

        pipeline.checker.finish(&pipeline.writer.ledger())?;
        Ok(figures)
    }

    /// Sends the records at `positions` on schedule, and returns how long after its due time each was read.
    fn relay(&self, pipeline: &mut Pipeline, positions: Range<u64>) -> Result<Vec<Duration>> {
        let Pipeline { writer, reader, checker } = pipeline;
        let count = positions.end - positions.start;
        let schedule = Schedule::starting_now(self.rate.into());
        std::thread::scope(|scope| {
            let sender = scope.spawn(|| {
                // By default Linux lets a sleep run 50 microseconds over, which would count as latency.
                nix::sys::prctl::set_timerslack(1)?;
                for index in 0..count {
                    schedule.wait_for(index);
                    writer.send()?;
                    writer.collect()?;
                }
                writer.flush()
            });
            let mut latencies = Vec::with_capacity(count as usize);
            let received = (0..count).try_for_each(|_| {
                reader.receive(|fetched| {
                    let Fetched::Record { partition, value } = fetched else { return Ok(()) };
                    let position = self.position(checker.accept(partition, value)?);
                    let index =
                        position.checked_sub(positions.start).context("a warm-up record came late")?;
                    latencies.push(schedule.due(index).elapsed());
                    Ok(())
                })
            });
            // A failure to send is the cause of any failure to receive, so it is reported first.
            sender.join().unwrap_or_else(|panic| resume_unwind(panic))?;
            received.map(|()| latencies)
        })
    }

    /// How many records the writer sent before this one.
    fn position(&self, stamp: Stamp) -> u64 {
        let (burst, partitions) = (self.records.burst, u64::from(self.records.partitions));
        (stamp.sequence / burst * partitions + u64::from(stamp.lane)) * burst + stamp.sequence % burst
    }
}
