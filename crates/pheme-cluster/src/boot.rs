//! Recovering a node from its store, and deciding whether that store is the one to go on with.
//!
//! | Found                                        | Done                                        |
//! |----------------------------------------------|---------------------------------------------|
//! | no store, no memo, nobody to join            | found a cluster of one                      |
//! | no store, and a memo or an address to join   | join                                        |
//! | a fresh node's store, and an address to join | discard it and join                         |
//! | any other lone node's, and such an address   | refuse                                      |
//! | a damaged store whose peers have copies      | join again, and only then set it aside      |
//! | a store left behind by a takeover            | the same                                    |

use std::sync::Arc;

use parking_lot::Mutex;
use pheme_storage::{Location, Logs, Recovery, StorageError, StoreId, StoreSetup};
use prost::Message;
use tokio::sync::mpsc;

use crate::cluster::Purpose;
use crate::directory::Directory;
use crate::host::Host;
use crate::identity::{Epoch, Identity};
use crate::joining::{self, Admission, Memo};
use crate::node::{Node, SavedNode};
use crate::proposer::Queued;
use crate::raft::change::{self, Unreadable};
use crate::raft::replica::{Replica, SavedReplica};
use crate::{AdminError, Clock, Cluster, ClusterOptions, Group, GroupLogs, Machine, NodeId, takeover};

/// Why a node did not start.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OpenError {
    /// Its store could not be opened.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// It was told to join a cluster, and has data of its own. Nothing was touched.
    #[error(
        "this node holds data of its own, so it cannot join another cluster; start it on an empty data folder"
    )]
    NotFresh,
    /// It is one of several, or was told to become one, and has no peer port.
    #[error("a node of a cluster needs its peer port")]
    PeersOff,
    /// It is one of several, or was told to become one, and others could not reach it.
    #[error(transparent)]
    Unadvertised(#[from] crate::Unadvertised),
    /// The cluster will not have it.
    #[error("cannot join through {address}: {refusal}")]
    Refused {
        /// The node that was asked.
        address: String,
        /// Its reason.
        refusal: AdminError,
    },
}

/// A node as of its last checkpoint, waiting to be given a machine for each of its groups.
pub struct Boot {
    pub(crate) setup: StoreSetup,
    pub(crate) options: ClusterOptions,
    pub(crate) clock: Clock,
    pub(crate) identity: Identity,
    pub(crate) lost_peer: Option<String>,
    pub(crate) hosts: Vec<Arc<Host>>,
    queues: Queues,
    logs: Logs,
    is_new: bool,
    unattached: std::vec::IntoIter<SavedReplica>,
}

pub(crate) type Queues = Vec<mpsc::UnboundedReceiver<Queued>>;

fn damaged_checkpoint(error: impl ToString) -> StorageError {
    StorageError::damaged("checkpoint", error)
}

impl Boot {
    /// How many groups still need a machine.
    pub fn unattached(&self) -> usize {
        self.unattached.len()
    }

    /// Makes the next group one that every node has a copy of. The order of groups must never change.
    pub fn attach_everywhere<M: Machine>(&mut self, machine: M) -> Result<Group<M>, StorageError> {
        self.attach(true, |_| machine)
    }

    /// Makes the next group a shard, of which the cluster keeps as many copies as its replication factor.
    pub fn attach_shard<M: Machine>(
        &mut self,
        machine: impl FnOnce(GroupLogs) -> M,
    ) -> Result<Group<M>, StorageError> {
        self.attach(false, machine)
    }

    fn attach<M: Machine>(
        &mut self,
        is_everywhere: bool,
        machine: impl FnOnce(GroupLogs) -> M,
    ) -> Result<Group<M>, StorageError> {
        let (group, node) = (self.hosts.len(), NodeId(self.identity.node));
        let mut saved = self.unattached.next().expect("a group still needs a machine");
        if self.is_new && (is_everywhere || node == NodeId::FOUNDER) {
            saved.copy = Some(node.copy(0));
        }
        let logs = GroupLogs::new(self.logs.clone(), group);
        let machine = Arc::new(Mutex::new(machine(logs.clone())));
        let replica = Replica::restore(group, machine.clone(), logs, saved).map_err(damaged_checkpoint)?;
        let (host, queue) = Host::new(replica, is_everywhere);
        self.hosts.push(host.clone());
        self.queues.push(queue);
        Ok(Group { machine, host })
    }
}

/// All that it takes to open a node, as often as that turns out to be needed.
pub(crate) struct Opener<F> {
    pub(crate) setup: StoreSetup,
    pub(crate) options: ClusterOptions,
    pub(crate) clock: Clock,
    pub(crate) groups_if_new: usize,
    pub(crate) attach: F,
}

/// A recovered node whose groups have not started, and what `attach` made.
pub(crate) type Recovered<T> = (Arc<Node>, Queues, T);

impl<T, F: Fn(&mut Boot) -> Result<T, StorageError>> Opener<F> {
    pub(crate) async fn open(&self) -> Result<(Cluster, T), OpenError> {
        let purpose = self.options.restart.as_ref().map(|restart| &restart.0);
        if let Some(Purpose::Rejoin { why, through }) = purpose {
            return self.rejoin(why, through.clone()).await;
        }
        let invitation =
            if let Some(Purpose::Join { through }) = purpose { Some(through.clone()) } else { None };
        let join = invitation.clone().or(self.options.join.clone());
        let memo = self.blocking(Memo::load).await?;
        let is_member = !memo.peers.is_empty();
        if is_member {
            self.options.profile.check_advertised()?;
        }
        let recovered = match self.blocking(|setup| StoreId::read(&*setup.disk)).await {
            Ok(None) if is_member => return self.rejoin("its store is gone", None).await,
            Ok(None) if join.is_some() => return self.join(join.as_slice()).await,
            Ok(_) => self.recover(None, is_member).await,
            Err(error) => Err(error),
        };
        let (node, queues, attached) = match recovered {
            Ok(Some(recovered)) => recovered,
            Ok(None) => return self.rejoin("it was interrupted while joining", None).await,
            // The memo opened, so the key is right even if the keyring cannot say so.
            Err(error @ StorageError::Damaged { .. }) if is_member && memo.is_replicated => {
                return self.rejoin(&error.to_string(), None).await;
            }
            Err(error) => return Err(error.into()),
        };
        let cluster = Cluster::start(node.clone(), queues).await?;
        if join.is_none() || joining::has_joined(&node) {
            return Ok((cluster, attached));
        }
        // Only now, with its groups leading, has the node applied everything that it ever acknowledged.
        match (joining::is_fresh(&node), invitation) {
            (false, Some(_)) => Ok((cluster, attached)),
            (false, None) => cluster.close().await.map_err(OpenError::from).and(Err(OpenError::NotFresh)),
            (true, _) => {
                cluster.close().await?;
                self.blocking(StoreSetup::discard).await?;
                self.join(join.as_slice()).await
            }
        }
    }

    async fn join(&self, addresses: &[String]) -> Result<(Cluster, T), OpenError> {
        self.start_as(joining::ask_to_join(&self.options, addresses, None).await?).await
    }

    /// The old store stays in place until the cluster has shown, by admitting a new node, that it can do without it.
    async fn rejoin(&self, why: &str, through: Option<String>) -> Result<(Cluster, T), OpenError> {
        tracing::warn!("this node must join its cluster afresh: {why}");
        let memo = self.blocking(Memo::load).await?;
        let addresses: Vec<_> = through.into_iter().chain(memo.peers).collect();
        let cluster = Some(memo.cluster.as_str()).filter(|cluster| !cluster.is_empty());
        let admission = joining::ask_to_join(&self.options, &addresses, cluster).await?;
        if !matches!(self.blocking(|setup| StoreId::read(&*setup.disk)).await, Ok(None)) {
            let folder = self.blocking(StoreSetup::set_aside).await?;
            tracing::warn!(
                ?folder,
                "set the old store aside within the data folder; delete it when you no longer want it"
            );
        }
        self.start_as(admission).await
    }

    async fn start_as(&self, admission: Admission) -> Result<(Cluster, T), OpenError> {
        let memo = admission.memo.clone();
        self.blocking(move |setup| memo.save(setup)).await?;
        let recovered = self.recover(Some(admission), true).await?;
        let (node, queues, attached) = recovered.expect("an admission gives a new store its identity");
        Ok((Cluster::start(node, queues).await?, attached))
    }

    /// Returns `None` if the store has no identity and must not found a cluster.
    pub(crate) async fn recover(
        &self,
        admission: Option<Admission>,
        is_member: bool,
    ) -> Result<Option<Recovered<T>>, StorageError> {
        let recovery = self.blocking(|setup| Recovery::begin(setup.clone())).await?;
        let is_new = recovery.state().is_empty();
        let new = |identity, groups| {
            let replicas = std::iter::repeat_with(SavedReplica::default).take(groups).collect();
            SavedNode { identity, replicas, lost_peer: None }
        };
        let SavedNode { identity, replicas, lost_peer } = match admission {
            _ if !is_new => SavedNode::decode(recovery.state().clone()).map_err(damaged_checkpoint)?,
            Some(Admission { identity, groups, .. }) => new(identity, groups),
            None if is_member => return Ok(None),
            None => {
                let identity = Identity {
                    cluster: self.setup.id.to_string(),
                    node: NodeId::FOUNDER.0,
                    epoch: Epoch::default(),
                };
                new(identity, 1 + self.groups_if_new)
            }
        };
        let mut boot = Boot {
            setup: self.setup.clone(),
            options: self.options.clone(),
            clock: self.clock.clone(),
            identity,
            lost_peer,
            hosts: Vec::new(),
            queues: Vec::new(),
            logs: recovery.logs().clone(),
            is_new,
            unattached: replicas.into_iter(),
        };
        let directory = boot.attach_everywhere(Directory::default())?;
        let attached = (self.attach)(&mut boot)?;
        assert_eq!(boot.unattached(), 0, "every group needs a machine");

        let hosts = boot.hosts.clone();
        recovery.carried().iter().try_for_each(|record| replay(&hosts, None, record))?;
        let store = self
            .blocking(move |_| recovery.replay(|location, record| replay(&hosts, Some(location), record)))
            .await?;
        let takes_over = matches!(&self.options.restart, Some(restart) if matches!(restart.0, Purpose::TakeOver))
            && !is_new;
        if takes_over && let Err(error) = takeover::perform(&mut boot, &directory) {
            tracing::error!("cannot take over after all: {error}");
        }
        let queues = std::mem::take(&mut boot.queues);
        let node = Node::new(store, boot, directory);
        if is_new || takes_over {
            node.checkpoint(|_| ()).await?;
        }
        Ok(Some((node, queues, attached)))
    }

    async fn blocking<R: Send + 'static>(
        &self,
        work: impl FnOnce(&StoreSetup) -> Result<R, StorageError> + Send + 'static,
    ) -> Result<R, StorageError> {
        let setup = self.setup.clone();
        self.setup.options.io.run(move || work(&setup)).await
    }
}

/// A record without a location is one that the checkpoint carries.
fn replay(hosts: &[Arc<Host>], location: Option<Location>, record: &[u8]) -> Result<(), StorageError> {
    if record.is_empty() {
        return Ok(());
    }
    let replayed = change::decode(record).and_then(|record| {
        let host = hosts.get(record.group).ok_or(Unreadable::Meaning("a record is of no group"))?;
        host.replica.replay(record, location)
    });
    replayed.map_err(|error| match location {
        Some(location) => StorageError::damaged(location.file_name(), error),
        None => damaged_checkpoint(error),
    })
}
