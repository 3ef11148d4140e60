//! Three nodes in one process, which talk to each other over loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use pheme_broker::cluster::{ClusterOptions, PeerOptions, Profile, TcpNetwork};
use pheme_broker::{BrokerOptions, NewTopic, NodeId, Topic};
use pheme_kafka::KafkaOptions;
use pheme_storage::{MasterKey, TestDisk};
use tokio::net::TcpListener;
use tokio::sync::{RwLock, RwLockWriteGuard};

use super::network::GatedNetwork;
use super::{TestServer, eventually, in_time, until};

pub(crate) struct TestCluster {
    /// Those that are alive, by id.
    pub(crate) nodes: Vec<TestServer>,
    gates: Vec<Arc<RwLock<()>>>,
}

impl TestCluster {
    /// Returns once every node has every shard, and leads its share.
    pub(crate) async fn start() -> Self {
        let (mut nodes, mut founder) = (Vec::new(), None::<SocketAddr>);
        let gates: Vec<_> = (0..3).map(|_| Arc::default()).collect();
        for (seed, gate) in (0..).zip(&gates) {
            let bind = async || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
            let (kafka, peer) = (bind().await, bind().await);
            let peer_address = peer.local_addr().unwrap();
            let clients = [("kafka".to_owned(), kafka.local_addr().unwrap().to_string())].into();
            let cluster = ClusterOptions {
                profile: Profile { peer: peer_address.to_string(), clients, ..Profile::default() },
                peers: Some(PeerOptions {
                    network: Arc::new(GatedNetwork { tcp: TcpNetwork(peer), gate: Arc::clone(gate) }),
                    secret: MasterKey::from_bytes([1; 32]),
                }),
                join: founder.map(|address| address.to_string()),
                ..ClusterOptions::default()
            };
            founder.get_or_insert(peer_address);
            let options = BrokerOptions { shards: 3, cluster, ..BrokerOptions::default() };
            let node =
                in_time(TestServer::open_on(kafka, TestDisk::new(seed), options, KafkaOptions::default()))
                    .await;
            in_time(node.broker.cluster().ready()).await;
            nodes.push(node);
        }
        let is_settled = |node: &TestServer| {
            let status = node.broker.cluster().status();
            let mut groups = status.groups.iter();
            status.nodes.len() == 3
                && status.is_settled
                && groups.all(|group| group.leader == group.preferred_leader)
        };
        eventually(async || nodes.iter().all(is_settled)).await;
        Self { nodes, gates }
    }

    pub(crate) async fn topic(&self, name: &str, partitions: u32) -> Arc<Topic> {
        let broker = &self.nodes[0].broker;
        let topic = NewTopic { partitions: Some(partitions), ..NewTopic::named(name) };
        until(async || broker.create_topic(topic.clone()).await.ok().or_else(|| broker.topic(name))).await
    }

    pub(crate) fn node(&self, id: i32) -> &TestServer {
        self.nodes.iter().find(|node| node.id() == id).expect("that node is not alive")
    }

    /// The node that leads a topic's first partition, once one does.
    pub(crate) async fn leader_of(&self, topic: &Topic) -> &TestServer {
        let partition = topic.partition(0).unwrap();
        until(async || self.nodes.iter().find(|node| node.broker.leading_epoch(partition).is_some())).await
    }

    pub(crate) async fn coordinator_of(&self, group: &str) -> &TestServer {
        until(async || self.nodes.iter().find(|node| node.broker.groups().check_coordinator(group).is_ok()))
            .await
    }

    /// Holds back all that a node's peers send it, until the guard is dropped.
    pub(crate) async fn deafen(&self, id: i32) -> RwLockWriteGuard<'_, ()> {
        self.gates[id as usize - 1].write().await
    }

    /// Cuts a node's power, for good.
    pub(crate) async fn kill(&mut self, id: i32) {
        let mut node = self.nodes.extract_if(.., |node| node.id() == id).next().unwrap();
        node.disk.cut_power();
        node.shut_down().await;
        // Its last checkpoint fails, as it should.
        let _ = in_time(node.broker.close()).await;
    }
}

impl TestServer {
    pub(crate) fn id(&self) -> i32 {
        self.broker.node_id().0
    }

    /// Makes this node a follower of everything, for good.
    pub(crate) async fn step_down(&self) {
        let cluster = self.broker.cluster();
        cluster.hand_over().await;
        let is_elsewhere = |leader: Option<NodeId>| leader.is_some_and(|leader| leader != cluster.node_id());
        eventually(async || cluster.status().groups.iter().all(|group| is_elsewhere(group.leader))).await;
    }
}
