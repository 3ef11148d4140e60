//! How leases begin and end.

use std::sync::Arc;

use pheme_delay::Millis;

use super::{
    Answer, Failure, Grant, Granted, Held, Lease, Queue, QueueReply, QueueStore, Run, Settle, Shed, Span,
    Stage, Tally, Unfinished,
};
use crate::queue::limits::{HISTORY_MAX_FAILURES, TICK_MAX_RUNS, UNFINISHED_MAX_BYTES};
use crate::queue::{QueueError, Settings};

const LAPSED: &str = "the lease lapsed";

impl QueueStore {
    /// Leases those of the messages that are still there for the taking.
    pub(super) fn lease(&mut self, lease: Lease, now: i64) -> Result<Granted, QueueError> {
        let (queue, tally) = self.queue_mut(lease.queue)?;
        let lease_ms = lease.lease_ms.unwrap_or(queue.definition.settings.lease_ms);
        let until = now.saturating_add_unsigned(lease_ms);
        let (token, mut grants) = (lease.token, Vec::new());
        for draw in lease.draws {
            let partition = draw.partition;
            let lane = queue.open_lane(partition);
            let is_ready = |stage| stage == Stage::Ready;
            draw.gone.into_iter().for_each(|span| drop(lane.cut(span, is_ready, tally)));
            let mut runs: Vec<_> =
                draw.again.into_iter().flat_map(|span| lane.cut(span, is_ready, tally)).collect();
            if draw.passed.start == lane.next {
                lane.next = draw.passed.end;
                runs.extend(draw.fresh.into_iter().map(Run::ready));
            }
            for run in runs {
                let attempts = run.attempts.saturating_add(1);
                grants.push(Grant { partition, span: run.span, attempt: attempts });
                lane.put(Run { stage: Stage::Leased { token, until }, attempts, ..run }, tally);
            }
        }
        Ok(Granted { token, until, lease_ms, grants })
    }

    /// Returns the messages that were not leased as the command says.
    pub(super) fn settle(&mut self, settle: Settle, now: i64) -> Result<Vec<Held>, QueueError> {
        let (queue, tally) = self.queue_mut(self.number_at(&settle.address)?)?;
        let Queue { lanes, definition, desk, .. } = queue;
        let (settings, mut lost) = (&definition.settings, Vec::new());
        for held in settle.held {
            let Some(lane) = lanes.get_mut(&held.partition).map(Arc::make_mut) else {
                lost.push(held);
                continue;
            };
            let is_held = |stage| matches!(stage, Stage::Leased { token, .. } if token == held.token);
            let mut start = held.span.start;
            for run in lane.cut(held.span, is_held, tally) {
                lost.push(Held { span: Span { start, end: run.span.start }, ..held });
                start = run.span.end;
                match &settle.unfinished {
                    None => {}
                    // A verdict that was sent before the one to keep it may arrive after.
                    Some(_) if matches!(run.stage, Stage::Leased { until: i64::MAX, .. }) => {
                        lane.put(run, tally)
                    }
                    Some(Unfinished::Release(())) => {
                        lane.put(Run { stage: Stage::Ready, attempts: run.attempts - 1, ..run }, tally);
                        desk.news.notify_one();
                    }
                    Some(Unfinished::Extend(())) => {
                        let until = now.saturating_add_unsigned(settle.time_ms.unwrap_or(settings.lease_ms));
                        lane.put(Run { stage: Stage::Leased { token: held.token, until }, ..run }, tally);
                    }
                    Some(Unfinished::Return(reason)) => {
                        lane.put(fail(run, now, reason, settle.time_ms, settings, tally), tally);
                        desk.news.notify_one();
                    }
                }
            }
            lost.push(Held { span: Span { start, end: held.span.end }, ..held });
        }
        lost.retain(|held| held.span.count() > 0);
        Ok(lost)
    }

    pub(super) fn shed(&mut self, &Shed { target, before }: &Shed) -> QueueReply {
        let numbers: Vec<_> = self.private(target.topic_id()).map(|(_, queue)| queue.number).collect();
        for number in numbers {
            let (queue, tally) = self.queue_mut(number)?;
            let lane = queue.open_lane(target.index);
            lane.cut(Span { start: 0, end: before }, |_| true, tally);
            lane.next = lane.next.max(before);
        }
        Ok(Answer::Done)
    }

    pub(super) fn tick(&mut self, now: i64) -> Answer {
        for _ in 0..TICK_MAX_RUNS {
            let Some((Millis(due), ((number, partition), start))) = self.tally.deadlines.pop_due(Millis(now))
            else {
                break;
            };
            let (queue, tally) = self.queue_mut(number).expect("a queue takes its deadlines with it");
            let lane = Arc::make_mut(queue.lanes.get_mut(&partition).expect("a deadline is a lane's"));
            let run = lane.take(start, tally);
            let run = match run.stage {
                // From the deadline, so that time in which no leader looked counts towards the back-off.
                Stage::Leased { .. } => fail(run, due, LAPSED, None, &queue.definition.settings, tally),
                _ => Run { stage: Stage::Ready, ..run },
            };
            lane.put(run, tally);
            queue.desk.news.notify_one();
        }
        Answer::Done
    }
}

/// What a run becomes when its attempt fails.
fn fail(run: Run, at: i64, reason: &str, delay_ms: Option<u64>, settings: &Settings, tally: &Tally) -> Run {
    let stage = match delay_ms.unwrap_or_else(|| settings.backoff_after_ms(run.attempts)) {
        _ if (1..=run.attempts).contains(&settings.max_attempts) => Stage::Dead,
        0 => Stage::Ready,
        delay_ms => Stage::Waiting { until: at.saturating_add_unsigned(delay_ms) },
    };
    let reason = if tally.bytes < UNFINISHED_MAX_BYTES { reason.to_owned() } else { String::new() };
    let kept = &run.history[run.history.len().saturating_sub(HISTORY_MAX_FAILURES - 1)..];
    let history = kept.iter().cloned().chain([Failure { attempt: run.attempts, at, reason }]).collect();
    Run { stage, history, ..run }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::Change;
    use crate::queue::limits::QUEUE_MAX_UNFINISHED;
    use crate::queue::state::{Address, Definition, Draw};

    #[test]
    fn a_lease_of_any_size_is_one_run_and_a_full_queue_has_room_again_once_some_are_finished() {
        let address = Address { name: "work".to_owned(), ..Address::default() };
        let (topic, settings) = (address.target.topic_id(), Settings::initial(&Change::default()));
        let mut store = QueueStore::default();
        store.add(topic, Definition { name: address.name.clone(), settings, ..Definition::default() }, &[]);
        let all = Span { start: 0, end: QUEUE_MAX_UNFINISHED as i64 };
        let lease = || {
            let draws = vec![Draw { passed: all, fresh: vec![all], ..Draw::default() }];
            Lease { queue: 1, token: 7, lease_ms: None, draws }
        };
        let state =
            |store: &QueueStore| (store.tally.deadlines.len(), store.has_room(store.numbered(1).unwrap()));

        assert_eq!(store.lease(lease(), 0).unwrap().grants.len(), 1);
        assert!(store.lease(lease(), 0).unwrap().grants.is_empty());
        assert_eq!(state(&store), (1, false));

        let held = vec![Held { partition: 0, token: 7, span: Span::of(500) }];
        assert!(store.settle(Settle { address, held, ..Settle::default() }, 0).unwrap().is_empty());
        assert_eq!(state(&store), (2, true));

        store.forget_topic(topic);
        assert_eq!((store.tally.bytes, store.tally.deadlines.len()), (0, 0));
    }
}
