//! The master key and its file: one line of 64 hexadecimal digits.

use std::fmt;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::Secret;
use crate::disk::create_folder;

/// Far more than a key file holds, so that naming a huge file by mistake fails quickly.
const KEY_FILE_MAX_BYTES: u64 = 64 << 10;

/// The key that the operator keeps. It only wraps the store's data key.
#[derive(Clone)]
pub struct MasterKey([u8; 32]);

/// Why a key file could not be read or made.
#[derive(Debug, thiserror::Error)]
pub enum KeyFileError {
    /// There is no such file.
    #[error("there is no key file at {}", path.display())]
    Missing {
        /// Where it was looked for.
        path: PathBuf,
    },
    /// The file holds something other than a key.
    #[error("{} is not a key file: it should hold one line of 64 hexadecimal digits", path.display())]
    Malformed {
        /// The file.
        path: PathBuf,
    },
    /// The operating system refused.
    #[error("cannot use the key file {}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
}

impl MasterKey {
    /// A new key, kept nowhere.
    pub fn random() -> Self {
        Self(super::random())
    }

    /// A key with these bytes.
    pub const fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// Reads a key file. Space around the key and a byte order mark are ignored.
    pub fn read(path: &Path) -> Result<Self, KeyFileError> {
        let path = path.to_owned();
        let mut text = String::new();
        if let Err(source) =
            File::open(&path).and_then(|file| file.take(KEY_FILE_MAX_BYTES).read_to_string(&mut text))
        {
            return Err(match source.kind() {
                io::ErrorKind::NotFound => KeyFileError::Missing { path },
                io::ErrorKind::InvalidData => KeyFileError::Malformed { path },
                _ => KeyFileError::Io { path, source },
            });
        }
        Self::parse(&text).ok_or(KeyFileError::Malformed { path })
    }

    /// The key in `text`, if that is what a key file would hold.
    pub fn parse(text: &str) -> Option<Self> {
        let mut key = [0; 32];
        hex::decode_to_slice(text.trim_start_matches('\u{feff}').trim(), &mut key).ok()?;
        Some(Self(key))
    }

    /// Makes a new key and saves it durably, for this user alone. An existing file is an error.
    pub fn create(path: &Path) -> Result<Self, KeyFileError> {
        let key = Self::random();
        key.save(path).map_err(|source| KeyFileError::Io { path: path.to_owned(), source })?;
        Ok(key)
    }

    fn save(&self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        create_folder(folder)?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        let line = hex::encode(self.0) + "\n";
        // Half a key would stop every later start, and nothing is sealed with it yet.
        file.write_all(line.as_bytes())
            .and_then(|()| file.sync_all())
            .inspect_err(|_| drop(fs::remove_file(&path)))?;
        File::open(folder)?.sync_all()
    }

    /// Bytes for another use than sealing a store, from which this key cannot be worked out.
    pub fn derive_bytes(&self, label: &str) -> [u8; 32] {
        self.secret().derive_bytes(label)
    }

    pub(crate) fn secret(&self) -> Secret {
        Secret::new(&self.0)
    }
}

impl fmt::Debug for MasterKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("MasterKey(..)")
    }
}
