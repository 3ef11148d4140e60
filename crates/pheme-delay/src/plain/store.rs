//! A queue's items, found by id, by timestamp and by expiry.

use std::hash::BuildHasher;
use std::mem;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::order::Order;
use crate::{DueIndex, Item, Millis, expires_at};

/// A store is rebuilt once it has this many slots for each item, unless it has only [`FEW_SLOTS`].
const SLOTS_PER_ITEM: usize = 4;
const FEW_SLOTS: usize = 16;

/// Items stay in their slots, and the indexes hold slot numbers, which keeps the indexes small enough to cache.
///
/// An item that leaves out of turn empties its slot at once, but its ticket stays in `order`, and keeps the
/// slot from being used again, until it comes first or the store is rebuilt. The first ticket has an item.
#[derive(Clone)]
pub(super) struct Store<T> {
    slots: Vec<Option<T>>,
    free_slots: Vec<u32>,
    /// Never iterated, so the hasher's random seed shows nowhere.
    by_id: HashTable<u32>,
    hasher: RandomState,
    order: Order<Ticket>,
    /// The transient items, by the last millisecond of their lives.
    expiries: DueIndex<Ticket>,
}

/// Stands for an item. With the hash at hand, its slot and its entry in `by_id` are fetched side by side.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    slot: u32,
    id_hash: u32,
}

impl<T: Item> Store<T> {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        Self {
            slots: Vec::with_capacity(capacity),
            free_slots: Vec::new(),
            by_id: HashTable::with_capacity(capacity),
            hasher: RandomState::default(),
            order: Order::new(),
            expiries: DueIndex::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn first_timestamp(&self) -> Option<Millis> {
        self.order.first().map(|(timestamp, _)| timestamp)
    }

    pub(super) fn first_to_expire(&self) -> Option<(Millis, Ticket)> {
        self.expiries.first()
    }

    pub(super) fn find(&self, id: &T::Id) -> Option<(Ticket, &T)> {
        let id_hash = hash::<T>(&self.hasher, id);
        let &slot = self.by_id.find(widen(id_hash), |&slot| held(&self.slots, slot).id() == id)?;
        Some((Ticket { slot, id_hash }, held(&self.slots, slot)))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.order.to_vec().into_iter().filter_map(|(_, ticket)| self.slots[ticket.slot as usize].as_ref())
    }

    #[inline]
    pub(super) fn insert(&mut self, item: T) -> bool {
        let id_hash = hash::<T>(&self.hasher, item.id());
        let has_same_id = |&slot: &u32| held(&self.slots, slot).id() == item.id();
        let rehash = |&slot: &u32| widen(hash::<T>(&self.hasher, held(&self.slots, slot).id()));
        let Entry::Vacant(entry) = self.by_id.entry(widen(id_hash), has_same_id, rehash) else {
            return false;
        };
        let (timestamp, expires) = (item.timestamp(), expires(&item));
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            u32::try_from(self.slots.len() - 1).expect("a queue holds at most 2^32 items")
        });
        entry.insert(slot);
        self.slots[slot as usize] = Some(item);
        self.order.push(timestamp, Ticket { slot, id_hash });
        if let Some(expires) = expires {
            self.expiries.insert(expires, Ticket { slot, id_hash });
        }
        true
    }

    /// Removes the first item, if its timestamp is `accepted`.
    #[inline]
    pub(super) fn pop_if(&mut self, accepted: impl FnOnce(Millis) -> bool) -> Option<T> {
        let (_, ticket) = self.order.first().filter(|first| accepted(first.0))?;
        let item = self.take(ticket);
        self.free_first(ticket);
        self.tidy();
        Some(item)
    }

    pub(super) fn remove(&mut self, ticket: Ticket) -> T {
        let item = self.take(ticket);
        self.tidy();
        item
    }

    /// Removes an item from everything but `order`.
    #[inline]
    fn take(&mut self, ticket: Ticket) -> T {
        let item =
            self.slots[ticket.slot as usize].take().expect("an item must not change while it is queued");
        if let Ok(entry) = self.by_id.find_entry(widen(ticket.id_hash), |&slot| slot == ticket.slot) {
            entry.remove();
        }
        if let Some(expires) = expires(&item) {
            self.expiries.remove(expires, ticket);
        }
        item
    }

    #[inline]
    fn free_first(&mut self, ticket: Ticket) {
        self.order.remove_first();
        self.free_slots.push(ticket.slot);
    }

    #[inline]
    fn tidy(&mut self) {
        if self.slots.len() > FEW_SLOTS.max(SLOTS_PER_ITEM * self.len()) {
            self.rebuild();
        }
        // Counting spares a look at the next item's slot, which is unlikely to be in the cache.
        while self.slots.len() > self.free_slots.len() + self.len()
            && let Some((_, ticket)) = self.order.first()
            && self.slots[ticket.slot as usize].is_none()
        {
            self.free_first(ticket);
        }
    }

    /// Gives back the memory of all that has left. Those removals pay for the time it takes.
    #[cold]
    fn rebuild(&mut self) {
        let mut old = mem::replace(self, Self::with_capacity(self.len()));
        for (_, ticket) in old.order.to_vec() {
            if let Some(item) = old.slots[ticket.slot as usize].take() {
                self.insert(item);
            }
        }
    }
}

pub(super) fn expires(item: &impl Item) -> Option<Millis> {
    item.lifetime().map(|lifetime| expires_at(item.timestamp(), lifetime))
}

fn held<T>(slots: &[Option<T>], slot: u32) -> &T {
    slots[slot as usize].as_ref().expect("each id has its item")
}

fn hash<T: Item>(hasher: &RandomState, id: &T::Id) -> u32 {
    hasher.hash_one(id) as u32
}

/// The table uses both ends of a 64-bit hash.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Message;

    #[test]
    fn items_that_leave_from_behind_the_first_give_their_room_back() {
        let mut store = Store::with_capacity(0);
        for id in 0..10_000 {
            store.insert(Message::new(id, Millis(0), ()));
        }
        for id in 1..10_000 {
            store.remove(store.find(&id).unwrap().0);
        }
        let room = [store.slots.capacity(), store.by_id.capacity(), store.order.to_vec().len()];
        assert!(room.iter().all(|&room| room <= 2 * FEW_SLOTS), "{room:?}");
    }
}
