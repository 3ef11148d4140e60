//! The Tab key: commands, their fields, and the names of topics and hosts.

use pheme_client::Client;
use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;

use super::verbs::{VERBS, Verb};
use crate::commands::limits::COMPLETION_TIMEOUT;
use crate::commands::output::harmless;

pub(super) struct Completion {
    client: watch::Receiver<Option<Client>>,
    runtime: Handle,
}

impl Completion {
    pub(super) fn new(client: watch::Receiver<Option<Client>>) -> Self {
        Self { client, runtime: Handle::current() }
    }

    /// What the cluster has for this field, if it says so soon.
    fn names(&self, field: &str) -> Option<Vec<String>> {
        let client = self.client.borrow().clone()?;
        let names = async {
            Some(match field {
                "topic" => client.topics().await.ok()?.into_iter().map(|topic| topic.name).collect(),
                "name" => {
                    client.cluster().await.ok()?.nodes.iter().map(|node| harmless(&node.name)).collect()
                }
                _ => return None,
            })
        };
        self.runtime.block_on(async { timeout(COMPLETION_TIMEOUT, names).await.ok()? })
    }
}

/// Where the last word of `line` starts, and what it could become.
fn candidates(line: &str, names: impl Fn(&str) -> Option<Vec<String>>) -> (usize, Vec<String>) {
    let before = line.trim_end_matches(|character| !" ()=".contains(character));
    // Offering `sub` would stop the Tab key short of `subscribe`.
    let is_completed = |verb: &&Verb| !verb.takes_words();
    let verb = before.trim_start().split([' ', '(']).next().and_then(Verb::named).filter(is_completed);
    let open_item = before.rsplit_once('(').map(|(_, item)| item).filter(|item| !item.contains(')'));
    let mut all: Vec<String> = match (verb, open_item) {
        _ if before.trim().is_empty() => {
            VERBS.iter().filter(is_completed).map(|verb| format!("{} ", verb.name)).collect()
        }
        (None, _) => Vec::new(),
        (Some(verb), None) => verb.fields().take(1).map(|field| format!("({field}=")).collect(),
        (Some(_), Some(item)) if item.ends_with('=') => {
            item.trim_end_matches('=').rsplit(' ').next().and_then(names).unwrap_or_default()
        }
        (Some(verb), Some(item)) => {
            verb.fields().map(|field| format!("{field}=")).filter(|field| !item.contains(field)).collect()
        }
    };
    all.retain(|candidate| candidate.starts_with(&line[before.len()..]));
    (before.len(), all)
}

impl Completer for Completion {
    type Candidate = String;

    fn complete(&self, line: &str, at: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(candidates(&line[..at], |field| self.names(field)))
    }
}

impl Hinter for Completion {
    type Hint = String;
}

impl Highlighter for Completion {}
impl Validator for Completion {}
impl Helper for Completion {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tab_offers_what_may_come_next() {
        let topics = |field: &str| (field == "topic").then(|| vec!["orders".to_owned(), "stock".to_owned()]);
        for (line, start, expected) in [
            (" su", 1, &["subscribe "][..]),
            ("get ", 4, &["(topic="]),
            ("get (topic=o", 11, &["orders"]),
            ("get (topic=é ", 14, &["partition="]),
            ("get (topic=a) (", 15, &["topic=", "partition="]),
            ("publish (value=", 15, &[]),
            ("nothing (", 9, &[]),
        ] {
            let (at, found) = candidates(line, topics);
            assert!(at == start && found == expected, "{line}: {at} {found:?}");
        }
    }
}
