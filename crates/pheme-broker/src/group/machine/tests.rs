//! The protocol in virtual time. `World` plays the driver, and the tests play the members.

mod rebalancing;
mod simulation;
mod static_members;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::{Answer, Coordinator, Effect, Group, Ticket, Turn};
use crate::group::records::Membership;
use crate::group::*;

const GROUP: &str = "readers";
const SESSION_MS: u32 = 10_000;
const REBALANCE_MS: u32 = 30_000;

struct World {
    coordinator: Coordinator,
    now: Instant,
    tickets_issued: u64,
    answers: HashMap<Ticket, Result<Answer, GroupError>>,
    storing: Option<Membership>,
    durable: Membership,
}

/// A member as its client sees it.
#[derive(Clone)]
struct Client {
    request: JoinRequest,
    generation: Generation,
}

impl Client {
    fn new(name: &str) -> Self {
        let profile = Profile {
            client_id: name.into(),
            session_timeout_ms: SESSION_MS,
            rebalance_timeout_ms: REBALANCE_MS,
            ..Profile::default()
        };
        let request = JoinRequest {
            member_id: None,
            protocol_type: "consumer".into(),
            profile,
            can_confirm_id: false,
            can_skip_assignment: true,
        };
        Self { request, generation: Generation(-1) }.offering(&["range"])
    }

    fn new_static(name: &str) -> Self {
        let mut client = Self::new(name);
        client.request.profile.instance_id = Some(name.into());
        client
    }

    fn offering(mut self, names: &[&str]) -> Self {
        let profile = &mut self.request.profile;
        let protocol = |name: &&str| Protocol {
            name: (*name).into(),
            metadata: format!("{}:{name}", profile.client_id).into(),
        };
        profile.protocols = names.iter().map(protocol).collect();
        self
    }

    fn id(&self) -> &str {
        self.request.member_id.as_deref().unwrap_or_default()
    }

    fn caller(&self) -> Caller<'_> {
        let identity =
            Identity { member_id: self.id(), instance_id: self.request.profile.instance_id.as_deref() };
        Caller { identity, generation: self.generation }
    }

    fn adopt(&mut self, joined: &Joined) {
        self.request.member_id = Some(joined.member_id.clone());
        self.generation = joined.generation;
    }
}

impl World {
    fn new() -> Self {
        Self {
            coordinator: Coordinator::default(),
            now: Instant::now(),
            tickets_issued: 0,
            answers: HashMap::new(),
            storing: None,
            durable: Membership::default(),
        }
    }

    /// A stable group of these clients, led by the first. Each is assigned its own name.
    fn stable<const N: usize>(mut clients: [Client; N]) -> (Self, [Client; N]) {
        let mut world = Self::new();
        for count in 1..=N {
            world.rebalance(&mut clients[..count]);
        }
        (world, clients)
    }

    /// Takes the clients through a whole rebalance, which the last of them sets off.
    fn rebalance(&mut self, clients: &mut [Client]) -> Joined {
        let mut tickets: Vec<_> = clients.iter().rev().map(|client| self.join(client)).collect();
        let mut answers: Vec<_> =
            clients.iter_mut().map(|client| self.joined(tickets.pop().unwrap(), client)).collect();
        let shares: Vec<_> =
            clients.iter().map(|client| (client.id(), client.request.profile.client_id.as_bytes())).collect();
        let tickets: Vec<_> = clients.iter().map(|client| self.sync(client, &shares)).collect();
        self.finish_stores();
        for (ticket, (_, share)) in tickets.into_iter().zip(&shares) {
            assert_eq!(self.assignment(ticket), *share);
        }
        answers.swap_remove(0)
    }

    fn step<T>(&mut self, action: impl FnOnce(&mut Group, &mut Turn<'_>) -> T) -> T {
        let (outcome, effects) = self.coordinator.step(GROUP, self.now, action);
        self.perform(effects);
        outcome
    }

    fn perform(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Answer(ticket, answer) => assert!(self.answers.insert(ticket, answer).is_none()),
                Effect::Store(membership) => assert!(self.storing.replace(membership).is_none()),
            }
        }
    }

    fn finish_store(&mut self, outcome: Result<(), GroupError>) {
        let Some(membership) = self.storing.take() else { return };
        if outcome.is_ok() {
            self.durable = membership;
        }
        self.step(|group, turn| group.stored(outcome, turn));
    }

    fn finish_stores(&mut self) {
        while self.storing.is_some() {
            self.finish_store(Ok(()));
        }
    }

    fn restart(&mut self) {
        self.coordinator = Coordinator::default();
        self.storing = None;
        let durable = self.durable.clone();
        self.step(|group, turn| group.resume(&durable, turn));
    }

    /// Lets time pass, waking the machine only when it has asked to be woken.
    fn pass(&mut self, duration_ms: u32) {
        let end = self.now + Duration::from_millis(duration_ms.into());
        while let Some(alarm) = self.coordinator.next_alarm().filter(|&alarm| alarm <= end) {
            self.now = alarm;
            let (_, effects) = self.coordinator.ring(alarm).unwrap();
            self.perform(effects);
        }
        self.now = end;
    }

    /// Lets time pass while some clients send heartbeats and do nothing else.
    fn pass_with_heartbeats(&mut self, duration_ms: u32, clients: &[&Client]) {
        for _ in 0..duration_ms / 1000 {
            clients.iter().for_each(|client| drop(self.heartbeat(client)));
            self.pass(1000);
        }
    }

    fn ticket(&mut self) -> Ticket {
        self.tickets_issued += 1;
        Ticket(self.tickets_issued)
    }

    /// Sends a join. If that makes the group's first member, the wait for others is sat out.
    fn join(&mut self, client: &Client) -> Ticket {
        let was_empty = self.state() == GroupState::Empty;
        let ticket = self.send_join(client);
        if was_empty && self.is_waiting(ticket) {
            self.pass(limits::FIRST_GENERATION_DELAY_MS);
        }
        ticket
    }

    fn send_join(&mut self, client: &Client) -> Ticket {
        let ticket = self.ticket();
        self.step(|group, turn| {
            group.join(ticket, client.request.clone(), Uuid::from_u128(ticket.0.into()), turn)
        });
        ticket
    }

    fn sync(&mut self, client: &Client, assignments: &[(&str, &[u8])]) -> Ticket {
        let ticket = self.ticket();
        let request = SyncRequest {
            caller: client.caller(),
            protocol_type: None,
            protocol: None,
            assignments: assignments.into(),
        };
        self.step(|group, turn| group.sync(ticket, &request, turn));
        ticket
    }

    fn heartbeat(&mut self, client: &Client) -> Result<(), GroupError> {
        self.step(|group, turn| group.heartbeat(client.caller(), turn))
    }

    fn commit(&mut self, client: Option<&Client>) -> Result<(), GroupError> {
        self.step(|group, turn| group.allow_commit(client.map(Client::caller), turn))
    }

    fn leave(&mut self, client: &Client) -> Result<(), GroupError> {
        self.step(|group, turn| group.leave(&[client.caller().identity], turn)).remove(0)
    }

    fn is_waiting(&self, ticket: Ticket) -> bool {
        !self.answers.contains_key(&ticket)
    }

    #[track_caller]
    fn joined(&self, ticket: Ticket, client: &mut Client) -> Joined {
        let Some(Ok(Answer::Joined(joined))) = self.answers.get(&ticket) else {
            panic!("not joined: {:?}", self.answers.get(&ticket))
        };
        client.adopt(joined);
        joined.clone()
    }

    /// Joins, where the answer must come at once.
    #[track_caller]
    fn join_now(&mut self, client: &mut Client) -> Joined {
        let ticket = self.join(client);
        self.joined(ticket, client)
    }

    #[track_caller]
    fn refused_join(&mut self, client: &Client) -> GroupError {
        let ticket = self.join(client);
        self.refusal(ticket)
    }

    #[track_caller]
    fn assignment(&self, ticket: Ticket) -> &[u8] {
        match self.answers.get(&ticket) {
            Some(Ok(Answer::Synced(synced))) => &synced.assignment,
            other => panic!("not synced: {other:?}"),
        }
    }

    #[track_caller]
    fn refusal(&self, ticket: Ticket) -> GroupError {
        self.answers[&ticket].as_ref().unwrap_err().clone()
    }

    fn describe(&self) -> Description {
        self.coordinator.get(GROUP).map(Group::describe).unwrap_or_default()
    }

    fn state(&self) -> GroupState {
        self.describe().summary.state
    }

    fn member_names(&self) -> Vec<String> {
        self.describe().members.into_iter().map(|member| member.client_id).collect()
    }

    #[track_caller]
    fn assert_nothing_is_left(&mut self) {
        self.finish_stores();
        let Coordinator { groups, alarms, bytes } = &self.coordinator;
        assert_eq!((groups.len(), alarms.len(), *bytes), (0, 0, 0), "{groups:?}");
    }
}
