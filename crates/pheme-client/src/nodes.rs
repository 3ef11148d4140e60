//! The nodes that a client may ask, and which of them to ask first.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use reqwest::StatusCode;
use reqwest::redirect::Policy;
use tokio::time::sleep;

use crate::check::{Check, Checked};
use crate::error::root_cause;
use crate::limits::{IDLE_CONNECTION_TIMEOUT, PROBE_INTERVAL, PROBE_TIMEOUT};
use crate::{Address, Error, Tls};

#[derive(Debug)]
pub(crate) struct Nodes {
    all: Vec<Node>,
    first: AtomicUsize,
    /// Until a node has answered, silence more likely means a wrong address than a restart.
    pub(crate) has_answered: AtomicBool,
    pub(crate) check: Option<Check>,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) address: Address,
    pub(crate) connections: reqwest::Client,
    /// For what carries no credentials.
    unchecked: reqwest::Client,
}

impl Nodes {
    pub(crate) fn new(
        addresses: impl IntoIterator<Item = impl ToString>,
        tls: &Tls,
        check: Option<Check>,
    ) -> Result<Self, Error> {
        let node = |text: String| {
            let address =
                text.parse().map_err(|error| Error::Invalid(format!("an address is malformed; {error}")))?;
            Node::new(address, tls, check.clone())
        };
        let all: Vec<_> =
            addresses.into_iter().map(|address| node(address.to_string())).collect::<Result<_, _>>()?;
        if all.is_empty() {
            return Err(Error::Invalid("a client needs at least one address".to_owned()));
        }
        Ok(Self { all, first: 0.into(), has_answered: false.into(), check })
    }

    /// The same nodes without the check, if they have one.
    pub(crate) fn unchecked(&self) -> Option<Self> {
        self.check.as_ref()?;
        let node = |Node { address, unchecked, .. }: &Node| Node {
            address: address.clone(),
            connections: unchecked.clone(),
            unchecked: unchecked.clone(),
        };
        Some(Self {
            all: self.iter().map(node).collect(),
            first: 0.into(),
            has_answered: false.into(),
            check: None,
        })
    }

    /// In the order in which they were given.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Node> {
        self.all.iter()
    }

    /// In the order in which to ask them.
    pub(crate) fn round(&self) -> impl Iterator<Item = &Node> {
        let (before, after) = self.all.split_at(self.first.load(Relaxed));
        after.iter().chain(before)
    }

    /// Makes later calls start at the node after this one, unless another call has moved on already.
    pub(crate) fn pass_over(&self, node: &Node) {
        let next = |first| std::ptr::eq(&self.all[first], node).then(|| (first + 1) % self.all.len());
        let _ = self.first.try_update(Relaxed, Relaxed, next);
    }
}

impl Node {
    fn new(address: Address, tls: &Tls, check: Option<Check>) -> Result<Self, Error> {
        let unchecked = pool(&address, tls, None)?;
        let connections = if check.is_some() { pool(&address, tls, check)? } else { unchecked.clone() };
        Ok(Self { address, connections, unchecked })
    }

    /// The status of its `/readyz`, if it answers at all.
    pub(crate) async fn probe(&self) -> Option<StatusCode> {
        let request = self.unchecked.get(self.address.url("/readyz"));
        Some(request.timeout(PROBE_TIMEOUT).send().await.ok()?.status())
    }

    /// Ends when it gives no sign of life, which tells a hang from a long poll or a slow disk.
    pub(crate) async fn hang(&self) {
        sleep(PROBE_INTERVAL).await;
        while self.probe().await.is_some() {
            sleep(PROBE_INTERVAL).await;
        }
    }
}

fn pool(address: &Address, tls: &Tls, check: Option<Check>) -> Result<reqwest::Client, Error> {
    // IPv4 first, as a server binds it. Anyone may listen on the same port of ::1.
    let localhost = [(Ipv4Addr::LOCALHOST, 0).into(), (Ipv6Addr::LOCALHOST, 0).into()];
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("pheme-client/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .resolve_to_addrs("localhost", &localhost)
        .pool_idle_timeout(IDLE_CONNECTION_TIMEOUT);
    if address.is_loopback() {
        builder = builder.no_proxy();
    }
    if let Some(check) = check {
        builder = builder.connector_layer(Checked { check, address: address.clone(), connector: () });
    }
    // Loading the system's authorities takes time, and fails on a system that has none.
    builder = if address.is_tls() { tls.configure(builder)? } else { builder.tls_certs_only([]) };
    builder.build().map_err(|error| Error::Invalid(format!("cannot set up TLS ({})", root_cause(&error))))
}
