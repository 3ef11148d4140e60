//! Waiting for news on a client's behalf.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::limits::LONG_POLL_MAX_MS;
use crate::login::Caller;
use crate::problem::{Code, Problem};

/// The time that one request may spend waiting.
pub(crate) struct LongPoll<'a> {
    caller: &'a Caller,
    deadline: Instant,
}

impl<'a> LongPoll<'a> {
    /// Without `wait_ms`, it does not wait.
    pub(crate) fn new(caller: &'a Caller, wait_ms: Option<u32>) -> Result<Self, Problem> {
        let wait_ms = wait_ms.unwrap_or(0);
        if wait_ms > LONG_POLL_MAX_MS {
            return Err(Problem::invalid(format!("wait_ms may be at most {LONG_POLL_MAX_MS}")));
        }
        Ok(Self { caller, deadline: Instant::now() + Duration::from_millis(wait_ms.into()) })
    }

    /// Refuses a caller whose login has ended, for a loop that may never have to wait.
    pub(crate) fn check_login(&self) -> Result<(), Problem> {
        if self.caller.principal.is_revoked() { Err(self.revoked()) } else { Ok(()) }
    }

    /// Waits for `news`, which must be safe to drop. `None` means that the time is up or that the node
    /// stops: answer with what there is. After a wait, check the caller's permission again.
    pub(crate) async fn wait<T>(&self, news: impl Future<Output = T>) -> Result<Option<T>, Problem> {
        if Instant::now() >= self.deadline {
            return Ok(None);
        }
        tokio::select! {
            biased;
            () = self.caller.principal.revoked() => Err(self.revoked()),
            () = self.caller.ending.cancelled() => Ok(None),
            news = news => Ok(Some(news)),
            () = sleep_until(self.deadline) => Ok(None),
        }
    }

    fn revoked(&self) -> Problem {
        match self.caller.principal.is_unconfirmed() {
            true => Problem::new(Code::Unavailable, "this node is cut off from its cluster; try another"),
            false => Problem::new(Code::LoginFailed, "the login no longer holds"),
        }
    }
}
