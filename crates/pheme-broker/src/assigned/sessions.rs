//! What only a coordinator knows of members: when each was last heard from, and who awaits news.
//!
//! A heartbeat writes nothing. So a new coordinator knows of none, and gives every member a whole session.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pheme_cluster::{Group, Term};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::info;

use super::error::Spans;
use super::limits::{LISTED_MAX, STALL, SWEEP_INTERVAL};
use super::records::{Change, Silent};
use super::roster::{Member, Roster};
use super::{AssignedCommand, AssignedStore};
use crate::broker::Core;
use crate::shard::{Action, Shard};

#[derive(Default)]
pub(super) struct Sessions {
    /// The term in which this node coordinates. Without one, all else is empty.
    term: Option<Term>,
    by_nonce: HashMap<u64, Session>,
    /// Nobody times out before this, if it is known.
    quiet_until: Option<Instant>,
    /// They are logged later, so that the shard does not wait for the log.
    events: Vec<Event>,
}

pub(super) struct Session {
    deadline: Instant,
    /// Dropped with the session, which also wakes whoever watches.
    pub(super) news: watch::Sender<()>,
}

#[derive(Clone, Copy)]
pub(super) enum Departure {
    Left,
    TimedOut,
}

enum Happening {
    Joined,
    Assigned,
    Departed(Departure),
}

struct Event(Arc<str>, Arc<Member>, Happening);

impl Sessions {
    /// Starts afresh unless `term` is the one in which the sessions began.
    pub(super) fn follow(&mut self, term: Option<Term>) {
        if self.term != term {
            *self = Self { term, events: mem::take(&mut self.events), ..Self::default() };
        }
    }

    pub(super) fn renew(&mut self, member: &Member) -> &Session {
        let session = self.of(member);
        session.deadline = Instant::now() + timeout_of(member);
        session
    }

    fn of(&mut self, member: &Member) -> &mut Session {
        let begin =
            || Session { deadline: Instant::now() + timeout_of(member), news: watch::Sender::new(()) };
        self.by_nonce.entry(member.badge.nonce).or_insert_with(begin)
    }

    pub(super) fn note_change(&mut self, group: &Arc<str>, old: &Roster, new: &Roster, departure: Departure) {
        if self.term.is_none() {
            return;
        }
        let mut note =
            |member: &Arc<Member>, what| self.events.push(Event(group.clone(), member.clone(), what));
        for member in old.members().filter(|member| new.identify(&member.badge).is_err()) {
            self.by_nonce.remove(&member.badge.nonce);
            note(member, Happening::Departed(departure));
        }
        for member in new.members() {
            let known = old.identify(&member.badge).ok();
            if known.is_none() {
                self.quiet_until = None;
                note(member, Happening::Joined);
            }
            if known.map_or(!member.subscriptions.is_empty(), |known| known.version != member.version) {
                self.by_nonce.get(&member.badge.nonce).inspect(|session| session.news.send_replace(()));
                note(member, Happening::Assigned);
            }
        }
    }
}

pub(super) fn timeout_of(member: &Member) -> Duration {
    Duration::from_millis(member.session_timeout_ms.into())
}

impl AssignedStore {
    /// The commands that remove the members whose time is up.
    fn time_outs(&mut self) -> Vec<AssignedCommand> {
        let (sessions, now) = (&mut self.sessions, Instant::now());
        let mut commands = Vec::new();
        if sessions.term.is_none() || sessions.quiet_until.is_some_and(|until| now < until) {
            return commands;
        }
        sessions.quiet_until = None;
        for (group, roster) in &self.groups {
            let mut badges = Vec::new();
            for member in roster.members() {
                let mut deadline = sessions.of(member).deadline;
                if deadline <= now {
                    badges.push(member.badge.clone());
                    // It is named again only if this command is lost.
                    deadline = sessions.renew(member).deadline;
                }
                sessions.quiet_until =
                    Some(sessions.quiet_until.map_or(deadline, |until| until.min(deadline)));
            }
            if !badges.is_empty() {
                commands.push(AssignedCommand::new(group, Change::TimeOut(Silent { badges })));
            }
        }
        commands
    }
}

pub(crate) fn start(core: &Core, tasks: &mut JoinSet<()>) {
    let shards = core.shards.clone();
    tasks.spawn(async move {
        loop {
            let slept_at = Instant::now();
            sleep(SWEEP_INTERVAL).await;
            let has_stalled = slept_at.elapsed() > STALL;
            shards.all().iter().for_each(|shard| sweep(shard, has_stalled));
        }
    });
}

fn sweep(shard: &Group<Shard>, has_stalled: bool) {
    let mut machine = shard.machine();
    let term = shard.serving_term();
    if has_stalled {
        machine.assigned.sessions.follow(None);
    }
    machine.assigned.sessions.follow(term);
    let commands = machine.assigned.time_outs();
    drop(machine);
    for command in commands {
        drop(shard.propose_with(&Action::ChangeAssigned(command).into(), Bytes::new(), None, term));
    }
    log_events(shard);
}

pub(super) fn log_events(shard: &Group<Shard>) {
    let events = mem::take(&mut shard.machine().assigned.sessions.events);
    for Event(group, member, happening) in events {
        let (name, account) = (&member.badge.name, &member.badge.account);
        match happening {
            Happening::Joined => info!(?group, member = ?name, ?account, "a member joined its group"),
            Happening::Departed(Departure::Left) => info!(?group, member = ?name, "a member left its group"),
            Happening::Departed(Departure::TimedOut) => info!(?group, member = ?name, "a member timed out"),
            Happening::Assigned => {
                let shares = member.subscriptions.iter().take(LISTED_MAX);
                let shares = shares.map(|held| format!("{}: {}", held.topic.name, Spans(&held.partitions)));
                let (topics, partitions) = (member.subscriptions.len(), Vec::from_iter(shares));
                info!(?group, member = ?name, topics, ?partitions, "a member has a new assignment");
            }
        }
    }
}
