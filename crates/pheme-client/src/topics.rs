//! The client's calls for topics.

use reqwest::Method;

use crate::api::topics::{NewTopic, TopicDetail, TopicList, TopicSummary};
use crate::{Client, Error};

impl Client {
    /// The topics that this account has any permission on, in order of name.
    pub async fn topics(&self) -> Result<Vec<TopicSummary>, Error> {
        Ok(self.request(Method::GET, &["topics"]).fetch::<TopicList>().await?.topics)
    }

    /// A topic's partitions and settings.
    pub async fn topic(&self, name: &str) -> Result<TopicDetail, Error> {
        self.request(Method::GET, &["topics", name]).fetch().await
    }

    /// Creates a topic.
    pub async fn create_topic(&self, topic: &NewTopic) -> Result<TopicSummary, Error> {
        self.request(Method::POST, &["topics"]).json(topic).fetch().await
    }

    /// Deletes a topic with its messages.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        self.request(Method::DELETE, &["topics", name]).fetch().await
    }
}
