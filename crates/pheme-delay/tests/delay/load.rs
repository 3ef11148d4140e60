use std::time::Duration;

use pheme_delay::{DecodeError, LoadHistory, Millis};
use proptest::collection::vec;
use proptest::prelude::*;

/// Tries a window from every call.
pub(crate) fn naive_peak(calls: &[(i64, u64)], window_ms: u64) -> u64 {
    let from = |start: i64| {
        let inside = calls.iter().filter(|call| call.0 >= start && call.0.abs_diff(start) <= window_ms);
        inside.map(|call| call.1).sum()
    };
    calls.iter().map(|call| from(call.0)).max().unwrap_or(0)
}

/// Calls under a clock that mostly creeps forward, and sometimes leaps either way.
fn calls(most: usize) -> impl Strategy<Value = Vec<(i64, u64)>> {
    let step = prop_oneof![60 => 0..4_i64, 4 => -3..0_i64, 1 => -900..900_i64];
    vec((step, 0..300_u64), 0..most).prop_map(|steps| {
        let mut now = -50;
        let advance = |(step, count)| {
            now += step;
            (now, count)
        };
        steps.into_iter().map(advance).collect()
    })
}

fn record(mut history: LoadHistory, calls: &[(i64, u64)]) -> LoadHistory {
    calls.iter().for_each(|&(now, count)| history.record(Millis(now), count));
    history
}

proptest! {
    #![proptest_config(crate::seeded(40))]

    #[test]
    fn the_peak_is_that_of_the_calls_within_the_horizon(
        calls in calls(1_500),
        horizon_ms in prop_oneof![0..2_000_i64, Just(1 << 40)],
        window_ms in prop_oneof![0..5_u64, 0..3_000_u64],
    ) {
        let mut kept: Vec<(i64, u64)> = Vec::new();
        for &call in &calls {
            kept.retain(|old| call.0 - old.0 <= horizon_ms);
            kept.push(call);
        }
        let history = record(LoadHistory::with_horizon(Duration::from_millis(horizon_ms as u64)), &calls);
        prop_assert_eq!(history.peak(Duration::from_millis(window_ms)), naive_peak(&kept, window_ms));
        prop_assert_eq!(history.peak(Duration::MAX), kept.iter().map(|call| call.1).sum::<u64>());
    }

    #[test]
    fn several_histories_peak_as_one(several in vec(calls(200), 0..5), window_ms in 0..50_u64) {
        let histories: Vec<_> = several.iter().map(|calls| record(LoadHistory::new(), calls)).collect();
        let peak = LoadHistory::peak_of(&histories, Duration::from_millis(window_ms));
        prop_assert_eq!(peak, naive_peak(&several.concat(), window_ms));
    }

    #[test]
    fn a_restored_history_goes_on_as_the_original_does(calls in calls(1_500), horizon_ms in 0..3_000_u64) {
        let (before, after) = calls.split_at(calls.len() / 2);
        let original = record(LoadHistory::with_horizon(Duration::from_millis(horizon_ms)), before);
        let restored = LoadHistory::from_bytes(&original.to_bytes()).unwrap();
        prop_assert_eq!(record(restored, after).to_bytes(), record(original, after).to_bytes());
    }
}

#[test]
fn the_stored_form_stays_the_same() {
    let history = record(LoadHistory::with_horizon(Duration::from_millis(100)), &[(300, 1), (305, 200)]);
    let stored = [1, 100, 0xac, 2, 1, 5, 0xc8, 1];
    assert_eq!(history.to_bytes(), stored);
    assert_eq!(LoadHistory::from_bytes(&stored), Ok(history));
}

#[test]
fn bytes_that_are_no_history_are_refused() {
    assert_eq!(LoadHistory::from_bytes(&[2, 0]), Err(DecodeError::UnknownVersion(2)));
    let too_large = [&[1], &[0xff; 9][..], &[2]].concat();
    for bytes in [&[][..], &[1], &[1, 9, 5], &[1, 9, 5, 0x80], &[1, 9, 5, 1, 0, 1], &too_large] {
        assert_eq!(LoadHistory::from_bytes(bytes), Err(DecodeError::Damaged), "{bytes:?}");
    }
}

#[test]
fn extreme_times_and_counts_do_not_overflow() {
    let history = record(LoadHistory::new(), &[(i64::MAX, u64::MAX), (i64::MIN, 2), (i64::MAX, 1)]);
    assert_eq!(history.peak(Duration::MAX), u64::MAX);
    assert_eq!(LoadHistory::from_bytes(&history.to_bytes()), Ok(history));
}
