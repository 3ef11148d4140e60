//! The seam between the store and the file system: one flat folder of files, read and written in
//! whole pages so that the page cache can be bypassed.

mod buffer;
mod file_disk;
mod test_disk;

use std::io;

pub(crate) use buffer::{Buffer, BufferPool};
pub use file_disk::FileDisk;
pub(crate) use file_disk::create_folder;
pub use test_disk::{HeldSyncs, TestDisk};

use crate::error::{During, Result, StorageError};

/// Positions, lengths and buffer addresses of all reads and writes are multiples of this.
pub(crate) const PAGE_BYTES: usize = 4096;

/// How errors name the folder itself.
pub(crate) const FOLDER: &str = "the data folder";

/// The folder to set `names` aside in: the last one, if they are what a crash kept from reaching it, or else a new one.
fn set_aside_folder(names: &[String], exists: impl Fn(&str) -> bool) -> String {
    let folder = |number: u32| format!("set-aside-{number}");
    let count = (1..).take_while(|&number| exists(&folder(number))).count() as u32;
    let is_remainder = count > 0 && !names.iter().any(|name| exists(&format!("{}/{name}", folder(count))));
    folder(if is_remainder { count } else { count + 1 })
}

/// A folder of files. A change to the folder is durable only after [`Disk::sync_folder`].
pub trait Disk: Send + Sync + 'static {
    /// Each file's name and length.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    /// Makes an empty file, or empties the one of that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Opens a file to read and write.
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file in one step, replacing any file named `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Durably moves these files, in order, into a new folder within this one, and gives its name.
    fn set_aside(&self, names: &[String]) -> io::Result<String>;
    /// Makes creations, renames and removals durable.
    fn sync_folder(&self) -> io::Result<()>;
    /// Makes these files' contents durable.
    fn sync_files(&self, names: &[String]) -> io::Result<()>;
    /// The space left for this user.
    fn free_bytes(&self) -> io::Result<u64>;
}

/// An open file. A write is durable only after [`DiskFile::sync`].
pub trait DiskFile: Send + Sync {
    /// The file's length.
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer` from `position`, or fails with `UnexpectedEof`.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()>;
    /// Writes all of `buffer` at `position`.
    fn write_at(&self, buffer: &[u8], position: u64) -> io::Result<()>;
    /// Cuts the file to `size`.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes all earlier writes durable.
    fn sync(&self) -> io::Result<()>;
}

/// Opens a file that the store's own records say exists, so that its absence is damage.
pub(crate) fn open_expected(disk: &dyn Disk, name: &str) -> Result<Box<dyn DiskFile>> {
    match disk.open(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(StorageError::damaged(name, "it is missing"))
        }
        opened => opened.during("open", name),
    }
}

/// Reads the whole of a small file.
pub(crate) fn read_whole(disk: &dyn Disk, name: &str) -> Result<Buffer> {
    let file = open_expected(disk, name)?;
    let size = file.size().during("measure", name)? as usize;
    if size == 0 || !size.is_multiple_of(PAGE_BYTES) {
        return Err(StorageError::damaged(name, "its length has changed"));
    }
    let mut contents = Buffer::zeroed(size);
    file.read_at(&mut contents, 0).during("read", name)?;
    Ok(contents)
}

/// The name a file has until [`publish`] gives it its own.
pub(crate) fn draft_name(name: &str) -> String {
    format!("{name}.new")
}

/// Writes and syncs the next contents of `name`, beside it.
pub(crate) fn write_draft(disk: &dyn Disk, name: &str, contents: &Buffer) -> Result<()> {
    let draft = draft_name(name);
    let file = disk.create(&draft).during("create", &draft)?;
    file.write_at(contents, 0).during("write", &draft)?;
    file.sync().during("sync", &draft)
}

/// Durably puts the draft in the place of `name`.
pub(crate) fn publish(disk: &dyn Disk, name: &str) -> Result<()> {
    disk.rename(&draft_name(name), name).during("replace", name)?;
    disk.sync_folder().during("sync", FOLDER)
}
