//! The real file system.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Disk, DiskFile, set_aside_folder};
use crate::error::{During, Result, StorageError};

/// A folder on the real file system, locked against other processes for as long as this lives.
#[derive(Debug)]
pub struct FileDisk {
    path: PathBuf,
    /// Holds the lock, so that locking writes nothing into the folder.
    folder: File,
}

impl FileDisk {
    /// Opens and locks the folder, making it (for this user alone) if need be.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        create_folder(path).during("create", &name)?;
        let folder = File::open(path).during("open", &name)?;
        match folder.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), folder }),
            Err(TryLockError::WouldBlock) => Err(StorageError::Locked),
            Err(TryLockError::Error(error)) => Err(error).during("lock", &name),
        }
    }

    fn open_with(&self, name: &str, options: &mut OpenOptions) -> io::Result<Box<dyn DiskFile>> {
        let path = self.path.join(name);
        options.read(true).write(true).mode(0o600);
        // Sealed bytes are useless in the page cache, and copying them there costs many times
        // what the write does. A file system that cannot bypass it says EINVAL.
        #[cfg(target_os = "linux")]
        match options.clone().custom_flags(rustix::fs::OFlags::DIRECT.bits().cast_signed()).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
            opened => return Ok(Box::new(opened?)),
        }
        Ok(Box::new(options.open(path)?))
    }
}

/// Makes a folder and its missing parents, for this user alone, and syncs each into its parent.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.is_dir()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

impl Disk for FileDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| {
            Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()))
        };
        fs::read_dir(&self.path)?.map(|entry| describe(entry?)).collect()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_with(name, OpenOptions::new().create(true).truncate(true))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_with(name, &mut OpenOptions::new())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn set_aside(&self, names: &[String]) -> io::Result<String> {
        let name = set_aside_folder(names, |name| self.path.join(name).exists());
        let folder = self.path.join(&name);
        create_folder(&folder)?;
        names.iter().try_for_each(|name| fs::rename(self.path.join(name), folder.join(name)))?;
        File::open(folder)?.sync_all()?;
        self.sync_folder().map(|()| name)
    }

    fn sync_folder(&self) -> io::Result<()> {
        self.folder.sync_all()
    }

    fn sync_files(&self, names: &[String]) -> io::Result<()> {
        // Each sync flushes the device, so for many files one sync of the file system is far cheaper.
        #[cfg(target_os = "linux")]
        if names.len() > 64 {
            return Ok(rustix::fs::syncfs(&self.folder)?);
        }
        names.iter().try_for_each(|name| self.open(name)?.sync())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&self.folder)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.read_exact_at(buffer, position)
    }

    fn write_at(&self, buffer: &[u8], position: u64) -> io::Result<()> {
        self.write_all_at(buffer, position)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
