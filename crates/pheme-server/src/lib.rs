//! The Pheme message broker.
