//! Keeps web pages from driving the API through an operator's browser.
//!
//! A browser adds `Origin` to every request that could change something or opens a WebSocket.
//! A page that has its own name
//! resolve to loopback could still read, but its requests carry that name in `Host`.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;

use crate::problem::{Code, Problem};

pub(crate) fn refuse_web_pages(request: &Parts, is_on_loopback: bool) -> Result<(), Problem> {
    let headers = &request.headers;
    let refusal = if headers.contains_key(ORIGIN) {
        "a web page may not use the API; send the request without an Origin header"
    } else if is_on_loopback && !headers.get(HOST).is_some_and(|host| is_loopback(host.as_bytes())) {
        "this listener is on loopback; ask for it as localhost or by a loopback address"
    } else {
        return Ok(());
    };
    Err(Problem::new(Code::WebPageRefused, refusal))
}

fn is_loopback(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_localhost_and_loopback_addresses_count_as_loopback() {
        for host in ["localhost", "LOCALHOST:8080", "127.0.0.1:8080", "127.8.0.1", "[::1]:8080"] {
            assert!(is_loopback(host.as_bytes()), "{host}");
        }
        for host in ["", "pages.example", "localhost.example", "127.0.0.1.example:8080", "0.0.0.0:8080"] {
            assert!(!is_loopback(host.as_bytes()), "{host}");
        }
    }
}
