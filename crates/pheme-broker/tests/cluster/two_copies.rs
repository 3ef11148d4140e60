//! Replication factor 2 on more than two nodes.

use std::time::Duration;

use pheme_broker::cluster::AdminError;
use pheme_broker::{NodeId, Stop};

use crate::load::Load;
use crate::node::Exit;
use crate::world::{World, each_seed};

fn advises_removal(world: &mut World, machine: usize, lost: usize) -> bool {
    let problem = world.status(machine).and_then(|status| status.problem);
    problem.is_some_and(|problem| problem.contains(&format!("pheme cluster remove {lost}")))
}

#[test]
fn removing_a_dead_node_lets_each_shard_go_on_from_its_other_copy() {
    let mut world = World::keeping(2, 3);
    let load = Load::start(&mut world);

    world.crash(1);
    world.until("it says what to do", |world| advises_removal(world, 2, 1));
    world.pass(Duration::from_secs(5));
    assert!(advises_removal(&mut world, 2, 1), "nothing goes on until the operator says so");
    world.remove(1, 2);

    load.goes_on(&mut world);
    assert!(world.settle(&[2, 3]).groups.iter().all(|group| group.copies.len() == 2));
    world.start(1);
    assert!(matches!(world.exit(1), Exit::Stopped(Stop::Removed)));
    load.finish(&mut world, 3);
}

#[test]
fn a_wiped_node_is_replaced_from_the_other_copies() {
    let mut world = World::keeping(2, 3);
    let load = Load::start(&mut world);

    world.wipe(3);
    world.start(3);

    world.until("it is back", |world| world.status(3).is_some_and(|status| status.node == NodeId(4)));
    world.settle(&[1, 2, 3]);
    load.finish(&mut world, 3);
}

#[test]
fn a_node_is_not_removed_while_the_other_copy_is_down_too() {
    let mut world = World::new(5);
    world.configure(1, |options| options.replication_factor = 2);
    world.form(5);
    let status = world.status(1).unwrap();
    let holders = status.groups.last().unwrap().copies.iter().map(|copy| copy.node.0 as usize);
    let holders = Vec::from_iter(holders);
    let asked = (1..=5).find(|machine| !holders.contains(machine)).unwrap();

    holders.iter().for_each(|&machine| world.crash(machine));
    world.pass(Duration::from_secs(4));

    let name = world[holders[0]].name.clone();
    let removed = world.on(asked, async move |broker| broker.cluster().remove(&name).await);
    assert!(matches!(removed, Err(AdminError::NoMajority(_))), "{removed:?}");
}

/// The node is only cut off, and the survivors lose power as they go on without it.
#[test]
fn removing_a_node_that_is_alive_after_all_loses_nothing() {
    for seed in each_seed() {
        let mut world = World::seeded(3, seed);
        world.configure(1, |options| options.replication_factor = 2);
        world.form(3);
        let load = Load::start(&mut world);
        world.isolate(3);
        world.until("it says what to do", |world| advises_removal(world, 1, 3));
        world.remove(3, 1);

        for machine in [1, 2, 1, 2] {
            let time = Duration::from_millis(world.random.u64(2000..3500));
            world.pass(time);
            world.cut_power_soon(machine);
            world.pass(Duration::from_millis(300));
            world.crash(machine);
            world.start(machine);
        }
        load.goes_on(&mut world);
        world.heal();

        assert!(matches!(world.exit(3), Exit::Stopped(Stop::Removed)));
        world.settle(&[1, 2]);
        load.finish(&mut world, 1);
    }
}
