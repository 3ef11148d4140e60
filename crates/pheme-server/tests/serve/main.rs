//! `pheme serve`, run as a process the way an operator runs it.

mod addresses;
mod keys;
mod lifecycle;
mod settings;
mod store;
mod support;
