//! Recovering a node from its store.

use std::sync::Arc;

use parking_lot::Mutex;
use pheme_storage::{Logs, Recovery, StorageError, StoreSetup};
use prost::Message;

use crate::change::{self, Unreadable};
use crate::group::Proposer;
use crate::node::{Identity, Node, SavedNode};
use crate::replica::{Replica, SavedReplica};
use crate::{Clock, Cluster, Group, Machine};

const FIRST_NODE: u64 = 1;

/// A node as of its last checkpoint, waiting to be given a machine for each of its groups.
pub struct Boot {
    recovery: Recovery,
    io: pheme_storage::IoMode,
    is_new: bool,
    identity: Identity,
    unattached: std::vec::IntoIter<SavedReplica>,
    replicas: Vec<Arc<Replica>>,
    proposers: Vec<Proposer>,
}

fn damaged_checkpoint(error: impl ToString) -> StorageError {
    StorageError::damaged("checkpoint", error)
}

impl Boot {
    /// Opens the store. A new one gets `groups_if_new` groups, and keeps that number for good.
    pub async fn begin(setup: StoreSetup, groups_if_new: usize) -> Result<Self, StorageError> {
        let (io, cluster) = (setup.options.io, setup.id.to_string());
        let recovery = io.run(move || Recovery::begin(setup)).await?;
        let is_new = recovery.state().is_empty();
        let SavedNode { identity, replicas } = if is_new {
            let replicas = std::iter::repeat_with(SavedReplica::default).take(groups_if_new).collect();
            SavedNode { identity: Identity { cluster, node: FIRST_NODE }, replicas }
        } else {
            SavedNode::decode(recovery.state().clone()).map_err(damaged_checkpoint)?
        };
        let unattached = replicas.into_iter();
        Ok(Self { recovery, io, is_new, identity, unattached, replicas: Vec::new(), proposers: Vec::new() })
    }

    /// The store's logs, for machines to append to.
    pub fn logs(&self) -> &Logs {
        self.recovery.logs()
    }

    /// How many groups still need a machine.
    pub fn unattached(&self) -> usize {
        self.unattached.len()
    }

    /// Gives the next group its machine, in its initial state. The order must be the same at every start.
    pub fn attach<M: Machine>(&mut self, machine: M) -> Result<Group<M>, StorageError> {
        let saved = self.unattached.next().expect("a group still needs a machine");
        let machine = Arc::new(Mutex::new(machine));
        let replica =
            Replica::restore(self.replicas.len(), machine.clone(), saved).map_err(damaged_checkpoint)?;
        let (group, proposer) = Group::new(machine);
        self.replicas.push(Arc::new(replica));
        self.proposers.push(proposer);
        Ok(group)
    }

    /// Replays the journal and starts the groups. Returns once each has applied all it had acknowledged.
    pub async fn start(self, clock: Clock) -> Result<Cluster, StorageError> {
        let (node, proposers) = self.recover().await?;
        Cluster::start(node, proposers, clock).await
    }

    pub(crate) async fn recover(self) -> Result<(Arc<Node>, Vec<Proposer>), StorageError> {
        assert_eq!(self.unattached(), 0, "every group needs a machine");
        let Self { recovery, io, is_new, identity, replicas, proposers, .. } = self;
        let replay = move || {
            let store = recovery.replay(|location, record| {
                let replayed = change::decode(record).and_then(|record| {
                    let replica =
                        replicas.get(record.group).ok_or(Unreadable::Meaning("a record is of no group"))?;
                    replica.replay(record, Some(location))
                });
                replayed.map_err(|error| StorageError::damaged(location.file_name(), error))
            })?;
            Ok(Arc::new(Node::new(store, identity, replicas)))
        };
        let node = io.run(replay).await?;
        if is_new {
            node.checkpoint().await?;
        }
        Ok((node, proposers))
    }
}
