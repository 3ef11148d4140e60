//! `pheme group`.

use std::collections::HashMap;

use clap::{Args, Subcommand, value_parser};
use pheme_client::Client;
use pheme_client::api::groups::{
    Destination, GroupDetail, GroupList, GroupState, GroupSummary, Move, Offsets,
};
use serde_json::json;

use super::output::{self, counted, harmless, table};
use super::{CommandError, Target, values};

/// Each variant is a command of `pheme` itself.
#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Show consumer groups and their lag, move their offsets, or delete them
    #[command(after_help = "Examples:
  pheme group list
  pheme group show billing
  pheme group reset billing --to start
  pheme group reset billing --topic orders --since 2h
  pheme group delete billing")]
    Group {
        #[command(subcommand)]
        action: Action,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(Debug, Subcommand)]
pub(crate) enum Action {
    /// List the groups, Kafka's included
    List,
    /// Show a group's members, and its offset and lag in each partition
    #[command(alias = "describe")]
    Show {
        /// The group's name
        group: String,
    },
    /// Move the offsets of a group that has no members
    Reset {
        /// The group's name. It need not exist if a topic is given
        group: String,
        /// Move all of this topic's partitions; may be repeated [default: where the group has an offset]
        #[arg(long, short, value_name = "TOPIC")]
        topic: Vec<String>,
        /// Only this partition of the topics
        #[arg(long, short, value_name = "NUMBER", requires = "topic", value_parser = value_parser!(i32).range(0..))]
        partition: Option<i32>,
        #[command(flatten)]
        place: Place,
    },
    /// Delete the offsets of a group that has no members
    Delete {
        /// The group's name
        group: String,
    },
}

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Place {
    /// To the oldest message, or past the newest
    #[arg(long, value_name = "WHERE")]
    to: Option<Edge>,
    /// To this offset
    #[arg(long, value_parser = value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// To the first message since this time: RFC 3339, Unix milliseconds, or how long ago, such as 10m
    #[arg(long, value_name = "TIME", value_parser = values::past_time_ms)]
    since: Option<i64>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Edge {
    #[value(alias = "earliest")]
    Start,
    #[value(alias = "latest")]
    End,
}

impl Place {
    fn destination(&self) -> Destination {
        match *self {
            Self { offset: Some(offset), .. } => Destination::Offset(offset),
            Self { since: Some(time), .. } => Destination::Time(time),
            Self { to: Some(Edge::End), .. } => Destination::Latest,
            _ => Destination::Earliest,
        }
    }
}

pub(super) async fn run(Command::Group { action, target }: Command) -> Result<(), CommandError> {
    let client = target.client().await?;
    match action {
        Action::List => {
            let groups = client.groups().await?;
            let text = table(["GROUP", "STATE", "MEMBERS", "LAG", "TOPICS"], groups.iter().map(summarise));
            output::print(&target, &GroupList { groups }, &text);
        }
        Action::Show { group } => {
            let group = client.group(&group).await?;
            output::print(&target, &group, &describe(&group));
        }
        Action::Reset { group, topic, partition, place } => {
            let moves = moves(&client, &group, topic, partition, place.destination()).await?;
            let offsets = client.reset_group(&group, moves).await?;
            let rows = offsets
                .iter()
                .map(|set| [set.topic.clone(), set.partition.to_string(), set.offset.to_string()]);
            let text = table(["TOPIC", "PARTITION", "OFFSET"], rows);
            output::print(&target, &Offsets { offsets }, &text);
        }
        Action::Delete { group } => {
            client.delete_group(&group).await?;
            output::print(
                &target,
                &json!({ "name": group }),
                &format!("group {} is deleted", harmless(&group)),
            );
        }
    }
    Ok(())
}

async fn moves(
    client: &Client,
    group: &str,
    topics: Vec<String>,
    partition: Option<i32>,
    to: Destination,
) -> Result<Vec<Move>, CommandError> {
    if !topics.is_empty() {
        return Ok(topics.into_iter().map(|topic| Move { topic, partition, to }).collect());
    }
    let rows = client.group(group).await?.partitions.into_iter();
    Ok(rows.map(|row| Move { topic: row.topic, partition: Some(row.partition), to }).collect())
}

fn summarise(group: &GroupSummary) -> [String; 5] {
    let (state, members) = (state_name(group.state).to_owned(), group.members.to_string());
    [group.name.clone(), state, members, cell(group.lag), group.topics.join(", ")]
}

fn describe(group: &GroupDetail) -> String {
    let (name, state, members) = (harmless(&group.name), state_name(group.state), group.members.len());
    let lag = group.lag.map_or("unknown, since a partition has no leader".to_owned(), |lag| lag.to_string());
    let mut parts = vec![format!("group {name} ({state}): {}, lag {lag}", counted(members as u64, "member"))];
    if !group.partitions.is_empty() {
        let names: HashMap<_, _> =
            group.members.iter().map(|member| (&member.member_id, &member.name)).collect();
        let rows = group.partitions.iter().map(|row| {
            let owner = cell(row.owner.as_ref().and_then(|id| names.get(id)));
            [
                row.topic.clone(),
                row.partition.to_string(),
                cell(row.committed),
                cell(row.end),
                cell(row.lag),
                owner,
            ]
        });
        parts.push(table(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "OWNER"], rows));
    }
    if members > 0 {
        let rows = group.members.iter().map(|member| {
            let owned: usize = member.topics.iter().map(|share| share.partitions.len()).sum();
            let awaited = member.topics.iter().filter(|share| share.is_waiting).map(|share| &*share.topic);
            [
                member.name.clone(),
                owned.to_string(),
                Vec::from_iter(awaited).join(", "),
                member.member_id.clone(),
            ]
        });
        parts.push(table(["MEMBER", "PARTITIONS", "WAITING FOR", "ID"], rows));
    }
    parts.join("\n\n")
}

fn state_name(state: GroupState) -> &'static str {
    match state {
        GroupState::Empty => "empty",
        GroupState::Assigned => "assigned",
        GroupState::Kafka => "kafka",
        GroupState::KafkaRebalancing => "kafka, rebalancing",
    }
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
