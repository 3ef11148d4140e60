//! A response in its wire form.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use crate::budget::Charge;
use crate::fault::Fault;

/// One frame, with its length. The default is no frame at all.
#[derive(Default)]
pub(crate) struct Reply<'a> {
    pub(crate) encoded: Bytes,
    /// Bytes too many to copy, each with its position in `encoded`, in order.
    pub(crate) insertions: Vec<(usize, Bytes)>,
    /// To be held until the reply is written.
    pub(crate) charge: Option<Charge<'a>>,
    /// Why the connection ends after this reply. Only a sequential handler may set it.
    pub(crate) closing: Option<Box<Fault>>,
}

/// What a reply takes from its request.
#[derive(Clone, Copy)]
pub(super) struct Envelope {
    pub(super) api: ApiKey,
    pub(super) version: i16,
    pub(super) correlation_id: i32,
}

/// What a handler may return.
pub(super) trait IntoReply<'a> {
    fn into_reply(self, envelope: Envelope) -> Result<Reply<'a>, Fault>;
}

impl<'a, Response: Encodable + HeaderVersion> IntoReply<'a> for Response {
    fn into_reply(self, envelope: Envelope) -> Result<Reply<'a>, Fault> {
        let Envelope { api, version, .. } = envelope;
        let encoded = self.compute_size(version).and_then(|body_bytes| {
            let mut frame = envelope.begin(Self::header_version(version) >= 1, body_bytes);
            self.encode(&mut frame, version).map(|()| frame)
        });
        let frame = encoded.map_err(|error| Fault::Unencodable { api, version, cause: error.to_string() })?;
        Ok(Reply::finish(frame, Vec::new()))
    }
}

/// The outcome of a call that may be a connection's last.
pub(super) enum Verdict<Response> {
    GoOn(Response),
    Close(Option<Response>, Fault),
}

impl<'a, Response: IntoReply<'a>> IntoReply<'a> for Verdict<Response> {
    fn into_reply(self, envelope: Envelope) -> Result<Reply<'a>, Fault> {
        match self {
            Self::GoOn(response) => response.into_reply(envelope),
            Self::Close(None, fault) => Err(fault),
            Self::Close(Some(response), fault) => {
                Ok(Reply { closing: Some(Box::new(fault)), ..response.into_reply(envelope)? })
            }
        }
    }
}

impl Envelope {
    /// A frame's header, with room for a body of `body_bytes`.
    pub(super) fn begin(self, has_tagged_fields: bool, body_bytes: usize) -> Vec<u8> {
        let mut frame = Vec::with_capacity(8 + usize::from(has_tagged_fields) + body_bytes);
        frame.put_i32(0);
        frame.put_i32(self.correlation_id);
        if has_tagged_fields {
            frame.put_u8(0);
        }
        frame
    }
}

impl Reply<'_> {
    /// Fills in the length of a frame from [`Envelope::begin`].
    pub(super) fn finish(mut frame: Vec<u8>, insertions: Vec<(usize, Bytes)>) -> Self {
        let length = frame.len() - 4 + insertions.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        frame[..4].copy_from_slice(&(length as u32).to_be_bytes());
        Self { encoded: frame.into(), insertions, charge: None, closing: None }
    }

    /// A SASL token that travels without a header.
    pub(crate) fn bare(token: &[u8]) -> Self {
        Self::finish([&[0; 4], token].concat(), Vec::new())
    }
}
