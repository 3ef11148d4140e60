//! Reading a topic outside any group: a page at a time, or as a live tail.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::messages::Message;

/// An end of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Edge {
    /// The oldest message that is kept.
    Earliest,
    /// The next message to be published.
    Latest,
}

/// Declares a query with the fields that say what to read and where to start. They cannot be a struct of
/// their own, since a flattened query loses its numbers and takes unknown keys.
macro_rules! query {
    ($(#[$attribute:meta])* $name:ident { $($more:tt)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
        #[serde(deny_unknown_fields)]
        #[into_params(parameter_in = Query)]
        pub struct $name {
            /// A partition's number, or several with commas between. Without it, all are read.
            #[param(pattern = "^[0-9]+(,[0-9]+)*$")]
            pub partition: Option<String>,
            /// Starts at this end of each partition.
            #[param(inline)]
            pub from: Option<Edge>,
            /// Starts at this offset, when one partition is read.
            pub offset: Option<i64>,
            /// Starts at each partition's first message with this timestamp or a later one.
            pub time: Option<i64>,
            /// Goes on after the page that had this cursor, in the same partitions.
            pub cursor: Option<String>,
            /// The most messages in a page: 1,000 unless given.
            #[param(minimum = 1, maximum = 100_000)]
            pub limit: Option<u32>,
            $($more)*
        }
    };
}

query! {
    /// The query of `GET /v1/topics/{topic}/messages`. It starts at the earliest unless told otherwise.
    ReadQuery {
        /// How long to wait if there is nothing to read yet.
        #[param(maximum = 300_000)]
        pub wait_ms: Option<u32>,
    }
}

query! {
    /// The query of `GET /v1/topics/{topic}/tail`. It starts at the latest unless told otherwise.
    TailQuery {}
}

impl From<TailQuery> for ReadQuery {
    fn from(TailQuery { partition, from, offset, time, cursor, limit }: TailQuery) -> Self {
        Self { partition, from, offset, time, cursor, limit, wait_ms: None }
    }
}

/// The answer to a read, and each event of a tail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Page {
    /// Those of one partition are in order.
    pub messages: Vec<Message>,
    /// Where to go on from.
    pub cursor: String,
    /// The offset to go on from, when one partition is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<i64>,
    /// Whether every partition was read to its end.
    pub is_at_end: bool,
}
