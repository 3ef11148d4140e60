//! A disk in memory that fails as real ones do.
//!
//! The fault model:
//!
//! - When the power goes, each write since its file's last sync is lost, kept whole, or torn: any
//!   subset of its 512-byte sectors survives. Later writes may survive where earlier ones do not.
//! - Each creation, rename and removal since the folder's last sync is lost or kept on its own.
//! - A failed sync drops the writes it should have made durable, though reads still show them, and
//!   the next sync succeeds.
//! - Bits flip, the disk fills up, and syncs take as long as the test likes.
//! - Reads and writes must be page-aligned, as with direct I/O.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{Disk, DiskFile, PAGE_BYTES, set_aside_folder};

const SECTOR_BYTES: usize = 512;

/// A disk in memory with injectable faults. Clones are the same disk.
#[derive(Clone)]
pub struct TestDisk {
    state: Arc<Mutex<State>>,
    released: Arc<Condvar>,
}

type Inode = usize;

#[derive(Default)]
struct State {
    seed: u64,
    files: Vec<Contents>,
    names: BTreeMap<String, Inode>,
    durable_names: BTreeMap<String, Inode>,
    unsynced_names: Vec<NameChange>,
    changes: u64,
    syncs: u64,
    power_cut_at: Option<u64>,
    failing_sync: Option<u64>,
    capacity_bytes: Option<u64>,
    sync_holds: usize,
    skips_syncs_of: Option<String>,
}

#[derive(Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Write>,
}

enum Write {
    Bytes { position: usize, bytes: Vec<u8> },
    Truncate { size: usize },
}

struct NameChange {
    unlink: Option<String>,
    link: Option<(String, Inode)>,
}

impl Write {
    fn apply(&self, file: &mut Vec<u8>, mut keeps_sector: impl FnMut() -> bool) {
        match self {
            Self::Truncate { size } => file.resize(*size, 0),
            Self::Bytes { position, bytes } => {
                for (index, sector) in bytes.chunks(SECTOR_BYTES).enumerate() {
                    if keeps_sector() {
                        let start = position + index * SECTOR_BYTES;
                        file.resize(file.len().max((start + SECTOR_BYTES).next_multiple_of(PAGE_BYTES)), 0);
                        file[start..start + SECTOR_BYTES].copy_from_slice(sector);
                    }
                }
            }
        }
    }
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, Inode>) {
        if let Some(name) = &self.unlink {
            names.remove(name);
        }
        names.extend(self.link.clone());
    }
}

impl State {
    fn powered(&self) -> io::Result<()> {
        match self.power_cut_at {
            Some(change) if self.changes >= change => Err(io::Error::other("the power is off")),
            _ => Ok(()),
        }
    }

    /// Counts a change. A write that meets the power cut has begun, so it may partly survive.
    fn count_change(&mut self) -> io::Result<()> {
        self.changes += 1;
        self.powered()
    }

    fn inode(&self, name: &str) -> io::Result<Inode> {
        self.powered()?;
        self.names.get(name).copied().ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn change_name(&mut self, change: NameChange) -> io::Result<()> {
        self.powered()?;
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
        self.count_change()
    }

    fn write(&mut self, inode: Inode, write: Write) -> io::Result<()> {
        self.powered()?;
        write.apply(&mut self.files[inode].visible, || true);
        self.files[inode].unsynced.push(write);
        self.count_change()
    }

    fn free_bytes(&self) -> u64 {
        let used: usize = self.names.values().map(|&inode| self.files[inode].visible.len()).sum();
        self.capacity_bytes.unwrap_or(u64::MAX).saturating_sub(used as u64)
    }

    fn skips_sync(&self, inode: Inode) -> bool {
        self.skips_syncs_of.as_ref().is_some_and(|prefix| {
            self.names.iter().any(|(name, &named)| named == inode && name.starts_with(prefix))
        })
    }
}

impl TestDisk {
    /// An empty disk, on which `seed` decides what a power cut spares.
    pub fn new(seed: u64) -> Self {
        Self::holding(seed, [])
    }

    /// A disk that has these files, by name and contents, durably.
    pub fn holding(seed: u64, files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let mut state = State { seed, ..State::default() };
        for (name, bytes) in files {
            state.names.insert(name, state.files.len());
            state.files.push(Contents { visible: bytes.clone(), durable: bytes, unsynced: Vec::new() });
        }
        state.durable_names = state.names.clone();
        Self { state: Arc::new(Mutex::new(state)), released: Arc::default() }
    }

    /// How many writes, syncs and folder changes there have been.
    pub fn changes(&self) -> u64 {
        self.state.lock().changes
    }

    /// How many syncs have completed.
    pub fn syncs(&self) -> u64 {
        self.state.lock().syncs
    }

    /// Cuts the power now. Every later call fails.
    pub fn cut_power(&self) {
        self.cut_power_at(0);
    }

    /// Cuts the power in the middle of the change that brings [`TestDisk::changes`] to `change`.
    pub fn cut_power_at(&self, change: u64) {
        self.state.lock().power_cut_at = Some(change);
    }

    /// Cuts the power, and returns a new disk with what survived.
    #[must_use]
    pub fn reboot(&self) -> Self {
        self.cut_power();
        let state = self.state.lock();
        let mut random = fastrand::Rng::with_seed(state.seed ^ state.changes.rotate_left(32));
        let mut names = state.durable_names.clone();
        state.unsynced_names.iter().filter(|_| random.bool()).for_each(|change| change.apply(&mut names));
        let seed = random.u64(..);
        let survivors = names.into_iter().map(|(name, inode)| {
            let mut bytes = state.files[inode].durable.clone();
            for write in &state.files[inode].unsynced {
                match random.u8(0..3) {
                    0 => {}
                    1 => write.apply(&mut bytes, || true),
                    _ => write.apply(&mut bytes, || random.u8(0..8) > 0),
                }
            }
            (name, bytes)
        });
        Self::holding(seed, survivors)
    }

    /// Makes the next sync fail.
    pub fn fail_next_sync(&self) {
        self.fail_sync(self.syncs() + 1);
    }

    /// Makes the sync fail that would bring [`TestDisk::syncs`] to `sync`.
    pub fn fail_sync(&self, sync: u64) {
        self.state.lock().failing_sync = Some(sync);
    }

    /// Makes syncs of files whose names start with `prefix` do nothing, as if the calls were taken out.
    pub fn skip_syncs_of(&self, prefix: &str) {
        self.state.lock().skips_syncs_of = Some(prefix.to_owned());
    }

    /// Makes syncs block until the guard is dropped.
    pub fn hold_syncs(&self) -> HeldSyncs {
        self.state.lock().sync_holds += 1;
        HeldSyncs(self.clone())
    }

    /// Makes writes fail that would take the files past `bytes` in all.
    pub fn set_capacity(&self, bytes: u64) {
        self.state.lock().capacity_bytes = Some(bytes);
    }

    /// Flips the low bit of one byte of a file.
    pub fn flip_bit(&self, name: &str, position: u64) {
        let mut state = self.state.lock();
        let inode = state.names[name];
        let Contents { visible, durable, .. } = &mut state.files[inode];
        for byte in [visible, durable].into_iter().filter_map(|bytes| bytes.get_mut(position as usize)) {
            *byte ^= 1;
        }
    }

    /// What a file holds.
    pub fn contents(&self, name: &str) -> Vec<u8> {
        let state = self.state.lock();
        state.files[state.names[name]].visible.clone()
    }

    /// Whether `needle` is in any name or file, removed ones too.
    pub fn contains(&self, needle: &[u8]) -> bool {
        let state = self.state.lock();
        let names = state.names.keys().map(String::as_bytes);
        let mut haystacks = names.chain(state.files.iter().map(|file| &file.visible[..]));
        haystacks.any(|haystack| haystack.windows(needle.len()).any(|window| window == needle))
    }

    /// Waits out any hold, and says whether this sync is to succeed.
    fn begin_sync(&self) -> io::Result<(MutexGuard<'_, State>, io::Result<()>)> {
        let mut state = self.state.lock();
        self.released.wait_while(&mut state, |state| state.sync_holds > 0);
        state.count_change()?;
        state.syncs += 1;
        let fails = state.failing_sync == Some(state.syncs);
        Ok((state, if fails { Err(io::Error::other("the device failed a sync")) } else { Ok(()) }))
    }

    fn file(&self, inode: Inode) -> Box<dyn DiskFile> {
        Box::new(TestFile { disk: self.clone(), inode })
    }
}

/// Keeps a [`TestDisk`]'s syncs from completing.
#[must_use]
pub struct HeldSyncs(TestDisk);

impl Drop for HeldSyncs {
    fn drop(&mut self) {
        self.0.state.lock().sync_holds -= 1;
        self.0.released.notify_all();
    }
}

impl Disk for TestDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let state = self.state.lock();
        state.powered()?;
        let size = |inode: Inode| state.files[inode].visible.len() as u64;
        Ok(state.names.iter().map(|(name, &inode)| (name.clone(), size(inode))).collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.state.lock();
        if let Ok(inode) = state.inode(name) {
            state.write(inode, Write::Truncate { size: 0 })?;
            return Ok(self.file(inode));
        }
        let inode = state.files.len();
        state.files.push(Contents::default());
        state.change_name(NameChange { unlink: None, link: Some((name.to_owned(), inode)) })?;
        Ok(self.file(inode))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(self.file(self.state.lock().inode(name)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state.lock();
        let inode = state.inode(from)?;
        state.change_name(NameChange { unlink: Some(from.to_owned()), link: Some((to.to_owned(), inode)) })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state.lock();
        state.inode(name)?;
        state.change_name(NameChange { unlink: Some(name.to_owned()), link: None })
    }

    fn set_aside(&self, names: &[String]) -> io::Result<String> {
        let files = self.list()?;
        let exists =
            |path: &str| files.iter().any(|(name, _)| name == path || name.starts_with(&format!("{path}/")));
        let folder = set_aside_folder(names, exists);
        names.iter().try_for_each(|name| self.rename(name, &format!("{folder}/{name}")))?;
        self.sync_folder().map(|()| folder)
    }

    fn sync_folder(&self) -> io::Result<()> {
        let (mut state, outcome) = self.begin_sync()?;
        outcome?;
        state.durable_names = state.names.clone();
        state.unsynced_names.clear();
        Ok(())
    }

    fn sync_files(&self, names: &[String]) -> io::Result<()> {
        names.iter().try_for_each(|name| self.open(name)?.sync())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.state.lock().free_bytes())
    }
}

struct TestFile {
    disk: TestDisk,
    inode: Inode,
}

fn assert_aligned(buffer: &[u8], position: u64) {
    let parts = [buffer.as_ptr().addr(), buffer.len(), position as usize];
    assert!(parts.iter().all(|part| part.is_multiple_of(PAGE_BYTES)), "unaligned I/O: {parts:?}");
}

impl DiskFile for TestFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state.lock().files[self.inode].visible.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        assert_aligned(buffer, position);
        let state = self.disk.state.lock();
        state.powered()?;
        let range = position as usize..position as usize + buffer.len();
        buffer.copy_from_slice(state.files[self.inode].visible.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, buffer: &[u8], position: u64) -> io::Result<()> {
        assert_aligned(buffer, position);
        let mut state = self.disk.state.lock();
        let size = state.files[self.inode].visible.len() as u64;
        let growth = (position + buffer.len() as u64).saturating_sub(size);
        if state.capacity_bytes.is_some() && growth > state.free_bytes() {
            return Err(ErrorKind::StorageFull.into());
        }
        state.write(self.inode, Write::Bytes { position: position as usize, bytes: buffer.to_vec() })
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.state.lock().write(self.inode, Write::Truncate { size: size as usize })
    }

    fn sync(&self) -> io::Result<()> {
        let (mut state, outcome) = self.disk.begin_sync()?;
        if state.skips_sync(self.inode) {
            return outcome;
        }
        let file = &mut state.files[self.inode];
        let writes = std::mem::take(&mut file.unsynced);
        outcome?;
        writes.iter().for_each(|write| write.apply(&mut file.durable, || true));
        Ok(())
    }
}
