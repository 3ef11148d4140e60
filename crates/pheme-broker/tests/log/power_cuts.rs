//! A mixed workload, interrupted at each of its writes and syncs in turn.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use pheme_broker::batch::{Compression, Producer};
use pheme_broker::group::Committed;
use pheme_broker::{Broker, Offset};
use pheme_storage::TestDisk;

use crate::support::{Row, Stream, batch_of, new_topic, seeds, tiny, try_open};

const ROUNDS: usize = 18;
const STREAMS: [(&str, i32); 5] =
    [("plain", 0), ("plain", 1), ("plain", 2), ("compacted", 0), ("bounded", 0)];
type Settings = &'static [(&'static str, &'static str)];
const TOPICS: [(&str, u32, Settings); 4] = [
    ("plain", 3, &[("segment.bytes", "8000")]),
    (
        "compacted",
        1,
        &[("cleanup.policy", "compact"), ("segment.ms", "900"), ("min.cleanable.dirty.ratio", "0")],
    ),
    ("bounded", 1, &[("retention.bytes", "6000"), ("segment.bytes", "3000")]),
    ("doomed", 1, &[]),
];

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// What one idempotent producer sent to one partition, and how much of it was acknowledged.
#[derive(Default)]
struct Sent {
    batches: Vec<(Offset, Bytes)>,
    rows: Vec<Row>,
    acknowledged_batches: usize,
    /// The last offset committed for the partition that was acknowledged, and the last attempted.
    committed: (Option<Offset>, Option<Offset>),
}

/// What the clients were told.
#[derive(Default)]
struct Ledger {
    streams: [Sent; STREAMS.len()],
    /// Whether each topic exists, where that is certain.
    exists: BTreeMap<&'static str, bool>,
}

async fn run_workload(disk: &TestDisk, seed: u64, ledger: &mut Ledger) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut broker = try_open(tiny(disk)).await?;
    for (name, partitions, settings) in TOPICS {
        broker.create_topic(new_topic(name, partitions, settings)).await?;
        ledger.exists.insert(name, true);
    }
    let producer = broker.new_producer_id().await?.0;
    for round in 0..ROUNDS {
        let turns = STREAMS.iter().zip(&mut ledger.streams).map(|(&(name, index), sent)| {
            take_turn(Stream::of(&broker, name, index), producer, sent, random.fork())
        });
        join_all(turns).await.into_iter().collect::<Outcome>()?;
        match round {
            2 => drop(
                Stream::of(&broker, "doomed", 0)
                    .send(batch_of(Compression::None, None, &[(0, "k", None)]))
                    .await?,
            ),
            6 => {
                broker.close().await?;
                broker = try_open(tiny(disk)).await?;
            }
            10 => {
                ledger.exists.remove("doomed");
                broker.delete_topic(Stream::of(&broker, "doomed", 0).topic.id).await?;
                ledger.exists.insert("doomed", false);
            }
            _ => tokio::time::sleep(Duration::from_millis(random.u64(..900))).await,
        }
    }
    Ok(broker.close().await?)
}

/// Sends a few batches without waiting in between, then perhaps commits an offset.
async fn take_turn(stream: Stream, producer: i64, sent: &mut Sent, mut random: fastrand::Rng) -> Outcome {
    let mut receipts = Vec::new();
    for _ in 0..random.usize(..3) {
        let base = sent.rows.len();
        let row = |offset: usize| {
            (
                offset as i64,
                format!("k{}", random.u8(..4)),
                Some(format!("{offset} ").repeat(random.usize(..400))),
            )
        };
        sent.rows.extend((base..=base + sent.batches.len() % 3).map(row));
        let records: Vec<_> =
            sent.rows[base..].iter().map(|(_, key, value)| (0, key.as_str(), value.as_deref())).collect();
        let batch = batch_of(
            Compression::None,
            Some(Producer { id: producer, epoch: 0, base_sequence: base as i32 }),
            &records,
        );
        sent.batches.push((Offset(base as i64), batch.clone()));
        receipts.push(stream.broker.publish(&stream.topic, stream.partition, batch).await?);
    }
    for receipt in receipts {
        assert_eq!(receipt.await?.base_offset, sent.batches[sent.acknowledged_batches].0);
        sent.acknowledged_batches += 1;
    }
    if random.bool() {
        let offset = Offset(sent.rows.len() as i64);
        sent.committed.1 = Some(offset);
        let offsets = vec![(stream.partition, Committed::new(offset, None, "")?)];
        stream.broker.groups().commit("readers", None, offsets).await?.remove(0)?;
        sent.committed.0 = Some(offset);
    }
    Ok(())
}

/// Checks that all that was acknowledged is there, and that retrying the rest stores it once.
async fn verify(broker: &Broker, ledger: &Ledger) -> Outcome {
    let require = |holds: bool, what: String| if holds { Ok(()) } else { Err(what) };
    for (name, &exists) in &ledger.exists {
        require(broker.topic(name).is_some() == exists, format!("topic {name} should exist: {exists}"))?;
    }
    for (&(name, index), sent) in
        STREAMS.iter().zip(&ledger.streams).filter(|(_, sent)| !sent.rows.is_empty())
    {
        let stream = Stream::of(broker, name, index);
        let unsure = &sent.batches[sent.acknowledged_batches..];
        let acknowledged_end = unsure.first().map_or(sent.rows.len() as i64, |(base, _)| base.0);
        require(stream.bounds().1 >= acknowledged_end, format!("{name}-{index} lost acknowledged records"))?;
        for (base, batch) in &sent.batches[sent.acknowledged_batches.saturating_sub(1)..] {
            require(
                stream.send(batch.clone()).await?.base_offset == *base,
                format!("{name}-{index} moved a batch"),
            )?;
        }

        let (start, _) = stream.bounds();
        let found = stream.try_read(start, 3000).await?;
        let is_replaced = |row: &Row| sent.rows[row.0 as usize + 1..].iter().any(|later| later.1 == row.1);
        let may_be_gone = |row: &Row| match name {
            "compacted" => is_replaced(row),
            "bounded" => row.0 < start,
            _ => false,
        };
        let expected = sent.rows.iter().filter(|row| found.contains(row) || !may_be_gone(row));
        require(found.iter().eq(expected), format!("{name}-{index} does not hold what was sent"))?;
        let kept_bytes: usize =
            sent.batches.iter().filter(|(base, _)| base.0 >= start).map(|(_, batch)| batch.len()).sum();
        require(start == 0 || kept_bytes >= 6000, format!("{name}-{index} was trimmed too far"))?;

        let committed =
            broker.groups().committed("readers", stream.partition)?.map(|committed| committed.offset());
        let is_right = committed == sent.committed.0 || committed == sent.committed.1;
        require(is_right, format!("{name}-{index} lost its committed offset"))?;
    }
    Ok(())
}

/// Runs the workload with `fault` armed for each number in turn, until one is past its end. After
/// each, the power goes, and goes again during recovery. Returns how many faults were survived.
fn survive_each(seed: u64, fault: impl Fn(&TestDisk, u64)) -> Outcome<u64> {
    for number in 1.. {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        let run = async {
            let (disk, mut ledger) = (TestDisk::new(seed), Ledger::default());
            fault(&disk, number);
            let finished = run_workload(&disk, seed, &mut ledger).await.is_ok();
            let recovering = disk.reboot();
            recovering.cut_power_at(1 + number % 24);
            drop(try_open(tiny(&recovering)).await);
            verify(&try_open(tiny(&recovering.reboot())).await?, &ledger).await.map(|()| finished)
        };
        if runtime.block_on(run).map_err(|error| format!("seed {seed}, fault {number}: {error}"))? {
            return Ok(number - 1);
        }
    }
    unreachable!("the workload ends")
}

#[test]
fn a_power_cut_at_any_write_or_sync_loses_nothing_acknowledged() {
    for seed in seeds() {
        let cuts = survive_each(seed, TestDisk::cut_power_at).unwrap();
        println!("seed {seed}: {cuts} power cuts");
        assert!(cuts > 250);
    }
}

#[test]
fn a_failure_of_any_sync_loses_nothing_acknowledged() {
    for seed in seeds() {
        let failures = survive_each(1000 + seed, TestDisk::fail_sync).unwrap();
        println!("seed {seed}: {failures} failed syncs");
        assert!(failures > 100);
    }
}

#[test]
fn the_power_cuts_find_a_loss_if_any_kind_of_file_goes_unsynced() {
    for kind in ["journal-", "segment-", "checkpoint", "keyring"] {
        let outcome = survive_each(0, |disk, change| {
            disk.skip_syncs_of(kind);
            disk.cut_power_at(change);
        });
        println!("without syncs of {kind}: {}", outcome.expect_err(kind));
    }
}
