//! What a client is sent: first what it had not acknowledged, then retained messages, then the rest in each source's order.

use std::collections::VecDeque;

use foldhash::HashMap;
use pheme_broker::access::{Action, Resource};
use pheme_broker::schedule::is_expired;
use pheme_broker::{Message, Offset, Timestamp};

use super::Client;
use super::catch_up::Errands;
use super::flights::Flights;
use super::socket::Output;
use crate::hub::Parcel;
use crate::limits::WRITE_BYTES;
use crate::packet::write::{Outgoing, PropertyList};
use crate::packet::{Ack, Reason, Version, property};
use crate::record;
use crate::shared::Member;
use crate::state::{Flight, Mark, Progress, Source, marked};

pub(super) struct Outbound {
    pub(super) flights: Flights,
    pub(super) parcels: VecDeque<Parcel>,
    /// Present while there is more to send than what the feeds hand over.
    pub(super) errands: Option<Box<Errands>>,
    /// Present once it has had a shared subscription.
    pub(super) member: Option<Box<Member>>,
    sent: Vec<Mark>,
    /// QoS 0 messages from before a resumed connection began may have been sent already.
    pub(super) resumed_at: Vec<Mark>,
    /// The next [`Subscription::retained_turn`](crate::state::Subscription::retained_turn).
    pub(super) retained_turn: u64,
    aliases: Option<Box<HashMap<Box<[u8]>, u16>>>,
    aliases_max: u16,
    /// Whether there is progress to record.
    pub(super) is_dirty: bool,
    /// Whether the output has a step of QoS 2 in it, which must not be sent before it is recorded.
    pub(super) must_save: bool,
}

impl Outbound {
    pub(super) fn new(window: usize, aliases_max: u16, progress: Progress) -> Self {
        Self {
            flights: Flights::new(window, progress.flights),
            parcels: VecDeque::new(),
            errands: None,
            member: None,
            sent: progress.sent,
            resumed_at: Vec::new(),
            retained_turn: progress.retained_turn + 1,
            aliases: None,
            aliases_max,
            is_dirty: false,
            must_save: false,
        }
    }

    /// Flights matter only to a session that can be resumed. A shared one of QoS 1 goes back to its group instead.
    pub(super) fn progress(&mut self, with_flights: bool) -> Progress {
        self.is_dirty = false;
        let is_kept = |flight: &&Flight| with_flights && (flight.lease.is_none() || flight.qos == 2);
        let flights = self.flights.iter().filter(is_kept).cloned().collect();
        let place = self.errands.as_ref().and_then(|errands| errands.retained_place());
        let (retained_turn, retained_after) = place.unwrap_or((self.retained_turn, None));
        Progress { sent: self.sent.clone(), flights, retained_turn, retained_after }
    }

    pub(super) fn sent(&self, source: Source) -> Offset {
        marked(&self.sent, source).unwrap_or_default()
    }

    fn note_sent(&mut self, source: Source, Offset(offset): Offset) {
        match self.sent.binary_search_by_key(&source, |mark| mark.source) {
            Ok(at) => self.sent[at].offset = self.sent[at].offset.max(offset),
            Err(at) => self.sent.insert(at, Mark { source, offset }),
        }
    }
}

/// What is the same for all the messages of one write.
pub(super) struct Round<'a> {
    output: &'a mut Vec<u8>,
    properties: PropertyList,
    now: Timestamp,
    pub(super) count: u64,
}

impl<'a> Round<'a> {
    pub(super) fn new(output: &'a mut Vec<u8>, now: Timestamp) -> Self {
        Self { output, properties: PropertyList::default(), now, count: 0 }
    }
}

impl Client {
    pub(super) fn take_ack(&mut self, ack: Ack, packet_id: u16, reason: Reason, output: &mut Output) {
        let outbound = &mut self.outbound;
        match (ack, outbound.flights.find(packet_id)) {
            (Ack::Pubrec, Some((_, flight))) if flight.qos == 2 && !reason.is_failure() => {
                flight.is_released = true;
                outbound.must_save |= self.is_persistent;
                output.reply(|output| self.dialect.ack(output, Ack::Pubrel, packet_id, None));
            }
            (Ack::Puback, Some((index, Flight { qos: 1, .. })))
            | (Ack::Pubrec, Some((index, Flight { qos: 2, .. })))
            | (Ack::Pubcomp, Some((index, Flight { is_released: true, .. }))) => self.land(index),
            (Ack::Pubrec, _) if !reason.is_failure() => {
                let unknown =
                    Reason::UNKNOWN_PACKET_ID.because("no message with this packet id is under way");
                output.reply(|output| self.dialect.ack(output, Ack::Pubrel, packet_id, Some(&unknown)));
            }
            _ => {}
        }
    }

    /// Ends a flight.
    #[inline]
    pub(super) fn land(&mut self, index: usize) {
        let outbound = &mut self.outbound;
        match (outbound.flights.remove(index), &mut outbound.member) {
            (Some(Flight { qos: 1, lease: Some(lease), .. }), Some(member)) => member.finished.push(*lease),
            _ => outbound.is_dirty |= self.is_persistent,
        }
    }

    /// Writes messages while the output and the client's window have room.
    pub(super) fn pump(&mut self, output: &mut Output) {
        if self.outbound.parcels.is_empty() && self.outbound.errands.is_none() && !self.seat.has_mail() {
            return;
        }
        let mut round = Round::new(&mut output.bytes, self.seat.hub.now());
        while round.output.len() < WRITE_BYTES && self.pump_some(&mut round) {}
        self.seat.hub.metrics.sent.inc_by(round.count);
        self.outbound.errands.take_if(|errands| errands.are_done() && !self.outbound.flights.has_unsent());
    }

    /// Returns whether to go on.
    fn pump_some(&mut self, round: &mut Round<'_>) -> bool {
        if self.outbound.flights.has_unsent() {
            return self.resend(round);
        }
        if let Some(errands) = self.outbound.errands.as_mut().filter(|errands| errands.has_retained()) {
            let Some(mut parcel) = errands.retained_parcel.take() else { return false };
            let is_done = self.send_parcel(&mut parcel, round);
            self.outbound.errands.get_or_insert_default().retained_parcel = (!is_done).then_some(parcel);
            return is_done;
        }
        let Some(mut parcel) = self.outbound.parcels.pop_front() else { return self.collect() };
        let is_done = self.send_parcel(&mut parcel, round);
        if !is_done {
            self.outbound.parcels.push_front(parcel);
        }
        is_done
    }

    /// Returns whether all of it is done.
    fn send_parcel(&mut self, parcel: &mut Parcel, round: &mut Round<'_>) -> bool {
        let (chunk, source) = (&*parcel.chunk, parcel.chunk.source);
        let may_read = |resource| self.principal.check(Action::Read, resource).is_ok();
        if !chunk.routed_topic.as_ref().is_none_or(|topic| may_read(Resource::RoutedTopic(&topic.name))) {
            parcel.done = parcel.matches.len();
        }
        // What a connection read by itself, or was sent by another node, its feed may hand over again.
        let sent = source.map_or(Offset(0), |source| self.outbound.sent(source));
        let resumed_at =
            source.and_then(|source| marked(&self.outbound.resumed_at, source)).unwrap_or_default();
        let (mut allowed, mut next) = (None, chunk.next);
        round.output.reserve(WRITE_BYTES.min((parcel.matches.len() - parcel.done) * 128));
        for claims in parcel.matches[parcel.done..].chunk_by(|one, other| one.index == other.index) {
            let message = &chunk.messages[usize::from(claims[0].index)];
            let qos = claims.iter().map(|claim| claim.qos).max().unwrap_or(0);
            if round.output.len() >= WRITE_BYTES || (qos > 0 && !self.outbound.flights.has_room()) {
                next = message.offset;
                break;
            }
            parcel.done += claims.len();
            if message.offset < sent
                || (qos == 0 && message.offset < resumed_at)
                || is_expired(message.expires, round.now)
            {
                continue;
            }
            if allowed != Some(&message.key) && !self.may_read(message) {
                continue;
            }
            allowed = Some(&message.key);
            let flight = Flight {
                packet_id: if qos > 0 { self.outbound.flights.next_id().into() } else { 0 },
                qos: qos.into(),
                is_released: false,
                is_retained: claims.iter().any(|claim| claim.is_retained),
                source,
                offset: message.offset.0,
                subscription_ids: claims
                    .iter()
                    .map(|claim| claim.subscription_id)
                    .filter(|&id| id != 0)
                    .collect(),
                lease: None,
            };
            if self.write(message, &flight, false, round) && qos > 0 {
                self.outbound.must_save |= qos == 2 && self.is_persistent;
                self.outbound.flights.push(flight);
            }
        }
        source.inspect(|&source| self.outbound.note_sent(source, next));
        self.outbound.is_dirty |= self.is_tracked;
        parcel.done == parcel.matches.len()
    }

    /// A permission may have gone since the subscription was made.
    pub(super) fn may_read(&self, message: &Message) -> bool {
        let name = message.key.as_deref().and_then(|name| str::from_utf8(name).ok());
        name.is_some_and(|name| self.principal.check(Action::Read, Resource::Mqtt(name)).is_ok())
    }

    /// Sends the next message of an earlier connection again, and returns whether it could.
    fn resend(&mut self, round: &mut Round<'_>) -> bool {
        let Outbound { flights, errands, .. } = &mut self.outbound;
        let has_room = flights.has_room();
        let Some(mut flight) = flights.unsent().next().map(|flight| flight.clone()).filter(|_| has_room)
        else {
            return false;
        };
        let packet_id = flight.packet_id as u16;
        if !flight.is_released {
            let Some(body) = errands.as_mut().and_then(|errands| errands.bodies.remove(&packet_id)) else {
                return false;
            };
            // Past its lifetime, a message may be dropped at QoS 1. At QoS 2 the client may have it, and must release its id.
            let routed_topic = flight.source.and_then(|source| self.seat.hub.routed_topic(source));
            let may_read = routed_topic.is_none_or(|topic| {
                self.principal.check(Action::Read, Resource::RoutedTopic(&topic.name)).is_ok()
            });
            let body =
                body.filter(|body| may_read && self.may_read(body) && !is_expired(body.expires, round.now));
            if !body.is_some_and(|body| self.write(&body, &flight, true, round)) {
                let Some((index, stored)) = self.outbound.flights.find(packet_id) else { return false };
                self.outbound.is_dirty = true;
                if flight.qos == 1 {
                    self.outbound.flights.remove(index);
                    return true;
                }
                (stored.is_released, flight.is_released, self.outbound.must_save) =
                    (true, true, self.is_persistent);
            }
        }
        if flight.is_released {
            self.dialect.ack(round.output, Ack::Pubrel, packet_id, None);
        }
        self.outbound.flights.note_resent();
        true
    }

    /// Returns whether the client can take a packet of its size.
    #[inline]
    pub(super) fn write(
        &mut self,
        message: &Message,
        flight: &Flight,
        is_repeat: bool,
        round: &mut Round<'_>,
    ) -> bool {
        // An alias can take a packet past the client's maximum size.
        self.outbound.aliases_max > 0 && self.write_with(true, message, flight, is_repeat, round)
            || self.write_with(false, message, flight, is_repeat, round)
    }

    #[inline]
    fn write_with(
        &mut self,
        uses_alias: bool,
        message: &Message,
        flight: &Flight,
        is_repeat: bool,
        round: &mut Round<'_>,
    ) -> bool {
        let (mut name, mut new_alias) = (message.key.as_deref().unwrap_or_default(), None);
        if self.dialect.version == Version::Five {
            round.properties.clear();
            record::put_properties(&mut round.properties, message, round.now);
            flight.subscription_ids.iter().for_each(|&id| round.properties.subscription_id(id));
            if uses_alias {
                let aliases = self.outbound.aliases.get_or_insert_default();
                let known = aliases.get(name).copied();
                new_alias = Some(aliases.len() as u16 + 1)
                    .filter(|&next| known.is_none() && next <= self.outbound.aliases_max);
                known
                    .or(new_alias)
                    .inspect(|&alias| round.properties.number(property::ALIAS, 2, alias.into()));
                name = if known.is_some() { &[] } else { name };
            }
        }
        let outgoing = Outgoing {
            name,
            payload: message.value.as_deref().unwrap_or_default(),
            qos: flight.qos as u8,
            is_retained: flight.is_retained,
            is_repeat,
            packet_id: flight.packet_id as u16,
            properties: &round.properties,
        };
        let fits = self.dialect.publish(round.output, &outgoing);
        if let Some((aliases, alias)) = self.outbound.aliases.as_mut().zip(new_alias).filter(|_| fits) {
            aliases.insert(name.into(), alias);
        }
        round.count += u64::from(fits);
        fits
    }
}
