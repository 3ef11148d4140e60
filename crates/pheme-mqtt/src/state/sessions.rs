//! Clients' sessions: who holds each, what it subscribes to, and when it and its will fall due.

use std::sync::Arc;

use pheme_broker::Timestamp;
use pheme_broker::layer::Turn;
use pheme_delay::{Millis, is_due};

use super::backlog::Backlog;
use super::command::{Arrive, Arrived, Change, ClientCommand, Leave, Receive, Reply, Resubscribe};
use super::{Holder, Progress, SessionRecord, State, Subscription};
use crate::limits::{MAX_GROUPS, MAX_SESSIONS, MAX_SUBSCRIPTIONS};
use crate::record::Letter;
use crate::shared::is_shared;

/// One tick ends no more sessions than this, so that other traffic goes on.
const TICK_MAX_SESSIONS: usize = 4096;

#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) record: SessionRecord,
    pub(crate) backlog: Backlog,
}

impl Session {
    fn alarm(&self) -> Option<Millis> {
        self.record.will_at.into_iter().chain(self.record.ends_at).min().map(Millis)
    }
}

impl State {
    pub(crate) fn session(&self, name: &str) -> Option<&Session> {
        self.numbers.get(name).map(|number| &*self.sessions[number])
    }

    pub(super) fn change_client(&mut self, turn: &mut Turn<'_>, command: ClientCommand) -> Reply {
        let ClientCommand { session: name, holder, change } = command;
        let is_held = |number: &u64| self.sessions[number].record.holder == Some(holder);
        match (change, self.numbers.get(name.as_str()).copied().filter(is_held)) {
            (Some(Change::Arrive(arrive)), _) => return self.arrive(turn.now(), name, holder, arrive),
            (None, _) | (_, None) => return Reply::Stale,
            (Some(Change::Leave(leave)), Some(number)) => self.leave(turn.now(), number, leave),
            (Some(Change::Subscribe(change)), Some(number)) => return self.resubscribe(number, change),
            (Some(Change::Save(progress)), Some(number)) => self.save(number, progress),
            (Some(Change::Receive(receive)), Some(number)) => return self.receive(turn, number, receive),
        }
        Reply::Done
    }

    /// Changes a session, if it exists, and keeps the indexes over all sessions in step.
    pub(super) fn change<T>(&mut self, number: u64, change: impl FnOnce(&mut Session) -> T) -> Option<T> {
        let session = Arc::make_mut(self.sessions.get_mut(&number)?);
        let outline = |session: &Session| (session.record.holder, session.alarm(), session.backlog.count);
        let before = outline(session);
        let outcome = change(session);
        let after = outline(session);
        self.reindex(number, before, after);
        Some(outcome)
    }

    fn reindex(&mut self, number: u64, before: Outline, after: Outline) {
        self.backlog_count = self.backlog_count + after.2 - before.2;
        let mut is_news = false;
        if before.0 != after.0 {
            if let Some(run) = before.0.map(|holder| (holder.node, holder.run))
                && self.holders.get_mut(&run).is_some_and(|count| {
                    *count -= 1;
                    *count == 0
                })
            {
                self.holders.remove(&run);
            }
            is_news |= after.0.is_some() && self.holders.is_empty();
            after.0.inspect(|holder| *self.holders.entry((holder.node, holder.run)).or_default() += 1);
        }
        if before.1 != after.1 {
            before.1.map(|alarm| self.timers.remove(alarm, number));
            after.1.map(|alarm| self.timers.insert(alarm, number));
            is_news |= after.1.is_some() && after.1 == self.timers.next_due();
        }
        if is_news {
            self.changes.send_replace(());
        }
    }

    pub(super) fn insert(&mut self, number: u64, mut session: Session) {
        let subscriptions = std::mem::take(&mut session.record.subscriptions);
        self.reindex(
            number,
            Outline::default(),
            (session.record.holder, session.alarm(), session.backlog.count),
        );
        self.numbers.insert(session.record.name.as_str().into(), number);
        self.sessions.insert(number, Arc::new(session));
        subscriptions
            .into_iter()
            .for_each(|(filter, subscription)| self.set_subscription(number, filter, Some(subscription)));
    }

    fn arrive(&mut self, now: Timestamp, name: String, holder: Holder, arrive: Arrive) -> Reply {
        let Arrive { is_clean, expiry_seconds, will, takes_over, account_created } = arrive;
        let mut displaced = None;
        if let Some(&number) = self.numbers.get(name.as_str()) {
            displaced = self.sessions[&number].record.holder;
            let is_anothers = self.sessions[&number].record.account_created != account_created;
            match displaced {
                Some(held) if !takes_over => return Reply::Held(held),
                Some(_) => self.leave(now, number, Leave { keeps_will: true, ..Leave::default() }),
                None => self.ring(now, number),
            }
            if is_clean || is_anothers {
                self.end(number);
            }
        }
        let resumed = self.numbers.get(name.as_str()).copied();
        if resumed.is_none() && self.sessions.len() >= MAX_SESSIONS {
            return Reply::Full;
        }
        let number = resumed.unwrap_or_else(|| {
            self.last_number += 1;
            let record = SessionRecord { name, account_created, ..SessionRecord::default() };
            self.insert(self.last_number, Session { record, backlog: Backlog::default() });
            self.last_number
        });
        let arrived = self.change(number, |Session { record, backlog }| {
            (record.holder, record.expiry_seconds, record.will) = (Some(holder), expiry_seconds, will);
            (record.ends_at, record.will_at) = (None, None);
            Arrived {
                is_resumed: resumed.is_some(),
                displaced,
                subscriptions: record.subscriptions.clone(),
                progress: record.progress.clone(),
                received: record.received.clone(),
                backlogs: backlog.sources(),
            }
        });
        Reply::Arrived(Box::new(arrived.unwrap_or_default()))
    }

    fn save(&mut self, number: u64, progress: Progress) {
        self.finish_leases(number, &progress.flights);
        self.change(number, |Session { record, backlog }| {
            backlog.settle(&progress);
            record.progress = progress;
        });
    }

    fn leave(&mut self, now: Timestamp, number: u64, leave: Leave) {
        let after = |seconds: u32| now.0 + i64::from(seconds) * 1000;
        leave.progress.into_iter().for_each(|progress| self.save(number, progress));
        self.change(number, |Session { record, .. }| {
            record.holder = None;
            record.expiry_seconds = leave.expiry_seconds.unwrap_or(record.expiry_seconds);
            record.ends_at = (record.expiry_seconds != u32::MAX).then(|| after(record.expiry_seconds));
            record.will.take_if(|_| !leave.keeps_will);
            record.will_at = record.will.as_ref().map(|will| after(will.delay_seconds));
        });
        self.ring(now, number);
    }

    /// Fires a session's will and ends it, as far as those are due.
    fn ring(&mut self, now: Timestamp, number: u64) {
        let has_come = |time: &mut i64| is_due(Millis(*time), Millis(now.0));
        let due = self.change(number, |Session { record, .. }| {
            (
                record.will_at.take_if(has_come).and_then(|_| record.will.take()),
                record.ends_at.take_if(has_come),
            )
        });
        let (will, ends_at) = due.unwrap_or_default();
        will.map(|will| self.post(will.letter));
        ends_at.inspect(|_| self.end(number));
    }

    pub(super) fn end(&mut self, number: u64) {
        self.finish_leases(number, &[]);
        let Some(session) = self.sessions.remove(&number) else { return };
        self.reindex(
            number,
            (session.record.holder, session.alarm(), session.backlog.count),
            Outline::default(),
        );
        self.numbers.remove(session.record.name.as_str());
        self.subscription_count -= session.record.subscriptions.len();
        for filter in session.record.subscriptions.keys() {
            match is_shared(filter) {
                true => self.leave_group(&session.record.name, filter),
                false => self.owed.remove(filter, &number),
            }
        }
        session.record.will.as_ref().map(|will| self.post(will.letter.clone()));
    }

    pub(super) fn tick(&mut self, now: Timestamp) {
        let due =
            self.timers.iter().take_while(|&(due, _)| is_due(due, Millis(now.0))).take(TICK_MAX_SESSIONS);
        due.collect::<Vec<_>>().into_iter().for_each(|(_, number)| self.ring(now, number));
    }

    pub(super) fn node_gone(&mut self, now: Timestamp, gone: Holder) {
        let was_there = |session: &Session| {
            session.record.holder.is_some_and(|held| (held.node, held.run) == (gone.node, gone.run))
        };
        let numbers: Vec<_> = self
            .sessions
            .iter()
            .filter(|(_, session)| was_there(session))
            .map(|(&number, _)| number)
            .collect();
        numbers
            .into_iter()
            .for_each(|number| self.leave(now, number, Leave { keeps_will: true, ..Leave::default() }));
    }

    fn resubscribe(&mut self, number: u64, Resubscribe { added, removed }: Resubscribe) -> Reply {
        let SessionRecord { name, subscriptions: known, .. } = &self.sessions[&number].record;
        let new_groups =
            added.keys().filter(|filter| is_shared(filter) && self.groups.of(name, filter).is_none());
        if self.subscription_count + added.keys().filter(|&filter| !known.contains_key(filter)).count()
            > MAX_SUBSCRIPTIONS
            || self.groups.iter().len() + new_groups.count() > MAX_GROUPS
        {
            return Reply::Full;
        }
        removed.into_iter().for_each(|filter| self.set_subscription(number, filter, None));
        added
            .into_iter()
            .for_each(|(filter, subscription)| self.set_subscription(number, filter, Some(subscription)));
        Reply::Done
    }

    fn set_subscription(&mut self, number: u64, filter: String, mut subscription: Option<Subscription>) {
        if is_shared(&filter) {
            let record = &self.sessions[&number].record;
            let (name, was_member) = (record.name.clone(), record.subscriptions.contains_key(&filter));
            match subscription.as_mut().map(|subscription| std::mem::take(&mut subscription.starts)) {
                Some(starts) if !was_member => self.join_group(&name, &filter, starts),
                None if was_member => self.leave_group(&name, &filter),
                _ => {}
            }
        } else if let Some(subscription) = subscription.as_ref().filter(|subscription| subscription.qos > 0) {
            self.owed.insert(&filter, number, subscription.clone());
        } else {
            self.owed.remove(&filter, &number);
        }
        self.subscription_count += usize::from(subscription.is_some());
        let replaced = self.change(number, |Session { record, .. }| match subscription {
            Some(subscription) => record.subscriptions.insert(filter, subscription),
            None => record.subscriptions.remove(&filter),
        });
        self.subscription_count -= usize::from(replaced.flatten().is_some());
    }

    fn receive(
        &mut self,
        turn: &mut Turn<'_>,
        number: u64,
        Receive { received, mut released, letter }: Receive,
    ) -> Reply {
        let is_stored = turn.append();
        released.sort_unstable();
        self.change(number, |Session { record, .. }| {
            record.received.retain(|id| released.binary_search(id).is_err());
            record.received.extend(received.into_iter().filter(|_| is_stored));
        });
        letter.map_or(Reply::Done, |letter| Reply::Posted(self.post(letter)))
    }

    /// Has the keeper carry a message to its topic, and gives the letter's number.
    fn post(&mut self, letter: Letter) -> u64 {
        self.last_letter += 1;
        self.outbox.insert(self.last_letter, Arc::new(letter));
        self.changes.send_replace(());
        self.last_letter
    }
}

/// A session's holder, its alarm and the length of its backlog.
type Outline = (Option<Holder>, Option<Millis>, usize);
