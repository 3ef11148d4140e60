//! The stored form of a change to a group's Raft log.
//!
//! A journal record is a length-prefixed [`Head`], followed by the [`Proposal`] if the change is an
//! entry that has one. An empty record changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use openraft::impls::leader_id_adv::LeaderId;
use openraft::{EmptyNode, EntryPayload};
use pheme_storage::{Location, Record, StorageError};
use prost::Message;

use super::{Entry, LogId, Membership, Payload, Proposal, Vote};

/// Why stored bytes, though sealed by this store, cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error(transparent)]
    Encoding(#[from] prost::DecodeError),
    #[error("{0}")]
    Meaning(&'static str),
}

pub(crate) enum Change {
    Vote(Vote),
    /// Replaces the entry at its index, and all after it.
    Append(Entry),
    /// Removes the entries from this index on.
    Truncate(u64),
}

/// A change, ready to be written.
pub(crate) struct Encoder {
    head: Head,
    payload: Option<Payload>,
}

impl Encoder {
    /// `committed` lets replay apply entries as it goes, rather than hold them all.
    pub(crate) fn new(group: usize, committed: Option<LogId>, change: &Change) -> Self {
        let entry = |entry: &Entry, has_proposal, membership| {
            Kind::Append(StoredEntry { id: entry.log_id.into(), has_proposal, membership })
        };
        let (kind, payload) = match change {
            Change::Vote(vote) => {
                let LeaderId { term, node_id: node } = vote.leader_id;
                (Kind::Vote(StoredVote { term, node, is_committed: vote.committed }), None)
            }
            Change::Truncate(index) => (Kind::Truncate(*index), None),
            Change::Append(appended) => match &appended.payload {
                EntryPayload::Blank => (entry(appended, false, None), None),
                EntryPayload::Normal(payload) => (entry(appended, true, None), Some(payload.clone())),
                EntryPayload::Membership(membership) => {
                    (entry(appended, false, Some(membership.into())), None)
                }
            },
        };
        Self {
            head: Head { group: group as u32, committed: committed.map(Into::into), kind: Some(kind) },
            payload,
        }
    }
}

impl Record for Encoder {
    fn encoded_len(&self) -> usize {
        let head_bytes = self.head.encoded_len();
        let proposal_bytes = self.payload.as_ref().map_or(0, |payload| payload.proposal().encoded_len());
        prost::length_delimiter_len(head_bytes) + head_bytes + proposal_bytes
    }

    fn encode(&self, mut out: &mut [u8]) {
        let head = self.head.encode_length_delimited(&mut out);
        let proposal = self.payload.as_ref().map_or(Ok(()), |payload| payload.proposal().encode(&mut out));
        head.and(proposal).expect("the buffer has the encoded length");
    }

    fn finish(self: Box<Self>, _: Result<Location, StorageError>) {}
}

/// A change, as read back.
pub(crate) struct Decoded {
    pub(crate) group: usize,
    pub(crate) committed: Option<LogId>,
    pub(crate) change: Change,
}

pub(crate) fn decode(mut record: &[u8]) -> Result<Decoded, Unreadable> {
    let head = Head::decode_length_delimited(&mut record)?;
    let change = match head.kind.ok_or(Unreadable::Meaning("a record is of an unknown kind"))? {
        Kind::Vote(StoredVote { term, node, is_committed }) => {
            Change::Vote(Vote { leader_id: LeaderId { term, node_id: node }, committed: is_committed })
        }
        Kind::Truncate(index) => Change::Truncate(index),
        Kind::Append(StoredEntry { id, has_proposal, membership }) => {
            let payload = match membership {
                Some(membership) => EntryPayload::Membership(membership.try_into()?),
                None if has_proposal => EntryPayload::Normal(Payload::new(Proposal::decode(record)?, None)),
                None => EntryPayload::Blank,
            };
            Change::Append(Entry { log_id: id.into(), payload })
        }
    };
    Ok(Decoded { group: head.group as usize, committed: head.committed.map(Into::into), change })
}

#[derive(Message)]
struct Head {
    #[prost(uint32, tag = 1)]
    group: u32,
    #[prost(message, optional, tag = 2)]
    committed: Option<StoredLogId>,
    #[prost(oneof = "Kind", tags = "3, 4, 5")]
    kind: Option<Kind>,
}

#[derive(prost::Oneof)]
enum Kind {
    #[prost(message, tag = 3)]
    Vote(StoredVote),
    #[prost(message, tag = 4)]
    Append(StoredEntry),
    #[prost(uint64, tag = 5)]
    Truncate(u64),
}

#[derive(Message)]
struct StoredVote {
    #[prost(uint64, tag = 1)]
    term: u64,
    #[prost(uint64, tag = 2)]
    node: u64,
    #[prost(bool, tag = 3)]
    is_committed: bool,
}

#[derive(Message)]
struct StoredEntry {
    #[prost(message, required, tag = 1)]
    id: StoredLogId,
    #[prost(bool, tag = 2)]
    has_proposal: bool,
    #[prost(message, optional, tag = 3)]
    membership: Option<StoredMembership>,
}

#[derive(Message)]
pub(crate) struct StoredLogId {
    #[prost(uint64, tag = 1)]
    term: u64,
    #[prost(uint64, tag = 2)]
    node: u64,
    #[prost(uint64, tag = 3)]
    index: u64,
}

impl From<LogId> for StoredLogId {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, node: id.leader_id.node_id, index: id.index }
    }
}

impl From<StoredLogId> for LogId {
    fn from(StoredLogId { term, node, index }: StoredLogId) -> Self {
        Self::new(LeaderId { term, node_id: node }, index)
    }
}

#[derive(Message)]
pub(crate) struct StoredMembership {
    /// One set of voters, or two during a change.
    #[prost(message, repeated, tag = 1)]
    configs: Vec<Voters>,
    /// Voters and learners.
    #[prost(uint64, repeated, tag = 2)]
    nodes: Vec<u64>,
}

#[derive(Message)]
struct Voters {
    #[prost(uint64, repeated, tag = 1)]
    nodes: Vec<u64>,
}

impl From<&Membership> for StoredMembership {
    fn from(membership: &Membership) -> Self {
        let voters = |nodes: &BTreeSet<u64>| Voters { nodes: nodes.iter().copied().collect() };
        Self {
            configs: membership.get_joint_config().iter().map(voters).collect(),
            nodes: membership.nodes().map(|(&id, _)| id).collect(),
        }
    }
}

impl TryFrom<StoredMembership> for Membership {
    type Error = Unreadable;

    fn try_from(stored: StoredMembership) -> Result<Self, Unreadable> {
        let configs = stored.configs.into_iter().map(|voters| voters.nodes.into_iter().collect()).collect();
        let nodes: BTreeMap<_, _> = stored.nodes.into_iter().map(|id| (id, EmptyNode {})).collect();
        Self::new(configs, nodes).map_err(|_| Unreadable::Meaning("a voter is not a member"))
    }
}
