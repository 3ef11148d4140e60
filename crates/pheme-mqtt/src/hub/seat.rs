//! One connection's place in the hub.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Waker};

use pheme_broker::layer::Outcome;
use tokio::time::{Instant, sleep};

use super::live::{Inbox, Live, Signal};
use super::{Behind, Hub, Parcel};
use crate::limits::{NODE_LEASE, ROLL_CALL_INTERVAL};
use crate::packet::{Fault, Reason};
use crate::state::{
    Action, Change, ClientCommand, Command, Holder, Mark, Source, State, Subscription, split_session_name,
};

pub(crate) struct Seat {
    pub(crate) hub: Arc<Hub>,
    pub(crate) session: Box<str>,
    pub(crate) subscriptions: foldhash::HashMap<Box<str>, Box<Subscription>>,
    pub(crate) holder: Holder,
    signal: Arc<Signal>,
}

impl Seat {
    pub(crate) fn take(hub: Arc<Hub>, session: String) -> Self {
        let (mut live, signal) =
            (hub.live.lock(), Arc::new(Signal { was_woken: true.into(), ..Signal::default() }));
        if live.seats_taken() == 0 {
            live.last_roll_call = Instant::now();
            hub.first_seat_taken.notify_one();
        }
        live.tickets_issued += 1;
        let inbox = Inbox {
            ticket: live.tickets_issued,
            session: session.as_str().into(),
            signal: signal.clone(),
            parcels: Vec::new(),
            bytes: 0,
            behind: BTreeMap::new(),
            dismissal: None,
            watchers: Vec::new(),
        };
        let seat = live.free_seats.pop().unwrap_or_else(|| {
            live.inboxes.push(None);
            live.inboxes.len() as u32 - 1
        });
        let holder = Holder { node: hub.broker.node_id().0, run: live.run, ticket: inbox.ticket, seat };
        live.inboxes[seat as usize] = Some(inbox);
        drop(live);
        hub.metrics.connections.inc();
        Self { hub, session: session.into(), subscriptions: Default::default(), holder, signal }
    }

    pub(crate) fn client_id(&self) -> &str {
        split_session_name(&self.session).1
    }

    pub(crate) fn command(&self, change: Change) -> Command {
        let command =
            ClientCommand { session: self.session.to_string(), holder: self.holder, change: Some(change) };
        Action::Client(Box::new(command)).into()
    }

    pub(crate) fn propose(&self, change: Change) -> Outcome<State> {
        self.hub.layer.propose(&self.command(change))
    }

    /// Delivers from where the sources ended, or if their feeds are past that, from there. `ends` is moved to match.
    /// A subscription that has starts already keeps them, so that it loses nothing it is owed.
    pub(crate) fn subscribe(
        &mut self,
        filter: &str,
        mut subscription: Subscription,
        ends: &mut [Mark],
        is_new: bool,
    ) -> &Subscription {
        let mut live = self.hub.live.lock();
        for end in ends.iter_mut() {
            end.offset = live.start_feed(end.source, pheme_broker::Offset(end.offset)).0;
        }
        if is_new {
            subscription.starts = ends.to_vec();
        }
        live.subscribe(self.holder.seat, filter, subscription.clone());
        let slot = self.subscriptions.entry(filter.into()).or_default();
        **slot = subscription;
        slot
    }

    pub(crate) fn unsubscribe(&mut self, filter: &str) -> bool {
        let existed = self.subscriptions.remove(filter).is_some();
        if existed {
            self.hub.live.lock().unsubscribe(self.holder.seat, filter);
        }
        existed
    }

    fn with_inbox<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        change(self.hub.live.lock().inbox(self.holder).expect("a seat has its inbox"))
    }

    /// Wakes the task at the next news.
    pub(crate) fn watch(&self, task: &Context<'_>) {
        self.signal.waker.register(task.waker());
    }

    /// A waker for futures that seldom end, the first time and after it has been woken. Polling those takes locks.
    pub(crate) fn rare_waker(&self) -> Option<Waker> {
        let was_woken = &self.signal.was_woken;
        (was_woken.load(Ordering::Acquire) && was_woken.swap(false, Ordering::AcqRel))
            .then(|| self.signal.clone().into())
    }

    pub(crate) fn has_mail(&self) -> bool {
        self.signal.has_mail.load(Ordering::Acquire)
    }

    pub(crate) fn dismissal(&self) -> Option<Fault> {
        self.signal
            .is_dismissed
            .load(Ordering::Acquire)
            .then(|| self.with_inbox(|inbox| inbox.dismissal.clone()))?
    }

    /// What the feeds have handed over, and the first source after `after` in which the connection is behind.
    pub(crate) fn collect(&self, after: Option<Source>) -> (Vec<Parcel>, Option<(Source, Behind)>) {
        self.with_inbox(|inbox| {
            self.signal.has_mail.store(false, Ordering::Release);
            inbox.bytes = 0;
            let later = inbox.behind.iter().find(|(source, _)| Some(**source) > after);
            let behind =
                later.or_else(|| inbox.behind.first_key_value()).map(|(&source, &behind)| (source, behind));
            (std::mem::take(&mut inbox.parcels), behind)
        })
    }

    pub(crate) fn fall_behind(&self, source: Source, behind: Behind) {
        self.with_inbox(|inbox| inbox.fall_behind(source, behind));
    }

    /// Notes how far the connection has read by itself. Once that is as far as the feed, the feed takes over.
    pub(crate) fn advance(&self, source: Source, behind: Option<Behind>) {
        let mut live = self.hub.live.lock();
        let position = live.feeds.get(&source).and_then(|feed| feed.position);
        let is_short = |behind: &Behind| {
            behind.backlog_then.is_some() || position.is_some_and(|position| behind.from < position)
        };
        let inbox = live.inbox(self.holder).expect("a seat has its inbox");
        inbox.behind.remove(&source);
        inbox.behind.extend(behind.filter(is_short).map(|behind| (source, behind)));
        self.signal.has_mail.store(true, Ordering::Release);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut live = self.hub.live.lock();
        self.subscriptions.keys().for_each(|filter| live.unsubscribe(self.holder.seat, filter));
        live.inboxes[self.holder.seat as usize] = None;
        live.free_seats.push(self.holder.seat);
        self.hub.metrics.connections.dec();
    }
}

/// Closes this node's connections before the keeper, which no longer reaches it, can give up on them.
pub(super) async fn keep_lease(hub: Arc<Hub>) {
    loop {
        let is_empty = hub.live.lock().seats_taken() == 0;
        if is_empty {
            hub.first_seat_taken.notified().await;
        }
        sleep(ROLL_CALL_INTERVAL).await;
        let (is_led_here, mut live) = (hub.layer.is_led_here(), hub.live.lock());
        if !is_led_here && live.seats_taken() > 0 && live.last_roll_call.elapsed() >= NODE_LEASE {
            tracing::warn!("closing MQTT connections, since the shard with their state cannot be reached");
            let Live { run, last_roll_call, .. } = Live::new();
            (live.run, live.last_roll_call) = (run, last_roll_call);
            let cause = Reason::BUSY.because("this node is cut off from its cluster; connect to another");
            live.inboxes.iter_mut().flatten().for_each(|inbox| inbox.dismiss(cause.clone()));
        }
    }
}
