//! Opens the data folder with its key, and puts what the storage layer reports in an operator's terms.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pheme_broker::Broker;
use pheme_storage::{FileDisk, StorageError, StoreId, StoreOptions, StoreSetup};
use rustix::fs::{Access, access};

use crate::failure::Failure;
use crate::key::{self, KeyPlace};
use crate::process::announce;
use crate::settings::Settings;

/// Locks the folder, recovers the store in it or makes a new one, and prints where data and key are.
pub(crate) async fn open(settings: &Settings) -> Result<Broker, Failure> {
    let folder = key::resolve(&settings.data_dir());
    let place = KeyPlace::choose(settings.key_file.as_deref(), &folder)?;

    let disk = FileDisk::open(&folder).map_err(|error| explain(error, &folder, None))?;
    let (id, key) = match StoreId::read(&disk).map_err(|error| explain(error, &folder, None))? {
        Some(id) => (id, place.key_of_existing_store(id)?),
        None => {
            check_writable(&folder).map_err(|error| explain(error, &folder, None))?;
            let id = StoreId::random();
            (id, place.key_of_new_store(id)?)
        }
    };
    announce("data", folder.display());
    announce("key", key.path.display());

    let explain = |error| explain(error, &folder, Some(key.path.clone()));
    let setup = StoreSetup { disk: Arc::new(disk), key: key.master, id, options: StoreOptions::default() };
    let broker = Broker::open(setup, settings.broker_options()).await.map_err(|error| match error {
        pheme_broker::OpenError::Storage(error) => explain(error),
        error => Failure::Process(std::io::Error::other(error)),
    })?;
    match settings.shards {
        Some(wanted) if wanted != broker.shards() => {
            broker.close().await.map_err(explain)?;
            Err(Failure::ShardsDiffer { wanted, stored: broker.shards() })
        }
        _ => Ok(broker),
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
