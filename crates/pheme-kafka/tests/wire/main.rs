//! The Kafka protocol as a client sees it: over loopback, against a real broker on a test disk.

mod admin;
mod bad_input;
mod cluster;
mod connections;
mod fetch;
mod groups;
mod logins;
mod metadata;
mod offsets;
mod permissions;
mod produce;
mod retired;
mod slow_clients;
mod support;
mod tls;
mod versions;
