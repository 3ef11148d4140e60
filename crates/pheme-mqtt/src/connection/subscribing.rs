//! Making, ending and resuming subscriptions.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use pheme_broker::Offset;
use pheme_broker::access::Action;

use super::catch_up::RetainedErrand;
use super::socket::Output;
use super::{Client, settled, unavailable};
use crate::hub::{Behind, check_permission};
use crate::limits::{FILTER_MAX_BYTES, FILTER_MAX_LEVELS, SESSION_MAX_GROUPS, SESSION_MAX_SUBSCRIPTIONS};
use crate::mapping::Mapping;
use crate::packet::{Fault, Reason, RetainHandling, Subscribe, Unsubscribe, Wish, violation};
use crate::shared::{self, is_shared, topic_filter};
use crate::state::{Change, Mark, Reply, Resubscribe, Source, Subscription};

impl Client {
    /// Where each source that any of these filters could match ends now.
    async fn ends(&mut self, mapping: &Mapping, filters: Vec<&str>) -> Result<Vec<Mark>, Fault> {
        let (broker, mut ends) = (&self.seat.hub.broker, Vec::new());
        for (&source, mapped) in &mapping.partitions {
            if filters.iter().any(|filter| mapped.target.may_match(filter)) {
                ends.push(async move {
                    broker
                        .bounds_at_leader(mapped.partition)
                        .await
                        .map(|bounds| Mark { source, offset: bounds.end.0 })
                });
            }
        }
        try_join_all(ends).await.map_err(|_| unavailable())
    }

    fn check_wish(&self, mapping: &Mapping, Wish { filter, .. }: &Wish) -> Result<(), Fault> {
        shared::check_filter(filter)?;
        let (subscriptions, matched) = (&self.seat.subscriptions, topic_filter(filter));
        if filter.len() > FILTER_MAX_BYTES || filter.split('/').count() > FILTER_MAX_LEVELS {
            Err(Reason::INVALID_FILTER.because(format!(
                "a filter has at most {FILTER_MAX_BYTES} bytes and {FILTER_MAX_LEVELS} levels"
            )))
        } else if self
            .seat
            .hub
            .options
            .refused_filters
            .iter()
            .any(|refused| refused == filter || refused == matched)
        {
            Err(Reason::UNSPECIFIED.because("this server is set to refuse that filter"))
        } else if subscriptions.len() >= SESSION_MAX_SUBSCRIPTIONS
            && !subscriptions.contains_key(filter.as_str())
        {
            Err(Reason::QUOTA_EXCEEDED
                .because(format!("a client has at most {SESSION_MAX_SUBSCRIPTIONS} subscriptions")))
        } else if is_shared(filter)
            && (self.outbound.member.as_ref()).is_some_and(|member| {
                member.subscription_count() >= SESSION_MAX_GROUPS && !member.has(filter)
            })
        {
            Err(Reason::QUOTA_EXCEEDED
                .because(format!("a client has at most {SESSION_MAX_GROUPS} shared subscriptions")))
        } else {
            check_permission(&self.principal, Action::Read, matched, mapping.target_of(matched))
        }
    }

    pub(super) async fn subscribe(&mut self, request: Subscribe, output: &mut Output) -> Result<(), Fault> {
        if request.wishes.iter().any(|wish| wish.is_no_local && is_shared(&wish.filter)) {
            return Err(violation("a shared subscription cannot have No Local"));
        }
        let mapping = self.seat.hub.mapping();
        let ends = self
            .ends(&mapping, request.wishes.iter().map(|wish| topic_filter(&wish.filter)).collect())
            .await?;
        let (mut outcomes, mut added) = (Vec::new(), BTreeMap::new());
        for wish in request.wishes {
            outcomes.push(self.check_wish(&mapping, &wish).map(|()| wish.qos));
            if outcomes.last().is_some_and(Result::is_err) {
                continue;
            }
            let Wish { filter, qos, is_no_local, keeps_retain, retain_handling } = wish;
            let earlier = self.seat.subscriptions.get(filter.as_str());
            let is_new = earlier.is_none();
            let (starts, mut retained_turn) =
                earlier.map(|earlier| (earlier.starts.clone(), earlier.retained_turn)).unwrap_or_default();
            let gets_retained = !is_shared(&filter)
                && (retain_handling == RetainHandling::Always
                    || (retain_handling == RetainHandling::IfNew && is_new));
            if gets_retained {
                retained_turn = self.outbound.retained_turn;
                self.outbound.retained_turn += 1;
            }
            let subscription = Subscription {
                qos: qos.into(),
                is_no_local,
                keeps_retain,
                id: request.subscription_id,
                starts,
                retained_turn,
            };
            let mut ends: Vec<_> = ends
                .iter()
                .copied()
                .filter(|end| mapping.partitions[&end.source].target.may_match(topic_filter(&filter)))
                .collect();
            if is_shared(&filter) {
                self.join_group(&filter, subscription.clone());
                self.is_tracked = true;
                added.insert(filter, Subscription { starts: ends, ..subscription });
                continue;
            }
            let subscription = self.seat.subscribe(&filter, subscription, &mut ends, is_new).clone();
            if gets_retained {
                let errand = RetainedErrand {
                    filter: filter.clone(),
                    subscription: Subscription { starts: ends, ..subscription.clone() },
                    after: None,
                    is_resumed: false,
                };
                self.queue_retained(errand);
            }
            self.is_tracked |= qos > 0;
            added.insert(filter, subscription);
        }
        self.record(Resubscribe { added, removed: Vec::new() }).await?;
        output.reply(|output| self.dialect.subscribed(output, request.packet_id, &outcomes));
        Ok(())
    }

    /// A client that subscribes over and over without reading must not make the queue grow without end.
    fn queue_retained(&mut self, errand: RetainedErrand) {
        let queue = &mut self.outbound.errands.get_or_insert_default().retained;
        if queue.len() >= 2 * SESSION_MAX_SUBSCRIPTIONS {
            let mut seen = std::collections::BTreeSet::new();
            queue.retain(|queued| {
                self.seat.subscriptions.contains_key(queued.filter.as_str())
                    && seen.insert(queued.filter.clone())
            });
        }
        queue.push_back(errand);
    }

    pub(super) async fn unsubscribe(
        &mut self,
        request: Unsubscribe,
        output: &mut Output,
    ) -> Result<(), Fault> {
        let end = |filter: &String| {
            self.seat.unsubscribe(filter)
                || self.outbound.member.as_mut().is_some_and(|member| member.leave(filter))
        };
        let existed: Vec<_> = request.filters.iter().map(end).collect();
        let removed = request
            .filters
            .into_iter()
            .zip(&existed)
            .filter_map(|(filter, &existed)| existed.then_some(filter));
        self.record(Resubscribe { added: BTreeMap::new(), removed: removed.collect() }).await?;
        output.reply(|output| self.dialect.unsubscribed(output, request.packet_id, &existed));
        Ok(())
    }

    /// A client that is owed nothing, having only QoS 0 and no state to come back to, needs no record.
    async fn record(&mut self, change: Resubscribe) -> Result<(), Fault> {
        self.has_no_local |= change.added.values().any(|subscription| subscription.is_no_local);
        self.outbound.errands.iter_mut().for_each(|errands| errands.trie = None);
        if !self.is_tracked || (change.added.is_empty() && change.removed.is_empty()) {
            return Ok(());
        }
        match settled(self.seat.propose(Change::Subscribe(change)).await)? {
            Reply::Full => {
                Err(Reason::QUOTA_EXCEEDED.because("the cluster holds as many subscriptions as it can"))
            }
            _ => Ok(()),
        }
    }

    /// Queues the retained messages that subscriptions of QoS 1 and 2 were still owed when a connection ended.
    fn resume_retained(
        &mut self,
        all: &BTreeMap<String, Subscription>,
        (turn, after): (u64, Option<String>),
    ) {
        let mut owed: Vec<_> = all.iter().filter(|(_, one)| one.retained_turn >= turn.max(1)).collect();
        owed.sort_unstable_by_key(|(_, subscription)| subscription.retained_turn);
        for (filter, subscription) in owed {
            self.outbound.retained_turn = subscription.retained_turn + 1;
            if subscription.qos > 0 {
                let after = after.clone().filter(|_| subscription.retained_turn == turn);
                let (filter, subscription) = (filter.clone(), subscription.clone());
                self.queue_retained(RetainedErrand { filter, subscription, after, is_resumed: true });
            }
        }
    }

    /// Picks up a stored session. What it is owed comes from its backlogs, and then from the sources.
    pub(super) async fn resume(
        &mut self,
        mut subscriptions: BTreeMap<String, Subscription>,
        backlogs: Vec<Source>,
        retained_place: (u64, Option<String>),
    ) -> Result<(), Fault> {
        self.resume_leases().await?;
        for (filter, subscription) in subscriptions.extract_if(.., |filter, _| is_shared(filter)) {
            self.join_group(&filter, subscription);
        }
        let mapping = self.seat.hub.mapping();
        let mut ends = self.ends(&mapping, subscriptions.keys().map(String::as_str).collect()).await?;
        let may_be_owed = subscriptions.values().any(|subscription| subscription.qos > 0);
        for source in ends.iter().filter(|_| may_be_owed).map(|end| end.source).chain(backlogs) {
            self.seat.fall_behind(
                source,
                Behind { from: self.outbound.sent(source), backlog_then: Some(Offset(0)) },
            );
        }
        self.resume_retained(&subscriptions, retained_place);
        for (filter, subscription) in subscriptions {
            self.has_no_local |= subscription.is_no_local;
            self.seat.subscribe(&filter, subscription, &mut ends, false);
        }
        self.outbound.resumed_at = ends;
        if self.outbound.flights.has_unsent() {
            self.outbound.errands.get_or_insert_default();
        }
        Ok(())
    }
}
