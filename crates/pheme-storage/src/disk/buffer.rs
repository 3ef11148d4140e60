//! Page-aligned memory, as direct I/O requires.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::PAGE_BYTES;

/// Bytes that start on a page boundary.
#[derive(Default)]
pub(crate) struct Buffer {
    memory: Vec<u8>,
    start: usize,
    len: usize,
}

impl Buffer {
    pub(crate) fn zeroed(len: usize) -> Self {
        let memory = vec![0; len + PAGE_BYTES];
        let start = memory.as_ptr().addr().wrapping_neg() % PAGE_BYTES;
        Self { memory, start, len }
    }

    fn capacity(&self) -> usize {
        self.memory.len().saturating_sub(PAGE_BYTES)
    }

    /// Sets the length and keeps the contents. Bytes gained hold whatever was there before, so the
    /// caller must overwrite all of them before they reach a file.
    pub(crate) fn resize(&mut self, len: usize) {
        if len > self.capacity() {
            let mut larger = Self::zeroed(len.max(2 * self.len));
            larger[..self.len].copy_from_slice(self);
            *self = larger;
        }
        self.len = len;
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..self.start + self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..self.start + self.len]
    }
}

/// Large buffers kept for reuse, because faulting in fresh pages costs more than filling them.
#[derive(Clone, Default)]
pub(crate) struct BufferPool {
    idle: Arc<Mutex<Vec<Buffer>>>,
}

impl BufferPool {
    const SIZE_STEP_BYTES: usize = 128 << 10;
    const IDLE_MAX_BYTES: usize = 16 << 20;

    /// A buffer of `len` bytes with arbitrary contents.
    pub(crate) fn take(&self, len: usize) -> Buffer {
        if len < Self::SIZE_STEP_BYTES {
            return Buffer::zeroed(len);
        }
        let reused = {
            let mut idle = self.idle.lock();
            let fitting = idle.iter().rposition(|buffer| (len..=2 * len).contains(&buffer.capacity()));
            fitting.map(|index| idle.remove(index))
        };
        let mut buffer =
            reused.unwrap_or_else(|| Buffer::zeroed(len.next_multiple_of(Self::SIZE_STEP_BYTES)));
        buffer.resize(len);
        buffer
    }

    pub(crate) fn give_back(&self, buffer: Buffer) {
        if buffer.capacity() < Self::SIZE_STEP_BYTES {
            return;
        }
        let mut idle = self.idle.lock();
        idle.push(buffer);
        while idle.iter().map(Buffer::capacity).sum::<usize>() > Self::IDLE_MAX_BYTES {
            idle.remove(0);
        }
    }

    /// Shares `buffer`, which returns to the pool when its last slice is dropped.
    pub(crate) fn share(&self, buffer: Buffer) -> Bytes {
        Bytes::from_owner(Loan { buffer, pool: self.clone() })
    }
}

struct Loan {
    buffer: Buffer,
    pool: BufferPool,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.pool.give_back(std::mem::take(&mut self.buffer));
    }
}
