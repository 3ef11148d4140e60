//! The second half of a rebalance: the leader's assignments are stored, and then handed out.

use tracing::warn;

use super::persist::Sequel;
use super::{Answer, Group, Ticket, Turn};
use crate::group::{GroupError, GroupState, SyncRequest, Synced};

impl Group {
    /// Takes a sync, to be answered now or later.
    pub(in crate::group) fn sync(&mut self, ticket: Ticket, request: &SyncRequest<'_>, turn: &mut Turn<'_>) {
        if let Err(error) = self.try_sync(ticket, request, turn) {
            turn.answer(ticket, Err(error));
        }
    }

    fn try_sync(
        &mut self,
        ticket: Ticket,
        request: &SyncRequest<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), GroupError> {
        self.authenticate(request.caller)?;
        if request.protocol_type.is_some_and(|claimed| claimed != self.protocol_type)
            || request.protocol.is_some_and(|claimed| claimed != self.protocol)
        {
            return Err(GroupError::InconsistentProtocol);
        }
        self.refuse_while(GroupState::PreparingRebalance)?;

        let member = self.members.identify(request.caller.identity)?;
        member.owes_sync = false;
        if self.state == GroupState::Stable {
            member.renew(turn);
            turn.answer(ticket, Ok(synced(&self.protocol_type, &self.protocol, &member.record().assignment)));
            return Ok(());
        }
        member.refuse(GroupError::RebalanceInProgress, turn);
        member.waiting = Some(ticket);
        if request.caller.identity.member_id == self.leader_id && !self.is_assigned {
            self.is_assigned = true;
            match self.members.assign(&request.assignments, self.room_bytes(turn)) {
                Ok(()) => self.store(Sequel::Assignments(self.generation), turn),
                Err(error) => {
                    warn!(group = ?turn.group_id, %error, "refused a group's assignments");
                    self.abandon_generation(&error, turn);
                }
            }
        }
        Ok(())
    }

    pub(super) fn hand_out_assignments(&mut self, turn: &mut Turn<'_>) {
        self.state = GroupState::Stable;
        for member in self.members.iter_mut() {
            if let Some(ticket) = member.release(turn) {
                turn.answer(
                    ticket,
                    Ok(synced(&self.protocol_type, &self.protocol, &member.record().assignment)),
                );
            }
        }
    }

    pub(super) fn abandon_generation(&mut self, error: &GroupError, turn: &mut Turn<'_>) {
        self.members.iter_mut().for_each(|member| member.refuse(error.clone(), turn));
        self.prepare_rebalance("its assignments could not be stored", turn);
    }
}

fn synced(protocol_type: &str, protocol: &str, assignment: &[u8]) -> Answer {
    Answer::Synced(Synced {
        protocol_type: protocol_type.into(),
        protocol: protocol.into(),
        assignment: assignment.into(),
    })
}
