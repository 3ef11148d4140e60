//! openraft's state machine, on a replica. A group's snapshot is its part of the node's checkpoint.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{EntryPayload, RaftSnapshotBuilder};

use super::replica::Replica;
use super::{LogId, Snapshot, SnapshotMeta, Types};
use crate::host::Tenant;
use crate::node::{Node, halted};

pub(crate) struct StateMachine(pub(crate) Tenant);

impl StateMachine {
    fn builder(&self, needs_checkpoint: bool) -> SnapshotBuilder {
        SnapshotBuilder { node: self.0.node.clone(), replica: self.0.replica.clone(), needs_checkpoint }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let SnapshotMeta { last_log_id, last_membership } = self.0.replica.applied.lock().meta.clone();
        Ok((last_log_id, last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.0.replica.apply(&entry).map_err(io::Error::other)?;
            if matches!(entry.payload, EntryPayload::Blank) {
                // A new leader's first entry, after which it serves.
                self.0.node.changed.notify_one();
            }
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    /// An unforced snapshot is only ever triggered to tell openraft of a checkpoint just taken.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        Some(self.builder(force))
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        self.builder(true)
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, snapshot: Bytes) -> io::Result<()> {
        let (replica, meta) = (self.0.replica.clone(), meta.clone());
        let install = move |node: &Node| {
            if let Err(error) = replica.install(&meta, &snapshot) {
                node.store.stop(halted(replica.group, error));
            }
        };
        self.0.node.checkpoint(install).await.map(drop).map_err(io::Error::other)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.0.replica.snapshot.lock().clone())
    }
}

pub(crate) struct SnapshotBuilder {
    node: Arc<Node>,
    replica: Arc<Replica>,
    needs_checkpoint: bool,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        if self.needs_checkpoint {
            self.node.checkpoint(|_| ()).await.map_err(io::Error::other)?;
        }
        let saved = self.replica.snapshot.lock().clone();
        Ok(saved.unwrap_or(Snapshot { meta: SnapshotMeta::default(), snapshot: Bytes::new() }))
    }
}
