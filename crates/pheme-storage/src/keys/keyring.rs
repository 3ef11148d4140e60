//! The keyring file: the store's identity, and its data key sealed under the master key.
//!
//! One page: magic, format version, store id, salt, the sealed data key, zeros, and a checksum.
//! The checksum is what tells a damaged file from a wrong key.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::{MasterKey, Purpose, Secret, TAG_BYTES, fresh_salt};
use crate::FORMAT_VERSION;
use crate::disk::{self, Buffer, Disk, FOLDER, PAGE_BYTES};
use crate::error::{During, Result, StorageError};

pub(crate) const KEYRING_FILE: &str = "keyring";

const MAGIC: &[u8; 6] = b"PHEME\0";
const VERSION: Range<usize> = 6..8;
const STORE_ID: Range<usize> = 8..24;
const SALT: Range<usize> = 24..32;
const SEALED_KEY: Range<usize> = 32..64 + TAG_BYTES;
const CHECKSUM: Range<usize> = PAGE_BYTES - 4..PAGE_BYTES;

/// A store's random identity. It can be read without the key, and so can name the key's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreId([u8; 16]);

impl StoreId {
    /// An identity for a new store.
    pub fn random() -> Self {
        Self(super::random())
    }

    /// The identity of the store on `disk`, or `None` if there is no store yet.
    pub fn read(disk: &dyn Disk) -> Result<Option<Self>> {
        let files = disk.list().during("list", FOLDER)?;
        let has = |wanted: &str| files.iter().any(|(name, _)| name == wanted);
        if has(KEYRING_FILE) {
            return Ok(Some(Self(field(&read_checked(disk)?, STORE_ID))));
        }
        // The keyring's draft is the first file made and is published last.
        let is_unfinished = has(&disk::draft_name(KEYRING_FILE));
        if !is_unfinished && files.iter().any(|(name, _)| crate::setup::owns_file(name)) {
            return Err(StorageError::damaged(KEYRING_FILE, "it is missing"));
        }
        Ok(None)
    }
}

impl fmt::Display for StoreId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

impl FromStr for StoreId {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

/// What the file holds, unsealed.
pub(crate) struct Keyring {
    version: u16,
    id: StoreId,
    data_key: [u8; 32],
}

impl Keyring {
    /// One with a new data key.
    pub(crate) fn new(id: StoreId) -> Self {
        Self { version: FORMAT_VERSION, id, data_key: super::random() }
    }

    pub(crate) fn read(disk: &dyn Disk, master: &MasterKey) -> Result<Self> {
        let mut page = read_checked(disk)?;
        let (version, id) = (u16::from_le_bytes(field(&page, VERSION)), StoreId(field(&page, STORE_ID)));
        let seal = master.secret().derive(Purpose::Keyring, 0, u64::from_le_bytes(field(&page, SALT)));
        let (header, sealed) = page[..SEALED_KEY.end].split_at_mut(SEALED_KEY.start);
        let data_key = seal.open(0, header, sealed).ok_or(StorageError::WrongKey)?;
        Ok(Self { version, id, data_key: field(data_key, 0..32) })
    }

    pub(crate) fn secret(&self) -> Secret {
        Secret::new(&self.data_key)
    }

    /// Drafts the file, in this build's format version.
    pub(crate) fn write_draft(&self, disk: &dyn Disk, master: &MasterKey) -> Result<()> {
        let salt = fresh_salt();
        let mut page = Buffer::zeroed(PAGE_BYTES);
        page[..MAGIC.len()].copy_from_slice(MAGIC);
        page[VERSION].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
        page[STORE_ID].copy_from_slice(&self.id.0);
        page[SALT].copy_from_slice(&salt.to_le_bytes());
        let (header, sealed) = page[..SEALED_KEY.end].split_at_mut(SEALED_KEY.start);
        sealed[..32].copy_from_slice(&self.data_key);
        master.secret().derive(Purpose::Keyring, 0, salt).seal(0, header, sealed);
        let checksum = checksum(&page);
        page[CHECKSUM].copy_from_slice(&checksum);
        disk::write_draft(disk, KEYRING_FILE, &page)
    }

    /// Durably raises an older store's version, so that the builds which would misread what is written
    /// next refuse the store instead.
    pub(crate) fn upgrade(&self, disk: &dyn Disk, master: &MasterKey) -> Result<()> {
        if self.version < FORMAT_VERSION {
            self.write_draft(disk, master)?;
            disk::publish(disk, KEYRING_FILE)?;
            tracing::info!(from = self.version, to = FORMAT_VERSION, "raised the store's format version");
        }
        Ok(())
    }
}

fn read_checked(disk: &dyn Disk) -> Result<Buffer> {
    let page = disk::read_whole(disk, KEYRING_FILE)?;
    if !page.starts_with(MAGIC) || page[CHECKSUM] != checksum(&page) {
        return Err(StorageError::damaged(KEYRING_FILE, "its checksum is wrong"));
    }
    match u16::from_le_bytes(field(&page, VERSION)) {
        found if found > FORMAT_VERSION => {
            Err(StorageError::NewerFormat { found, supported: FORMAT_VERSION })
        }
        _ => Ok(page),
    }
}

fn checksum(page: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(&page[..CHECKSUM.start]).to_le_bytes()
}

fn field<const BYTES: usize>(page: &[u8], range: Range<usize>) -> [u8; BYTES] {
    page[range].try_into().expect("a field's range has the field's length")
}
