//! One client's connection, served by one task.

mod catch_up;
mod close;
mod flights;
mod greet;
mod inbound;
mod outbound;
mod reasons;
mod sharing;
mod socket;
mod subscribing;
mod wait;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use pheme_broker::access::Principal;
use pheme_broker::{Partition, Topic};
use pheme_net::Peer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use self::greet::Refusal;
use self::inbound::{Inbound, Round};
use self::outbound::Outbound;
use self::reasons::{refusal, settled, unavailable};
use self::socket::{Output, Socket};
use crate::hub::{Hub, Seat};
use crate::limits::{FAREWELL_TIMEOUT, LARGE_PACKET_TIMEOUT, PACKET_MAX_BYTES, READ_BYTES, WRITE_BYTES};
use crate::packet::write::Dialect;
use crate::packet::{Ack, Fault, Frame, Packet, Reason, Subscribe, Unsubscribe, Version, violation};
use crate::record::Letter;
use crate::state::Change;

/// A client that has been accepted.
struct Client {
    seat: Seat,
    principal: Principal,
    dialect: Dialect,
    /// How long it may be silent. Zero is for good.
    keep_alive: Duration,
    /// Whether its state outlives the connection.
    is_persistent: bool,
    /// Whether its subscriptions and progress are recorded, so that what it is owed outlives retention.
    is_tracked: bool,
    has_no_local: bool,
    inbound: Inbound,
    outbound: Outbound,
}

enum End {
    Goodbye { keeps_will: bool, expiry_seconds: Option<u32> },
    Lost,
    Fault(Fault),
}

impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// What a packet needs that cannot be done at once. No later packet is looked at until it is.
enum Errand {
    /// For a message of this name, whose packet is then read again.
    CreateTopic(String),
    /// For a packet of this size, which has yet to arrive.
    MakeRoom(usize),
    Post(Box<(Letter, Arc<Topic>, Partition)>, u16),
    Subscribe(Subscribe),
    Unsubscribe(Unsubscribe),
}

/// When things fall due on a connection.
struct Times {
    last_heard: Instant,
    save_at: Option<Instant>,
    /// The room taken for a large packet, and when that must have arrived.
    large_packet: Option<Box<(OwnedSemaphorePermit, Instant)>>,
}

pub(crate) async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    hub: Arc<Hub>,
    stream: S,
    peer: Peer,
    stop: CancellationToken,
) {
    let mut socket = Socket::new(stream);
    // What is rare is boxed, so that an idle connection's task stays small.
    let Some(mut client) = Box::pin(accept(hub, &mut socket, &peer, &stop)).await else { return };
    let end = client.run(&mut socket, &stop).await;
    Box::pin(client.close(socket, &peer, end)).await;
}

async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
    hub: Arc<Hub>,
    socket: &mut Socket<S>,
    peer: &Peer,
    stop: &CancellationToken,
) -> Option<Client> {
    let mut dialect = Dialect::of(Version::Three);
    let Refusal(end, seat) =
        match stop.run_until_cancelled(greet::greet(hub.clone(), socket, peer, &mut dialect)).await? {
            Ok(client) => return Some(client),
            Err(refusal) => refusal,
        };
    if let End::Fault(fault) = end {
        hub.metrics.refusals.inc();
        close::report(peer, seat.as_ref(), &fault);
        // A CONNACK has no code for a busy shard.
        let fault = if fault.reason() == Reason::BUSY {
            Reason::UNAVAILABLE.because(fault.detail().to_owned())
        } else {
            fault
        };
        dialect.refuse(&mut socket.output.bytes, &fault);
    }
    let _ = tokio::join!(timeout(FAREWELL_TIMEOUT, socket.finish()), Refusal::let_go(seat));
    None
}

impl Client {
    async fn run<S: AsyncRead + AsyncWrite + Unpin>(
        &mut self,
        socket: &mut Socket<S>,
        stop: &CancellationToken,
    ) -> End {
        let mut times = Times { last_heard: Instant::now(), save_at: None, large_packet: None };
        let principal = self.principal.clone();
        let mut evicted = pin!(close::evicted(&principal, stop).fuse());
        let mut timer = pin!(sleep_until(times.last_heard));
        let mut ending = None;
        loop {
            // What came before the cause of an end is still taken.
            let taken = self.take_packets(socket, &mut times);
            if self.inbound.has_gathered() {
                Box::pin(self.submit()).await;
            }
            let outcome = match taken {
                Ok(Some(errand)) => Box::pin(self.run_errand(errand, &mut socket.output, &mut times))
                    .await
                    .map(|()| true)
                    .map_err(End::Fault),
                Ok(None) => ending.take().map_or(Ok(false), Err),
                Err(end) => Err(end),
            };
            match outcome {
                Ok(true) => continue,
                Ok(false) => {}
                Err(end) => return end,
            }
            if self.outbound.member.is_some()
                && let Err(fault) = Box::pin(self.serve_groups(&mut socket.output)).await
            {
                return fault.into();
            }
            self.pump(&mut socket.output);
            let is_fetching = socket.output.bytes.len() < WRITE_BYTES && self.needs_fetch();
            if is_fetching {
                Box::pin(self.fetch().then(|()| consume_budget())).await;
                self.pump(&mut socket.output);
            }
            if self.outbound.must_save
                && let Err(fault) = Box::pin(self.save()).await
            {
                return fault.into();
            }
            let wait = |task: &mut Context<'_>| {
                let is_busy = self.poll_socket(task, socket, &mut times)?
                    | self.poll_timer(task, timer.as_mut(), &mut times)?;
                self.seat.watch(task);
                self.seat.dismissal().map_or(Ok(()), Err)?;
                if let Some(waker) = self.seat.rare_waker()
                    && let Poll::Ready(cause) = evicted.as_mut().poll(&mut Context::from_waker(&waker))
                {
                    return Poll::Ready(Err(cause.into()));
                }
                let has_mail =
                    self.seat.has_mail() && self.can_collect() && socket.output.bytes.len() < WRITE_BYTES;
                let has_share = self.has_group_news(task, &socket.output);
                if is_busy || is_fetching || has_mail || has_share {
                    Poll::Ready(Ok(()))
                } else {
                    Poll::Pending
                }
            };
            ending = poll_fn(wait).await.err();
        }
    }

    /// Takes the whole packets that have come, up to the first that needs an errand.
    fn take_packets<S>(&mut self, socket: &mut Socket<S>, times: &mut Times) -> Result<Option<Errand>, End> {
        let (mut consumed, mut round) = (0, None);
        let outcome = loop {
            let input = &socket.input.unread()[consumed..];
            let Some(frame) = Frame::read(input, PACKET_MAX_BYTES)? else { break None };
            if frame.bytes > input.len() {
                break (frame.bytes > READ_BYTES && (consumed > 0 || times.large_packet.is_none()))
                    .then_some(Errand::MakeRoom(frame.bytes));
            }
            let errand = match frame.packet(input, self.dialect.version)? {
                Packet::Publish(publish) => {
                    let hub = &self.seat.hub;
                    let round = round.get_or_insert_with(|| Round {
                        mapping: hub.mapping(),
                        now: hub.now(),
                        left_bytes: 0,
                        packet_bytes: 0,
                    });
                    (round.left_bytes, round.packet_bytes) = (input.len(), frame.bytes);
                    self.take_publish(&publish, round)?
                }
                Packet::Ack(Ack::Pubrel, packet_id, _) => {
                    self.take_release(packet_id);
                    None
                }
                Packet::Ack(ack, packet_id, reason) => {
                    self.take_ack(ack, packet_id, reason, &mut socket.output);
                    None
                }
                Packet::Ping => {
                    socket.output.reply(|output| self.dialect.pong(output));
                    None
                }
                Packet::Subscribe(subscribe) => Some(Errand::Subscribe(subscribe)),
                Packet::Unsubscribe(unsubscribe) => Some(Errand::Unsubscribe(unsubscribe)),
                Packet::Disconnect { expiry_seconds: Some(1..), .. } if !self.is_persistent => {
                    return Err(violation(
                        "a session that began without an expiry interval cannot be given one",
                    )
                    .into());
                }
                Packet::Disconnect { keeps_will, expiry_seconds } => {
                    return Err(End::Goodbye { keeps_will, expiry_seconds });
                }
            };
            if !matches!(errand, Some(Errand::CreateTopic(_))) {
                consumed += frame.bytes;
            }
            if errand.is_some() {
                break errand;
            }
        };
        if consumed > 0 {
            socket.input.consume(consumed);
            times.large_packet = None;
        }
        Ok(outcome)
    }

    async fn run_errand(
        &mut self,
        errand: Errand,
        output: &mut Output,
        times: &mut Times,
    ) -> Result<(), Fault> {
        if !matches!(errand, Errand::MakeRoom(_)) {
            // It takes effect after what the client published before it.
            poll_fn(|task| self.poll_drained(task, output)).await?;
        }
        let hub = self.seat.hub.clone();
        match errand {
            Errand::CreateTopic(name) => hub
                .create(hub.mapping().target_of(&name))
                .await
                .map_err(|fault| Reason::NOT_ACCEPTED.because(fault.detail().to_owned()))?,
            Errand::MakeRoom(bytes) => {
                let room =
                    timeout(LARGE_PACKET_TIMEOUT, hub.large_packets.clone().acquire_many_owned(bytes as u32))
                        .await;
                let room = room
                    .ok()
                    .and_then(Result::ok)
                    .ok_or_else(|| Reason::BUSY.because("too many large packets are arriving"))?;
                times.large_packet = Some(Box::new((room, Instant::now() + LARGE_PACKET_TIMEOUT)));
            }
            Errand::Post(post, packet_id) => self.post(post.0, &post.1, post.2, packet_id).await,
            Errand::Subscribe(subscribe) => self.subscribe(subscribe, output).await?,
            Errand::Unsubscribe(unsubscribe) => self.unsubscribe(unsubscribe, output).await?,
        }
        times.last_heard = Instant::now();
        Ok(())
    }

    async fn save(&mut self) -> Result<(), Fault> {
        settled(self.seat.propose(Change::Save(self.outbound.progress(true))).await)?;
        self.outbound.must_save = false;
        Ok(())
    }
}
