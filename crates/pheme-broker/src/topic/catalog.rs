//! The metadata group's state machine: which topics and accounts exist, and the next producer id.
//!
//! Shards must hear of a topic before it is used, and of its deletion. Each such change is recorded
//! here with a sequence number and stays in the outbox until every shard has taken it. Shards take
//! only the next number, so delivery can be repeated after any failure.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use pheme_cluster::{Machine, Step};
use tokio::sync::watch;

use super::{CreateTopicError, SavedTopic, Topic, TopicId};
use crate::access::{AccountCommand, AccountReply, AccountSnapshot, AccountStore};
use crate::limits::{MAX_PARTITIONS, MAX_TOPICS};
use crate::once::{Replies, SavedReplies};
use crate::route::{self, Route, RouteCommand, RouteError};
use crate::{Once, OnceError, ProducerId};

#[derive(prost::Message)]
pub(crate) struct CatalogCommand {
    #[prost(oneof = "Action", tags = "1, 2, 3, 4, 5, 6, 7, 8")]
    pub(super) action: Option<Action>,
    #[prost(message, optional, tag = 15)]
    pub(super) once: Option<Once>,
}

#[derive(prost::Oneof)]
pub(crate) enum Action {
    #[prost(message, tag = 1)]
    Create(SavedTopic),
    #[prost(bytes = "bytes", tag = 2)]
    Delete(Bytes),
    /// Every shard has taken the changes up to this sequence number.
    #[prost(uint64, tag = 3)]
    Delivered(u64),
    #[prost(message, tag = 4)]
    NewProducerId(()),
    #[prost(message, tag = 5)]
    ChangeAccount(AccountCommand),
    #[prost(string, tag = 6)]
    DeleteNamed(String),
    /// Is answered with these bytes, which the command's [`Once`] then keeps.
    #[prost(bytes = "bytes", tag = 7)]
    Echo(Bytes),
    #[prost(message, tag = 8)]
    ChangeRoutes(RouteCommand),
}

/// Replies to commands with a [`Once`] are stored by position, so variants and fields are only added at the end.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) enum CatalogReply {
    Created(Result<TopicId, NoRoom>),
    Deleted {
        existed: bool,
    },
    Done,
    ProducerId(ProducerId),
    /// The command has a [`Once`] that cannot be honoured, and was not applied.
    Repeated(OnceError),
    AccountChanged(AccountReply),
    Echoed(Bytes),
    RoutesChanged(Result<(), RouteError>),
}

#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) enum NoRoom {
    NameTaken,
    Full,
}

impl From<NoRoom> for CreateTopicError {
    fn from(reason: NoRoom) -> Self {
        match reason {
            NoRoom::NameTaken => Self::AlreadyExists,
            NoRoom::Full => Self::TooManyPartitions { topics: MAX_TOPICS, partitions: MAX_PARTITIONS },
        }
    }
}

#[derive(Clone, prost::Message)]
pub(crate) struct TopicChange {
    #[prost(uint64, tag = 1)]
    pub(crate) sequence: u64,
    #[prost(message, required, tag = 2)]
    pub(crate) topic: SavedTopic,
    #[prost(bool, tag = 3)]
    pub(crate) is_deletion: bool,
}

#[derive(Clone, prost::Message)]
struct Counters {
    #[prost(uint64, tag = 1)]
    last_change: u64,
    #[prost(uint64, tag = 2)]
    last_delivered: u64,
    #[prost(int64, tag = 3)]
    next_producer_id: i64,
}

#[derive(prost::Message)]
pub(crate) struct CatalogSnapshot {
    #[prost(message, required, tag = 1)]
    counters: Counters,
    #[prost(message, repeated, tag = 2)]
    topics: Vec<SavedTopic>,
    #[prost(message, repeated, tag = 3)]
    outbox: Vec<TopicChange>,
    #[prost(message, required, tag = 4)]
    accounts: AccountSnapshot,
    #[prost(message, required, tag = 5)]
    replies: SavedReplies,
    #[prost(message, repeated, tag = 6)]
    routes: Vec<Route>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    counters: Counters,
    by_name: BTreeMap<String, Arc<Topic>>,
    by_id: BTreeMap<TopicId, Arc<Topic>>,
    partition_count: u64,
    pub(super) outbox: Vec<TopicChange>,
    pub(crate) accounts: AccountStore,
    pub(crate) replies: Replies,
    pub(crate) routes: Vec<Route>,
    /// Tells this node that a topic or a route has come or gone.
    pub(crate) changes: watch::Sender<()>,
}

impl Catalog {
    /// A topic shows only once every shard knows of it.
    fn is_visible(&self, topic: &Topic) -> bool {
        topic.serial <= self.counters.last_delivered
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values().filter(|topic| self.is_visible(topic))
    }

    pub(super) fn named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name).filter(|topic| self.is_visible(topic))
    }

    pub(crate) fn with_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id).filter(|topic| self.is_visible(topic))
    }

    pub(super) fn check_room_for(&self, name: &str, partitions: u32) -> Result<(), NoRoom> {
        if self.by_name.contains_key(name) {
            return Err(NoRoom::NameTaken);
        }
        if self.by_name.len() >= MAX_TOPICS || self.partition_count + u64::from(partitions) > MAX_PARTITIONS {
            return Err(NoRoom::Full);
        }
        Ok(())
    }

    fn create(&mut self, saved: SavedTopic) -> Result<TopicId, NoRoom> {
        self.check_room_for(&saved.name, saved.partition_count)?;
        let topic = self.insert(SavedTopic { serial: self.counters.last_change + 1, ..saved });
        self.record_change(&topic, false);
        Ok(topic.id)
    }

    fn insert(&mut self, saved: SavedTopic) -> Arc<Topic> {
        let topic = Arc::new(Topic::from(saved));
        self.partition_count += u64::from(topic.partition_count);
        self.by_name.insert(topic.name.clone(), topic.clone());
        self.by_id.insert(topic.id, topic.clone());
        topic
    }

    fn delete(&mut self, id: TopicId) -> bool {
        let Some(topic) = self.by_id.remove(&id) else { return false };
        self.by_name.remove(&topic.name);
        self.partition_count -= u64::from(topic.partition_count);
        self.record_change(&topic, true);
        self.changes.send_replace(());
        true
    }

    fn record_change(&mut self, topic: &Topic, is_deletion: bool) {
        self.counters.last_change += 1;
        self.outbox.push(TopicChange {
            sequence: self.counters.last_change,
            topic: topic.into(),
            is_deletion,
        });
    }

    fn announce_routes(&self) {
        self.accounts.show_routes(
            self.routes.iter().map(|route| (route.topic.clone(), route.filter.clone())).collect(),
        );
        self.changes.send_replace(());
    }

    fn act(&mut self, step: Step, action: Action) -> CatalogReply {
        match action {
            Action::Create(topic) => CatalogReply::Created(self.create(topic)),
            Action::Delete(id) => CatalogReply::Deleted { existed: self.delete(TopicId::from_slice(&id)) },
            Action::DeleteNamed(name) => {
                let id = self.by_name.get(&name).map(|topic| topic.id);
                CatalogReply::Deleted { existed: id.is_some_and(|id| self.delete(id)) }
            }
            Action::Delivered(sequence) => {
                self.counters.last_delivered = self.counters.last_delivered.max(sequence);
                self.outbox.retain(|change| change.sequence > sequence);
                self.changes.send_replace(());
                CatalogReply::Done
            }
            Action::NewProducerId(()) => {
                self.counters.next_producer_id += 1;
                CatalogReply::ProducerId(ProducerId(self.counters.next_producer_id - 1))
            }
            Action::ChangeAccount(command) => {
                CatalogReply::AccountChanged(self.accounts.apply(step, command))
            }
            Action::ChangeRoutes(command) => {
                let outcome = route::apply(&mut self.routes, step, command);
                self.announce_routes();
                CatalogReply::RoutesChanged(outcome)
            }
            Action::Echo(bytes) => CatalogReply::Echoed(bytes),
        }
    }
}

impl Machine for Catalog {
    type Command = CatalogCommand;
    type Reply = CatalogReply;
    type Snapshot = CatalogSnapshot;

    fn apply(&mut self, step: Step, command: CatalogCommand, _: Bytes) -> CatalogReply {
        let action = command.action.expect("the store's format version covers its commands");
        let act = |catalog: &mut Self| catalog.act(step, action);
        Replies::guard(self, |catalog| &mut catalog.replies, command.once, step.now, act)
            .unwrap_or_else(CatalogReply::Repeated)
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> CatalogSnapshot> {
        let (counters, outbox, routes) = (self.counters.clone(), self.outbox.clone(), self.routes.clone());
        let (accounts, replies) = (self.accounts.clone(), self.replies.freeze());
        let topics: Vec<_> = self.by_name.values().cloned().collect();
        Box::new(move || CatalogSnapshot {
            counters,
            outbox,
            topics: topics.iter().map(|topic| (&**topic).into()).collect(),
            accounts: accounts.snapshot(),
            replies: replies(),
            routes,
        })
    }

    fn restore(&mut self, snapshot: CatalogSnapshot) {
        let CatalogSnapshot { counters, topics, outbox, accounts, replies, routes } = snapshot;
        // Open connections watch the accounts, so those are changed in place.
        self.accounts.restore(accounts);
        let (accounts, replies) = (std::mem::take(&mut self.accounts), Replies::restore(replies));
        *self = Self {
            counters,
            outbox,
            accounts,
            replies,
            routes,
            changes: self.changes.clone(),
            ..Self::default()
        };
        topics.into_iter().for_each(|topic| drop(self.insert(topic)));
        self.announce_routes();
    }
}
