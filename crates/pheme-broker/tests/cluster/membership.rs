use std::time::Duration;

use pheme_broker::cluster::{AdminError, Layout, Status};
use pheme_broker::{NodeId, OpenError, Stop};

use crate::load::Load;
use crate::node::Exit;
use crate::support::{Stream, segment_bytes};
use crate::world::{World, first_seed};

fn add(world: &mut World, machine: usize) -> Result<NodeId, AdminError> {
    let address = world[machine].address();
    world.on(1, async move |broker| broker.cluster().add(&address).await)
}

/// How many shards each node has a copy of, and how many it leads.
fn shares(status: &Status) -> Vec<(usize, usize)> {
    let shards = || status.groups.iter().filter(|group| group.shard.is_some());
    let share = |id| {
        let copies = shards().filter(|group| group.copies.iter().any(|copy| copy.node == id)).count();
        (copies, shards().filter(|group| group.leader == Some(id)).count())
    };
    status.nodes.iter().map(|node| share(node.id)).collect()
}

#[test]
fn a_node_with_data_grows_to_three_by_join_and_by_add() {
    let mut world = World::new(3);
    world.form(1);
    let load = Load::start(&mut world);
    world.pass(Duration::from_secs(2));

    world.join(2, 1);
    world.ready(2);
    world.start(3);
    world.ready(3);
    assert_eq!(add(&mut world, 3), Ok(NodeId(3)));
    assert_eq!(add(&mut world, 3), Ok(NodeId(3)));

    assert_eq!(shares(&world.settle(&[1, 2, 3])), [(3, 1); 3]);
    world.leave_only(3);
    load.finish(&mut world, 3);
}

#[test]
fn nodes_that_all_start_at_once_form_one_cluster() {
    let mut world = World::new(4);

    (2..=4).for_each(|machine| world.join(machine, 1));
    world.start(1);

    world.settle(&[1, 2, 3, 4]);
    Load::start(&mut world).finish(&mut world, 4);
}

#[test]
fn a_node_with_data_is_refused_and_keeps_it() {
    let mut world = World::new(2);
    world.form(1);
    world.start(2);
    world.ready(2);
    world.on(2, async |broker| Stream::create(&broker, "own", &[]).await.put("key", Some("value")).await);

    assert_eq!(add(&mut world, 2), Err(AdminError::NotFresh(world[2].address())));
    world.crash(2);
    world.join(2, 1);
    assert!(matches!(world.exit(2), Exit::NotOpened(OpenError::NotFresh)));

    world.configure(2, |options| options.join = None);
    world.start(2);
    world.ready(2);
    assert_eq!(world.read(2, "own"), [(0, "key".to_owned(), Some("value".to_owned()))]);
    world.settle(&[1]);
}

#[test]
fn a_node_that_wants_another_layout_is_refused_before_it_is_admitted() {
    let mut world = World::new(2);
    world.form(1);
    let differs = |flag: &str| AdminError::LayoutDiffers { flag: flag.to_owned(), wanted: 5, found: 3 };

    for (required, flag) in [
        (Layout { shards: Some(5), replication_factor: Some(3) }, "shards"),
        (Layout { shards: None, replication_factor: Some(5) }, "replication-factor"),
    ] {
        world.wipe(2);
        world.configure(2, |options| options.required = required);
        world.join(2, 1);
        let exit = world.exit(2);
        assert!(
            matches!(exit, Exit::NotOpened(OpenError::Refused { refusal, .. }) if refusal == differs(flag))
        );

        world.configure(2, |options| options.join = None);
        world.start(2);
        world.ready(2);
        assert_eq!(add(&mut world, 2), Err(differs(flag)));
    }

    world.wipe(2);
    world.configure(2, |options| options.required = Layout { shards: Some(3), replication_factor: Some(3) });
    world.join(2, 1);
    assert_eq!(world.settle(&[1, 2]).nodes[1].id, NodeId(2));
}

fn drain(world: &mut World, node: &'static str, is_drained: bool) -> Result<NodeId, AdminError> {
    world.on(1, async move |broker| broker.cluster().drain(node, is_drained).await)
}

#[test]
fn a_drained_node_keeps_its_copies_and_leads_nothing_until_it_is_undrained() {
    let mut world = World::cluster_of(3);
    let load = Load::start(&mut world);

    assert_eq!(drain(&mut world, "n2", true), Ok(NodeId(2)));
    assert_eq!(shares(&world.settle(&[1, 2, 3]))[1], (3, 0));
    world.crash(2);
    world.start(2);
    assert_eq!(shares(&world.settle(&[1, 2, 3]))[1], (3, 0));

    // It votes, and may win.
    world.crash(3);
    world.until("the one other node leads every group", |world| {
        world.status(1).unwrap().groups.iter().all(|group| group.leader == Some(NodeId(1)))
    });
    world.start(3);
    drain(&mut world, "n3", true).unwrap();
    assert_eq!(drain(&mut world, "n1", true), Err(AdminError::LastNode));

    drain(&mut world, "n2", false).unwrap();
    assert_ne!(shares(&world.settle(&[1, 2, 3]))[1], (3, 0));
    world.leave_only(3);
    load.finish(&mut world, 3);
}

#[test]
fn five_nodes_share_copies_and_leaders_and_dropped_copies_free_their_disk() {
    let mut world = World::new(5);
    world[1].options.borrow_mut().shards = 5;
    world.form(3);
    let load = Load::start(&mut world);
    world.pass(Duration::from_secs(3));
    load.finish(&mut world, 1);
    let held = |world: &mut World, machine: usize| {
        world.on(machine, async |broker| broker.cluster().checkpoint().await).unwrap();
        segment_bytes(&world[machine].disk.borrow())
    };
    let before = [1, 2, 3].map(|machine| held(&mut world, machine));

    (4..=5).for_each(|machine| world.join(machine, 2));

    assert_eq!(shares(&world.settle(&[1, 2, 3, 4, 5])), [(3, 1); 5]);
    world.until("the old nodes have freed disk", |world| {
        (1..)
            .zip(before)
            .all(|(machine, before)| segment_bytes(&world[machine].disk.borrow()) < before * 4 / 5)
    });
    load.check(&mut world, 5);
}

#[test]
fn a_live_node_is_drained_and_a_dead_one_dropped() {
    let mut world = World::cluster_of(5);
    let load = Load::start(&mut world);

    world.remove(1, 1);
    assert!(matches!(world.exit(1), Exit::Stopped(Stop::Removed)));
    world.settle(&[2, 3, 4, 5]);
    world.crash(2);
    load.goes_on(&mut world);
    world.remove(2, 3);
    assert_eq!(shares(&world.settle(&[3, 4, 5])), [(3, 1); 3]);

    for machine in [1, 2] {
        world.start(machine);
        assert!(matches!(world.exit(machine), Exit::Stopped(Stop::Removed)));
    }
    load.finish(&mut world, 3);
}

#[test]
fn a_single_copy_moves_to_a_new_node_and_back() {
    let mut world = World::new(3);
    world.configure(1, |options| options.replication_factor = 1);
    world.form(1);
    let load = Load::start(&mut world);

    (2..=3).for_each(|machine| world.join(machine, 1));
    assert_eq!(shares(&world.settle(&[1, 2, 3])), [(1, 1); 3]);
    world.leave_only(1);

    load.finish(&mut world, 1);
}

#[test]
fn a_node_that_moves_to_another_address_keeps_its_place() {
    let mut world = World::new(4);
    world.form(3);
    let load = Load::start(&mut world);

    world.crash(3);
    world[4].disk.swap(&world[3].disk);
    world.start(4);

    world.settle(&[1, 2, 4]);
    world.until("the directory has the new address", |world| {
        let moved = world.status(1).and_then(|mut status| status.nodes.pop());
        moved.is_some_and(|moved| (moved.id, moved.peer) == (NodeId(3), world[4].address()))
    });
    load.finish(&mut world, 4);
}

#[test]
fn a_node_that_loses_power_at_any_point_of_joining_joins_when_started_again() {
    let mut world = World::new(2);
    world.form(1);
    world.on(1, async |broker| Stream::create(&broker, "events", &[]).await.put("key", None).await);

    for change in (1..60).step_by(7).map(|change| change + first_seed() % 7) {
        world.wipe(2);
        world[2].disk.borrow().cut_power_at(change);
        world.join(2, 1);
        world.until("it fails or is done", |world| {
            let is_done = |status: Status| status.is_settled && status.nodes.len() == 2;
            let has_failed = world[2].exit.borrow().is_some();
            has_failed || world.status(2).is_some_and(is_done)
        });
        world.crash(2);
        world.start(2);

        world.settle(&[1, 2]);
        world.leave_only(1);
    }
    assert_eq!(world.read(1, "events").len(), 1);
}
