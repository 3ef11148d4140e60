use std::sync::Arc;

use pheme_broker::cluster::{ClusterOptions, PeerOptions, Profile, TcpNetwork};
use pheme_broker::{BrokerOptions, NodeId};
use pheme_storage::{MasterKey, TestDisk};

use super::node::bind;
use super::{TestNode, eventually};

/// Three nodes, called `s1` to `s3`, which talk to each other over loopback.
pub(crate) struct TestCluster {
    /// Those that are alive, by id.
    pub(crate) nodes: Vec<TestNode>,
}

impl TestNode {
    /// A node with a peer port. It joins the node with that peer address, or else is alone.
    pub(crate) async fn start_peer(name: &str, join: Option<String>) -> Self {
        let (http, peer) = (bind().await, bind().await);
        let profile = Profile {
            name: name.to_owned(),
            peer: peer.local_addr().unwrap().to_string(),
            clients: [("http".to_owned(), http.local_addr().unwrap().to_string())].into(),
            ..Profile::default()
        };
        let peers =
            PeerOptions { network: Arc::new(TcpNetwork(peer)), secret: MasterKey::from_bytes([1; 32]) };
        let cluster = ClusterOptions { profile, peers: Some(peers), join, ..ClusterOptions::default() };
        Self::open(http, TestDisk::new(1), BrokerOptions { shards: 3, cluster, ..BrokerOptions::default() })
            .await
    }
}

impl TestCluster {
    /// Returns once every node has every shard, and leads one.
    pub(crate) async fn start() -> Self {
        let mut nodes = Vec::<TestNode>::new();
        for name in ["s1", "s2", "s3"] {
            let founder = nodes.first().map(|node| node.broker.options().cluster.profile.peer.clone());
            nodes.push(TestNode::start_peer(name, founder).await);
        }
        let is_settled = |node: &TestNode| {
            let status = node.broker.cluster().status();
            let is_led_as_planned = status.groups.iter().all(|group| group.leader == group.preferred_leader);
            status.nodes.len() == 3 && status.is_settled && is_led_as_planned
        };
        eventually(async || nodes.iter().all(is_settled)).await;
        Self { nodes }
    }

    pub(crate) fn node(&self, id: NodeId) -> &TestNode {
        self.nodes.iter().find(|node| node.broker.node_id() == id).expect("that node is not alive")
    }

    /// Any node but this one.
    pub(crate) fn other_than(&self, id: NodeId) -> &TestNode {
        self.nodes.iter().find(|node| node.broker.node_id() != id).unwrap()
    }

    /// The node that leads a partition, once one does.
    pub(crate) async fn leader_of(&self, partition: pheme_broker::Partition) -> NodeId {
        let leads = |node: &&TestNode| node.broker.leading_epoch(partition).is_some();
        super::until(async || self.nodes.iter().find(leads)).await.broker.node_id()
    }

    /// Cuts a node's power, for good.
    pub(crate) async fn kill(&mut self, id: NodeId) {
        let node = self.nodes.extract_if(.., |node| node.broker.node_id() == id).next().unwrap();
        node.kill().await;
    }
}
