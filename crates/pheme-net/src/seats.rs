//! How many connections may be open.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The right to one open connection, given back when dropped.
pub(crate) type Seat = OwnedSemaphorePermit;

/// A bound on open connections, past which clients wait in the listen queue. Clones share it.
///
/// It is what keeps descriptors for the store, which stops if it cannot open a file.
#[derive(Clone, Debug)]
pub struct ConnectionLimit {
    shared: Arc<Semaphore>,
    reserved: Arc<Semaphore>,
}

impl ConnectionLimit {
    /// Room for this many connections.
    pub fn new(connections: usize) -> Self {
        Self { shared: seats(connections), reserved: seats(0) }
    }

    /// The same limit with further room of its own, so that one protocol's clients cannot shut out another's.
    pub fn with_reserve(&self, connections: usize) -> Self {
        Self { shared: self.shared.clone(), reserved: seats(connections) }
    }

    pub(crate) fn is_reached(&self) -> bool {
        self.shared.available_permits() == 0 && self.reserved.available_permits() == 0
    }

    pub(crate) async fn take_seat(&self) -> Seat {
        let seat = tokio::select! {
            biased;
            seat = self.shared.clone().acquire_owned() => seat,
            seat = self.reserved.clone().acquire_owned() => seat,
        };
        seat.expect("the semaphores are never closed")
    }
}

impl Default for ConnectionLimit {
    /// No limit.
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

fn seats(count: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)))
}
