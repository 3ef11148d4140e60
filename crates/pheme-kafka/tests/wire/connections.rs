//! Pipelining, clients that leave, and shutdown.

use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[tokio::test]
async fn pipelined_requests_share_syncs_and_are_not_answered_before_them() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let syncs_before = server.disk.syncs();
    let held = server.disk.hold_syncs();
    let mut tickets = Vec::new();
    for _ in 0..100 {
        tickets.push(client.send(9, &produce_request(&topic, [batch(&["a"])])).await);
    }
    server.has_received("Produce", 100).await;
    assert_eq!(server.metric("sent_bytes_total"), 0);

    drop(held);
    for (offset, ticket) in (0..).zip(tickets) {
        assert_eq!(client.receive(ticket).await.responses[0].partition_responses[0].base_offset, offset);
    }
    let syncs = server.disk.syncs() - syncs_before;
    assert!(syncs <= 10, "100 requests took {syncs} syncs");
}

#[tokio::test]
async fn a_connection_reads_only_so_far_ahead_of_the_disk() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let held = server.disk.hold_syncs();
    let request = frame(9, 0, &produce_request(&topic, [batch(&["a"])]).with_acks(0));
    client.send_bytes(&request.repeat(1100)).await;
    server.has_received("Produce", 1024).await;
    server.client().await.call(3, &ApiVersionsRequest::default()).await;
    assert_eq!(server.metric("requests_total{api=\"Produce\"}"), 1024);

    drop(held);
    assert_eq!(client.list_offset(&topic, LATEST).await.offset, 1100);
}

#[tokio::test]
async fn replies_come_in_order_and_reads_see_earlier_writes_even_unacknowledged_ones() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let produce = |value, acks| produce_request(&topic, [batch(&[value])]).with_acks(acks);
    let held = server.disk.hold_syncs();
    client.send(9, &produce("a", 0)).await;
    let second = client.send(9, &produce("b", 1)).await;
    client.send(9, &produce("c", 0)).await;
    let latest = client.send(7, &list_offsets_request(&topic, LATEST)).await;
    client.send(9, &produce("d", 0)).await;
    let fetch = client.send(12, &fetch_request(&topic, 0)).await;
    let last = client.send(9, &produce("e", -1)).await;
    server.has_received("ListOffsets", 1).await;
    drop(held);

    assert_eq!(client.receive(second).await.responses[0].partition_responses[0].base_offset, 1);
    assert_eq!(client.receive(latest).await.topics[0].partitions[0].offset, 3);
    assert_eq!(values_in(&client.receive(fetch).await.responses[0].partitions[0]), ["a", "b", "c", "d"]);
    assert_eq!(client.receive(last).await.responses[0].partition_responses[0].base_offset, 4);
}

#[tokio::test]
async fn requests_may_be_cut_anywhere_on_their_way() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let mut random = fastrand::Rng::with_seed(3);
    let sizes: Vec<_> = (0..60).map(|_| 1 << random.u32(0..15)).collect();
    let stream: Vec<u8> = sizes
        .iter()
        .flat_map(|size| frame(9, 0, &produce_request(&topic, [batch_of_size(*size)]).with_acks(0)))
        .collect();
    let mut rest = &stream[..];
    while !rest.is_empty() {
        let piece = rest.split_off(..rest.len().min(1 << random.u32(0..13))).unwrap();
        client.send_bytes(piece).await;
        tokio::task::yield_now().await;
    }
    assert_eq!(values_in(&client.fetch(&topic, 0).await).iter().map(String::len).collect::<Vec<_>>(), sizes);
}

#[tokio::test]
async fn a_request_sent_during_a_long_poll_is_answered_after_it() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let poll = client.send(12, &fetch_request(&topic, 0).with_max_wait_ms(50)).await;
    server.has_received("Fetch", 1).await;
    let produce = client.send(9, &produce_request(&topic, [batch_of_size(20_000)])).await;
    assert!(batches_in(&client.receive(poll).await.responses[0].partitions[0]).is_empty());
    assert_eq!(client.receive(produce).await.responses[0].partition_responses[0].error_code, 0);
}

#[tokio::test]
async fn a_client_that_has_finished_sending_still_gets_its_replies() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let metadata = client.send(9, &metadata_request(["new"])).await;
    let produce = client.send(9, &produce_request(&topic, [batch(&["a"])])).await;
    client.socket.shutdown().await.unwrap();

    assert_eq!(client.receive(metadata).await.topics[0].error_code, 0);
    assert_eq!(client.receive(produce).await.responses[0].partition_responses[0].error_code, 0);
    assert!(client.is_closed().await);
    assert_eq!(take_warnings(), [""; 0]);
}

#[tokio::test]
async fn a_long_poll_ends_when_its_client_goes_away() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    // The second client leaves behind more requests than the server reads ahead.
    for (polls, unread_requests) in [(1, 0), (2, 1000)] {
        let mut client = server.client().await;
        client.send(12, &fetch_request(&topic, 0).with_max_wait_ms(FOR_EVER_MS)).await;
        client.send_bytes(&frame(1, 0, &MetadataRequest::default()).repeat(unread_requests)).await;
        server.has_received("Fetch", polls).await;
        drop(client);
        server.has_connections(0).await;
    }
}

#[tokio::test]
async fn shutdown_answers_queued_writes_and_long_polls_and_closes_the_rest() {
    let mut server = TestServer::start().await;
    let (topic, quiet) = (server.topic("events", 1).await, server.topic("quiet", 1).await);
    let (mut producer, mut consumer, mut idle) =
        (server.client().await, server.client().await, server.client().await);
    let poll = consumer.send(12, &fetch_request(&quiet, 0).with_max_wait_ms(FOR_EVER_MS)).await;
    let held = server.disk.hold_syncs();
    let produce = producer.send(9, &produce_request(&topic, [batch(&["a"])])).await;
    server.has_received("Produce", 1).await;
    server.has_received("Fetch", 1).await;

    server.stop.cancel();
    assert_eq!(consumer.receive(poll).await.responses[0].partitions[0].error_code, 0);
    assert!(consumer.is_closed().await && idle.is_closed().await);
    drop(held);
    assert_eq!(producer.receive(produce).await.responses[0].partition_responses[0].error_code, 0);
    server.shut_down().await;
    assert_eq!(take_warnings(), [""; 0]);
}

#[tokio::test]
async fn traffic_is_counted() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let request = frame(3, 1, &ApiVersionsRequest::default());
    client.send_bytes(&request).await;
    let reply = client.receive_frame().await.unwrap();
    assert_eq!(server.metric("connections"), 1);
    assert_eq!(server.metric("requests_total{api=\"ApiVersions\"}"), 1);
    assert_eq!(server.metric("received_bytes_total"), request.len());
    assert_eq!(server.metric("sent_bytes_total"), 4 + reply.len());
}
