//! `pheme serve` and `pheme cluster`, run as processes the way an operator runs them.

mod addresses;
mod admin_api;
mod cluster;
mod joining;
mod keys;
mod lifecycle;
mod local;
mod logins;
mod settings;
mod store;
mod support;
mod tls;
