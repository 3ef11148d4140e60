//! Nodes, clusters, and a client that shares no code with the server.

mod client;
mod cluster;
mod device;
mod node;
mod wire;

use std::time::Duration;

use tokio::time::{sleep, timeout};

pub(crate) use self::client::Client;
pub(crate) use self::cluster::Cluster;
pub(crate) use self::device::Device;
pub(crate) use self::node::{Node, SHORT_RETENTION};
pub(crate) use self::wire::*;
pub(crate) use crate::log::pass_seconds;

/// The longest that anything awaited may take.
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            sleep(Duration::from_millis(100)).await;
        }
    };
    in_time(what, poll).await;
}

pub(crate) fn payloads(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(Message::text).collect()
}

/// Payloads that count from 0, of at least this size.
pub(crate) fn numbered(count: usize, bytes: usize) -> Vec<String> {
    let pad = |text: String| " ".repeat(bytes.saturating_sub(text.len())) + &text;
    (0..count).map(|number| pad(number.to_string())).collect()
}
