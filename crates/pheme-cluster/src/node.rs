//! What all of a node's parts share: the store, the groups, and the ways to other nodes.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use pheme_storage::{Captured, JournalMark, StorageError, Store, StoreSetup};
use prost::Message;
use tokio::sync::{Notify, watch};

use crate::boot::Boot;
use crate::cluster::{Purpose, Restart, Stop};
use crate::directory::Directory;
use crate::gossip::View;
use crate::host::Host;
use crate::identity::{CopyId, Identity};
use crate::peer::{Answer, CallError, Hello, Lane, Link, Request, ToCopy, Transport};
use crate::raft::replica::SavedReplica;
use crate::{Clock, ClusterOptions, Group, NodeId, takeover};

const REPLACED: &str = "it was interrupted while replacing its store";

/// The state in the store's checkpoint.
#[derive(Message)]
pub(crate) struct SavedNode {
    #[prost(message, required, tag = 1)]
    pub(crate) identity: Identity,
    /// One for each group. Their number is fixed when the cluster is founded.
    #[prost(message, repeated, tag = 2)]
    pub(crate) replicas: Vec<SavedReplica>,
    /// The address of the node that the last takeover left behind, which may have gone on by itself.
    #[prost(string, optional, tag = 3)]
    pub(crate) lost_peer: Option<String>,
}

pub(crate) type Answerer = Box<dyn Fn(Bytes) -> BoxFuture<'static, Option<Bytes>> + Send + Sync>;

pub(crate) struct Node {
    pub(crate) setup: StoreSetup,
    pub(crate) store: Store,
    pub(crate) options: ClusterOptions,
    pub(crate) clock: Clock,
    pub(crate) identity: Identity,
    pub(crate) lost_peer: Option<String>,
    pub(crate) hosts: Vec<Arc<Host>>,
    pub(crate) directory: Group<Directory>,
    pub(crate) view: View,
    /// Tells the view that something about a group here has changed.
    pub(crate) changed: Arc<Notify>,
    /// Whether the groups that are everywhere have caught up since the start.
    pub(crate) is_ready: watch::Sender<bool>,
    pub(crate) is_stopping: AtomicBool,
    pub(crate) answerer: OnceLock<Answerer>,
    pub(crate) transport: Option<Arc<Transport>>,
    links: Mutex<BTreeMap<NodeId, Arc<Link>>>,
    /// Where nodes said they were when they last connected, which is fresher than the directory.
    met_at: Mutex<BTreeMap<NodeId, String>>,
    /// Why the node stopped its store, if not for a failure.
    pub(crate) exit: OnceLock<Stop>,
    /// Why the store must be replaced, such as the first damage that a read found in this run.
    pub(crate) damage: OnceLock<String>,
    checkpointing: Mutex<()>,
}

impl Node {
    pub(crate) fn new(store: Store, boot: Boot, directory: Group<Directory>) -> Arc<Self> {
        let Boot { setup, options, clock, identity, lost_peer, hosts, .. } = boot;
        let hello = Hello { identity: Some(identity.clone()), address: options.profile.peer.clone() };
        Arc::new(Self {
            transport: options.peers.as_ref().map(|peers| Transport::new(peers, hello)),
            setup,
            store,
            options,
            clock,
            identity,
            lost_peer,
            hosts,
            directory,
            view: View::default(),
            changed: Arc::default(),
            is_ready: watch::Sender::new(false),
            is_stopping: AtomicBool::new(false),
            answerer: OnceLock::new(),
            links: Mutex::default(),
            met_at: Mutex::default(),
            exit: OnceLock::new(),
            damage: OnceLock::new(),
            checkpointing: Mutex::new(()),
        })
    }

    pub(crate) fn id(&self) -> NodeId {
        NodeId(self.identity.node)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Stops at once: nothing more is acknowledged.
    pub(crate) fn stop(&self, why: Stop) {
        self.exit.get_or_init(|| why);
        self.store.stop(StorageError::Closed);
    }

    pub(crate) fn restart(&self, purpose: Purpose) {
        self.stop(Stop::Restart(Restart(purpose)));
    }

    /// A node that finds damage hands its groups on, and replaces its data as soon as the others can do without it.
    pub(crate) fn note_read_failure(&self, error: &StorageError) {
        if matches!(error, StorageError::Damaged { .. }) {
            self.damage.get_or_init(|| error.to_string());
            self.rejoin_if_damaged();
        }
    }

    /// A node that was replaced is one that crashed between being admitted afresh and setting its store aside.
    pub(crate) fn note_removal(&self, is_replaced: bool) {
        match is_replaced {
            true => self.restart(Purpose::Rejoin { why: REPLACED.to_owned(), through: None }),
            false => self.stop(Stop::Removed),
        }
    }

    /// Acts on what the directory says of this node itself.
    pub(crate) fn check_standing(&self) {
        let directory = self.directory.machine();
        let is_replaced = directory.has_replaced(self.id(), &self.options.profile.peer);
        let is_removed = directory.has_removed(self.id());
        drop(directory);
        if is_removed {
            self.note_removal(is_replaced);
        } else if is_replaced {
            self.damage.get_or_init(|| REPLACED.to_owned());
        }
    }

    /// Leaving any sooner would stop the groups that need this node's vote, perhaps for good.
    pub(crate) fn rejoin_if_damaged(&self) {
        let Some(why) = self.damage.get() else { return };
        // The other node of two takes over when this one asks to join.
        let is_one_of_two = takeover::partner(&self.hosts, self.options.profile.role()).is_ok();
        let can_do_without = |host: &Arc<Host>| {
            let voters = host.leadership.borrow().voters.clone();
            let sound =
                voters.iter().filter(|&&voter| voter != self.id() && self.view.is_sound(voter)).count();
            2 * sound > voters.len() || is_one_of_two && sound == 1
        };
        if self.hosts.iter().all(can_do_without) {
            self.restart(Purpose::Rejoin { why: why.clone(), through: None });
        }
    }

    /// Takes note of who is at the other end of a connection, and says whether to work with them.
    pub(crate) fn meet(&self, peer: &Hello) -> bool {
        let Some(identity) =
            peer.identity.as_ref().filter(|identity| identity.cluster == self.identity.cluster)
        else {
            return false;
        };
        if identity.epoch.supersedes(self.identity.epoch) {
            let why = format!("node {} took the cluster over without this one", identity.epoch.by);
            self.restart(Purpose::Rejoin { why, through: Some(peer.address.clone()) });
        }
        let is_member = identity.epoch == self.identity.epoch;
        if is_member {
            self.met_at.lock().insert(NodeId(identity.node), peer.address.clone());
        }
        is_member
    }

    pub(crate) fn link_to(&self, address: &str) -> Result<Link, CallError> {
        let off = || CallError::Unreachable("this node's peer port is off".to_owned());
        Ok(Link::new(self.transport.clone().ok_or_else(off)?, address.to_owned()))
    }

    pub(crate) fn link(&self, node: NodeId) -> Result<Arc<Link>, CallError> {
        let met_at = self.met_at.lock().get(&node).cloned();
        let address = met_at.or_else(|| Some(self.directory.machine().member(node)?.profile.peer.clone()));
        let address = address.ok_or_else(|| CallError::Unreachable("its address is not known".to_owned()))?;
        let mut links = self.links.lock();
        if let Some(link) = links.get(&node).filter(|link| link.address == address) {
            return Ok(link.clone());
        }
        let link = Arc::new(self.link_to(&address)?);
        links.insert(node, link.clone()).inspect(|replaced| replaced.reset());
        Ok(link)
    }

    /// Fails the calls to a node that is down, or to all.
    pub(crate) fn drop_links(&self, node: Option<NodeId>) {
        let mut links = self.links.lock();
        links
            .extract_if(.., |&linked, _| node.is_none_or(|node| node == linked))
            .for_each(|(_, link)| link.reset());
    }

    pub(crate) async fn call<T: Answer>(
        &self,
        node: NodeId,
        lane: Lane,
        request: Request,
    ) -> Result<T, CallError> {
        self.link(node)?.call(lane, request).await
    }

    pub(crate) async fn call_copy<T: Answer>(
        &self,
        group: usize,
        copy: CopyId,
        lane: Lane,
        request: ToCopy,
    ) -> Result<T, CallError> {
        self.call(NodeId::of(copy), lane, Request::Copy { group, copy, request }).await
    }

    /// Saves every group, and makes what was saved each group's current snapshot. `prepare` runs
    /// first, so that no other checkpoint sees half of what it does.
    pub(crate) async fn checkpoint(
        self: &Arc<Self>,
        prepare: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<JournalMark, StorageError> {
        let node = self.clone();
        self.store.io().run(move || node.checkpoint_blocking(prepare)).await
    }

    pub(crate) fn checkpoint_blocking(
        &self,
        prepare: impl FnOnce(&Self),
    ) -> Result<JournalMark, StorageError> {
        let _in_order = self.checkpointing.lock();
        prepare(self);
        let mut snapshots = Vec::new();
        let mark = self.store.checkpoint(|| {
            let mut carried = Vec::new();
            let replicas;
            (snapshots, replicas) = self.hosts.iter().map(|host| host.replica.capture(&mut carried)).unzip();
            let saved =
                SavedNode { identity: self.identity.clone(), replicas, lost_peer: self.lost_peer.clone() };
            Captured { state: saved.encode_to_vec().into(), carried }
        })?;
        for (host, snapshot) in self.hosts.iter().zip(snapshots) {
            *host.replica.snapshot.lock() =
                Some(snapshot).filter(|snapshot| snapshot.meta.last_log_id.is_some());
        }
        Ok(mark)
    }
}

pub(crate) fn halted(group: usize, cause: impl ToString) -> StorageError {
    let source = Arc::new(io::Error::other(cause.to_string()));
    StorageError::Io { action: "run", file: format!("Raft group {group}"), source }
}
