//! Idempotence: what a partition remembers of each producer, to take each of its batches once and in order.

use std::collections::BTreeMap;

use super::Refusal;
use crate::batch::Producer;
use crate::limits::{PARTITION_MAX_PRODUCERS, REMEMBERED_BATCHES};
use crate::{Offset, Timestamp};

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Producers {
    #[prost(btree_map = "int64, message", tag = 1)]
    by_id: BTreeMap<i64, Known>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Known {
    #[prost(int32, tag = 1)]
    epoch: i32,
    #[prost(int64, tag = 2)]
    last_heard: i64,
    /// Oldest first.
    #[prost(message, repeated, tag = 3)]
    batches: Vec<Taken>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
struct Taken {
    #[prost(int32, tag = 1)]
    base_sequence: i32,
    #[prost(int32, tag = 2)]
    record_count: i32,
    #[prost(int64, tag = 3)]
    base_offset: i64,
}

impl Producers {
    /// The offset that a batch got, if it has been taken before.
    pub(crate) fn first_offset(&self, producer: Producer, record_count: i32) -> Option<Offset> {
        let known = self.by_id.get(&producer.id).filter(|known| known.epoch == i32::from(producer.epoch))?;
        let is_this = |taken: &&Taken| {
            (taken.base_sequence, taken.record_count) == (producer.base_sequence, record_count)
        };
        known.batches.iter().find(is_this).map(|taken| Offset(taken.base_offset))
    }

    /// Judges a batch that is no repeat, and remembers it at `offset`.
    pub(super) fn admit(
        &mut self,
        producer: Producer,
        record_count: i32,
        offset: Offset,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let Producer { id, epoch, base_sequence } = producer;
        if self.by_id.len() >= PARTITION_MAX_PRODUCERS && !self.by_id.contains_key(&id) {
            self.forget_quietest();
        }
        let known = self.by_id.entry(id).or_insert_with(|| Known { epoch: epoch.into(), ..Known::default() });
        if i32::from(epoch) < known.epoch {
            return Err(Refusal::StaleProducerEpoch { epoch, current: known.epoch as i16 });
        }
        let is_new_epoch = i32::from(epoch) > known.epoch;
        let expected = match known.batches.last() {
            _ if is_new_epoch => 0,
            // Sequence numbers wrap to zero after `i32::MAX`.
            Some(last) => last.base_sequence.wrapping_add(last.record_count) & i32::MAX,
            // A producer that was forgotten goes on from wherever it is.
            None => base_sequence,
        };
        if base_sequence != expected {
            return Err(Refusal::OutOfOrderSequence { sequence: base_sequence, expected });
        }
        let kept = if is_new_epoch { 0 } else { REMEMBERED_BATCHES - 1 };
        known.batches.drain(..known.batches.len().saturating_sub(kept));
        known.batches.push(Taken { base_sequence, record_count, base_offset: offset.0 });
        (known.epoch, known.last_heard) = (epoch.into(), now.0);
        Ok(())
    }

    /// Refuses a producer that is not known, unless this is its first batch.
    pub(super) fn require_start(&self, producer: Producer) -> Result<(), Refusal> {
        match producer.base_sequence {
            sequence @ 1.. if !self.by_id.contains_key(&producer.id) => {
                Err(Refusal::OutOfOrderSequence { sequence, expected: 0 })
            }
            _ => Ok(()),
        }
    }

    /// Forgets a tenth at once, so that the search is rare.
    fn forget_quietest(&mut self) {
        let mut heard: Vec<_> = self.by_id.iter().map(|(&id, known)| (known.last_heard, id)).collect();
        let (quietest, ..) = heard.select_nth_unstable(PARTITION_MAX_PRODUCERS / 10);
        quietest.iter().for_each(|(_, id)| drop(self.by_id.remove(id)));
    }

    pub(crate) fn any_silent_since(&self, time: Timestamp) -> bool {
        self.by_id.values().any(|known| known.last_heard < time.0)
    }

    pub(crate) fn forget_silent_since(&mut self, time: Timestamp) {
        self.by_id.retain(|_, known| known.last_heard >= time.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(
        producers: &mut Producers,
        epoch: i16,
        base_sequence: i32,
        count: i32,
    ) -> Result<Option<Offset>, Refusal> {
        let producer = Producer { id: 1, epoch, base_sequence };
        match producers.first_offset(producer, count) {
            None => {
                producers.admit(producer, count, Offset(base_sequence.into()), Timestamp(0)).map(|()| None)
            }
            repeat => Ok(repeat),
        }
    }

    #[test]
    fn the_last_five_batches_are_recognised_and_older_ones_refused() {
        let mut producers = Producers::default();
        for sequence in (0..12).step_by(2) {
            assert_eq!(admit(&mut producers, 0, sequence, 2), Ok(None));
        }

        assert_eq!(admit(&mut producers, 0, 2, 2), Ok(Some(Offset(2))));
        assert_eq!(
            admit(&mut producers, 0, 0, 2),
            Err(Refusal::OutOfOrderSequence { sequence: 0, expected: 12 })
        );
        assert_eq!(
            admit(&mut producers, 0, 13, 1),
            Err(Refusal::OutOfOrderSequence { sequence: 13, expected: 12 })
        );
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_fences_the_old_one() {
        let mut producers = Producers::default();
        admit(&mut producers, 0, 0, 1).unwrap();

        assert_eq!(
            admit(&mut producers, 1, 1, 1),
            Err(Refusal::OutOfOrderSequence { sequence: 1, expected: 0 })
        );
        assert_eq!(admit(&mut producers, 1, 0, 1), Ok(None));
        assert_eq!(admit(&mut producers, 0, 1, 1), Err(Refusal::StaleProducerEpoch { epoch: 0, current: 1 }));
    }

    #[test]
    fn past_the_limit_the_longest_silent_producers_are_forgotten() {
        let mut producers = Producers::default();
        let last = 2 * PARTITION_MAX_PRODUCERS as i64;
        for id in 0..=last {
            producers
                .admit(Producer { id, epoch: 0, base_sequence: 0 }, 1, Offset(id), Timestamp(id))
                .unwrap();
        }

        assert!(producers.by_id.len() <= PARTITION_MAX_PRODUCERS);
        assert!(producers.by_id.keys().copied().eq(last + 1 - producers.by_id.len() as i64..=last));
    }

    #[test]
    fn sequence_numbers_wrap() {
        let mut producers = Producers::default();
        admit(&mut producers, 0, i32::MAX - 1, 5).unwrap();

        assert_eq!(admit(&mut producers, 0, 3, 1), Ok(None));
    }
}
