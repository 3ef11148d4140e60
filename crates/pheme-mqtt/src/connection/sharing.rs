//! Sending the messages that a client's shared subscriptions have been dealt.

use std::task::Context;

use pheme_broker::Message;
use pheme_broker::access::{Action, Resource};
use pheme_broker::queue::Verdict;
use pheme_broker::schedule::is_expired;

use super::outbound::Round;
use super::socket::Output;
use super::{Client, unavailable};
use crate::hub::Match;
use crate::limits::WRITE_BYTES;
use crate::packet::Fault;
use crate::record::Facts;
use crate::shared::{self, Member};
use crate::state::{Flight, Lease, Subscription};

impl Client {
    pub(super) fn join_group(&mut self, filter: &str, subscription: Subscription) {
        let member = self.outbound.member.get_or_insert_with(|| Box::new(Member::new(self.seat.hub.clone())));
        member.join(&self.seat, filter, subscription);
    }

    /// How many shared messages it could be sent now. A login that is ending must not be taken for a lack of permission.
    fn shared_room(&self, output: &Output) -> usize {
        let is_held_up = output.bytes.len() >= WRITE_BYTES || self.outbound.flights.has_unsent();
        if is_held_up || self.principal.is_revoked() { 0 } else { self.outbound.flights.room() }
    }

    /// Whether [`Client::serve_groups`] has something to do.
    pub(super) fn has_group_news(&self, task: &Context<'_>, output: &Output) -> bool {
        self.outbound.member.as_ref().is_some_and(|member| member.has_news(task, self.shared_room(output)))
    }

    /// Writes what has been dealt, as far as there is room, and asks for more.
    pub(super) async fn serve_groups(&mut self, output: &mut Output) -> Result<(), Fault> {
        let (sending, mut finished) = self.take_dealt(self.shared_room(output));
        let is_once = |(_, _, flight): &&(Lease, _, Flight)| flight.qos == 2;
        let once: Vec<_> = sending.iter().filter(is_once).map(|(lease, ..)| *lease).collect();
        let lost = if once.is_empty() { Vec::new() } else { self.make_own(&once).await? };
        let mut round = Round::new(&mut output.bytes, self.seat.hub.now());
        for (lease, message, flight) in sending {
            // One that is too large for the client is dropped, as from any subscription.
            let is_sent = !lost.contains(&lease) && self.write(&message, &flight, false, &mut round);
            if flight.qos == 0 {
                finished.push(lease);
            } else if !is_sent && let Some((index, _)) = self.outbound.flights.find(flight.packet_id as u16) {
                self.land(index);
            }
        }
        self.seat.hub.metrics.sent.inc_by(round.count);
        let room = self.shared_room(output);
        if let Some(member) = &mut self.outbound.member {
            member.finished.extend(finished);
            member.report(room);
        }
        Ok(())
    }

    /// The messages to send, whose flights have begun, and the leases of those that are not to be sent.
    fn take_dealt(&mut self, room: usize) -> (Vec<(Lease, Message, Flight)>, Vec<Lease>) {
        let (mut sending, mut dropped, now) = (Vec::new(), Vec::new(), self.seat.hub.now());
        for (lease, message, subscription) in self.outbound.member.iter().flat_map(|member| member.take(room))
        {
            // All of a group's members are one account's, so no other may read it either.
            let may_read = self.may_read(&message)
                && self.seat.hub.routed_topic(lease.source).is_none_or(|topic| {
                    self.principal.check(Action::Read, Resource::RoutedTopic(&topic.name)).is_ok()
                });
            if !may_read || is_expired(message.expires, now) {
                dropped.extend(Some(lease).filter(|_| !self.principal.is_revoked()));
                continue;
            }
            let Match { qos, is_retained, subscription_id, .. } =
                Match::new(0, subscription, Facts::of(&message));
            let flight = Flight {
                packet_id: if qos > 0 { self.outbound.flights.next_id().into() } else { 0 },
                qos: qos.into(),
                is_released: false,
                is_retained,
                source: Some(lease.source),
                offset: message.offset.0,
                subscription_ids: Vec::from_iter(Some(subscription_id).filter(|&id| id != 0)),
                lease: None,
            };
            if qos > 0 {
                self.outbound.flights.push(Flight { lease: Some(Box::new(lease)), ..flight.clone() });
            }
            sending.push((lease, message, flight));
        }
        (sending, dropped)
    }

    /// Makes sure that no other client gets these QoS 2 messages, and returns the leases for which it is too late.
    async fn make_own(&mut self, leases: &[Lease]) -> Result<Vec<Lease>, Fault> {
        if self.is_persistent {
            self.save().await?;
        }
        // A session that ends with its connection never sends one again.
        let verdict = if self.is_persistent { Verdict::Keep } else { Verdict::Acknowledge };
        let lost = shared::settle(&self.seat.hub, leases, verdict).await.map_err(|_| unavailable())?;
        self.outbound.member.iter().for_each(|member| member.forget(leases));
        Ok(lost)
    }

    /// An earlier connection may have ended between recording a flight and keeping its lease. If that has since
    /// ended, the message was never sent and is another member's, so only its packet id is released.
    pub(super) async fn resume_leases(&mut self) -> Result<(), Fault> {
        let unreleased = self.outbound.flights.iter().filter(|flight| !flight.is_released);
        let leases: Vec<_> = unreleased.filter_map(|flight| flight.lease.as_deref().copied()).collect();
        let lost = shared::settle(&self.seat.hub, &leases, Verdict::Keep).await.map_err(|_| unavailable())?;
        for flight in self.outbound.flights.unsent() {
            flight.is_released |= flight.lease.as_ref().is_some_and(|lease| lost.contains(lease));
        }
        Ok(())
    }
}
