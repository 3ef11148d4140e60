//! Pheme's HTTP listener.
