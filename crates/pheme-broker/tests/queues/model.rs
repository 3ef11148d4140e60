//! Random histories, compared with a model that keeps a record for each message.

use std::time::Duration;

use pheme_broker::queue::{Change, Fate, Leased, Position, Receipt, Verdict};
use pheme_storage::TestDisk;
use tokio::time::sleep;

use crate::jobs::{Jobs, dying_after, number, receipts};
use crate::support::{open, seeds};

const PARTITIONS: usize = 3;
const MAX_ATTEMPTS: u32 = 3;
const LEASE_MS: i64 = 700;
const BACKOFF_MS: i64 = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Ready,
    Leased(Receipt, i64),
    Waiting(i64),
    Dead,
    Done,
}

struct Job {
    stage: Stage,
    attempts: u32,
    deaths: usize,
}

impl Job {
    fn fail(&mut self, at: i64, delay_ms: Option<i64>) {
        self.deaths += usize::from(self.attempts == MAX_ATTEMPTS);
        self.stage = match self.attempts {
            MAX_ATTEMPTS => Stage::Dead,
            attempts => Stage::Waiting(at + delay_ms.unwrap_or(BACKOFF_MS << (attempts - 1))),
        };
    }

    fn catch_up(&mut self, now: i64) {
        match self.stage {
            Stage::Leased(_, until) if until <= now => self.fail(until, None),
            Stage::Waiting(until) if until <= now => self.stage = Stage::Ready,
            _ => return,
        }
        self.catch_up(now);
    }
}

struct History {
    disk: TestDisk,
    jobs: Jobs,
    random: fastrand::Rng,
    model: Vec<Job>,
    /// The latest leases, whether or not they still hold.
    leases: Vec<Leased>,
}

impl History {
    fn now(&self) -> i64 {
        self.jobs.broker.options().clock.now().0
    }

    /// Lets background work finish, and stops at a moment that is no deadline's own.
    async fn rest(&mut self, mut time_ms: u64) {
        loop {
            sleep(Duration::from_millis(time_ms)).await;
            let now = self.now();
            self.model.iter_mut().for_each(|job| job.catch_up(now - 3));
            let is_near =
                |job: &Job| matches!(job.stage, Stage::Leased(_, at) | Stage::Waiting(at) if at < now + 3);
            if !self.model.iter().any(is_near) {
                return;
            }
            time_ms = 3;
        }
    }

    async fn lease(&mut self) {
        let max = self.random.usize(1..12);
        let ready = self.model.iter().filter(|job| job.stage == Stage::Ready).count();
        let leased = self.jobs.lease(max).await;
        assert_eq!(leased.len(), ready.min(max));
        for leased in &leased {
            let job = &mut self.model[number(&leased.message)];
            assert_eq!((job.stage, job.attempts + 1), (Stage::Ready, leased.attempt));
            (job.stage, job.attempts) = (Stage::Leased(leased.receipt, leased.until.0), leased.attempt);
        }
        self.leases.drain(..self.leases.len().saturating_sub(30));
        self.leases.extend(leased);
    }

    async fn settle(&mut self) {
        let chosen: Vec<_> = self.leases.iter().filter(|_| self.random.u8(..3) == 0).cloned().collect();
        let delay_ms = self.random.choice([None, Some(0), Some(450)]).unwrap();
        let returning = Verdict::Return { delay_ms, reason: None };
        let verdicts = [
            Verdict::Acknowledge,
            Verdict::Extend { lease_ms: None },
            Verdict::Release,
            returning,
            returning,
        ];
        let (verdict, now) = (self.random.choice(verdicts).unwrap(), self.now());
        let lost = self.jobs.queue.settle(receipts(&chosen), verdict, None).await.unwrap();
        for leased in chosen {
            let job = &mut self.model[number(&leased.message)];
            let holds = matches!(job.stage, Stage::Leased(receipt, _) if receipt == leased.receipt);
            assert_eq!(holds, !lost.contains(&leased.receipt));
            match verdict {
                _ if !holds => {}
                Verdict::Acknowledge => job.stage = Stage::Done,
                Verdict::Extend { .. } => job.stage = Stage::Leased(leased.receipt, now + LEASE_MS),
                Verdict::Release => (job.stage, job.attempts) = (Stage::Ready, job.attempts - 1),
                Verdict::Keep => unreachable!("it is not among the verdicts"),
                Verdict::Return { .. } => job.fail(now, delay_ms.map(|ms| ms as i64)),
            }
        }
    }

    async fn resolve(&mut self) {
        let chosen: Vec<_> = (0..self.model.len()).filter(|_| self.random.bool()).collect();
        let place = |number| Position {
            partition: (number % PARTITIONS) as i32,
            offset: (number / PARTITIONS) as i64,
        };
        let (fate, stage) =
            self.random.choice([(Fate::Retry, Stage::Ready), (Fate::Discard, Stage::Done)]).unwrap();
        let count = self.jobs.queue.resolve_dead(fate, Some(chosen.iter().map(place).collect()), None).await;
        let dead: Vec<_> =
            chosen.into_iter().filter(|&number| self.model[number].stage == Stage::Dead).collect();
        assert_eq!(count, Ok(dead.len() as u64));
        for number in dead {
            (self.model[number].stage, self.model[number].attempts) = (stage, 0);
        }
    }

    async fn restart(&mut self) {
        if self.random.bool() {
            self.disk.cut_power();
        }
        drop(self.jobs.broker.close().await);
        self.disk = self.disk.reboot();
        self.jobs = Jobs::of(&open(&self.disk).await);
    }

    async fn step(&mut self) {
        match self.random.u8(..40) {
            0..4 => {
                let numbers = self.model.len()..self.model.len() + self.random.usize(1..12);
                self.model.extend(numbers.clone().map(|_| Job {
                    stage: Stage::Ready,
                    attempts: 0,
                    deaths: 0,
                }));
                self.jobs.add(numbers).await;
            }
            4..19 => self.lease().await,
            19..31 => self.settle().await,
            31..37 => sleep(Duration::from_millis(self.random.u64(..600))).await,
            37..39 => self.resolve().await,
            _ => self.restart().await,
        }
        self.rest(5).await;
        let count = |is_counted: fn(Stage) -> bool| {
            self.model.iter().filter(|job| is_counted(job.stage)).count() as u64
        };
        let expected = [
            count(|stage| stage == Stage::Ready),
            count(|stage| matches!(stage, Stage::Leased(..))),
            count(|stage| matches!(stage, Stage::Waiting(_))),
            count(|stage| stage == Stage::Dead),
        ];
        assert_eq!(self.jobs.counts().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_does_what_its_model_does_through_restarts() {
    for seed in seeds() {
        println!("seed {seed}");
        fastrand::seed(seed);
        let disk = TestDisk::new(seed);
        let jobs = Jobs::create(&open(&disk).await, PARTITIONS as u32, &[("retention.ms", "500")]).await;
        let (lease_ms, backoff_ms) = (Some(LEASE_MS as u64), Some(BACKOFF_MS as u64));
        jobs.set(Change { lease_ms, backoff_ms, ..dying_after(MAX_ATTEMPTS) }).await;
        let random = fastrand::Rng::with_seed(seed);
        let mut history = History { disk, jobs, random, model: Vec::new(), leases: Vec::new() };
        for _ in 0..600 {
            history.step().await;
        }

        let mut letters = vec![0; history.model.len()];
        history.jobs.letters().await.iter().for_each(|letter| letters[number(letter)] += 1);
        assert_eq!(letters, Vec::from_iter(history.model.iter().map(|job| job.deaths)));
        assert!(letters.iter().any(|&count| count > 1));
    }
}
