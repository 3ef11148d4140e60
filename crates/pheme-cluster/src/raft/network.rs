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

use super::{Snapshot, Types, Vote};
use crate::identity::CopyId;
use crate::limits::APPENDS_IN_FLIGHT;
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
