//! Where a store's key lives, and when one may be created.
//!
//! | Store    | Key file | Outcome                                            |
//! |----------|----------|----------------------------------------------------|
//! | new      | missing  | created                                            |
//! | any      | present  | used as it is                                      |
//! | existing | missing  | refused, since a fresh key could not read the data |

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use pheme_storage::{Disk, KeyFileError, MasterKey, StoreId, StoreSetup};

/// Why there is no key to open the store with.
#[derive(Debug, thiserror::Error)]
pub(crate) enum KeyError {
    #[error(
        "the key file {0:?} is inside the data folder, so a copy of the folder could be read; \
         give --key-file a path outside it"
    )]
    InsideData(PathBuf),
    #[error("this user has no configuration folder to keep the key in; name a file with --key-file")]
    NoFolder,
    #[error(
        "a key in {0:?} would vanish with this container or at a reboot while the data stays; \
         give --key-file a path on lasting storage"
    )]
    WouldVanish(PathBuf),
    #[error(
        "the key file {0:?} is missing, and the store cannot be read without it; restore it, or give its \
         path with --key-file"
    )]
    Missing(PathBuf),
    #[error(
        "{0:?} does not hold a key (64 hexadecimal digits); give --key-file the store's key or, for a new \
         store, a path that does not exist yet"
    )]
    Malformed(PathBuf),
    #[error(
        "cannot use the key file {path:?} ({source}); fix its permissions, or give --key-file another path"
    )]
    Io { path: PathBuf, source: std::io::Error },
}

impl From<KeyFileError> for KeyError {
    fn from(error: KeyFileError) -> Self {
        match error {
            KeyFileError::Missing { path } => Self::Missing(path),
            KeyFileError::Malformed { path } => Self::Malformed(path),
            KeyFileError::Io { path, source } => Self::Io { path, source },
        }
    }
}

/// The place of a key, checked against the data folder.
pub(crate) enum KeyPlace {
    /// The file that `--key-file` names.
    Given(PathBuf),
    /// The folder that holds a file for each store, named by the store's id so that the data can move.
    PerStore { folder: PathBuf, would_vanish: bool },
}

/// A store's key and where it came from.
pub(crate) struct Key {
    pub(crate) master: MasterKey,
    pub(crate) path: PathBuf,
}

impl KeyPlace {
    /// Touches nothing. `data_dir` must have been through [`resolve`].
    pub(crate) fn choose(key_file: Option<&Path>, data_dir: &Path) -> Result<Self, KeyError> {
        let path = match key_file {
            Some(path) => path.to_owned(),
            None => dirs::config_dir().ok_or(KeyError::NoFolder)?.join("pheme/keys"),
        };
        if resolve(&path).starts_with(data_dir) {
            return Err(KeyError::InsideData(path));
        }
        Ok(match key_file {
            Some(_) => Self::Given(path),
            None => {
                Self::PerStore { would_vanish: is_volatile(&path) && !is_volatile(data_dir), folder: path }
            }
        })
    }

    pub(crate) fn key_of_existing_store(&self, store: StoreId) -> Result<Key, KeyError> {
        let path = self.file(store);
        Ok(Key { master: read(&path)?, path })
    }

    pub(crate) fn key_of_new_store(&self, store: StoreId) -> Result<Key, KeyError> {
        if let Self::PerStore { folder, would_vanish: true } = self {
            return Err(KeyError::WouldVanish(folder.clone()));
        }
        let path = self.file(store);
        let master = match read(&path) {
            Err(KeyFileError::Missing { .. }) => {
                let master = MasterKey::create(&path)?;
                tracing::info!(?path, "created a key; keep a copy, for the data cannot be read without it");
                master
            }
            outcome => outcome?,
        };
        Ok(Key { master, path })
    }

    /// For a cluster's node whose keyring is damaged or gone: the key that its memo opens with, and an
    /// id by which that key will be found again.
    pub(crate) fn key_of_memo(&self, disk: &dyn Disk) -> Option<(StoreId, Key)> {
        let ids = match self {
            Self::Given(_) => vec![StoreId::random()],
            Self::PerStore { folder, .. } => {
                let files = folder.read_dir().ok()?.flatten();
                files.filter_map(|file| file.path().file_stem()?.to_str()?.parse().ok()).collect()
            }
        };
        let keys = ids.into_iter().filter_map(|id| Some((id, self.key_of_existing_store(id).ok()?)));
        // Without a memo no key file is read, since one that is a pipe can be read only once.
        StoreSetup::has_memo(disk).then_some(keys)?.find(|(_, key)| StoreSetup::opens_memo(disk, &key.master))
    }

    fn file(&self, store: StoreId) -> PathBuf {
        match self {
            Self::Given(path) => path.clone(),
            Self::PerStore { folder, .. } => folder.join(format!("{store}.key")),
        }
    }
}

/// Reads a key file, and warns if it is not private.
pub(crate) fn read(path: &Path) -> Result<MasterKey, KeyFileError> {
    let key = MasterKey::read(path)?;
    // Only a warning: Docker and Kubernetes mount secrets readable by all unless told otherwise.
    if path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o004 != 0) {
        tracing::warn!(?path, "every user may read the key file; `chmod 600` makes it private");
    }
    Ok(key)
}

/// The absolute path without links or `..`, also where its end does not exist yet.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path).as_deref().unwrap_or(path).components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

/// Whether `path` is, or would be created, in memory or on a container's overlay.
#[cfg(target_os = "linux")]
fn is_volatile(path: &Path) -> bool {
    // From statfs(2).
    const OVERLAYFS: u32 = 0x794c_7630;
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;

    let file_system = path.ancestors().find_map(|ancestor| rustix::fs::statfs(ancestor).ok());
    file_system.is_some_and(|file_system| matches!(file_system.f_type as u32, OVERLAYFS | TMPFS | RAMFS))
}

#[cfg(not(target_os = "linux"))]
fn is_volatile(_: &Path) -> bool {
    false
}
