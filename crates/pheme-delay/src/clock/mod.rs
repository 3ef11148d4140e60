//! Where a queue gets the time, and how it is woken at a later one.

mod manual;
mod timer;

use std::fmt;
use std::task::Waker;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use self::manual::ManualClock;
use crate::Millis;
use crate::rules::whole_ms;

/// The longest that an alarm trusts a clock to keep pace with real time. A step is noticed within this.
const TRUSTED_SPAN: Duration = Duration::from_secs(1);

/// A source of time, which may step either way. Any `Fn() -> Millis` is one.
///
/// ```
/// use std::time::{Duration, Instant};
/// use pheme_delay::{Message, Millis, TimeDelayQueue};
///
/// let started = Instant::now();
/// let uptime = move || Millis(started.elapsed().as_millis() as i64);
/// let queue = TimeDelayQueue::with_clock(Duration::from_millis(5), uptime);
/// queue.add(Message::new(1, uptime(), ()));
/// queue.wait_next();
/// assert!(uptime() >= Millis(5));
/// ```
pub trait Clock: Send + Sync + 'static {
    /// The time.
    fn now(&self) -> Millis;

    /// Arranges to wake `waker` when the clock reaches `time`. Waking it early does no harm.
    ///
    /// It must not be woken from within this call. The caller reads the clock again afterwards, and so
    /// sees for itself if `time` has come already.
    ///
    /// The default suits a clock that runs in real time. It uses one thread for the whole process, which
    /// lives only while there are alarms, and panics if that thread cannot be started.
    fn set_alarm(&self, time: Millis, waker: Waker) -> Alarm {
        timer::set(time.since(self.now()).min(TRUSTED_SPAN), waker)
    }
}

impl<F: Fn() -> Millis + Send + Sync + 'static> Clock for F {
    fn now(&self) -> Millis {
        self()
    }
}

/// The operating system's wall clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    #[inline]
    fn now(&self) -> Millis {
        Millis(match SystemTime::now().duration_since(UNIX_EPOCH) {
            Ok(since) => 0_i64.saturating_add_unsigned(whole_ms(since)),
            Err(before) => 0_i64.saturating_sub_unsigned(whole_ms(before.duration())),
        })
    }
}

/// A wake-up that a [`Clock`] has arranged. Dropping it calls the wake-up off.
#[must_use]
pub struct Alarm(Option<Box<dyn FnOnce() + Send>>);

impl Alarm {
    /// An alarm that runs `cancel` when it is dropped, whether or not it has rung.
    pub fn new(cancel: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(cancel)))
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some(cancel) = self.0.take() {
            cancel();
        }
    }
}

impl fmt::Debug for Alarm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Alarm").finish_non_exhaustive()
    }
}
