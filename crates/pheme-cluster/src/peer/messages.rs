//! What peers say to each other. Each request's comment names the type of its answer.

use std::time::Duration;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest, VoteRequest,
};
use pheme_storage::Offset;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::gossip::Report;
use crate::identity::{CopyId, Identity};
use crate::limits::{QUICK_CALL_TIMEOUT, SLOW_CALL_TIMEOUT};
use crate::raft::{self, Command, LogId, SnapshotMeta, Types, Vote};
use crate::{Layout, Profile};

/// Messages are not field-tagged, so this rises with any change to them, or to a machine's replies.
pub(super) const PROTOCOL_VERSION: u64 = 2;

/// The first message in each direction.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hello {
    /// `None` from a node that is asking to join.
    pub(crate) identity: Option<Identity>,
    pub(crate) address: String,
}

/// Each kind of traffic has a connection of its own, so that bulk never delays a heartbeat.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Control,
    Entries,
    /// Forwarded commands, and reads of logs.
    Calls,
    /// Calls that may rightly take any time. They end when the peer is found to be down.
    Waiting,
}

impl Lane {
    pub(super) const COUNT: usize = 4;

    pub(super) fn timeout(self) -> Option<Duration> {
        match self {
            Self::Control => Some(QUICK_CALL_TIMEOUT),
            Self::Entries | Self::Calls => Some(SLOW_CALL_TIMEOUT),
            Self::Waiting => None,
        }
    }
}

pub(crate) trait Answer: DeserializeOwned + Send {}

impl<T: DeserializeOwned + Send> Answer for T {}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// `Result<Admission, AdminError>`. Open to nodes of any cluster.
    Join(Profile, Layout),
    /// `Result<(), AdminError>`: asks a fresh node to join the caller's cluster. Open to nodes of any cluster.
    Invite(Layout),
    /// [`Standing`](crate::gossip::Standing).
    Report(Report),
    /// [`Applied`], if the callee leads the group. With no commands, it only asks how far that is.
    Propose {
        group: usize,
        commands: Vec<Command>,
    },
    /// `Bytes`, from the layer above.
    Ask(Bytes),
    Copy {
        group: usize,
        copy: CopyId,
        request: ToCopy,
    },
}

impl Request {
    /// Its commands' bodies, which its encoding leaves out.
    pub(super) fn bodies(&self) -> Vec<Bytes> {
        let body = |command: &Command| command.body.clone();
        match self {
            Self::Propose { commands, .. } => commands.iter().map(body).collect(),
            Self::Copy { request: ToCopy::Append(append), .. } => {
                append.entries.iter().flat_map(raft::commands).map(body).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The commands of a request that was just decoded, in the order of [`Request::bodies`].
    pub(super) fn commands_mut(&mut self) -> Vec<&mut Command> {
        match self {
            Self::Propose { commands, .. } => commands.iter_mut().collect(),
            Self::Copy { request: ToCopy::Append(append), .. } => {
                let proposals = append.entries.iter_mut().filter_map(|entry| match &mut entry.payload {
                    EntryPayload::Normal(payload) => payload.unshared_proposal(),
                    _ => None,
                });
                proposals.flat_map(|proposal| &mut proposal.commands).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// A request for one copy of a group. Raft's own are answered with Raft's responses.
#[derive(Serialize, Deserialize)]
pub(crate) enum ToCopy {
    /// [`Appended`].
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    Snapshot {
        vote: Vote,
        meta: SnapshotMeta,
        state: Bytes,
    },
    /// `Vec<Item>`, empty at the log's end.
    ReadLog {
        number: u64,
        from: Offset,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Applied {
    /// For each command, its reply, or `None` if its outcome is unknown.
    pub(crate) replies: Vec<Option<Bytes>>,
    /// How many entries the leader had applied by then.
    pub(crate) entry_count: u64,
}

/// The answer to an append, for which openraft has no encoding.
#[derive(Serialize, Deserialize)]
pub(crate) enum Appended {
    Matched(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(matched) => Self::Matched(matched),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict(log_id, hint.map(|hint| hint.log_ids))
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::Matched(matched) => Ok(matched),
            Appended::Conflict(log_id, hint) => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}
