//! What Kafka's consumers put in their metadata and assignments. The protocol passes these on unread;
//! they matter only for showing groups of one kind to the other kind's tools.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};

use super::{Description, GroupState, MemberDescription, Summary};
use crate::assigned::{Assignment, Share};

pub(crate) const PROTOCOL_TYPE: &str = "consumer";

/// Stands where a group of Kafka clients has its assignor's name.
const SERVER_PROTOCOL: &str = "server";

const NO_USER_DATA: i32 = -1;

/// A group that the server assigns is never between assignments.
pub(super) fn summary() -> Summary {
    Summary { state: GroupState::Stable, protocol_type: PROTOCOL_TYPE.into() }
}

pub(super) fn describe(members: Vec<Assignment>) -> Description {
    let describe = |member: Assignment| MemberDescription {
        metadata: write_topics(member.topics.iter(), |_, _| ()),
        assignment: write_topics(
            member.topics.iter().filter(|share| !share.partitions.is_empty()),
            |out, share| {
                out.put_i32(share.partitions.len() as i32);
                share.partitions.iter().for_each(|&partition| out.put_i32(partition));
            },
        ),
        member_id: member.member_id,
        instance_id: None,
        client_id: member.name,
        client_host: String::new(),
    };
    let members = members.into_iter().map(describe).collect();
    Description { summary: summary(), protocol: SERVER_PROTOCOL.into(), members, is_assigned_by_server: true }
}

/// Version 0 of either structure. They differ in what follows each topic's name.
fn write_topics<'a>(
    shares: impl Iterator<Item = &'a Share> + Clone,
    write_rest: impl Fn(&mut Vec<u8>, &Share),
) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(0);
    out.put_i32(shares.clone().count() as i32);
    for share in shares {
        out.put_u16(share.topic.len() as u16);
        out.put_slice(share.topic.as_bytes());
        write_rest(&mut out, share);
    }
    out.put_i32(NO_USER_DATA);
    out
}

/// What a consumer subscribes to and owns, in order. A part that does not parse is left out.
pub(crate) fn shares_of(member: &MemberDescription) -> Vec<Share> {
    let mut topics = read_topics(&member.metadata, |_| Some(Vec::new())).unwrap_or_default();
    let read_partitions =
        |bytes: &mut &[u8]| (0..bytes.try_get_i32().ok()?).map(|_| bytes.try_get_i32().ok()).collect();
    topics.extend(read_topics(&member.assignment, read_partitions).unwrap_or_default());
    let share = |(topic, mut partitions): (&str, Vec<i32>)| {
        partitions.sort_unstable();
        partitions.dedup();
        Share { topic: topic.into(), partitions }
    };
    topics.into_iter().map(share).collect()
}

/// Later versions only add fields at the end.
fn read_topics(
    mut bytes: &[u8],
    read_rest: impl Fn(&mut &[u8]) -> Option<Vec<i32>>,
) -> Option<BTreeMap<&str, Vec<i32>>> {
    let _version = bytes.try_get_i16().ok()?;
    let mut topics = BTreeMap::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let length = usize::from(bytes.try_get_u16().ok()?);
        topics.insert(str::from_utf8(bytes.split_off(..length)?).ok()?, read_rest(&mut bytes)?);
    }
    Some(topics)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described() -> (Vec<Share>, MemberDescription) {
        let topics = vec![
            Share { topic: "a".into(), partitions: vec![1, 2] },
            Share { topic: "b".into(), partitions: Vec::new() },
        ];
        let (member_id, name) = ("id".into(), "name".into());
        let member =
            Assignment { member_id, name, version: 1, session_timeout_ms: 1, topics: topics.clone() };
        (topics, describe(vec![member]).members.remove(0))
    }

    #[test]
    fn a_member_is_written_as_kafka_would_and_reads_back() {
        let (topics, member) = described();
        assert_eq!(member.metadata, b"\0\0\0\0\0\x02\0\x01a\0\x01b\xff\xff\xff\xff");
        assert_eq!(member.assignment, b"\0\0\0\0\0\x01\0\x01a\0\0\0\x02\0\0\0\x01\0\0\0\x02\xff\xff\xff\xff");
        assert_eq!(shares_of(&member), topics);
    }

    #[test]
    fn an_assignment_that_claims_more_than_it_holds_counts_as_none() {
        let (_, mut member) = described();
        member.assignment[9] = 0x7f;
        assert!(shares_of(&member).iter().all(|share| share.partitions.is_empty()));
    }
}
