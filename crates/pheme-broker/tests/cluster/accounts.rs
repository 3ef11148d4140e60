use std::net::Ipv4Addr;
use std::time::Duration;

use pheme_broker::Once;
use pheme_broker::access::{Action, NewAccount, Origin, Principal, Resource, Retry, Secret};

use crate::world::World;

const LOCAL: Origin =
    Origin { address: std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), is_loopback_listener: true };

fn create(world: &mut World, machine: usize, name: &'static str) -> Secret {
    world.on(machine, async move |broker| {
        let (access, once) = (broker.access(), Once::new("", b"key", name.as_bytes(), b""));
        let retry = Some(Retry { once, key: b"key" });
        access
            .create_account(&access.operator(), NewAccount::named(name), retry)
            .await
            .unwrap()
            .secret
            .unwrap()
    })
}

fn delete(world: &mut World, machine: usize, name: &'static str) {
    world.on(machine, async move |broker| {
        broker.access().delete_account(&broker.access().operator(), name, None).await.unwrap();
    });
}

fn log_in(world: &mut World, machine: usize, secret: &Secret) -> Option<Principal> {
    let secret = secret.clone();
    world
        .try_on(machine, async move |broker| broker.access().with_token(LOCAL, secret.expose()).await.ok())?
}

#[test]
fn a_change_holds_on_every_node_by_the_time_it_is_answered() {
    let mut world = World::cluster_of(3);
    let anonymous =
        [1, 2, 3].map(|machine| world.on(machine, async |broker| broker.access().anonymous(LOCAL).unwrap()));
    create(&mut world, 2, "admin");
    assert!(anonymous.iter().all(Principal::is_revoked));

    for (through, name) in (1..).zip(["billing", "shipping", "sensor-1"]) {
        let secret = create(&mut world, through, name);
        let logins = [1, 2, 3].map(|machine| log_in(&mut world, machine, &secret).unwrap());
        delete(&mut world, through, name);
        assert!(logins.iter().all(Principal::is_revoked));
    }
}

#[test]
fn a_node_that_is_cut_off_stops_vouching_for_accounts_until_it_has_caught_up() {
    let mut world = World::cluster_of(3);
    let secrets = ["admin", "billing"].map(|name| create(&mut world, 1, name));
    let [admin, billing] = secrets.each_ref().map(|secret| log_in(&mut world, 3, secret).unwrap());
    let elsewhere = log_in(&mut world, 1, &secrets[0]).unwrap();

    world.isolate(3);
    world.pass(Duration::from_secs(4));
    delete(&mut world, 1, "billing");
    world.until("the node notices", |_| billing.is_revoked());
    assert!(admin.is_unconfirmed() && !elsewhere.is_unconfirmed());
    assert_eq!(admin.check(Action::Manage, Resource::Cluster), Ok(()));

    world.heal();
    world.at_once_when("the node has caught up", |_| !admin.is_revoked());
    assert!(billing.is_revoked());
}

#[test]
fn a_creation_repeated_after_a_failover_gives_the_same_secret() {
    let mut world = World::cluster_of(3);
    let first = create(&mut world, 1, "admin");
    world.crash(1);
    world.pass(Duration::from_secs(5));

    assert_eq!(create(&mut world, 2, "admin").expose(), first.expose());
    assert!(log_in(&mut world, 3, &first).is_some());
}

#[test]
fn a_node_that_comes_back_without_a_majority_knows_its_administrator() {
    let mut world = World::cluster_of(2);
    let secret = create(&mut world, 1, "admin");
    world.pass(Duration::from_secs(1));
    (1..=2).for_each(|machine| world.crash(machine));

    world.start(2);
    world.until("the administrator can log in", |world| log_in(world, 2, &secret).is_some());
}
