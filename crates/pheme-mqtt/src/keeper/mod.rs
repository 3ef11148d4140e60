//! The work of the node that leads the shard with the sessions.

mod lookup;
mod outbox;
mod scan;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pheme_broker::{NodeId, PublishError};
use pheme_delay::Millis;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::lookup::{backlog, bodies, retained};
pub(crate) use self::outbox::posted;
pub(crate) use self::scan::Scanner;
use crate::hub::{Hub, Question};
use crate::limits::{MAX_RETAINED, NODE_GONE_AFTER, RETRY_DELAY, ROLL_CALL_INTERVAL};
use crate::shared;
use crate::state::{Action, Holder, State};

/// The longest that a timer goes without a look at the clock, which may have been set.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn run(hub: Arc<Hub>) {
    let (hub, mut leadership) = (&hub, hub.layer.watch_leadership());
    loop {
        let term = leadership.borrow_and_update().term;
        let here = Some(hub.broker.node_id());
        let is_leading = leadership.borrow().leader == here;
        let work = async {
            tokio::join!(
                persist(|| keep_time(hub)),
                persist(|| call_roll(hub)),
                persist(|| outbox::keep_posting(hub)),
                persist(|| scan::keep_retaining(hub)),
                persist(|| scan::keep_copying(hub)),
                persist(|| shared::keep_dealing(hub)),
                persist(|| shared::keep_finishing(hub)),
                persist(|| shared::keep_sweeping(hub)),
            )
        };
        let has_moved = async {
            leadership.wait_for(|now| (now.leader == here) != is_leading || now.term != term).await.is_ok()
        };
        tokio::select! {
            biased;
            is_running = has_moved => if !is_running { return },
            _ = work, if is_leading => {}
        }
    }
}

/// Starts a job again whenever the shard is unavailable to it.
async fn persist<Job: Future<Output = Result<(), PublishError>>>(job: impl Fn() -> Job) {
    while job().await.is_err() {
        sleep(RETRY_DELAY).await;
    }
}

/// Waits until `look` finds something in the state.
pub(crate) async fn until<T>(hub: &Hub, look: impl Fn(&State) -> Option<T>) -> Result<T, PublishError> {
    loop {
        match hub.layer.read(|state| look(state).ok_or_else(|| state.changes.subscribe()))? {
            Ok(found) => return Ok(found),
            Err(mut changes) => drop(changes.changed().await),
        }
    }
}

async fn keep_time(hub: &Hub) -> Result<(), PublishError> {
    loop {
        let alarm = until(hub, State::next_alarm).await?;
        let wait = alarm.since(Millis(hub.now().0));
        if wait.is_zero() {
            hub.layer.propose(&Action::Tick(()).into()).await?;
        } else {
            let is_sooner = |state: &State| state.next_alarm().filter(|&next| next < alarm);
            let _ =
                timeout(wait.min(CLOCK_CHECK_INTERVAL), until(hub, is_sooner)).await.unwrap_or(Ok(alarm))?;
        }
    }
}

/// Disconnects the clients of nodes that have restarted or gone silent, which fires their wills.
async fn call_roll(hub: &Hub) -> Result<(), PublishError> {
    let mut last_heard = BTreeMap::new();
    loop {
        let look = |state: &State| {
            Some((Vec::from_iter(state.holders.keys().copied()), state.retained.len() >= MAX_RETAINED))
        };
        let (runs, is_retained_full) =
            until(hub, |state| look(state).filter(|(runs, _)| !runs.is_empty())).await?;
        let ask = async |&(node, run): &(i32, u64)| {
            timeout(
                ROLL_CALL_INTERVAL,
                hub.ask::<bool>(NodeId(node), Question::RollCall { run, is_retained_full }),
            )
            .await
            .ok()?
            .ok()
        };
        let answers = join_all(runs.iter().map(ask).collect::<Vec<_>>()).await;
        last_heard.retain(|run, _| runs.contains(run));
        for (&(node, run), answer) in runs.iter().zip(answers) {
            let heard = last_heard.entry((node, run)).or_insert_with(Instant::now);
            if answer == Some(true) {
                *heard = Instant::now();
            } else if answer == Some(false) || heard.elapsed() >= NODE_GONE_AFTER {
                tracing::info!(node, "a node has lost its MQTT clients, whose wills now fire");
                hub.layer
                    .propose(&Action::NodeGone(Holder { node, run, ..Holder::default() }).into())
                    .await?;
            }
        }
        sleep(ROLL_CALL_INTERVAL).await;
    }
}
