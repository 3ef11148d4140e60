//! Clients that follow the protocol, amid seeded crashes, retries, stalls and failing stores.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Next {
    Join,
    Await(Ticket),
    Heartbeat,
}

struct Actor {
    client: Client,
    next: Next,
}

impl Actor {
    fn new(index: usize) -> Self {
        let name = format!("client{index}");
        let mut client = if index.is_multiple_of(3) { Client::new_static(&name) } else { Client::new(&name) };
        client.request.can_confirm_id = index.is_multiple_of(2);
        Self { client, next: Next::Join }
    }

    fn act(&mut self, world: &mut World) {
        let outcome = match self.next {
            Next::Join => Ok(Next::Await(world.send_join(&self.client))),
            Next::Heartbeat => world.heartbeat(&self.client).map(|()| Next::Heartbeat),
            Next::Await(ticket) => match world.answers.get(&ticket) {
                None => return,
                Some(Err(error)) => Err(error.clone()),
                Some(Ok(Answer::Joined(_))) => Ok(self.sync(ticket, world)),
                Some(Ok(Answer::Synced(synced))) => {
                    assert_eq!(synced.assignment, self.client.request.profile.client_id.as_bytes());
                    Ok(Next::Heartbeat)
                }
            },
        };
        self.next = outcome.unwrap_or_else(|error| {
            match error {
                GroupError::MemberIdRequired(id) => self.client.request.member_id = Some(id),
                GroupError::UnknownMember | GroupError::FencedInstance => {
                    self.client.request.member_id = None
                }
                _ => {}
            }
            Next::Join
        });
    }

    fn sync(&mut self, join: Ticket, world: &mut World) -> Next {
        let members = world.joined(join, &mut self.client).members;
        let shares: Vec<_> =
            members.iter().map(|member| (&*member.member_id, member.client_id.as_bytes())).collect();
        Next::Await(world.sync(&self.client, &shares))
    }
}

#[test]
fn after_any_turmoil_the_living_settle_and_every_call_is_answered() {
    for seed in 0..300 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new();
        let mut actors: Vec<_> = (0..random.usize(1..7)).map(Actor::new).collect();
        for _ in 0..300 {
            let index = random.usize(..actors.len());
            match random.u8(..24) {
                0 => actors[index] = Actor::new(index),
                1 => actors[index].next = Next::Join,
                2 => drop(world.leave(&actors[index].client)),
                3 => world.pass(random.u32(..2 * SESSION_MS)),
                4 => world.finish_store(Err(GroupError::Unavailable)),
                5..9 => world.finish_store(Ok(())),
                _ => actors[index].act(&mut world),
            }
        }

        for _ in 0..3 * REBALANCE_MS / 500 {
            actors.iter_mut().for_each(|actor| actor.act(&mut world));
            world.finish_stores();
            world.pass(500);
        }
        assert!(actors.iter().all(|actor| actor.next == Next::Heartbeat));
        assert_eq!((world.state(), world.member_names().len()), (GroupState::Stable, actors.len()));
        assert_eq!(world.answers.len() as u64, world.tickets_issued);

        world.restart();
        assert!(actors.iter().all(|actor| world.heartbeat(&actor.client).is_ok()));
        world.pass(SESSION_MS);
        world.assert_nothing_is_left();
    }
}
