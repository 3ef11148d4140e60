//! What the shell's commands do, and what they say.

use std::collections::BTreeMap;

use bytes::Bytes;
use pheme_client::api::Code;
use pheme_client::api::groups::{Assignment, Share};
use pheme_client::api::messages::NewMessage;
use pheme_client::api::topics::{NewTopic, TopicDetail};
use pheme_client::{Client, Member};

use super::link::Link;
use super::mqtt::{self, Filters};
use super::syntax::{Item, Statement};
use super::verbs::{self, Action};
use super::wording::{listed, pair};
use super::{hosts, say};
use crate::commands::output::harmless;
use crate::commands::{CommandError, topics};

pub(super) struct Session {
    pub(super) link: Link,
    pub(super) filters: Filters,
    /// The partitions that the user was last told of, by topic.
    told: BTreeMap<String, Vec<i32>>,
}

impl Session {
    pub(super) fn new(link: Link) -> Self {
        Self { link, filters: Filters::new(), told: BTreeMap::new() }
    }

    /// Stops at the first item that fails.
    pub(super) async fn execute(&mut self, Statement { verb, items }: Statement) -> Result<(), CommandError> {
        match verb.action {
            Action::Help => say(&verbs::help()),
            Action::Exit => {}
            Action::Add => self.link.add(&items).await?,
            Action::Subscribe => self.subscribe(&items).await?,
            Action::Unsubscribe => self.unsubscribe(&items).await?,
            Action::Pub => mqtt::publish(&self.link.connect().await?.0, &items[0]).await?,
            Action::Sub => {
                let filter = items[0].text("filter");
                self.filters.add(&self.link.connect().await?.0, filter).await?;
                say(&harmless(&format!("{} subscribed {filter}", self.link.name)));
            }
            Action::Unsub => {
                let filter = items[0].text("filter");
                self.filters.remove(filter).await?;
                say(&harmless(&format!("{} unsubscribed {filter}", self.link.name)));
            }
            Action::Delete => {
                let (client, _) = self.link.connect().await?;
                for item in &items {
                    hosts::delete(&self.link.target, &client, item.text("name")).await?;
                }
            }
            Action::Create | Action::Publish | Action::Get => {
                let (client, member) = self.link.connect().await?;
                for item in &items {
                    match verb.action {
                        Action::Create => create(&client, item).await?,
                        Action::Publish => publish(&client, item).await?,
                        _ => get(&client, member, item).await?,
                    }
                }
            }
        }
        Ok(())
    }

    async fn subscribe(&mut self, items: &[Item]) -> Result<(), CommandError> {
        let topics: Vec<_> = items.iter().map(|item| item.text("topic")).collect();
        let assignment = self.link.connect().await?.1.subscribe(&topics).await?;
        for share in topics.iter().filter_map(|topic| share_of(&assignment, topic)) {
            say(&self.tell(share));
        }
        Ok(())
    }

    async fn unsubscribe(&mut self, items: &[Item]) -> Result<(), CommandError> {
        let topics: Vec<_> = items.iter().map(|item| item.text("topic")).collect();
        let (_, member) = self.link.connect().await?;
        let assignment = member.assignment();
        topics.iter().try_for_each(|topic| subscription(&assignment, topic).map(drop))?;
        member.unsubscribe(&topics).await?;
        for topic in topics {
            self.told.remove(topic);
            say(&harmless(&format!("{} unsubscribed {topic}", self.link.name)));
        }
        Ok(())
    }

    /// A line for each topic whose partitions have changed since the user was last told.
    pub(super) fn news(&mut self) -> Vec<String> {
        let Some(assignment) = self.link.member.as_ref().map(Member::assignment) else { return Vec::new() };
        let gone = self.told.extract_if(.., |topic, _| share_of(&assignment, topic).is_none());
        let mut news: Vec<_> = gone
            .map(|(topic, _)| harmless(&format!("{} no longer subscribes {topic}", self.link.name)))
            .collect();
        for share in &assignment.topics {
            if self.told.get(&share.topic) != Some(&share.partitions) {
                news.push(self.tell(share));
            }
        }
        news
    }

    fn tell(&mut self, share: &Share) -> String {
        self.told.insert(share.topic.clone(), share.partitions.clone());
        harmless(&format!("{} subscribed {} and {}", self.link.name, share.topic, standing(share)))
    }
}

fn standing(share: &Share) -> String {
    match &share.partitions[..] {
        [] if share.is_waiting => "is waiting, as other clients have all its partitions".to_owned(),
        [] => "is waiting, as the topic no longer exists".to_owned(),
        partitions => format!("can get partition {}", listed(partitions)),
    }
}

fn share_of<'a>(assignment: &'a Assignment, topic: &str) -> Option<&'a Share> {
    assignment.topics.iter().find(|share| share.topic == topic)
}

fn subscription<'a>(assignment: &'a Assignment, topic: &str) -> Result<&'a Share, CommandError> {
    share_of(assignment, topic)
        .ok_or_else(|| CommandError::Refused(format!("{} has not subscribed {topic}", assignment.name)))
}

async fn create(client: &Client, item: &Item) -> Result<(), CommandError> {
    let partitions = item.number("partitions")?.or(Some(1));
    client
        .create_topic(&NewTopic { name: item.text("topic").to_owned(), partitions, ..NewTopic::default() })
        .await?;
    Ok(())
}

async fn publish(client: &Client, item: &Item) -> Result<(), CommandError> {
    let (topic, partition) = look_up(client, item).await?;
    let partitions = partition.map_or(0..topic.partitions.len() as i32, |partition| partition..partition + 1);
    let bytes = |field| item.optional(field).map(|text| Bytes::copy_from_slice(text.as_bytes()));
    let message = NewMessage { key: bytes("key"), value: bytes("value"), ..NewMessage::default() };
    let copies =
        partitions.clone().map(|partition| NewMessage { partition: Some(partition), ..message.clone() });
    client.publish_batch(&topic.name, &copies.collect::<Vec<_>>()).await?;

    let pair = pair(message.key.as_deref(), message.value.as_deref());
    say(&format!("put {pair} to {}", places(client, topic, "on", partitions).await));
    Ok(())
}

async fn get(client: &Client, member: &Member, item: &Item) -> Result<(), CommandError> {
    let (topic, partition) = look_up(client, item).await?;
    subscription(&member.assignment(), &topic.name)?;
    let taken = member.take(&topic.name, partition).await;
    let assignment = member.assignment();
    let share = subscription(&assignment, &topic.name);
    let refusal = |what: String, share| {
        Err(CommandError::Refused(format!("{} cannot get {what}: it {}", assignment.name, standing(share))))
    };
    let delivery = match (taken, partition) {
        (Ok(Some(delivery)), _) => delivery,
        (Err(error), Some(partition)) if error.code() == Some(Code::NotOwner) => {
            return refusal(format!("partition {partition} of {}", topic.name), share?);
        }
        (Ok(None), _) if share.as_ref().is_ok_and(|share| share.is_waiting) => {
            return refusal(format!("from {}", topic.name), share?);
        }
        (Err(error), _) => return Err(error.into()),
        (Ok(None), _) => {
            return Err(CommandError::NotFound(format!("topic {} has no data left", topic.name)));
        }
    };
    let message = delivery.message;
    let pair = pair(message.key.as_deref(), message.value.as_deref());
    say(&format!("get {pair} from {}", places(client, topic, "and", [message.partition]).await));
    Ok(())
}

/// The item's topic, and its partition if it names one, both of which exist.
async fn look_up(client: &Client, item: &Item) -> Result<(TopicDetail, Option<i32>), CommandError> {
    let partition = item.number("partition")?;
    let topic = client.topic(item.text("topic")).await?;
    let count = topic.partitions.len() as i32;
    match partition {
        Some(partition) if !(0..count).contains(&partition) => {
            let valid = if count > 3 { format!("0 to {}", count - 1) } else { listed(0..count) };
            Err(CommandError::NotFound(format!(
                "topic {} has no partition {partition}, only partition {valid}",
                topic.name
            )))
        }
        _ => Ok((topic, partition)),
    }
}

/// "orders on partition 0 on s1 and partition 1 on s2".
async fn places(
    client: &Client,
    before: TopicDetail,
    link: &str,
    partitions: impl IntoIterator<Item = i32>,
) -> String {
    // The command may have waited for an election.
    let topic = client.topic(&before.name).await.unwrap_or(before);
    let place = |partition| {
        let host = topic.partitions.get(partition as usize).and_then(topics::leader);
        format!("partition {partition} on {}", host.as_deref().unwrap_or("a host that is being chosen"))
    };
    harmless(&format!("{} {link} {}", topic.name, listed(partitions.into_iter().map(place))))
}
