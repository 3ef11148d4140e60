//! Nodes that share the test's runtime and its virtual time, and reach each other through pipes.

use std::collections::BTreeMap;
use std::io;
use std::ops::Index;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use pheme_broker::BrokerOptions;
use pheme_broker::cluster::{ClusterOptions, Network, PeerOptions, Profile, Socket};
use pheme_storage::{MasterKey, TestDisk};
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Client, Hello, Node, eventually, in_time};

const PIPE_BYTES: usize = 256 << 10;

/// By address: where new connections go, and what ends all of that node's.
type Switch = Arc<Mutex<BTreeMap<String, (mpsc::UnboundedSender<DuplexStream>, CancellationToken)>>>;

struct Port {
    switch: Switch,
    unplugged: CancellationToken,
    arrivals: tokio::sync::Mutex<mpsc::UnboundedReceiver<DuplexStream>>,
}

impl Network for Port {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        async move {
            let here = self.unplugged.clone();
            let found = self.switch.lock().get(address).cloned();
            let found = found.filter(|(_, there)| !here.is_cancelled() && !there.is_cancelled());
            let (arrivals, there) = found.ok_or(io::ErrorKind::ConnectionRefused)?;
            let ((near, mut one), (mut other, far)) = (duplex(PIPE_BYTES), duplex(PIPE_BYTES));
            arrivals.send(far).map_err(|_| io::ErrorKind::ConnectionRefused)?;
            tokio::spawn(async move {
                here.run_until_cancelled(there.run_until_cancelled(copy_bidirectional(&mut one, &mut other)))
                    .await
            });
            Ok(Box::new(near) as Box<dyn Socket>)
        }
        .boxed()
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        async {
            let Some(stream) = self.arrivals.lock().await.recv().await else {
                return std::future::pending().await;
            };
            Ok(Box::new(stream) as Box<dyn Socket>)
        }
        .boxed()
    }
}

/// Nodes are numbered from 1, as their ids are.
pub(crate) struct Cluster {
    nodes: BTreeMap<usize, Node>,
    switch: Switch,
    options: BrokerOptions,
}

impl Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, number: usize) -> &Node {
        &self.nodes[&number]
    }
}

fn address(number: usize) -> String {
    format!("n{number}:7070")
}

impl Cluster {
    pub(crate) async fn of(nodes: usize) -> Self {
        let mut cluster =
            Self { nodes: BTreeMap::new(), switch: Switch::default(), options: Node::options() };
        for number in 1..=nodes {
            cluster.start(number, TestDisk::new(number as u64)).await;
        }
        cluster.settle().await;
        cluster
    }

    /// With an empty disk it joins the others.
    pub(crate) async fn start(&mut self, number: usize, disk: TestDisk) {
        let ((sender, arrivals), unplugged) = (mpsc::unbounded_channel(), CancellationToken::new());
        self.switch.lock().insert(address(number), (sender, unplugged.clone()));
        let network = Arc::new(Port { switch: self.switch.clone(), unplugged, arrivals: arrivals.into() });
        let cluster = ClusterOptions {
            profile: Profile { name: format!("n{number}"), peer: address(number), ..Profile::default() },
            peers: Some(PeerOptions { network, secret: MasterKey::from_bytes([1; 32]) }),
            join: self.nodes.keys().next().copied().map(address),
            ..ClusterOptions::default()
        };
        let node = Node::open(disk, BrokerOptions { cluster, ..self.options.clone() }).await.unwrap();
        in_time("a node to be ready", node.broker.cluster().ready()).await;
        self.nodes.insert(number, node);
    }

    /// Waits until every copy and leader is in its place.
    pub(crate) async fn settle(&self) {
        let is_settled = |node: &Node| {
            let status = node.broker.cluster().status();
            let is_led_as_planned = status
                .groups
                .iter()
                .all(|group| group.leader.is_some() && group.leader == group.preferred_leader);
            status.nodes.len() == self.nodes.len() && status.is_settled && is_led_as_planned
        };
        eventually("the cluster to settle", async || self.nodes.values().all(is_settled)).await;
    }

    /// The node that leads the shard with the clients' state, once one does. A client must have connected before.
    pub(crate) async fn keeper(&self) -> usize {
        let leads = |node: &Node| {
            let partition = node.broker.topic("mqtt").and_then(|topic| topic.partition(0));
            partition.is_some_and(|partition| node.broker.leading_epoch(partition).is_some())
        };
        eventually("a keeper", async || self.nodes.values().any(leads)).await;
        *self.nodes.iter().find(|(_, node)| leads(node)).unwrap().0
    }

    /// The running nodes but this one.
    pub(crate) fn others(&self, number: usize) -> Vec<usize> {
        self.nodes.keys().copied().filter(|&other| other != number).collect()
    }

    /// Tries again while the node is unavailable, as a client would.
    pub(crate) async fn connect(&self, number: usize, hello: &Hello) -> Client {
        let mut client = None;
        eventually("a CONNACK", async || {
            client = self[number].try_connect(hello).await.ok();
            client.is_some()
        })
        .await;
        client.unwrap()
    }

    /// Cuts a node off from the others until it is next started. Its clients still reach it.
    pub(crate) fn isolate(&self, number: usize) {
        self.switch.lock()[&address(number)].1.cancel();
    }

    /// Cuts a node's power, and gives its disk.
    pub(crate) async fn kill(&mut self, number: usize) -> TestDisk {
        self.isolate(number);
        self.nodes.remove(&number).unwrap().kill().await
    }
}
