//! Fetching what the feeds do not hand over: messages to send again, retained ones, and all that a connection is behind in.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use pheme_broker::access::{Action, Resource};
use pheme_broker::{Message, Offset, ReadError, Unavailable};
use tokio::time::Instant;

use super::Client;
use crate::hub::{BacklogPage, Behind, Chunk, Match, Parcel, Question, RetainedPage, each_match};
use crate::limits::RETRY_DELAY;
use crate::record::Facts;
use crate::state::{Source, Subscription};
use crate::trie::Trie;

#[derive(Default)]
pub(super) struct Errands {
    /// Of flights that are to be sent again, by packet id.
    pub(super) bodies: BTreeMap<u16, Option<Message>>,
    pub(super) retained: VecDeque<RetainedErrand>,
    pub(super) retained_parcel: Option<Parcel>,
    /// The turn of that parcel's subscription, and the name that the parcel comes after.
    parcel_place: (u64, Option<String>),
    /// The source to read next.
    behind: Option<(Source, Behind)>,
    /// Sources take turns. Absent once none is behind.
    last_read: Option<Source>,
    /// The client's own subscriptions.
    pub(super) trie: Option<Trie<(), Subscription>>,
    pub(super) retry_at: Option<Instant>,
}

pub(super) struct RetainedErrand {
    pub(super) filter: String,
    /// Its starts are where the sources ended at this SUBSCRIBE.
    pub(super) subscription: Subscription,
    pub(super) after: Option<String>,
    /// If so, an earlier connection may have sent those of QoS 0.
    pub(super) is_resumed: bool,
}

impl Errands {
    pub(super) fn has_retained(&self) -> bool {
        self.retained_parcel.is_some() || !self.retained.is_empty()
    }

    /// Whose retained messages are being sent, and the last name that is done with.
    pub(super) fn retained_place(&self) -> Option<(u64, Option<String>)> {
        let Some(parcel) = &self.retained_parcel else {
            return self
                .retained
                .front()
                .map(|errand| (errand.subscription.retained_turn, errand.after.clone()));
        };
        let (turn, before) = &self.parcel_place;
        let last = parcel.chunk.messages[..parcel.done].last().and_then(|message| message.key.as_deref());
        Some((*turn, last.map(|name| String::from_utf8_lossy(name).into_owned()).or_else(|| before.clone())))
    }

    pub(super) fn are_done(&self) -> bool {
        !self.has_retained() && self.behind.is_none() && self.last_read.is_none()
    }
}

enum Need {
    Bodies,
    Retained,
    Source(Source, Behind),
}

impl Client {
    /// Whether nothing comes before what the feeds have handed out. A source that waits its turn does.
    pub(super) fn can_collect(&self) -> bool {
        let comes_first = |errands: &Errands| {
            errands.has_retained() || (errands.behind.is_some() && errands.retry_at.is_none())
        };
        self.outbound.parcels.is_empty()
            && !self.outbound.flights.has_unsent()
            && !self.outbound.errands.as_deref().is_some_and(comes_first)
    }

    /// Takes over what the feeds have handed out, and returns whether there was any.
    pub(super) fn collect(&mut self) -> bool {
        let (is_due, outbound) = (self.seat.has_mail() && self.can_collect(), &mut self.outbound);
        if !is_due {
            outbound.parcels = VecDeque::new();
            return false;
        }
        let (parcels, behind) =
            self.seat.collect(outbound.errands.as_ref().and_then(|errands| errands.last_read));
        if behind.is_some() || outbound.errands.is_some() {
            let errands = outbound.errands.get_or_insert_default();
            (errands.behind, errands.last_read) = (behind, errands.last_read.filter(|_| behind.is_some()));
        }
        outbound.parcels = parcels.into();
        !outbound.parcels.is_empty()
    }

    fn need(&mut self) -> Option<Need> {
        let errands = self.outbound.errands.as_ref()?;
        if errands.retry_at.is_some_and(|at| at > Instant::now()) {
            return None;
        }
        match self.outbound.flights.unsent().next() {
            Some(flight) => (!flight.is_released && !errands.bodies.contains_key(&(flight.packet_id as u16)))
                .then_some(Need::Bodies),
            None if errands.has_retained() => errands.retained_parcel.is_none().then_some(Need::Retained),
            None => errands
                .behind
                .filter(|_| self.outbound.parcels.is_empty())
                .map(|(source, behind)| Need::Source(source, behind)),
        }
    }

    pub(super) fn needs_fetch(&mut self) -> bool {
        self.need().is_some()
    }

    /// Fetches one page of what is to be sent next. A failure is tried again shortly.
    pub(super) async fn fetch(&mut self) {
        let (Some(need), Some(mut errands)) = (self.need(), self.outbound.errands.take()) else { return };
        let fetched = match need {
            Need::Bodies => self.fetch_bodies(&mut errands).await,
            Need::Retained => self.fetch_retained(&mut errands).await,
            Need::Source(source, behind) => self.fetch_source(&mut errands, source, behind).await,
        };
        errands.retry_at = fetched.err().map(|Unavailable| Instant::now() + RETRY_DELAY);
        self.outbound.errands = Some(errands);
    }

    async fn fetch_bodies(&mut self, errands: &mut Errands) -> Result<(), Unavailable> {
        let unsent = self.outbound.flights.unsent().filter(|flight| !flight.is_released);
        let (ids, places): (Vec<_>, _) =
            unsent.map(|flight| (flight.packet_id as u16, (flight.source, Offset(flight.offset)))).unzip();
        let bodies: Vec<_> = self
            .seat
            .hub
            .ask_keeper(Question::Bodies { session: self.seat.session.to_string(), places })
            .await?;
        errands.bodies = ids.into_iter().zip(bodies).collect();
        Ok(())
    }

    async fn fetch_retained(&mut self, errands: &mut Errands) -> Result<(), Unavailable> {
        let Some(RetainedErrand { filter, subscription, after, is_resumed }) = errands.retained.front_mut()
        else {
            return Ok(());
        };
        let question = Question::Retained {
            filter: filter.clone(),
            marks: subscription.starts.clone(),
            after: after.clone(),
        };
        let RetainedPage { messages, next } = self.seat.hub.ask_keeper(question).await?;
        let is_wanted = |(source, message): &(Source, Message)| {
            let may_read = |name| self.principal.check(Action::Read, Resource::RoutedTopic(name)).is_ok();
            subscription.takes(*source, Offset(i64::MAX), Facts::of(message), &self.seat.session)
                && !(*is_resumed && Facts::of(message).qos == 0)
                && self.seat.hub.routed_topic(*source).as_ref().is_none_or(|topic| may_read(&topic.name))
        };
        let mut messages: Vec<_> =
            messages.into_iter().filter(is_wanted).map(|(_, message)| message).collect();
        // So that one name says how far the client has come.
        messages.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        let claim = |(index, message)| Match {
            is_retained: true,
            ..Match::new(index, subscription, Facts::of(message))
        };
        let matches: Vec<_> = messages.iter().enumerate().map(claim).collect();
        let chunk = Chunk { source: None, routed_topic: None, messages, next: Offset(0) };
        errands.retained_parcel = (!matches.is_empty()).then(|| Parcel::new(Arc::new(chunk), matches));
        errands.parcel_place = (subscription.retained_turn, std::mem::replace(after, next));
        errands.retained.pop_front_if(|errand| errand.after.is_none());
        Ok(())
    }

    async fn fetch_source(
        &mut self,
        errands: &mut Errands,
        source: Source,
        Behind { from, backlog_then }: Behind,
    ) -> Result<(), Unavailable> {
        let hub = &self.seat.hub;
        let mapped = hub.mapping().partitions.get(&source).cloned();
        errands.last_read = Some(source);
        let ask_backlog = async || {
            let question = Question::Backlog { session: self.seat.session.to_string(), source, from };
            let BacklogPage { messages, next, is_last } = hub.ask_keeper(question).await?;
            Ok((
                Chunk { source: Some(source), routed_topic: hub.routed_topic(source), messages, next },
                is_last,
            ))
        };
        // Once the route that led to a stretch has gone, only the backlog has what is owed of it.
        let readable = mapped.as_ref().filter(|mapped| backlog_then.is_none() && from >= mapped.start);
        let mut is_backlog = readable.is_none();
        let (chunk, behind) = match readable {
            None => {
                let (chunk, is_last) = ask_backlog().await?;
                let floor = backlog_then.unwrap_or(from);
                let behind = match (is_last, &mapped) {
                    (false, _) => Some(Behind { from: chunk.next, backlog_then: Some(floor) }),
                    (true, None) => None,
                    (true, Some(mapped)) => {
                        Some(Behind { from: chunk.next.max(floor).max(mapped.start), backlog_then: None })
                    }
                };
                (Some(chunk), behind)
            }
            Some(mapped) => match hub.read(mapped, from).await {
                Ok(mut chunk) => {
                    // What compaction took out and the client is owed was first copied to its backlog.
                    if self.is_tracked
                        && mapped.target.topic.as_ref().is_some_and(|topic| topic.config.compacts())
                        && (chunk.messages.len() as i64) < chunk.next.0 - from.0
                        && let (owed, false) = ask_backlog().await?
                    {
                        (chunk, is_backlog) = (owed, true);
                    }
                    let behind = Behind { from: chunk.next, backlog_then: None };
                    (Some(chunk), Some(behind))
                }
                Err(ReadError::OutOfRange(bounds)) => {
                    (None, Some(Behind { from: from.min(bounds.end), backlog_then: Some(bounds.start) }))
                }
                Err(_) => {
                    // The other sources get their turns meanwhile.
                    self.seat.advance(source, Some(Behind { from, backlog_then }));
                    return Err(Unavailable);
                }
            },
        };
        if let Some(chunk) = chunk {
            let trie = errands.trie.get_or_insert_with(|| self.own_trie());
            // What is in a backlog was admitted when it was copied.
            let admits =
                |key: &[u8]| is_backlog || mapped.as_ref().is_some_and(|mapped| mapped.target.admits(key));
            let mut matches = Vec::new();
            each_match(trie, &chunk.messages, admits, |index, facts, (), subscription| {
                if subscription.takes(source, chunk.messages[index].offset, facts, &self.seat.session) {
                    matches.push(Match::new(index, subscription, facts));
                }
            });
            self.outbound.parcels.push_back(Parcel::new(Arc::new(chunk), matches));
        }
        errands.behind = None;
        self.seat.advance(source, behind);
        Ok(())
    }

    fn own_trie(&self) -> Trie<(), Subscription> {
        let mut trie = Trie::default();
        self.seat
            .subscriptions
            .iter()
            .for_each(|(filter, subscription)| trie.insert(filter, (), (**subscription).clone()));
        trie
    }
}
