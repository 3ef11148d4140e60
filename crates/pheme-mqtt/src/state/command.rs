//! What changes the replicated state, and what it answers. The tags are part of the storage format.

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Serialize};

use super::{Cursor, Holder, Progress, Source, Subscription, Will};
use crate::record::Letter;

#[derive(Message)]
pub(crate) struct Command {
    #[prost(oneof = "Action", tags = "1, 2, 3, 4, 5, 6, 7, 8")]
    pub(super) action: Option<Action>,
}

impl From<Action> for Command {
    fn from(action: Action) -> Self {
        Self { action: Some(action) }
    }
}

#[derive(prost::Oneof)]
pub(crate) enum Action {
    #[prost(message, boxed, tag = 1)]
    Client(Box<ClientCommand>),
    #[prost(message, tag = 2)]
    Copy(CopyOut),
    /// The source is no longer mapped.
    #[prost(message, tag = 3)]
    Forget(Source),
    /// Fires the timers that are due.
    #[prost(message, tag = 4)]
    Tick(()),
    /// Disconnects every client of this holder's node and run.
    #[prost(message, tag = 5)]
    NodeGone(Holder),
    /// For the layer beside a letter's partition.
    #[prost(message, tag = 6)]
    Deliver(Deliver),
    /// The letters up to this number are in their topics.
    #[prost(uint64, tag = 7)]
    Delivered(u64),
    /// The finished leases up to this number have been acknowledged.
    #[prost(uint64, tag = 8)]
    Acknowledged(u64),
}

/// All but a connect do nothing unless `holder` still has the session.
#[derive(Message)]
pub(crate) struct ClientCommand {
    #[prost(string, tag = 1)]
    pub(crate) session: String,
    #[prost(message, required, tag = 2)]
    pub(crate) holder: Holder,
    #[prost(oneof = "Change", tags = "3, 4, 5, 6, 7")]
    pub(crate) change: Option<Change>,
}

#[derive(prost::Oneof)]
pub(crate) enum Change {
    #[prost(message, tag = 3)]
    Arrive(Arrive),
    #[prost(message, tag = 4)]
    Leave(Leave),
    #[prost(message, tag = 5)]
    Subscribe(Resubscribe),
    #[prost(message, tag = 6)]
    Save(Progress),
    #[prost(message, tag = 7)]
    Receive(Receive),
}

#[derive(Clone, Message)]
pub(crate) struct Arrive {
    #[prost(bool, tag = 1)]
    pub(crate) is_clean: bool,
    #[prost(uint32, tag = 2)]
    pub(crate) expiry_seconds: u32,
    #[prost(message, optional, boxed, tag = 3)]
    pub(crate) will: Option<Box<Will>>,
    /// Without this, a session that is held stays so, and its holder can be asked to let go in good order.
    #[prost(bool, tag = 4)]
    pub(crate) takes_over: bool,
    /// When its account was created, which tells that from an earlier one of the same name.
    #[prost(int64, tag = 5)]
    pub(crate) account_created: i64,
}

#[derive(Clone, Message)]
pub(crate) struct Leave {
    #[prost(message, optional, tag = 1)]
    pub(crate) progress: Option<Progress>,
    #[prost(bool, tag = 2)]
    pub(crate) keeps_will: bool,
    #[prost(uint32, optional, tag = 3)]
    pub(crate) expiry_seconds: Option<u32>,
}

#[derive(Message)]
pub(crate) struct Resubscribe {
    #[prost(btree_map = "string, message", tag = 1)]
    pub(crate) added: BTreeMap<String, Subscription>,
    #[prost(string, repeated, tag = 2)]
    pub(crate) removed: Vec<String>,
}

/// Notes QoS 2 packet ids in the same step that takes their messages: the command's batch, or a letter.
#[derive(Message)]
pub(crate) struct Receive {
    #[prost(uint32, repeated, tag = 1)]
    pub(crate) received: Vec<u32>,
    #[prost(uint32, repeated, tag = 2)]
    pub(crate) released: Vec<u32>,
    #[prost(message, optional, tag = 3)]
    pub(crate) letter: Option<Letter>,
}

/// Moves a source's cursor, and keeps the records of the command's batch.
#[derive(Message)]
pub(crate) struct CopyOut {
    #[prost(message, required, tag = 1)]
    pub(crate) cursor: Cursor,
    /// One for each record of the batch.
    #[prost(message, repeated, tag = 2)]
    pub(crate) records: Vec<Copied>,
    /// The keeper's own bound on a backlog, so that every copy applies the same.
    #[prost(uint32, optional, tag = 3)]
    pub(crate) backlog_max_messages: Option<u32>,
}

#[derive(Message)]
pub(crate) struct Copied {
    /// In the source.
    #[prost(int64, tag = 1)]
    pub(crate) offset: i64,
    #[prost(uint32, tag = 2)]
    pub(crate) bytes: u32,
    /// The numbers of the sessions that are owed it.
    #[prost(uint64, repeated, tag = 3)]
    pub(crate) sessions: Vec<u64>,
    /// Its topic name, if it is a retained message.
    #[prost(string, optional, tag = 4)]
    pub(crate) retained_as: Option<String>,
    /// Whether its payload is empty, so that it only removes the one before.
    #[prost(bool, tag = 5)]
    pub(crate) is_empty: bool,
    #[prost(int64, optional, tag = 6)]
    pub(crate) expires: Option<i64>,
    #[prost(int64, tag = 7)]
    pub(crate) timestamp: i64,
    /// Whether its name is now routed elsewhere, so that a later message may have been taken in before it.
    #[prost(bool, tag = 8)]
    pub(crate) is_rerouted: bool,
}

/// Appends the command's batch, unless this shard has had this letter.
#[derive(Message)]
pub(crate) struct Deliver {
    #[prost(uint64, tag = 1)]
    pub(crate) number: u64,
    /// The letter that it must have had before, so that the loss of one is not hidden by the next.
    #[prost(uint64, tag = 2)]
    pub(crate) after: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Done,
    /// The command is out of date: its connection has lost the session, or an earlier letter is missing.
    Stale,
    Full,
    Held(Holder),
    Arrived(Box<Arrived>),
    /// The number of the letter.
    Posted(u64),
    /// The sessions whose backlogs passed a bound, and which have ended.
    Dropped(Vec<(String, Option<Holder>)>),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Arrived {
    pub(crate) is_resumed: bool,
    pub(crate) displaced: Option<Holder>,
    pub(crate) subscriptions: BTreeMap<String, Subscription>,
    pub(crate) progress: Progress,
    pub(crate) received: Vec<u32>,
    pub(crate) backlogs: Vec<Source>,
}
