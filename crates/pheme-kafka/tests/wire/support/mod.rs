//! A server to test, a typed client, and shorthands for common requests.

mod accounts;
mod client;
mod cluster;
#[path = "../../../../pheme-net/tests/listener/log.rs"]
mod log;
mod messages;
mod network;
mod server;

use std::time::Duration;

pub(crate) use self::accounts::*;
pub(crate) use self::client::{Client, announcing, frame, framed};
pub(crate) use self::cluster::TestCluster;
pub(crate) use self::log::take_warnings;
pub(crate) use self::messages::*;
pub(crate) use self::server::TestServer;

/// Reached only when a test fails.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("this should have happened by now")
}

pub(crate) async fn eventually(mut is_so: impl AsyncFnMut() -> bool) {
    until(async || is_so().await.then_some(())).await;
}

/// Tries until there is an outcome.
pub(crate) async fn until<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    in_time(async {
        loop {
            match attempt().await {
                Some(outcome) => return outcome,
                None => tokio::time::sleep(Duration::from_millis(2)).await,
            }
        }
    })
    .await
}

/// Moves the runtime's clock on. It cannot stay paused, or it would leap whenever a socket is quiet.
pub(crate) async fn skip_time(duration_ms: i32) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_millis(duration_ms as u64)).await;
    tokio::time::resume();
}
