use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use pheme_client::api::{Code, IDEMPOTENCY_KEY, Problem};
use reqwest::RequestBuilder;
use reqwest::header::{HeaderMap, HeaderValue};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{in_time, until};

/// A request, which is sent when it is awaited.
pub(crate) struct Call(pub(crate) RequestBuilder);

impl Call {
    pub(crate) fn json(self, body: Value) -> Self {
        self.body(body.to_string())
    }

    pub(crate) fn body(self, body: impl Into<Bytes>) -> Self {
        Self(self.0.body(body.into()))
    }

    pub(crate) fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        Self(self.0.header(name, HeaderValue::from_bytes(value.as_ref()).unwrap()))
    }

    pub(crate) fn once(self, key: &str) -> Self {
        self.header(IDEMPOTENCY_KEY, key)
    }

    /// Sends it again for as long as the answer is `unavailable`, as a client does during a failover.
    pub(crate) async fn patiently(self) -> Answer {
        until(async || Some(Self(self.0.try_clone().unwrap()).await).filter(|answer| answer.status != 503))
            .await
    }
}

impl IntoFuture for Call {
    type Output = Answer;
    type IntoFuture = BoxFuture<'static, Answer>;

    fn into_future(self) -> Self::IntoFuture {
        let exchange = async {
            let response = self.0.send().await.unwrap();
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Answer { status, headers, body: response.bytes().await.unwrap() }
        };
        in_time(exchange).boxed()
    }
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Answer {
    /// The body of a success, which is null if there is none.
    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        self.parse()
    }

    /// The same, as one of the API's types.
    #[track_caller]
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> T {
        assert!((200..300).contains(&self.status), "{self:?}");
        let body = if self.body.is_empty() { b"null" } else { &self.body[..] };
        serde_json::from_slice(body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The detail of a problem with this code.
    #[track_caller]
    pub(crate) fn problem(&self, code: Code) -> String {
        assert_eq!(self.status, code.status(), "{self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem: Problem = serde_json::from_slice(&self.body).unwrap();
        assert_eq!((problem.code, problem.status), (code, self.status), "{self:?}");
        problem.detail
    }
}
