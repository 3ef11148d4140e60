//! openraft's network, on the links to peers.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{BoxStream, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use tokio::time::{Instant, timeout_at};

use super::{Snapshot, Types, Vote};
use crate::identity::CopyId;
use crate::limits::{APPENDS_IN_FLIGHT, COMMIT_NEWS_DELAY};
use crate::node::Node;
use crate::peer::{Answer, Appended, Lane, ToCopy};

/// Makes one group's clients.
pub(crate) struct Clients {
    pub(crate) node: Arc<Node>,
    pub(crate) group: usize,
}

impl Clients {
    fn client(&self, copy: CopyId, lane: Lane) -> Client {
        Client { node: self.node.clone(), group: self.group, copy, lane }
    }
}

impl RaftNetworkFactory<Types> for Clients {
    type Network = Client;

    async fn new_client(&mut self, copy: CopyId, _: &EmptyNode) -> Client {
        self.client(copy, Lane::Entries)
    }

    async fn new_heartbeat_client(&mut self, copy: CopyId, _: &EmptyNode) -> Client {
        self.client(copy, Lane::Control)
    }
}

/// Calls one other copy of a group.
pub(crate) struct Client {
    node: Arc<Node>,
    group: usize,
    copy: CopyId,
    /// The lane for appends, which are either heartbeats or entries.
    lane: Lane,
}

impl Client {
    async fn call<T: Answer>(&self, lane: Lane, request: ToCopy) -> Result<T, Unreachable<Types>> {
        self.node
            .call_copy(self.group, self.copy, lane, request)
            .await
            .map_err(|error| Unreachable::new(&error))
    }

    async fn append(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(self.call::<Appended>(self.lane, ToCopy::Append(request)).await?.into())
    }
}

/// Holds back a request that has no entries, and drops it if another follows soon. That one tells of the same
/// commit or a later one, and openraft matches answers to requests by log id.
fn with_fewer_empty(
    requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
) -> impl Stream<Item = AppendEntriesRequest<Types>> {
    futures_util::stream::unfold(requests.fuse(), |mut requests| async move {
        let mut request = requests.next().await?;
        let deadline = Instant::now() + COMMIT_NEWS_DELAY;
        while request.entries.is_empty()
            && let Ok(Some(later)) = timeout_at(deadline, requests.next()).await
        {
            request = later;
        }
        Some((request, requests))
    })
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.append(request).await
    }

    /// Pipelined, where the default waits for each answer. A lane keeps its requests in order.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let client = &*self;
        // Heartbeats must not wait, and nor must a group that is everywhere, whose followers are read.
        let may_wait = matches!(self.lane, Lane::Entries) && !self.node.hosts[self.group].is_everywhere;
        let requests =
            if may_wait { with_fewer_empty(requests).left_stream() } else { requests.right_stream() };
        let answers = requests.map(|request| client.append(request)).buffered(APPENDS_IN_FLIGHT).boxed();
        let until_failure = futures_util::stream::unfold(Some(answers), async |answers| {
            let mut answers = answers?;
            let answer = answers.next().await?;
            let goes_on = matches!(answer, Ok(Ok(_)));
            Some((answer, goes_on.then_some(answers)))
        });
        std::future::ready(Ok(until_failure.boxed())).boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Lane::Control, ToCopy::Vote(request)).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Lane::Control, ToCopy::PreVote(request)).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.call(Lane::Control, ToCopy::TransferLeader(request)).await?)
    }

    /// The answer comes once the other copy has fetched the logs too, however long that takes.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        Snapshot { meta, snapshot: state }: Snapshot,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancelled => Err(closed.into()),
            answer = self.call(Lane::Waiting, ToCopy::Snapshot { vote, meta, state }) => Ok(answer?),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use openraft::EntryPayload;

    use super::*;
    use crate::raft::{Entry, LogId};

    #[tokio::test(start_paused = true)]
    async fn a_commit_travels_with_the_next_entry_or_soon_by_itself() {
        let (start, vote) = (Instant::now(), Vote::new_committed(1, 1));
        // When each request is made, and whether it has an entry. Its commit numbers it.
        let made = [(0, false), (2, true), (10, false), (12, false), (30, true), (40, false)];
        let requests =
            futures_util::stream::iter((0..).zip(made)).then(|(index, (at_ms, has_entry))| async move {
                tokio::time::sleep_until(start + Duration::from_millis(at_ms)).await;
                let log_id = LogId::new(vote.leader_id, index);
                let entries =
                    Vec::from_iter(has_entry.then_some(Entry { log_id, payload: EntryPayload::Blank }));
                AppendEntriesRequest { vote, prev_log_id: None, leader_commit: Some(log_id), entries }
            });

        let sent = with_fewer_empty(Box::pin(requests))
            .map(|request| (request.leader_commit.unwrap().index, start.elapsed().as_millis()));

        assert_eq!(sent.collect::<Vec<_>>().await, [(1, 2), (3, 14), (4, 30), (5, 40)]);
    }
}
