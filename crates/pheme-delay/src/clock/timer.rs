//! The one thread that rings the alarms of all real-time clocks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Alarm;
use crate::wakers::Wakers;

/// How long the thread stays without alarms, so that a queue in use does not start one for each wait.
const LINGER: Duration = Duration::from_secs(5);

static TIMER: Mutex<Timer> = Mutex::new(Timer { alarms: Wakers::new(), is_running: false });
static HAS_EARLIER_ALARM: Condvar = Condvar::new();

struct Timer {
    alarms: Wakers<Instant>,
    is_running: bool,
}

pub(super) fn set(after: Duration, waker: Waker) -> Alarm {
    let time = Instant::now() + after;
    let mut timer = TIMER.lock();
    if !timer.is_running {
        let thread = thread::Builder::new().name("pheme-delay".to_owned());
        thread.spawn(run).expect("the system refused a thread for the delay queues' alarms");
        timer.is_running = true;
    }
    if timer.alarms.first_rank().is_none_or(|first| time < first) {
        HAS_EARLIER_ALARM.notify_one();
    }
    let place = timer.alarms.push(time, waker);
    Alarm::new(move || {
        let _dropped_once_unlocked = TIMER.lock().alarms.remove(place);
    })
}

fn run() {
    let mut timer = TIMER.lock();
    loop {
        if let Some(waker) = timer.alarms.pop_up_to(Instant::now()) {
            // One queue's item that panics as it is dropped must not end the alarms of all the others.
            MutexGuard::unlocked(&mut timer, || drop(catch_unwind(AssertUnwindSafe(|| waker.wake()))));
        } else if let Some(first) = timer.alarms.first_rank() {
            HAS_EARLIER_ALARM.wait_until(&mut timer, first);
        } else if HAS_EARLIER_ALARM.wait_for(&mut timer, LINGER).timed_out() && timer.alarms.is_empty() {
            timer.is_running = false;
            return;
        }
    }
}
