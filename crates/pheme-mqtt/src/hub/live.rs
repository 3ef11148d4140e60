//! This node's subscribers, and the messages that wait for each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

use futures_util::task::AtomicWaker;
use pheme_broker::Offset;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::{Chunk, Match, Parcel, each_match};
use crate::limits::INBOX_MAX_BYTES;
use crate::mapping::{Mapping, Target};
use crate::packet::Fault;
use crate::state::{Holder, Source, Subscription};
use crate::trie::Trie;

pub(super) struct Live {
    /// See [`Holder::run`].
    pub(super) run: u64,
    pub(super) last_roll_call: Instant,
    pub(super) tickets_issued: u64,
    /// By seat.
    pub(super) inboxes: Vec<Option<Inbox>>,
    pub(super) free_seats: Vec<u32>,
    pub(super) subscriptions: Trie<u32, Subscription>,
    pub(super) feeds: BTreeMap<Source, Feed>,
}

#[derive(Default)]
pub(super) struct Feed {
    /// Every message before this has been handed out. Absent while nobody subscribes.
    pub(super) position: Option<Offset>,
    pub(super) bell: Arc<Notify>,
}

pub(super) struct Inbox {
    pub(super) ticket: u64,
    pub(super) session: Box<str>,
    pub(super) signal: Arc<Signal>,
    pub(super) parcels: Vec<Parcel>,
    pub(super) bytes: usize,
    /// The sources that the connection reads by itself, which their feeds leave it alone in.
    pub(super) behind: BTreeMap<Source, Behind>,
    pub(super) dismissal: Option<Fault>,
    /// Dropped when the connection has let go of its session.
    pub(super) watchers: Vec<oneshot::Sender<()>>,
}

/// Where a connection is in a source that it reads by itself.
#[derive(Clone, Copy)]
pub(crate) struct Behind {
    pub(crate) from: Offset,
    /// If so, the backlog comes first, and then the source from this offset at the earliest.
    pub(crate) backlog_then: Option<Offset>,
}

/// Lets a connection see that it has news without taking the lock.
#[derive(Default)]
pub(super) struct Signal {
    pub(super) has_mail: AtomicBool,
    pub(super) is_dismissed: AtomicBool,
    /// Set when this is used as a waker.
    pub(super) was_woken: AtomicBool,
    pub(super) waker: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, Ordering::Release);
        self.waker.wake();
    }
}

impl Inbox {
    fn raise(&self, flag: &AtomicBool) {
        if !flag.swap(true, Ordering::AcqRel) {
            self.signal.waker.wake();
        }
    }

    pub(super) fn dismiss(&mut self, cause: Fault) {
        self.dismissal.get_or_insert(cause);
        self.raise(&self.signal.is_dismissed);
    }

    pub(super) fn fall_behind(&mut self, source: Source, behind: Behind) {
        self.behind.entry(source).or_insert(behind);
        self.raise(&self.signal.has_mail);
    }

    #[inline]
    fn offer(&mut self, source: Source, chunk: &Arc<Chunk>, chunk_bytes: usize, claim: Match) {
        match self.parcels.last_mut() {
            Some(last) if Arc::ptr_eq(&last.chunk, chunk) => last.matches.push(claim),
            _ if self.bytes > INBOX_MAX_BYTES || self.behind.contains_key(&source) => {
                self.fall_behind(
                    source,
                    Behind { from: chunk.messages[usize::from(claim.index)].offset, backlog_then: None },
                );
            }
            _ => {
                self.bytes += chunk_bytes;
                self.parcels.push(Parcel::new(chunk.clone(), vec![claim]));
                self.raise(&self.signal.has_mail);
            }
        }
    }
}

impl Live {
    pub(super) fn new() -> Self {
        Self {
            run: uuid::Uuid::new_v4().as_u64_pair().1,
            last_roll_call: Instant::now(),
            tickets_issued: 0,
            inboxes: Vec::new(),
            free_seats: Vec::new(),
            subscriptions: Trie::default(),
            feeds: BTreeMap::new(),
        }
    }

    pub(super) fn seats_taken(&self) -> usize {
        self.inboxes.len() - self.free_seats.len()
    }

    pub(super) fn inbox(&mut self, holder: Holder) -> Option<&mut Inbox> {
        self.inboxes.get_mut(holder.seat as usize)?.as_mut().filter(|inbox| inbox.ticket == holder.ticket)
    }

    /// Subscribers get all of a partition that is mapped while they are there.
    pub(super) fn remap(&mut self, mapping: &Mapping) {
        self.feeds.retain(|source, _| mapping.partitions.contains_key(source));
        for (&source, mapped) in &mapping.partitions {
            let position = (!self.subscriptions.is_empty()).then_some(mapped.start);
            self.feeds.entry(source).or_insert_with(|| Feed { position, ..Feed::default() });
        }
    }

    /// Starts a feed at `end` unless it is running, and gives the offset from which a new subscription gets messages.
    pub(super) fn start_feed(&mut self, source: Source, end: Offset) -> Offset {
        let feed = self.feeds.entry(source).or_default();
        end.max(*feed.position.get_or_insert(end))
    }

    pub(super) fn subscribe(&mut self, seat: u32, filter: &str, subscription: Subscription) {
        if self.subscriptions.is_empty() {
            self.feeds.values().for_each(|feed| feed.bell.notify_one());
        }
        self.subscriptions.insert(filter, seat, subscription);
    }

    pub(super) fn unsubscribe(&mut self, seat: u32, filter: &str) {
        self.subscriptions.remove(filter, &seat);
        if self.subscriptions.is_empty() {
            self.feeds.values_mut().for_each(|feed| feed.position = None);
        }
    }

    /// Hands out what a feed read at `from`, unless it was stopped meanwhile. Returns the number of matches.
    pub(super) fn hand_out(
        &mut self,
        source: Source,
        from: Offset,
        target: &Target,
        chunk: &Arc<Chunk>,
    ) -> usize {
        let Some(feed) = self.feeds.get_mut(&source).filter(|feed| feed.position == Some(from)) else {
            return 0;
        };
        feed.position = Some(chunk.next);
        let (mut count, chunk_bytes) = (0, chunk.bytes());
        each_match(
            &self.subscriptions,
            &chunk.messages,
            |key| target.admits(key),
            |index, facts, &seat, subscription| {
                count += 1;
                if let Some(inbox) = &mut self.inboxes[seat as usize]
                    && subscription.takes(source, chunk.messages[index].offset, facts, &inbox.session)
                {
                    inbox.offer(source, chunk, chunk_bytes, Match::new(index, subscription, facts));
                }
            },
        );
        count
    }

    /// Retention has passed a feed. What its subscribers are owed of the gap is in their backlogs.
    pub(super) fn skip(&mut self, source: Source, from: Offset, to: Offset) {
        let Some(feed) = self.feeds.get_mut(&source).filter(|feed| feed.position == Some(from)) else {
            return;
        };
        feed.position = Some(to);
        self.inboxes
            .iter_mut()
            .flatten()
            .for_each(|inbox| inbox.fall_behind(source, Behind { from, backlog_then: Some(to) }));
    }
}
