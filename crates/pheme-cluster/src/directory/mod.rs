//! The directory: the first group's machine, which says who the nodes are and which should hold what.
//!
//! It only states the aim. Each group's leader then changes the group's membership to match, and
//! reports back. A copy that is no longer wanted stays listed, and its node keeps it, until then.

mod placement;

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::identity::CopyId;
use crate::limits::NODES_MAX;
use crate::{AdminError, Machine, NodeId, Step};

/// What a node is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It serves clients.
    Full = 0,
    /// It votes and keeps a copy where there would be an even number, and hands leadership on.
    Tiebreaker = 1,
}

/// What a node says about itself.
#[derive(Clone, PartialEq, Eq, prost::Message, Serialize, Deserialize)]
pub struct Profile {
    /// Its name, or nothing.
    #[prost(string, tag = 1)]
    pub name: String,
    /// Its [`Role`].
    #[prost(enumeration = "Role", tag = 2)]
    pub role: i32,
    /// The `HOST:PORT` at which peers reach it.
    #[prost(string, tag = 3)]
    pub peer: String,
    /// The `HOST:PORT` at which clients reach it, by protocol.
    #[prost(btree_map = "string, string", tag = 4)]
    pub clients: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Member {
    #[prost(message, required, tag = 1)]
    pub(crate) profile: Profile,
    /// It is removed once no group counts on it.
    #[prost(bool, tag = 2)]
    pub(crate) is_leaving: bool,
    /// It leads only the groups that no other node can.
    #[prost(bool, tag = 3)]
    pub(crate) is_drained: bool,
}

#[derive(Clone, prost::Message)]
pub(crate) struct Placement {
    /// The voters there should be. The first should lead.
    #[prost(uint64, repeated, tag = 1)]
    pub(crate) copies: Vec<CopyId>,
    /// Copies that are no longer wanted, but that the group may still count on.
    #[prost(uint64, repeated, tag = 2)]
    pub(crate) former: Vec<CopyId>,
    /// The version of the directory that the group last matched.
    #[prost(uint32, tag = 3)]
    pub(crate) settled_in: u32,
    /// Whether every node has a copy, as a learner if not a voter.
    #[prost(bool, tag = 4)]
    pub(crate) is_everywhere: bool,
}

#[derive(Clone, prost::Message)]
pub(crate) struct Directory {
    /// Rises with each change of aim. It is 0 until the cluster is founded.
    #[prost(uint32, tag = 1)]
    pub(crate) version: u32,
    #[prost(uint32, tag = 2)]
    pub(crate) replication_factor: u32,
    #[prost(int32, tag = 3)]
    pub(crate) last_node: i32,
    #[prost(btree_map = "int32, message", tag = 4)]
    members: BTreeMap<i32, Member>,
    #[prost(message, repeated, tag = 5)]
    pub(crate) groups: Vec<Placement>,
}

#[derive(prost::Message)]
pub(crate) struct DirectoryCommand {
    #[prost(oneof = "Action", tags = "1, 2, 3, 4, 5, 6, 7")]
    action: Option<Action>,
}

impl From<Action> for DirectoryCommand {
    fn from(action: Action) -> Self {
        Self { action: Some(action) }
    }
}

#[derive(prost::Oneof)]
pub(crate) enum Action {
    #[prost(message, tag = 1)]
    Found(Founding),
    /// Adds a node, in the place of any that had its peer address.
    #[prost(message, tag = 2)]
    Join(Profile),
    #[prost(message, tag = 3)]
    Update(Update),
    #[prost(int32, tag = 4)]
    Remove(i32),
    #[prost(message, tag = 5)]
    Settle(Settlement),
    #[prost(message, tag = 6)]
    TakeOver(Survivor),
    #[prost(message, tag = 7)]
    Drain(Drain),
}

#[derive(prost::Message)]
pub(crate) struct Founding {
    #[prost(message, required, tag = 1)]
    pub(crate) founder: Profile,
    #[prost(uint32, tag = 2)]
    pub(crate) replication_factor: u32,
    #[prost(bool, repeated, tag = 3)]
    pub(crate) is_everywhere: Vec<bool>,
}

#[derive(prost::Message)]
pub(crate) struct Update {
    #[prost(int32, tag = 1)]
    pub(crate) node: i32,
    #[prost(message, required, tag = 2)]
    pub(crate) profile: Profile,
}

#[derive(prost::Message)]
pub(crate) struct Settlement {
    #[prost(uint32, tag = 1)]
    pub(crate) group: u32,
    #[prost(uint32, tag = 2)]
    pub(crate) version: u32,
}

#[derive(prost::Message)]
pub(crate) struct Drain {
    #[prost(int32, tag = 1)]
    pub(crate) node: i32,
    #[prost(bool, tag = 2)]
    pub(crate) is_drained: bool,
}

/// The copy of each group that is now its only one.
#[derive(prost::Message)]
pub(crate) struct Survivor {
    #[prost(uint64, repeated, tag = 1)]
    pub(crate) copies: Vec<CopyId>,
}

impl Directory {
    pub(crate) fn members(&self) -> impl Iterator<Item = (NodeId, &Member)> {
        self.members.iter().map(|(&id, member)| (NodeId(id), member))
    }

    pub(crate) fn member(&self, node: NodeId) -> Option<&Member> {
        self.members.get(&node.0)
    }

    pub(crate) fn has_removed(&self, node: NodeId) -> bool {
        node.0 <= self.last_node && self.member(node).is_none()
    }

    pub(crate) fn is_leaving(&self, node: NodeId) -> bool {
        self.member(node).is_some_and(|member| member.is_leaving)
    }

    pub(crate) fn is_drained(&self, node: NodeId) -> bool {
        self.member(node).is_some_and(|member| member.is_drained)
    }

    /// Whether the process that says it is `node`, at `address`, has since been admitted as another.
    pub(crate) fn has_replaced(&self, node: NodeId, address: &str) -> bool {
        (self.is_leaving(node) || self.has_removed(node))
            && self
                .members()
                .any(|(id, member)| id > node && !member.is_leaving && member.profile.peer == address)
    }

    /// The nodes in this role that are staying.
    pub(crate) fn staying(&self, role: Role) -> impl Iterator<Item = NodeId> {
        self.members()
            .filter(move |(_, member)| !member.is_leaving && member.profile.role() == role)
            .map(|(id, _)| id)
    }

    /// Whether every group matches the aim.
    pub(crate) fn is_settled(&self) -> bool {
        self.groups.iter().all(|group| group.settled_in == self.version)
    }

    /// The voters and learners that a group should have.
    pub(crate) fn wanted_members(&self, group: usize) -> Vec<CopyId> {
        match &self.groups[group] {
            // A node that is leaving must follow the directory until it has handed everything on.
            Placement { is_everywhere: true, .. } => self.members().map(|(node, _)| node.copy(0)).collect(),
            placement => placement.copies.clone(),
        }
    }

    fn found(&mut self, founding: Founding) {
        if self.version > 0 {
            return;
        }
        let copies = vec![NodeId::FOUNDER.copy(0)];
        let place = |is_everywhere| Placement {
            copies: copies.clone(),
            former: Vec::new(),
            settled_in: 1,
            is_everywhere,
        };
        self.groups = founding.is_everywhere.into_iter().map(place).collect();
        self.members.insert(NodeId::FOUNDER.0, Member { profile: founding.founder, ..Member::default() });
        (self.version, self.last_node, self.replication_factor) =
            (1, NodeId::FOUNDER.0, founding.replication_factor);
    }

    fn join(&mut self, profile: Profile) -> Result<(), AdminError> {
        if self.members.len() >= NODES_MAX {
            return Err(AdminError::TooManyNodes { limit: NODES_MAX });
        }
        let mut is_drained = false;
        for replaced in self.members.values_mut().filter(|member| member.profile.peer == profile.peer) {
            // Clients are no more able to reach the new node than the old.
            is_drained |= replaced.is_drained && !replaced.is_leaving;
            replaced.is_leaving = true;
        }
        self.last_node += 1;
        self.members.insert(self.last_node, Member { profile, is_leaving: false, is_drained });
        self.place();
        Ok(())
    }

    fn update(&mut self, Update { node, profile }: Update) {
        let Some(member) = self.members.get_mut(&node) else { return };
        if std::mem::replace(&mut member.profile, profile).role != member.profile.role {
            self.place();
        }
    }

    fn remove(&mut self, node: NodeId) -> Result<(), AdminError> {
        if self.staying(Role::Full).eq([node]) {
            return Err(AdminError::LastNode);
        }
        let member =
            self.members.get_mut(&node.0).ok_or_else(|| AdminError::UnknownNode(node.to_string()))?;
        // Asking again must not set a new aim, which every group would have to confirm afresh.
        if !std::mem::replace(&mut member.is_leaving, true) {
            self.place();
        }
        Ok(())
    }

    fn drain(&mut self, Drain { node, is_drained }: Drain) -> Result<(), AdminError> {
        if is_drained && self.staying(Role::Full).filter(|&id| !self.is_drained(id)).eq([NodeId(node)]) {
            return Err(AdminError::LastNode);
        }
        let member = self.members.get_mut(&node).ok_or_else(|| AdminError::UnknownNode(node.to_string()))?;
        if std::mem::replace(&mut member.is_drained, is_drained) != is_drained {
            self.place();
        }
        Ok(())
    }

    fn settle(&mut self, Settlement { group, version }: Settlement) {
        if let Some(placement) = self.groups.get_mut(group as usize).filter(|_| version == self.version) {
            placement.settled_in = version;
            placement.former.clear();
        }
        if self.is_settled() && self.members.extract_if(.., |_, member| member.is_leaving).count() > 0 {
            // The groups that are everywhere still have them as learners.
            self.version += 1;
        }
    }

    fn take_over(&mut self, Survivor { copies }: Survivor) {
        self.version += 1;
        self.members.retain(|&id, member| {
            (member.is_leaving, member.is_drained) = (false, false);
            copies.first().is_some_and(|&copy| NodeId::of(copy).0 == id)
        });
        for (placement, copy) in self.groups.iter_mut().zip(copies) {
            (placement.copies, placement.former, placement.settled_in) =
                (vec![copy], Vec::new(), self.version);
        }
    }
}

impl Machine for Directory {
    type Command = DirectoryCommand;
    /// The newest node's id, unless the command was refused.
    type Reply = Result<NodeId, AdminError>;
    type Snapshot = Self;

    fn apply(&mut self, _: Step, command: DirectoryCommand, _: Bytes) -> Self::Reply {
        match command.action.expect("the store's format version covers its commands") {
            Action::Found(founding) => self.found(founding),
            Action::Join(profile) => self.join(profile)?,
            Action::Update(update) => self.update(update),
            Action::Remove(node) => self.remove(NodeId(node))?,
            Action::Settle(settlement) => self.settle(settlement),
            Action::TakeOver(survivor) => self.take_over(survivor),
            Action::Drain(drain) => self.drain(drain)?,
        }
        Ok(NodeId(self.last_node))
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> Self> {
        let frozen = self.clone();
        Box::new(|| frozen)
    }

    fn restore(&mut self, snapshot: Self) {
        *self = snapshot;
    }
}
