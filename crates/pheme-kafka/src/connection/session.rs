//! What a connection knows for as long as it lasts.

use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::atomic::AtomicBool;

use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use pheme_net::Peer;
use tokio::time::{Instant, Sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::login::Login;
use crate::server::Node;

pub(crate) struct Session<'a> {
    pub(crate) node: &'a Node,
    pub(crate) peer: SocketAddr,
    pub(crate) login: Login,
    pub(crate) has_been_denied: AtomicBool,
    pub(crate) advertised: Address,
    pub(crate) stop: CancellationToken,
    alarm: Mutex<Option<Pin<Box<Sleep>>>>,
}

/// Where a client is told to find a node.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) host: StrBytes,
    pub(crate) port: i32,
}

impl<'a> Session<'a> {
    pub(super) fn open(node: &'a Node, peer: Peer, local: SocketAddr, stop: CancellationToken) -> Self {
        node.metrics.connections.inc();
        let advertised = Address::choose(node.options.advertised.as_ref(), local);
        Self {
            node,
            peer: peer.address,
            login: Login::new(node.broker.access(), peer),
            has_been_denied: AtomicBool::new(false),
            advertised,
            stop,
            alarm: Mutex::default(),
        }
    }

    /// Sleeps on one timer that all the connection's long polls share: moving a timer later is an
    /// atomic store, where setting and cancelling one each lock the runtime's timer wheel.
    pub(crate) async fn sleep_until(&self, deadline: Instant) {
        if let Some(alarm) = self.alarm.lock().as_mut() {
            alarm.as_mut().reset(deadline);
        }
        poll_fn(|task| {
            self.alarm.lock().get_or_insert_with(|| Box::pin(sleep_until(deadline))).as_mut().poll(task)
        })
        .await;
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.node.metrics.connections.dec();
    }
}

impl Address {
    /// Reads `HOST:PORT`. Kafka's messages carry an IPv6 host without its brackets.
    pub(crate) fn parse(address: &str) -> Option<Self> {
        let (host, port) = address.rsplit_once(':')?;
        Some(Self { host: host.trim_matches(['[', ']']).to_owned().into(), port: port.parse().ok()? })
    }

    fn choose(configured: Option<&(String, u16)>, local: SocketAddr) -> Self {
        let is_wildcard = |host: &str| host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
        let host = match configured {
            Some((host, _)) if !is_wildcard(host) => host.clone(),
            // A listener on `::` sees IPv4 connections under mapped addresses, which clients mistake.
            _ => local.ip().to_canonical().to_string(),
        };
        Self { host: host.into(), port: configured.map_or(local.port(), |(_, port)| *port).into() }
    }
}
