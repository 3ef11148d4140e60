//! What the commands print: tables and sentences for people, JSON for scripts.

use std::io::{self, Write};

use pheme_broker::cluster::{CopyStatus, GroupStatus, NodeState, NodeStatus, Role, Status};
use serde::Serialize;

use super::Target;

/// Prints a command's outcome on standard output, in the form that was asked for.
pub(super) fn print(target: &Target, value: &impl Serialize, for_people: &str) {
    let json = || serde_json::to_string(value).expect("the API's types have only strings as keys");
    // A reader such as `head` may have gone.
    let _ = writeln!(io::stdout(), "{}", if target.json { json() } else { for_people.to_owned() });
}

/// Prints progress on standard error.
pub(super) fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{}", harmless(line));
}

/// Spells out the characters that a terminal would act on or hide.
pub(super) fn harmless(text: &str) -> String {
    let spell = |character: char| match character {
        '"' | '\'' | '\\' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    text.chars().map(spell).collect()
}

pub(super) fn describe(status: &Status) -> String {
    let health = match status.problem {
        Some(_) => "refusing writes",
        None if status.nodes.iter().any(|node| node.state == NodeState::Down) => "serving with a node down",
        None if status.is_settled => "settled",
        None => "moving copies",
    };
    let Status { cluster, node, replication_factor, epoch, .. } = status;
    let nodes = status.nodes.iter().map(|node| node_row(node, &status.groups));
    format!(
        "cluster {}, as node {node} sees it: {health}\nreplication factor {replication_factor}, takeovers {epoch}\n\n{}\n\n{}",
        harmless(cluster),
        table(["NODE", "NAME", "ROLE", "STATE", "LEADS", "COPIES", "KAFKA", "HTTP", "PEER"], nodes),
        table(["SHARD", "LEADER", "TERM", "LAG", "COPIES"], status.groups.iter().map(group_row)),
    )
}

fn node_row(node: &NodeStatus, groups: &[GroupStatus]) -> [String; 9] {
    let shards = || groups.iter().filter(|group| group.shard.is_some());
    let role = match node.role {
        Role::Full => "full",
        Role::Tiebreaker => "tiebreaker",
    };
    let state = match (node.state, node.is_leaving) {
        (NodeState::Up, false) => "up",
        (NodeState::Up, true) => "leaving",
        (NodeState::Down, false) => "down",
        (NodeState::Down, true) => "down,leaving",
    };
    let address = |protocol| node.clients.get(protocol).cloned().unwrap_or_default();
    [
        node.id.to_string(),
        node.name.clone(),
        role.to_owned(),
        state.to_owned(),
        shards().filter(|group| group.leader == Some(node.id)).count().to_string(),
        shards().filter(|group| group.copies.iter().any(|copy| copy.node == node.id)).count().to_string(),
        address("kafka"),
        address("http"),
        node.peer.clone(),
    ]
}

fn group_row(group: &GroupStatus) -> [String; 5] {
    let describe = |copy: &CopyStatus| match (copy.is_voter, copy.is_in_step || group.leader.is_none()) {
        (true, true) => copy.node.to_string(),
        (true, false) => format!("{}(behind)", copy.node),
        (false, _) => format!("{}(learner)", copy.node),
    };
    let lag = group.copies.iter().filter_map(|copy| copy.lag_entries).max();
    [
        group.shard.map_or_else(|| "metadata".to_owned(), |shard| shard.to_string()),
        group.leader.map_or_else(|| "none".to_owned(), |leader| leader.to_string()),
        group.term.0.to_string(),
        lag.map(|lag| lag.to_string()).unwrap_or_default(),
        group.copies.iter().map(describe).collect::<Vec<_>>().join(" "),
    ]
}

fn table<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> String {
    let cell = |text: String| if text.is_empty() { "-".to_owned() } else { harmless(&text) };
    let rows: Vec<_> =
        std::iter::once(headings.map(str::to_owned)).chain(rows.map(|row| row.map(cell))).collect();
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_lines_up_and_a_name_cannot_drive_the_terminal() {
        let rows = [["a\u{1b}[2J\n", "1"], ["", "\u{202e}é's"]].map(|row| row.map(str::to_owned));
        let expected = ["NAME          NODE", r"a\u{1b}[2J\n  1", r"-             \u{202e}é's"];
        assert_eq!(table(["NAME", "NODE"], rows.into_iter()), expected.join("\n"));
    }
}
