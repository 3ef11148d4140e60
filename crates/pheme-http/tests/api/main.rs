//! The API as an HTTP client sees it, against nodes in this process.

mod accounts;
mod cluster;
mod groups;
mod idempotency;
mod mqtt;
mod permissions;
mod publishing;
mod queues;
mod reading;
mod requests;
mod schedule;
mod support;
mod tail;
mod topics;
