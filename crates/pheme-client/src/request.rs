//! One call: its parts, and its attempts at one node after another.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::api::{IDEMPOTENCY_KEY, Problem};
use crate::client::Route;
use crate::error::root_cause;
use crate::limits::{
    ANSWER_MAX_BYTES, ANSWER_TIMEOUT, FIRST_CONTACT_PATIENCE, PAUSE_MAX, PAUSE_MIN, WRITE_DEADLINE,
    WRITE_RETRY_WINDOW,
};
use crate::nodes::Node;
use crate::{Client, Error};

const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A call being put together: `client.request(Method::GET, &["topics", name]).query(&query).fetch().await`.
#[must_use]
pub(crate) struct Request<'a> {
    client: &'a Client,
    method: Method,
    path: String,
    query: Option<String>,
    headers: HeaderMap,
    body: Bytes,
    wait: Duration,
    /// Why it cannot be sent.
    flaw: Option<String>,
}

/// Why one attempt failed.
enum Miss {
    /// No node can have seen the request.
    Absent(String),
    /// The connection broke, or the node hangs.
    Lost(String),
    Problem(Problem),
}

impl From<reqwest::Error> for Miss {
    fn from(error: reqwest::Error) -> Self {
        let mut causes = std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
        // A check that found the node starting.
        if let Some(Error::Unavailable(problem)) = causes.find_map(|cause| cause.downcast_ref()) {
            return Self::Problem(Problem::clone(problem));
        }
        if error.is_connect() { Self::Absent(root_cause(&error)) } else { Self::Lost(root_cause(&error)) }
    }
}

impl Client {
    /// A request for the path of these segments under `/v1`. Any but a GET gets an idempotency key.
    pub(crate) fn request(&self, method: Method, segments: &[&str]) -> Request<'_> {
        let mut path = "/v1".to_owned();
        for segment in segments {
            path.push('/');
            path.extend(utf8_percent_encode(segment, ESCAPED_IN_SEGMENT));
        }
        // In a URL these would name another resource, however they are escaped.
        let flaw = segments.iter().find(|segment| matches!(**segment, "" | "." | ".."));
        let flaw = flaw.map(|segment| format!("{segment:?} cannot be used as a name"));
        let is_write = !method.is_safe();
        let (headers, body, wait) = Default::default();
        let request = Request { client: self, method, path, query: None, headers, body, wait, flaw };
        if is_write { request.header(IDEMPOTENCY_KEY, &Uuid::new_v4().simple().to_string()) } else { request }
    }
}

impl Request<'_> {
    /// Adds a struct's fields, or a list of pairs, to the query.
    pub(crate) fn query(mut self, query: &impl Serialize) -> Self {
        match serde_urlencoded::to_string(query) {
            Ok(pairs) if pairs.is_empty() => {}
            Ok(pairs) => {
                self.query = Some(self.query.map_or(pairs.clone(), |query| format!("{query}&{pairs}")))
            }
            Err(error) => self.flaw = Some(error.to_string()),
        }
        self
    }

    pub(crate) fn header(mut self, name: &'static str, value: &str) -> Self {
        match HeaderValue::from_str(value) {
            Ok(value) => drop(self.headers.insert(HeaderName::from_static(name), value)),
            Err(_) => self.flaw = Some(format!("{name} cannot hold control characters")),
        }
        self
    }

    pub(crate) fn body(mut self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self { body: body.into(), ..self }
    }

    pub(crate) fn json(self, body: &impl Serialize) -> Self {
        self.body(
            "application/json",
            serde_json::to_vec(body).expect("the API's types have only strings as keys"),
        )
    }

    /// Allows for a long poll: the server was asked to hold its answer back for up to `wait`.
    pub(crate) fn waiting(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Sends it and decodes the answer. An empty answer reads as `null`, so it fits `()` and `Option`.
    pub(crate) async fn fetch<T: DeserializeOwned>(mut self) -> Result<T, Error> {
        if let Some(flaw) = self.flaw.take() {
            return Err(Error::Invalid(flaw));
        }
        let sent = Instant::now();
        let is_too_late = || !self.method.is_safe() && sent.elapsed() > WRITE_RETRY_WINDOW;
        let (mut first_failure, mut pause) = (None, PAUSE_MIN);
        loop {
            let (mut problem, mut reason, mut are_all_absent) = (None, String::new(), true);
            let Route { nodes, authorization } = self.client.route();
            for node in nodes.round() {
                let outcome =
                    self.attempt(node, authorization.clone(), self.time_allowed(sent.elapsed())).await;
                if matches!(outcome, Ok(_) | Err(Miss::Problem(_))) {
                    nodes.has_answered.store(true, Relaxed);
                }
                match outcome {
                    Ok(answer) => return Ok(answer),
                    Err(Miss::Absent(cause)) => reason = cause,
                    Err(Miss::Lost(cause)) => (reason, are_all_absent) = (cause, false),
                    Err(Miss::Problem(refusal)) => match Error::from(refusal) {
                        error if error.is_transient() => problem = Some(error),
                        error => return Err(error),
                    },
                }
                nodes.pass_over(node);
                if is_too_late() {
                    break;
                }
            }
            let patience = match nodes.has_answered.load(Relaxed) {
                true => self.client.patience,
                false if are_all_absent => Duration::ZERO,
                false => self.client.patience.min(FIRST_CONTACT_PATIENCE),
            };
            let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
            if failing_for < patience {
                sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
                pause = (pause * 2).min(PAUSE_MAX);
                if !is_too_late() {
                    continue;
                }
            }
            let addresses: Vec<_> = nodes.iter().map(|node| node.address.to_string()).collect();
            return Err(problem.unwrap_or(Error::NoAnswer { addresses: addresses.join(", "), reason }));
        }
    }

    /// For an attempt that starts this long after the first. A long poll has arrived by the time that it waits.
    fn time_allowed(&self, elapsed: Duration) -> Duration {
        let left = if self.method.is_safe() { Duration::MAX } else { WRITE_DEADLINE.saturating_sub(elapsed) };
        self.wait.saturating_add(ANSWER_TIMEOUT.min(left))
    }

    async fn attempt<T: DeserializeOwned>(
        &self,
        node: &Node,
        authorization: Option<HeaderValue>,
        time_allowed: Duration,
    ) -> Result<T, Miss> {
        let mut url = node.address.url(&self.path);
        url.set_query(self.query.as_deref());
        let request = node.connections.request(self.method.clone(), url);
        let mut headers = self.headers.clone();
        headers.extend(authorization.map(|value| (AUTHORIZATION, value)));
        let exchange = async {
            let response = request.headers(headers).body(self.body.clone()).send().await?;
            if response.status().is_success() {
                decode(response).await
            } else {
                Err(Miss::Problem(decode(response).await?))
            }
        };
        let started = Instant::now();
        let outcome = tokio::select! {
            biased;
            outcome = timeout(time_allowed, exchange) => outcome.ok(),
            () = node.hang() => None,
        };
        outcome.unwrap_or_else(|| Err(Miss::Lost(format!("silent for {} s", started.elapsed().as_secs()))))
    }
}

async fn decode<T: DeserializeOwned>(mut response: Response) -> Result<T, Miss> {
    let status = response.status();
    let foreign = || Miss::Absent(format!("something else answered, with {status}"));
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > ANSWER_MAX_BYTES {
            return Err(foreign());
        }
        body.extend_from_slice(&chunk);
    }
    serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).map_err(|_| foreign())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_attempt_of_a_write_ends_well_before_its_key_is_forgotten() {
        let client = Client::new(["127.0.0.1:1"]).unwrap();
        let allowed = |method| client.request(method, &[]).time_allowed(WRITE_RETRY_WINDOW);
        assert!((5..=20).contains(&allowed(Method::POST).as_secs()));
        assert_eq!(allowed(Method::GET), ANSWER_TIMEOUT);
    }
}
