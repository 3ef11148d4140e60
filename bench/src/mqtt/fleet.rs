//! Publishers and subscribers on one thread, which checks every delivery.
//!
//! Client `n` of either kind has topic `n % topics`. Each publisher is held to a window of unacknowledged
//! messages, and to one of undelivered messages, so that no broker has cause to drop any.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, value_parser};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::link::Link;
use super::packet::{self, Packet};
use crate::check::Fault;
use crate::interrupt;
use crate::limits::{PATIENCE, POLL_INTERVAL};
use crate::measure::{Extent, Schedule};
use crate::record::{STAMP_BYTES, Stamp};

const PAYLOAD_MAX_BYTES: u64 = 64 << 10;
const READ_BYTES: usize = 256 << 10;
const EVENTS: usize = 512;
/// How many clients connect at a time: fewer than any broker's listen queue holds.
const CONNECTING: usize = 64;
/// The epoll token of the timer. A client's is its index, publishers first.
const TIMER: u64 = u64::MAX;

#[derive(Args, Clone, Copy)]
pub(crate) struct Plan {
    /// How many clients publish.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) publishers: u32,
    /// How many clients subscribe.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) subscribers: u32,
    /// How many topics they are dealt out to.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub(super) topics: u32,
    /// The QoS of messages and subscriptions.
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u8).range(0..=1))]
    pub(super) qos: u8,
    /// How many unacknowledged messages a publisher may have, at QoS 1.
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u64).range(1..=65_535))]
    pub(super) in_flight: u64,
    /// How many messages a publisher may be ahead of its average subscriber.
    #[arg(long, default_value_t = 4096, value_parser = value_parser!(u64).range(1..))]
    pub(super) ahead: u64,
    /// Subscribers ask the broker to keep their sessions.
    #[arg(long)]
    pub(super) persistent: bool,
    /// The size of each payload.
    #[arg(long, default_value_t = 64)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(STAMP_BYTES as u64..=PAYLOAD_MAX_BYTES))]
    pub(super) payload_bytes: usize,
}

#[derive(Clone, Default)]
struct Publisher {
    sent: u64,
    unacknowledged: u64,
    /// Over all its subscribers.
    delivered: u64,
}

pub(super) struct Fleet<'a> {
    address: &'a str,
    plan: Plan,
    /// Keeps this run's client ids and topics apart from any other's.
    name: String,
    topics: Vec<String>,
    epoll: Epoll,
    scratch: Vec<u8>,
    events: Vec<EpollEvent>,
    links: Vec<Link>,
    publishers: Vec<Publisher>,
    /// For each subscriber, the sequence that is due from each publisher of its topic.
    due: Vec<Vec<u64>>,
    /// The clients that may have something to write, and for each client whether it is among them.
    stirred: Vec<usize>,
    is_stirred: Vec<bool>,
    /// The CONNACKs, SUBACKs and PUBACKs that are still to come.
    awaited_replies: u64,
    awaited_deliveries: u64,
    are_subscribers_away: bool,
    last_heard: Instant,
}

impl<'a> Fleet<'a> {
    /// Connects the publishers.
    pub(super) fn new(address: &'a str, plan: Plan) -> Result<Self> {
        ensure!(plan.subscribers.is_multiple_of(plan.topics), "--subscribers must be a multiple of --topics");
        let name = format!("b{:06x}", fastrand::u32(..1 << 24));
        let (publishers, subscribers) = (plan.publishers as usize, plan.subscribers as usize);
        let mut fleet = Self {
            address,
            plan,
            topics: (0..plan.topics).map(|topic| format!("{name}/{topic}")).collect(),
            name,
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            scratch: vec![0; READ_BYTES],
            events: vec![EpollEvent::empty(); EVENTS],
            links: Vec::new(),
            publishers: vec![Publisher::default(); publishers],
            due: vec![vec![0; plan.publishers.div_ceil(plan.topics) as usize]; subscribers],
            stirred: Vec::new(),
            is_stirred: vec![false; publishers + subscribers],
            awaited_replies: 0,
            awaited_deliveries: 0,
            are_subscribers_away: false,
            last_heard: Instant::now(),
        };
        fleet.connect(publishers, true, false)?;
        Ok(fleet)
    }

    pub(super) fn subscribe(&mut self) -> Result<()> {
        self.connect(self.due.len(), !self.plan.persistent, true)
    }

    pub(super) fn disconnect_subscribers(&mut self) -> Result<()> {
        self.are_subscribers_away = true;
        self.stirred.clear();
        self.is_stirred.fill(false);
        self.links.drain(self.publishers.len()..).try_for_each(|mut link| link.close())
    }

    /// Resumes the subscribers' sessions, and waits for all that they missed.
    pub(super) fn reconnect_subscribers(&mut self) -> Result<()> {
        self.are_subscribers_away = false;
        self.connect(self.due.len(), false, false)
    }

    /// Leaves no session behind on the broker.
    pub(super) fn finish(mut self) -> Result<()> {
        if self.plan.persistent {
            self.disconnect_subscribers()?;
            self.connect(self.due.len(), true, false)?;
        }
        Ok(())
    }

    /// Publishes until `extent` is over, waits for every delivery, and returns how many were published.
    pub(super) fn stream(&mut self, extent: Extent) -> Result<u64> {
        let (started, mut sent) = (Instant::now(), 0);
        (0..self.publishers.len()).for_each(|publisher| self.stir(publisher));
        while !extent.is_over(started, sent) {
            for position in 0..self.stirred.len() {
                let client = self.stirred[position];
                if client < self.publishers.len() {
                    let count = self.room(client).min(extent.remaining(sent));
                    self.publish(client, count);
                    sent += count;
                }
            }
            self.turn(|_| ())?;
        }
        self.settle()?;
        Ok(sent)
    }

    /// Has the first publisher send on a fixed schedule, and returns how long after it each delivery came.
    pub(super) fn pace(&mut self, rate_per_s: f64, count: u64) -> Result<Vec<Duration>> {
        let (schedule, first) = (Schedule::starting_now(rate_per_s), self.publishers[0].sent);
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        self.epoll.add(&timer, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, TIMER))?;
        let (mut sent, mut armed_for, mut latencies) = (0, 0, Vec::new());
        while sent < count || !self.is_settled() {
            let now = Instant::now();
            let due =
                (sent..count).take(self.room(0) as usize).take_while(|&index| schedule.due(index) <= now);
            let due = due.count() as u64;
            self.publish(0, due);
            sent += due;
            if sent < count && mem::replace(&mut armed_for, sent) != sent {
                // A wait of zero would switch the timer off.
                let wait =
                    schedule.due(sent).saturating_duration_since(Instant::now()) + Duration::from_nanos(1);
                timer.set(Expiration::OneShot(TimeSpec::from_duration(wait)), TimerSetTimeFlags::empty())?;
            }
            self.turn(|stamp| latencies.push(schedule.due(stamp.sequence - first).elapsed()))?;
        }
        Ok(latencies)
    }

    /// Sends every topic its first message, all from the first publisher, and waits for the deliveries.
    pub(super) fn probe(&mut self) -> Result<()> {
        for lane in 0..self.plan.topics {
            self.queue(Stamp { producer: 0, lane, sequence: 0 });
        }
        self.settle()
    }

    pub(super) fn subscribers_per_topic(&self) -> u64 {
        (self.plan.subscribers / self.plan.topics).into()
    }

    fn connect(&mut self, count: usize, is_clean: bool, subscribes: bool) -> Result<()> {
        for number in 0..count {
            let client = self.links.len();
            let mut link = Link::open(self.address, &format!("{}n{client}", self.name), is_clean)?;
            if subscribes {
                packet::write_subscribe(
                    &self.topics[number % self.topics.len()],
                    self.plan.qos,
                    &mut link.unsent,
                );
            }
            self.epoll.add(&link.stream, EpollEvent::new(EpollFlags::EPOLLIN, client as u64))?;
            self.links.push(link);
            self.awaited_replies += 1 + u64::from(subscribes);
            self.stir(client);
            while self.awaited_replies >= (CONNECTING as u64) << u8::from(subscribes) {
                self.turn(|_| ())?;
            }
        }
        self.settle()
    }

    /// How many messages the publisher's windows allow.
    fn room(&self, publisher: usize) -> u64 {
        let Publisher { sent, unacknowledged, delivered } = self.publishers[publisher];
        let undelivered =
            if self.are_subscribers_away { 0 } else { sent - delivered / self.subscribers_per_topic() };
        let room = self.plan.ahead.saturating_sub(undelivered);
        match self.plan.qos {
            // Waiting for a good part of the window keeps the writes large.
            0 if room < self.plan.ahead / 4 => 0,
            0 => room,
            _ => room.min(self.plan.in_flight - unacknowledged),
        }
    }

    fn publish(&mut self, publisher: usize, count: u64) {
        let (producer, first) = (publisher as u32, self.publishers[publisher].sent);
        for sequence in first..first + count {
            self.queue(Stamp { producer, lane: producer % self.plan.topics, sequence });
        }
    }

    fn queue(&mut self, stamp: Stamp) {
        let client = stamp.producer as usize;
        let publisher = &mut self.publishers[client];
        let id = (self.plan.qos > 0).then_some((publisher.sent % u64::from(u16::MAX)) as u16 + 1);
        let (topic, out) = (&self.topics[stamp.lane as usize], &mut self.links[client].unsent);
        stamp.write(packet::write_publish(topic, id, self.plan.payload_bytes, out));
        publisher.sent += 1;
        publisher.unacknowledged += u64::from(self.plan.qos);
        self.awaited_replies += u64::from(self.plan.qos);
        self.awaited_deliveries += self.subscribers_per_topic();
        self.stir(client);
    }

    fn stir(&mut self, client: usize) {
        stir(&mut self.stirred, &mut self.is_stirred, client);
    }

    fn is_settled(&self) -> bool {
        self.awaited_replies == 0 && (self.awaited_deliveries == 0 || self.are_subscribers_away)
    }

    fn settle(&mut self) -> Result<()> {
        self.last_heard = Instant::now();
        while !self.is_settled() {
            self.turn(|_| ())?;
        }
        self.flush()
    }

    /// Leaves stirred only the clients whose sockets are full.
    fn flush(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        self.stirred.retain(|&client| {
            let is_done = self.links[client].flush().unwrap_or_else(|error| {
                outcome = Err(error);
                true
            });
            self.is_stirred[client] = !is_done;
            !is_done
        });
        outcome
    }

    /// Writes what is queued, waits for something to come, and takes it in.
    fn turn(&mut self, mut on_delivery: impl FnMut(Stamp)) -> Result<()> {
        interrupt::check()?;
        self.flush()?;
        let wait_ms = if self.stirred.is_empty() { POLL_INTERVAL.as_millis() as u16 } else { 1 };
        let ready = match self.epoll.wait(&mut self.events, wait_ms) {
            Err(Errno::EINTR) => 0,
            ready => ready?,
        };
        if ready > 0 {
            self.last_heard = Instant::now();
        } else if self.last_heard.elapsed() > PATIENCE {
            let Self { awaited_replies: replies, awaited_deliveries: deliveries, .. } = self;
            bail!("{deliveries} deliveries and {replies} replies have not come after {PATIENCE:?}");
        }
        for position in 0..ready {
            match self.events[position].data() {
                TIMER => {}
                client => self.receive(client as usize, &mut on_delivery)?,
            }
        }
        Ok(())
    }

    fn receive(&mut self, client: usize, on_delivery: &mut impl FnMut(Stamp)) -> Result<()> {
        let (plan, subscriber) = (self.plan, client.checked_sub(self.publishers.len()));
        self.stir(client);
        self.links[client].receive(&mut self.scratch, |packet, replies| {
            match (packet, subscriber) {
                (Packet::Publish { id, payload }, Some(subscriber)) => {
                    let stamp = accept(&plan, subscriber as u32, &mut self.due[subscriber], payload)?;
                    ensure!(u8::from(id.is_some()) == plan.qos, "a message came at another QoS");
                    id.into_iter().for_each(|id| packet::write_acknowledgement(id, replies));
                    self.publishers[stamp.producer as usize].delivered += 1;
                    self.awaited_deliveries -= 1;
                    stir(&mut self.stirred, &mut self.is_stirred, stamp.producer as usize);
                    on_delivery(stamp);
                    return Ok(());
                }
                (Packet::Acknowledged, None) if self.publishers[client].unacknowledged > 0 => {
                    self.publishers[client].unacknowledged -= 1;
                }
                (Packet::Connected, _) => {}
                (Packet::Subscribed { qos }, _) if qos == plan.qos => {}
                (packet, _) => bail!("the broker sent {packet:?}, which was not asked for"),
            }
            self.awaited_replies -= 1;
            Ok(())
        })
    }
}

fn stir(stirred: &mut Vec<usize>, is_stirred: &mut [bool], client: usize) {
    if !mem::replace(&mut is_stirred[client], true) {
        stirred.push(client);
    }
}

/// Checks that a payload is the next, unchanged, from a publisher of the subscriber's topic.
pub(super) fn accept(plan: &Plan, subscriber: u32, due: &mut [u64], payload: &[u8]) -> Result<Stamp, Fault> {
    let lane = subscriber % plan.topics;
    let is_ours = |stamp: &Stamp| stamp.lane == lane && stamp.producer < plan.publishers;
    let found = Stamp::read(payload).filter(|stamp| is_ours(stamp) && payload.len() == plan.payload_bytes);
    let found = found.ok_or(Fault::Corrupt { lane })?;
    let due = &mut due[(found.producer / plan.topics) as usize];
    match mem::replace(due, *due + 1) {
        expected if found.sequence > expected => Err(Fault::Skipped { found, expected }),
        expected if found.sequence < expected => Err(Fault::Repeated { found, expected }),
        _ => Ok(found),
    }
}
