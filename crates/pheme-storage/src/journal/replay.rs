//! Reading the journal after a restart, and judging where it ends.
//!
//! Replay follows frames until one does not open. What that means depends on what else is found:
//!
//! | Also found                                                | Meaning            | Action           |
//! |-----------------------------------------------------------|--------------------|------------------|
//! | a frame of a later commit, in this file or the next       | it had been synced | stop             |
//! | the checkpoint saw the journal durable past it            | it had been synced | stop             |
//! | the file is shorter than an earlier frame says it was     | it was cut         | stop             |
//! | only old contents, zeros, or parts of the same commit     | a torn write       | go on from there |

use super::frame::{FrameReader, Kind};
use super::{Location, Position, file_name};
use crate::disk::{FOLDER, PAGE_BYTES};
use crate::error::{During, Result, StorageError};
use crate::store::Folder;

const READ_AHEAD_BYTES: usize = 2 << 20;

/// Hands each record after `from` to `visit`, and returns where the journal ends.
pub(crate) fn replay(
    folder: &Folder,
    from: Position,
    must_reach: Position,
    mut visit: impl FnMut(Location, &[u8]) -> Result<()>,
) -> Result<Position> {
    let mut end = from;
    loop {
        let mut reader = FrameReader::open(folder, end.file, READ_AHEAD_BYTES)?;
        let is_continued = replay_file(&mut reader, &mut end, &mut visit)?;
        if !is_continued
            && (end.total_bytes < must_reach.total_bytes || has_later_commit(folder, &mut reader, end)?)
        {
            let reason = format!("data that was synced at byte {} is altered or missing", end.offset);
            return Err(StorageError::damaged(reader.name, reason));
        }
        // A killed process leaves its last write readable but unsynced, and we now build on it.
        reader.file.sync().during("sync", &reader.name)?;
        if !is_continued {
            return Ok(end);
        }
        (end.file, end.offset) = (end.file + 1, 0);
    }
}

/// Advances `end` over one file's frames, and says whether the journal goes on in the next file.
fn replay_file(
    reader: &mut FrameReader<'_>,
    end: &mut Position,
    visit: &mut impl FnMut(Location, &[u8]) -> Result<()>,
) -> Result<bool> {
    let (size, cut_short) = (reader.size, StorageError::damaged(&reader.name, "it is cut short"));
    if size < end.offset {
        return Err(cut_short);
    }
    while let Some(frame) = reader.frame_at(end.offset)? {
        let header = frame.header;
        if header.salt != end.salt && header.kind != Kind::Opening {
            // What an earlier run's torn commit left beyond the point where a later run resumed.
            break;
        }
        if size < header.file_size {
            return Err(cut_short);
        }
        for (record, bytes) in (0..).zip(frame.records()) {
            visit(Location { file: end.file, frame: end.offset, record }, bytes)?;
        }
        end.salt = header.salt;
        end.offset += header.frame_bytes() as u32;
        end.total_bytes += header.frame_bytes() as u64;
        if header.kind == Kind::Continued {
            return Ok(true);
        }
    }
    Ok(false)
}

fn has_later_commit(folder: &Folder, reader: &mut FrameReader<'_>, end: Position) -> Result<bool> {
    if has_commit_from(reader, end.offset + PAGE_BYTES as u32)? {
        return Ok(true);
    }
    let next = file_name(end.file + 1);
    if !folder.disk.list().during("list", FOLDER)?.iter().any(|(name, _)| *name == next) {
        return Ok(false);
    }
    has_commit_from(&mut FrameReader::open(folder, end.file + 1, READ_AHEAD_BYTES)?, 0)
}

fn has_commit_from(reader: &mut FrameReader<'_>, from: u32) -> Result<bool> {
    for offset in (from..reader.size).step_by(PAGE_BYTES) {
        if reader.frame_at(offset)?.is_some_and(|frame| frame.header.commit_start >= from) {
            return Ok(true);
        }
    }
    Ok(false)
}
