//! Calls that the tests of delays and lifetimes share.

use bytes::Bytes;
use pheme_broker::batch::{Builder, Compression, Producer, RecordHeader};
use pheme_broker::{Draft, Message, Offset, Place, SendError, Take, Timestamp};

use crate::support::Stream;

pub(crate) type Headers<'a> = &'a [(&'a str, &'a str)];

pub(crate) fn draft(value: &str, headers: Headers<'_>) -> Draft {
    let bytes = |text: &str| Bytes::copy_from_slice(text.as_bytes());
    let headers = headers.iter().map(|(name, value)| (bytes(name), Some(bytes(value)))).collect();
    Draft { value: Some(bytes(value)), headers, ..Draft::default() }
}

pub(crate) fn value_of(message: &Message) -> String {
    String::from_utf8(message.value.as_deref().unwrap().to_vec()).unwrap()
}

impl Stream {
    pub(crate) fn now(&self) -> i64 {
        self.broker.options().clock.now().0
    }

    pub(crate) async fn post(&self, value: &str, headers: Headers<'_>) -> Result<Place, SendError> {
        let draft = Draft { partition: Some(self.partition.index()), ..draft(value, headers) };
        Ok(self.broker.send(&self.topic, vec![draft], None).await?[0].place)
    }

    /// A batch as a Kafka producer would make it now.
    pub(crate) fn batch(
        &self,
        codec: Compression,
        producer: Option<Producer>,
        records: &[(&str, Headers<'_>)],
    ) -> Bytes {
        let mut builder = producer.into_iter().fold(Builder::new(codec), Builder::producer);
        for (value, headers) in records {
            let header = |(name, value): &(&'_ str, &'_ str)| (name.to_string(), value.to_string());
            let owned: Vec<_> = headers.iter().map(header).collect();
            let headers: Vec<_> = owned
                .iter()
                .map(|(name, value)| RecordHeader { name: name.as_bytes(), value: Some(value.as_bytes()) })
                .collect();
            builder.push(Timestamp(self.now()), None, Some(value.as_bytes()), &headers);
        }
        builder.finish()
    }

    /// Reads from an offset to the end, through any node.
    pub(crate) async fn messages_from(&self, mut from: Offset) -> Vec<Message> {
        let mut messages = Vec::new();
        loop {
            let take = Take { max_messages: 700, max_bytes: 20_000 };
            let page = self.broker.read(self.partition, from, take).await.unwrap();
            messages.extend(page.messages);
            if page.next == page.bounds.end {
                return messages;
            }
            assert!(page.next > from, "a read at {from}, before the end, did not move on");
            from = page.next;
        }
    }

    pub(crate) async fn values(&self) -> Vec<String> {
        self.messages_from(Offset(0)).await.iter().map(value_of).collect()
    }

    pub(crate) async fn held_count(&self) -> u64 {
        self.broker.held_stats(&self.topic, std::time::Duration::ZERO).await.unwrap().held
    }
}
