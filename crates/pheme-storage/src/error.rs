use std::io;
use std::sync::Arc;

/// Why the store could not do what was asked.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    /// Another process has the folder open. Nothing was touched.
    #[error("another process is using the data folder")]
    Locked,
    /// The store was made with another key. Nothing was touched.
    #[error("the key does not open this store")]
    WrongKey,
    /// A later release wrote the store. Nothing was touched.
    #[error("the store has format version {found}, and this build reads up to {supported}")]
    NewerFormat {
        /// The store's version.
        found: u16,
        /// The newest version this build reads.
        supported: u16,
    },
    /// Data that was once durable is missing or altered. Restore the store from a copy.
    #[error("{file} is damaged: {reason}")]
    Damaged {
        /// The file's name within the data folder.
        file: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The operating system refused. After a failed write or sync the store takes no more writes.
    #[error("cannot {action} {file}: {source}")]
    Io {
        /// What was being done, as a verb.
        action: &'static str,
        /// The file or folder it was done to.
        file: String,
        /// The operating system's error.
        source: Arc<io::Error>,
    },
    /// The store was closed first.
    #[error("the store is closed")]
    Closed,
}

impl StorageError {
    /// Damage to `file`.
    pub fn damaged(file: impl Into<String>, reason: impl ToString) -> Self {
        Self::Damaged { file: file.into(), reason: reason.to_string() }
    }
}

pub(crate) type Result<T> = std::result::Result<T, StorageError>;

/// Adds to an I/O error what was being done, and to which file.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, file: &str) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, file: &str) -> Result<T> {
        self.map_err(|source| StorageError::Io { action, file: file.to_owned(), source: Arc::new(source) })
    }
}
