//! From a frame to a typed handler, and from its response back to bytes.

use std::net::SocketAddr;

use futures_util::FutureExt;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Message, StrBytes};
use pheme_broker::Broker;

use super::decode::decode;
use super::reply::{Envelope, IntoReply, Reply};
use super::{Api, Handler, Work};
use crate::budget::Charge;
use crate::connection::{Frame, Session};
use crate::fault::Fault;
use crate::limits::UNCHARGED_MAX_BYTES;

/// What a handler knows besides its request.
///
/// The client id, and the request's strings and bytes, are slices of the frame. Copy what is to be kept.
pub(crate) struct Context<'a> {
    pub(crate) broker: &'a Broker,
    /// Of the request, and so of the response.
    pub(crate) version: i16,
    /// Empty if the client sent none.
    pub(crate) client_id: StrBytes,
    pub(crate) peer: SocketAddr,
    /// The budget of waits has no room for this request, so it should wait briefly if it can choose.
    pub(super) is_crowded: bool,
    pub(super) frame_bytes: usize,
    pub(super) session: &'a Session<'a>,
}

/// A write that has its place in the order, and the reply that will follow its sync.
pub(crate) struct Queued<'a> {
    pub(crate) reply: Work<'a, Reply<'a>>,
    pub(crate) weight_bytes: usize,
}

/// A request that has been read but not decoded.
pub(crate) struct Request<'a> {
    session: &'a Session<'a>,
    frame: Frame<'a>,
}

struct Opened<'a, Body> {
    context: Context<'a>,
    body: Body,
    weight_bytes: usize,
    charge: Charge<'a>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(session: &'a Session<'a>, frame: Frame<'a>) -> Self {
        Self { session, frame }
    }

    pub(super) fn api(&self) -> &'static Api {
        self.frame.api
    }

    pub(super) fn envelope(&self) -> Envelope {
        let Frame { api, version, correlation_id, .. } = self.frame;
        Envelope { api: api.key, version, correlation_id }
    }

    /// Runs a handler that gives its response.
    pub(super) fn answer<Body, Answering>(
        self,
        handler: impl FnOnce(Context<'a>, Body) -> Answering + Send + 'a,
    ) -> Work<'a, Reply<'a>>
    where
        Body: Message + Decodable + HeaderVersion + Send,
        Answering: Future<Output: IntoReply<'a>> + Send,
    {
        Box::pin(async move {
            let (api, envelope) = (self.api(), self.envelope());
            let Opened { mut context, body, mut charge, .. } = self.open()?;
            if matches!(api.handler, Handler::Waiting(_)) && charge.bytes() > 0 {
                let bytes = charge.bytes();
                charge = context.session.node.waits.charge();
                context.is_crowded = !charge.try_grow_to(bytes);
            }
            handler(context, body).await.into_reply(envelope)
        })
    }

    /// Runs a handler in two steps: an `async fn` that queues the write and returns a future of the
    /// response. Only the first step holds up the connection, and is covered by the request's charge.
    pub(super) fn queue<Body, Queueing, Answering>(
        self,
        handler: impl FnOnce(Context<'a>, Body) -> Queueing + Send + 'a,
    ) -> Work<'a, Queued<'a>>
    where
        Body: Message + Decodable + HeaderVersion + Send,
        Queueing: Future<Output = Answering> + Send,
        Answering: Future<Output: IntoReply<'a>> + Send + 'a,
    {
        Box::pin(async move {
            let envelope = self.envelope();
            let Opened { context, body, weight_bytes, charge: _charge } = self.open()?;
            let answering = handler(context, body).await;
            Ok(Queued {
                reply: Box::pin(answering.map(move |response| response.into_reply(envelope))),
                weight_bytes,
            })
        })
    }

    fn open<Body: Message + Decodable + HeaderVersion>(self) -> Result<Opened<'a, Body>, Fault> {
        let Self { session, frame: Frame { api, version, bytes, mut charge, .. } } = self;
        if version < Body::VERSIONS.min {
            return Err(Fault::UnsupportedVersion { api: api.key, version });
        }
        let frame_bytes = bytes.len();
        let decoded =
            decode(bytes, version).map_err(|cause| Fault::Malformed { api: api.key, version, cause })?;
        let weight_bytes = frame_bytes + decoded.overhead_bytes;
        if decoded.overhead_bytes > UNCHARGED_MAX_BYTES {
            charge.set(weight_bytes);
        }
        let context = Context {
            broker: &session.node.broker,
            version,
            client_id: decoded.client_id,
            peer: session.peer,
            is_crowded: false,
            frame_bytes,
            session,
        };
        Ok(Opened { context, body: decoded.body, weight_bytes, charge })
    }
}
