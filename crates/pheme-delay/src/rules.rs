//! When something is due, and when it has expired.

use std::time::Duration;

/// A point in time, in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Millis(pub i64);

impl Millis {
    /// The earliest time there is.
    pub const MIN: Self = Self(i64::MIN);
    /// The latest time there is. What expires then never expires.
    pub const MAX: Self = Self(i64::MAX);

    /// How long it is from `earlier` to this time, or zero if `earlier` is in fact later.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.max(earlier).0.abs_diff(earlier.0))
    }
}

/// The time at which something stamped `timestamp` has waited out `delay`, at most [`Millis::MAX`].
///
/// Part of a millisecond counts as a whole one, so that nothing is early.
///
/// ```
/// use std::time::Duration;
/// use pheme_delay::{Millis, due_at, is_due};
///
/// let due = due_at(Millis(1_000), Duration::from_millis(40));
/// assert!(!is_due(due, Millis(1_039)));
/// assert!(is_due(due, Millis(1_040)));
/// ```
#[inline]
pub fn due_at(timestamp: Millis, delay: Duration) -> Millis {
    let rounded_up = delay.saturating_add(Duration::from_nanos(999_999));
    Millis(timestamp.0.saturating_add_unsigned(whole_ms(rounded_up)))
}

/// The last time at which something stamped `timestamp` is within its `lifetime`, at most [`Millis::MAX`].
///
/// ```
/// use std::time::Duration;
/// use pheme_delay::{Millis, expires_at, is_expired};
///
/// let expires = expires_at(Millis(1_000), Duration::from_millis(40));
/// assert!(!is_expired(expires, Millis(1_040)));
/// assert!(is_expired(expires, Millis(1_041)));
/// ```
#[inline]
pub fn expires_at(timestamp: Millis, lifetime: Duration) -> Millis {
    Millis(timestamp.0.saturating_add_unsigned(whole_ms(lifetime)))
}

/// Whether something may be delivered: from the millisecond `due` on.
#[inline]
pub fn is_due(due: Millis, now: Millis) -> bool {
    now >= due
}

/// Whether something may no longer be delivered: once the millisecond `expires` is over.
#[inline]
pub fn is_expired(expires: Millis, now: Millis) -> bool {
    now > expires
}

#[inline]
pub(crate) fn whole_ms(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
