//! Keeps web pages from using the API through the browser of someone who can reach it.
//!
//! A page of another site gives itself away by `Origin`, which a browser adds to every request that could change
//! something, be read by a script or open a WebSocket. A page that has its own name resolve to this server (DNS
//! rebinding) passes for one of ours, but its requests carry that name in `Host`.

use std::net::IpAddr;

use axum::http::HeaderMap;
use axum::http::header::{HOST, HeaderName, ORIGIN};
use pheme_broker::Broker;
use pheme_net::Peer;

use crate::Status;
use crate::problem::{Code, Problem};

const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// Public DNS has no names under these.
const PRIVATE_DOMAINS: [&str; 6] = ["localhost", "local", "internal", "svc", "lan", "home.arpa"];

/// For every request, since a browser shows a client certificate for any page.
pub(crate) fn refuse_other_sites(headers: &HeaderMap, peer: &Peer) -> Result<(), Problem> {
    let is_own = |origin: &[u8]| {
        // TLS may end at a proxy, so `https` is believed on a plain listener.
        let authority =
            origin.strip_prefix(b"https://").or(origin.strip_prefix(b"http://").filter(|_| !peer.is_tls));
        authority.is_some_and(|authority| authority.eq_ignore_ascii_case(host(headers).as_bytes()))
    };
    let is_same_origin = headers.get(ORIGIN).is_none_or(|origin| is_own(origin.as_bytes()))
        && headers.get(FETCH_SITE).is_none_or(|site| site == "same-origin" || site == "none");
    let refusal = "a web page of another site may not use the API; send the request without an Origin header";
    is_same_origin.then_some(()).ok_or_else(|| Problem::new(Code::WebPageRefused, refusal))
}

/// For a request that a stranger's page could have made up. Over TLS the browser checks the name itself.
pub(crate) fn refuse_unknown_host(
    headers: &HeaderMap,
    peer: &Peer,
    status: &Status,
    broker: &Broker,
) -> Result<(), Problem> {
    let name = without_port(host(headers));
    let is_advertised = || {
        let members = broker.cluster().members();
        let profiles = members.iter().map(|(_, profile)| profile).chain([&broker.options().cluster.profile]);
        let mut addresses = profiles.flat_map(|profile| profile.clients.values());
        addresses.any(|address| without_port(address).eq_ignore_ascii_case(name))
    };
    let (is_safe, refusal) = match peer.is_loopback_listener {
        true => (
            is_loopback(name),
            "this listener is on loopback; ask for it as localhost, send a bearer token, or list this name in the server's --http-allow-host",
        ),
        false => (
            is_private(name),
            "without a login, ask for this server by its IP address, or list this name in its --http-allow-host",
        ),
    };
    (is_safe || peer.is_tls || status.allows_host(name) || is_advertised())
        .then_some(())
        .ok_or_else(|| Problem::new(Code::WebPageRefused, refusal))
}

fn host(headers: &HeaderMap) -> &str {
    // What is not text counts as a public name.
    headers.get(HOST).map_or("", |host| host.to_str().unwrap_or("?.?"))
}

fn without_port(authority: &str) -> &str {
    let has_port = !authority.ends_with(']');
    let name = authority.rsplit_once(':').filter(|_| has_port).map_or(authority, |(name, _)| name);
    name.trim_matches(['[', ']'])
}

fn is_loopback(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// Whether no stranger can decide what this name resolves to.
fn is_private(name: &str) -> bool {
    let mut parents = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
    !name.contains('.')
        || name.parse::<IpAddr>().is_ok()
        || parents.any(|parent| PRIVATE_DOMAINS.iter().any(|domain| parent.eq_ignore_ascii_case(domain)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_localhost_and_loopback_addresses_count_as_loopback() {
        for host in ["localhost", "LOCALHOST:8080", "127.0.0.1:8080", "127.8.0.1", "[::1]:8080", "[::1]"] {
            assert!(is_loopback(without_port(host)), "{host}");
        }
        for host in ["", "pages.example", "localhost.example", "127.0.0.1.example:8080", "0.0.0.0:8080"] {
            assert!(!is_loopback(without_port(host)), "{host}");
        }
    }

    #[test]
    fn a_plain_page_is_not_of_the_same_origin_as_a_listener_with_tls() {
        let is_served = |origin: &str, is_tls| {
            let address = ([127, 0, 0, 1], 1).into();
            let peer = Peer { address, is_loopback_listener: false, is_tls, certificate_name: None };
            let headers = [(HOST, "broker.example"), (ORIGIN, origin)];
            let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
            refuse_other_sites(&headers, &peer).is_ok()
        };
        assert!(is_served("https://broker.example", true) && is_served("https://broker.example", false));
        assert!(!is_served("http://broker.example", true));
    }

    #[test]
    fn addresses_and_names_outside_public_dns_are_private() {
        for host in
            ["10.1.2.3:8080", "[fd00::1]:8080", "pheme:8080", "pheme.shop.svc.cluster.local", "a.INTERNAL"]
        {
            assert!(is_private(without_port(host)), "{host}");
        }
        for host in
            ["pages.example", "local.example:8080", "a.local.example", "10.1.2.3.example", "a.notlocal"]
        {
            assert!(!is_private(without_port(host)), "{host}");
        }
    }
}
