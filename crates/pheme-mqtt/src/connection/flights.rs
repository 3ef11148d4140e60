//! The QoS 1 and 2 messages that a client has been sent and is not done with.

use std::collections::VecDeque;

use crate::limits::WINDOW_MAX;
use crate::state::Flight;

/// Packet ids go round below this, so that a few words say which are in use.
const IDS: usize = 2 * WINDOW_MAX;

pub(super) struct Flights {
    /// In the order sent.
    all: VecDeque<Flight>,
    /// How many of them were sent on this connection. The rest are to be sent again.
    sent: usize,
    /// How many the client takes at a time.
    window: usize,
    last_id: usize,
    /// Absent while there are none.
    ids_in_use: Option<Box<[u64; IDS / 64]>>,
}

impl Flights {
    pub(super) fn new(window: usize, earlier: Vec<Flight>) -> Self {
        let last_id = earlier.last().map_or(0, |flight| flight.packet_id as usize);
        let mut flights = Self { all: VecDeque::new(), sent: 0, window, last_id, ids_in_use: None };
        earlier.into_iter().for_each(|flight| flights.push(flight));
        flights.sent = 0;
        flights
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Flight> {
        self.all.iter()
    }

    pub(super) fn has_room(&self) -> bool {
        self.sent < self.window
    }

    pub(super) fn room(&self) -> usize {
        self.window.saturating_sub(self.sent)
    }

    /// Those of an earlier connection that have yet to be sent again.
    pub(super) fn unsent(&mut self) -> impl Iterator<Item = &mut Flight> {
        self.all.range_mut(self.sent..)
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.sent < self.all.len()
    }

    pub(super) fn note_resent(&mut self) {
        self.sent += 1;
    }

    /// An id that is not in use.
    #[inline]
    pub(super) fn next_id(&mut self) -> u16 {
        loop {
            self.last_id = self.last_id % (IDS - 1) + 1;
            if self
                .ids_in_use
                .as_ref()
                .is_none_or(|ids| ids[self.last_id / 64] & 1 << (self.last_id % 64) == 0)
            {
                return self.last_id as u16;
            }
        }
    }

    #[inline]
    pub(super) fn push(&mut self, flight: Flight) {
        self.toggle(flight.packet_id);
        self.all.push_back(flight);
        self.sent += 1;
    }

    /// Clients answer in order, so it is nearly always the first.
    #[inline]
    pub(super) fn find(&mut self, packet_id: u16) -> Option<(usize, &mut Flight)> {
        self.all.iter_mut().enumerate().find(|(_, flight)| flight.packet_id == u32::from(packet_id))
    }

    #[inline]
    pub(super) fn remove(&mut self, index: usize) -> Option<Flight> {
        let flight = self.all.remove(index)?;
        self.toggle(flight.packet_id);
        self.sent -= usize::from(index < self.sent);
        if self.all.is_empty() {
            (self.all, self.ids_in_use) = (VecDeque::new(), None);
        }
        Some(flight)
    }

    fn toggle(&mut self, packet_id: u32) {
        let id = packet_id as usize % IDS;
        self.ids_in_use.get_or_insert_default()[id / 64] ^= 1 << (id % 64);
    }
}
