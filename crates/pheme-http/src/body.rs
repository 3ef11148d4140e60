//! Reading a request's body, within bounds on its size, on its pace and on all bodies together.
//!
//! A body takes room as it arrives, so one that stalls holds little. Half-read bodies could then fill the room
//! and wait for each other. So a body that finds none moves to a reserve, where it waits once for all it needs.
//!
//! Before any of that, it waits once for all that it may come to within its account's own bound.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use crate::limits::{
    ACCOUNT_BODIES_MAX_BYTES, BODIES_MAX_BYTES, BODIES_RESERVE_BYTES, BODY_GRACE, BODY_MIN_BYTES_PER_SECOND,
    BODY_ROOM_TIMEOUT, SMALL_BYTES,
};
use crate::problem::{Code, Problem};

/// It bounds the memory of the process, so there is one however many listeners there are.
static ROOM: Room = Room::new(BODIES_MAX_BYTES, BODIES_RESERVE_BYTES);

/// How many times what has arrived of a body is made room for, so that it is seldom moved.
const GROWTH: usize = 4;

/// A body's share of the room for all, given back when dropped.
#[derive(Default)]
pub(crate) struct Share<'a> {
    of_all: Option<SemaphorePermit<'a>>,
    of_account: Option<OwnedSemaphorePermit>,
}

/// `admit` is asked only about a body that needs room. It names the account to count that against, or refuses.
pub(crate) async fn read<'a>(
    body: Body,
    max_bytes: usize,
    admit: impl Fn() -> Result<&'a str, Problem>,
) -> Result<(Bytes, Share<'static>), Problem> {
    ROOM.read(body, max_bytes, admit).await
}

struct Room {
    common: Semaphore,
    reserve: Semaphore,
    /// What is left to each account that has a large body under way.
    accounts: Mutex<BTreeMap<String, Weak<Semaphore>>>,
}

impl Room {
    const fn new(common_bytes: usize, reserve_bytes: usize) -> Self {
        Self {
            common: Semaphore::const_new(common_bytes),
            reserve: Semaphore::const_new(reserve_bytes),
            accounts: Mutex::new(BTreeMap::new()),
        }
    }

    async fn read<'a>(
        &self,
        mut body: Body,
        max_bytes: usize,
        admit: impl Fn() -> Result<&'a str, Problem>,
    ) -> Result<(Bytes, Share<'_>), Problem> {
        let too_large =
            || Problem::new(Code::TooLarge, format!("this body may have at most {max_bytes} bytes"));
        let too_slow = |_| Problem::new(Code::Timeout, "the body did not arrive in time");
        let declared = body.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        let most_bytes = declared.unwrap_or(max_bytes);
        if most_bytes > max_bytes {
            return Err(too_large());
        }
        let (mut whole, mut share) = (Vec::new(), Share::default());
        let mut deadline = Instant::now() + BODY_GRACE;
        while !body.is_end_stream()
            && let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)?
        {
            let frame = frame.map_err(|error| Problem::invalid(format!("the body is broken: {error}")))?;
            let Ok(piece) = frame.into_data() else { continue };
            let bytes = whole.len() + piece.len();
            if bytes > max_bytes {
                return Err(too_large());
            }
            if bytes > whole.capacity() {
                let capacity = (GROWTH * bytes).min(if bytes > SMALL_BYTES {
                    most_bytes
                } else {
                    SMALL_BYTES.min(most_bytes)
                });
                if capacity > SMALL_BYTES && share.of_account.is_none() {
                    let left = match admit() {
                        Ok(account) => self.left_to(account),
                        Err(refusal) => return Err(Box::pin(discard(body, refusal)).await),
                    };
                    share.of_account =
                        Some(Box::pin(wait(left.acquire_many_owned(most_bytes as u32))).await?);
                    deadline = deadline.max(Instant::now() + BODY_GRACE);
                }
                if capacity > SMALL_BYTES && !self.try_grow(&mut share.of_all, capacity) {
                    share.of_all = Some(wait(self.reserve.acquire_many(most_bytes as u32)).await?);
                    deadline = deadline.max(Instant::now() + BODY_GRACE);
                }
                if declared == Some(piece.len()) {
                    return Ok((piece, share));
                }
                whole.reserve_exact(capacity - whole.len());
            }
            whole.extend_from_slice(&piece);
            deadline += Duration::from_secs(piece.len() as u64) / BODY_MIN_BYTES_PER_SECOND as u32;
        }
        Ok((whole.into(), share))
    }

    /// A share of the reserve is always large enough, so the two kinds are never merged.
    fn try_grow<'a>(&'a self, share: &mut Option<SemaphorePermit<'a>>, bytes: usize) -> bool {
        let held_bytes = share.as_ref().map_or(0, SemaphorePermit::num_permits);
        if held_bytes < bytes {
            let Ok(mut grown) = self.common.try_acquire_many((bytes - held_bytes) as u32) else {
                return false;
            };
            share.take().into_iter().for_each(|held| grown.merge(held));
            *share = Some(grown);
        }
        true
    }

    fn left_to(&self, account: &str) -> Arc<Semaphore> {
        let mut accounts = self.accounts.lock();
        accounts.get(account).and_then(Weak::upgrade).unwrap_or_else(|| {
            accounts.retain(|_, left| left.strong_count() > 0);
            let left = Arc::new(Semaphore::new(ACCOUNT_BODIES_MAX_BYTES));
            accounts.insert(account.to_owned(), Arc::downgrade(&left));
            left
        })
    }
}

async fn wait<T>(room: impl Future<Output = Result<T, AcquireError>>) -> Result<T, Problem> {
    timeout(BODY_ROOM_TIMEOUT, room).await.ok().and_then(Result::ok).ok_or_else(|| {
        Problem::new(Code::Unavailable, "the node is taking in as many large bodies as it may; try again")
    })
}

/// A client that is still sending would see a broken connection instead of the refusal.
async fn discard(mut body: Body, refusal: Problem) -> Problem {
    let _ = timeout(BODY_GRACE, async { while let Some(Ok(_)) = body.frame().await {} }).await;
    refusal
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::future::join_all;
    use futures_util::{StreamExt, stream};
    use tokio::time::sleep;

    use super::*;

    const LARGE_BYTES: usize = 16 * SMALL_BYTES;

    /// A body of unknown length, with one piece a second.
    fn paced(pieces: usize, piece_bytes: usize) -> Body {
        Body::from_stream(stream::iter(0..pieces).then(move |_| async move {
            sleep(Duration::from_secs(1)).await;
            Ok::<_, Infallible>(vec![0; piece_bytes])
        }))
    }

    async fn outcome(room: &Room, body: Body, max_bytes: usize) -> Result<usize, Code> {
        room.read(body, max_bytes, || Ok(""))
            .await
            .map(|(bytes, _)| bytes.len())
            .map_err(|problem| problem.code)
    }

    #[tokio::test(start_paused = true)]
    async fn a_trickle_times_out_and_a_steady_body_takes_as_long_as_it_needs() {
        let (room, pace) = (Room::new(BODIES_MAX_BYTES, 0), BODY_MIN_BYTES_PER_SECOND);
        assert_eq!(outcome(&room, paced(60, 1), 100 * pace).await, Err(Code::Timeout));
        assert_eq!(outcome(&room, paced(60, pace), 100 * pace).await, Ok(60 * pace));
        assert_eq!(outcome(&room, paced(60, pace), 59 * pace).await, Err(Code::TooLarge));
        assert_eq!(room.common.available_permits(), BODIES_MAX_BYTES);
    }

    #[tokio::test(start_paused = true)]
    async fn half_read_bodies_that_fill_the_room_all_finish() {
        let room = Room::new(LARGE_BYTES, LARGE_BYTES);
        let bodies = (0..3).map(|_| outcome(&room, paced(5, 2 * SMALL_BYTES), LARGE_BYTES));
        assert_eq!(join_all(bodies).await, [Ok(10 * SMALL_BYTES); 3]);
    }

    #[tokio::test(start_paused = true)]
    async fn with_no_room_large_bodies_are_refused_and_small_ones_go_on() {
        let room = Room::new(LARGE_BYTES, LARGE_BYTES);
        let of = |bytes| Body::from(vec![0; bytes]);
        let first = room.read(of(LARGE_BYTES), LARGE_BYTES, || Ok("")).await.unwrap();
        let _second = room.read(of(LARGE_BYTES), LARGE_BYTES, || Ok("")).await.unwrap();

        assert_eq!(outcome(&room, of(SMALL_BYTES + 1), LARGE_BYTES).await, Err(Code::Unavailable));
        assert_eq!(outcome(&room, of(SMALL_BYTES), LARGE_BYTES).await, Ok(SMALL_BYTES));
        drop(first);
        assert_eq!(outcome(&room, of(LARGE_BYTES), LARGE_BYTES).await, Ok(LARGE_BYTES));
    }

    #[tokio::test(start_paused = true)]
    async fn one_account_cannot_take_all_the_room_and_one_that_is_refused_takes_none() {
        let room = Room::new(BODIES_MAX_BYTES, 0);
        let read = async |account: Result<&'static str, Code>, max_bytes| {
            let admit = || account.map_err(|code| Problem::new(code, ""));
            room.read(paced(1, LARGE_BYTES), max_bytes, admit).await.map_err(|problem| problem.code)
        };
        let first = read(Ok("billing"), ACCOUNT_BODIES_MAX_BYTES).await.unwrap();
        assert_eq!(read(Ok("billing"), LARGE_BYTES).await.err(), Some(Code::Unavailable));
        assert_eq!(read(Err(Code::Forbidden), LARGE_BYTES).await.err(), Some(Code::Forbidden));
        assert!(read(Ok("admin"), LARGE_BYTES).await.is_ok());
        drop(first);
        assert!(read(Ok("billing"), LARGE_BYTES).await.is_ok());
    }
}
