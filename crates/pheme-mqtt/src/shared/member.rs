//! One connection's part in its groups. Tasks of their own ask for its messages and tend their leases, so those
//! hold however long the connection is busy, and are let go however it ends.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Context;

use futures_util::task::AtomicWaker;
use pheme_broker::Message;
use pheme_broker::queue::Verdict;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Ask, Dealt, settle};
use crate::hub::{Hub, Question, Seat};
use crate::limits::{
    ASK_GRACE, EXTEND_INTERVAL, FAREWELL_TIMEOUT, INBOX_MAX_BYTES, RETRY_DELAY, SHARED_LEASE, WRITE_BYTES,
};
use crate::state::{Lease, Subscription};

pub(crate) struct Member {
    common: Arc<Common>,
    /// By filter, with `$share/` and the group's name. The guard stops the asking.
    subscriptions: BTreeMap<Arc<str>, (Subscription, DropGuard)>,
    /// The leases of the messages that the client is done with, until the next [`Member::report`].
    pub(crate) finished: Vec<Lease>,
    tending: JoinHandle<()>,
}

struct Common {
    hub: Arc<Hub>,
    tray: watch::Sender<Tray>,
    /// The connection's.
    waker: AtomicWaker,
}

#[derive(Default)]
struct Tray {
    /// How many more messages the connection can send. Nothing is asked for while some wait.
    room: usize,
    /// Not yet sent, each with its subscription's filter and the time when it came.
    waiting: VecDeque<(Arc<str>, Instant, Dealt)>,
    /// The leases to extend.
    held: BTreeSet<Lease>,
    to_acknowledge: Vec<Lease>,
    to_release: Vec<Lease>,
    is_closed: bool,
}

impl Tray {
    fn wants_more(&self) -> bool {
        self.room > 0 && self.waiting.is_empty()
    }

    /// Each subscription asks for the connection's whole room, so together they can be dealt far more.
    fn has_space(&self) -> bool {
        let bytes: usize = self.waiting.iter().map(|(.., dealt)| dealt.message.bytes()).sum();
        !self.is_closed && bytes < INBOX_MAX_BYTES
    }

    fn has_verdicts(&self) -> bool {
        !(self.to_acknowledge.is_empty() && self.to_release.is_empty())
    }

    fn release(&mut self, lease: Lease) {
        self.to_release.extend(self.held.take(&lease));
    }
}

impl Member {
    pub(crate) fn new(hub: Arc<Hub>) -> Self {
        let common = Arc::new(Common { hub, tray: watch::Sender::default(), waker: AtomicWaker::new() });
        let tending = tokio::spawn(common.clone().tend());
        Self { common, subscriptions: BTreeMap::new(), finished: Vec::new(), tending }
    }

    pub(crate) fn has(&self, filter: &str) -> bool {
        self.subscriptions.contains_key(filter)
    }

    pub(crate) fn subscription_count(&self) -> usize {
        self.subscriptions.len()
    }

    /// Starts to ask for a subscription's messages, or changes its options.
    pub(crate) fn join(&mut self, seat: &Seat, filter: &str, subscription: Subscription) {
        let subscription = Subscription { starts: Vec::new(), ..subscription };
        if let Some((known, _)) = self.subscriptions.get_mut(filter) {
            return *known = subscription;
        }
        let ask =
            Ask { session: seat.session.to_string(), holder: seat.holder, filter: filter.into(), room: 0 };
        let stop = CancellationToken::new();
        tokio::spawn(self.common.clone().keep_asking(ask, stop.clone()));
        self.subscriptions.insert(filter.into(), (subscription, stop.drop_guard()));
    }

    /// Returns whether it had that subscription.
    pub(crate) fn leave(&mut self, filter: &str) -> bool {
        self.subscriptions.remove(filter).is_some()
    }

    /// Whether a connection with this much room has something to take or to report. If not, it is woken when it has.
    pub(crate) fn has_news(&self, task: &Context<'_>, room: usize) -> bool {
        self.common.waker.register(task.waker());
        room > 0 && !self.common.tray.borrow().wants_more()
    }

    /// Takes up to `room` messages, each with its subscription.
    pub(crate) fn take(&self, room: usize) -> Vec<(Lease, Message, &Subscription)> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        self.common.tray.send_if_modified(|tray| {
            while taken.len() < room
                && bytes < WRITE_BYTES
                && let Some((filter, _, Dealt { lease, message })) = tray.waiting.pop_front()
            {
                (tray.room, bytes) = (0, bytes + message.bytes());
                match self.subscriptions.get(&filter) {
                    Some((subscription, _)) => taken.push((lease, message, subscription)),
                    None => tray.release(lease),
                }
            }
            tray.waiting.shrink_to(2 * tray.waiting.len());
            !tray.to_release.is_empty()
        });
        taken
    }

    /// Stops tending leases that have been settled some other way.
    pub(crate) fn forget(&self, leases: &[Lease]) {
        self.common.change(|tray| leases.iter().for_each(|lease| _ = tray.held.remove(lease)));
    }

    /// Has what is finished acknowledged, and asks for up to `room` more.
    pub(crate) fn report(&mut self, room: usize) {
        let finished = std::mem::take(&mut self.finished);
        self.common.tray.send_if_modified(|tray| {
            let is_news = !finished.is_empty() || (tray.room == 0 && room > 0);
            tray.room = room;
            tray.to_acknowledge.extend(finished.iter().filter_map(|lease| tray.held.take(lease)));
            is_news
        });
    }

    /// Waits a while for all its leases to be settled.
    pub(crate) async fn see_out(mut self) {
        self.close();
        let _ = timeout(FAREWELL_TIMEOUT, &mut self.tending).await;
    }

    fn close(&mut self) {
        self.report(0);
        self.subscriptions.clear();
        self.common.change(|tray| {
            tray.to_release.extend(std::mem::take(&mut tray.held));
            (tray.waiting, tray.is_closed) = (VecDeque::new(), true);
        });
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.close();
    }
}

impl Common {
    fn change<T: Default>(&self, change: impl FnOnce(&mut Tray) -> T) -> T {
        let mut outcome = T::default();
        self.tray.send_modify(|tray| outcome = change(tray));
        outcome
    }

    async fn until<T>(&self, look: impl Fn(&Tray) -> Option<T>) -> T {
        let mut changes = self.tray.subscribe();
        loop {
            if let Some(found) = look(&changes.borrow_and_update()) {
                return found;
            }
            changes.changed().await.expect("the sender is part of this");
        }
    }

    async fn keep_asking(self: Arc<Self>, ask: Ask, stop: CancellationToken) {
        let filter = Arc::<str>::from(ask.filter.as_str());
        let wanted = |tray: &Tray| tray.wants_more().then_some(tray.room);
        while let Some(room) = stop.run_until_cancelled(self.until(wanted)).await {
            // A deal may be on its way when the subscription ends, and is released sooner than it would lapse.
            let given_up = async {
                stop.cancelled().await;
                sleep(ASK_GRACE).await;
            };
            let answer = tokio::select! {
                biased;
                answer = self.hub.ask_keeper(Question::Deal(Ask { room, ..ask.clone() })) => answer,
                () = given_up => return,
            };
            match answer {
                Ok(dealt) => self.accept(&filter, dealt).await,
                Err(_) => sleep(RETRY_DELAY).await,
            }
        }
    }

    async fn accept(&self, filter: &Arc<str>, dealt: Vec<Dealt>) {
        let (leases, now) = (Vec::from_iter(dealt.iter().map(|dealt| dealt.lease)), Instant::now());
        let is_taken = self.change(|tray| {
            let has_space = tray.has_space();
            if has_space {
                tray.held.extend(&leases);
                tray.waiting.extend(dealt.into_iter().map(|dealt| (filter.clone(), now, dealt)));
            }
            has_space
        });
        self.waker.wake();
        if !is_taken {
            let _ = settle(&self.hub, &leases, Verdict::Release).await;
        }
    }

    /// Runs until the connection has ended and its leases are settled, or have lapsed.
    async fn tend(self: Arc<Self>) {
        let lapsed = async {
            self.until(|tray| tray.is_closed.then_some(())).await;
            sleep(SHARED_LEASE).await;
        };
        tokio::select! {
            () = self.keep_settling() => {}
            () = self.keep_extending() => {}
            () = lapsed => {}
        }
    }

    async fn keep_settling(&self) {
        while self.until(|tray| (tray.has_verdicts() || tray.is_closed).then(|| tray.has_verdicts())).await {
            let (finished, unwanted) = self.change(|tray| {
                (std::mem::take(&mut tray.to_acknowledge), std::mem::take(&mut tray.to_release))
            });
            let insist = async |leases: &[Lease], verdict| {
                while settle(&self.hub, leases, verdict).await.is_err() {
                    sleep(RETRY_DELAY).await;
                }
            };
            tokio::join!(insist(&finished, Verdict::Acknowledge), insist(&unwanted, Verdict::Release));
        }
    }

    async fn keep_extending(&self) {
        loop {
            self.until(|tray| tray.held.first().map(drop)).await;
            sleep(EXTEND_INTERVAL).await;
            let held = self.change(|tray| {
                // The room that these were asked for has gone to other messages, and another member may have some.
                while let Some((.., dealt)) =
                    tray.waiting.pop_front_if(|it| it.1.elapsed() >= EXTEND_INTERVAL)
                {
                    tray.release(dealt.lease);
                }
                Vec::from_iter(tray.held.iter().copied())
            });
            let extending = settle(&self.hub, &held, Verdict::Extend { lease_ms: None });
            if let Ok(Ok(lost)) = timeout(EXTEND_INTERVAL, extending).await {
                self.change(|tray| lost.iter().for_each(|lease| _ = tray.held.remove(lease)));
            }
        }
    }
}
