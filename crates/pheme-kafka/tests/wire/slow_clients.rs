//! Clients that stall hold a bounded amount of memory, and give way to those that do not.

use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::messages::ApiVersionsRequest;
use pheme_broker::Topic;
use tokio::io::AsyncWriteExt;

use crate::support::*;

const MIB: usize = 1 << 20;
const REQUESTS_BYTES: usize = 24 * MIB;
const FETCHES_BYTES: usize = 32 * MIB;
const REQUESTS: &str = "buffered_bytes{budget=\"requests\"}";
const HUGE_REQUESTS: &str = "buffered_bytes{budget=\"huge_requests\"}";
const FETCHES: &str = "buffered_bytes{budget=\"fetches\"}";
const REPLIES: &str = "buffered_bytes{budget=\"replies\"}";
const CLOSED_AS_SLOW: &str = "refusals_total{cause=\"slow\"}";

/// The first `sent_bytes` of a produce request that claims to be `length` long.
fn unfinished(length: usize, sent_bytes: usize) -> Vec<u8> {
    let mut bytes = vec![0; 4 + sent_bytes];
    bytes[..4].copy_from_slice(&(length as u32).to_be_bytes());
    bytes[7] = 9;
    bytes
}

async fn clients(server: &TestServer, count: usize) -> Vec<Client> {
    join_all((0..count).map(|_| server.client())).await
}

/// Has more records than one reply may carry, and than a socket's buffers take.
async fn full_topic(server: &TestServer) -> Arc<Topic> {
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    for _ in 0..10 {
        client.produce(&topic, batch_of_size(1_000_000)).await;
    }
    topic
}

#[tokio::test]
async fn announcing_large_frames_takes_little_and_holds_nobody_up() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    for (length, sent_bytes, max_bytes) in
        [(2 * MIB, 100, 0), (100 * MIB, 9000, MIB), (2 * MIB, 9000, REQUESTS_BYTES * 2 / 3)]
    {
        let mut stalled = clients(&server, 50).await;
        for client in &mut stalled {
            client.send_bytes(&unfinished(length, sent_bytes)).await;
        }
        assert_eq!(server.client().await.produce(&topic, batch_of_size(1_000_000)).await.error_code, 0);
        assert!(server.metric(REQUESTS) + server.metric(HUGE_REQUESTS) <= max_bytes);
        drop(stalled);
        server.has_connections(0).await;
    }
    assert_eq!(server.metric(CLOSED_AS_SLOW), 0);
}

/// Closing them one at a time would take longer than the producer waits.
#[tokio::test]
async fn a_crowd_of_stalled_writers_is_closed_a_budgets_worth_at_a_time() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut stalled = clients(&server, 120).await;
    let (usual, huge) = (unfinished(MIB, MIB - 1), unfinished(100 * MIB, 3 * MIB));
    let starts = [&usual, &usual, &huge].into_iter().cycle();
    let stalling = async {
        join_all(stalled.iter_mut().zip(starts).map(|(client, start)| client.socket.write_all(start))).await;
        std::future::pending().await
    };
    let producing = async {
        eventually(async || server.metric(REQUESTS) > REQUESTS_BYTES - MIB).await;
        assert!(server.metric(REQUESTS) <= REQUESTS_BYTES + MIB);
        let mut client = server.client().await;
        assert_eq!(client.produce(&topic, batch(&["small"])).await.error_code, 0);
        assert_eq!(client.produce(&topic, batch_of_size(1_000_000)).await.error_code, 0);
    };
    tokio::select! {
        () = stalling => {}
        () = producing => {}
    }
    assert!(take_warnings().iter().any(|line| line.contains("too slow in sending")));

    drop(stalled);
    eventually(async || server.metric(REQUESTS) + server.metric(HUGE_REQUESTS) == 0).await;
}

#[tokio::test]
async fn more_writers_than_the_budget_holds_all_get_through() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let batch = batch_of_size(1_000_000);
    let mut writers = clients(&server, 60).await;
    let responses = join_all(writers.iter_mut().map(|writer| writer.produce(&topic, batch.clone()))).await;
    assert!(responses.iter().all(|response| response.error_code == 0));
    assert_eq!((server.end_of(&topic), server.metric(REQUESTS)), (60, 0));
}

#[tokio::test]
async fn a_request_larger_than_the_budget_gets_through() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 40).await;
    let request = produce_request(&topic, vec![batch_of_size(1_000_000); 40]);
    let response = server.client().await.call(9, &request).await;
    assert!(response.responses[0].partition_responses.iter().all(|partition| partition.error_code == 0));
}

#[tokio::test]
async fn readers_that_never_read_shrink_replies_and_are_closed_to_make_room() {
    let server = TestServer::start().await;
    let topic = full_topic(&server).await;
    let mut reader = server.client().await;
    assert_eq!(batches_in(&reader.fetch(&topic, 0).await).len(), 8);

    let mut stalled = clients(&server, 25).await;
    for client in &mut stalled {
        client.send_bytes(&frame(12, 0, &fetch_request(&topic, 0)).repeat(50)).await;
    }
    eventually(async || server.metric(FETCHES) > FETCHES_BYTES - MIB).await;
    assert!(server.metric(FETCHES) <= FETCHES_BYTES + 8 * MIB);
    assert_eq!(reader.produce(&topic, batch_of_size(100_000)).await.error_code, 0);
    assert!(!batches_in(&reader.fetch(&topic, 0).await).is_empty());
    assert!(take_warnings().iter().any(|line| line.contains("too slow in reading")));

    drop(stalled);
    eventually(async || server.metric(FETCHES) == 0).await;
}

#[tokio::test]
async fn other_unread_replies_are_bounded_too() {
    let server = TestServer::start().await;
    let names = (0..2000).map(|number| format!("{number:0>500}"));
    let request = frame(9, 0, &metadata_request(names));
    let mut stalled = clients(&server, 12).await;
    let stalling = join_all(
        stalled.iter_mut().map(async |client| while client.socket.write_all(&request).await.is_ok() {}),
    );
    let watching = eventually(async || {
        assert!(server.metric(REPLIES) <= 10 * MIB);
        server.metric(CLOSED_AS_SLOW) > 0
    });
    tokio::select! {
        _ = stalling => assert!(server.metric(CLOSED_AS_SLOW) > 0),
        () = watching => {}
    }
    server.client().await.call(3, &ApiVersionsRequest::default()).await;
}

#[tokio::test]
async fn a_long_poll_holds_no_records_while_it_waits() {
    let server = TestServer::start().await;
    let topic = full_topic(&server).await;
    let mut client = server.client().await;
    client.send(12, &fetch_request(&topic, 8).with_min_bytes(i32::MAX).with_max_wait_ms(FOR_EVER_MS)).await;
    server.has_received("Fetch", 1).await;
    eventually(async || server.metric(FETCHES) == 0).await;
}

#[tokio::test]
async fn huge_long_polls_are_cut_short_once_they_fill_their_budget() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut request = fetch_request(&topic, 0).with_max_wait_ms(FOR_EVER_MS);
    request.topics[0].partitions = vec![request.topics[0].partitions[0].clone(); 15_000];
    let mut waiting = clients(&server, 2).await;
    for client in &mut waiting {
        client.send(12, &request).await;
    }
    server.has_received("Fetch", 2).await;
    assert_eq!(server.metric(REQUESTS), 0);
    assert_eq!(server.client().await.call(12, &request).await.responses[0].partitions.len(), 15_000);
}

#[tokio::test]
async fn a_reader_that_never_reads_does_not_hold_up_shutdown() {
    let mut server = TestServer::start().await;
    let topic = full_topic(&server).await;
    let mut stalled = server.client().await;
    stalled.send_bytes(&frame(12, 0, &fetch_request(&topic, 0)).repeat(50)).await;
    eventually(async || server.metric(FETCHES) > 0).await;
    server.shut_down().await;
    assert_eq!(server.metric("connections"), 0);
}
