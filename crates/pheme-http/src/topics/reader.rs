//! Following some partitions of a topic, a page at a time, wherever their leaders are.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use pheme_broker::access::{Action, Resource};
use pheme_broker::{Broker, Message, ReadError, Take, Topic};
use pheme_client::api::content::Each;
use serde::Serialize;
use tokio::time::sleep;

use super::cursor::{self, Position};
use crate::limits::{CONCURRENT_QUESTIONS, LEADER_POLL_INTERVAL, SKIPPED_PAGES_MAX};
use crate::login::Caller;
use crate::long_poll::LongPoll;
use crate::problem::{Code, Problem};
use crate::reply::{message_json, page_max_bytes};

/// About what JSON adds to a message, and to a page.
const FRAMING_BYTES: usize = 112;

pub(super) struct Reader {
    caller: Caller,
    topic: Arc<Topic>,
    positions: Vec<Position>,
    take: Take,
    /// It was asked for the earliest and has shown no position yet, so it may follow retention.
    follows_start: bool,
}

/// The outcome of one look at every partition.
#[derive(Default)]
pub(super) struct Found {
    /// By partition.
    messages: Vec<(i32, Vec<Message>)>,
    count: usize,
    bytes: usize,
    /// Some partition has more.
    is_behind: bool,
    /// Some partition's leader did not answer.
    is_blocked: bool,
}

impl Found {
    /// Whether there is nothing to show, for want of a leader.
    pub(super) fn is_stuck(&self) -> bool {
        self.count == 0 && self.is_blocked && !self.is_behind
    }

    pub(super) fn json_bytes(&self) -> usize {
        self.bytes + (self.count + 1) * FRAMING_BYTES
    }
}

impl Reader {
    pub(super) fn new(
        caller: Caller,
        topic: Arc<Topic>,
        positions: Vec<Position>,
        take: Take,
        follows_start: bool,
    ) -> Self {
        Self { caller, topic, positions, take, follows_start }
    }

    pub(super) fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The next messages, or none once `poll` is over. After an error, or if it is dropped, the reader may
    /// be past messages that nobody has seen, and must not be used again.
    pub(super) async fn next(&mut self, poll: &LongPoll<'_>) -> Result<Found, Problem> {
        let mut skipped = 0;
        loop {
            poll.check_login()?;
            self.caller.check(Action::Read, Resource::Topic(&self.topic.name))?;
            let found = self.look().await?;
            let looks_again = if found.count > 0 {
                false
            } else if found.is_behind {
                skipped += 1;
                skipped < SKIPPED_PAGES_MAX
            } else if found.is_blocked {
                poll.wait(sleep(LEADER_POLL_INTERVAL)).await?.is_some()
            } else {
                poll.wait(self.news()).await?.is_some()
            };
            if !looks_again {
                self.follows_start = false;
                return Ok(found);
            }
        }
    }

    pub(super) fn cursor(&self) -> String {
        cursor::encode(&self.topic, &self.positions)
    }

    /// What was just found, in the shape of [`pheme_client::api::reading::Page`].
    pub(super) fn page(&self, found: &Found, cursor: &str) -> impl Serialize {
        #[derive(Serialize)]
        struct Page<'a, T> {
            messages: T,
            cursor: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            next_offset: Option<i64>,
            is_at_end: bool,
        }

        let messages = || {
            let partitions = found.messages.iter();
            partitions
                .flat_map(|(index, messages)| messages.iter().map(|message| message_json(*index, message)))
        };
        let next_offset = (self.positions.len() == 1).then(|| self.positions[0].1.0);
        Page {
            messages: Each(messages),
            cursor,
            next_offset,
            is_at_end: !found.is_behind && !found.is_blocked,
        }
    }

    /// Waits until another look may have another outcome.
    async fn news(&self) {
        tokio::select! {
            () = self.caller.broker.wait_for_records(&self.positions) => {}
            () = self.caller.principal.denied(Action::Read, Resource::Topic(&self.topic.name)) => {}
        }
    }

    async fn look(&mut self) -> Result<Found, Problem> {
        let mut found = Found::default();
        let mut unread = self.unread(&mut found).await?;
        // A busy partition must not keep the others waiting.
        fastrand::shuffle(&mut unread);
        let _turn = self.caller.broker.page_turn().await;
        let max_bytes = self.take.max_bytes.min(page_max_bytes());
        for at in unread {
            if found.count >= self.take.max_messages || found.bytes >= max_bytes {
                found.is_behind = true;
                break;
            }
            let (partition, offset) = &mut self.positions[at];
            let take = Take {
                max_messages: self.take.max_messages - found.count,
                max_bytes: max_bytes - found.bytes,
            };
            match self.caller.broker.read(*partition, *offset, take).await {
                Ok(page) => {
                    *offset = page.next;
                    found.is_behind |= page.next < page.bounds.end;
                    found.count += page.messages.len();
                    found.bytes += page.messages.iter().map(Message::bytes).sum::<usize>();
                    found.messages.push((partition.index(), page.messages));
                }
                Err(ReadError::OutOfRange(bounds)) if self.follows_start => {
                    (*offset, found.is_behind) = (bounds.start, true);
                }
                Err(error) => self.note(at, error, &mut found)?,
            }
        }
        found.messages.sort_by_key(|(index, _)| *index);
        Ok(found)
    }

    /// The places in `positions` that are worth a read. Leaders can be asked side by side for their bounds,
    /// but not for messages, which share one allowance.
    async fn unread(&self, found: &mut Found) -> Result<Vec<usize>, Problem> {
        if self.positions.len() == 1 {
            return Ok(vec![0]);
        }
        let questions = stream::iter(0..self.positions.len());
        let questions = questions.map(|at| is_unread(&self.caller.broker, at, self.positions[at]));
        let (mut answers, mut unread) = (questions.buffer_unordered(CONCURRENT_QUESTIONS), Vec::new());
        while let Some((at, answer)) = answers.next().await {
            match answer {
                Ok(is_unread) => unread.extend(is_unread.then_some(at)),
                Err(error) => self.note(at, error, found)?,
            }
        }
        Ok(unread)
    }

    /// A partition without a leader is left for later, and the others are read on. Any other error ends the read.
    fn note(&self, at: usize, error: ReadError, found: &mut Found) -> Result<(), Problem> {
        let (partition, offset) = self.positions[at];
        match error {
            ReadError::Unavailable(_) => found.is_blocked = true,
            ReadError::UnknownTopic => return Err(super::unknown_topic(&self.topic.name)),
            ReadError::OutOfRange(bounds) => {
                let (index, start, end) = (partition.index(), bounds.start, bounds.end);
                let detail =
                    format!("partition {index} can be read from offsets {start} to {end}, not {offset}");
                return Err(Problem::new(Code::OffsetOutOfRange, detail));
            }
            error => return Err(error.into()),
        }
        Ok(())
    }
}

async fn is_unread(
    broker: &Broker,
    at: usize,
    (partition, offset): Position,
) -> (usize, Result<bool, ReadError>) {
    (at, broker.bounds_at_leader(partition).await.map(|bounds| bounds.end != offset))
}
