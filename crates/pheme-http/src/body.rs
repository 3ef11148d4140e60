//! Reading a request's body, within bounds on its size, on its pace and on all bodies together.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use crate::limits::{
    BODIES_MAX_BYTES, BODY_GRACE, BODY_MIN_BYTES_PER_SECOND, BODY_ROOM_TIMEOUT, SMALL_BYTES,
};
use crate::problem::{Code, Problem};

/// It bounds the memory of the process, so there is one however many listeners there are.
static ROOM: Semaphore = Semaphore::const_new(BODIES_MAX_BYTES);

/// A body's share of the room for all, given back when dropped.
pub(crate) type Share<'a> = Option<SemaphorePermit<'a>>;

pub(crate) async fn read(body: Body, max_bytes: usize) -> Result<(Bytes, Share<'static>), Problem> {
    read_within(&ROOM, body, max_bytes).await
}

/// Room is taken once, for all that the body may come to, so that half-read bodies never wait for each other.
async fn read_within(
    room: &Semaphore,
    mut body: Body,
    max_bytes: usize,
) -> Result<(Bytes, Share<'_>), Problem> {
    let too_large = || Problem::new(Code::TooLarge, format!("this body may have at most {max_bytes} bytes"));
    let declared = body.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
    let most_bytes = declared.unwrap_or(max_bytes);
    if most_bytes > max_bytes {
        return Err(too_large());
    }
    let (mut whole, mut share) = (Vec::new(), None);
    let mut deadline = Instant::now() + BODY_GRACE;
    while !body.is_end_stream() {
        let frame = timeout_at(deadline, body.frame()).await;
        let Some(frame) =
            frame.map_err(|_| Problem::new(Code::Timeout, "the body did not arrive in time"))?
        else {
            break;
        };
        let frame = frame.map_err(|error| Problem::invalid(format!("the body is broken: {error}")))?;
        let Ok(piece) = frame.into_data() else { continue };
        let bytes = whole.len() + piece.len();
        if bytes > max_bytes {
            return Err(too_large());
        }
        if bytes > SMALL_BYTES && share.is_none() {
            share = Some(wait_for(room, most_bytes).await?);
            whole.reserve_exact(declared.map_or(0, |declared| declared - whole.len()));
            deadline = deadline.max(Instant::now() + BODY_GRACE);
        }
        if declared == Some(piece.len()) {
            return Ok((piece, share));
        }
        whole.extend_from_slice(&piece);
        deadline += Duration::from_secs(piece.len() as u64) / BODY_MIN_BYTES_PER_SECOND as u32;
    }
    let share = share.and_then(|mut share| share.split(whole.len()));
    Ok((whole.into(), share))
}

async fn wait_for(room: &Semaphore, bytes: usize) -> Result<SemaphorePermit<'_>, Problem> {
    let share = timeout(BODY_ROOM_TIMEOUT, room.acquire_many(bytes as u32)).await;
    share.ok().and_then(Result::ok).ok_or_else(|| {
        Problem::new(Code::Unavailable, "the node is taking in as many large bodies as it may; try again")
    })
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{StreamExt, stream};
    use tokio::time::sleep;

    use super::*;

    const LARGE_BYTES: usize = 4 * SMALL_BYTES;

    /// A body of unknown length, with one piece a second.
    fn paced(pieces: usize, piece_bytes: usize) -> Body {
        Body::from_stream(stream::iter(0..pieces).then(move |_| async move {
            sleep(Duration::from_secs(1)).await;
            Ok::<_, Infallible>(vec![0; piece_bytes])
        }))
    }

    async fn outcome(room: &Semaphore, body: Body, max_bytes: usize) -> Result<usize, Code> {
        let read = read_within(room, body, max_bytes).await;
        read.map(|(bytes, _)| bytes.len()).map_err(|problem| problem.code)
    }

    #[tokio::test(start_paused = true)]
    async fn a_trickle_times_out_and_a_steady_body_takes_as_long_as_it_needs() {
        let (room, pace) = (Semaphore::new(BODIES_MAX_BYTES), BODY_MIN_BYTES_PER_SECOND);
        assert_eq!(outcome(&room, paced(60, 1), 100 * pace).await, Err(Code::Timeout));
        assert_eq!(outcome(&room, paced(60, pace), 100 * pace).await, Ok(60 * pace));
        assert_eq!(outcome(&room, paced(60, pace), 59 * pace).await, Err(Code::TooLarge));
        assert_eq!(room.available_permits(), BODIES_MAX_BYTES);
    }

    #[tokio::test(start_paused = true)]
    async fn with_no_room_large_bodies_are_refused_and_small_ones_go_on() {
        let room = Semaphore::new(LARGE_BYTES);
        let of = |bytes| Body::from(vec![0; bytes]);
        let first = read_within(&room, paced(2, SMALL_BYTES), LARGE_BYTES).await.unwrap();
        assert_eq!(room.available_permits(), 2 * SMALL_BYTES);

        assert_eq!(outcome(&room, of(LARGE_BYTES), LARGE_BYTES).await, Err(Code::Unavailable));
        assert_eq!(outcome(&room, of(SMALL_BYTES), LARGE_BYTES).await, Ok(SMALL_BYTES));
        drop(first);
        assert_eq!(outcome(&room, of(LARGE_BYTES), LARGE_BYTES).await, Ok(LARGE_BYTES));
    }
}
