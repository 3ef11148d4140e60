use std::time::Duration;

use futures_util::FutureExt;
use pheme_broker::batch::{Compression, Producer};
use pheme_broker::{LeaderEpoch, Offset, PublishError, ReadError, ReadLimit, Timestamp};
use pheme_storage::TestDisk;

use crate::support::{Row, Stream, batch_of, open, pass_seconds};

const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

/// Writes batches of random sizes, codecs and timestamps, and returns each record with its timestamp.
async fn fill(stream: &Stream, random: &mut fastrand::Rng, batches: usize) -> Vec<(Row, i64)> {
    let mut written = Vec::new();
    for _ in 0..batches {
        let values: Vec<_> = (0..random.usize(1..6)).map(|_| "v".repeat(random.usize(0..700))).collect();
        let records: Vec<_> =
            values.iter().map(|value| (random.i64(0..10_000), "k", Some(value.as_str()))).collect();
        let base = stream
            .send(batch_of(random.choice(CODECS).unwrap(), None, &records))
            .await
            .unwrap()
            .base_offset
            .0;
        let rows = (base..)
            .zip(records)
            .map(|(offset, (time, key, value))| ((offset, key.into(), value.map(Into::into)), time));
        written.extend(rows);
    }
    written
}

#[tokio::test(start_paused = true)]
async fn any_offset_and_fetch_size_reads_what_was_written_from_memory_and_disk_and_after_restarts() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut disk = TestDisk::new(1);
    let mut stream = Stream::create(&open(&disk).await, "t", &[("segment.bytes", "30000")]).await;
    let mut rows = Vec::new();
    for closes_cleanly in [true, false, false, true] {
        rows.extend(fill(&stream, &mut random, 70).await.into_iter().map(|(row, _)| row));
        for max_bytes in [1, 500, 5000, 1 << 20] {
            let from = random.usize(..rows.len());
            assert_eq!(stream.try_read(from as i64, max_bytes).await.unwrap(), rows[from..]);
        }
        if closes_cleanly {
            stream.broker.close().await.unwrap();
        }
        disk = disk.reboot();
        stream = Stream::of(&open(&disk).await, "t", 0);
        assert_eq!(stream.read_all().await, rows);
    }
}

#[tokio::test(start_paused = true)]
async fn a_time_finds_the_first_record_at_or_after_it_though_timestamps_are_out_of_order() {
    let mut random = fastrand::Rng::with_seed(2);
    let settings = [("segment.bytes", "9000"), ("retention.bytes", "40000")];
    let stream = Stream::create(&open(&TestDisk::new(2)).await, "t", &settings).await;
    let mut written = fill(&stream, &mut random, 200).await;
    pass_seconds(2).await;
    written.drain(..stream.bounds().0 as usize);
    assert!(stream.bounds().0 > 0 && written.len() > 100);
    let first_from =
        |time| written.iter().find(|(_, at)| *at >= time).map(|(row, at)| (Offset(row.0), Timestamp(*at)));

    for time in (0..10_200).step_by(50).chain(9_950..10_001) {
        let found = stream.broker.offset_for_time(stream.partition, Timestamp(time)).await.unwrap();
        assert_eq!(found.map(|found| (found.offset, found.timestamp)), first_from(time), "at {time}");
    }
    let latest = stream.broker.offset_of_max_timestamp(stream.partition).await.unwrap().unwrap();
    assert_eq!(
        Some((latest.offset, latest.timestamp)),
        first_from(written.iter().map(|(_, at)| *at).max().unwrap())
    );
}

#[tokio::test(start_paused = true)]
async fn a_fetch_outside_the_bounds_is_refused_and_one_at_the_end_is_empty() {
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[]).await;
    let fetch = |from, max_bytes, at_least_one| {
        stream.broker.fetch(stream.partition, Offset(from), ReadLimit { max_bytes, at_least_one })
    };
    assert_eq!(stream.bounds(), (0, 0));
    stream.put("k", Some("v")).await;

    assert!(fetch(1, 1000, true).await.unwrap().batches.is_empty());
    assert!(fetch(0, 10, false).await.unwrap().batches.is_empty());
    assert!(matches!(fetch(2, 1000, true).await, Err(ReadError::OutOfRange(_))));
    assert!(matches!(fetch(-1, 1000, true).await, Err(ReadError::OutOfRange(_))));
}

#[tokio::test(start_paused = true)]
async fn a_waiting_reader_wakes_for_its_own_partition_or_its_deletion() {
    let broker = open(&TestDisk::new(0)).await;
    let (watched, other) = (Stream::create(&broker, "a", &[]).await, Stream::create(&broker, "b", &[]).await);
    let positions = [[(watched.partition, Offset(0))], [(watched.partition, Offset(1))]];
    let [mut first, mut second] =
        positions.each_ref().map(|positions| broker.wait_for_records(positions).boxed());

    other.put("k", None).await;
    assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
    watched.put("k", None).await;
    assert!(first.now_or_never().is_some() && (&mut second).now_or_never().is_none());
    broker.delete_topic(watched.topic.id).await.unwrap();
    assert!(second.now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn each_restart_begins_an_epoch_whose_end_can_be_looked_up() {
    let disk = TestDisk::new(0);
    let before = Stream::create(&open(&disk).await, "t", &[]).await;
    before.put("k", None).await;
    let old = before.broker.leadership(before.partition).epoch;
    let stream = Stream::of(&open(&disk.reboot()).await, "t", 0);
    stream.put("k", None).await;
    let new = stream.broker.leadership(stream.partition).epoch;
    let end_of = |epoch| stream.broker.end_of_epoch(stream.partition, epoch).unwrap();

    assert!(new > old);
    assert_eq!(end_of(old), Some((old, Offset(1))));
    assert_eq!(end_of(new), Some((new, Offset(2))));
    assert_eq!(end_of(LeaderEpoch(new.0 + 1)), None);
}

#[tokio::test(start_paused = true)]
async fn a_producer_is_remembered_across_restarts_for_a_day_and_then_goes_on_afresh() {
    let disk = TestDisk::new(0);
    let stream = Stream::create(&open(&disk).await, "t", &[]).await;
    let id = stream.broker.new_producer_id().await.unwrap();
    let numbered = |base_sequence| {
        batch_of(Compression::None, Some(Producer { id: id.0, epoch: 0, base_sequence }), &[(0, "k", None)])
    };
    stream.send(numbered(0)).await.unwrap();
    stream.broker.close().await.unwrap();
    let stream = Stream::of(&open(&disk.reboot()).await, "t", 0);

    assert_ne!(stream.broker.new_producer_id().await.unwrap(), id);
    assert_eq!(stream.send(numbered(0)).await.unwrap().base_offset, Offset(0));
    assert!(matches!(stream.send(numbered(7)).await, Err(PublishError::OutOfOrderSequence { .. })));

    tokio::time::advance(Duration::from_secs(25 * 60 * 60)).await;
    pass_seconds(2).await;
    assert_eq!(stream.send(numbered(7)).await.unwrap().base_offset, Offset(1));
}
