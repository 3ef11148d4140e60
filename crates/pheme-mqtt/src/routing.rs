//! What whoever sets routes needs to know of MQTT.

use pheme_broker::route::DEFAULT_TOPIC;
use pheme_broker::{NewTopic, TopicConfig};

use crate::limits::DEFAULT_TOPIC_SETTINGS;
use crate::trie;

/// How a topic that is to hold MQTT messages is created.
pub fn new_topic(name: &str) -> NewTopic {
    let mut new = NewTopic::named(name);
    if name == DEFAULT_TOPIC {
        new.partitions = Some(1);
        new.config = TopicConfig::parse(DEFAULT_TOPIC_SETTINGS).expect("the defaults are valid");
    }
    new
}

/// Whether some MQTT topic matches both filters.
pub fn filters_overlap(one: &str, other: &str) -> bool {
    trie::overlap(one, other)
}
