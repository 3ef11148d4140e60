//! What a queue needs to know about the things in it.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use crate::Millis;

/// Something that can be queued. Its answers must not change while it is in a queue.
pub trait Item {
    /// What tells items apart, such as `u64` or `str`.
    type Id: Hash + Eq + ?Sized;

    /// A queue holds at most one item with each id.
    fn id(&self) -> &Self::Id;

    /// The time that the item is ordered by, and that its delay and lifetime count from.
    fn timestamp(&self) -> Millis;

    /// How long a transient item lasts. By default an item lasts until it is taken.
    fn lifetime(&self) -> Option<Duration> {
        None
    }
}

/// Lets one item wait in many queues.
impl<T: Item + ?Sized> Item for Arc<T> {
    type Id = T::Id;

    fn id(&self) -> &T::Id {
        T::id(self)
    }

    fn timestamp(&self) -> Millis {
        T::timestamp(self)
    }

    fn lifetime(&self) -> Option<Duration> {
        T::lifetime(self)
    }
}

/// A ready-made [`Item`] with a numeric id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message<B> {
    /// See [`Item::id`].
    pub id: u64,
    /// See [`Item::timestamp`].
    pub timestamp: Millis,
    /// See [`Item::lifetime`].
    pub lifetime: Option<Duration>,
    /// What it carries.
    pub body: B,
}

impl<B> Message<B> {
    /// A message that lasts until it is taken.
    pub fn new(id: u64, timestamp: Millis, body: B) -> Self {
        Self { id, timestamp, lifetime: None, body }
    }

    /// Makes the message transient.
    pub fn with_lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }
}

impl<B> Item for Message<B> {
    type Id = u64;

    fn id(&self) -> &u64 {
        &self.id
    }

    fn timestamp(&self) -> Millis {
        self.timestamp
    }

    fn lifetime(&self) -> Option<Duration> {
        self.lifetime
    }
}
