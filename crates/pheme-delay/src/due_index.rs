//! Keys in the order in which they fall due.

use crate::{Millis, SortedSet, is_due};

/// Keys ordered by due time, and by key within one millisecond. Clones share memory, as a [`SortedSet`]'s do.
///
/// A key that grows with each addition, such as an offset, makes equal times leave in the order added.
///
/// ```
/// use pheme_delay::{DueIndex, Millis};
///
/// let mut index = DueIndex::new();
/// index.insert(Millis(300), 'a');
/// index.insert(Millis(100), 'b');
/// assert_eq!(index.pop_due(Millis(200)), Some((Millis(100), 'b')));
/// assert_eq!(index.pop_due(Millis(200)), None);
/// assert_eq!(index.next_due(), Some(Millis(300)));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DueIndex<K: Ord + Copy>(SortedSet<(Millis, K)>);

impl<K: Ord + Copy> DueIndex<K> {
    /// An empty index, which holds no memory.
    pub const fn new() -> Self {
        Self(SortedSet::new())
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds an entry, and returns false if the same time and key were there already.
    pub fn insert(&mut self, due: Millis, key: K) -> bool {
        self.0.insert((due, key))
    }

    /// Removes an entry, and returns whether it was there.
    pub fn remove(&mut self, due: Millis, key: K) -> bool {
        self.0.remove(&(due, key))
    }

    /// Whether `key` is there with this due time.
    pub fn contains(&self, due: Millis, key: K) -> bool {
        self.0.contains(&(due, key))
    }

    /// The first entry, due or not.
    pub fn first(&self) -> Option<(Millis, K)> {
        self.0.first()
    }

    /// The earliest due time.
    pub fn next_due(&self) -> Option<Millis> {
        self.first().map(|(due, _)| due)
    }

    /// Removes and returns the first entry, if it is due at `now`.
    pub fn pop_due(&mut self, now: Millis) -> Option<(Millis, K)> {
        if is_due(self.next_due()?, now) { self.0.pop_first() } else { None }
    }

    /// The entries in order.
    pub fn iter(&self) -> impl Iterator<Item = (Millis, K)> + Clone {
        self.0.iter()
    }

    /// The entries from this one on, itself included, in order.
    pub fn iter_from(&self, due: Millis, key: K) -> impl Iterator<Item = (Millis, K)> + Clone {
        self.0.iter_from(&(due, key))
    }
}

impl<K: Ord + Copy> Default for DueIndex<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Ord + Copy> Extend<(Millis, K)> for DueIndex<K> {
    fn extend<I: IntoIterator<Item = (Millis, K)>>(&mut self, entries: I) {
        self.0.extend(entries);
    }
}

impl<K: Ord + Copy> FromIterator<(Millis, K)> for DueIndex<K> {
    fn from_iter<I: IntoIterator<Item = (Millis, K)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}
