//! The client's calls for held messages.

use reqwest::Method;

use crate::api::schedule::{
    HeldChange, HeldChanges, HeldId, HeldMessage, HeldMove, HeldPage, HeldQuery, Schedule, ScheduleQuery,
};
use crate::{Client, Error};

/// When a held message is to fall due instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// This many milliseconds from now, by the server's clock.
    AfterMs(u64),
    /// At this time, in Unix milliseconds.
    At(i64),
}

impl Client {
    /// A topic's counts of held messages, and its peak load.
    pub async fn schedule(&self, topic: &str, query: &ScheduleQuery) -> Result<Schedule, Error> {
        self.request(Method::GET, &["topics", topic, "schedule"]).query(query).fetch().await
    }

    /// A page of a topic's held messages, in due order.
    pub async fn list_held(&self, topic: &str, query: &HeldQuery) -> Result<HeldPage, Error> {
        self.request(Method::GET, &["topics", topic, "schedule", "messages"]).query(query).fetch().await
    }

    /// The held messages with this id: at most one in each partition. Like the next two, it fails with
    /// `unknown_message` if there is none.
    pub async fn find_held(&self, topic: &str, id: impl AsRef<[u8]>) -> Result<Vec<HeldMessage>, Error> {
        let request = self.request(Method::GET, &["topics", topic, "schedule", "message"]);
        Ok(request.query(&HeldId::new(id.as_ref())).fetch::<HeldPage>().await?.messages)
    }

    /// Cancels the held messages with this id.
    pub async fn cancel_held(&self, topic: &str, id: impl AsRef<[u8]>) -> Result<Vec<HeldChange>, Error> {
        let request = self.request(Method::POST, &["topics", topic, "schedule", "cancel"]);
        Ok(request.json(&HeldId::new(id.as_ref())).fetch::<HeldChanges>().await?.messages)
    }

    /// Gives the held messages with this id another due time.
    pub async fn move_held(
        &self,
        topic: &str,
        id: impl AsRef<[u8]>,
        due: Due,
    ) -> Result<Vec<HeldChange>, Error> {
        let HeldId { id, id_base64 } = HeldId::new(id.as_ref());
        let (delay_ms, deliver_at) = match due {
            Due::AfterMs(delay_ms) => (Some(delay_ms), None),
            Due::At(time) => (None, Some(time)),
        };
        let request = self.request(Method::POST, &["topics", topic, "schedule", "move"]);
        Ok(request
            .json(&HeldMove { id, id_base64, delay_ms, deliver_at })
            .fetch::<HeldChanges>()
            .await?
            .messages)
    }
}
