//! The client's calls for publishing and reading.

use std::time::Duration;

use reqwest::Method;
use serde::Serialize;

use crate::api::messages::{Message, NewMessage, Published, PublishedBatch};
use crate::api::reading::{Edge, Page, ReadQuery, TailQuery};
use crate::limits::TAIL_WAIT_MS;
use crate::{Client, Error};

impl Client {
    /// Publishes one message, and returns once it is durable.
    pub async fn publish(&self, topic: &str, message: &NewMessage) -> Result<Published, Error> {
        Ok(self.publish_batch(topic, std::slice::from_ref(message)).await?[0])
    }

    /// Publishes up to 100,000 messages or 32 MiB of JSON, and returns where each went once all are durable.
    /// Those for one partition are appended in this order.
    pub async fn publish_batch(&self, topic: &str, messages: &[NewMessage]) -> Result<Vec<Published>, Error> {
        #[derive(Serialize)]
        struct BorrowedBatch<'a> {
            messages: &'a [NewMessage],
        }

        let request = self.request(Method::POST, &["topics", topic, "batches"]);
        Ok(request.json(&BorrowedBatch { messages }).fetch::<PublishedBatch>().await?.messages)
    }

    /// Reads one page of messages. With `wait_ms`, it waits that long for the first.
    pub async fn read(&self, topic: &str, query: &ReadQuery) -> Result<Page, Error> {
        let wait = Duration::from_millis(query.wait_ms.unwrap_or(0).into());
        self.request(Method::GET, &["topics", topic, "messages"]).query(query).waiting(wait).fetch().await
    }

    /// Reads page after page, from where `query` says.
    pub fn reader(&self, topic: &str, query: ReadQuery) -> Reader {
        Reader { client: self.clone(), topic: topic.to_owned(), query, unread: Vec::new().into_iter() }
    }

    /// Follows a topic, from its end unless `query` says otherwise. The place is fixed when this returns:
    /// no later message is missed or given twice, whichever nodes fail.
    pub async fn tail(&self, topic: &str, mut query: TailQuery) -> Result<Reader, Error> {
        if query.offset.is_none() && query.time.is_none() && query.cursor.is_none() {
            query.from.get_or_insert(Edge::Latest);
        }
        let mut reader = self.reader(topic, query.into());
        reader.unread = reader.page(0).await?.messages.into_iter();
        Ok(reader)
    }
}

/// A place in a topic, which moves on as it is read. Its calls are cancel-safe, and may be made again after
/// an error.
///
/// It uses long polls with a cursor, which any node can continue.
#[derive(Debug)]
pub struct Reader {
    client: Client,
    topic: String,
    query: ReadQuery,
    /// What [`Reader::message`] has yet to give of the last page.
    unread: std::vec::IntoIter<Message>,
}

impl Reader {
    /// The next page, after waiting up to `wait_ms` for a message. It may be empty.
    pub async fn page(&mut self, wait_ms: u32) -> Result<Page, Error> {
        // A wait that is repeated at another node would look for the end anew, and miss what came between.
        let is_place_fixed = self.query.from != Some(Edge::Latest) && self.unread.len() == 0;
        self.query.wait_ms = Some(wait_ms).filter(|_| is_place_fixed);
        let mut page = self.client.read(&self.topic, &self.query).await?;
        self.query =
            ReadQuery { cursor: Some(page.cursor.clone()), limit: self.query.limit, ..ReadQuery::default() };
        page.messages.splice(..0, &mut self.unread);
        Ok(page)
    }

    /// The next message, however long it takes to come.
    pub async fn message(&mut self) -> Result<Message, Error> {
        loop {
            if let Some(message) = self.unread.next() {
                return Ok(message);
            }
            self.unread = self.page(TAIL_WAIT_MS).await?.messages.into_iter();
        }
    }
}
