use std::time::Duration;

use pheme_broker::batch::Compression;
use pheme_broker::{OpenError, PublishError, ReadError, Stop};
use pheme_storage::{Disk, MasterKey, StorageError, StoreSetup, TestDisk};

use crate::support::{Row, Stream, batch_of, files, open, pass_seconds, tiny, try_open};

/// A store with data in segments, in a checkpoint and only in the journal, whose power was cut while idle.
async fn lived_in_store() -> (TestDisk, Vec<Row>) {
    let disk = TestDisk::new(0);
    let stream = Stream::create(&open(&disk).await, "secret-topic", &[("segment.bytes", "8000")]).await;
    for number in 0..34 {
        stream.put("secret-key", Some(&format!("secret-value-{number}-").repeat(50))).await;
    }
    pass_seconds(1).await;
    let rows = stream.read_all().await;
    (disk, rows)
}

/// Opens a store that was tampered with. Either that or a read names the file, or all data is whole.
async fn is_noticed(disk: &TestDisk, file: &str, rows: &[Row]) -> bool {
    let error = match try_open(tiny(disk)).await {
        Err(OpenError::Storage(error)) => error,
        Err(error) => panic!("{error}"),
        Ok(broker) => match Stream::of(&broker, "secret-topic", 0).try_read(0, 3000).await {
            Err(ReadError::Storage(error)) => error,
            read => {
                assert_eq!(read.unwrap(), rows, "after tampering with {file}");
                return false;
            }
        },
    };
    assert!(matches!(&error, StorageError::Damaged { file: named, .. } if named == file), "{file}: {error}");
    true
}

#[tokio::test(start_paused = true)]
async fn no_payload_key_or_topic_name_is_on_the_disk() {
    let (disk, _) = lived_in_store().await;

    assert!(disk.contains(b"PHEME") && !files(&disk, "segment-").is_empty());
    assert!(!disk.contains(b"secret"));
}

#[tokio::test(start_paused = true)]
async fn a_flipped_bit_anywhere_is_named_or_harmless() {
    let (disk, rows) = lived_in_store().await;
    let mut noticed = Vec::new();
    for (file, size) in files(&disk.reboot(), "") {
        for position in (0..size).step_by(4096).flat_map(|page| [page + 9, page + 900]) {
            let copy = disk.reboot();
            copy.flip_bit(&file, position);
            noticed.extend(is_noticed(&copy, &file, &rows).await.then(|| file.clone()));
        }
    }
    for kind in ["keyring", "checkpoint", "journal-", "segment-"] {
        assert!(noticed.iter().any(|file| file.starts_with(kind)), "no flip in a {kind} file mattered");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_file_is_named_or_harmless() {
    let (disk, rows) = lived_in_store().await;
    let mut noticed = 0;
    for (file, _) in files(&disk.reboot(), "") {
        let copy = disk.reboot();
        copy.remove(&file).unwrap();
        noticed += usize::from(is_noticed(&copy, &file, &rows).await);
    }
    assert!(noticed >= 5);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_key_touches_nothing() {
    let disk = lived_in_store().await.0.reboot();

    let opened = try_open(StoreSetup { key: MasterKey::random(), ..tiny(&disk) }).await;

    assert!(matches!(opened, Err(OpenError::Storage(StorageError::WrongKey))));
    assert_eq!(disk.changes(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_filling_disk_refuses_records_while_reads_and_deletes_go_on() {
    let disk = TestDisk::new(0);
    disk.set_capacity(1 << 20);
    let broker = open(&disk).await;
    let (bulk, other) =
        (Stream::create(&broker, "bulk", &[]).await, Stream::create(&broker, "other", &[]).await);
    let batch = batch_of(Compression::None, None, &[(0, "k", Some(&"v".repeat(3000)))]);
    let mut accepted = 0;
    let refusal = loop {
        match bulk.send(batch.clone()).await {
            Ok(_) => accepted += 1,
            Err(refusal) => break refusal,
        }
    };

    assert_eq!(refusal, PublishError::DiskFull);
    assert!(accepted > 50);
    assert_eq!(bulk.read_all().await.len(), accepted);

    broker.delete_topic(bulk.topic.id).await.unwrap();
    pass_seconds(2).await;
    assert_eq!(other.put("k", None).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_disk_filled_by_another_program_stops_the_broker_and_loses_nothing() {
    let (disk, mut rows) = lived_in_store().await;
    let disk = disk.reboot();
    let stream = Stream::of(&open(&disk).await, "secret-topic", 0);
    disk.set_capacity(0);
    let value = "v".repeat(3000);
    while let Ok(appended) = stream.send(batch_of(Compression::None, None, &[(0, "k", Some(&value))])).await {
        rows.push((appended.base_offset.0, "k".into(), Some(value.clone())));
    }

    assert!(matches!(stream.broker.stopped().await, Stop::Failed(StorageError::Io { .. })));
    let after = Stream::of(&open(&disk.reboot()).await, "secret-topic", 0).read_all().await;
    assert_eq!(after[..rows.len()], rows);
}

#[tokio::test]
async fn writers_wait_for_a_slow_disk_instead_of_filling_memory() {
    let disk = TestDisk::new(0);
    let stream = Stream::create(&try_open(StoreSetup::in_memory(&disk)).await.unwrap(), "t", &[]).await;
    let batch = batch_of(Compression::None, None, &[(0, "k", Some(&"v".repeat(1_000_000)))]);
    let held = disk.hold_syncs();

    let mut receipts = Vec::new();
    let publish = || stream.broker.publish(&stream.topic, stream.partition, batch.clone());
    while let Ok(receipt) = tokio::time::timeout(Duration::from_millis(100), publish()).await {
        receipts.push(receipt.unwrap());
        assert!(receipts.len() < 40, "more than 40 MB is queued");
    }
    assert_eq!(stream.bounds(), (0, 0));

    drop(held);
    let offsets = futures_util::future::try_join_all(receipts).await.unwrap();
    assert!(
        offsets.len() > 10
            && offsets.iter().zip(0..).all(|(appended, offset)| appended.base_offset.0 == offset)
    );
}
