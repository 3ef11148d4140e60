//! Nodes to test against, and a client that says what came back when that is not what was expected.

mod call;
mod cluster;
mod data;
mod node;

use std::time::Duration;

pub(crate) use call::Call;
pub(crate) use cluster::TestCluster;
pub(crate) use data::{on_topic, values};
pub(crate) use node::TestNode;
use tokio::time::{sleep, timeout};

/// Fails the test if `work` takes far longer than even a loaded machine needs.
pub(crate) async fn in_time<T>(work: impl IntoFuture<Output = T>) -> T {
    timeout(Duration::from_secs(60), work).await.expect("the test waited too long")
}

/// Polls until there is something.
pub(crate) async fn until<T>(mut look: impl AsyncFnMut() -> Option<T>) -> T {
    in_time(async {
        loop {
            match look().await {
                Some(found) => return found,
                None => sleep(Duration::from_millis(10)).await,
            }
        }
    })
    .await
}

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    until(async || holds().await.then_some(())).await;
}
