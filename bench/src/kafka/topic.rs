//! The empty topic that a workload writes to.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;

use super::Target;
use crate::limits::PATIENCE;

/// Short, because the run may be ending for the very reason that the server is gone.
const DELETE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Admin(AdminClient<DefaultClientContext>);

impl Admin {
    pub(super) fn connect(target: &Target) -> Result<Self> {
        Ok(Self(target.config(&[]).create()?))
    }

    /// The topic that the user named, or else a new one.
    pub(super) fn topic(&self, target: &Target, partitions: u32) -> Result<Topic> {
        let Some(name) = &target.topic else { return self.create(partitions) };
        let metadata =
            self.0.inner().fetch_metadata(Some(name), PATIENCE).context("the server does not answer")?;
        let found = metadata.topics().first().map_or(0, |topic| topic.partitions().len());
        ensure!(
            found >= partitions as usize,
            "topic {name:?} has {found} partitions, and {partitions} are needed"
        );
        let (_, end) = self.0.inner().fetch_watermarks(name, 0, PATIENCE)?;
        ensure!(end == 0, "topic {name:?} is not empty");
        Ok(Topic { name: name.clone(), partitions, created: false })
    }

    pub(super) fn create(&self, partitions: u32) -> Result<Topic> {
        self.create_with(partitions, &[])
    }

    pub(super) fn create_with(&self, partitions: u32, settings: &[(&str, &str)]) -> Result<Topic> {
        let name = format!("bench-{:016x}", fastrand::u64(..));
        // A replication factor of -1 asks for the server's default.
        let request = NewTopic::new(&name, partitions.try_into()?, TopicReplication::Fixed(-1));
        let request = settings.iter().fold(request, |request, (name, value)| request.set(name, value));
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        let results = block_on(self.0.create_topics([&request], &options)).context(
            "cannot create a topic: check the address, or use --topic if the server lacks CreateTopics",
        )?;
        for result in results {
            result.map_err(|(_, code)| anyhow!("cannot create a topic: {code}"))?;
        }
        Ok(Topic { name, partitions, created: true })
    }

    /// Deletes `topic` if this run created it. A failure does not spoil the figures, so it only warns.
    pub(super) fn release(&self, topic: &Topic) {
        let options = AdminOptions::new().request_timeout(Some(DELETE_TIMEOUT));
        let delete = || block_on(self.0.delete_topics(&[&topic.name], &options));
        if topic.created && !delete().is_ok_and(|results| results.iter().all(Result::is_ok)) {
            eprintln!("warning: topic {:?} could not be deleted", topic.name);
        }
    }
}

pub(super) struct Topic {
    pub(super) name: String,
    pub(super) partitions: u32,
    created: bool,
}
