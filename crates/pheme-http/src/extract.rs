//! The parts of a request, as handlers take them. Each refusal is a [`Problem`].

use std::marker::PhantomData;

use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::header::CONTENT_ENCODING;
use axum::http::request::Parts;
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use pheme_broker::Once;
use pheme_broker::access::{Action, Resource};
use pheme_client::api::IDEMPOTENCY_KEY;
use serde::Deserialize;
use serde::de::{DeserializeOwned, DeserializeSeed};

use crate::Status;
use crate::body::{self, Share};
use crate::limits::{IDEMPOTENCY_KEY_MAX_BYTES, JSON_BODY_MAX_BYTES, SMALL_BYTES};
use crate::login::Caller;
use crate::problem::{Code, Problem};

/// What the request headers that become part of a message start with.
pub(crate) const OWN_HEADER_PREFIX: &str = "pheme-";

/// The parameters in the path.
pub(crate) struct Path<T>(pub(crate) T);

impl<T: DeserializeOwned + Send> FromRequestParts<Status> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, status: &Status) -> Result<Self, Problem> {
        let path = extract::Path::from_request_parts(request, status).await;
        path.map(|path| Self(path.0)).map_err(|refusal| Problem::invalid(refusal.body_text()))
    }
}

/// The query. `T` should deny unknown fields.
pub(crate) struct Query<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequestParts<Status> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &Status) -> Result<Self, Problem> {
        // The parser would replace such bytes without a word.
        if percent_decode_str(request.uri.query().unwrap_or_default()).decode_utf8().is_err() {
            return Err(Problem::invalid("the query must be UTF-8"));
        }
        let query = extract::Query::try_from_uri(&request.uri);
        query.map(|query| Self(query.0)).map_err(|refusal| Problem::invalid(refusal.body_text()))
    }
}

/// A request that writes, with its JSON body. An empty body stands for `{}`.
///
/// Take it as the last argument, `Change { caller, body, once, .. }`, in place of a [`Caller`].
pub(crate) struct Change<T = NoBody, const MAX_BYTES: usize = JSON_BODY_MAX_BYTES> {
    pub(crate) caller: Caller,
    pub(crate) body: T,
    /// From its `Idempotency-Key`.
    pub(crate) once: Option<Once>,
    /// Its room among all bodies. Drop it, and what is large in `body`, before a long wait.
    pub(crate) share: Share<'static>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoBody {}

/// A body that is left as it came, and the head before it.
pub(crate) struct Raw {
    pub(crate) head: Parts,
    pub(crate) bytes: Bytes,
}

impl<const MAX_BYTES: usize> FromRequest<Status> for Change<Raw, MAX_BYTES> {
    type Rejection = Problem;

    async fn from_request(request: Request, status: &Status) -> Result<Self, Problem> {
        let (mut head, body) = request.into_parts();
        // No body is read before the login.
        let caller = Caller::from_request_parts(&mut head, status).await?;
        if head.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(Problem::invalid("a body is taken as it is; send it without a Content-Encoding"));
        }
        let (bytes, share) = body::read(body, MAX_BYTES, || admit_large(&caller, head.uri.path())).await?;
        let once = once(&caller, &head, &bytes)?;
        Ok(Self { caller, body: Raw { head, bytes }, once, share })
    }
}

impl<T: DeserializeOwned, const MAX_BYTES: usize> FromRequest<Status> for Change<T, MAX_BYTES> {
    type Rejection = Problem;

    async fn from_request(request: Request, status: &Status) -> Result<Self, Problem> {
        let Change { caller, body, once, share } =
            Change::<Raw, MAX_BYTES>::from_request(request, status).await?;
        Ok(Self { caller, body: parse_json(&body.bytes, PhantomData)?, once, share })
    }
}

/// Keeps those whom the handler is sure to refuse from taking room for a large body. Gives the account's name.
fn admit_large<'a>(caller: &'a Caller, path: &str) -> Result<&'a str, Problem> {
    let segments: Vec<_> = path.split('/').skip(2).take(3).collect();
    let name = percent_decode_str(segments.get(1).unwrap_or(&"")).decode_utf8_lossy();
    match segments[..] {
        ["topics", _, "messages" | "batches"] => caller.check(Action::Write, Resource::Topic(&name))?,
        ["topics", _, ..] => caller.check(Action::Describe, Resource::Topic(&name))?,
        ["groups", _, ..] => caller.check(Action::Describe, Resource::Group(&name))?,
        // Of the rest, only lists of permissions are large.
        _ if caller.principal.account().is_some_and(|account| !account.is_admin) => {
            return Err(Problem::new(
                Code::TooLarge,
                format!("this body may have at most {SMALL_BYTES} bytes"),
            ));
        }
        _ => {}
    }
    Ok(caller.principal.name())
}

pub(crate) fn parse_json<'a, S: DeserializeSeed<'a>>(body: &'a [u8], seed: S) -> Result<S::Value, Problem> {
    // Checking all the text at once is quicker than string by string.
    let text = str::from_utf8(body).map_err(|_| Problem::invalid("the body must be UTF-8"))?;
    let text = if text.is_empty() { "{}" } else { text };
    // Serde would also take an array for a struct.
    if !text.trim_ascii_start().starts_with('{') {
        return Err(Problem::invalid("the body must be a JSON object"));
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    let value = seed.deserialize(&mut parser).and_then(|value| parser.end().map(|()| value));
    value.map_err(|error| Problem::invalid(format!("in the body: {error}")))
}

fn once(caller: &Caller, head: &Parts, body: &[u8]) -> Result<Option<Once>, Problem> {
    let Some(key) = head.headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    if !(1..=IDEMPOTENCY_KEY_MAX_BYTES).contains(&key.len()) {
        return Err(Problem::invalid(format!(
            "an Idempotency-Key has 1 to {IDEMPOTENCY_KEY_MAX_BYTES} bytes"
        )));
    }
    let checksum = |bytes: &[u8]| u64::from(crc_fast::crc32_iscsi(bytes));
    // A sum, since a proxy may reorder headers.
    let headers = head.headers.iter().filter(|(name, _)| name.as_str().starts_with(OWN_HEADER_PREFIX));
    let headers = headers.map(|(name, value)| checksum(&[name.as_ref(), &b":"[..], value.as_ref()].concat()));
    let query = head.uri.query().unwrap_or_default().as_bytes();
    let request = [checksum(query), headers.sum(), checksum(body), body.len() as u64].map(u64::to_le_bytes);
    let scope = [head.method.as_str(), head.uri.path()].concat();
    Ok(Some(Once::new(caller.principal.name(), key.as_bytes(), scope.as_bytes(), request.as_flattened())))
}
