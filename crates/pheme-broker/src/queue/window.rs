//! Reading a partition a stretch at a time, so that a batch is decoded once for the many leases it serves.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use parking_lot::Mutex;

use super::limits::READ_AHEAD_MAX_BYTES;
use super::{QueueError, letter};
use crate::broker::Core;
use crate::remote::Question;
use crate::schedule::is_expired;
use crate::{Message, Offset, Partition, ReadError, Take, Unavailable};

const STRETCH: Take = Take { max_messages: 8192, max_bytes: 1 << 20 };

/// The messages of one partition from `from` up to `next`.
#[derive(Default)]
pub(super) struct Window {
    from: i64,
    next: i64,
    messages: VecDeque<Message>,
    /// Its size when it was read. The messages share their memory, so that stays until the last goes.
    bytes: usize,
}

impl Window {
    pub(super) fn covers(&self, offset: i64) -> bool {
        (self.from..self.next).contains(&offset)
    }

    /// Moves on to an offset that the partition has reached, and returns the first from there on that may have
    /// a live message. If that is the same offset, it has one.
    pub(super) async fn seek(
        &mut self,
        core: &Core,
        partition: Partition,
        offset: i64,
    ) -> Result<i64, QueueError> {
        if !self.covers(offset) {
            *self = Self::read(core, partition, offset).await?;
        }
        let now = core.options.clock.now();
        let is_past = |message: &mut Message| message.offset.0 < offset || is_expired(message.expires, now);
        while self.messages.pop_front_if(is_past).is_some() {}
        self.from = offset;
        Ok(self.messages.front().map_or(self.next, |message| message.offset.0))
    }

    /// Takes the message that [`Window::seek`] found.
    pub(super) fn pop(&mut self) -> Option<Message> {
        self.messages.pop_front().inspect(|message| self.from = message.offset.0 + 1)
    }

    /// The message at an offset, unless it has expired or gone. A queue's own copy, `body`, stands in for it.
    pub(super) async fn get(
        &mut self,
        core: &Core,
        partition: Partition,
        offset: i64,
        body: Option<&Bytes>,
    ) -> Result<Option<Message>, QueueError> {
        if let Some(body) = body {
            return Ok(letter::unpack(body, offset));
        }
        Ok(if self.seek(core, partition, offset).await? == offset { self.pop() } else { None })
    }

    async fn read(core: &Core, partition: Partition, from: i64) -> Result<Self, QueueError> {
        let here = core.read(partition, Offset(from), STRETCH).await;
        let page =
            core.or_ask_leader(here, partition, Question::Read(partition, Offset(from), STRETCH)).await;
        let (messages, next) = match page {
            Ok(page) => (page.messages, page.next.0),
            Err(ReadError::OutOfRange(bounds)) => (Vec::new(), bounds.start.0),
            Err(error) => return Err(error.into()),
        };
        if next <= from {
            return Err(Unavailable.into());
        }
        let bytes = messages.iter().map(|message| size_of::<Message>() + message.bytes()).sum();
        Ok(Self { from, next, messages: messages.into(), bytes })
    }
}

/// A partition, a queue's number, and whether the window is for retries.
pub(super) type WindowId = (Partition, u64, bool);

/// The windows that are between two leases. Those unused for longest make room for others.
#[derive(Default)]
pub(super) struct ReadAhead(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    windows: BTreeMap<WindowId, (u64, Window)>,
    by_age: BTreeMap<u64, WindowId>,
    bytes: usize,
}

impl Kept {
    fn take(&mut self, id: WindowId) -> Option<Window> {
        let (age, window) = self.windows.remove(&id)?;
        self.by_age.remove(&age);
        self.bytes -= window.bytes;
        Some(window)
    }
}

impl ReadAhead {
    pub(super) fn take(&self, id: WindowId) -> Window {
        self.0.lock().take(id).unwrap_or_default()
    }

    pub(super) fn keep(&self, id: WindowId, window: Window) {
        if window.messages.is_empty() {
            return;
        }
        let mut kept = self.0.lock();
        kept.take(id);
        while kept.bytes + window.bytes > READ_AHEAD_MAX_BYTES
            && let Some(&oldest) = kept.by_age.values().next()
        {
            kept.take(oldest);
        }
        let age = kept.by_age.last_key_value().map_or(0, |(age, _)| age + 1);
        kept.bytes += window.bytes;
        kept.by_age.insert(age, id);
        kept.windows.insert(id, (age, window));
    }
}
