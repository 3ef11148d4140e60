//! Gets a group's settled memberships stored, one at a time.
//!
//! A membership replaces the one before it, so those that arise during a store collapse into the latest.
//! A thousand static members that restart together thus cost a few writes of the group, not a thousand.

use tracing::warn;

use super::{Answer, Effect, Group, Ticket, Turn};
use crate::group::records::Membership;
use crate::group::{Generation, GroupError, GroupState, Joined};

/// What is waiting for a membership to be stored.
#[derive(Debug)]
pub(super) enum Sequel {
    Nothing,
    /// The members of this generation, for their assignments.
    Assignments(Generation),
    /// A static member that took over from its last incarnation, for its new id.
    Takeover(Ticket, Box<Joined>),
}

/// A store that is under way.
#[derive(Debug)]
pub(super) struct Storing {
    sequels: Vec<Sequel>,
    next: Option<(Membership, Vec<Sequel>)>,
}

impl Group {
    pub(super) fn store(&mut self, sequel: Sequel, turn: &mut Turn<'_>) {
        let membership = Membership {
            generation: self.generation.0,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader_id: self.leader_id.clone(),
            members: self.members.iter().map(|member| member.record().clone()).collect(),
        };
        match &mut self.storing {
            None => self.start_storing(membership, vec![sequel], turn),
            Some(storing) => {
                let (next, sequels) = storing.next.get_or_insert_default();
                *next = membership;
                sequels.push(sequel);
            }
        }
    }

    fn start_storing(&mut self, membership: Membership, sequels: Vec<Sequel>, turn: &mut Turn<'_>) {
        self.storing = Some(Storing { sequels, next: None });
        turn.effects.push(Effect::Store(membership));
    }

    /// Learns how an [`Effect::Store`] ended.
    pub(in crate::group) fn stored(&mut self, outcome: Result<(), GroupError>, turn: &mut Turn<'_>) {
        let Storing { sequels, next } = self.storing.take().expect("a group is kept while it is storing");
        if let Some((membership, sequels)) = next {
            self.start_storing(membership, sequels, turn);
        }
        if let Err(error) = &outcome {
            warn!(group = ?turn.group_id, %error, "a group's members could not be stored");
        }
        for sequel in sequels {
            match sequel {
                Sequel::Takeover(ticket, joined) => {
                    turn.answer(ticket, outcome.clone().map(|()| Answer::Joined(*joined)));
                }
                Sequel::Assignments(generation)
                    if generation == self.generation && self.state == GroupState::CompletingRebalance =>
                {
                    match &outcome {
                        Ok(()) => self.hand_out_assignments(turn),
                        Err(error) => self.abandon_generation(error, turn),
                    }
                }
                Sequel::Assignments(_) | Sequel::Nothing => {}
            }
        }
    }
}
