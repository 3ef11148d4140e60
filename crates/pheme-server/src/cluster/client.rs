//! Calls to one node's admin API, each on a connection of its own.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pheme_broker::cluster::Status;
use pheme_http::{ChangedNode, NewNode, Problem};
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::CommandError;
use crate::settings::Advertised;

/// A node answers a question from memory.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(5);
/// A change waits for other nodes, under shorter time-outs of its own.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(60);
/// Several times the status of the largest cluster.
const ANSWER_MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Client {
    /// `HOST:PORT`.
    pub(super) address: String,
}

impl Client {
    /// Takes `http://HOST:PORT` or `HOST:PORT`.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let address = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
        let address = address
            .parse::<Advertised>()
            .map_err(|_| "write http://HOST:PORT or HOST:PORT, such as 127.0.0.1:8080")?;
        Ok(Self { address: address.to_string() })
    }

    pub(super) async fn status(&self) -> Result<Status, CommandError> {
        self.call(Method::GET, "/v1/cluster", Vec::new()).await
    }

    pub(super) async fn is_ready(&self) -> bool {
        matches!(self.exchange(Method::GET, "/readyz", Vec::new()).await, Ok((StatusCode::OK, _)))
    }

    pub(super) async fn add(&self, peer: String) -> Result<ChangedNode, CommandError> {
        let body = serde_json::to_vec(&NewNode { peer }).expect("a string is JSON");
        self.call(Method::POST, "/v1/cluster/nodes", body).await
    }

    pub(super) async fn remove(&self, which: &str) -> Result<ChangedNode, CommandError> {
        let path = format!("/v1/cluster/nodes/{}", utf8_percent_encode(which, NON_ALPHANUMERIC));
        self.call(Method::DELETE, &path, Vec::new()).await
    }

    pub(super) async fn take_over(&self) -> Result<ChangedNode, CommandError> {
        self.call(Method::POST, "/v1/cluster/takeover", Vec::new()).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<T, CommandError> {
        let no_answer = |reason| CommandError::NoAnswer { address: self.address.clone(), reason };
        let (status, body) =
            self.exchange(method, path, body).await.map_err(|error| no_answer(error.to_string()))?;
        let foreign = |_| no_answer(format!("something else answered, with {status}"));
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(foreign);
        }
        let Problem { detail, .. } = serde_json::from_slice(&body).map_err(foreign)?;
        Err(match status {
            StatusCode::SERVICE_UNAVAILABLE => CommandError::Unavailable(detail),
            _ => CommandError::Refused(detail),
        })
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<(StatusCode, Bytes), Box<dyn Error + Send + Sync>> {
        let patience = if method.is_safe() { QUESTION_TIMEOUT } else { CHANGE_TIMEOUT };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, &self.address)
            .header(CONNECTION, "close")
            .header(CONTENT_TYPE, "application/json")
            .body(Full::<Bytes>::from(body))?;
        let exchange = async {
            let socket = TokioIo::new(TcpStream::connect(&self.address).await?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request).await?.into_parts();
            Ok((head.status, Limited::new(body, ANSWER_MAX_BYTES).collect().await?.to_bytes()))
        };
        timeout(patience, exchange).await.map_err(|_| format!("silent for {} s", patience.as_secs()))?
    }
}
