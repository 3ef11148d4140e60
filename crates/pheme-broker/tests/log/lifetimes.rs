use std::time::Duration;

use pheme_broker::batch::{Compression, Header};
use pheme_broker::{Offset, ReadLimit, TopicConfig};
use pheme_storage::TestDisk;
use tokio::time::sleep;

use crate::support::{Stream, open, pass_seconds, segment_bytes};
use crate::timed::{Headers, value_of};

const SHORT: Headers<'_> = &[("pheme-ttl-ms", "1000")];
const LONG: Headers<'_> = &[("pheme-ttl-ms", "900000")];

/// What a Kafka consumer at `from` is sent: each batch's last offset, and its number of records unless it is a marker.
async fn fetch(stream: &Stream, from: i64) -> Vec<(i64, Option<i32>)> {
    let limit = ReadLimit { max_bytes: 1 << 20, at_least_one: true };
    let fetched = stream.broker.fetch(stream.partition, Offset(from), limit).await.unwrap();
    let outline = |batch: &pheme_broker::StoredBatch| {
        let header = Header::read(&batch.to_vec()).unwrap();
        (batch.last_offset().0, (!header.is_control()).then_some(header.record_count))
    };
    fetched.batches.iter().map(outline).collect()
}

#[tokio::test(start_paused = true)]
async fn expired_records_are_left_out_of_their_batches_and_a_marker_leads_to_the_end() {
    for codec in Compression::ALL {
        let disk = TestDisk::new(0);
        let stream = Stream::create(&open(&disk).await, "t", &[]).await;
        for records in
            [&[("0", SHORT), ("1", &[]), ("2", SHORT)][..], &[("3", SHORT)], &[("4", LONG), ("5", SHORT)]]
        {
            stream.send(stream.batch(codec, None, records)).await.unwrap();
        }
        let first = stream.messages_from(Offset(0)).await[0].timestamp.0;
        sleep(Duration::from_millis((first + 1000 - stream.now()) as u64)).await;
        assert_eq!(stream.values().await.len(), 6);
        sleep(Duration::from_millis(1)).await;
        assert_eq!(stream.values().await[0], "1");

        sleep(Duration::from_millis(50)).await;
        assert_eq!(stream.values().await, ["1", "4"]);
        stream.broker.close().await.unwrap();
        let stream = Stream::of(&open(&disk).await, "t", 0);
        assert_eq!(fetch(&stream, 0).await, [(1, Some(1)), (4, Some(1)), (5, None)]);
        assert_eq!(fetch(&stream, 2).await, [(4, Some(1)), (5, None)]);
        assert_eq!(fetch(&stream, 5).await, [(5, None)]);
        assert_eq!(fetch(&stream, 6).await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_topics_lifetime_gives_the_disk_back_and_a_reader_who_was_away_keeps_its_place() {
    let disk = TestDisk::new(0);
    let stream = Stream::create(&open(&disk).await, "t", &[("pheme.ttl.ms", "5000")]).await;
    for _ in 0..50 {
        stream.post(&"x".repeat(2000), &[]).await.unwrap();
    }
    assert!(segment_bytes(&disk) > 50_000);

    pass_seconds(25).await;
    assert_eq!((segment_bytes(&disk), stream.bounds()), (0, (0, 50)));
    assert_eq!(fetch(&stream, 7).await, [(49, None)]);

    stream.post("stays", LONG).await.unwrap();
    stream.post("goes", &[]).await.unwrap();
    pass_seconds(25).await;
    stream.broker.close().await.unwrap();
    let read = Stream::of(&open(&disk).await, "t", 0).messages_from(Offset(7)).await;
    assert_eq!(
        read.iter().map(|message| (message.offset.0, value_of(message))).collect::<Vec<_>>(),
        [(50, "stays".to_owned())]
    );
    assert_eq!(read[0].expires.map(|expires| expires.0 - read[0].timestamp.0), Some(900_000));
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_runs_on_while_its_message_is_held() {
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[]).await;
    stream.post("brief", &[("pheme-delay-ms", "2000"), ("pheme-ttl-ms", "3500")]).await.unwrap();

    pass_seconds(3).await;
    assert_eq!(stream.values().await, ["brief"]);
    pass_seconds(1).await;
    assert!(stream.values().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn compaction_keeps_what_a_batch_says_of_lifetimes() {
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "500"), ("pheme.ttl.ms", "9000")];
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &settings).await;
    let keyed =
        |key: &'static str| pheme_broker::Draft { key: Some(key.into()), ..crate::timed::draft(key, &[]) };
    stream.broker.send(&stream.topic, ["a", "a", "b"].map(keyed).into(), None).await.unwrap();

    pass_seconds(5).await;
    assert_eq!(stream.values().await, ["a", "b"]);
    sleep(Duration::from_millis(4100)).await;
    assert!(stream.values().await.is_empty());
}

#[test]
fn a_topic_whose_records_would_all_expire_while_held_is_refused() {
    let refusal = TopicConfig::parse([("pheme.delay.ms", "2000"), ("pheme.ttl.ms", "1000")]).unwrap_err();
    assert!(refusal.to_string().contains("expire before it is due"), "{refusal}");
}
