//! The API as an HTTP client sees it, against nodes in this process.

mod accounts;
mod groups;
mod queues;
mod schedule;
mod support;
mod topics;
