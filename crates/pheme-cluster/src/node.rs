//! What all of a node's groups share: the store, and the checkpoint that holds them all.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use pheme_storage::{JournalMark, StorageError, Store};
use prost::Message;

use crate::replica::{Replica, SavedReplica};

/// The state in the store's checkpoint.
#[derive(Message)]
pub(crate) struct SavedNode {
    #[prost(message, required, tag = 1)]
    pub(crate) identity: Identity,
    /// One for each group. Their number is fixed at the first start.
    #[prost(message, repeated, tag = 2)]
    pub(crate) replicas: Vec<SavedReplica>,
}

#[derive(Clone, Message)]
pub(crate) struct Identity {
    #[prost(string, tag = 1)]
    pub(crate) cluster: String,
    #[prost(uint64, tag = 2)]
    pub(crate) node: u64,
}

pub(crate) struct Node {
    pub(crate) store: Store,
    pub(crate) identity: Identity,
    pub(crate) replicas: Vec<Arc<Replica>>,
    checkpointing: Mutex<()>,
}

impl Node {
    pub(crate) fn new(store: Store, identity: Identity, replicas: Vec<Arc<Replica>>) -> Self {
        Self { store, identity, replicas, checkpointing: Mutex::new(()) }
    }

    /// Saves every group, and makes what was saved each group's current snapshot.
    pub(crate) async fn checkpoint(self: &Arc<Self>) -> Result<JournalMark, StorageError> {
        let node = self.clone();
        self.store.io().run(move || node.checkpoint_blocking()).await
    }

    pub(crate) fn checkpoint_blocking(&self) -> Result<JournalMark, StorageError> {
        let _in_order = self.checkpointing.lock();
        let mut snapshots = Vec::new();
        let mark = self.store.checkpoint(|| {
            let replicas;
            (snapshots, replicas) = self.replicas.iter().map(|replica| replica.capture()).unzip();
            SavedNode { identity: self.identity.clone(), replicas }.encode_to_vec().into()
        })?;
        for (replica, snapshot) in self.replicas.iter().zip(snapshots) {
            *replica.snapshot.lock() = Some(snapshot);
        }
        Ok(mark)
    }
}

/// One group's view of the node, held by openraft. A group cannot be left halted while the rest of
/// the node serves, so dropping this, as a panic or a fatal error does, stops the store.
pub(crate) struct Member {
    pub(crate) node: Arc<Node>,
    pub(crate) replica: Arc<Replica>,
}

impl Member {
    pub(crate) fn new(node: &Arc<Node>, group: usize) -> Self {
        Self { node: node.clone(), replica: node.replicas[group].clone() }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.node.store.stop(halted(self.replica.group, "it halted"));
        self.replica.abandon_callers();
    }
}

pub(crate) fn halted(group: usize, cause: impl ToString) -> StorageError {
    let source = Arc::new(io::Error::other(cause.to_string()));
    StorageError::Io { action: "run", file: format!("Raft group {group}"), source }
}
