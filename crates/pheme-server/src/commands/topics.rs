//! `pheme topic`.

use clap::{Args, Subcommand, value_parser};
use pheme_client::api::Code;
use pheme_client::api::topics::{NewTopic, PartitionDetail, TopicDetail, TopicList, TopicSummary};
use serde_json::json;

use super::output::{self, counted, harmless, table};
use super::{CommandError, Target, values};

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  pheme topic create orders --partitions 6 --set retention.ms=86400000
  pheme topic list
  pheme topic show orders --json
  pheme topic delete orders")]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List the topics
    List,
    /// Show a topic's partitions, their leaders and offsets, and its settings
    #[command(alias = "describe")]
    Show {
        /// The topic's name
        topic: String,
    },
    /// Create a topic
    Create {
        /// Letters, digits, dots, dashes and underscores
        topic: String,
        /// How many partitions it has [default: the server's --default-partitions]
        #[arg(long, short, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
        partitions: Option<u32>,
        /// Refuse if the cluster keeps fewer copies than this
        #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..))]
        replication_factor: Option<u16>,
        /// A setting under Kafka's name, such as retention.ms; may be repeated
        #[arg(long = "set", value_name = "NAME=VALUE", value_parser = values::pair)]
        settings: Vec<(String, String)>,
        /// Succeed, changing nothing, if a topic has that name
        #[arg(long)]
        if_not_exists: bool,
    },
    /// Delete a topic with its messages
    Delete {
        /// The topic's name
        topic: String,
        /// Succeed if there is no such topic
        #[arg(long)]
        if_exists: bool,
    },
}

pub(super) async fn run(Options { action, target }: Options) -> Result<(), CommandError> {
    let client = target.client().await?;
    match action {
        Action::List => {
            let topics = client.topics().await?;
            let rows = topics.iter().map(|topic| [topic.name.clone(), topic.partition_count.to_string()]);
            let text = table(["TOPIC", "PARTITIONS"], rows);
            output::print(&target, &TopicList { topics }, &text);
        }
        Action::Show { topic } => {
            let topic = client.topic(&topic).await?;
            output::print(&target, &topic, &describe(&topic));
        }
        Action::Create { topic, partitions, replication_factor, settings, if_not_exists } => {
            let new = NewTopic {
                name: topic,
                partitions,
                replication_factor,
                settings: settings.into_iter().collect(),
            };
            let (topic, outcome) = match client.create_topic(&new).await {
                Err(error) if if_not_exists && error.code() == Some(Code::TopicExists) => {
                    let TopicDetail { name, id, partitions, .. } = client.topic(&new.name).await?;
                    (TopicSummary { name, id, partition_count: partitions.len() as u32 }, "exists already")
                }
                created => (created?, "is created"),
            };
            let partitions = counted(topic.partition_count.into(), "partition");
            output::print(
                &target,
                &topic,
                &harmless(&format!("topic {} {outcome}, with {partitions}", topic.name)),
            );
        }
        Action::Delete { topic, if_exists } => {
            let is_deleted = match client.delete_topic(&topic).await {
                Err(error) if if_exists && error.code() == Some(Code::UnknownTopic) => false,
                deleted => deleted.map(|()| true)?,
            };
            let text = format!("topic {topic} {}", if is_deleted { "is deleted" } else { "does not exist" });
            output::print(&target, &json!({ "name": topic, "is_deleted": is_deleted }), &harmless(&text));
        }
    }
    Ok(())
}

fn describe(topic: &TopicDetail) -> String {
    let source = |is_default| if is_default { "default" } else { "topic" }.to_owned();
    let settings = topic.settings.iter();
    let settings =
        settings.map(|setting| [setting.name.clone(), setting.value.clone(), source(setting.is_default)]);
    format!(
        "{}\n\n{}\n\n{}",
        harmless(&format!("topic {}, id {}", topic.name, topic.id)),
        table(["PARTITION", "LEADER", "START", "END", "COPIES"], topic.partitions.iter().map(partition_row)),
        table(["SETTING", "VALUE", "FROM"], settings),
    )
}

fn partition_row(partition: &PartitionDetail) -> [String; 5] {
    let offset = |offset: Option<i64>| offset.map(|offset| offset.to_string()).unwrap_or_default();
    let copy =
        |node: &i32| format!("{node}{}", if partition.in_step.contains(node) { "" } else { "(behind)" });
    [
        partition.partition.to_string(),
        leader(partition).unwrap_or_default(),
        offset(partition.start_offset),
        offset(partition.end_offset),
        partition.replicas.iter().map(copy).collect::<Vec<_>>().join(" "),
    ]
}

/// What people call the partition's leader, if it has one.
pub(super) fn leader(partition: &PartitionDetail) -> Option<String> {
    partition.leader_name.clone().or_else(|| Some(format!("node {}", partition.leader?)))
}
