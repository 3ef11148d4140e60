//! A running node: its groups' Raft instances, and the tasks around them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, Config, SnapshotPolicy};
use parking_lot::Mutex;
use pheme_storage::{StorageError, Store};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::group::Proposer;
use crate::log_store::LogStore;
use crate::network::NoPeers;
use crate::node::{Member, Node, halted};
use crate::state_machine::StateMachine;
use crate::types::Raft;
use crate::{Clock, Leadership, NodeId, Term};

/// This node's part of the cluster. Dropping it stops the groups and the store, without a checkpoint.
pub struct Cluster {
    running: Running,
    supervisor: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Clone)]
struct Running {
    node: Arc<Node>,
    rafts: Arc<[Raft]>,
}

fn raft_config() -> Arc<Config> {
    Arc::new(Config {
        cluster_name: "pheme".to_owned(),
        heartbeat_interval: 250,
        election_timeout_min: 1000,
        election_timeout_max: 1500,
        // Snapshots follow the node's checkpoints, and the journal can be freed only once the
        // entries that a checkpoint covers are purged.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        purge_batch_size: 1,
        ..Config::default()
    })
}

impl Cluster {
    pub(crate) async fn start(
        node: Arc<Node>,
        proposers: Vec<Proposer>,
        clock: Clock,
    ) -> Result<Self, StorageError> {
        let starting = try_join_all((0..proposers.len()).map(|group| start_group(&node, group)));
        let rafts = tokio::select! {
            biased;
            cause = node.store.stopped() => return Err(cause),
            started = starting => started,
        };
        let rafts = match rafts {
            Ok(rafts) => rafts,
            // The store's own failure, if that is what halted the group, says more.
            Err(error) => {
                node.store.stop(error);
                return Err(node.store.stopped().await);
            }
        };
        let running = Running { node, rafts: rafts.into() };
        let mut tasks = JoinSet::new();
        for (raft, proposer) in running.rafts.iter().zip(proposers) {
            proposer.leadership.send_replace(leadership(raft));
            tasks.spawn(follow_leadership(raft.clone(), proposer.leadership.clone()));
            tasks.spawn(proposer.run(raft.clone(), running.node.store.journal().clone(), clock.clone()));
        }
        tasks.spawn(running.clone().keep_checkpointing());
        let supervisor = tokio::spawn(running.clone().supervise(tasks));
        Ok(Self { running, supervisor: Mutex::new(Some(supervisor)) })
    }

    /// The cluster's identity.
    pub fn id(&self) -> &str {
        &self.running.node.identity.cluster
    }

    /// This node's number.
    pub fn node_id(&self) -> NodeId {
        node_id(self.running.node.identity.node)
    }

    /// The store that the groups share.
    pub fn store(&self) -> &Store {
        &self.running.node.store
    }

    /// Takes a checkpoint now, which gives back the disk that logs no longer use.
    pub async fn checkpoint(&self) -> Result<(), StorageError> {
        self.running.checkpoint().await
    }

    /// As [`Cluster::checkpoint`], on this thread, and leaving the journal to the next one.
    pub fn checkpoint_blocking(&self) -> Result<(), StorageError> {
        self.running.node.checkpoint_blocking().map(drop)
    }

    /// Takes a checkpoint, so that the next start replays nothing, and stops.
    pub async fn close(&self) -> Result<(), StorageError> {
        let saved = self.running.node.checkpoint().await;
        self.store().close().await;
        let supervisor = self.supervisor.lock().take();
        if let Some(supervisor) = supervisor {
            supervisor.await.expect("the supervisor does not panic");
        }
        saved.map(drop)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.store().stop(StorageError::Closed);
    }
}

impl Running {
    async fn supervise(self, mut tasks: JoinSet<()>) {
        self.node.store.stopped().await;
        // An error here only repeats why the group stopped.
        join_all(self.rafts.iter().map(Raft::shutdown)).await;
        tasks.shutdown().await;
    }

    async fn keep_checkpointing(self) {
        loop {
            self.node.store.checkpoint_due().await;
            if let Err(error) = self.checkpoint().await {
                return self.node.store.stop(error);
            }
        }
    }

    async fn checkpoint(&self) -> Result<(), StorageError> {
        let mut mark = self.node.checkpoint().await?;
        for (raft, replica) in self.rafts.iter().zip(&self.node.replicas) {
            let covered = replica.snapshot.lock().as_ref().and_then(|snapshot| snapshot.meta.last_log_id);
            let purge = async {
                let mut metrics = raft.data_metrics();
                // A trigger is ignored while an earlier one is being served, so repeat it.
                while metrics.borrow_watched().purged < covered {
                    raft.trigger().snapshot().await.ok()?;
                    metrics.changed().await.ok()?;
                }
                Some(())
            };
            purge.await.ok_or(StorageError::Closed)?;
            mark = replica.log.lock().let_go_before(mark);
        }
        let journal = self.node.store.journal().clone();
        self.node.store.io().run(move || journal.release(mark)).await
    }
}

/// Starts a group and waits until this node leads it, with all earlier terms applied.
async fn start_group(node: &Arc<Node>, group: usize) -> Result<Raft, StorageError> {
    let id = node.identity.node;
    let led_before = node.replicas[group].log.lock().vote.is_some_and(|vote| vote.committed);
    let start = async {
        let (log_store, machine) =
            (LogStore(Member::new(node, group)), StateMachine(Member::new(node, group)));
        let raft = Raft::new(id, raft_config(), NoPeers, log_store, machine).await?;
        if !raft.is_initialized().await? {
            raft.initialize(BTreeMap::from([(id, BasicNode::default())])).await?;
        } else if !led_before {
            // Only a former leader campaigns at once by itself.
            raft.trigger().elect(false).await?;
        }
        let has_caught_up = |metrics: &openraft::RaftMetrics<_>| {
            let applied: Option<crate::types::LogId> = metrics.last_applied;
            metrics.state.is_leader() && applied.is_some_and(|id| id.leader_id.term == metrics.current_term)
        };
        raft.wait(None).metrics(has_caught_up, "lead").await?;
        Ok::<_, Box<dyn std::error::Error>>(raft)
    };
    start.await.map_err(|error| halted(group, error))
}

async fn follow_leadership(raft: Raft, published: watch::Sender<Leadership>) {
    let mut metrics = raft.server_metrics();
    while metrics.changed().await.is_ok() {
        published.send_replace(leadership(&raft));
    }
}

fn leadership(raft: &Raft) -> Leadership {
    let metrics = raft.server_metrics().borrow_watched().clone();
    Leadership {
        leader: metrics.current_leader.map(node_id),
        term: Term(metrics.vote.leader_id.term),
        voters: metrics.membership_config.voter_ids().map(node_id).collect(),
    }
}

fn node_id(raft_id: u64) -> NodeId {
    NodeId(raft_id as i32)
}
