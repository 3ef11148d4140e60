//! A store's folder while no store is open in it: making a store, and getting rid of one.
//!
//! The keyring is what makes the other files a store. It is published last and removed first, and
//! its draft marks a folder that is between the two, so a crash leaves a whole store or none.

use std::sync::Arc;

use bytes::Bytes;

use crate::checkpoint::Checkpoint;
use crate::disk::{self, Disk, FOLDER};
use crate::error::{During, Result, StorageError};
use crate::keys::{KEYRING_FILE, Keyring};
use crate::sealed_file::{CHECKPOINT, MEMO};
use crate::{MasterKey, StoreId, StoreOptions, TestDisk, journal, log};

/// What it takes to open a store. Its methods block.
#[derive(Clone)]
pub struct StoreSetup {
    /// The folder.
    pub disk: Arc<dyn Disk>,
    /// The key it is sealed under, or will be.
    pub key: MasterKey,
    /// The identity it gets if it is new.
    pub id: StoreId,
    /// Its sizes.
    pub options: StoreOptions,
}

pub(crate) fn owns_file(name: &str) -> bool {
    name == CHECKPOINT.name || name.starts_with(journal::FILE_PREFIX) || name.starts_with(log::FILE_PREFIX)
}

impl StoreSetup {
    /// A store on a test disk, under a fixed key.
    pub fn in_memory(disk: &TestDisk) -> Self {
        let key = MasterKey::from_bytes([7; 32]);
        // A test that holds a sync must not block its own thread.
        let options = StoreOptions { inline_sync_time: std::time::Duration::ZERO, ..StoreOptions::default() };
        Self { disk: Arc::new(disk.clone()), key, id: StoreId::random(), options }
    }

    pub(crate) fn create(&self) -> Result<()> {
        let disk = &*self.disk;
        let leftovers = self.store_files()?;
        if !leftovers.is_empty() {
            disk.set_aside(&leftovers).during("set aside", FOLDER)?;
        }
        let keyring = Keyring::new(self.id);
        keyring.write_draft(disk, &self.key)?;
        disk.sync_folder().during("sync", FOLDER)?;
        let checkpoint = Checkpoint::default();
        let journal = journal::file_name(checkpoint.replay_from.file);
        disk.create(&journal).during("create", &journal)?;
        checkpoint.save(disk, &keyring.secret(), &[])?;
        disk::publish(disk, KEYRING_FILE)
    }

    /// Moves the store into a folder within this one, where it opens with the same key, and says which.
    pub fn set_aside(&self) -> Result<String> {
        self.disk.set_aside(&self.unpublish()?).during("set aside", FOLDER)
    }

    /// Removes the store.
    pub fn discard(&self) -> Result<()> {
        self.unpublish()?.iter().try_for_each(|name| self.disk.remove(name).during("remove", name))
    }

    /// Marks the folder as between stores, and lists the store's files, the keyring first.
    fn unpublish(&self) -> Result<Vec<String>> {
        let draft = disk::draft_name(KEYRING_FILE);
        self.disk.create(&draft).during("create", &draft)?;
        self.disk.sync_folder().during("sync", FOLDER)?;
        self.store_files()
    }

    fn store_files(&self) -> Result<Vec<String>> {
        let names = self.disk.list().during("list", FOLDER)?.into_iter().map(|(name, _)| name);
        let mut names: Vec<_> = names.filter(|name| name == KEYRING_FILE || owns_file(name)).collect();
        names.sort_by_key(|name| name != KEYRING_FILE);
        Ok(names)
    }

    /// Saves a few bytes that can still be read when the store is damaged or gone.
    pub fn save_memo(&self, memo: &[u8]) -> Result<()> {
        MEMO.save(&*self.disk, &self.key.secret(), memo, &[])
    }

    /// The memo, unless there is none or it is damaged too.
    pub fn memo(&self) -> Result<Option<Bytes>> {
        read_memo(&*self.disk, &self.key)
    }

    /// Whether `disk` has a memo, readable or not.
    pub fn has_memo(disk: &dyn Disk) -> bool {
        disk.open(MEMO.name).is_ok()
    }

    /// Whether `key` sealed the memo on `disk`. Where the keyring is damaged or gone, that tells which
    /// key is the folder's.
    pub fn opens_memo(disk: &dyn Disk, key: &MasterKey) -> bool {
        matches!(read_memo(disk, key), Ok(Some(_)))
    }
}

fn read_memo(disk: &dyn Disk, key: &MasterKey) -> Result<Option<Bytes>> {
    match MEMO.load(disk, &key.secret()) {
        Err(StorageError::Damaged { .. }) => Ok(None),
        loaded => loaded.map(|(contents, _)| Some(contents)),
    }
}
