//! `pheme cluster`, and waiting for a cluster to get somewhere.

use std::thread;
use std::time::{Duration, Instant};

use pheme_broker::cluster::{NodeState, Status};

use super::server::DEADLINE;
use super::{BINARY, Exit, Home, Kafka, Server, holds};

const TOPIC: &str = "orders";

impl Home {
    /// Runs `pheme cluster` against this HTTP address, and returns how it ended and what it printed.
    pub(crate) fn ask_at(&self, address: &str, words: &str) -> (Exit, String) {
        let mut command = self.program(BINARY);
        let output = command
            .arg("cluster")
            .args(words.split_whitespace())
            .env("PHEME_SERVER", address)
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (Exit { status: output.status.code(), log: text(output.stderr) }, text(output.stdout))
    }

    /// What a command that must succeed prints.
    #[track_caller]
    pub(crate) fn ask(&self, server: &Server, words: &str) -> String {
        let (exit, output) = self.ask_at(server.reported("http"), words);
        assert_eq!(exit.status, Some(0), "{exit:?}");
        output
    }

    pub(crate) fn ask_in_vain(&self, server: &Server, words: &str) -> Exit {
        self.ask_at(server.reported("http"), words).0
    }

    pub(crate) fn join(&self, member: &Server, flags: &str) -> Server {
        self.start(&format!("--join {} {flags}", member.reported("peer")))
    }
}

impl Server {
    /// `None` while the node's broker is closed.
    pub(crate) fn cluster(&self) -> Option<Status> {
        serde_json::from_str(self.get("/v1/cluster").split_once("\r\n\r\n")?.1).ok()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.get("/readyz").starts_with("HTTP/1.1 200 ")
    }
}

#[track_caller]
pub(crate) fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Waits until all of these agree that they are the cluster, with every copy and leader in its place.
#[track_caller]
pub(crate) fn settled(servers: &[&Server]) -> Status {
    let is_settled = |status: &Status| {
        status.is_settled
            && status.nodes.len() == servers.len()
            && status.nodes.iter().all(|node| node.state == NodeState::Up)
            && status.groups.iter().all(|group| group.leader == group.preferred_leader)
    };
    let view = |server: &&Server| server.cluster().filter(|status| is_settled(status) && server.is_ready());
    eventually(|| servers.iter().map(view).collect::<Option<Vec<_>>>()).remove(0)
}

fn leader(server: &Server) -> Option<Kafka> {
    let metadata = server.kafka().metadata(TOPIC);
    let leader = metadata.topics[0].partitions.first()?.leader_id;
    let broker = metadata.brokers.iter().find(|broker| broker.node_id == leader)?;
    Some(Kafka::connect(&format!("{}:{}", broker.host, broker.port)))
}

/// Stores a value through whichever node leads.
#[track_caller]
pub(crate) fn write(server: &Server, value: &str) {
    eventually(|| leader(server)?.produce(TOPIC, "key", value));
}

/// Waits until whichever node leads gives this value back.
#[track_caller]
pub(crate) fn read(server: &Server, value: &str) {
    eventually(|| holds(&leader(server)?.fetch(TOPIC, 0), value).then_some(()));
}
