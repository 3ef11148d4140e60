//! The client's calls for work queues.

use std::time::Duration;

use reqwest::Method;

use crate::api::queues::{
    Acknowledgement, DeadChoice, DeadCount, DeadPage, DeadQuery, Extension, LeaseRequest, Leases, Queue,
    QueueChange, QueueList, QueueSettings, Return, Settled,
};
use crate::request::Request;
use crate::{Client, Error};

/// A work queue, which need not exist yet.
#[derive(Clone)]
pub struct WorkQueue {
    client: Client,
    topic: String,
    name: String,
}

impl Client {
    /// A topic's work queues that this account has any permission on, in order of name.
    pub async fn queues(&self, topic: &str) -> Result<Vec<Queue>, Error> {
        Ok(self.request(Method::GET, &["topics", topic, "queues"]).fetch::<QueueList>().await?.queues)
    }

    /// The handle on a topic's work queue of this name.
    pub fn queue(&self, topic: &str, name: &str) -> WorkQueue {
        WorkQueue { client: self.clone(), topic: topic.to_owned(), name: name.to_owned() }
    }
}

impl WorkQueue {
    fn request(&self, method: Method, rest: &[&str]) -> Request<'_> {
        self.client.request(method, &[&["topics", &self.topic, "queues", &self.name], rest].concat())
    }

    /// Its counts and settings.
    pub async fn status(&self) -> Result<Queue, Error> {
        self.request(Method::GET, &[]).fetch().await
    }

    /// Changes its settings, making it if need be, and returns them all.
    pub async fn set(&self, change: &QueueChange) -> Result<QueueSettings, Error> {
        self.request(Method::PUT, &[]).json(change).fetch().await
    }

    /// Deletes it with its progress.
    pub async fn delete(&self) -> Result<(), Error> {
        self.request(Method::DELETE, &[]).fetch().await
    }

    /// Leases messages, making the queue if need be.
    pub async fn lease(&self, request: &LeaseRequest) -> Result<Leases, Error> {
        let wait = Duration::from_millis(request.wait_ms.unwrap_or(0).into());
        self.request(Method::POST, &["lease"]).json(request).waiting(wait).fetch().await
    }

    /// Finishes leased messages. Like the next two, it fails with `lease_lost` if no receipt holds.
    pub async fn acknowledge(&self, receipts: Vec<String>) -> Result<Settled, Error> {
        self.request(Method::POST, &["acknowledge"]).json(&Acknowledgement { receipts }).fetch().await
    }

    /// Keeps leased messages for longer.
    pub async fn extend(&self, extension: &Extension) -> Result<Settled, Error> {
        self.request(Method::POST, &["extend"]).json(extension).fetch().await
    }

    /// Returns leased messages for another attempt.
    pub async fn give_back(&self, request: &Return) -> Result<Settled, Error> {
        self.request(Method::POST, &["return"]).json(request).fetch().await
    }

    /// A page of its dead messages.
    pub async fn dead(&self, query: &DeadQuery) -> Result<DeadPage, Error> {
        self.request(Method::GET, &["dead"]).query(query).fetch().await
    }

    /// Sends dead messages back to it.
    pub async fn retry_dead(&self, choice: &DeadChoice) -> Result<DeadCount, Error> {
        self.request(Method::POST, &["dead", "retry"]).json(choice).fetch().await
    }

    /// Has it forget dead messages.
    pub async fn discard_dead(&self, choice: &DeadChoice) -> Result<DeadCount, Error> {
        self.request(Method::POST, &["dead", "discard"]).json(choice).fetch().await
    }
}
