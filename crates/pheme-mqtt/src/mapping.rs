//! Which partition an MQTT message goes to, and which partitions hold messages for subscribers.

use std::collections::BTreeMap;
use std::sync::Arc;

use pheme_broker::route::{DEFAULT_TOPIC, ROUTED_MAX_PARTITIONS, Route};
use pheme_broker::{Broker, Offset, Partition, Topic, partition_of_key};

use crate::packet::is_name;
use crate::state::Source;
use crate::trie::{self, Trie};

/// The routes and their topics, as they were at one moment.
pub(crate) struct Mapping {
    /// The default topic is first.
    targets: Vec<Arc<Target>>,
    /// The routes in force, each to its place in `targets`.
    routes: Trie<(), usize>,
    pub(crate) partitions: BTreeMap<Source, Mapped>,
    pub(crate) has_retired_routes: bool,
}

/// A topic that MQTT messages go to.
pub(crate) struct Target {
    pub(crate) name: String,
    /// Absent until it is created.
    pub(crate) topic: Option<Arc<Topic>>,
    /// Those that lead here or lately did.
    routes: Vec<Route>,
    admitted: Trie<(), ()>,
}

#[derive(Clone)]
pub(crate) struct Mapped {
    pub(crate) partition: Partition,
    /// Records before this were there before any route led to the topic.
    pub(crate) start: Offset,
    pub(crate) target: Arc<Target>,
}

impl Mapping {
    pub(crate) fn read(broker: &Broker) -> Self {
        let all = broker.routes();
        let mut names = vec![DEFAULT_TOPIC];
        let mut routes = Trie::default();
        for route in &all {
            let place = names.iter().position(|&name| name == route.topic).unwrap_or_else(|| {
                names.push(&route.topic);
                names.len() - 1
            });
            if route.retired_at.is_none() {
                routes.insert(&route.filter, (), place);
            }
        }
        let targets: Vec<_> =
            names.into_iter().map(|name| Arc::new(Target::new(broker, name, &all))).collect();
        let partitions = targets.iter().flat_map(|target| {
            target.topic.iter().flat_map(|topic| topic.partitions()).map(move |partition| {
                let starts =
                    target.routes.iter().filter(|_| !target.is_default()).map(|route| route.start(partition));
                (
                    partition.into(),
                    Mapped { partition, start: starts.min().unwrap_or(Offset(0)), target: target.clone() },
                )
            })
        });
        let has_retired_routes = all.iter().any(|route| route.retired_at.is_some());
        Self { partitions: partitions.collect(), targets, routes, has_retired_routes }
    }

    /// The most specific route counts.
    #[inline]
    pub(crate) fn target_of(&self, name: &str) -> &Target {
        let mut found = None;
        if self.targets.len() > 1 {
            self.routes.visit(name.as_bytes(), &mut |(), &place| found = found.or(Some(place)));
        }
        &self.targets[found.unwrap_or(0)]
    }

    pub(crate) fn has_topic(&self, name: &str) -> bool {
        self.targets.iter().all(|target| target.name != name || target.topic.is_some())
    }

    pub(crate) fn default_target(&self) -> &Target {
        &self.targets[0]
    }
}

impl Target {
    fn new(broker: &Broker, name: &str, all: &[Route]) -> Self {
        let routes: Vec<_> = all.iter().filter(|route| route.topic == name).cloned().collect();
        let mut admitted = Trie::default();
        routes.iter().for_each(|route| admitted.insert(&route.filter, (), ()));
        // One that was made by hand, or made again, can be wider than a route would be allowed.
        let topic =
            broker.topic(name).filter(|topic| topic.partition_count() as usize <= ROUTED_MAX_PARTITIONS);
        Self { name: name.to_owned(), topic, routes, admitted }
    }

    pub(crate) fn is_default(&self) -> bool {
        self.name == DEFAULT_TOPIC
    }

    /// The topic, and its partition for messages of this name.
    #[inline]
    pub(crate) fn partition_of(&self, name: &str) -> Option<(&Arc<Topic>, Partition)> {
        let topic = self.topic.as_ref()?;
        let index = if topic.partition_count() == 1 {
            0
        } else {
            partition_of_key(name.as_bytes(), topic.partition_count())
        };
        Some((topic, topic.partition(index as i32)?))
    }

    /// Whether a record of this topic with this key is an MQTT message. Otherwise, whoever may write to one routed
    /// topic could speak under any name.
    pub(crate) fn admits(&self, key: &[u8]) -> bool {
        is_name(key) && (self.is_default() || self.admitted.matches(key))
    }

    pub(crate) fn may_match(&self, filter: &str) -> bool {
        self.is_default() || self.routes.iter().any(|route| trie::overlap(&route.filter, filter))
    }
}
