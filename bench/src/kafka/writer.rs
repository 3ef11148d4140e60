//! An idempotent producer that stamps its records and counts their acknowledgements.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use clap::{Args, value_parser};

use super::Target;
use super::native::{Acknowledged, Producer};
use super::topic::Topic;
use crate::check::Ledger;
use crate::interrupt;
use crate::limits::{PATIENCE, POLL_INTERVAL, RECORD_MAX_BYTES};
use crate::measure::{Schedule, Timeline};
use crate::record::{STAMP_BYTES, Stamp};

/// How many records are sent at full speed between looks at the clock and the acknowledgements.
const STRIDE_RECORDS: u64 = 256;

/// What is written, and how it is spread and batched.
#[derive(Args)]
pub(crate) struct Records {
    /// The size of each record's value. Records have no key.
    #[arg(long, default_value_t = 100)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(STAMP_BYTES as u64..=RECORD_MAX_BYTES as u64))]
    pub(super) record_bytes: usize,
    /// How many partitions are written.
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) partitions: u32,
    /// How many records in a row go to one partition.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    pub(super) burst: u64,
    /// How long the client waits for a batch to fill.
    #[arg(long, default_value_t = 0)]
    pub(super) linger_ms: u32,
    /// The codec for batches.
    #[arg(long, default_value = "none", value_parser = ["none", "lz4", "snappy"])]
    pub(super) compression: String,
}

pub(super) struct Writer {
    producer: Producer,
    id: u32,
    burst: u64,
    record: Vec<u8>,
    /// Records sent to each partition.
    counts: Vec<u64>,
    sent: u64,
    unacknowledged: u64,
    /// Where acknowledgements are noted, if anywhere.
    timeline: Option<Timeline>,
}

impl Writer {
    /// The writers of a topic have the ids 0, 1 and so on.
    pub(super) fn connect(target: &Target, topic: &Topic, records: &Records, id: u32) -> Result<Self> {
        let config = target.config(&[
            ("acks", "all"),
            ("enable.idempotence", "true"),
            ("linger.ms", &records.linger_ms.to_string()),
            ("compression.type", &records.compression),
            ("message.timeout.ms", &PATIENCE.as_millis().to_string()),
        ]);
        let producer = Producer::new(&config, &topic.name)?;
        // librdkafka asks for a producer id when metadata arrives while a broker is connected, or else
        // after half a second. The first call waits for that connection and the second brings metadata.
        let started = Instant::now();
        // This call gives up at once if the node that it asks has yet to hear who leads.
        while let Err(error) = producer.client().fetch_watermarks(&topic.name, 0, PATIENCE) {
            if started.elapsed() > PATIENCE {
                return Err(error).context("cannot reach the topic");
            }
            interrupt::check()?;
            std::thread::sleep(POLL_INTERVAL);
        }
        producer.client().fetch_metadata(Some(&topic.name), PATIENCE)?;
        let (record, counts) = (vec![0; records.record_bytes], vec![0; topic.partitions as usize]);
        Ok(Self {
            producer,
            id,
            burst: records.burst,
            record,
            counts,
            sent: 0,
            unacknowledged: 0,
            timeline: None,
        })
    }

    /// Starts afresh on another topic, keeping the connection and the producer id.
    pub(super) fn switch_to(&mut self, topic: &Topic) -> Result<()> {
        self.flush()?;
        self.counts = vec![0; topic.partitions as usize];
        self.sent = 0;
        self.producer.switch_to(&topic.name)
    }

    /// Queues the next record, waiting for room if need be.
    pub(super) fn send(&mut self) -> Result<()> {
        let lane = ((self.sent / self.burst + u64::from(self.id)) % self.counts.len() as u64) as u32;
        let count = &mut self.counts[lane as usize];
        Stamp { producer: self.id, lane, sequence: *count }.write(&mut self.record);
        *count += 1;
        while !self.producer.try_send(lane, &self.record)? {
            self.poll(POLL_INTERVAL)?;
        }
        self.sent += 1;
        self.unacknowledged += 1;
        Ok(())
    }

    /// Sends `count` records and waits until all are acknowledged.
    pub(super) fn write(&mut self, count: u64) -> Result<()> {
        (0..count).try_for_each(|_| self.send())?;
        self.flush()
    }

    /// Sends at a fixed rate, or else at full speed, then waits until all is acknowledged and returns the
    /// count. `remaining` is told how many records were sent, and answers how many more may be.
    pub(super) fn stream(
        &mut self,
        rate_per_s: Option<f64>,
        mut remaining: impl FnMut(u64) -> Result<u64>,
    ) -> Result<u64> {
        let (schedule, mut sent) = (rate_per_s.map(Schedule::starting_now), 0);
        while let most @ 1.. = remaining(sent)? {
            let stride = match schedule {
                Some(schedule) => {
                    schedule.wait_for(sent);
                    1
                }
                None => STRIDE_RECORDS.min(most),
            };
            (0..stride).try_for_each(|_| self.send())?;
            sent += stride;
            self.collect()?;
        }
        self.flush()?;
        Ok(sent)
    }

    /// Streams for as long as `goes_on`, which is told the time so far, and notes each acknowledgement.
    pub(super) fn stream_timed(
        &mut self,
        rate_per_s: Option<f64>,
        mut goes_on: impl FnMut(Duration) -> Result<bool>,
    ) -> Result<Timeline> {
        let started = Instant::now();
        self.timeline = Some(Timeline::new(started, self.counts.len()));
        self.stream(rate_per_s, |_| Ok(if goes_on(started.elapsed())? { u64::MAX } else { 0 }))?;
        Ok(self.timeline.take().expect("it was set above"))
    }

    /// Takes in the acknowledgements that have come, without waiting.
    pub(super) fn collect(&mut self) -> Result<()> {
        while self.poll(Duration::ZERO)? {}
        Ok(())
    }

    /// Waits until every record is acknowledged. The client fails those that take too long.
    pub(super) fn flush(&mut self) -> Result<()> {
        while self.unacknowledged > 0 {
            self.poll(POLL_INTERVAL)?;
        }
        Ok(())
    }

    /// What this writer, as a topic's only one, has sent.
    pub(super) fn ledger(&self) -> Ledger {
        Self::joint_ledger(std::slice::from_ref(self))
    }

    /// What all of a topic's writers, in the order of their ids, have sent.
    pub(super) fn joint_ledger(writers: &[Self]) -> Ledger {
        let counts = writers.iter().map(|writer| writer.counts.clone()).collect();
        Ledger { record_bytes: writers[0].record.len(), counts }
    }

    fn poll(&mut self, timeout: Duration) -> Result<bool> {
        interrupt::check()?;
        let Some(Acknowledged { partition, records }) = self.producer.poll(timeout)? else {
            return Ok(false);
        };
        self.unacknowledged -= records;
        if let Some(timeline) = self.timeline.as_mut().filter(|_| records > 0) {
            timeline.note(Instant::now(), partition, records);
        }
        Ok(true)
    }
}
