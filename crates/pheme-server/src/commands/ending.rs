//! How a command that is a member of a group ends, so that its partitions pass on at once.

use pheme_client::Member;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

use super::CommandError;
use super::limits::LEAVE_TIMEOUT;

/// Ctrl-C, SIGTERM and the loss of the terminal, caught from the moment this is made.
pub(super) struct Interrupts([Signal; 3]);

#[derive(PartialEq, Eq)]
pub(super) enum Interrupt {
    ControlC,
    Stop,
}

impl Interrupts {
    pub(super) fn catch() -> Result<Self, CommandError> {
        let catch = |kind| {
            signal(kind).map_err(|error| CommandError::Local(format!("cannot catch signals ({error})")))
        };
        Ok(Self([
            catch(SignalKind::interrupt())?,
            catch(SignalKind::terminate())?,
            catch(SignalKind::hangup())?,
        ]))
    }

    /// Cancel-safe.
    pub(super) async fn next(&mut self) -> Interrupt {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Interrupt::ControlC,
            _ = terminate.recv() => Interrupt::Stop,
            _ = hangup.recv() => Interrupt::Stop,
        }
    }
}

/// If this fails, the group notices by itself when the session runs out.
pub(super) async fn leave(member: Member) {
    let _ = timeout(LEAVE_TIMEOUT, member.leave()).await;
}
