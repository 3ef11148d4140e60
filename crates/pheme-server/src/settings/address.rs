//! Addresses as users write them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

/// Where a listener binds. What is left out takes the listener's default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ListenAddress {
    Off,
    On { host: Option<String>, port: Option<u16> },
}

/// An address that clients can connect to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Advertised {
    pub(crate) host: String,
    pub(crate) port: u16,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum AddressError {
    #[error("write HOST:PORT with a host name or an IP address, such as localhost:9092 or [::1]:9092")]
    Host,
    #[error("the port must be a number up to 65535")]
    Port,
    #[error("leave out the scheme and write only HOST:PORT")]
    Scheme,
    #[error("write `off` to turn a listener off, or HOST:PORT to move it")]
    Boolean,
    #[error("others cannot connect to that; give the host and the port by which they reach the server")]
    Unreachable,
}

impl FromStr for ListenAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        match text.to_ascii_lowercase().as_str() {
            "off" => Ok(Self::Off),
            "on" | "true" | "false" | "yes" | "no" | "none" => Err(AddressError::Boolean),
            _ if is_number(text) => Ok(Self::On { host: None, port: Some(port(text)?) }),
            _ => host_and_port(text).map(|(host, port)| Self::On { host: Some(host), port }),
        }
    }
}

impl FromStr for Advertised {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let is_unspecified =
            |host: &str| host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_unspecified());
        match host_and_port(text)? {
            (host, Some(port @ 1..)) if !is_unspecified(&host) => Ok(Self { host, port }),
            _ => Err(AddressError::Unreachable),
        }
    }
}

impl From<SocketAddr> for Advertised {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for Advertised {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(formatter, "[{host}]:{port}")
        } else {
            write!(formatter, "{host}:{port}")
        }
    }
}

/// Splits `HOST`, `HOST:PORT`, `[IPV6]` or `[IPV6]:PORT`. The host comes back without brackets.
fn host_and_port(text: &str) -> Result<(String, Option<u16>), AddressError> {
    if text.contains("://") {
        return Err(AddressError::Scheme);
    }
    let (host, port_text) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
        None if is_ipv4_or_name(host) => host,
        _ => return Err(AddressError::Host),
    };
    Ok((host.to_owned(), port_text.map(port).transpose()?))
}

fn is_ipv4_or_name(host: &str) -> bool {
    // Resolvers read `0` and `127.1` as addresses, which would slip past the checks on addresses.
    if host.split('.').all(is_number) {
        return host.parse::<IpAddr>().is_ok();
    }
    (1..=253).contains(&host.len())
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn port(text: &str) -> Result<u16, AddressError> {
    text.parse().map_err(|_| AddressError::Port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_takes_a_host_a_port_both_or_off() {
        let on = |host: Option<&str>, port| Ok(ListenAddress::On { host: host.map(str::to_owned), port });
        assert_eq!("127.0.0.1:0".parse(), on(Some("127.0.0.1"), Some(0)));
        assert_eq!("broker-1.example:9092".parse(), on(Some("broker-1.example"), Some(9092)));
        assert_eq!("[::1]:9092".parse(), on(Some("::1"), Some(9092)));
        assert_eq!("[::]".parse(), on(Some("::"), None));
        assert_eq!("localhost".parse(), on(Some("localhost"), None));
        assert_eq!("9093".parse(), on(None, Some(9093)));
        assert_eq!("OFF".parse(), Ok(ListenAddress::Off));
    }

    #[test]
    fn a_malformed_address_is_refused_with_its_cause() {
        use AddressError::{Boolean, Host, Port, Scheme};
        for (text, cause) in [
            ("", Host),
            (":9092", Host),
            ("::1:9092", Host),
            ("[name]:9092", Host),
            ("127.0.0.256:9092", Host),
            ("a:1,b:2", Host),
            ("localhost:", Port),
            ("localhost:65536", Port),
            ("65536", Port),
            ("PLAINTEXT://localhost:9092", Scheme),
            ("false", Boolean),
        ] {
            assert_eq!(text.parse::<ListenAddress>(), Err(cause), "{text}");
        }
    }

    #[test]
    fn only_an_address_that_a_client_can_connect_to_is_advertised() {
        assert_eq!("[::1]:19092".parse(), Ok(Advertised { host: "::1".to_owned(), port: 19092 }));
        for text in [
            "0.0.0.0:9092",
            "[::]:9092",
            "[::ffff:0.0.0.0]:9092",
            "0:9092",
            "localhost:0",
            "localhost",
            "9092",
        ] {
            assert!(text.parse::<Advertised>().is_err(), "{text}");
        }
    }
}
