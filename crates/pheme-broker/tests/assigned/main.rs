//! Groups that the server assigns, on one broker in virtual time.

mod membership;
mod offsets;
mod other_kind;
mod polling;
mod readers;
#[expect(dead_code, reason = "the log's tests use the rest")]
#[path = "../log/support.rs"]
mod support;
