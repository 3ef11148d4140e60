//! At the keeper: leasing a group's messages, and dealing them in turn to the members that ask.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pheme_broker::queue::{LeaseRequest, Leased, Verdict, WorkQueue};
use pheme_broker::{Message, Topic, Unavailable};
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::settle;
use crate::hub::Hub;
use crate::limits::{ASK_WAIT, DEAL_MAX_BYTES, DEAL_MAX_MESSAGES, RETRY_DELAY};
use crate::state::{Holder, Lease, State};

/// A member's request for messages.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Ask {
    pub(super) session: String,
    pub(super) holder: Holder,
    /// With `$share/` and the group's name.
    pub(super) filter: String,
    /// The most that it can take.
    pub(super) room: usize,
}

/// A message that is a member's for as long as the lease holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Dealt {
    pub(crate) lease: Lease,
    pub(crate) message: Message,
}

/// By group number. There are none unless this node is the keeper.
#[derive(Default)]
pub(crate) struct Tables(pub(super) Mutex<BTreeMap<u64, Arc<Table>>>);

/// Where one group's members wait.
#[derive(Default)]
pub(super) struct Table {
    asks: watch::Sender<BTreeMap<Holder, Waiting>>,
    /// The member that was last dealt to. It is held from a lease to its deal, so that the group's topics take turns.
    turn: tokio::sync::Mutex<Option<Holder>>,
}

type Waiting = (Ask, oneshot::Sender<Vec<Dealt>>);

impl Ask {
    /// The number of its group, unless its connection has left that since.
    fn group(&self, state: &State) -> Option<u64> {
        let record = &state.session(&self.session)?.record;
        let is_member = record.holder == Some(self.holder) && record.subscriptions.contains_key(&self.filter);
        Some(state.groups.of(&self.session, &self.filter).filter(|_| is_member)?.number)
    }
}

/// Waits for a member's next messages. It gives none after a while, which frees the wait of an asker that has gone.
pub(crate) async fn ask(hub: &Hub, ask: Ask) -> Option<Vec<Dealt>> {
    let number = hub.layer.read(|state| ask.group(state)).ok()??;
    let (reply, mut deal) = oneshot::channel();
    hub.tables.0.lock().get(&number)?.asks.send_modify(|asks| drop(asks.insert(ask.holder, (ask, reply))));
    match timeout(ASK_WAIT, &mut deal).await {
        Ok(dealt) => dealt.ok(),
        Err(_) => {
            deal.close();
            Some(deal.try_recv().unwrap_or_default())
        }
    }
}

impl Table {
    /// Forgets the asks that nobody awaits any more.
    pub(super) fn tidy(&self) {
        self.asks.send_modify(|asks| asks.retain(|_, (_, reply)| !reply.is_closed()));
    }

    /// Takes the asks of up to `count` members, from the one after `turn`. Those that have left are dropped.
    fn take_asks(&self, state: &State, turn: &mut Option<Holder>, count: usize) -> Vec<Waiting> {
        let mut taken = Vec::new();
        self.asks.send_if_modified(|asks| {
            while taken.len() < count {
                let later = turn.and_then(|last| asks.range(last..).find(|(holder, _)| **holder != last));
                let Some((&holder, _)) = later.or_else(|| asks.first_key_value()) else { break };
                *turn = Some(holder);
                let is_live = |(ask, reply): &Waiting| !reply.is_closed() && ask.group(state).is_some();
                taken.extend(asks.remove(&holder).filter(is_live));
            }
            false
        });
        taken
    }
}

/// Deals one group's messages from one topic.
pub(super) struct Dealer {
    pub(super) hub: Arc<Hub>,
    pub(super) table: Arc<Table>,
    pub(super) group: u64,
    pub(super) topic: Arc<Topic>,
    pub(super) queue: WorkQueue,
}

impl Dealer {
    pub(super) async fn run(&self) {
        let mut asks = self.table.asks.subscribe();
        while asks.wait_for(|asks| !asks.is_empty()).await.is_ok() {
            self.queue.wait_for_work().await;
            if self.deal_once().await.is_err() {
                sleep(RETRY_DELAY).await;
            }
        }
    }

    async fn deal_once(&self) -> Result<(), Unavailable> {
        let mut turn = self.table.turn.lock().await;
        let room: usize =
            self.table.asks.borrow().values().take(DEAL_MAX_MESSAGES).map(|(ask, _)| ask.room).sum();
        if room == 0 {
            return Ok(());
        }
        let request = LeaseRequest {
            max_messages: room.min(DEAL_MAX_MESSAGES),
            max_bytes: DEAL_MAX_BYTES,
            create: None,
            ..LeaseRequest::default()
        };
        let leased = self.queue.lease(&request, None).await.map_err(|_| Unavailable)?;
        let (dealt, strays) = self.admit(leased).await?;
        let left = self.deal(dealt, &mut turn);
        drop(turn);
        settle(&self.hub, &left, Verdict::Release).await?;
        settle(&self.hub, &strays, Verdict::Acknowledge).await.map(drop)
    }

    /// The MQTT messages among those leased, and the leases of the other records.
    async fn admit(&self, leased: Vec<Leased>) -> Result<(Vec<Dealt>, Vec<Lease>), Unavailable> {
        let with_lease = |Leased { message, receipt, .. }| {
            let source = self.topic.partition(receipt.partition())?.into();
            Some(Dealt { lease: Lease { group: self.group, source, receipt }, message })
        };
        let admitting = || {
            let mapping = self.hub.mapping();
            move |Dealt { lease, message }: &Dealt| {
                let found = mapping.partitions.get(&lease.source).zip(message.key.as_deref());
                found.is_some_and(|(mapped, key)| mapped.target.admits(key))
            }
        };
        let all: Vec<_> = leased.into_iter().filter_map(with_lease).collect();
        if all.iter().all(admitting()) {
            return Ok((all, Vec::new()));
        }
        // This node may only have yet to hear of their route.
        self.hub.broker.cluster().catch_up().await?;
        self.hub.refresh();
        let (dealt, strays): (Vec<_>, Vec<_>) = all.into_iter().partition(admitting());
        Ok((dealt, strays.into_iter().map(|stray| stray.lease).collect()))
    }

    /// Gives the members even shares, as far as they have room, and returns the leases that none took.
    fn deal(&self, dealt: Vec<Dealt>, turn: &mut Option<Holder>) -> Vec<Lease> {
        let mut asks =
            self.hub.layer.read(|state| self.table.take_asks(state, turn, dealt.len())).unwrap_or_default();
        // What one has no room for goes to those after it.
        asks.sort_by_key(|(ask, _)| ask.room);
        let (mut dealt, mut left) = (dealt.into_iter(), Vec::new());
        for (sharers, (ask, reply)) in (1..=asks.len()).rev().zip(asks) {
            let count = dealt.len().div_ceil(sharers).min(ask.room);
            left.extend(reply.send(dealt.by_ref().take(count).collect()).err().into_iter().flatten());
        }
        left.into_iter().chain(dealt).map(|dealt| dealt.lease).collect()
    }
}
