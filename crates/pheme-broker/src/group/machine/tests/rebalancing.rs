use GroupError::*;
use GroupState::*;

use super::*;
use crate::group::limits::*;

fn pair() -> (World, [Client; 2]) {
    World::stable([Client::new("a"), Client::new("b")])
}

/// Two members that have joined a generation, and not yet synced.
fn completing_pair() -> (World, [Client; 2]) {
    let (mut world, [mut a, mut b]) = pair();
    let ticket = world.join(&a);
    world.join_now(&mut b);
    world.joined(ticket, &mut a);
    (world, [a, b])
}

fn reserve_id(world: &mut World, name: &str) -> Client {
    let mut client = Client::new(name);
    client.request.can_confirm_id = true;
    let MemberIdRequired(id) = world.refused_join(&client) else { panic!("no id was given") };
    client.request.member_id = Some(id);
    client
}

#[test]
fn members_that_start_together_share_the_first_generation() {
    let (mut world, mut a, mut b) = (World::new(), Client::new("a"), Client::new("b"));
    let first = world.send_join(&a);
    world.pass(FIRST_GENERATION_DELAY_MS - 1);
    let second = world.send_join(&b);
    assert!(world.is_waiting(first) && world.is_waiting(second));
    world.pass(1);
    assert_eq!(world.joined(first, &mut a).members.len(), 2);
    assert_eq!(world.joined(second, &mut b).generation, Generation(1));
}

#[test]
fn a_lone_member_leads_and_is_assigned_only_after_the_store() {
    let mut world = World::new();
    let mut a = reserve_id(&mut world, "a");
    assert_eq!(world.state(), Empty);
    let joined = world.join_now(&mut a);
    assert_eq!((joined.generation, joined.leader_id.as_str()), (Generation(1), a.id()));
    assert_eq!(joined.members[0].metadata, b"a:range");
    let ticket = world.sync(&a, &[(a.id(), b"all"), ("stranger", b"none")]);
    assert!(world.is_waiting(ticket));
    world.finish_stores();
    assert_eq!((world.assignment(ticket), world.state()), (&b"all"[..], Stable));
}

#[test]
fn a_newcomer_waits_for_the_others_and_only_the_leader_sees_everyone() {
    let (mut world, [mut z]) = World::stable([Client::new("z")]);
    let mut b = Client::new("b");
    let ticket = world.join(&b);
    assert!(world.is_waiting(ticket));
    assert_eq!(world.heartbeat(&z), Err(RebalanceInProgress));
    assert_eq!(world.join_now(&mut z).members.len(), 2);
    let joined = world.joined(ticket, &mut b);
    assert_eq!((joined.leader_id.as_str(), joined.members.len()), (z.id(), 0));
    assert_eq!(world.heartbeat(&b), Ok(()));

    // The leader leaves the newcomer out, and the newcomer asks late.
    world.sync(&z, &[(z.id(), b"all")]);
    world.finish_stores();
    let ticket = world.sync(&b, &[]);
    assert_eq!(world.assignment(ticket), b"");
}

#[test]
fn an_unused_id_holds_up_a_rebalance_only_until_it_lapses_or_leaves() {
    let (mut world, [a]) = World::stable([Client::new("a")]);
    let (ghost, leaver) = (reserve_id(&mut world, "ghost"), reserve_id(&mut world, "leaver"));
    assert_eq!(world.leave(&leaver), Ok(()));
    assert_eq!(world.state(), Stable);
    let ticket = world.join(&a);
    world.pass(SESSION_MS - 1);
    assert!(world.is_waiting(ticket));
    world.pass(1);
    assert!(!world.is_waiting(ticket));
    assert_eq!(world.refused_join(&ghost), UnknownMember);
}

#[test]
fn the_protocol_is_the_favourite_among_those_all_offer() {
    let mut clients = [
        Client::new("a").offering(&["own", "range", "sticky", "range"]),
        Client::new("b").offering(&["sticky", "range"]),
        Client::new("c").offering(&["sticky", "range"]),
    ];
    let mut world = World::new();
    let chosen: Vec<_> = (1..=3).map(|count| world.rebalance(&mut clients[..count]).protocol).collect();
    assert_eq!(chosen, ["own", "range", "sticky"]);
    assert_eq!(world.describe().members[0].metadata, b"a:sticky");
}

#[test]
fn a_member_with_nothing_in_common_is_refused_without_a_rebalance() {
    let (mut world, _) = pair();
    let mut other_type = Client::new("c");
    other_type.request.protocol_type = "connect".into();
    for client in [other_type, Client::new("c").offering(&["sticky"]), Client::new("c").offering(&[])] {
        assert_eq!(world.refused_join(&client), InconsistentProtocol);
    }
    assert_eq!(world.state(), Stable);
    assert_eq!(World::new().refused_join(&Client::new("c").offering(&[])), InconsistentProtocol);
}

#[test]
fn a_follower_rejoins_without_a_rebalance_unless_its_metadata_changed() {
    let (mut world, [_, mut b]) = pair();
    let generation = b.generation;
    assert_eq!(world.join_now(&mut b).generation, generation);
    assert_eq!(world.state(), Stable);
    // This is how a cooperative member starts the second round, having given up some partitions.
    b.request.profile.protocols[0].metadata = b"owns less".into();
    world.join(&b);
    assert_eq!(world.state(), PreparingRebalance);
}

#[test]
fn a_leader_that_missed_its_answer_is_given_it_again() {
    let (mut world, [mut a, b]) = completing_pair();
    let joined = world.join_now(&mut a);
    assert_eq!((joined.generation, joined.members.len()), (b.generation, 2));
}

#[test]
fn a_repeated_call_supersedes_the_one_that_is_waiting() {
    let (mut world, [mut a, mut b]) = pair();
    let (first, second) = (world.join(&a), world.join(&a));
    assert_eq!(world.refusal(first), RebalanceInProgress);
    world.join_now(&mut b);
    world.joined(second, &mut a);
    let (first, second) = (world.sync(&a, &[(a.id(), b"first")]), world.sync(&a, &[(a.id(), b"second")]));
    world.finish_stores();
    assert_eq!(world.refusal(first), RebalanceInProgress);
    assert_eq!(world.assignment(second), world.durable.members[0].assignment);
}

#[test]
fn a_join_during_the_store_voids_the_generation() {
    let (mut world, [a, b]) = completing_pair();
    let tickets = [world.sync(&b, &[]), world.sync(&a, &[])];
    let newcomer = world.join(&Client::new("c"));
    assert_eq!(tickets.map(|ticket| world.refusal(ticket)), [RebalanceInProgress, RebalanceInProgress]);
    world.join(&a);
    world.join(&b);
    assert!(!world.is_waiting(newcomer));
    world.finish_stores();
    assert_eq!(world.state(), CompletingRebalance);
}

#[test]
fn a_failed_store_tells_everyone_and_starts_over() {
    let (mut world, [a, b]) = completing_pair();
    let tickets = [world.sync(&b, &[]), world.sync(&a, &[])];
    world.finish_store(Err(Unavailable));
    assert_eq!(tickets.map(|ticket| world.refusal(ticket)), [Unavailable, Unavailable]);
    assert_eq!(world.state(), PreparingRebalance);
}

#[test]
fn silence_ends_a_session_on_time_and_the_group_empties() {
    let (mut world, [a, b]) = pair();
    world.pass_with_heartbeats(5 * SESSION_MS, &[&a, &b]);
    assert_eq!(world.heartbeat(&a), Ok(()));
    world.pass(SESSION_MS - 1000);
    assert_eq!((world.member_names(), world.state()), (vec!["a".into()], PreparingRebalance));
    assert_eq!(world.heartbeat(&b), Err(UnknownMember));
    world.pass(1000);
    world.assert_nothing_is_left();
    assert_eq!((world.durable.members.len(), world.durable.generation), (0, a.generation.0 + 1));
}

#[test]
fn a_leader_that_heartbeats_but_never_rejoins_is_replaced_by_one_that_waited() {
    let (mut world, [a]) = World::stable([Client::new("a")]);
    let mut b = Client::new("b");
    let ticket = world.join(&b);
    world.pass_with_heartbeats(REBALANCE_MS - 1000, &[&a]);
    assert!(world.is_waiting(ticket));
    world.pass(1000);
    assert_eq!(world.joined(ticket, &mut b).leader_id, b.id());
    assert_eq!(world.member_names(), ["b"]);
}

#[test]
fn a_leader_that_never_syncs_is_removed() {
    let (mut world, [a, b]) = completing_pair();
    let ticket = world.sync(&b, &[]);
    world.pass_with_heartbeats(REBALANCE_MS, &[&a]);
    assert_eq!(world.refusal(ticket), RebalanceInProgress);
    assert_eq!(world.member_names(), ["b"]);
}

#[test]
fn a_follower_that_never_syncs_is_removed() {
    let (mut world, [a, b]) = completing_pair();
    world.sync(&a, &[]);
    world.finish_stores();
    world.pass_with_heartbeats(REBALANCE_MS, &[&a, &b]);
    assert_eq!((world.member_names(), world.state()), (vec!["a".into()], PreparingRebalance));
}

#[test]
fn a_leaver_releases_those_that_waited_for_it() {
    let (mut world, [mut a, b]) = pair();
    let ticket = world.join(&a);
    assert_eq!(world.leave(&b), Ok(()));
    assert_eq!(world.joined(ticket, &mut a).members.len(), 1);
    assert_eq!(world.leave(&b), Err(UnknownMember));
    assert_eq!(world.leave(&a), Ok(()));
    world.assert_nothing_is_left();
}

#[test]
fn only_current_members_commit_and_only_while_they_know_what_they_own() {
    let mut world = World::new();
    assert_eq!(world.commit(None), Ok(()));
    assert_eq!(world.commit(Some(&Client::new("outsider"))), Ok(()));
    world.assert_nothing_is_left();

    let (mut world, [a, mut b]) = pair();
    assert_eq!(world.commit(None), Err(UnknownMember));
    assert_eq!(world.commit(Some(&a)), Ok(()));
    world.join(&a);
    assert_eq!(world.commit(Some(&b)), Ok(()));
    world.join_now(&mut b);
    assert_eq!(world.commit(Some(&a)), Err(IllegalGeneration));
    assert_eq!(world.commit(Some(&b)), Err(RebalanceInProgress));
}

#[test]
fn members_carry_on_after_a_restart_and_absentees_time_out() {
    let (mut world, [a, _]) = pair();
    let before = world.describe();
    world.pass(SESSION_MS - 1);
    world.restart();
    world.pass_with_heartbeats(SESSION_MS - 1000, &[&a]);
    assert_eq!((world.describe(), world.heartbeat(&a)), (before, Ok(())));
    world.pass(1000);
    assert_eq!(world.member_names(), ["a"]);
}

#[test]
fn requests_past_a_limit_are_refused_and_leave_nothing_behind() {
    let mut world = World::new();
    let mut refusal = |edit: fn(&mut Profile)| {
        let mut client = Client::new("a");
        edit(&mut client.request.profile);
        world.refused_join(&client)
    };
    assert_eq!(refusal(|profile| profile.session_timeout_ms = 5_999), InvalidSessionTimeout);
    assert_eq!(refusal(|profile| profile.session_timeout_ms = 1_800_001), InvalidSessionTimeout);
    assert_eq!(refusal(|profile| profile.instance_id = Some("i".repeat(NAME_MAX_BYTES + 1))), InvalidProfile);
    assert_eq!(
        refusal(|profile| profile.protocols.resize(PROTOCOLS_MAX + 1, Protocol::default())),
        InvalidProfile
    );
    assert_eq!(refusal(|profile| profile.protocols[0].metadata = vec![0; GROUP_MAX_BYTES]), Full);
    world.assert_nothing_is_left();

    let mut wordy = Client::new(&"€".repeat(CLIENT_ID_MAX_BYTES));
    assert_eq!(world.join_now(&mut wordy).members[0].client_id.len(), CLIENT_ID_MAX_BYTES / 3 * 3);
    let ticket = world.sync(&wordy, &[(wordy.id(), &vec![0; GROUP_MAX_BYTES])]);
    assert_eq!(world.refusal(ticket), AssignmentsTooLarge);
}

#[test]
fn a_full_group_refuses_newcomers_and_honours_the_ids_it_gave_out() {
    let mut world = World::new();
    let clients: Vec<_> = (0..MEMBERS_MAX).map(|_| reserve_id(&mut world, "a")).collect();
    assert_eq!(world.refused_join(&Client::new("late")), Full);
    let tickets: Vec<_> = clients.iter().map(|client| world.join(client)).collect();
    assert!(tickets.iter().all(|ticket| world.answers[ticket].is_ok()));
}

#[test]
fn when_all_groups_together_are_full_members_stay_and_newcomers_are_refused() {
    let (mut world, mut clients) = pair();
    world.coordinator.bytes = ALL_GROUPS_MAX_BYTES;
    assert_eq!(world.refused_join(&Client::new("c")), Full);
    clients.reverse();
    world.rebalance(&mut clients);
}
