//! Resolves and binds the listeners' addresses.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;

use tokio::net::{TcpListener, TcpSocket};

use crate::process::announce;
use crate::settings::{ListenAddress, Role, Settings};

const DEFAULT_HOST: &str = "127.0.0.1";
const KAFKA: Protocol = Protocol { flag: "kafka", default_port: 9092 };
const MQTT: Protocol = Protocol { flag: "mqtt", default_port: 1883 };
const HTTP: Protocol = Protocol { flag: "http", default_port: 8080 };
const PEER: Protocol = Protocol { flag: "peer", default_port: 7070 };

/// In the data folder.
const PEER_PORT_FILE: &str = "peer-port";

/// Room for every client that reconnects while the store is still recovering. The kernel may grant less.
const BACKLOG_CONNECTIONS: u32 = 4096;

/// Why a listener could not start.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ListenError {
    #[error("the host {host:?} does not resolve ({source}); give --{flag} another name or an IP address")]
    Unresolved { flag: &'static str, host: String, source: io::Error },
    #[error("{address} is taken; stop the program that listens there, or choose another port with --{flag}")]
    Taken { flag: &'static str, address: SocketAddr },
    #[error(
        "cannot listen on {address} ({source}); give --{flag} an address of this machine and a port that \
         this user may open"
    )]
    Unusable { flag: &'static str, address: SocketAddr, source: io::Error },
}

/// Each listener's flag and default port.
pub(crate) fn default_ports() -> [(&'static str, u16); 4] {
    [KAFKA, MQTT, HTTP, PEER].map(|protocol| (protocol.flag, protocol.default_port))
}

/// A listening socket and its address.
pub(crate) struct Bound {
    pub(crate) socket: TcpListener,
    pub(crate) address: SocketAddr,
}

impl Bound {
    /// Another handle on the socket. Clients queue on the original while no handle accepts them.
    pub(crate) fn share(&self) -> io::Result<TcpListener> {
        TcpListener::from_std(self.socket.as_fd().try_clone_to_owned()?.into())
    }
}

/// The bound sockets; `None` for a listener that is off.
pub(crate) struct Listeners {
    pub(crate) kafka: Option<Bound>,
    pub(crate) mqtt: Option<Bound>,
    pub(crate) http: Option<Bound>,
    pub(crate) peer: Option<Bound>,
}

impl Listeners {
    /// Resolves every address, then binds each. It prints those of clients.
    pub(crate) fn bind(settings: &Settings) -> Result<Self, ListenError> {
        let (kafka, mqtt) = match settings.role {
            Role::Full => (
                KAFKA.resolve(settings.kafka.as_ref(), settings)?,
                MQTT.resolve(settings.mqtt.as_ref(), settings)?,
            ),
            Role::Tiebreaker => (None, None),
        };
        let http = HTTP.resolve(settings.http.as_ref(), settings)?;
        let peer = PEER.resolve(settings.peer.as_ref(), settings)?;
        // First, or another listener could be given its earlier port.
        let peer = peer.map(|address| bind_peer(address, settings)).transpose()?;
        let bind = |protocol: &Protocol, address| {
            protocol.bind(address).inspect(|bound| announce(protocol.flag, bound.address))
        };
        Ok(Self {
            kafka: kafka.map(|address| bind(&KAFKA, address)).transpose()?,
            mqtt: mqtt.map(|address| bind(&MQTT, address)).transpose()?,
            http: http.map(|address| bind(&HTTP, address)).transpose()?,
            peer,
        })
    }

    /// The flag and address of each client listener that other machines can reach.
    pub(crate) fn exposed(&self) -> Vec<(&'static str, SocketAddr)> {
        let clients =
            [(KAFKA.flag, &self.kafka), (MQTT.flag, &self.mqtt), (HTTP.flag, &self.http)].into_iter();
        let clients = clients.filter_map(|(flag, bound)| Some((flag, bound.as_ref()?.address)));
        clients.filter(|(_, address)| !address.ip().to_canonical().is_loopback()).collect()
    }
}

/// Any free port means the earlier one if it is free, or nodes that all restart would never find each other.
fn bind_peer(address: SocketAddr, settings: &Settings) -> Result<Bound, ListenError> {
    let earlier = if address.port() == 0 { earlier_peer_port(settings) } else { None };
    let again = earlier.and_then(|port| PEER.bind(SocketAddr::new(address.ip(), port)).ok());
    again.map_or_else(|| PEER.bind(address), Ok)
}

fn earlier_peer_port(settings: &Settings) -> Option<u16> {
    fs::read_to_string(settings.data_dir().join(PEER_PORT_FILE)).ok()?.trim().parse().ok()
}

/// Notes the peer port for the next start. The data folder must be locked.
pub(crate) fn remember_peer_port(port: u16, settings: &Settings) {
    if earlier_peer_port(settings) != Some(port)
        && let Err(error) = fs::write(settings.data_dir().join(PEER_PORT_FILE), format!("{port}\n"))
    {
        tracing::warn!(%error, "could not note the peer port, so the next start may take another");
    }
}

struct Protocol {
    flag: &'static str,
    default_port: u16,
}

impl Protocol {
    fn resolve(
        &self,
        given: Option<&ListenAddress>,
        settings: &Settings,
    ) -> Result<Option<SocketAddr>, ListenError> {
        let flag = self.flag;
        let (host, port) = match given {
            Some(ListenAddress::Off) => return Ok(None),
            Some(ListenAddress::On { host, port }) => (host.as_deref(), *port),
            None => (None, None),
        };
        let host = host.unwrap_or(DEFAULT_HOST);
        let port = port.unwrap_or(if settings.auto_ports { 0 } else { self.default_port });

        // IPv4 first: `localhost` often lists ::1 too, even in a container that has no IPv6.
        (host, port)
            .to_socket_addrs()
            .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6).ok_or(ErrorKind::NotFound.into()))
            .map(Some)
            .map_err(|source| ListenError::Unresolved { flag, host: host.to_owned(), source })
    }

    fn bind(&self, address: SocketAddr) -> Result<Bound, ListenError> {
        let flag = self.flag;
        listen(address).map_err(|source| match source.kind() {
            ErrorKind::AddrInUse => ListenError::Taken { flag, address },
            _ => ListenError::Unusable { flag, address, source },
        })
    }
}

fn listen(address: SocketAddr) -> io::Result<Bound> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restart must not wait for the last run's connections to leave TIME_WAIT.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok(Bound { socket: socket.listen(BACKLOG_CONNECTIONS)?, address })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::settings::Command;

    fn addresses(flags: &[&str]) -> [String; 2] {
        let Command::Serve(settings) = Command::parse_from(["pheme", "serve"].iter().chain(flags)) else {
            unreachable!()
        };
        [KAFKA.resolve(settings.kafka.as_ref(), &settings), HTTP.resolve(settings.http.as_ref(), &settings)]
            .map(|address| address.unwrap().unwrap().to_string())
    }

    #[test]
    fn what_an_address_leaves_out_is_loopback_and_the_usual_port() {
        assert_eq!(addresses(&[]), ["127.0.0.1:9092", "127.0.0.1:8080"]);
        assert_eq!(addresses(&["--kafka=9093", "--http=[::1]"]), ["127.0.0.1:9093", "[::1]:8080"]);
    }

    #[test]
    fn auto_ports_leaves_a_given_port_alone() {
        assert_eq!(addresses(&["--auto-ports", "--kafka=9093"]), ["127.0.0.1:9093", "127.0.0.1:0"]);
    }
}
