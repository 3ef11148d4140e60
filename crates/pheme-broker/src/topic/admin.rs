//! The broker's calls on the catalog.

use std::sync::Arc;

use futures_util::future::try_join_all;
use pheme_cluster::{Pending, Unavailable};

use super::catalog::{Action, CatalogCommand, CatalogReply};
use super::{SavedTopic, Topic, TopicConfig, TopicId};
use crate::broker::Core;
use crate::limits::{TOPIC_MAX_PARTITIONS, TOPIC_NAME_MAX_BYTES};
use crate::publish::majority;
use crate::shard::{self, ShardReply};
use crate::{Broker, Once, OnceError, ProducerId};

/// A topic to create.
#[derive(Clone, Debug)]
pub struct NewTopic {
    /// Its name.
    pub name: String,
    /// How many partitions it has, if not the broker's default.
    pub partitions: Option<u32>,
    /// The fewest copies it must have.
    pub replication_factor: Option<u16>,
    /// Its settings.
    pub config: TopicConfig,
    /// Makes a repeat of this request succeed as the first did.
    pub once: Option<Once>,
}

impl NewTopic {
    /// A topic with all the defaults.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            partitions: None,
            replication_factor: None,
            config: TopicConfig::default(),
            once: None,
        }
    }
}

/// Why a topic was not created.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CreateTopicError {
    /// The name breaks this rule.
    #[error("a topic name {0}")]
    InvalidName(&'static str),
    /// A topic has that name.
    #[error("the topic already exists")]
    AlreadyExists,
    /// Ask for a number within the limit.
    #[error("a topic has from 1 to {TOPIC_MAX_PARTITIONS} partitions, not {asked}")]
    InvalidPartitions {
        /// The number asked for.
        asked: u32,
    },
    /// Ask for no more copies than the cluster keeps.
    #[error(
        "the replication factor must be from 1 to {kept}, the number of copies this cluster keeps, not {asked}"
    )]
    InvalidReplicationFactor {
        /// The number asked for.
        asked: u16,
        /// The number kept.
        kept: usize,
    },
    /// Ask for no more than a majority of the copies that the cluster keeps.
    #[error(
        "min.insync.replicas cannot be {asked}: this cluster acknowledges a write once it is synced on {synced}"
    )]
    TooFewCopies {
        /// The number asked for.
        asked: usize,
        /// A majority of the copies kept.
        synced: usize,
    },
    /// Delete other topics first.
    #[error("a cluster holds at most {topics} topics and {partitions} partitions")]
    TooManyPartitions {
        /// The limit on topics.
        topics: usize,
        /// The limit on partitions.
        partitions: u64,
    },
    /// Nothing was done.
    #[error(transparent)]
    Once(#[from] OnceError),
    /// The topic may or may not have been created. Try again.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

/// Why a topic was not deleted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeleteTopicError {
    /// There is no such topic.
    #[error("the topic does not exist")]
    UnknownTopic,
    /// Nothing was done.
    #[error(transparent)]
    Once(#[from] OnceError),
    /// The topic may or may not have been deleted. Try again.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

/// Checks a name against Kafka's rules for topics.
pub fn check_topic_name(name: &str) -> Result<(), CreateTopicError> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    Err(CreateTopicError::InvalidName(match name {
        "" | "." | ".." => "cannot be empty, \".\" or \"..\"",
        _ if name.len() > TOPIC_NAME_MAX_BYTES => "has at most 249 characters",
        _ if !name.bytes().all(is_allowed) => "has only ASCII letters, digits, '.', '_' and '-'",
        _ => return Ok(()),
    }))
}

impl Broker {
    /// All topics, in order of name.
    pub fn topics(&self) -> Vec<Arc<Topic>> {
        self.core.catalog.machine().topics().cloned().collect()
    }

    /// The topic with this name.
    pub fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        self.core.catalog.machine().named(name).cloned()
    }

    /// The topic with this id.
    pub fn topic_by_id(&self, id: TopicId) -> Option<Arc<Topic>> {
        self.core.catalog.machine().with_id(id).cloned()
    }

    /// Says whether [`Broker::create_topic`] would succeed now.
    pub fn check_new_topic(&self, new: &NewTopic) -> Result<(), CreateTopicError> {
        check_topic_name(&new.name)?;
        let asked = self.partitions_of(new);
        if !(1..=TOPIC_MAX_PARTITIONS).contains(&asked) {
            return Err(CreateTopicError::InvalidPartitions { asked });
        }
        let kept = self.copies_kept();
        if let Some(asked) = new.replication_factor.filter(|&asked| !(1..=kept).contains(&asked.into())) {
            return Err(CreateTopicError::InvalidReplicationFactor { asked, kept });
        }
        if new.config.min_copies > majority(kept) {
            return Err(CreateTopicError::TooFewCopies {
                asked: new.config.min_copies,
                synced: majority(kept),
            });
        }
        Ok(self.core.catalog.machine().check_room_for(&new.name, asked)?)
    }

    /// How many copies every shard has, or will once the nodes that have joined have theirs.
    pub fn copies_kept(&self) -> usize {
        let Core { cluster, shards, .. } = &*self.core;
        let held = shards.all().iter().map(|shard| shard.leadership().voters.len()).min();
        cluster.members().len().min(cluster.replication_factor() as usize).max(held.unwrap_or(0))
    }

    fn partitions_of(&self, new: &NewTopic) -> u32 {
        new.partitions.unwrap_or(self.core.options.default_partitions)
    }

    /// Creates a topic, which can be used as soon as this returns. Concurrent calls share syncs.
    pub async fn create_topic(&self, new: NewTopic) -> Result<Arc<Topic>, CreateTopicError> {
        let created = match self.check_new_topic(&new) {
            // The name may have been taken by an earlier try of this very request.
            Err(CreateTopicError::AlreadyExists) if new.once.is_none() => {
                Err(CreateTopicError::AlreadyExists)
            }
            Ok(()) | Err(CreateTopicError::AlreadyExists) => self.propose_topic(new).await?,
            Err(refusal) => return Err(refusal),
        };
        // Whoever hears that the topic exists goes on to use it, even if another is still creating it.
        self.core.deliver_topic_changes().await?;
        // Somebody may have deleted it already.
        created.map(|created| self.topic_by_id(created.id).unwrap_or_else(|| Arc::new(created)))
    }

    async fn propose_topic(&self, new: NewTopic) -> Result<Result<Topic, CreateTopicError>, Unavailable> {
        let topic = Topic {
            // An id is no secret, and this generator is one that a simulation can seed.
            id: TopicId(uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid()),
            partition_count: self.partitions_of(&new),
            serial: 0,
            first_shard: self.core.shards.index_for_name(&new.name),
            shard_count: self.core.shards.count(),
            name: new.name,
            config: new.config,
        };
        Ok(match self.core.change_catalog(Action::Create(SavedTopic::from(&topic)), new.once).await? {
            CatalogReply::Created(Ok(id)) => {
                tracing::info!(topic = ?topic.name, partitions = topic.partition_count, "created a topic");
                Ok(Topic { id, ..topic })
            }
            CatalogReply::Created(Err(reason)) => Err(reason.into()),
            CatalogReply::Repeated(error) => Err(error.into()),
            _ => unreachable!("a creation is answered as one"),
        })
    }

    /// The topic with this name, created with the defaults if there is none and the broker allows that.
    pub async fn topic_or_create(&self, name: &str) -> Result<Option<Arc<Topic>>, CreateTopicError> {
        let found = self.topic(name);
        if found.is_some() || !self.core.options.auto_create_topics {
            return Ok(found);
        }
        match self.create_topic(NewTopic::named(name)).await {
            Err(CreateTopicError::AlreadyExists) => Ok(self.topic(name)),
            created => created.map(Some),
        }
    }

    /// Deletes a topic, its records and the offsets committed for it.
    pub async fn delete_topic(&self, id: TopicId) -> Result<(), DeleteTopicError> {
        let topic = self.topic_by_id(id);
        self.delete(topic.as_ref().map_or("", |topic| &topic.name), Action::Delete(id.to_bytes()), None).await
    }

    /// As [`Broker::delete_topic`], for whichever topic has this name.
    pub async fn delete_topic_named(&self, name: &str, once: Option<Once>) -> Result<(), DeleteTopicError> {
        check_topic_name(name).map_err(|_| DeleteTopicError::UnknownTopic)?;
        self.delete(name, Action::DeleteNamed(name.to_owned()), once).await
    }

    async fn delete(&self, name: &str, action: Action, once: Option<Once>) -> Result<(), DeleteTopicError> {
        match self.core.change_catalog(action, once).await? {
            CatalogReply::Deleted { existed: true } => {
                tracing::info!(topic = ?name, "deleted a topic");
                Ok(self.core.deliver_topic_changes().await?)
            }
            CatalogReply::Repeated(error) => Err(error.into()),
            _ => Err(DeleteTopicError::UnknownTopic),
        }
    }

    /// An id for an idempotent producer.
    pub async fn new_producer_id(&self) -> Result<ProducerId, Unavailable> {
        match self.core.change_catalog(Action::NewProducerId(()), None).await? {
            CatalogReply::ProducerId(id) => Ok(id),
            _ => unreachable!("a request for an id is answered with one"),
        }
    }
}

impl Core {
    pub(crate) fn change_catalog(&self, action: Action, once: Option<Once>) -> Pending<CatalogReply> {
        self.catalog.propose(&CatalogCommand { action: Some(action), once })
    }

    /// Carries the catalog's outbox to every shard.
    pub(crate) async fn deliver_topic_changes(&self) -> Result<(), Unavailable> {
        let _only_one = self.delivering.lock().await;
        let changes = self.catalog.machine().outbox.clone();
        let Some(last) = changes.last().map(|change| change.sequence) else { return Ok(()) };
        let commands = changes.into_iter().map(|change| shard::Action::ChangeTopic(change).into());
        let commands: Vec<_> = commands.collect();
        let taken =
            self.shards.all().iter().flat_map(|shard| commands.iter().map(|command| shard.propose(command)));
        let replies = try_join_all(taken.collect::<Vec<_>>()).await?;
        if replies.iter().any(|reply| matches!(reply, ShardReply::OutOfTurn)) {
            return Err(Unavailable);
        }
        self.change_catalog(Action::Delivered(last), None).await.map(drop)
    }
}
