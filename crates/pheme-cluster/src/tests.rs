use bytes::Bytes;
use futures_util::future::join_all;
use openraft::testing::log::{StoreBuilder, Suite};
use pheme_storage::{Disk, IoMode, StorageError, StoreOptions, StoreSetup, TestDisk};

use crate::boot::Opener;
use crate::host::Tenant;
use crate::raft::Types;
use crate::raft::log_store::LogStore;
use crate::raft::state_machine::StateMachine;
use crate::{Boot, Clock, Cluster, ClusterOptions, Group, Machine, Step, Unavailable};

/// Appends each command to a string, and replies with the string's length.
#[derive(Default)]
struct Transcript(String);

impl Machine for Transcript {
    type Command = String;
    type Reply = usize;
    type Snapshot = String;

    fn apply(&mut self, _: Step, command: String, _: Bytes) -> usize {
        self.0 += &command;
        self.0.len()
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> String> {
        let text = self.0.clone();
        Box::new(|| text)
    }

    fn restore(&mut self, text: String) {
        self.0 = text;
    }
}

type Attach = fn(&mut Boot) -> Result<Vec<Group<Transcript>>, StorageError>;

fn opener(disk: &TestDisk, groups_if_new: usize, io: IoMode) -> Opener<Attach> {
    let setup =
        StoreSetup { options: StoreOptions { io, ..StoreOptions::tiny() }, ..StoreSetup::in_memory(disk) };
    let attach: Attach =
        |boot| (0..boot.unattached()).map(|_| boot.attach_shard(|_| Transcript::default())).collect();
    Opener { setup, options: ClusterOptions::default(), clock: Clock::default(), groups_if_new, attach }
}

async fn start(disk: &TestDisk, groups: usize, io: IoMode) -> (Cluster, Vec<Group<Transcript>>) {
    opener(disk, groups, io).open().await.unwrap()
}

fn say(group: &Group<Transcript>, text: &str) -> crate::Pending<usize> {
    group.propose(&text.to_owned())
}

struct OnTheJournal;

impl StoreBuilder<Types, LogStore, StateMachine> for OnTheJournal {
    async fn build(&self) -> Result<((), LogStore, StateMachine), openraft::StorageError<Types>> {
        let (node, ..) =
            opener(&TestDisk::new(0), 1, IoMode::Inline).recover(None, false).await.unwrap().unwrap();
        let (tenant, ..) = Tenant::new(&node, 1);
        Ok(((), LogStore(tenant.clone()), StateMachine(tenant)))
    }
}

#[tokio::test(start_paused = true)]
async fn the_journal_passes_openrafts_storage_suite() {
    Suite::test_all(OnTheJournal).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn commands_apply_in_order_and_groups_share_a_sync() {
    let disk = TestDisk::new(0);
    let (_cluster, groups) = start(&disk, 3, IoMode::Inline).await;
    let syncs = disk.syncs();

    let replies = join_all((0..300).map(|turn| say(&groups[turn % 3], "x"))).await;

    assert_eq!(replies, (0..300).map(|turn| Ok(turn / 3 + 1)).collect::<Vec<_>>());
    assert_eq!(disk.syncs() - syncs, 1);
}

#[tokio::test(start_paused = true)]
async fn an_idle_group_keeps_its_state_and_term_while_another_turns_the_journal_over() {
    let disk = TestDisk::new(0);
    let (cluster, groups) = start(&disk, 2, IoMode::Inline).await;
    say(&groups[0], "idle").await.unwrap();
    for _ in 0..500 {
        say(&groups[1], "b").await.unwrap();
    }
    let files = disk.list().unwrap();
    assert!(files.len() < 12 && files.iter().all(|(name, _)| name != "journal-0000000000"), "{files:?}");

    let (restarted, after) = start(&disk.reboot(), 9, IoMode::Inline).await;

    assert_eq!(after.len(), 2, "the number of groups is fixed at the first start");
    assert_eq!(restarted.id(), cluster.id());
    assert_eq!(after[0].machine().0, "idle");
    assert_eq!(after[1].machine().0, "b".repeat(500));
    assert!(after[0].leadership().term > groups[0].leadership().term);
    assert_eq!(after[0].leadership().leader, Some(restarted.node_id()));
}

#[tokio::test]
async fn nothing_is_answered_or_applied_while_its_sync_is_under_way() {
    let disk = TestDisk::new(0);
    let (_cluster, groups) = start(&disk, 1, IoMode::Threads).await;
    let held = disk.hold_syncs();
    let mut reply = say(&groups[0], "slow");

    assert!(tokio::time::timeout(std::time::Duration::from_millis(50), &mut reply).await.is_err());
    assert_eq!(groups[0].machine().0, "");

    drop(held);
    assert_eq!(reply.await, Ok(4));
}

#[tokio::test(start_paused = true)]
async fn after_a_failed_sync_nothing_more_is_acknowledged() {
    let disk = TestDisk::new(0);
    let (cluster, groups) = start(&disk, 2, IoMode::Inline).await;
    disk.fail_next_sync();

    assert_eq!(say(&groups[0], "lost").await, Err(Unavailable));
    assert_eq!(say(&groups[1], "refused").await, Err(Unavailable));
    assert!(cluster.store().stopped().await.to_string().starts_with("cannot sync journal-"));
    assert!(cluster.close().await.is_err());
}
