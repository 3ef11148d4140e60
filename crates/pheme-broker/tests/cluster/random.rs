//! Random faults and changes of membership, under load.

use std::time::Duration;

use pheme_broker::Stop;

use crate::load::Load;
use crate::node::Exit;
use crate::support::files;
use crate::world::{World, each_seed};

const MACHINES: usize = 5;
const ROUNDS: usize = 3;
const FAULTS_PER_ROUND: usize = 10;

struct Run {
    world: World,
    /// The machines that are, or are meant to become, nodes of the cluster.
    members: Vec<usize>,
    /// Those whose removal has been asked for, perhaps in vain.
    leaving: Vec<usize>,
}

impl Run {
    fn any_member(&mut self) -> usize {
        *self.world.random.choice(&self.members).unwrap()
    }

    fn while_up_to(&mut self, max_ms: u64) -> Duration {
        Duration::from_millis(self.world.random.u64(..max_ms))
    }

    fn start_the_crashed(&mut self) {
        for &machine in &self.members {
            if !self.world[machine].is_on.get() {
                self.world.start(machine);
            }
        }
    }

    /// Only in a settled cluster, where a majority has everything.
    fn maybe_wipe(&mut self) {
        let (machine, through) = (self.any_member(), self.any_member());
        let copies = self.members.len().min(self.world[1].options.borrow().cluster.replication_factor.into());
        if machine != through && copies > 2 {
            self.world.wipe(machine);
            self.world.join(machine, through);
        }
    }

    fn disturb(&mut self) {
        let (one, other) = (self.any_member(), self.any_member());
        match self.world.random.u8(..16) {
            0 | 1 => self.world.crash(one),
            2 => {
                self.world.crash(one);
                self.world.start(one);
            }
            3 => {
                self.members.iter().for_each(|&machine| self.world.crash(machine));
                self.start_the_crashed();
            }
            4 => self.world.isolate(one),
            5 => self.world.cut(one, other),
            6 => {
                self.world.cut(one, other);
                self.world.cut(other, one);
            }
            7 => {
                let time = self.while_up_to(3000);
                self.world.pause(one, time);
            }
            8 => self.lose_power_while_writing(one),
            9 => {
                self.world.try_on(one, async |broker| broker.cluster().hand_over().await);
                self.world.crash(one);
            }
            10 | 11 => self.join_through(one),
            12 | 13 => self.remove(one, other),
            _ => {
                self.world.heal();
                self.start_the_crashed();
            }
        }
    }

    fn lose_power_while_writing(&mut self, machine: usize) {
        self.world.cut_power_soon(machine);
        self.world.pass(Duration::from_millis(300));
        self.world.crash(machine);
    }

    fn join_through(&mut self, through: usize) {
        let Some(machine) = (1..=MACHINES).find(|machine| !self.members.contains(machine)) else { return };
        if self.leaving.is_empty() && self.has_joined(through) {
            self.world.wipe(machine);
            self.world.join(machine, through);
            self.members.push(machine);
        }
    }

    fn has_joined(&mut self, machine: usize) -> bool {
        self.world.status(machine).is_some_and(|status| !status.nodes.is_empty())
    }

    /// Not while a node is still joining, since it may know only of the one that would go.
    fn remove(&mut self, machine: usize, through: usize) {
        let mut running = self.members.clone().into_iter().filter(|&member| member != machine);
        if self.leaving.is_empty() && self.members.len() > 2 && running.all(|member| self.has_joined(member))
        {
            self.leaving.push(machine);
            self.ask_to_remove(machine, through);
        }
    }

    fn ask_to_remove(&mut self, machine: usize, through: usize) {
        let name = self.world[machine].name.clone();
        // The answer does not matter: the next recovery asks until it is done.
        drop(self.world[through].call(async move |broker| broker.cluster().remove(&name).await));
    }

    fn recover(&mut self) {
        self.world.heal();
        self.start_the_crashed();
        if let Some(machine) = self.leaving.pop() {
            self.members.retain(|&member| member != machine);
            let (through, name) = (self.any_member(), self.world[machine].name.clone());
            self.world.until("a node is removed", |world| {
                let name = name.clone();
                world.try_on(through, async move |broker| broker.cluster().remove(&name).await);
                world[machine].exit.borrow().is_some()
            });
            let exit = self.world.exit(machine);
            assert!(matches!(exit, Exit::Stopped(Stop::Removed)), "{exit:?}");
            self.world.crash(machine);
        }
        self.world.settle(&self.members);
        // An interrupted join may set an empty store aside.
        let mut names = self.world.nodes.iter().flat_map(|node| files(&node.disk.borrow(), ""));
        assert!(!names.any(|(name, _)| name.contains("/segment-")), "a crash was taken for damage");
    }
}

#[test]
fn no_history_of_faults_loses_repeats_or_changes_a_record() {
    for seed in each_seed() {
        let mut world = World::seeded(MACHINES, seed);
        world.configure(1, |options| options.replication_factor = [3, 3, 2, 1, 5][seed as usize % 5]);
        world.form(3);
        let load = Load::start(&mut world);
        let mut run = Run { world, members: vec![1, 2, 3], leaving: Vec::new() };
        for _ in 0..ROUNDS {
            run.maybe_wipe();
            for _ in 0..FAULTS_PER_ROUND {
                run.disturb();
                let max_ms = run.world.random.choice([50, 500, 2000, 3000]).unwrap();
                let time = run.while_up_to(max_ms);
                run.world.pass(time);
            }
            run.recover();
            load.goes_on(&mut run.world);
        }
        let survivor = run.any_member();
        run.world.leave_only(survivor);
        load.finish(&mut run.world, survivor);
    }
}
