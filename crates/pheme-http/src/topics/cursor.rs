//! Cursors: a topic's id, and then `_PARTITION.OFFSET` for each partition that is read.

use std::fmt::Write;

use pheme_broker::{Offset, Partition, Topic, TopicId};

use crate::problem::{Code, Problem};

/// Where a reader goes on in one partition.
pub(super) type Position = (Partition, Offset);

pub(super) fn encode(topic: &Topic, positions: &[Position]) -> String {
    let mut cursor = topic.id.0.simple().to_string();
    for (partition, offset) in positions {
        write!(cursor, "_{}.{offset}", partition.index()).expect("a string takes any text");
    }
    cursor
}

pub(super) struct Cursor {
    pub(super) topic: TopicId,
    /// In order of partition, with none twice.
    offsets: Vec<(i32, Offset)>,
}

impl Cursor {
    pub(super) fn parse(text: &str) -> Result<Self, Problem> {
        let position = |part: &str| {
            let (partition, offset) = part.split_once('.')?;
            Some((partition.parse().ok()?, Offset(offset.parse().ok()?)))
        };
        let cursor = text.split_once('_').and_then(|(topic, offsets)| {
            let offsets = offsets.split('_').map(position).collect::<Option<_>>()?;
            Some(Self { topic: TopicId(topic.parse().ok()?), offsets })
        });
        let cursor = cursor.filter(|cursor| cursor.offsets.is_sorted_by(|one, next| one.0 < next.0));
        cursor.ok_or_else(|| Problem::invalid("that is no cursor; give one from a page, unchanged"))
    }

    pub(super) fn positions(&self, topic: &Topic) -> Result<Vec<Position>, Problem> {
        if topic.id != self.topic {
            let detail =
                "the cursor is of another topic, or of one that had this name and was deleted; start anew";
            return Err(Problem::new(Code::StaleCursor, detail));
        }
        self.offsets.iter().map(|&(index, offset)| Ok((super::partition(topic, index)?, offset))).collect()
    }
}
