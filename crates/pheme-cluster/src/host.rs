//! One group on this node: the copy it holds, if any, and the Raft instance that runs it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use openraft::Instant;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::WatchReceiverOf;
use parking_lot::RwLock;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::identity::CopyId;
use crate::limits::SERVING_LEASE;
use crate::node::{Node, halted};
use crate::proposer::Queued;
use crate::raft::log_store::LogStore;
use crate::raft::network::Clients;
use crate::raft::replica::Replica;
use crate::raft::state_machine::StateMachine;
use crate::raft::{self, Metrics, Raft, Runtime, Types};
use crate::{Leadership, Term};

pub(crate) struct Host {
    pub(crate) replica: Arc<Replica>,
    pub(crate) is_everywhere: bool,
    pub(crate) queue: mpsc::UnboundedSender<Queued>,
    pub(crate) leadership: watch::Sender<Leadership>,
    /// Whether too many of the group's copies are on full disks.
    pub(crate) lacks_room: AtomicBool,
    /// Held while the copy's logs are fetched or dropped.
    pub(crate) changing: tokio::sync::Mutex<()>,
    /// The last term in which this node gave its leadership away. The lease no longer protects it.
    handed_over: AtomicU64,
    running: RwLock<Option<Running>>,
}

struct Running {
    copy: CopyId,
    raft: Raft,
    metrics: WatchReceiverOf<Types, Metrics>,
    stopping: CancellationToken,
    /// Closes once openraft has dropped both [`Tenant`]s.
    tenants: mpsc::Receiver<()>,
}

impl Host {
    pub(crate) fn new(replica: Replica, is_everywhere: bool) -> (Arc<Self>, mpsc::UnboundedReceiver<Queued>) {
        let (queue, queued) = mpsc::unbounded_channel();
        let host = Self {
            replica: Arc::new(replica),
            is_everywhere,
            queue,
            leadership: watch::Sender::default(),
            lacks_room: AtomicBool::new(false),
            changing: tokio::sync::Mutex::new(()),
            handed_over: AtomicU64::new(0),
            running: RwLock::new(None),
        };
        (Arc::new(host), queued)
    }

    /// Starts Raft on the copy that the replica holds, if it holds one.
    pub(crate) async fn start(&self, node: &Arc<Node>) -> Result<(), pheme_storage::StorageError> {
        let Some(copy) = self.replica.copy() else { return Ok(()) };
        let group = self.replica.group;
        let (tenant, stopping, tenants) = Tenant::new(node, group);
        let (log_store, machine) = (LogStore(tenant.clone()), StateMachine(tenant));
        let raft = Raft::new(copy, raft::config(), Clients { node: node.clone(), group }, log_store, machine);
        let raft = Runtime::scope(fastrand::u64(..), raft).await.map_err(|error| halted(group, error))?;
        let (mut changes, changed) = (raft.server_metrics(), node.changed.clone());
        tokio::spawn(async move {
            while changes.changed().await.is_ok() {
                changed.notify_one();
            }
        });
        *self.running.write() = Some(Running { copy, metrics: raft.metrics(), raft, stopping, tenants });
        Ok(())
    }

    /// Stops Raft, and waits until it has let go of the replica.
    pub(crate) async fn stop(&self) {
        let Some(Running { raft, stopping, mut tenants, .. }) = self.running.write().take() else { return };
        stopping.cancel();
        // An error here only repeats why the group stopped.
        let _ = raft.shutdown().await;
        drop(raft);
        tenants.recv().await;
    }

    pub(crate) fn raft(&self) -> Option<Raft> {
        self.running.read().as_ref().map(|running| running.raft.clone())
    }

    pub(crate) fn raft_of(&self, copy: CopyId) -> Option<Raft> {
        self.running
            .read()
            .as_ref()
            .filter(|running| running.copy == copy)
            .map(|running| running.raft.clone())
    }

    pub(crate) fn with_metrics<T>(&self, read: impl FnOnce(&Metrics) -> T) -> Option<T> {
        self.running.read().as_ref().map(|running| read(&running.metrics.borrow_watched()))
    }

    /// The term in which this node leads, if no other can have been elected and it has applied all
    /// that earlier leaders committed. Its machine then shows every acknowledged command.
    pub(crate) fn serving_term(&self) -> Option<Term> {
        let is_serving = |metrics: &Metrics| {
            let has_lease = || metrics.last_quorum_acked.is_some_and(|acked| acked.elapsed() < SERVING_LEASE);
            metrics.state.is_leader()
                && self.replica.applied_term.load(Ordering::Acquire) == metrics.current_term
                && self.handed_over.load(Ordering::SeqCst) != metrics.current_term
                && (is_only_voter(metrics) || has_lease())
        };
        self.with_metrics(|metrics| is_serving(metrics).then_some(Term(metrics.current_term)))?
    }

    /// Stops serving at once, and asks `successor` to take over without waiting for the lease.
    pub(crate) async fn hand_over(&self, node: &Node, term: Term, successor: CopyId) {
        let Some(raft) = self.raft() else { return };
        self.handed_over.store(term.0, Ordering::SeqCst);
        node.changed.notify_one();
        // It fails only if the group has stopped.
        let _ = raft.trigger().transfer_leader(successor).await;
    }
}

fn is_only_voter(metrics: &Metrics) -> bool {
    metrics.membership_config.get_joint_config().iter().flatten().all(|&voter| voter == metrics.id)
}

/// openraft's hold on a replica. A group cannot be left halted while the rest of the node serves, so
/// dropping this unasked, as a panic or a fatal error does, stops the store.
#[derive(Clone)]
pub(crate) struct Tenant {
    pub(crate) node: Arc<Node>,
    pub(crate) replica: Arc<Replica>,
    stopping: CancellationToken,
    _present: mpsc::Sender<()>,
}

impl Tenant {
    pub(crate) fn new(node: &Arc<Node>, group: usize) -> (Self, CancellationToken, mpsc::Receiver<()>) {
        let (stopping, (present, tenants)) = (CancellationToken::new(), mpsc::channel(1));
        let replica = node.hosts[group].replica.clone();
        (
            Self { node: node.clone(), replica, stopping: stopping.clone(), _present: present },
            stopping,
            tenants,
        )
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        if !self.stopping.is_cancelled() {
            self.node.store.stop(halted(self.replica.group, "it halted"));
        }
        self.replica.abandon_callers();
    }
}
