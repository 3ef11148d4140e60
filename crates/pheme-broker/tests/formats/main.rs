//! Stores that earlier builds wrote.
//!
//! `version-1` was written by commit 7e627b4, under the tests' fixed key and with two shards, and was not
//! closed. Its checkpoint was taken midway, so each record's key and each offset's note says where it is.

use std::path::Path;

use pheme_broker::batch::{Compression, Producer};
use pheme_broker::group::Committed;
use pheme_broker::{Broker, Offset, OpenError, TopicConfig};
use pheme_storage::{Disk, MasterKey, StorageError, StoreSetup, TestDisk};

use crate::support::{Stream, batch_of, open, tiny, try_open};

#[expect(dead_code, reason = "the log's tests use the rest")]
#[path = "../log/support.rs"]
mod support;

fn version_1(seed: u64) -> TestDisk {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/version-1");
    let files = folder.read_dir().unwrap().map(Result::unwrap);
    let read = |file: std::fs::DirEntry| {
        (file.file_name().into_string().unwrap(), std::fs::read(file.path()).unwrap())
    };
    TestDisk::holding(seed, files.map(read))
}

/// As every build reads it from the keyring, before anything else.
fn version(disk: &TestDisk) -> u16 {
    let keyring = disk.contents("keyring");
    u16::from_le_bytes([keyring[6], keyring[7]])
}

async fn assert_holds_everything(broker: &Broker) {
    assert_eq!((broker.cluster_id(), broker.shards()), ("5e8c36b437d236a501f205111747fddf", 2));
    let row = |offset, key: &str, value: Option<&str>| (offset, key.to_owned(), value.map(str::to_owned));
    let [zero, one] = [0, 1].map(|index| Stream::of(broker, "orders", index));
    let state = Stream::of(broker, "state", 0);
    let rows = [row(0, "in a segment", Some("value")), row(1, "in the journal", Some("value"))];
    assert_eq!(zero.read_all().await, rows);
    assert_eq!(one.read_all().await, [row(0, "also in a segment", None)]);
    assert_eq!(state.read_all().await, [row(0, "key", Some("value"))]);

    let settings = TopicConfig::parse([("retention.ms", "-1"), ("max.message.bytes", "5000")]).unwrap();
    assert!(zero.topic.config == settings && state.topic.config.compacts());

    let committed = broker.committed_offsets("billing").await.unwrap();
    for (stream, note) in [(&zero, "in the checkpoint"), (&one, "in the journal")] {
        assert_eq!(
            committed[&(stream.topic.id, stream.partition.index())],
            Committed::new(Offset(1), None, note).unwrap()
        );
    }

    for base_sequence in [0, 1] {
        let producer = Producer { id: 0, epoch: 0, base_sequence };
        let repeated = zero.send(batch_of(Compression::None, Some(producer), &[(0, "again", None)])).await;
        assert_eq!(repeated.unwrap().base_offset, Offset(base_sequence.into()));
    }
    assert!(broker.new_producer_id().await.unwrap().0 > 0);
}

#[tokio::test(start_paused = true)]
async fn a_version_1_store_opens_whole_and_takes_more() {
    let disk = version_1(0);
    assert_eq!(version(&disk), 1);

    let broker = open(&disk).await;
    assert_holds_everything(&broker).await;
    broker.close().await.unwrap();

    assert_eq!(version(&disk), 2);
    let broker = open(&disk.reboot()).await;
    assert_holds_everything(&broker).await;
    assert_eq!(Stream::of(&broker, "orders", 0).put("new", None).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_in_the_upgrade_leaves_version_1_untouched_or_version_2() {
    let original = version_1(0);
    let mut versions = std::collections::BTreeSet::new();
    for (change, seed) in (1..10).flat_map(|change| (0..4).map(move |seed| (change, seed))) {
        let disk = version_1(seed);
        disk.cut_power_at(change);
        assert!(try_open(tiny(&disk)).await.is_err());

        let disk = disk.reboot();
        let is_untouched = |(name, _): &(String, u64)| disk.contents(name) == original.contents(name);
        assert!(version(&disk) == 2 || original.list().unwrap().iter().all(is_untouched));
        versions.insert(version(&disk));
        assert_holds_everything(&open(&disk).await).await;
    }
    assert_eq!(Vec::from_iter(versions), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_key_upgrades_nothing() {
    let disk = version_1(0);
    let setup = StoreSetup { key: MasterKey::random(), ..tiny(&disk) };

    assert!(matches!(try_open(setup).await, Err(OpenError::Storage(StorageError::WrongKey))));
    assert_eq!(disk.changes(), 0);
}
