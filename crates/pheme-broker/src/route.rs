//! The rules that say which topic holds the messages of which MQTT topics.
//!
//! They are in the catalog because every node must know them, and because permissions depend on them.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use pheme_cluster::Step;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::access::is_filter;
use crate::topic::{CatalogAction, CatalogReply};
use crate::{Broker, Offset, Once, OnceError, Partition, Timestamp, Topic, TopicId, Unavailable};

/// Where the messages go that no rule moves.
pub const DEFAULT_TOPIC: &str = "mqtt";

/// The most rules, those that are being retired included.
pub const MAX_ROUTES: usize = 1000;

/// The most partitions of all the topics that rules lead to. Each node that has a subscriber reads them all.
pub const ROUTED_MAX_PARTITIONS: usize = 2048;

/// The longest filter of a rule.
pub const ROUTE_FILTER_MAX_BYTES: usize = 512;

/// How long a rule that was removed or replaced still counts for delivery, so that what was published under it arrives.
pub const RETIRING_TIME: Duration = Duration::from_secs(60);

/// One rule.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Route {
    /// The MQTT topics that it moves.
    #[prost(string, tag = 1)]
    pub filter: String,
    /// The name of the topic that holds them.
    #[prost(string, tag = 2)]
    pub topic: String,
    /// When it was removed or replaced, in Unix milliseconds.
    #[prost(int64, optional, tag = 3)]
    pub retired_at: Option<i64>,
    #[prost(bytes = "bytes", tag = 4)]
    topic_id: Bytes,
    /// Where each partition ended when the rule was made.
    #[prost(int64, repeated, tag = 5)]
    starts: Vec<i64>,
}

impl Route {
    /// The first offset of a partition of its topic that is for MQTT's subscribers.
    pub fn start(&self, partition: Partition) -> Offset {
        let is_same_topic = TopicId::from_slice(&self.topic_id) == partition.topic_id();
        Offset(self.starts.get(partition.index() as usize).copied().filter(|_| is_same_topic).unwrap_or(0))
    }
}

/// Why the rules were not changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum RouteError {
    /// Mend the filter.
    #[error(
        "a filter has 1 to {ROUTE_FILTER_MAX_BYTES} bytes, '+' only as a whole level, and '#' only as the whole last level"
    )]
    InvalidFilter,
    /// There is nothing to remove.
    #[error("no route has this filter")]
    UnknownRoute,
    /// Remove others first.
    #[error("there can be {MAX_ROUTES} routes, to topics with {ROUTED_MAX_PARTITIONS} partitions in all")]
    Full,
    /// Nothing was done.
    #[error(transparent)]
    Once(#[from] OnceError),
    /// The rules may or may not have changed. Try again.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

#[derive(prost::Message)]
pub(crate) struct RouteCommand {
    /// The rule in force with this filter is retired. Without one, those that have been retired long enough go.
    #[prost(string, optional, tag = 1)]
    filter: Option<String>,
    #[prost(message, optional, tag = 2)]
    replacement: Option<Route>,
}

pub(crate) fn apply(routes: &mut Vec<Route>, step: Step, command: RouteCommand) -> Result<(), RouteError> {
    let Some(filter) = command.filter else {
        routes
            .retain(|route| route.retired_at.is_none_or(|at| Timestamp(at) > step.now.minus(RETIRING_TIME)));
        return Ok(());
    };
    let current = routes.iter().position(|route| route.filter == filter && route.retired_at.is_none());
    match command.replacement {
        None if current.is_none() => return Err(RouteError::UnknownRoute),
        None => {}
        Some(new) if current.is_some_and(|current| routes[current].topic == new.topic) => return Ok(()),
        Some(new) => {
            let topics: std::collections::BTreeMap<_, _> =
                routes.iter().chain([&new]).map(|route| (&route.topic, route.starts.len())).collect();
            if routes.len() >= MAX_ROUTES || topics.values().sum::<usize>() > ROUTED_MAX_PARTITIONS {
                return Err(RouteError::Full);
            }
            routes.push(new);
        }
    }
    current.inspect(|&current| routes[current].retired_at = Some(step.now.0));
    Ok(())
}

impl Broker {
    /// The rules, oldest first, those that are being retired included.
    pub fn routes(&self) -> Vec<Route> {
        self.core.catalog.machine().routes.clone()
    }

    /// Is marked as changed whenever this node hears that a topic or a rule has come or gone.
    pub fn watch_catalog(&self) -> watch::Receiver<()> {
        self.core.catalog.machine().changes.subscribe()
    }

    /// Has `topic` hold the MQTT topics that `filter` matches, from now on.
    pub async fn set_route(&self, filter: &str, topic: &Topic, once: Option<Once>) -> Result<(), RouteError> {
        if !is_filter(filter) || filter.len() > ROUTE_FILTER_MAX_BYTES {
            return Err(RouteError::InvalidFilter);
        }
        if topic.partition_count() as usize > ROUTED_MAX_PARTITIONS {
            return Err(RouteError::Full);
        }
        let bounds = try_join_all(topic.partitions().map(|partition| self.bounds_at_leader(partition))).await;
        let starts = bounds.map_err(|_| Unavailable)?.iter().map(|bounds| bounds.end.0).collect();
        let (filter, topic_id) = (filter.to_owned(), topic.id.to_bytes());
        let route =
            Route { filter: filter.clone(), topic: topic.name.clone(), retired_at: None, topic_id, starts };
        self.change_routes(RouteCommand { filter: Some(filter), replacement: Some(route) }, once).await
    }

    /// Retires the rule with this filter.
    pub async fn remove_route(&self, filter: &str, once: Option<Once>) -> Result<(), RouteError> {
        let filter = Some(filter)
            .filter(|filter| filter.len() <= ROUTE_FILTER_MAX_BYTES)
            .ok_or(RouteError::UnknownRoute)?;
        self.change_routes(RouteCommand { filter: Some(filter.to_owned()), replacement: None }, once).await
    }

    /// Forgets the rules that have been retired for [`RETIRING_TIME`].
    pub async fn forget_retired_routes(&self) -> Result<(), RouteError> {
        self.change_routes(RouteCommand::default(), None).await
    }

    async fn change_routes(&self, command: RouteCommand, once: Option<Once>) -> Result<(), RouteError> {
        match self.core.change_catalog(CatalogAction::ChangeRoutes(command), once).await? {
            CatalogReply::RoutesChanged(outcome) => outcome,
            CatalogReply::Repeated(error) => Err(error.into()),
            _ => unreachable!("a change of routes is answered as one"),
        }
    }
}
