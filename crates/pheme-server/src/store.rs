//! Opens the data folder with its key, and puts what the storage layer reports in an operator's terms.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pheme_broker::cluster::AdminError;
use pheme_broker::{Broker, BrokerOptions, OpenError};
use pheme_storage::{FileDisk, StorageError, StoreId, StoreOptions, StoreSetup};
use rustix::fs::{Access, access};

use crate::failure::Failure;
use crate::key::{self, KeyPlace};
use crate::process::announce;
use crate::settings::Settings;

/// A locked data folder and its key, from which the broker can be opened any number of times.
pub(crate) struct Store {
    setup: StoreSetup,
    folder: PathBuf,
    key_file: PathBuf,
}

impl Store {
    /// Locks the folder, finds or makes its key, and prints where both are.
    pub(crate) async fn lock(settings: &Settings) -> Result<Self, Failure> {
        let (folder, key_file) = (settings.data_dir(), settings.key_file.clone());
        // A key may come through a pipe, and the runtime's only thread must go on answering /readyz.
        let locking = tokio::task::spawn_blocking(move || Self::lock_blocking(&folder, key_file.as_deref()));
        locking.await.map_err(|error| Failure::Process(error.into()))?
    }

    fn lock_blocking(folder: &Path, key_file: Option<&Path>) -> Result<Self, Failure> {
        let folder = key::resolve(folder);
        let place = KeyPlace::choose(key_file, &folder)?;

        let disk = FileDisk::open(&folder).map_err(|error| explain(error, &folder, None))?;
        let found = StoreId::read(&disk);
        let remembered = match found {
            Ok(None) | Err(StorageError::Damaged { .. }) => place.key_of_memo(&disk),
            _ => None,
        };
        let (id, key) = match (remembered, found) {
            (Some(remembered), _) => remembered,
            (None, Err(error)) => return Err(explain(error, &folder, None)),
            (None, Ok(Some(id))) => (id, place.key_of_existing_store(id)?),
            (None, Ok(None)) => {
                check_writable(&folder).map_err(|error| explain(error, &folder, None))?;
                let id = StoreId::random();
                (id, place.key_of_new_store(id)?)
            }
        };
        announce("data", folder.display());
        announce("key", key.path.display());

        let setup =
            StoreSetup { disk: Arc::new(disk), key: key.master, id, options: StoreOptions::default() };
        Ok(Self { setup, folder, key_file: key.path })
    }

    /// Recovers the store or makes a new one. A join waits for as long as its cluster cannot be reached.
    pub(crate) async fn open(&self, options: BrokerOptions) -> Result<Broker, Failure> {
        Broker::open(self.setup.clone(), options).await.map_err(|error| match error {
            OpenError::Storage(error) => explain(error, &self.folder, Some(self.key_file.clone())),
            OpenError::NotFresh => Failure::NotFresh { folder: self.folder.clone() },
            OpenError::PeersOff => Failure::PeersOff,
            OpenError::Unadvertised(error) => error.into(),
            OpenError::Refused { address, refusal: AdminError::Unreachable { reason, .. } } => {
                Failure::Untrusted { address, reason }
            }
            OpenError::Refused { address, refusal } => Failure::JoinRefused { address, refusal },
        })
    }
}

/// Spares a key for a store that cannot be made. A supervisor's retries would leave one each.
fn check_writable(folder: &Path) -> Result<(), StorageError> {
    access(folder, Access::WRITE_OK).map_err(|cause| StorageError::Io {
        action: "write to",
        file: "it".to_owned(),
        source: Arc::new(cause.into()),
    })
}

fn explain(error: StorageError, folder: &Path, key_file: Option<PathBuf>) -> Failure {
    let folder = folder.to_owned();
    match (error, key_file) {
        (StorageError::Locked, _) => Failure::Locked { folder },
        (StorageError::WrongKey, Some(key_file)) => Failure::WrongKey { folder, key_file },
        (StorageError::NewerFormat { .. }, _) => Failure::NewerFormat { folder },
        (StorageError::Damaged { file, reason }, _) => {
            Failure::Damaged { file: folder.join(file), reason: reason.to_string() }
        }
        (error, _) => Failure::Unusable { folder, error },
    }
}
