use std::collections::BTreeMap;
use std::time::Duration;

use pheme_broker::ReadError;
use pheme_broker::batch::Compression;
use pheme_storage::TestDisk;

use crate::support::{Stream, batch_of, open, pass_seconds, segment_bytes};

const COMPACT: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.ms", "500"), ("min.cleanable.dirty.ratio", "0")];

#[tokio::test(start_paused = true)]
async fn a_topic_keeps_everything_by_default() {
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[]).await;
    stream.put("k", Some("1")).await;
    stream.put("k", Some("2")).await;

    tokio::time::advance(Duration::from_secs(400 * 24 * 60 * 60)).await;
    pass_seconds(3).await;

    assert_eq!(stream.offsets().await, [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn retention_by_time_counts_from_the_append_and_gives_the_disk_back() {
    let disk = TestDisk::new(0);
    let stream = Stream::create(&open(&disk).await, "t", &[("retention.ms", "10000")]).await;
    for _ in 0..30 {
        stream.put("stamped in 1970", Some(&"v".repeat(1000))).await;
    }
    pass_seconds(6).await;
    stream.put("later", None).await;
    pass_seconds(3).await;
    assert_eq!(stream.bounds(), (0, 31));

    pass_seconds(3).await;
    assert_eq!(stream.offsets().await, [30]);
    assert!(matches!(stream.try_read(29, 1000).await, Err(ReadError::OutOfRange(_))));

    pass_seconds(10).await;
    assert_eq!(segment_bytes(&disk), 0);
    let stream = Stream::of(&open(&disk.reboot()).await, "t", 0);
    assert_eq!(stream.bounds(), (31, 31));
    assert_eq!(stream.put("k", None).await, 31);
}

#[tokio::test(start_paused = true)]
async fn retention_by_size_keeps_just_over_the_limit_while_writing_goes_on() {
    let disk = TestDisk::new(0);
    let settings = [("retention.bytes", "20000"), ("segment.bytes", "10000")];
    let stream = Stream::create(&open(&disk).await, "t", &settings).await;
    let batch = batch_of(Compression::None, None, &[(0, "k", Some(&"v".repeat(900)))]);
    for round in 1..=5 {
        for _ in 0..60 {
            stream.send(batch.clone()).await.unwrap();
        }
        pass_seconds(12).await;

        let kept = 20_000_usize.div_ceil(batch.len()) as i64;
        assert_eq!(stream.offsets().await, (round * 60 - kept..round * 60).collect::<Vec<_>>());
        assert!(segment_bytes(&disk) < 100_000, "{}", segment_bytes(&disk));
    }
}

#[tokio::test(start_paused = true)]
async fn compaction_leaves_exactly_the_latest_record_of_each_key_at_its_offset() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut disk = TestDisk::new(3);
    let settings = [&COMPACT[..], &[("segment.bytes", "5000")]].concat();
    let mut stream = Stream::create(&open(&disk).await, "t", &settings).await;
    let mut latest = BTreeMap::new();
    for _ in 0..4 {
        for _ in 0..60 {
            let record = |_| {
                (
                    format!("k{}", random.u8(..50)),
                    (random.u8(..5) > 0).then(|| "v".repeat(random.usize(..300))),
                )
            };
            let owned: Vec<_> = (0..4).map(record).collect();
            let records: Vec<_> =
                owned.iter().map(|(key, value)| (0, key.as_str(), value.as_deref())).collect();
            let codec = random.choice([Compression::None, Compression::Lz4, Compression::Zstd]).unwrap();
            let base = stream.send(batch_of(codec, None, &records)).await.unwrap().base_offset.0;
            latest.extend(
                (base..).zip(owned).map(|(offset, (key, value))| (key.clone(), (offset, key, value))),
            );
        }
        pass_seconds(3).await;

        let mut expected: Vec<_> = latest.values().cloned().collect();
        expected.sort();
        assert_eq!(stream.read_all().await, expected);
        for from in 0..stream.bounds().1 {
            let rest = &expected[expected.partition_point(|row| row.0 < from)..];
            assert!(rest.len() > 5 || stream.try_read(from, 1).await.unwrap() == rest);
        }
        disk = disk.reboot();
        stream = Stream::of(&open(&disk).await, "t", 0);
    }
    pass_seconds(15).await;
    assert!(segment_bytes(&disk) < 60_000, "{}", segment_bytes(&disk));
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_stays_for_its_retention_after_the_pass_that_removed_its_value() {
    let settings =
        [&COMPACT[..], &[("delete.retention.ms", "8000"), ("min.compaction.lag.ms", "20000")]].concat();
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &settings).await;
    stream.put("gone", Some("value")).await;
    stream.put("gone", None).await;
    stream.put("last", None).await;

    pass_seconds(19).await;
    assert_eq!(stream.offsets().await, [0, 1, 2]);
    pass_seconds(8).await;
    assert_eq!(stream.offsets().await, [1, 2]);
    pass_seconds(5).await;
    assert_eq!(stream.offsets().await, [2], "the last record stays, so that readers reach the end");

    stream.put("new", Some("value")).await;
    pass_seconds(22).await;
    assert_eq!(stream.offsets().await, [3]);
}

#[tokio::test(start_paused = true)]
async fn compaction_spares_the_segment_being_written_and_ignores_retention() {
    let settings = [("cleanup.policy", "compact"), ("retention.ms", "1000")];
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &settings).await;
    for _ in 0..40 {
        stream.put("k", Some(&"v".repeat(500))).await;
    }

    pass_seconds(5).await;

    assert_eq!(stream.offsets().await.len(), 40);
}

#[tokio::test(start_paused = true)]
async fn a_compacted_log_is_not_rewritten_after_a_restart() {
    let disk = TestDisk::new(0);
    let stream = Stream::create(&open(&disk).await, "t", &COMPACT).await;
    stream.put("k", Some("1")).await;
    stream.put("k", Some("2")).await;
    pass_seconds(3).await;
    stream.broker.close().await.unwrap();
    let disk = disk.reboot();
    let before = crate::support::files(&disk, "segment-");

    let stream = Stream::of(&open(&disk).await, "t", 0);
    pass_seconds(15).await;

    assert_eq!(stream.offsets().await, [1]);
    assert_eq!(crate::support::files(&disk, "segment-"), before);
}

#[tokio::test(start_paused = true)]
async fn compaction_of_more_than_the_free_disk_finishes_without_refusing_writers() {
    let disk = TestDisk::new(0);
    let settings =
        [("cleanup.policy", "compact"), ("segment.bytes", "50000"), ("min.compaction.lag.ms", "5000")];
    let stream = Stream::create(&open(&disk).await, "t", &settings).await;
    for key in (0..1).chain(0..300) {
        stream.put(&key.to_string(), Some(&"v".repeat(5000))).await;
    }
    let used_bytes: u64 = crate::support::files(&disk, "").iter().map(|(_, size)| size).sum();
    disk.set_capacity(used_bytes + 500_000);
    let (late_segment, _) = crate::support::files(&disk, "segment-").remove(25);

    for _ in 0..8 {
        pass_seconds(1).await;
        stream.put("k", None).await;
    }
    pass_seconds(12).await;

    assert_eq!(stream.offsets().await[..300], (1..=300).collect::<Vec<_>>());
    assert!(crate::support::files(&disk, &late_segment).is_empty());
}
