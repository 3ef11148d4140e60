//! The replicated state. All of it is on the shard of the `mqtt` topic; other shards only note which letters they have had.
//!
//! A client's subscriptions say what it is owed, and its progress how far it has come in each source.
//! Messages before a source's cursor are in its backlog, and later ones are still in the source.

mod backlog;
mod command;
mod groups;
mod records;
mod sessions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pheme_broker::layer::{Layer, Turn};
use pheme_broker::{Offset, Timestamp};
use pheme_delay::{DueIndex, Millis, is_expired};
use tokio::sync::watch;

use self::backlog::{Backlog, SavedBacklog};
pub(crate) use self::command::*;
use self::groups::{Groups, SavedGroups};
pub(crate) use self::records::*;
pub(crate) use self::sessions::Session;
use crate::limits::{
    BACKLOG_MAX_BYTES, BACKLOG_MAX_MESSAGES, BACKLOGS_MAX_MESSAGES, MAX_RETAINED, RETAINED_SWEEP_INTERVAL,
};
use crate::record::Letter;
use crate::trie::Trie;

#[derive(Default)]
pub(crate) struct State {
    /// By a number that is never given twice.
    pub(crate) sessions: BTreeMap<u64, Arc<Session>>,
    last_number: u64,
    pub(crate) cursors: BTreeMap<Source, Cursor>,
    /// Shared with a checkpoint in progress, and copied only if changed meanwhile.
    pub(crate) retained: Arc<BTreeMap<Arc<str>, Retained>>,
    /// When to look for retained messages that have expired.
    retained_sweep_at: Option<i64>,
    /// Wills and QoS 2 messages on their way to their topics, by number.
    pub(crate) outbox: BTreeMap<u64, Arc<Letter>>,
    last_letter: u64,
    /// The last letter that this shard has had.
    last_delivered: u64,
    pub(crate) groups: Groups,

    // What follows is worked out from the sessions.
    numbers: BTreeMap<Box<str>, u64>,
    /// The subscriptions of QoS 1 and 2.
    pub(crate) owed: Trie<u64, Subscription>,
    /// How many sessions each node and run holds.
    pub(crate) holders: BTreeMap<(i32, u64), usize>,
    timers: DueIndex<u64>,
    subscription_count: usize,
    backlog_count: usize,

    /// Tells this node's keeper that it may have something to do.
    pub(crate) changes: watch::Sender<()>,
}

#[derive(prost::Message)]
pub(crate) struct Snapshot {
    #[prost(message, repeated, tag = 1)]
    sessions: Vec<SavedSession>,
    #[prost(uint64, tag = 2)]
    last_number: u64,
    #[prost(message, repeated, tag = 3)]
    cursors: Vec<Cursor>,
    #[prost(btree_map = "string, message", tag = 4)]
    retained: BTreeMap<String, Retained>,
    #[prost(int64, optional, tag = 5)]
    retained_sweep_at: Option<i64>,
    #[prost(btree_map = "uint64, message", tag = 6)]
    outbox: BTreeMap<u64, Letter>,
    #[prost(uint64, tag = 7)]
    last_letter: u64,
    #[prost(uint64, tag = 8)]
    last_delivered: u64,
    #[prost(message, required, tag = 9)]
    groups: SavedGroups,
}

#[derive(prost::Message)]
struct SavedSession {
    #[prost(uint64, tag = 1)]
    number: u64,
    #[prost(message, required, tag = 2)]
    record: SessionRecord,
    #[prost(message, repeated, tag = 3)]
    backlog: Vec<SavedBacklog>,
}

impl Retained {
    pub(crate) fn is_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| is_expired(Millis(expires), Millis(now.0)))
    }
}

impl State {
    /// When a tick next has something to do.
    pub(crate) fn next_alarm(&self) -> Option<Millis> {
        self.timers.next_due().into_iter().chain(self.retained_sweep_at.map(Millis)).min()
    }

    fn copy_out(&mut self, turn: &mut Turn<'_>, copy: CopyOut) -> Reply {
        let CopyOut { cursor, records, backlog_max_messages } = copy;
        let max_messages = BACKLOG_MAX_MESSAGES.min(backlog_max_messages.unwrap_or(u32::MAX) as usize);
        let (source, first) = (cursor.source, turn.store());
        // A command whose outcome was not known is made again, and what it did is then passed over.
        let known = self.cursors.entry(source).or_insert(Cursor { source, copied: 0, scanned: 0 });
        let before = *known;
        (known.copied, known.scanned) =
            (before.copied.max(cursor.copied), before.scanned.max(cursor.scanned));
        let mut overflowing = BTreeSet::new();
        for (record, stored) in records.into_iter().zip(first.0..) {
            let Copied { offset, bytes, sessions, retained_as, is_empty, expires, timestamp, is_rerouted } =
                record;
            for number in sessions.into_iter().filter(|_| offset >= before.copied) {
                let add = |Session { record, backlog }: &mut Session| {
                    if record.progress.needs(source, Offset(offset)) {
                        backlog.add(source, (Offset(offset), Offset(stored), bytes));
                    }
                    backlog.count > max_messages || backlog.bytes > BACKLOG_MAX_BYTES
                };
                overflowing.extend(self.change(number, add).filter(|&is_over| is_over).map(|_| number));
            }
            let is_later = |kept: &Retained| kept.origin.source != source && kept.timestamp >= timestamp;
            if let Some(name) = retained_as.filter(|_| offset >= before.scanned)
                && !(is_rerouted && self.retained.get(name.as_str()).is_some_and(is_later))
            {
                let retained =
                    Retained { stored, bytes, expires, origin: Mark { source, offset }, timestamp };
                self.retain(turn.now(), name, Some(retained).filter(|_| !is_empty));
            }
        }
        let mut dropped = Vec::new();
        while let Some(number) = overflowing.pop_first().or_else(|| self.most_owed_if_too_many()) {
            dropped.extend(
                self.sessions
                    .get(&number)
                    .map(|session| (session.record.name.clone(), session.record.holder)),
            );
            self.end(number);
        }
        Reply::Dropped(dropped)
    }

    fn most_owed_if_too_many(&self) -> Option<u64> {
        let sessions = (self.backlog_count > BACKLOGS_MAX_MESSAGES).then_some(&self.sessions)?;
        sessions.iter().max_by_key(|(_, session)| session.backlog.count).map(|(&number, _)| number)
    }

    fn retain(&mut self, now: Timestamp, name: String, retained: Option<Retained>) {
        let all = Arc::make_mut(&mut self.retained);
        let Some(retained) = retained else {
            all.remove(name.as_str());
            return;
        };
        // MQTT clients are refused at the limit. The room beyond it is for those that were under way, and for other protocols.
        if all.len() < 2 * MAX_RETAINED || all.contains_key(name.as_str()) {
            all.insert(name.into(), retained);
        }
        self.plan_retained_sweep(now, retained.expires);
    }

    fn plan_retained_sweep(&mut self, now: Timestamp, expires: Option<i64>) {
        let at = expires
            .map(|expires| expires.saturating_add(1).max(now.0 + RETAINED_SWEEP_INTERVAL.as_millis() as i64));
        if at.is_some_and(|at| self.retained_sweep_at.is_none_or(|planned| at < planned)) {
            self.retained_sweep_at = at;
            self.changes.send_replace(());
        }
    }

    fn sweep_retained(&mut self, now: Timestamp) {
        if self.retained_sweep_at.take_if(|at| *at <= now.0).is_some() {
            Arc::make_mut(&mut self.retained).retain(|_, retained| !retained.is_expired(now));
            self.plan_retained_sweep(
                now,
                self.retained.values().filter_map(|retained| retained.expires).min(),
            );
        }
    }
}

impl Layer for State {
    const NUMBER: u16 = 1;
    type Command = Command;
    type Reply = Reply;
    type Snapshot = Snapshot;

    fn apply(&mut self, turn: &mut Turn<'_>, command: Command) -> Reply {
        match command.action.expect("the store's format version covers its commands") {
            Action::Client(command) => return self.change_client(turn, *command),
            Action::Copy(copy) => return self.copy_out(turn, copy),
            Action::Forget(source) => _ = self.cursors.remove(&source),
            Action::Tick(()) => {
                self.tick(turn.now());
                self.sweep_retained(turn.now());
            }
            Action::NodeGone(holder) => self.node_gone(turn.now(), holder),
            Action::Deliver(Deliver { after, .. }) if after > self.last_delivered => return Reply::Stale,
            Action::Deliver(Deliver { number, .. }) if number <= self.last_delivered => {}
            Action::Deliver(Deliver { number, .. }) => {
                if turn.append() {
                    self.last_delivered = number;
                }
            }
            Action::Acknowledged(number) => {
                self.groups.finished = self.groups.finished.split_off(&(number + 1))
            }
            Action::Delivered(number) => {
                self.outbox = self.outbox.split_off(&(number + 1));
                self.changes.send_replace(());
            }
        }
        Reply::Done
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> Snapshot> {
        let Self { last_number, retained_sweep_at, last_letter, last_delivered, .. } = *self;
        let (sessions, retained, outbox) =
            (self.sessions.clone(), self.retained.clone(), self.outbox.clone());
        let (cursors, groups) = (self.cursors.values().copied().collect(), self.groups.clone());
        let save = |(number, session): (u64, Arc<Session>)| SavedSession {
            number,
            record: session.record.clone(),
            backlog: session.backlog.save(),
        };
        Box::new(move || Snapshot {
            sessions: sessions.into_iter().map(save).collect(),
            last_number,
            cursors,
            retained: retained.iter().map(|(name, &retained)| (name.to_string(), retained)).collect(),
            retained_sweep_at,
            outbox: outbox
                .into_iter()
                .map(|(number, letter)| (number, Arc::unwrap_or_clone(letter)))
                .collect(),
            last_letter,
            last_delivered,
            groups: groups.save(),
        })
    }

    fn restore(&mut self, snapshot: Snapshot) {
        let Snapshot {
            sessions,
            last_number,
            cursors,
            retained,
            retained_sweep_at,
            outbox,
            last_letter,
            last_delivered,
            groups,
        } = snapshot;
        *self = Self {
            last_number,
            cursors: cursors.into_iter().map(|cursor| (cursor.source, cursor)).collect(),
            retained: Arc::new(
                retained.into_iter().map(|(name, retained)| (name.into(), retained)).collect(),
            ),
            retained_sweep_at,
            outbox: outbox.into_iter().map(|(number, letter)| (number, Arc::new(letter))).collect(),
            last_letter,
            last_delivered,
            groups: Groups::restore(groups),
            changes: self.changes.clone(),
            ..Self::default()
        };
        for SavedSession { number, record, backlog } in sessions {
            self.insert(number, Session { record, backlog: Backlog::restore(backlog) });
        }
    }

    fn reference_count(&self) -> usize {
        self.backlog_count + self.retained.len()
    }

    fn references(&self) -> Box<dyn FnOnce() -> Vec<Offset> + Send> {
        let (sessions, retained) = (self.sessions.clone(), self.retained.clone());
        Box::new(move || {
            let flights = sessions.values().flat_map(|session| &session.record.progress.flights);
            let flying = flights.filter(|flight| flight.source.is_none()).map(|flight| Offset(flight.offset));
            let owed = sessions.values().flat_map(|session| session.backlog.stored());
            retained.values().map(|retained| Offset(retained.stored)).chain(flying).chain(owed).collect()
        })
    }
}
