//! The handle through which a group is read and changed, and the task that batches its commands.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use pheme_storage::Journal;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use crate::types::{Caller, Callers, Command, Payload, Proposal, Raft, Reply};
use crate::{Clock, Machine, NodeId, Term};

/// An entry takes no more commands past this size.
const ENTRY_BYTES: usize = 2 << 20;
/// An entry smaller than this waits for more commands while the journal is busy.
const SMALL_ENTRY_BYTES: usize = 64 << 10;
/// One entry can be in the journal's sync and one queued for the next. Commands that come meanwhile
/// lose nothing by waiting, and then share an entry.
const ENTRIES_IN_FLIGHT: usize = 2;

/// The group could not take a command here and now. It may or may not take effect; try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the shard is not available on this node")]
pub struct Unavailable;

/// Who leads a group, as this node last heard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    /// The leader, if there is one.
    pub leader: Option<NodeId>,
    /// The current term.
    pub term: Term,
    /// The nodes that hold a copy.
    pub voters: Vec<NodeId>,
}

type Queued = (Command, Caller);

/// One Raft group and its machine. Clones share them.
pub struct Group<M> {
    machine: Arc<Mutex<M>>,
    queue: mpsc::UnboundedSender<Queued>,
    leadership: watch::Receiver<Leadership>,
}

/// The other end of a [`Group`].
pub(crate) struct Proposer {
    queue: mpsc::UnboundedReceiver<Queued>,
    pub(crate) leadership: watch::Sender<Leadership>,
}

impl<M> Clone for Group<M> {
    fn clone(&self) -> Self {
        Self { machine: self.machine.clone(), queue: self.queue.clone(), leadership: self.leadership.clone() }
    }
}

impl<M: Machine> Group<M> {
    pub(crate) fn new(machine: Arc<Mutex<M>>) -> (Self, Proposer) {
        let (sender, queue) = mpsc::unbounded_channel();
        let leadership = watch::Sender::default();
        (Self { machine, queue: sender, leadership: leadership.subscribe() }, Proposer { queue, leadership })
    }

    /// Queues a command. Commands are applied in the order of these calls, whether or not their
    /// replies are awaited. The caller bounds how many it has queued.
    pub fn propose(&self, command: &M::Command) -> Pending<M::Reply> {
        self.enqueue(command, Bytes::new(), None)
    }

    /// As [`Group::propose`], with bulk for the machine. `budget` is held until the command is applied.
    pub fn propose_with(
        &self,
        command: &M::Command,
        body: Bytes,
        budget: OwnedSemaphorePermit,
    ) -> Pending<M::Reply> {
        self.enqueue(command, body, Some(budget))
    }

    fn enqueue(
        &self,
        command: &M::Command,
        body: Bytes,
        budget: Option<OwnedSemaphorePermit>,
    ) -> Pending<M::Reply> {
        let (sender, reply) = oneshot::channel();
        let command = Command { head: command.encode_to_vec().into(), body };
        // If the group has stopped, the caller is dropped here, which is its answer.
        let _ = self.queue.send((command, Caller { reply: sender, _budget: budget }));
        Pending { reply, reply_type: PhantomData }
    }

    /// The machine, with every command applied that has been answered. Commands wait while this is held.
    pub fn machine(&self) -> MutexGuard<'_, M> {
        self.machine.lock()
    }

    /// Who leads the group.
    pub fn leadership(&self) -> Leadership {
        self.leadership.borrow().clone()
    }
}

/// A command's reply, ready once the command is durable and applied.
pub struct Pending<R> {
    reply: oneshot::Receiver<Reply>,
    reply_type: PhantomData<fn() -> R>,
}

impl<R: 'static> Future for Pending<R> {
    type Output = Result<R, Unavailable>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.reply).poll(context).map(|reply| {
            Ok(*reply.map_err(|_| Unavailable)?.downcast().expect("a group's machine gives its replies"))
        })
    }
}

impl Proposer {
    /// Turns whatever has queued into one entry, until the group stops.
    pub(crate) async fn run(mut self, raft: Raft, journal: Journal, clock: Clock) {
        let turns = Arc::new(Semaphore::new(ENTRIES_IN_FLIGHT));
        while let Ok(turn) = turns.clone().acquire_owned().await
            && let Some(first) = self.queue.recv().await
        {
            let mut gathered = Gathered::default();
            gathered.push(first);
            gathered.fill_from(&mut self.queue);
            // An entry costs more than a few small commands do, so make as few as the disk allows.
            if gathered.bytes < SMALL_ENTRY_BYTES {
                journal.between_commits().await;
                gathered.fill_from(&mut self.queue);
            }
            let Gathered { commands, callers, .. } = gathered;
            let proposal = Proposal { time_ms: clock.now().0, commands };
            let payload = Payload::new(proposal, Some(Callers { each: callers, _turn: turn }));
            if raft.client_write_ff(payload, None).await.is_err() {
                return;
            }
        }
    }
}

#[derive(Default)]
struct Gathered {
    commands: Vec<Command>,
    callers: Vec<Caller>,
    bytes: usize,
}

impl Gathered {
    fn push(&mut self, (command, caller): Queued) {
        self.bytes += command.head.len() + command.body.len();
        self.commands.push(command);
        self.callers.push(caller);
    }

    fn fill_from(&mut self, queue: &mut mpsc::UnboundedReceiver<Queued>) {
        while self.bytes < ENTRY_BYTES
            && let Ok(queued) = queue.try_recv()
        {
            self.push(queued);
        }
    }
}
