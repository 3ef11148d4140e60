use GroupError::*;
use GroupState::*;

use super::*;

fn pair() -> (World, [Client; 2]) {
    World::stable([Client::new_static("a"), Client::new_static("b")])
}

fn take_over(world: &mut World, client: &mut Client) -> Joined {
    let ticket = world.join(client);
    assert!(world.is_waiting(ticket), "the new id is stored before it is told");
    world.finish_stores();
    world.joined(ticket, client)
}

#[test]
fn a_restarted_member_keeps_its_assignment_and_fences_its_old_self_for_good() {
    let (mut world, [a, old]) = pair();
    let mut new = Client::new_static("b");
    new.request.can_confirm_id = true;
    let joined = take_over(&mut world, &mut new);
    assert_eq!((joined.generation, joined.skip_assignment), (old.generation, false));
    for _ in 0..2 {
        let ticket = world.sync(&new, &[]);
        assert_eq!(world.assignment(ticket), b"b");
        assert_eq!(world.heartbeat(&a), Ok(()));
        assert_eq!(world.heartbeat(&old), Err(FencedInstance));
        assert_eq!(world.commit(Some(&old)), Err(FencedInstance));
        assert_eq!(world.leave(&old), Err(FencedInstance));
        assert_eq!(world.refused_join(&old), FencedInstance);
        world.restart();
    }
}

#[test]
fn a_restarted_member_lives_by_its_new_time_outs() {
    for session_ms in [SESSION_MS - 3000, 3 * SESSION_MS] {
        let (mut world, [a, _]) = pair();
        let mut new = Client::new_static("b");
        new.request.profile.session_timeout_ms = session_ms;
        new.request.profile.rebalance_timeout_ms = 77_000;
        take_over(&mut world, &mut new);
        assert_eq!(world.durable.members[1].profile, new.request.profile);
        world.pass_with_heartbeats(session_ms - 1000, &[&a]);
        assert_eq!(world.state(), Stable);
        world.pass(1000);
        assert_eq!(world.member_names(), ["a"]);
    }
}

#[test]
fn members_that_restart_together_share_a_store() {
    let names = ["a", "b", "c", "d"];
    let (mut world, _) = World::stable(names.map(Client::new_static));
    let mut clients = names.map(Client::new_static);
    let tickets = clients.each_ref().map(|client| world.join(client));
    world.finish_store(Ok(()));
    assert_eq!(tickets.map(|ticket| world.is_waiting(ticket)), [false, true, true, true]);
    world.finish_store(Ok(()));
    world.restart();
    for (ticket, client) in tickets.into_iter().zip(&mut clients) {
        world.joined(ticket, client);
        assert_eq!(world.heartbeat(client), Ok(()));
    }
}

#[test]
fn a_restarted_leader_is_kept_from_assigning() {
    let (mut world, _) = pair();
    let mut modern = Client::new_static("a");
    let joined = take_over(&mut world, &mut modern);
    assert_eq!(
        (joined.leader_id.as_str(), joined.members.len(), joined.skip_assignment),
        (modern.id(), 2, true)
    );

    let mut older = Client::new_static("a");
    older.request.can_skip_assignment = false;
    let joined = take_over(&mut world, &mut older);
    assert_eq!(
        (joined.leader_id.as_str(), joined.members.len(), joined.skip_assignment),
        (modern.id(), 0, false)
    );
    assert_eq!(world.durable.leader_id, older.id());
}

#[test]
fn a_restart_that_changes_the_vote_rebalances() {
    let (mut world, [_]) = World::stable([Client::new_static("a").offering(&["range", "sticky"])]);
    let joined = world.join_now(&mut Client::new_static("a").offering(&["sticky"]));
    assert_eq!((joined.generation, joined.protocol.as_str()), (Generation(2), "sticky"));
}

#[test]
fn a_restart_in_mid_rebalance_fences_the_call_that_was_waiting() {
    let (mut world, [old_a, mut old_b]) = pair();
    let ticket = world.join(&old_a);
    world.join(&Client::new_static("a"));
    assert_eq!(world.refusal(ticket), FencedInstance);

    world.join_now(&mut old_b);
    let ticket = world.sync(&old_b, &[]);
    world.join(&Client::new_static("b"));
    assert_eq!((world.refusal(ticket), world.state()), (FencedInstance, PreparingRebalance));
}

#[test]
fn an_absent_member_keeps_its_place_through_a_rebalance_but_cannot_lead() {
    let mut patient = Client::new_static("a");
    patient.request.profile.session_timeout_ms = 10 * REBALANCE_MS;
    let (mut world, [_]) = World::stable([patient]);
    let mut b = Client::new("b");
    let ticket = world.join(&b);
    world.pass(REBALANCE_MS);
    let joined = world.joined(ticket, &mut b);
    assert_eq!((joined.leader_id.as_str(), joined.members.len()), (b.id(), 2));

    // With nobody present the rebalance waits, and resumes when someone comes.
    world.leave(&b).unwrap();
    world.pass(2 * REBALANCE_MS);
    assert_eq!(world.state(), PreparingRebalance);
    let ticket = world.join(&Client::new("c"));
    world.pass(REBALANCE_MS);
    assert!(!world.is_waiting(ticket));
}

#[test]
fn an_operator_removes_members_by_instance_id_alone() {
    let (mut world, _) = pair();
    let leavers = ["a", "stranger", "b"].map(|name| Identity { member_id: "", instance_id: Some(name) });
    assert_eq!(world.step(|group, turn| group.leave(&leavers, turn)), [Ok(()), Err(UnknownMember), Ok(())]);
    world.assert_nothing_is_left();
}
