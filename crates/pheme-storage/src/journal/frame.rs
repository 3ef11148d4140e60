//! Frames: the unit in which the journal is sealed.
//!
//! A frame fills whole pages, so no write touches a page that holds acknowledged data. It is a
//! clear [`Header`], then length-prefixed records and zero padding, sealed, then the tag.

use bytes::{Buf, BufMut};

use super::{Record, file_name};
use crate::disk::{self, Buffer, DiskFile, PAGE_BYTES};
use crate::error::{During, Result};
use crate::keys::{Purpose, Seal, TAG_BYTES};
use crate::store::Folder;

const HEADER_BYTES: usize = 32;
const LENGTH_BYTES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Records = 1,
    /// The first frame of a run, and the only one that may change the salt.
    Opening = 2,
    /// The last frame of a file. The next file exists.
    Continued = 3,
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    /// Tells this incarnation of a recycled file from earlier ones without any decryption.
    pub(super) file: u64,
    pub(super) salt: u64,
    /// Where the commit that holds this frame begins. All before that was durable when it was written.
    pub(super) commit_start: u32,
    /// The file's durable length when this was written. A journal file never shrinks.
    pub(super) file_size: u32,
    pub(super) kind: Kind,
    pub(super) records_bytes: u32,
}

impl Header {
    pub(super) fn frame_bytes(&self) -> usize {
        frame_bytes(self.records_bytes as usize)
    }

    fn encode(&self, mut out: &mut [u8]) {
        out.put_u64_le(self.file);
        out.put_u64_le(self.salt);
        out.put_u32_le(self.commit_start);
        out.put_u32_le(self.records_bytes);
        out.put_u32_le(self.file_size);
        out.put_u32_le(self.kind as u32);
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let (file, salt) = (bytes.get_u64_le(), bytes.get_u64_le());
        let [commit_start, records_bytes, file_size, code] = std::array::from_fn(|_| bytes.get_u32_le());
        let kind =
            [Kind::Records, Kind::Opening, Kind::Continued].into_iter().find(|&kind| kind as u32 == code)?;
        Some(Self { file, salt, commit_start, file_size, kind, records_bytes })
    }
}

fn frame_bytes(records_bytes: usize) -> usize {
    (HEADER_BYTES + records_bytes + TAG_BYTES).next_multiple_of(PAGE_BYTES)
}

/// The room that `record` takes in a frame.
pub(super) fn stored_bytes(record: &dyn Record) -> usize {
    LENGTH_BYTES + record.encoded_len()
}

/// Adds a sealed frame to `commit`, which will be written at `header.commit_start`.
pub(super) fn push(commit: &mut Buffer, seal: &Seal, header: Header, records: &[Box<dyn Record>]) {
    let start = commit.len();
    commit.resize(start + header.frame_bytes());
    let (clear, block) = commit[start..].split_at_mut(HEADER_BYTES);
    header.encode(clear);
    let mut rest = &mut *block;
    for record in records {
        let len = record.encoded_len();
        rest.put_u32_le(len as u32);
        let (out, after) = rest.split_at_mut(len);
        record.encode(out);
        rest = after;
    }
    rest.fill(0);
    seal.seal(u64::from(header.commit_start) + start as u64, clear, block);
}

/// A frame whose seal held.
pub(super) struct Frame<'a> {
    pub(super) header: Header,
    records: &'a [u8],
}

impl<'a> Frame<'a> {
    pub(super) fn records(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.records;
        std::iter::from_fn(move || {
            let len = rest.try_get_u32_le().ok()? as usize;
            rest.split_off(..len)
        })
    }
}

/// Reads the frames of one file, front to back.
pub(super) struct FrameReader<'a> {
    folder: &'a Folder,
    number: u64,
    pub(super) name: String,
    pub(super) file: Box<dyn DiskFile>,
    /// The file's length in whole pages.
    pub(super) size: u32,
    read_ahead_bytes: usize,
    window: Buffer,
    window_start: usize,
    /// Frames are opened in place, which spoils the window up to here.
    unspoiled_from: usize,
    seal: Option<(u64, Seal)>,
}

impl<'a> FrameReader<'a> {
    pub(super) fn open(folder: &'a Folder, number: u64, read_ahead_bytes: usize) -> Result<Self> {
        let name = file_name(number);
        let file = disk::open_expected(&*folder.disk, &name)?;
        let size = u32::try_from(file.size().during("measure", &name)?).unwrap_or(u32::MAX);
        let size = size - size % PAGE_BYTES as u32;
        let window = Buffer::default();
        Ok(Self {
            folder,
            number,
            name,
            file,
            size,
            read_ahead_bytes,
            window,
            window_start: 0,
            unspoiled_from: 0,
            seal: None,
        })
    }

    /// The frame at `offset`, or `None` if what is there is not a whole frame of this file.
    pub(super) fn frame_at(&mut self, offset: u32) -> Result<Option<Frame<'_>>> {
        let start = offset as usize;
        let header = self.load(start, PAGE_BYTES)?.and_then(|at| Header::decode(&self.window[at..]));
        let Some(header) = header.filter(|header| header.file == self.number) else { return Ok(None) };
        let Some(at) = self.load(start, header.frame_bytes())? else { return Ok(None) };
        self.unspoiled_from = start + header.frame_bytes();
        self.seal.take_if(|(salt, _)| *salt != header.salt);
        let derive = || (header.salt, self.folder.secret.derive(Purpose::Journal, self.number, header.salt));
        let (_, seal) = self.seal.get_or_insert_with(derive);
        let (clear, block) = self.window[at..at + header.frame_bytes()].split_at_mut(HEADER_BYTES);
        let opened = seal.open(offset.into(), clear, block);
        Ok(opened.map(|text| Frame { header, records: &text[..header.records_bytes as usize] }))
    }

    /// Brings a range into the window and returns its index there, unless the file ends first.
    fn load(&mut self, start: usize, len: usize) -> Result<Option<usize>> {
        let size = self.size as usize;
        if start + len > size {
            return Ok(None);
        }
        if start < self.unspoiled_from || start + len > self.window_start + self.window.len() {
            self.window.resize(len.max(self.read_ahead_bytes).min(size - start));
            self.file.read_at(&mut self.window, start as u64).during("read", &self.name)?;
            (self.window_start, self.unspoiled_from) = (start, start);
        }
        Ok(Some(start - self.window_start))
    }
}
