//! The handle through which a group is read and changed.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use crate::host::Host;
use crate::proposer;
use crate::raft::{Command, Reply};
use crate::{Machine, NodeId, Term};

/// The group could not take a command now. It may or may not take effect; try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("the shard has no leader here that reaches a majority of its copies")]
pub struct Unavailable;

/// Who leads a group, as this node last heard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    /// The leader, if one is up and reaches a majority.
    pub leader: Option<NodeId>,
    /// The latest term heard of. It never falls.
    pub term: Term,
    /// The nodes whose copies count towards a majority.
    pub voters: Vec<NodeId>,
    /// Those of them that are up and keeping up with the leader.
    pub in_step: Vec<NodeId>,
    /// Whether every copy is, those still being made included.
    pub is_whole: bool,
}

/// One Raft group and this node's machine for it. Clones share them.
pub struct Group<M> {
    pub(crate) machine: Arc<Mutex<M>>,
    pub(crate) host: Arc<Host>,
}

impl<M> Clone for Group<M> {
    fn clone(&self) -> Self {
        Self { machine: self.machine.clone(), host: self.host.clone() }
    }
}

impl<M: Machine> Group<M> {
    /// Queues a command for the leader, wherever that is. Commands are applied in the order of these
    /// calls, whether or not their replies are awaited. The caller bounds how many it has queued.
    pub fn propose(&self, command: &M::Command) -> Pending<M::Reply> {
        self.propose_with(command, Bytes::new(), None, None)
    }

    /// As [`Group::propose`], with bulk for the machine. `budget` is held until the command is
    /// answered. With `only_in`, the command fails unless this node still leads in that term.
    pub fn propose_with(
        &self,
        command: &M::Command,
        body: Bytes,
        budget: Option<OwnedSemaphorePermit>,
        only_in: Option<Term>,
    ) -> Pending<M::Reply> {
        let command = Command { head: command.encode_to_vec().into(), body };
        Pending { reply: proposer::enqueue(&self.host, command, budget, only_in), reply_type: PhantomData }
    }

    /// This node's machine. Commands wait while it is held.
    ///
    /// It shows every acknowledged command while [`Group::serving_term`] is `Some`. Otherwise it may be
    /// behind, or empty if this node holds no copy. A group that is everywhere always shows the
    /// commands that this node proposed and had answered.
    pub fn machine(&self) -> MutexGuard<'_, M> {
        self.machine.lock()
    }

    /// The term in which this node leads the group, if it certainly does at this instant.
    pub fn serving_term(&self) -> Option<Term> {
        self.host.serving_term()
    }

    /// Whether so many of its nodes have full disks that bulk might not commit. It should then be
    /// refused, since it would hold up the commands that free room.
    pub fn lacks_room(&self) -> bool {
        self.host.lacks_room.load(Ordering::Relaxed)
    }

    /// Who leads the group.
    pub fn leadership(&self) -> Leadership {
        self.host.leadership.borrow().clone()
    }

    /// Follows [`Group::leadership`], which trails [`Group::serving_term`] by a moment.
    pub fn watch_leadership(&self) -> watch::Receiver<Leadership> {
        self.host.leadership.subscribe()
    }
}

/// A command's reply, ready once the command is durable on a majority and applied.
pub struct Pending<R> {
    reply: oneshot::Receiver<Reply>,
    reply_type: PhantomData<fn() -> R>,
}

impl<R: 'static> Future for Pending<R> {
    type Output = Result<R, Unavailable>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.reply).poll(context).map(|reply| {
            Ok(*reply.map_err(|_| Unavailable)?.downcast().expect("a group's machine gives its replies"))
        })
    }
}
