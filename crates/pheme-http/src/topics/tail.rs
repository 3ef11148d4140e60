//! A live tail, as server-sent events or over a WebSocket.
//!
//! Each event is a whole page with its cursor, so a client that resumes neither misses nor repeats a
//! message. A page is read only when the connection can take it: a stalled client's backlog stays in the log.

use std::convert::Infallible;
use std::pin::pin;

use axum::body::Body;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, UPGRADE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{SinkExt, Stream, StreamExt, stream};
use pheme_broker::Unavailable;
use pheme_client::api::reading::{Edge, ReadQuery, TailQuery};
use tokio::time::timeout;

use super::read;
use super::reader::Reader;
use crate::extract::{Path, Query};
use crate::limits::{SOCKET_CLOSE_TIMEOUT, SOCKET_FRAME_MAX_BYTES, TAIL_KEEP_ALIVE_MS, TAIL_PAGE_MAX_BYTES};
use crate::login::Caller;
use crate::long_poll::LongPoll;
use crate::problem::{Code, Problem};
use crate::reply::{hold, write_json};

/// Follow a topic live
///
/// Each event's data, or each text frame of a WebSocket, is a `Page`. The last is a `Problem`, in an event
/// called `problem`. Without `from`, `offset`, `time` or `cursor`, it starts at the latest.
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/tail",
    params(
        TailQuery,
        ("Last-Event-ID" = Option<String>, Header, nullable = false, description = "A cursor, which overrides the query's start"),
    ),
    responses(
        (status = OK, description = "Server-sent events", body = String, content_type = "text/event-stream"),
        (status = SWITCHING_PROTOCOLS, description = "A WebSocket, if the request asked for one"),
    )
)]
pub(super) async fn tail(
    caller: Caller,
    Path(topic): Path<String>,
    Query(query): Query<TailQuery>,
    headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Problem> {
    let wants_socket =
        headers.get(UPGRADE).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let upgrade = wants_socket
        .then_some(upgrade)
        .transpose()
        .map_err(|refusal| Problem::invalid(refusal.body_text()))?;
    let mut query = ReadQuery::from(query);
    if let Some(cursor) = headers.get("last-event-id") {
        let cursor = Some(String::from_utf8_lossy(cursor.as_bytes()).into_owned());
        query = ReadQuery { cursor, from: None, offset: None, time: None, ..query };
    }
    let reader = read::open(caller, &topic, &query, Edge::Latest, TAIL_PAGE_MAX_BYTES).await?;
    let mut tail = Tail { reader, is_event_stream: upgrade.is_none(), stuck_pages: 0 };
    // The first page does not wait. It gives the client a cursor, or else a refusal with a status.
    let first = tail.next(None).await?;
    let pages = stream::iter([Ok(first)]).chain(tail.rest());
    Ok(match upgrade {
        None => event_stream(pages),
        Some(upgrade) => upgrade
            .read_buffer_size(SOCKET_FRAME_MAX_BYTES)
            .max_frame_size(SOCKET_FRAME_MAX_BYTES)
            .max_message_size(SOCKET_FRAME_MAX_BYTES)
            .on_upgrade(|socket| serve_socket(socket, pages)),
    })
}

struct Tail {
    reader: Reader,
    is_event_stream: bool,
    /// How many pages in a row were empty for want of a leader.
    stuck_pages: u32,
}

impl Tail {
    async fn next(&mut self, wait_ms: Option<u32>) -> Result<Bytes, Problem> {
        let caller = self.reader.caller().clone();
        if caller.ending.is_cancelled() {
            return Err(Problem::new(Code::Unavailable, "the node is stopping; resume from the last cursor"));
        }
        let found = self.reader.next(&LongPoll::new(&caller, wait_ms)?).await?;
        // An election is far shorter than this. The node may be cut off, and another may do better.
        self.stuck_pages = if found.is_stuck() { self.stuck_pages + 1 } else { 0 };
        if self.stuck_pages > 1 {
            return Err(Unavailable.into());
        }
        let cursor = self.reader.cursor();
        let mut text = Vec::with_capacity(found.json_bytes() + 2 * cursor.len());
        if self.is_event_stream {
            ["id: ", &cursor, "\ndata: "].into_iter().for_each(|part| text.extend(part.as_bytes()));
        }
        write_json(&mut text, &self.reader.page(&found, &cursor));
        if self.is_event_stream {
            text.extend(b"\n\n");
        }
        hold(text)
    }

    /// Pages until there is a problem, which comes last.
    fn rest(self) -> impl Stream<Item = Result<Bytes, Problem>> {
        stream::unfold(Some(self), |tail| async {
            let mut tail = tail?;
            let page = tail.next(Some(TAIL_KEEP_ALIVE_MS)).await;
            let tail = page.is_ok().then_some(tail);
            Some((page, tail))
        })
    }
}

fn event_stream(pages: impl Stream<Item = Result<Bytes, Problem>> + Send + 'static) -> Response {
    let last = |problem: Problem| format!("event: problem\ndata: {}\n\n", problem.into_json()).into();
    let events = pages.map(move |page| Ok::<_, Infallible>(page.unwrap_or_else(last)));
    ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store")], Body::from_stream(events))
        .into_response()
}

/// The listener closes a connection whose writes stand still.
async fn serve_socket(mut socket: WebSocket, pages: impl Stream<Item = Result<Bytes, Problem>>) {
    let mut pages = pin!(pages);
    let problem = loop {
        let sent = tokio::select! {
            page = pages.next() => match page {
                // The clone keeps the page counted for as long as the socket holds its copy.
                Some(Ok(page)) => {
                    let text = page.clone().try_into().expect("JSON is UTF-8");
                    socket.send(Message::Text(text)).await
                }
                Some(Err(problem)) => break problem,
                None => return,
            },
            frame = socket.recv() => match frame {
                // The answer to a ping or a close goes out before more is read, so that none pile up.
                Some(Ok(_)) => socket.flush().await,
                _ => return,
            },
        };
        if sent.is_err() {
            return;
        }
    };
    let code = if problem.code == Code::Unavailable { close_code::AGAIN } else { close_code::POLICY };
    let close = Message::Close(Some(CloseFrame { code, reason: problem.code.to_string().into() }));
    let farewell = async {
        socket.send(Message::text(problem.into_json())).await?;
        socket.send(close).await?;
        // Closing with unread input would reset the connection, and the client could lose the last frames.
        while socket.recv().await.transpose()?.is_some() {}
        Ok::<_, axum::Error>(())
    };
    // The client may be gone, and then there is nobody to tell.
    let _ = timeout(SOCKET_CLOSE_TIMEOUT, farewell).await;
}
