//! A node's place in its cluster, from its settings and its sockets.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{ToSocketAddrs, UdpSocket};
use std::sync::Arc;

use pheme_broker::cluster::{self, ClusterOptions, Layout, PeerOptions, Profile, Restart, TcpNetwork};
use pheme_storage::MasterKey;

use crate::failure::Failure;
use crate::listeners::{Bound, Listeners};
use crate::process::announce;
use crate::secret::{self, SecretError};
use crate::settings::{Advertised, Role, Settings};

/// What stays the same each time the process opens its broker.
pub(crate) struct Membership {
    options: ClusterOptions,
    http_address: Option<Advertised>,
    given_secret: Option<MasterKey>,
    /// Why the peer port is off, if the operator did not ask for that.
    no_secret: Option<SecretError>,
}

impl Membership {
    /// Checks what can be checked without touching a file.
    pub(crate) fn plan(settings: &Settings, listeners: &Listeners) -> Result<Self, Failure> {
        let defaults = ClusterOptions::default();
        let options = ClusterOptions {
            profile: profile(settings, listeners),
            join: settings.join.as_ref().map(Advertised::to_string),
            replication_factor: settings.replication_factor.unwrap_or(defaults.replication_factor),
            required: Layout {
                shards: settings.shards.map(usize::from),
                replication_factor: settings.replication_factor.map(usize::from),
            },
            takeover_after: settings.takeover_after,
            ..defaults
        };
        if let Some(join) = &settings.join {
            let peer = listeners.peer.as_ref().ok_or(Failure::PeersOff)?.address;
            if peer.ip().to_canonical().is_loopback()
                && settings.peer_advertise.is_none()
                && is_elsewhere(join)
            {
                return Err(Failure::PeerOnLoopback { join: join.to_string(), peer });
            }
            options.profile.check_advertised()?;
        }
        let given_secret = match listeners.peer {
            Some(_) => secret::given(settings.cluster_secret_file.as_deref())?,
            None => None,
        };
        Ok(Self { options, http_address: http_address(settings, listeners), given_secret, no_secret: None })
    }

    /// Puts the peer listener to use and prints its address, or closes it if there is no secret to be had.
    pub(crate) fn listen(&mut self, peer: Bound) -> Result<(), SecretError> {
        match self.given_secret.take().map_or_else(secret::of_user, Ok) {
            Ok(secret) => {
                announce("peer", peer.address);
                self.options.peers = Some(PeerOptions { network: Arc::new(TcpNetwork(peer.socket)), secret });
            }
            Err(error) if self.options.join.is_some() => return Err(error),
            Err(error) => {
                tracing::warn!("the peer port is off, so this node can only be alone: {error}");
                self.options.profile.peer.clear();
                self.no_secret = Some(error);
            }
        }
        Ok(())
    }

    /// Where clients are told to find the HTTP listener.
    pub(crate) fn http_address(&self) -> Option<&Advertised> {
        self.http_address.as_ref()
    }

    pub(crate) fn options(&self, restart: Option<Restart>) -> ClusterOptions {
        ClusterOptions { restart, ..self.options.clone() }
    }

    /// Blames the secret where that is why a node lacks the peer port that it needs.
    pub(crate) fn explain(&mut self, failure: Failure) -> Failure {
        match (failure, self.no_secret.take()) {
            (Failure::PeersOff, Some(error)) => error.into(),
            (failure, _) => failure,
        }
    }
}

/// An address is this machine's if it can be bound. A name that does not resolve yet may turn out to be.
fn is_elsewhere(node: &Advertised) -> bool {
    let is_foreign =
        |address| UdpSocket::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable);
    (node.host.as_str(), 0).to_socket_addrs().is_ok_and(|mut addresses| addresses.all(is_foreign))
}

fn advertised(bound: &Option<Bound>, given: &Option<Advertised>) -> Option<Advertised> {
    let bound = bound.as_ref()?.address;
    Some(given.clone().unwrap_or_else(|| bound.into()))
}

fn profile(settings: &Settings, listeners: &Listeners) -> Profile {
    let peer = advertised(&listeners.peer, &settings.peer_advertise);
    let kafka = advertised(&listeners.kafka, &settings.kafka_advertise);
    let http = http_address(settings, listeners);
    let clients = [("kafka", kafka), ("http", http)].into_iter();
    let clients: BTreeMap<_, _> =
        clients.filter_map(|(protocol, address)| Some((protocol.to_owned(), address?.to_string()))).collect();
    let role = match settings.role {
        Role::Full => cluster::Role::Full,
        Role::Tiebreaker => cluster::Role::Tiebreaker,
    };
    Profile {
        name: settings.name.clone().unwrap_or_default(),
        role: role.into(),
        peer: peer.as_ref().map(Advertised::to_string).unwrap_or_default(),
        clients,
    }
}

/// A listener on every interface is also on the one that peers reach.
fn http_address(settings: &Settings, listeners: &Listeners) -> Option<Advertised> {
    let bound = listeners.http.as_ref()?.address;
    match advertised(&listeners.peer, &settings.peer_advertise) {
        Some(peer) if settings.http_advertise.is_none() && bound.ip().to_canonical().is_unspecified() => {
            Some(Advertised { host: peer.host, port: bound.port() })
        }
        _ => advertised(&listeners.http, &settings.http_advertise),
    }
}
