//! A count for each active millisecond, packed into blocks that clones share.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use super::varint;
use crate::Millis;

/// A block takes no more once it has this many bytes. A count for the past rewrites one block.
const BLOCK_BYTES: usize = 1000;
/// The most that one gap and one count take.
const ENTRY_BYTES: usize = 20;

#[derive(Clone, Debug, Default)]
pub(super) struct Series {
    blocks: VecDeque<Block>,
}

#[derive(Clone, Debug)]
struct Block {
    first: Millis,
    last: Millis,
    /// The count at `first`, then a gap and a count for each later millisecond.
    bytes: Arc<VecDeque<u8>>,
}

impl Series {
    pub(super) fn iter(&self) -> impl Iterator<Item = (Millis, u64)> + Clone {
        self.blocks.iter().flat_map(Block::iter)
    }

    pub(super) fn add(&mut self, time: Millis, count: u64) {
        match self.blocks.back_mut() {
            Some(last) if time <= last.last => self.add_to_past(time, count),
            Some(last) if last.bytes.len() < BLOCK_BYTES => last.push(time, count),
            Some(_) => self.blocks.push_back(Block::new(time, count)),
            None => self.blocks = [Block::new(time, count)].into(),
        }
    }

    fn add_to_past(&mut self, time: Millis, count: u64) {
        let index = self.blocks.partition_point(|block| block.first <= time).saturating_sub(1);
        let mut entries: Vec<_> = self.blocks[index].iter().collect();
        match entries.binary_search_by_key(&time, |entry| entry.0) {
            Ok(found) => entries[found].1 = entries[found].1.saturating_add(count),
            Err(position) => entries.insert(position, (time, count)),
        }
        if self.blocks[index].bytes.len() >= BLOCK_BYTES {
            let upper = entries.split_off(entries.len() / 2);
            self.blocks.insert(index + 1, Block::of(&upper));
        }
        self.blocks[index] = Block::of(&entries);
    }

    pub(super) fn forget_before(&mut self, start: Millis) {
        while self.blocks.pop_front_if(|block| block.last < start).is_some() {}
        if let Some(block) = self.blocks.front_mut() {
            block.forget_before(start);
        }
        if self.blocks.capacity() > 4 * self.blocks.len() {
            self.blocks.shrink_to(2 * self.blocks.len());
        }
    }
}

impl Block {
    fn new(time: Millis, count: u64) -> Self {
        let mut bytes = VecDeque::new();
        varint::write(&mut bytes, count);
        Self { first: time, last: time, bytes: Arc::new(bytes) }
    }

    fn of(entries: &[(Millis, u64)]) -> Self {
        let mut block = Self::new(entries[0].0, entries[0].1);
        entries[1..].iter().for_each(|&(time, count)| block.push(time, count));
        block
    }

    fn push(&mut self, time: Millis, count: u64) {
        let bytes = Arc::make_mut(&mut self.bytes);
        // Left to itself, a block that is nearly full would double.
        if bytes.len() >= BLOCK_BYTES / 2 {
            bytes.reserve_exact((BLOCK_BYTES + ENTRY_BYTES).saturating_sub(bytes.len()));
        }
        varint::write(bytes, time.0.abs_diff(self.last.0));
        varint::write(bytes, count);
        self.last = time;
    }

    /// `start` is at most `last`, so something stays.
    fn forget_before(&mut self, start: Millis) {
        while self.first < start {
            let bytes = Arc::make_mut(&mut self.bytes);
            let mut front = iter::from_fn(|| bytes.pop_front());
            let gap = varint::read(&mut front).and_then(|_count| varint::read(&mut front));
            self.first.0 = self.first.0.wrapping_add_unsigned(gap.expect("a later millisecond follows"));
        }
    }

    fn iter(&self) -> impl Iterator<Item = (Millis, u64)> + Clone {
        let (mut time, mut bytes) = (self.first, self.bytes.iter().copied());
        iter::from_fn(move || {
            let entry = (time, varint::read(&mut bytes)?);
            time.0 = time.0.wrapping_add_unsigned(varint::read(&mut bytes).unwrap_or(0));
            Some(entry)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_active_millisecond_takes_little_over_two_bytes_until_it_is_forgotten() {
        let mut series = Series::default();
        let room = |series: &Series| {
            let bytes = series.blocks.iter().map(|block| block.bytes.capacity());
            bytes.sum::<usize>() + series.blocks.capacity() * size_of::<Block>()
        };
        (0..100_000).for_each(|time| series.add(Millis(time), 100));
        assert!(room(&series) < 220_000);
        series.forget_before(Millis(99_000));
        assert!(room(&series) < 4_000);
    }
}
