//! An ordered set that is compact and cheap to clone.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

/// The most items in a chunk. Larger chunks move more on each insert; smaller ones make a clone dearer.
const CHUNK_ITEMS: usize = 256;
/// A set this large is mostly out of the processor's caches.
const COLD_ITEMS: usize = 1 << 15;
/// How far apart the items are that a search of a cold chunk looks at first.
const STRIDE_ITEMS: usize = 8;
/// The most room that a chunk gains at a time. Doubling would leave a quarter of a large set empty.
const GROWTH_ITEMS: usize = 16;

/// An ordered set of small values, kept as sorted chunks that clones share until one of them writes.
///
/// It takes about a tenth more memory than its items, and shrinks as they leave. A clone copies one pointer
/// for every few hundred items, so a state machine can hand one to a snapshot and carry on.
///
/// ```
/// use pheme_delay::SortedSet;
///
/// let mut set: SortedSet<u32> = [30, 10, 20].into_iter().collect();
/// let frozen = set.clone();
/// assert_eq!(set.pop_first(), Some(10));
/// assert!(set.iter().eq([20, 30]));
/// assert!(frozen.iter_from(&5).eq([10, 20, 30]));
/// ```
#[derive(Clone)]
pub struct SortedSet<T> {
    /// In order, and none of them empty.
    chunks: VecDeque<Chunk<T>>,
    len: usize,
}

#[derive(Clone)]
struct Chunk<T> {
    /// Above all items of earlier chunks, and at most this one's first; unused in the first chunk.
    /// It is kept here so that the search for a chunk follows no pointer.
    floor: T,
    items: Arc<VecDeque<T>>,
}

impl<T: Ord + Copy> SortedSet<T> {
    /// An empty set, which holds no memory.
    pub const fn new() -> Self {
        Self { chunks: VecDeque::new(), len: 0 }
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The least item.
    pub fn first(&self) -> Option<T> {
        self.chunks.front()?.items.front().copied()
    }

    /// The greatest item.
    pub fn last(&self) -> Option<T> {
        self.chunks.back()?.items.back().copied()
    }

    /// Whether `item` is in the set.
    pub fn contains(&self, item: &T) -> bool {
        self.search(item).1.is_ok()
    }

    /// Adds `item`, and returns false if it was there already. Adding in ascending order needs no search.
    pub fn insert(&mut self, item: T) -> bool {
        if self.last().is_none_or(|last| last < item) {
            self.append(item);
        } else {
            let (chunk, Err(position)) = self.search(&item) else { return false };
            self.insert_at(chunk, position, item);
        }
        self.len += 1;
        true
    }

    /// Removes `item`, and returns whether it was there.
    pub fn remove(&mut self, item: &T) -> bool {
        let (chunk, Ok(position)) = self.search(item) else { return false };
        Arc::make_mut(&mut self.chunks[chunk].items).remove(position);
        self.len -= 1;
        self.tidy(chunk);
        true
    }

    /// Removes and returns the least item.
    pub fn pop_first(&mut self) -> Option<T> {
        let items = Arc::make_mut(&mut self.chunks.front_mut()?.items);
        let first = items.pop_front();
        self.len -= 1;
        // The first chunk is on its way out, so it is worth shrinking only when it is the whole set.
        if items.is_empty() || (items.len() == self.len && items.capacity() > 4 * self.len + GROWTH_ITEMS) {
            self.tidy(0);
        }
        first
    }

    /// The items in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = T> + Clone {
        self.iter_at(0, 0)
    }

    /// The items from `start` on, itself included, in ascending order.
    pub fn iter_from<'a>(&'a self, start: &T) -> impl Iterator<Item = T> + Clone + use<'a, T> {
        let (chunk, Ok(position) | Err(position)) = self.search(start);
        self.iter_at(chunk, position)
    }

    fn iter_at(&self, chunk: usize, position: usize) -> impl Iterator<Item = T> + Clone {
        let mut chunks = self.chunks.range(chunk..);
        let head = chunks.next().map(|chunk| chunk.items.range(position..)).unwrap_or_default();
        head.chain(chunks.flat_map(|chunk| chunk.items.iter())).copied()
    }

    /// The chunk that `item` belongs in, and where in it the item is or would go.
    fn search(&self, item: &T) -> (usize, Result<usize, usize>) {
        // The first chunk's floor may be above the second's, so it must take no part in the search.
        let (front, back) = self.chunks.as_slices();
        let is_below = |chunk: &Chunk<T>| chunk.floor <= *item;
        let index = match front {
            [] => return (0, Err(0)),
            _ if back.first().is_some_and(is_below) => front.len() - 1 + back.partition_point(is_below),
            [_, rest @ ..] => rest.partition_point(is_below),
        };
        let items = &*self.chunks[index].items;
        if self.len < COLD_ITEMS {
            return (index, items.binary_search(item));
        }
        // Each step of a binary search would wait for memory. A scan's loads do not wait for each other.
        let is_past = |at: &usize| items[*at] >= *item;
        let end = (0..items.len()).step_by(STRIDE_ITEMS).find(is_past).unwrap_or(items.len());
        let position = (end.saturating_sub(STRIDE_ITEMS)..end).find(is_past).unwrap_or(end);
        (index, if items.get(position) == Some(item) { Ok(position) } else { Err(position) })
    }

    fn append(&mut self, item: T) {
        let is_large = self.len >= CHUNK_ITEMS;
        match self.chunks.back_mut() {
            Some(last) if last.items.len() < CHUNK_ITEMS => last.with_room().push_back(item),
            _ => {
                // A set that has filled a chunk in order is likely to fill the next.
                let mut items = VecDeque::with_capacity(if is_large { CHUNK_ITEMS } else { 2 });
                items.push_back(item);
                if self.chunks.is_empty() {
                    self.chunks.reserve_exact(1);
                }
                self.chunks.push_back(Chunk { floor: item, items: Arc::new(items) });
            }
        }
    }

    fn insert_at(&mut self, mut chunk: usize, mut position: usize, item: T) {
        const HALF: usize = CHUNK_ITEMS / 2;
        if self.chunks[chunk].items.len() == CHUNK_ITEMS {
            let lower = Arc::make_mut(&mut self.chunks[chunk].items);
            let upper = lower.split_off(HALF);
            // A copy, because an allocator may keep the whole block when asked to shrink it by half.
            *lower = lower.clone();
            self.chunks.insert(chunk + 1, Chunk { floor: upper[0], items: Arc::new(upper) });
            if position > HALF {
                (chunk, position) = (chunk + 1, position - HALF);
            }
        }
        self.chunks[chunk].with_room().insert(position, item);
    }

    /// Gives back the memory that a removal from the chunk at `index` has left unused.
    fn tidy(&mut self, index: usize) {
        let len = self.chunks[index].items.len();
        let can_join = |other: &usize| {
            self.chunks.get(*other).is_some_and(|other| other.items.len() + len <= CHUNK_ITEMS / 2)
        };
        if len == 0 {
            self.chunks.remove(index);
        } else if let Some(other) = [index + 1, index.wrapping_sub(1)].into_iter().find(can_join) {
            let (lower, upper) = (index.min(other), index.max(other));
            let mut joined = VecDeque::with_capacity(len + self.chunks[other].items.len());
            joined.extend(self.chunks.range(lower..=upper).flat_map(|chunk| chunk.items.iter()));
            self.chunks[lower].items = Arc::new(joined);
            self.chunks.remove(upper);
        } else if self.chunks[index].items.capacity() > len + 2 * GROWTH_ITEMS.min(len + 2) {
            self.chunks[index].items = Arc::new(VecDeque::clone(&self.chunks[index].items));
        }
        if self.chunks.capacity() > 4 * self.chunks.len() {
            self.chunks.shrink_to(2 * self.chunks.len());
        }
    }
}

impl<T: Copy> Chunk<T> {
    /// The items, no longer shared, with room for one more.
    fn with_room(&mut self) -> &mut VecDeque<T> {
        let items = Arc::make_mut(&mut self.items);
        if items.len() == items.capacity() {
            items.reserve_exact(items.len().min(GROWTH_ITEMS).min(CHUNK_ITEMS - items.len()));
        }
        items
    }
}

impl<T: Ord + Copy> Default for SortedSet<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Ord + Copy> Extend<T> for SortedSet<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        for item in items {
            self.insert(item);
        }
    }
}

impl<T: Ord + Copy> FromIterator<T> for SortedSet<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut set = Self::new();
        set.extend(items);
        set
    }
}

impl<T: Ord + Copy> PartialEq for SortedSet<T> {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.iter().eq(other.iter())
    }
}

impl<T: Ord + Copy> Eq for SortedSet<T> {}

impl<T: Ord + Copy + fmt::Debug> fmt::Debug for SortedSet<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes that the set has asked the allocator for, over those of its items.
    fn overhead(set: &SortedSet<u128>) -> f64 {
        let shared_bytes = 2 * size_of::<usize>() + size_of::<VecDeque<u128>>();
        let chunks = set.chunks.iter().map(|chunk| shared_bytes + chunk.items.capacity() * size_of::<u128>());
        let bytes = chunks.sum::<usize>() + set.chunks.capacity() * size_of::<Chunk<u128>>();
        bytes as f64 / (set.len() * size_of::<u128>()) as f64
    }

    #[test]
    fn memory_follows_the_items_up_and_down() {
        let mut items: Vec<u128> = (0..50_000).collect();
        assert!(overhead(&items.iter().copied().collect()) < 1.03);

        fastrand::Rng::with_seed(1).shuffle(&mut items);
        let mut set: SortedSet<_> = items.iter().copied().collect();
        assert!(overhead(&set) < 1.1, "{}", overhead(&set));

        assert!(items[2_000..].iter().all(|item| set.remove(item)));
        assert!(overhead(&set) < 1.4, "{}", overhead(&set));
        while set.pop_first().is_some() {}
        assert_eq!(set.chunks.capacity(), 0);
    }
}
