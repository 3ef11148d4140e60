//! From a connection's first packet to its CONNACK.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use pheme_broker::access::{Action, LoginError, Origin, Principal};
use pheme_net::Peer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::inbound::Inbound;
use super::outbound::Outbound;
use super::socket::Socket;
use super::{Client, End, close, unavailable};
use crate::hub::{Dismissal, Hub, Seat, check_permission};
use crate::limits::{ALIASES_MAX, CLIENT_ID_MAX_BYTES, CONNECT_TIMEOUT, WINDOW_MAX};
use crate::packet::write::Dialect;
use crate::packet::{Connect, Fault, Frame, Reason, Version, property};
use crate::record;
use crate::state::{Arrive, Arrived, Change, Leave, Reply, Will, session_name};

/// Why a connection ends before its CONNACK, and its seat if its session may be held in its name.
pub(super) struct Refusal(pub(super) End, pub(super) Option<Seat>);

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self(End::Fault(fault), None)
    }
}

/// Sets `dialect` as far as it gets.
pub(super) async fn greet<S: AsyncRead + AsyncWrite + Unpin>(
    hub: Arc<Hub>,
    socket: &mut Socket<S>,
    peer: &Peer,
    dialect: &mut Dialect,
) -> Result<Client, Refusal> {
    let frame =
        timeout(CONNECT_TIMEOUT, first_packet(socket)).await.unwrap_or(Err(Refusal(End::Lost, None)))?;
    let connect = Connect::read(frame, socket.input.unread(), &mut dialect.version)?;
    let properties = connect.properties;
    dialect.packet_max_bytes = properties.number(property::PACKET_MAX).unwrap_or(u32::MAX);
    dialect.wants_problems = properties.number(property::WANTS_PROBLEMS) != Some(0);
    let assigned_id = assign_id(&connect, dialect.version)?;
    let principal = log_in(&hub, peer, &connect).await?;
    hub.create(hub.mapping().default_target()).await?;
    let will = will(&hub, &principal, &connect).await?;

    let account_created = principal.account().map_or(0, |account| account.created.0);
    if principal.is_revoked() && !principal.is_unconfirmed() {
        return Err(Reason::NOT_AUTHORIZED.because("this login no longer holds").into());
    }
    let session = session_name(principal.name(), assigned_id.as_deref().unwrap_or(connect.client_id));
    let seat = Seat::take(hub.clone(), session);
    let Connect { is_clean, expiry_seconds, keep_alive_seconds, .. } = connect;
    let arrival = Arrive { is_clean, expiry_seconds, will, takes_over: false, account_created };
    let arrived = match arrive(&seat, arrival).await {
        Ok(arrived) => arrived,
        Err(fault) => return Err(Refusal(End::Fault(fault), Some(seat))),
    };
    // Version 3 has no way to hear of a shorter one.
    let imposed_seconds = hub
        .options
        .max_keep_alive_seconds
        .filter(|&most| dialect.version == Version::Five && !(1..=most).contains(&keep_alive_seconds));
    let window =
        properties.number(property::RECEIVE_MAX).map_or(WINDOW_MAX, |most| WINDOW_MAX.min(most as usize));
    let aliases_max = properties.number(property::ALIAS_MAX).map_or(0, |most| ALIASES_MAX.min(most as u16));
    let Arrived { is_resumed, subscriptions, progress, received, backlogs, .. } = arrived;
    let retained_place = (progress.retained_turn, progress.retained_after.clone());
    let mut client = Client {
        seat,
        principal,
        dialect: *dialect,
        keep_alive: Duration::from_millis(u64::from(imposed_seconds.unwrap_or(keep_alive_seconds)) * 1500),
        is_persistent: expiry_seconds > 0,
        is_tracked: expiry_seconds > 0 || is_resumed,
        has_no_local: false,
        inbound: Inbound::new(received),
        outbound: Outbound::new(window, aliases_max, progress),
    };
    if let Err(fault) = client.resume(subscriptions, backlogs, retained_place).await {
        return Err(Refusal(End::Fault(fault), Some(client.seat)));
    }
    socket.input.consume(frame.bytes);
    socket.output.reply(|output| dialect.accept(output, is_resumed, assigned_id.as_deref(), imposed_seconds));
    Ok(client)
}

impl Refusal {
    /// A connection that was never accepted has no will.
    pub(super) async fn let_go(seat: Option<Seat>) {
        if let Some(seat) = seat {
            close::leave(&seat, Leave::default()).await;
        }
    }
}

async fn first_packet<S: AsyncRead + AsyncWrite + Unpin>(socket: &mut Socket<S>) -> Result<Frame, Refusal> {
    loop {
        if let Some(frame) = Connect::frame(socket.input.unread())? {
            return Ok(frame);
        }
        poll_fn(|task| socket.poll_read(task)).await.map_err(|_| Refusal(End::Lost, None))?;
    }
}

fn assign_id(connect: &Connect<'_>, version: Version) -> Result<Option<String>, Fault> {
    match connect.client_id.len() {
        0 if version == Version::Three && !connect.is_clean => {
            Err(Reason::INVALID_CLIENT_ID.because("a client that keeps its state needs an id"))
        }
        0 => Ok(Some(format!("auto-{}", uuid::Uuid::new_v4().simple()))),
        1..=CLIENT_ID_MAX_BYTES => Ok(None),
        _ => {
            Err(Reason::INVALID_CLIENT_ID
                .because(format!("a client id has at most {CLIENT_ID_MAX_BYTES} bytes")))
        }
    }
}

async fn log_in(hub: &Hub, peer: &Peer, connect: &Connect<'_>) -> Result<Principal, Fault> {
    let origin = Origin { address: peer.address.ip(), is_loopback_listener: peer.is_loopback_listener };
    let access = hub.broker.access();
    let login = match (
        connect.user_name.filter(|name| !name.is_empty()),
        connect.password.filter(|password| !password.is_empty()),
        &peer.certificate_name,
    ) {
        // Many devices cannot be told to send no password.
        _ if !access.has_accounts() => access.anonymous(origin),
        (Some(name), Some(password), _) => access.with_password(origin, name, password).await,
        (None, Some(secret), _) => access.with_token(origin, secret).await,
        (_, None, Some(name)) => access.with_certificate(origin, name),
        (_, None, None) => access.anonymous(origin),
    };
    login.map_err(|error| {
        let reason = match error {
            LoginError::Required => Reason::NOT_AUTHORIZED,
            LoginError::Failed => Reason::BAD_LOGIN,
            LoginError::TooManyAttempts => Reason::CONNECTING_TOO_OFTEN,
            _ => Reason::UNAVAILABLE,
        };
        reason.because(error.to_string())
    })
}

/// A will is checked now, since nobody will be there to hear of a refusal later.
async fn will(hub: &Hub, principal: &Principal, connect: &Connect<'_>) -> Result<Option<Box<Will>>, Fault> {
    let Some(content) = connect.will else { return Ok(None) };
    let message = record::Inbound::new(content, None)?;
    let (mapping, mut letter) = (hub.mapping(), message.to_letter());
    letter.will_of = Some(principal.name().to_owned());
    let target = mapping.target_of(&letter.name);
    check_permission(principal, Action::Write, &letter.name, target)?;
    if let Some((topic, partition)) = target.partition_of(&letter.name)
        && let Err(
            error @ (pheme_broker::PublishError::Timing { .. } | pheme_broker::PublishError::TooLarge { .. }),
        ) = hub.layer.check(topic, partition, letter.to_batch(hub.now())).await
    {
        return Err(super::refusal(&error));
    }
    Ok(Some(Box::new(Will {
        letter,
        delay_seconds: content.properties.number(property::WILL_DELAY).unwrap_or(0),
    })))
}

async fn arrive(seat: &Seat, mut arrive: Arrive) -> Result<Arrived, Fault> {
    loop {
        match seat.propose(Change::Arrive(arrive.clone())).await.map_err(|_| unavailable())? {
            Reply::Held(holder) => {
                seat.hub.dismiss(holder, Dismissal::TakenOver).await;
                arrive.takes_over = true;
            }
            Reply::Arrived(arrived) => {
                if let Some(holder) = arrived.displaced {
                    let hub = seat.hub.clone();
                    tokio::spawn(async move { hub.dismiss(holder, Dismissal::TakenOver).await });
                }
                return Ok(*arrived);
            }
            _ => {
                return Err(Reason::QUOTA_EXCEEDED
                    .because("the cluster keeps state for as many MQTT clients as it can"));
            }
        }
    }
}
