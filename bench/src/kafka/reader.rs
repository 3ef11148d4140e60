//! A consumer that checks every record it reads.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Target;
use super::native::{Consumer, Fetched};
use super::topic::Topic;
use crate::check::{Checker, Coverage, Fault, Ledger};
use crate::interrupt;
use crate::limits::{PATIENCE, POLL_INTERVAL, TAIL_RECORDS};

const BATCH_RECORDS: usize = 1000;

const BULK_SETTINGS: [(&str, &str); 5] = [
    ("enable.partition.eof", "true"),
    // The end of a partition shows only once a fetch comes back empty.
    ("fetch.wait.max.ms", "1"),
    // By default a full queue stops fetching for a second, though it drains in milliseconds.
    ("fetch.queue.backoff.ms", "1"),
    // If the records asked for are gone, read what is left and let the checker judge.
    ("auto.offset.reset", "earliest"),
    ("fetch.error.backoff.ms", "10"),
];

pub(super) struct Reader {
    consumer: Consumer,
    poll_timeout: Duration,
}

impl Reader {
    /// For [`Reader::read_to_end`].
    pub(super) fn bulk(target: &Target, topic: &Topic) -> Result<Self> {
        let consumer = Consumer::new(&target.config(&BULK_SETTINGS), &topic.name, BATCH_RECORDS)?;
        // The last batch is seldom full, and so is handed over only after this time.
        Ok(Self { consumer, poll_timeout: Duration::from_millis(1) })
    }

    /// Follows a topic from its start, and hands over each record the moment it comes.
    pub(super) fn live(target: &Target, topic: &Topic) -> Result<Self> {
        let mut consumer = Consumer::new(&target.config(&[("auto.offset.reset", "error")]), &topic.name, 1)?;
        consumer.start((0..topic.partitions).map(|_| 0))?;
        Ok(Self { consumer, poll_timeout: POLL_INTERVAL })
    }

    /// Reads every partition to its end, checks it against `ledger`, and returns how many records came.
    pub(super) fn read_to_end(&mut self, ledger: &Ledger, coverage: Coverage) -> Result<u64> {
        self.consumer.start((0..ledger.lanes()).map(|lane| match coverage {
            Coverage::All => 0,
            Coverage::Tail => ledger.count_in(lane).saturating_sub(TAIL_RECORDS),
        }))?;
        let mut checker = Checker::new(ledger, coverage);
        let (mut records, mut open_partitions) = (0, ledger.lanes());
        while open_partitions > 0 {
            self.receive(|fetched| {
                match fetched {
                    Fetched::Record { partition, value } => {
                        checker.accept(partition, value)?;
                        records += 1;
                    }
                    Fetched::End { partition: lane, offset: found } => {
                        let acknowledged = ledger.count_in(lane);
                        ensure!(found == acknowledged, Fault::Miscounted { lane, found, acknowledged });
                        open_partitions -= 1;
                    }
                }
                Ok(())
            })?;
        }
        // Left at the end of the topic, the client would keep fetching and the server never go quiet.
        self.consumer.stop();
        checker.finish(ledger)?;
        Ok(records)
    }

    /// Waits until something comes, and visits it.
    pub(super) fn receive(&mut self, mut visit: impl FnMut(Fetched) -> Result<()>) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            interrupt::check()?;
            if self.consumer.poll(self.poll_timeout, &mut visit)? > 0 {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "records are due, and none has come for {PATIENCE:?}");
        }
    }
}

/// Reads back as much of `topic` as the user asked to have checked.
pub(super) fn verify(target: &Target, topic: &Topic, ledger: &Ledger) -> Result<()> {
    if let Some(coverage) = target.verify.coverage() {
        Reader::bulk(target, topic)?.read_to_end(ledger, coverage)?;
    }
    Ok(())
}
