//! Work queues through any node, and through the loss of one.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use pheme_broker::Once;
use pheme_broker::queue::{Change, Fate, LeaseRequest, Verdict};

use crate::jobs::{FAIL, Jobs, asking, dying_after, number, receipts};
use crate::world::{World, each_seed, now};

/// Three nodes, each of which leads one partition of `jobs`.
fn world_with_jobs(seed: u64, change: Change) -> World {
    let mut world = World::seeded(3, seed);
    world.form(3);
    world.on(1, async |broker| Jobs::create(&broker, 3, &[]).await.set(change).await);
    world.until("every node has the topic", |world| {
        (1..=3).all(|machine| world.on(machine, async |broker| broker.topic("jobs").is_some()))
    });
    world
}

fn on<T: 'static>(world: &mut World, machine: usize, job: impl AsyncFnOnce(Jobs) -> T + 'static) -> T {
    world.on(machine, async |broker| job(Jobs::of(&broker)).await)
}

#[test]
fn leases_their_receipts_and_their_idempotency_keys_outlive_the_node_that_gave_them() {
    let mut world = world_with_jobs(0, Change::default());
    let lease =
        async |jobs: Jobs| jobs.queue.lease(&asking(9, 0), Some(Once::new("", b"key", b"", b""))).await;
    on(&mut world, 1, async |jobs| jobs.add(0..9).await);
    let leased = on(&mut world, 1, lease).unwrap();
    assert_eq!(leased.len(), 9);

    world.crash(1);
    world.until("every shard has a leader", |world| {
        on(world, 2, async |jobs| jobs.queue.status().await.is_ok())
    });
    assert_eq!(receipts(&on(&mut world, 2, lease).unwrap()), receipts(&leased));
    assert_eq!(on(&mut world, 2, async move |jobs| jobs.settle(&leased[1..], Verdict::Acknowledge).await), 0);

    world.pass(Duration::from_secs(20));
    let again = on(&mut world, 3, async |jobs| jobs.queue.lease(&asking(9, 20_000), None).await.unwrap());
    assert_eq!((again.len(), again[0].attempt), (1, 2));
}

#[test]
fn a_lease_does_not_wait_for_a_silent_shard_while_another_has_work() {
    let mut world = world_with_jobs(0, Change::default());
    let silent = world.leader(1, "jobs").unwrap();
    let machine = silent % 3 + 1;
    on(&mut world, machine, async |jobs| jobs.add([1, 2]).await);

    world.isolate(silent);
    let started = now();
    assert_eq!(on(&mut world, machine, async |jobs| jobs.lease(9).await).len(), 2);
    let (leased, ()) = on(&mut world, machine, async |jobs| {
        let (request, late) = (asking(9, 30_000), tokio::time::sleep(Duration::from_millis(150)));
        tokio::join!(jobs.queue.lease(&request, None), async {
            late.await;
            jobs.add([4, 5]).await;
        })
    });
    assert!(!leased.unwrap().is_empty());
    // An election would take longer.
    assert!(now() - started < Duration::from_millis(750), "{:?}", now() - started);
}

#[derive(Default)]
struct Ledger {
    /// Each message's attempts that reached a worker.
    attempts: BTreeMap<usize, BTreeSet<u32>>,
    finished: BTreeSet<usize>,
}

/// Acknowledges two messages in three, and fails the rest.
async fn work_once(jobs: Jobs, ledger: Rc<RefCell<Ledger>>) -> Option<()> {
    let request = LeaseRequest { create: None, ..asking(4, 1000) };
    let finished_before = ledger.borrow().finished.clone();
    let leased = jobs.queue.lease(&request, None).await.ok()?;
    for leased in &leased {
        let number = number(&leased.message);
        assert!(!finished_before.contains(&number), "{number} came back");
        assert!(
            ledger.borrow_mut().attempts.entry(number).or_default().insert(leased.attempt),
            "{leased:?} twice"
        );
    }
    let (bad, good): (Vec<_>, Vec<_>) = leased.into_iter().partition(|it| is_bad(number(&it.message)));
    let lost = jobs.queue.settle(receipts(&good), Verdict::Acknowledge, None).await.ok()?;
    let finished = good.iter().filter(|leased| !lost.contains(&leased.receipt));
    ledger.borrow_mut().finished.extend(finished.map(|leased| number(&leased.message)));
    jobs.queue.settle(receipts(&bad), FAIL, None).await.ok().map(drop)
}

fn is_bad(number: usize) -> bool {
    (number / 3).is_multiple_of(3)
}

#[test]
fn through_crashes_and_cuts_every_message_is_finished_or_is_a_dead_letter_once() {
    const JOBS: usize = 600;
    for seed in each_seed() {
        let change = Change { lease_ms: Some(1500), backoff_ms: Some(100), ..dying_after(2) };
        let mut world = world_with_jobs(seed, change);
        on(&mut world, 2, async |jobs| jobs.add(0..JOBS).await);
        let ledger = Rc::new(RefCell::new(Ledger::default()));
        for node in world.nodes.iter().chain(&world.nodes) {
            let (node, ledger) = (node.clone(), ledger.clone());
            world.spawn(async move {
                loop {
                    let ledger = ledger.clone();
                    node.call(async |broker| work_once(Jobs::of(&broker), ledger).await).await;
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            });
        }

        for machine in [1, 2, 3, 1] {
            let pause = Duration::from_millis(world.random.u64(200..900));
            world.pass(pause);
            let is_crash = world.random.bool();
            if is_crash {
                world.crash(machine)
            } else {
                world.isolate(machine)
            }
            world.pass(Duration::from_secs(2));
            if is_crash {
                world.start(machine)
            } else {
                world.heal()
            }
            world.ready(machine);
        }
        world.settle(&[1, 2, 3]);
        world.until("the queue is drained", |world| {
            on(world, 1, async |jobs| jobs.counts().await[..3] == [0; 3])
        });
        world.pass(Duration::from_secs(3));

        let letters = on(&mut world, 3, async |jobs| Vec::from_iter(jobs.letters().await.iter().map(number)));
        let dead = BTreeSet::from_iter(letters.iter().copied());
        assert_eq!(dead.len(), letters.len(), "a dead letter is there twice");
        let Ledger { attempts, finished } = ledger.take();
        assert!(finished.is_disjoint(&dead));
        // An acknowledgement can take effect without its answer arriving.
        assert!(
            (0..JOBS)
                .all(|number| dead.contains(&number) || (!is_bad(number) && attempts.contains_key(&number)))
        );
        let discard = async |jobs: Jobs| jobs.queue.resolve_dead(Fate::Discard, None, None).await;
        assert_eq!(on(&mut world, 2, discard), Ok(dead.len() as u64));
    }
}
