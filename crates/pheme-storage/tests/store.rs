//! The store by itself: on the real file system, and in the corners of journal recovery.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use bytes::Bytes;
use pheme_storage::{
    Captured, Disk, FileDisk, IoMode, Item, KeyFileError, Location, LogId, MasterKey, Offset, ReadLimit,
    Record, Recovery, StorageError, Store, StoreId, StoreOptions, StoreSetup, TestDisk, Timestamp,
};
use tokio::sync::oneshot;

const JOURNAL: &str = "journal-0000000000";

struct Note(Vec<u8>, oneshot::Sender<Result<Location, StorageError>>);

impl Record for Note {
    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn encode(&self, out: &mut [u8]) {
        out.copy_from_slice(&self.0);
    }

    fn finish(self: Box<Self>, outcome: Result<Location, StorageError>) {
        let _ = self.1.send(outcome);
    }
}

fn append(store: &Store, bytes: &[u8]) -> impl Future<Output = Result<Location, StorageError>> + use<> {
    let (sender, outcome) = oneshot::channel();
    store.journal().append(Box::new(Note(bytes.to_vec(), sender)));
    async { outcome.await.unwrap() }
}

fn open(setup: StoreSetup) -> Result<(Store, Vec<Vec<u8>>), StorageError> {
    let mut records = Vec::new();
    let store = Recovery::begin(setup)?.replay(|_, record| {
        records.push(record.to_vec());
        Ok(())
    })?;
    Ok((store, records))
}

fn inline(disk: &TestDisk) -> StoreSetup {
    StoreSetup {
        options: StoreOptions { io: IoMode::Inline, ..StoreOptions::default() },
        ..StoreSetup::in_memory(disk)
    }
}

fn item(offset: i64, bytes: usize) -> Item {
    Item::new(
        Offset(offset)..=Offset(offset),
        Timestamp(0),
        Timestamp(0),
        1,
        vec![offset as u8; bytes].into(),
    )
}

#[tokio::test]
async fn a_real_folder_keeps_journal_logs_and_state_and_admits_one_process() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/store");
    let (key, id) = (MasterKey::random(), StoreId::random());
    let setup = || {
        let disk = Arc::new(FileDisk::open(&path).unwrap());
        StoreSetup { disk, key: key.clone(), id, options: StoreOptions::default() }
    };
    let items: Vec<_> = (0..200).map(|offset| item(offset, 1 + offset as usize * 173)).collect();
    {
        let (store, _) = open(setup()).unwrap();
        assert!(matches!(FileDisk::open(&path), Err(StorageError::Locked)));
        append(&store, b"before").await.unwrap();
        // Enough logs for the checkpoint to sync them all at once.
        (1..100).for_each(|log| store.logs().open(LogId(log)).append(item(0, 10)));
        items.iter().for_each(|item| store.logs().open(LogId(0)).append(item.clone()));
        let note = |text: &str| Box::new(Note(text.into(), oneshot::channel().0)) as Box<dyn Record>;
        let carried = vec![note("one"), note(""), note("three")];
        store.checkpoint(|| Captured { state: Bytes::from("state"), carried }).unwrap();
        let location = append(&store, b"after").await.unwrap();
        assert_eq!(store.journal().read(location).unwrap(), "after");
        store.close().await;
    }

    let setup = setup();
    assert_eq!(StoreId::read(&*setup.disk).unwrap(), Some(id));
    let recovery = Recovery::begin(setup.clone()).unwrap();
    assert_eq!(recovery.state(), "state");
    assert_eq!(recovery.carried(), ["one", "", "three"]);
    drop(recovery);
    let (store, records) = open(setup).unwrap();
    assert_eq!(records, [b"after"]);
    let everything = ReadLimit { max_bytes: usize::MAX, at_least_one: true };
    assert_eq!(store.logs().open(LogId(0)).read(Offset(0), everything).await.unwrap(), items);
    assert_eq!(std::fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test(start_paused = true)]
async fn what_is_left_of_a_torn_commit_never_comes_back() {
    let disk = TestDisk::new(0);
    let (store, _) = open(inline(&disk)).unwrap();
    append(&store, b"kept").await.unwrap();
    // One commit of two frames: 65 pages from page 2, then one page.
    let (first, second) = (append(&store, &[1; 256 << 10]), append(&store, b"torn"));
    first.await.and(second.await).unwrap();
    let disk = disk.reboot();
    disk.flip_bit(JOURNAL, 3 * 4096);

    let (store, records) = open(inline(&disk)).unwrap();
    assert_eq!(records, [b"kept"]);
    // With the opening frame, this ends exactly where the survivor begins.
    let filler = vec![2; 255 << 10];
    append(&store, &filler).await.unwrap();

    assert!(open(inline(&disk.reboot())).unwrap().1 == [b"kept".to_vec(), filler]);
}

#[tokio::test(start_paused = true)]
async fn damage_to_the_last_record_is_noticed_once_the_journal_has_been_idle() {
    let disk = TestDisk::new(0);
    let (store, _) = open(inline(&disk)).unwrap();
    append(&store, b"acknowledged").await.unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    let disk = disk.reboot();
    disk.flip_bit(JOURNAL, 4096 + 40);

    assert!(matches!(open(inline(&disk)), Err(StorageError::Damaged { file, .. }) if file == JOURNAL));
}

#[tokio::test(start_paused = true)]
async fn a_journal_cut_short_is_damage_before_and_after_a_checkpoint() {
    for is_checkpointed in [false, true] {
        let disk = TestDisk::new(0);
        let (store, _) = open(inline(&disk)).unwrap();
        append(&store, b"one").await.and(append(&store, b"two").await).unwrap();
        if is_checkpointed {
            store.checkpoint(Captured::default).unwrap();
        }
        let disk = disk.reboot();
        disk.open(JOURNAL).unwrap().truncate(2 * 4096).unwrap();

        assert!(matches!(open(inline(&disk)), Err(StorageError::Damaged { file, .. }) if file == JOURNAL));
    }
}

#[tokio::test(start_paused = true)]
async fn writers_wait_while_segments_are_behind_and_memory_stays_bounded() {
    let disk = TestDisk::new(0);
    let options = StoreOptions::tiny();
    let (store, _) = open(StoreSetup { options: options.clone(), ..inline(&disk) }).unwrap();

    for offset in 0..2000 {
        store.logs().wait_for_room().await.unwrap();
        store.logs().open(LogId(offset as u64 % 50)).append(item(offset, 300));
        assert!(store.logs().backlog_bytes() < 2 * options.backlog_bytes);
    }
}

#[tokio::test(start_paused = true)]
async fn readers_that_stream_from_disk_each_get_every_item_whatever_was_read_ahead() {
    let options = StoreOptions { tail_cache_bytes: 0, io: IoMode::Inline, ..StoreOptions::default() };
    let (store, _) = open(StoreSetup { options, ..inline(&TestDisk::new(0)) }).unwrap();
    let logs = [1, 2].map(|id| {
        let items: Vec<_> = (0..60).map(|offset| item(offset, 50_000 * id + offset as usize)).collect();
        let log = store.logs().open(LogId(id as u64));
        items.iter().for_each(|item| log.append(item.clone()));
        (log, items)
    });
    store.checkpoint(Captured::default).unwrap();

    let mut read = [Vec::new(), Vec::new()];
    for max_bytes in [600_000, 600_000, 1, 900_000, 300_000].repeat(10) {
        for ((log, _), read) in logs.iter().zip(&mut read) {
            let items = log
                .read(Offset(read.len() as i64), ReadLimit { max_bytes, at_least_one: true })
                .await
                .unwrap();
            assert!(
                items.len() == 1 || items.iter().map(|item| item.bytes.len()).sum::<usize>() <= max_bytes
            );
            read.extend(items);
        }
    }
    assert!(read[0] == logs[0].1 && read[1] == logs[1].1);
}

#[tokio::test]
async fn a_store_that_was_being_set_aside_in_a_crash_ends_up_whole_in_one_folder() {
    let folder = tempfile::tempdir().unwrap();
    let (path, aside) = (folder.path(), folder.path().join("set-aside-1"));
    let (key, id) = (MasterKey::random(), StoreId::random());
    let setup = |path| StoreSetup {
        disk: Arc::new(FileDisk::open(path).unwrap()),
        key: key.clone(),
        id,
        options: StoreOptions::default(),
    };
    let (store, _) = open(setup(path)).unwrap();
    append(&store, b"old").await.unwrap();
    store.close().await;
    drop(store);
    setup(path).set_aside().unwrap();
    std::fs::rename(aside.join(JOURNAL), path.join(JOURNAL)).unwrap();

    assert!(open(setup(path)).unwrap().1.is_empty());
    assert_eq!(open(setup(&aside)).unwrap().1, [b"old"]);
}

#[test]
fn a_key_file_is_private_and_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keys/store.key");
    assert!(matches!(MasterKey::read(&path), Err(KeyFileError::Missing { .. })));

    MasterKey::create(&path).unwrap();
    let contents = std::fs::read_to_string(&path).unwrap();

    assert_eq!(std::fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(MasterKey::create(&path).is_err());
    assert_eq!(std::fs::read_to_string(&path).unwrap(), contents);
}

#[tokio::test(start_paused = true)]
async fn a_key_opens_its_store_however_an_editor_saved_the_file() {
    let disk = TestDisk::new(0);
    open(StoreSetup { key: MasterKey::from_bytes([0xab; 32]), ..inline(&disk) }).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |text: &str| std::fs::write(&file, text).map(|()| MasterKey::read(file.path())).unwrap();
    let digits = "ab".repeat(32);

    for text in [digits.clone(), format!("\u{feff}{digits}\r\n"), format!(" {} \n\n", digits.to_uppercase())]
    {
        open(StoreSetup { key: read(&text).unwrap(), ..inline(&disk.reboot()) }).unwrap();
    }
    for text in ["", "a password", &digits[2..], &format!("{digits}\n{digits}")] {
        assert!(matches!(read(text), Err(KeyFileError::Malformed { .. })));
    }
}
