//! Pheme's HTTP API, over the bare client in [`socket`](crate::socket).

mod publish;

use std::sync::LazyLock;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use memchr::memchr;
use memchr::memmem::Finder;
use serde_json::{Value, json};

pub(crate) use self::publish::{ROWS, Workload};
use crate::measure::Processes;
use crate::note::write_digits;
use crate::server::Server;
use crate::socket::{Connection, framing};

const LENGTH_DIGITS: usize = 10;

#[derive(Args, Clone)]
pub(crate) struct Target {
    /// The server's HTTP listener, which must need neither TLS nor a login.
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) address: String,
    /// The server's process, or each node's, to report CPU time and memory.
    #[arg(long, global = true, value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    pid: Vec<u32>,
    /// How many partitions the topic has [default: the server's].
    #[arg(long, global = true, value_parser = value_parser!(u32).range(1..=100_000))]
    partitions: Option<u32>,
}

impl Target {
    pub(crate) fn of(server: &Server, address: &str) -> Self {
        Self { address: address.to_owned(), pid: vec![server.id()], partitions: None }
    }

    pub(crate) fn process(&self) -> Option<Processes> {
        (!self.pid.is_empty()).then(|| Processes::new(&self.pid))
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        Connection::open(&self.address, framing::http)
    }

    pub(crate) fn route(&self, method: &str, path: &str) -> Route {
        Route(format!("{method} {path} HTTP/1.1\r\nhost: {}\r\n", self.address))
    }

    /// One request on a connection of its own, outside any measurement.
    pub(crate) fn call(&self, method: &str, path: &str, body: Option<Value>) -> Result<Value> {
        let (route, mut request) = (self.route(method, path), Vec::new());
        match body {
            Some(body) => route.write_json(&mut request, |out| out.extend(body.to_string().bytes())),
            None => route.write_bare(&mut request),
        }
        match self.connect()?.call(&request).with_context(|| format!("{method} {path}"))? {
            [] => Ok(Value::Null),
            reply => Ok(serde_json::from_slice(reply)?),
        }
    }

    pub(crate) fn check_ready(&self) -> Result<()> {
        let mut request = Vec::new();
        self.route("GET", "/readyz").write_bare(&mut request);
        self.connect()?.call(&request).map(drop)
    }

    pub(crate) fn create_topic(&self) -> Result<Topic> {
        let name = format!("bench-{:016x}", fastrand::u64(..));
        let created =
            self.call("POST", "/v1/topics", Some(json!({ "name": name, "partitions": self.partitions })))?;
        let partitions = created["partition_count"].as_u64().context("the new topic has no partitions")?;
        Ok(Topic { path: format!("/v1/topics/{name}"), name, partitions })
    }

    /// Lends `work` a new topic, and deletes it afterwards. Failing at that spoils no figure, so it only warns.
    pub(crate) fn with_topic<T>(&self, work: impl FnOnce(&Topic) -> Result<T>) -> Result<T> {
        let topic = self.create_topic()?;
        let outcome = work(&topic);
        if self.call("DELETE", &topic.path, None).is_err() {
            eprintln!("warning: topic {:?} could not be deleted", topic.name);
        }
        outcome
    }
}

#[derive(Clone)]
pub(crate) struct Topic {
    pub(crate) name: String,
    pub(crate) path: String,
    pub(crate) partitions: u64,
}

/// The start of a request, up to the headers that differ from one to the next.
pub(crate) struct Route(String);

impl Route {
    pub(crate) fn write_bare(&self, out: &mut Vec<u8>) {
        self.write_start(out);
        out.extend_from_slice(b"\r\n");
    }

    pub(crate) fn write_json(&self, out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
        self.write_start(out);
        out.extend_from_slice(b"content-type: application/json\r\n");
        write_body(out, body);
    }

    /// More headers may follow, and then [`write_body`].
    pub(crate) fn write_start(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0.as_bytes());
    }
}

/// Ends a request's headers, and lets `body` write in place.
pub(crate) fn write_body(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(b"content-length: ");
    let digits = out.len();
    write_digits::<LENGTH_DIGITS>(0, out);
    out.extend_from_slice(b"\r\n\r\n");
    let start = out.len();
    body(out);
    let end = out.len();
    write_digits::<LENGTH_DIGITS>((end - start) as u64, out);
    out.copy_within(end.., digits);
    out.truncate(end);
}

/// Finds a string field in compact JSON without parsing the rest. Its values must have no escapes.
pub(crate) struct Field(Finder<'static>);

impl Field {
    pub(crate) fn new(name: &str) -> Self {
        Self(Finder::new(&format!("\"{name}\":\"")).into_owned())
    }

    pub(crate) fn each<'a>(&'a self, json: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.0.find_iter(json).map(|start| {
            let rest = &json[start + self.0.needle().len()..];
            &rest[..memchr(b'"', rest).unwrap_or(rest.len())]
        })
    }
}

pub(crate) static VALUE: LazyLock<Field> = LazyLock::new(|| Field::new("value"));
