//! Accepting Pheme's clients, with or without TLS.

mod peer;

pub use peer::Peer;
