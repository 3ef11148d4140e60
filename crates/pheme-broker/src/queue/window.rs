//! Reading a partition a stretch at a time, so that a batch is decoded once for the many leases it serves.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::limits::READ_AHEAD_MAX_BYTES;
use super::{QueueError, letter};
use crate::access::filter_contains;
use crate::broker::Core;
use crate::remote::Question;
use crate::schedule::is_expired;
use crate::{Message, Offset, Page, Partition, ReadError, Take, Unavailable};

const STRETCH: Take = Take { max_messages: 8192, max_bytes: 1 << 20 };

/// Messages that are less than this fraction of their batches are copied out.
const SPARSE_DIVISOR: usize = 4;

/// The messages of one partition from `from` up to `next`.
#[derive(Default)]
pub(super) struct Window {
    from: i64,
    next: i64,
    messages: VecDeque<Message>,
    /// The memory that it keeps alive: all of the batches that its messages are part of, until the last goes.
    bytes: usize,
    /// With one, it has only the messages whose keys match.
    key_filter: Option<Arc<str>>,
}

impl Window {
    pub(super) fn selecting(self, key_filter: Option<Arc<str>>) -> Self {
        Self { key_filter, ..self }
    }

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
            self.read(core, partition, offset).await?;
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
    /// It is a copy, since scattered messages would each keep a whole stretch alive.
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
        let is_there = self.seek(core, partition, offset).await? == offset;
        Ok(is_there.then(|| self.pop()).flatten().map(|message| message.detached()))
    }

    async fn read(&mut self, core: &Core, partition: Partition, from: i64) -> Result<(), QueueError> {
        let read = match core.read_weighed(partition, Offset(from), STRETCH).await {
            Err(ReadError::Unavailable(error)) => {
                let question = Question::Read(partition, Offset(from), STRETCH);
                core.or_ask_leader(Err(error.into()), partition, question).await.map(|page: Page| {
                    let copied_bytes = page.messages.iter().map(Message::bytes).sum();
                    (page, copied_bytes)
                })
            }
            read => read,
        };
        let (mut messages, next, mut content_bytes) = match read {
            Ok((page, content_bytes)) => (page.messages, page.next.0, content_bytes),
            Err(ReadError::OutOfRange(bounds)) => (Vec::new(), bounds.start.0, 0),
            Err(error) => return Err(error.into()),
        };
        if next <= from {
            return Err(Unavailable.into());
        }
        if let Some(filter) = &self.key_filter {
            let is_selected = |key: &[u8]| str::from_utf8(key).is_ok_and(|key| filter_contains(filter, key));
            messages.retain(|message| message.key.as_deref().is_some_and(is_selected));
            messages.shrink_to_fit();
        }
        // A few messages must not keep large batches alive, here or in the leases that take them.
        let own_bytes: usize = messages.iter().map(Message::bytes).sum();
        if own_bytes < content_bytes / SPARSE_DIVISOR {
            messages.iter_mut().for_each(|message| *message = message.detached());
            content_bytes = own_bytes;
        }
        self.bytes = content_bytes + messages.capacity() * size_of::<Message>();
        (self.from, self.next, self.messages) = (from, next, messages.into());
        Ok(())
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
        if window.messages.is_empty() || window.bytes > READ_AHEAD_MAX_BYTES {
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
