//! Answering peers.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::sync::Arc;

use futures_util::stream::{self, FuturesUnordered, StreamExt};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::connection::{Connection, Transport};
use super::frame::Frame;
use super::{Appended, Hello, Request, ToCopy};
use crate::limits::{HANDSHAKES_MAX, RECONNECT_DELAY};
use crate::node::Node;
use crate::raft::{commands, has_bulk};
use crate::{catch_up, gossip, joining, proposer};

/// Serves connections until dropped.
pub(crate) async fn serve(node: Arc<Node>, transport: Arc<Transport>) {
    let mut connections = JoinSet::new();
    // Dropping one of these ends its handshake, so strangers who stall cannot keep a peer out.
    let mut handshakes: VecDeque<oneshot::Sender<()>> = VecDeque::new();
    loop {
        let Ok(socket) = transport.network.accept().await else {
            tokio::time::sleep(RECONNECT_DELAY).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        handshakes.retain(|handshake| !handshake.is_closed());
        handshakes.drain(..(handshakes.len() + 1).saturating_sub(HANDSHAKES_MAX));
        let (handshake, evicted) = oneshot::channel();
        handshakes.push_back(handshake);
        let (node, transport) = (node.clone(), transport.clone());
        connections.spawn(async move {
            let accepted = tokio::select! {
                biased;
                accepted = transport.accept(socket) => accepted,
                _ = evicted => return,
            };
            match accepted {
                // The caller sees the failure too, and reports it if it matters.
                Ok(connection) => drop(serve_connection(&node, connection).await),
                Err(error) => tracing::debug!(%error, "refused a connection to the peer port"),
            }
        });
    }
}

async fn serve_connection(
    node: &Arc<Node>,
    Connection { peer, reader, writer }: Connection,
) -> io::Result<()> {
    let is_member = node.meet(&peer);
    let (answers, queued) = mpsc::unbounded_channel();
    // As a stream, so that a read which an answer interrupts goes on where it was.
    let mut requests = pin!(stream::unfold(reader, |mut reader| async move {
        let read = async {
            let (number, request) = reader.next_request().await?;
            if matches!(&request, Request::Copy { request: ToCopy::Append(append), .. } if !append.entries.is_empty())
            {
                // Waiting here, and not in the answer, keeps entries in order and holds the leader back.
                node.store.logs().wait_for_room().await.map_err(io::Error::other)?;
            }
            io::Result::Ok((number, request))
        };
        Some((read.await, reader))
    }));
    let take_requests = async {
        let mut under_way = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(answer) = under_way.next() => answers.send(answer).map_err(io::Error::other)?,
                Some(read) = requests.next() => {
                    let (number, request) = read?;
                    under_way.push(answer(node, &peer, is_member, Reply(number), request));
                }
            }
        }
    };
    tokio::select! {
        biased;
        ended = take_requests => ended,
        ended = writer.send_all(queued) => ended,
    }
}

/// The number of the call to be answered.
struct Reply(u64);

impl Reply {
    /// `None` declines.
    fn with(self, answer: Option<impl Serialize>) -> Frame {
        Frame::new(self.0, &answer)
    }

    fn decline(self) -> Frame {
        self.with(None::<()>)
    }
}

async fn answer(node: &Arc<Node>, peer: &Hello, is_member: bool, reply: Reply, request: Request) -> Frame {
    match request {
        Request::Join(profile, required) => reply.with(Some(joining::admit(node, profile, required).await)),
        Request::Invite(layout) => reply.with(Some(joining::accept_invitation(node, peer, layout))),
        _ if !is_member => reply.decline(),
        Request::Report(report) => reply.with(Some(gossip::exchange(node, peer, report))),
        Request::Propose { group, commands } => {
            reply.with(proposer::propose_for_peer(node, group, commands).await)
        }
        Request::Ask(question) => match node.answerer.get() {
            Some(answer) => reply.with(answer(question).await),
            None => reply.decline(),
        },
        Request::Copy { group, copy, request } => {
            let Some(host) = node.hosts.get(group) else { return reply.decline() };
            let Some(raft) = host.raft_of(copy) else { return reply.decline() };
            match request {
                // The copy falls behind rather than fill the disk. Entries that free room have no bulk.
                ToCopy::Append(request)
                    if !node.store.has_reserve() && request.entries.iter().map(commands).any(has_bulk) =>
                {
                    reply.decline()
                }
                ToCopy::Append(request) => {
                    reply.with(raft.append_entries(request).await.ok().map(Appended::from))
                }
                ToCopy::Vote(request) => reply.with(raft.vote(request).await.ok()),
                ToCopy::PreVote(request) => reply.with(raft.pre_vote(request).await.ok()),
                ToCopy::TransferLeader(request) => {
                    reply.with(raft.handle_transfer_leader(request).await.ok())
                }
                ToCopy::Snapshot { vote, meta, state } => {
                    reply.with(catch_up::install(node, host, copy, vote, meta, state).await)
                }
                ToCopy::ReadLog { number, from } => {
                    reply.with(catch_up::read_log(node, host, copy, number, from).await)
                }
            }
        }
    }
}
