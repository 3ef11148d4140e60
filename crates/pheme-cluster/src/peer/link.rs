//! Calling one address.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, Transport};
use super::frame::{self, Frame};
use super::{Answer, Hello, Lane, Request};
use crate::limits::RECONNECT_DELAY;

/// Why a call got no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// Nothing was sent.
    #[error("{0}")]
    Unreachable(String),
    /// Nothing was sent, and trying again will not help.
    #[error("{0}")]
    Untrusted(&'static str),
    /// The peer did nothing, because it is not who or what the caller took it for.
    #[error("it declined")]
    Declined,
    /// The peer may have acted.
    #[error("the connection was lost")]
    Lost,
}

/// The connections to one address, each made when first needed and again after any failure.
pub(crate) struct Link {
    transport: Arc<Transport>,
    pub(crate) address: String,
    lanes: [tokio::sync::Mutex<Slot>; Lane::COUNT],
}

#[derive(Default)]
enum Slot {
    #[default]
    Unused,
    Failed(Instant, CallError),
    Open(Arc<Channel>),
}

/// `None` once the connection has ended.
type Waiting = Arc<Mutex<Option<Calls>>>;

#[derive(Default)]
struct Calls {
    issued: u64,
    unanswered: BTreeMap<u64, oneshot::Sender<Bytes>>,
}

struct Channel {
    peer: Hello,
    frames: mpsc::UnboundedSender<Frame>,
    waiting: Waiting,
    task: AbortOnDropHandle<()>,
}

impl Link {
    pub(crate) fn new(transport: Arc<Transport>, address: String) -> Self {
        Self { transport, address, lanes: Default::default() }
    }

    /// Who is at the address.
    pub(crate) async fn hello(&self) -> Result<Hello, CallError> {
        Ok(self.channel(Lane::Control).await?.peer.clone())
    }

    /// Calls on one lane are sent in the order in which they are first polled.
    pub(crate) async fn call<T: Answer>(&self, lane: Lane, request: Request) -> Result<T, CallError> {
        let channel = self.channel(lane).await?;
        let answer =
            channel.send(request).ok_or_else(|| CallError::Unreachable(CallError::Lost.to_string()))?;
        let answer = match lane.timeout() {
            // Closing frees what is queued, and the next call finds out whether the peer is still there.
            Some(timeout) => {
                tokio::time::timeout(timeout, answer).await.inspect_err(|_| channel.close()).ok()
            }
            None => Some(answer.await),
        };
        let answer = answer.and_then(Result::ok).ok_or(CallError::Lost)?;
        frame::decode::<Option<T>>(&answer).map_err(|_| CallError::Lost)?.ok_or(CallError::Declined)
    }

    /// Fails every call under way, and drops the connections.
    pub(crate) fn reset(&self) {
        for slot in self.lanes.iter().filter_map(|lane| lane.try_lock().ok()) {
            if let Slot::Open(channel) = &*slot {
                channel.close();
            }
        }
    }

    async fn channel(&self, lane: Lane) -> Result<Arc<Channel>, CallError> {
        let mut slot = self.lanes[lane as usize].lock().await;
        match &*slot {
            Slot::Open(channel) if channel.waiting.lock().is_some() => return Ok(channel.clone()),
            Slot::Failed(at, error) if at.elapsed() < RECONNECT_DELAY => return Err(error.clone()),
            _ => {}
        }
        let opened = self.transport.connect(&self.address).await.map(Channel::start).map_err(explain);
        *slot = opened.clone().map_or_else(|error| Slot::Failed(Instant::now(), error), Slot::Open);
        opened
    }
}

fn explain(error: io::Error) -> CallError {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => CallError::Untrusted("it has another cluster secret"),
        Some(_) => CallError::Untrusted("it is not the peer port of a Pheme node"),
        None => CallError::Unreachable(error.to_string()),
    }
}

impl Channel {
    fn start(Connection { peer, mut reader, writer }: Connection) -> Arc<Self> {
        let (frames, queued) = mpsc::unbounded_channel();
        let waiting = Arc::new(Mutex::new(Some(Calls::default())));
        let calls = waiting.clone();
        let task = tokio::spawn(async move {
            let read = async {
                while let Ok((number, answer)) = reader.next().await {
                    let caller = calls.lock().as_mut().and_then(|calls| calls.unanswered.remove(&number));
                    // A caller that has gone away needs no answer.
                    drop(caller.map(|caller| caller.send(answer)));
                }
            };
            tokio::select! {
                biased;
                _ = writer.send_all(queued) => {}
                () = read => {}
            }
            *calls.lock() = None;
        });
        Arc::new(Self { peer, frames, waiting, task: AbortOnDropHandle::new(task) })
    }

    fn send(&self, request: Request) -> Option<oneshot::Receiver<Bytes>> {
        let (caller, answer) = oneshot::channel();
        let number = self.waiting.lock().as_mut().map(|calls| {
            calls.issued += 1;
            calls.unanswered.insert(calls.issued, caller);
            calls.issued
        })?;
        self.frames.send(Frame::of_request(number, &request)).ok().map(|()| answer)
    }

    fn close(&self) {
        self.task.abort();
        *self.waiting.lock() = None;
    }
}
