//! Where a node answers HTTP.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use reqwest::Url;

/// A node's HTTP address: `http://HOST:PORT`, `https://HOST:PORT`, or `HOST:PORT` for the first of these.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address(Url);

/// The text is no [`Address`]. It is not repeated here, as it may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("write http://HOST:PORT, https://HOST:PORT or HOST:PORT, such as 127.0.0.1:8080")]
pub struct AddressError;

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let has_port = || {
            text.trim_end_matches('/').rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
        };
        let url = match text.contains("://") {
            true => Url::parse(text),
            false if has_port() => Url::parse(&format!("http://{text}")),
            false => return Err(AddressError),
        };
        let url = url.map_err(|_| AddressError)?;
        let is_bare = url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
        let is_usable = is_bare && matches!(url.scheme(), "http" | "https") && url.port() != Some(0);
        is_usable.then_some(Self(url)).ok_or(AddressError)
    }
}

impl Address {
    /// Whether connections use TLS.
    pub fn is_tls(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// Whether it names this machine.
    pub fn is_loopback(&self) -> bool {
        let host = self.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    }

    /// `HOST:PORT`, without the scheme.
    pub fn host_and_port(&self) -> String {
        format!("{}:{}", self.host(), self.0.port_or_known_default().unwrap_or_default())
    }

    /// The address of another node, given as `HOST:PORT`, with this one's scheme.
    pub fn sibling(&self, host_and_port: &str) -> Result<Self, AddressError> {
        format!("{}://{host_and_port}", self.0.scheme()).parse()
    }

    fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    /// `path` is percent-encoded already.
    pub(crate) fn url(&self, path: &str) -> Url {
        let mut url = self.0.clone();
        url.set_path(path);
        url
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}://{}", self.0.scheme(), self.host_and_port())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_scheme_a_host_and_a_port() {
        for (text, meant, is_loopback) in [
            ("127.0.0.1:8080", "http://127.0.0.1:8080", true),
            (" HTTP://LocalHost:80/", "http://localhost:80", true),
            ("[::1]:8080", "http://[::1]:8080", true),
            ("https://broker.example", "https://broker.example:443", false),
            ("localhost.example:1", "http://localhost.example:1", false),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!((address.to_string().as_str(), address.is_loopback()), (meant, is_loopback));
        }
        for text in
            ["", "8080", "localhost", "a:0", "a:65536", "ftp://a:1", "http://a:1/v1", "http://me:secret@a:1"]
        {
            assert_eq!(text.parse::<Address>(), Err(AddressError), "{text}");
        }
    }
}
