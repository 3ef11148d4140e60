//! What an account may do, and to what.
//!
//! A permission is one action on one pattern, as a Kafka ACL that allows is.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::AccountError;
use super::limits::PATTERN_MAX_BYTES;
use crate::check_topic_name;

/// What a client wants to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    /// See that it exists, and its settings and state. Each of the others implies this.
    Describe,
    /// Consume from a topic, or as a group.
    Read,
    /// Produce.
    Write,
    /// Create, change or delete.
    Manage,
}

/// What a client wants to do it to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    /// The topic with this name. Where MQTT messages go to it, reading and writing need leave for those too.
    Topic(&'a str),
    /// The topic alone, for the MQTT listener, which checks each message's MQTT topic itself.
    RoutedTopic(&'a str),
    /// The consumer group or work queue with this name.
    Group(&'a str),
    /// An MQTT topic, or all that a filter matches.
    Mqtt(&'a str),
    /// The nodes, their state and their metrics.
    Cluster,
    /// Accounts. Whoever can change them can give themselves anything, so they are for administrators alone.
    Accounts,
}

/// Leave to do one thing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Permission {
    /// To what.
    pub scope: Scope,
    /// What.
    pub action: Action,
}

/// The resources that a permission covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// Topics.
    Topic(Pattern),
    /// Consumer groups and work queues.
    Group(Pattern),
    /// The MQTT topics that this filter matches.
    Mqtt(String),
    /// The cluster.
    Cluster,
}

/// Some names. As text, a prefix ends in `*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Pattern {
    /// This one.
    Exact(String),
    /// All that begin with this.
    Prefix(String),
}

impl Permission {
    pub(super) fn allows(&self, action: Action, resource: Resource<'_>) -> bool {
        (self.action == action || action == Action::Describe)
            && match (&self.scope, resource) {
                (Scope::Topic(pattern), Resource::Topic(name) | Resource::RoutedTopic(name))
                | (Scope::Group(pattern), Resource::Group(name)) => pattern.matches(name),
                (Scope::Mqtt(granted), Resource::Mqtt(wanted)) => filter_contains(granted, wanted),
                (Scope::Cluster, Resource::Cluster) => true,
                _ => false,
            }
    }

    /// Refuses one that could never allow anything, since it is a mistake.
    pub(super) fn check(&self) -> Result<(), AccountError> {
        let rule = match (&self.scope, self.action) {
            (Scope::Topic(pattern), _) if !pattern.can_match_a_topic() => {
                "a topic is a name of ASCII letters, digits, '.', '_' and '-', or the start of one and '*'"
            }
            (Scope::Group(Pattern::Exact(name)), _) if name.is_empty() => "a group's name cannot be empty",
            (Scope::Group(Pattern::Exact(text) | Pattern::Prefix(text)) | Scope::Mqtt(text), _)
                if text.len() > PATTERN_MAX_BYTES =>
            {
                "a name or filter has at most 512 bytes"
            }
            (Scope::Group(_), Action::Write) => "a group takes describe, read and manage",
            (Scope::Mqtt(filter), _) if !is_filter(filter) => {
                "an MQTT filter has '+' only as a whole level, and '#' only as the whole last level"
            }
            (Scope::Mqtt(_), Action::Describe | Action::Manage) => "an MQTT filter takes read and write",
            (Scope::Cluster, Action::Read | Action::Write) => "the cluster takes describe and manage",
            _ => return Ok(()),
        };
        Err(AccountError::Invalid(rule))
    }
}

impl Pattern {
    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => name == exact,
            Self::Prefix(prefix) => name.starts_with(prefix),
        }
    }

    fn can_match_a_topic(&self) -> bool {
        match self {
            Self::Prefix(prefix) if matches!(&**prefix, "" | "." | "..") => true,
            Self::Exact(text) | Self::Prefix(text) => check_topic_name(text).is_ok(),
        }
    }
}

impl From<&str> for Pattern {
    fn from(text: &str) -> Self {
        text.strip_suffix('*').map_or_else(|| Self::Exact(text.into()), |prefix| Self::Prefix(prefix.into()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => out.write_str(name),
            Self::Prefix(prefix) => write!(out, "{prefix}*"),
        }
    }
}

/// Whether this is a well-formed MQTT filter.
pub fn is_filter(filter: &str) -> bool {
    let is_level = |(from_end, level): (usize, &str)| {
        level == "+" || (level == "#" && from_end == 0) || !level.contains(['+', '#', '\0'])
    };
    !filter.is_empty() && filter.rsplit('/').enumerate().all(is_level)
}

/// Whether `granted` matches every MQTT topic that `wanted` does. A topic is a filter that matches itself.
pub fn filter_contains(granted: &str, wanted: &str) -> bool {
    // MQTT keeps topics that begin with '$' from filters that begin with a wildcard.
    if wanted.starts_with('$') && granted.starts_with(['+', '#']) {
        return false;
    }
    let mut wanted = wanted.split('/');
    for level in granted.split('/') {
        match (level, wanted.next()) {
            ("#", _) => return true,
            (_, None | Some("#")) => return false,
            ("+", _) => {}
            (_, wanted) if wanted == Some(level) => {}
            _ => return false,
        }
    }
    wanted.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_contains_those_that_match_no_more_than_it_does() {
        let cases: [(&str, &[&str], &[&str]); 6] = [
            ("a/#", &["a", "a/", "a/b/c", "a/+", "a/#"], &["ab", "+/b", "#", "b/a"]),
            ("a/+", &["a/b", "a/", "a/+"], &["a", "a/#", "a/b/c", "+/b"]),
            ("a/+/#", &["a/b", "a/+/c", "a/b/#"], &["a", "a/#"]),
            ("a/b", &["a/b"], &["a/+", "a/b/", "a/b/#", "/a/b"]),
            ("#", &["#", "+", "/", "a/$b"], &["$SYS", "$SYS/#"]),
            ("$SYS/#", &["$SYS/load"], &["+/load"]),
        ];
        for (granted, inside, outside) in cases {
            inside.iter().for_each(|wanted| assert!(filter_contains(granted, wanted), "{granted} {wanted}"));
            outside
                .iter()
                .for_each(|wanted| assert!(!filter_contains(granted, wanted), "{granted} {wanted}"));
        }
    }

    #[test]
    fn a_permission_allows_its_action_and_describing_on_its_own_kind_of_resource() {
        let permission = Permission { scope: Scope::Topic("orders.*".into()), action: Action::Write };
        let exact = Permission { scope: Scope::Topic("orders".into()), action: Action::Write };

        assert!(permission.allows(Action::Write, Resource::Topic("orders.eu")));
        assert!(permission.allows(Action::Describe, Resource::Topic("orders.")));
        assert!(!permission.allows(Action::Read, Resource::Topic("orders.eu")));
        assert!(!permission.allows(Action::Write, Resource::Topic("orders")));
        assert!(!permission.allows(Action::Describe, Resource::Group("orders.eu")));
        assert!(exact.allows(Action::Write, Resource::Topic("orders")));
        assert!(!exact.allows(Action::Write, Resource::Topic("orders.eu")));
    }

    #[test]
    fn a_permission_that_could_never_apply_is_refused() {
        let check = |scope, action| Permission { scope, action }.check();
        for topic in ["", "a*b", "a**", "a/b"] {
            assert!(check(Scope::Topic(topic.into()), Action::Read).is_err(), "{topic}");
        }
        for filter in ["", "a#", "#/a", "a/+b", &"a".repeat(PATTERN_MAX_BYTES + 1)] {
            assert!(check(Scope::Mqtt(filter.into()), Action::Read).is_err(), "{filter}");
        }
        assert!(check(Scope::Cluster, Action::Write).is_err());
        assert!(check(Scope::Topic("*".into()), Action::Manage).is_ok());
        assert!(check(Scope::Mqtt("+/a//#".into()), Action::Write).is_ok());
    }
}
