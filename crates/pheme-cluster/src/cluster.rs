//! A running node, from its start to the reason it stops.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all, try_join_all};
use openraft::EmptyNode;
use parking_lot::Mutex;
use pheme_storage::{StorageError, Store, StoreSetup};
use tokio::task::{JoinHandle, JoinSet};

use crate::boot::{Opener, Queues};
use crate::directory::{Action, Founding};
use crate::host::Host;
use crate::node::{Node, halted};
use crate::peer::{self, Lane, Request};
use crate::raft::Metrics;
use crate::{
    Boot, Clock, ClusterOptions, NodeId, OpenError, Profile, Unavailable, gossip, keeper, proposer, steward,
    takeover,
};

/// Why a node stopped by itself.
#[derive(Clone, Debug)]
pub enum Stop {
    /// Its store failed or was closed.
    Failed(StorageError),
    /// It is no longer a member of its cluster.
    Removed,
    /// Close it, and open it again with this in [`ClusterOptions::restart`].
    Restart(Restart),
}

/// A change that a node can only make with its groups stopped.
#[derive(Clone, Debug)]
pub struct Restart(pub(crate) Purpose);

#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    /// Join, as invited.
    Join {
        through: String,
    },
    /// Set the store aside and join as a new node.
    Rejoin {
        why: String,
        through: Option<String>,
    },
    TakeOver,
}

/// This node's part of the cluster. Dropping it stops the groups and the store, without a checkpoint.
pub struct Cluster {
    pub(crate) node: Arc<Node>,
    supervisor: Mutex<Option<JoinHandle<()>>>,
}

impl Cluster {
    /// Recovers the node, founding or joining a cluster if it has none, and starts its groups.
    ///
    /// `attach` gives each group its machine; a new cluster gets `groups_if_new` of them, for good. A
    /// node that is alone is ready on return. One of several is once a majority is up: see [`Cluster::ready`].
    pub async fn open<T>(
        setup: StoreSetup,
        options: ClusterOptions,
        clock: Clock,
        groups_if_new: usize,
        attach: impl Fn(&mut Boot) -> Result<T, StorageError>,
    ) -> Result<(Self, T), OpenError> {
        Opener { setup, options, clock, groups_if_new, attach }.open().await
    }

    pub(crate) async fn start(node: Arc<Node>, queues: Queues) -> Result<Self, OpenError> {
        let mut tasks = JoinSet::new();
        for (host, queue) in node.hosts.iter().zip(queues) {
            tasks.spawn(proposer::run(node.clone(), host.clone(), queue));
        }
        let (started, all_started) = tokio::sync::oneshot::channel();
        let supervisor = tokio::spawn(supervise(node.clone(), tasks, all_started));
        let cluster = Self { node: node.clone(), supervisor: Mutex::new(Some(supervisor)) };
        let is_alone = node.hosts.iter().all(|host| is_only_voter(host) || is_unfounded(&node, host));
        if !is_alone && node.transport.is_none() {
            return cluster.close().await.map_err(OpenError::from).and(Err(OpenError::PeersOff));
        }
        tokio::select! {
            biased;
            cause = node.store.stopped() => return Err(cause.into()),
            outcome = start_groups(&node, is_alone) => if let Err(error) = outcome {
                // The store's own failure, if that is what halted a group, says more.
                node.store.stop(error);
                return Err(node.store.stopped().await.into());
            }
        }
        // It fails only if the store has stopped since, which the caller hears of anyway.
        let _ = started.send(());
        Ok(cluster)
    }

    /// The cluster's identity.
    pub fn id(&self) -> &str {
        &self.node.identity.cluster
    }

    /// This node's number.
    pub fn node_id(&self) -> NodeId {
        self.node.id()
    }

    /// The cluster's nodes, up or not.
    pub fn members(&self) -> Vec<(NodeId, Profile)> {
        self.node.directory.machine().members().map(|(id, member)| (id, member.profile.clone())).collect()
    }

    /// Whether a node has been heard from lately.
    pub fn is_up(&self, node: NodeId) -> bool {
        self.node.view.is_up(node)
    }

    /// Whether a node has gone down within this time.
    pub fn fell_within(&self, node: NodeId, span: Duration) -> bool {
        self.node.view.fell_at(node).is_some_and(|at| at.elapsed() < span)
    }

    /// Whether this node hears from a majority of the nodes, itself included.
    pub fn hears_majority(&self) -> bool {
        let members: Vec<_> = self.node.directory.machine().members().map(|(id, _)| id).collect();
        let is_heard = |&&id: &&NodeId| id == self.node_id() || self.is_up(id);
        members.iter().filter(is_heard).count() * 2 > members.len()
    }

    /// How many copies of each shard the cluster keeps, given enough nodes.
    pub fn replication_factor(&self) -> u32 {
        self.node.directory.machine().replication_factor
    }

    /// The store that the groups share.
    pub fn store(&self) -> &Store {
        &self.node.store
    }

    /// Waits until this node has caught up with the groups that are everywhere, and so can serve clients.
    pub async fn ready(&self) {
        // The sender lives as long as `self`.
        let _ = self.node.is_ready.subscribe().wait_for(|&is_ready| is_ready).await;
    }

    /// Waits until the groups that are everywhere show, on this node, all that any node had acknowledged.
    pub async fn catch_up(&self) -> Result<(), Unavailable> {
        keeper::catch_up(&self.node).await
    }

    /// Sets what answers other nodes' [`Cluster::ask`]. Only the first call counts.
    pub fn answer_with(
        &self,
        answer: impl Fn(Bytes) -> BoxFuture<'static, Option<Bytes>> + Send + Sync + 'static,
    ) {
        self.node.answerer.get_or_init(|| Box::new(answer));
    }

    /// Asks another node a question of the layer above. It waits for as long as that node is up.
    pub async fn ask(&self, node: NodeId, question: Bytes) -> Result<Bytes, Unavailable> {
        self.node.call(node, Lane::Waiting, Request::Ask(question)).await.map_err(|_| Unavailable)
    }

    /// Reports that a log could not be read. If that is damage, the node replaces its data once others can do without it.
    pub fn note_read_failure(&self, error: &StorageError) {
        self.node.note_read_failure(error);
    }

    /// Takes a checkpoint now, which gives back the disk that logs no longer use.
    pub async fn checkpoint(&self) -> Result<(), StorageError> {
        keeper::checkpoint(&self.node).await
    }

    /// As [`Cluster::checkpoint`], on this thread, and leaving the journal to the next one.
    pub fn checkpoint_blocking(&self) -> Result<(), StorageError> {
        self.node.checkpoint_blocking(|_| ()).map(drop)
    }

    /// Waits until the node stops, and says why.
    pub async fn stopped(&self) -> Stop {
        let cause = self.node.store.stopped().await;
        self.node.exit.get().cloned().unwrap_or(Stop::Failed(cause))
    }

    /// Hands the groups that this node leads to others, and takes on no more. For use before closing.
    pub async fn hand_over(&self) {
        self.node.is_stopping.store(true, Ordering::Relaxed);
        self.node.changed.notify_one();
        steward::hand_over_all(&self.node).await;
    }

    /// Takes a checkpoint, so that the next start replays nothing, and stops. The folder is then free.
    pub async fn close(&self) -> Result<(), StorageError> {
        let saved = self.node.checkpoint(|_| ()).await.map(drop);
        self.store().close().await;
        let supervisor = self.supervisor.lock().take();
        if let Some(supervisor) = supervisor {
            // It fails only if the runtime is ending.
            let _ = supervisor.await;
        }
        if self.node.exit.get().is_some() { Ok(()) } else { saved }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.store().stop(StorageError::Closed);
    }
}

fn is_only_voter(host: &Host) -> bool {
    host.replica.copy().is_some_and(|copy| host.replica.membership().voter_ids().eq([copy]))
}

/// Whether this is a founder's group that has yet to get its first entry.
fn is_unfounded(node: &Node, host: &Host) -> bool {
    node.id() == NodeId::FOUNDER
        && host.replica.copy() == Some(node.id().copy(0))
        && host.replica.log.lock().last_id().is_none()
}

async fn start_groups(node: &Arc<Node>, is_alone: bool) -> Result<(), StorageError> {
    try_join_all(node.hosts.iter().map(|host| start_group(node, host))).await?;
    gossip::refresh(node, |_| 0);
    if !is_alone {
        return Ok(());
    }
    let register = async {
        if node.directory.machine().version == 0 {
            let founding = Founding {
                founder: node.options.profile.clone(),
                replication_factor: node.options.replication_factor.max(1).into(),
                is_everywhere: node.hosts.iter().map(|host| host.is_everywhere).collect(),
            };
            drop(node.directory.propose(&Action::Found(founding).into()).await?);
        }
        keeper::try_become_ready(node).await
    };
    register.await.map_err(|error| halted(0, error))
}

/// Starts a group. If this node is its only voter, waits until it leads, with all earlier terms applied.
pub(crate) async fn start_group(node: &Arc<Node>, host: &Host) -> Result<(), StorageError> {
    let (is_unfounded, is_only_voter) = (is_unfounded(node, host), is_only_voter(host));
    let led_before = host.replica.log.lock().vote.is_some_and(|vote| vote.committed);
    host.start(node).await?;
    let Some(raft) = host.raft().filter(|_| is_unfounded || is_only_voter) else { return Ok(()) };
    let lead = async {
        if is_unfounded {
            raft.initialize(BTreeMap::from([(*raft.node_id(), EmptyNode {})])).await?;
        } else if !led_before {
            // Only a former leader campaigns at once by itself.
            raft.trigger().elect(false).await?;
        }
        let has_caught_up = |metrics: &Metrics| {
            metrics.state.is_leader()
                && metrics.last_applied.is_some_and(|id| id.leader_id.term == metrics.current_term)
        };
        raft.wait(None).metrics(has_caught_up, "lead").await?;
        Ok::<_, Box<dyn std::error::Error>>(())
    };
    lead.await.map_err(|error| halted(host.replica.group, error))
}

/// Runs the node's tasks once its groups have started, and ends everything when the store stops.
async fn supervise(node: Arc<Node>, mut tasks: JoinSet<()>, all_started: tokio::sync::oneshot::Receiver<()>) {
    let run = async {
        all_started.await.map_err(|_| StorageError::Closed)?;
        tasks.spawn(gossip::keep_view(node.clone()));
        tasks.spawn(keeper::keep_watch(node.clone()));
        tasks.spawn(keeper::become_ready(node.clone()));
        if let Some(transport) = node.transport.clone() {
            tasks.spawn(peer::serve(node.clone(), transport));
            tasks.spawn(gossip::keep_talking(node.clone()));
            tasks.spawn(steward::keep_stewarding(node.clone()));
            node.options
                .takeover_after
                .map(|patience| tasks.spawn(takeover::take_over_when_due(node.clone(), patience)));
            node.lost_peer
                .clone()
                .map(|address| tasks.spawn(takeover::seek_lost_peer(node.clone(), address)));
        }
        let any_panic = async {
            while let Some(ended) = tasks.join_next().await {
                ended.map_err(|error| halted(0, error))?;
            }
            Ok(())
        };
        tokio::try_join!(biased; keeper::follow_directory(node.clone()), keeper::keep_checkpointing(node.clone()), any_panic)
    };
    tokio::select! {
        biased;
        _ = node.store.stopped() => {}
        Err(error) = run => node.store.stop(error),
    }
    tasks.shutdown().await;
    node.drop_links(None);
    join_all(node.hosts.iter().map(|host| host.stop())).await;
}
