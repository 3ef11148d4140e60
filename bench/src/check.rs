//! Checks that what is read is what was acknowledged: all of it, once, in order and unchanged.

use crate::record::Stamp;

/// What the producers of one topic have written.
pub(crate) struct Ledger {
    pub(crate) record_bytes: usize,
    /// Record counts by producer, then by lane.
    pub(crate) counts: Vec<Vec<u64>>,
}

impl Ledger {
    pub(crate) fn lanes(&self) -> u32 {
        self.counts.first().map_or(0, |lanes| lanes.len() as u32)
    }

    pub(crate) fn count_in(&self, lane: u32) -> u64 {
        self.counts.iter().map(|lanes| lanes[lane as usize]).sum()
    }
}

/// How much of each lane a reader is to see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coverage {
    All,
    /// An unbroken run up to the end, for a server that keeps only its latest records.
    Tail,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("lane {lane} holds a record that is damaged or was never written to it")]
    Corrupt { lane: u32 },
    #[error("records were lost or reordered: {found:?} came when sequence {expected} was due")]
    Skipped { found: Stamp, expected: u64 },
    #[error("a record was repeated or reordered: {found:?} came when sequence {expected} was due")]
    Repeated { found: Stamp, expected: u64 },
    #[error("lane {lane} ends after {found} records where {acknowledged} were acknowledged")]
    Miscounted { lane: u32, found: u64, acknowledged: u64 },
}

pub(crate) struct Checker {
    record_bytes: usize,
    coverage: Coverage,
    /// The sequence that is due, by producer and then by lane. Zero until a record is seen.
    due: Vec<Vec<u64>>,
}

impl Checker {
    /// Takes only its shape from `ledger`, so writing may go on.
    pub(crate) fn new(ledger: &Ledger, coverage: Coverage) -> Self {
        let due = vec![vec![0; ledger.lanes() as usize]; ledger.counts.len()];
        Self { record_bytes: ledger.record_bytes, coverage, due }
    }

    /// Checks the next record of `lane`.
    pub(crate) fn accept(&mut self, lane: u32, record: &[u8]) -> Result<Stamp, Fault> {
        let found = Stamp::read(record)
            .filter(|stamp| stamp.lane == lane && record.len() == self.record_bytes)
            .ok_or(Fault::Corrupt { lane })?;
        let due = (self.due.get_mut(found.producer as usize))
            .and_then(|lanes| lanes.get_mut(lane as usize))
            .ok_or(Fault::Corrupt { lane })?;
        let starts_tail = self.coverage == Coverage::Tail && *due == 0;
        if found.sequence > *due && !starts_tail {
            return Err(Fault::Skipped { found, expected: *due });
        }
        if found.sequence < *due {
            return Err(Fault::Repeated { found, expected: *due });
        }
        *due = found.sequence.saturating_add(1);
        Ok(found)
    }

    /// Checks that every producer's records were seen up to its last.
    pub(crate) fn finish(self, ledger: &Ledger) -> Result<(), Fault> {
        for lane in 0..ledger.lanes() {
            let index = lane as usize;
            // One producer's records may fill the whole of a tail.
            let may_be_absent = self.coverage == Coverage::Tail && self.due.iter().any(|due| due[index] > 0);
            for (due, counts) in self.due.iter().zip(&ledger.counts) {
                let (found, acknowledged) = (due[index], counts[index]);
                if found != acknowledged && !(found == 0 && may_be_absent) {
                    return Err(Fault::Miscounted { lane, found, acknowledged });
                }
            }
        }
        Ok(())
    }
}
