//! Finding the peer address of a node that is known by its HTTP address.

use std::error::Error;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::Request;
use hyper::header::{CONNECTION, HOST};
use hyper_util::rt::TokioIo;
use pheme_broker::cluster::{AdminError, Cluster, NodeState, Profile, Status};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::limits::{QUESTION_TIMEOUT, STATUS_MAX_BYTES};
use crate::problem::{Code, Problem};

/// The peer address of the node whose HTTP listener is at `address`, if `cluster` can use it.
pub(super) async fn peer_address(address: &str, cluster: &Cluster) -> Result<String, Problem> {
    let is_joining =
        || Problem::new(Code::Unavailable, "that node is starting or joining a cluster; try again");
    let answer =
        timeout(QUESTION_TIMEOUT, ask_status(address)).await.unwrap_or_else(|_| Err("silence".into()));
    let fresh = answer.map_err(|reason| {
        let advice = "if that node is up, and has TLS or a login, give its peer address";
        Problem::new(Code::NoHttpAnswer, format!("cannot ask {address:?} over HTTP: {reason}; {advice}"))
    })?;
    let fresh = fresh.ok_or_else(is_joining)?;
    let peer = &fresh.nodes.iter().find(|node| node.id == fresh.node).ok_or_else(is_joining)?.peer;
    if peer.is_empty() {
        return Err(Problem::new(Code::Conflict, "that node's peer port is off; start it with --peer"));
    }
    Profile { peer: peer.clone(), ..Profile::default() }.check_advertised().map_err(AdminError::from)?;
    // Two machines that both leave --peer on loopback.
    let own = cluster.status();
    match own.nodes.iter().find(|node| node.peer == *peer && node.state == NodeState::Up) {
        Some(member) if fresh.cluster != own.cluster => Err(Problem::new(
            Code::Conflict,
            format!(
                "that node and node {} both have the peer address {peer}; give each a --peer that the other can reach",
                member.id
            ),
        )),
        _ => Ok(peer.clone()),
    }
}

/// `None` if it is not serving yet. No error quotes the answer, which may be any server's.
async fn ask_status(address: &str) -> Result<Option<Status>, Box<dyn Error + Send + Sync>> {
    let request = Request::get("/v1/cluster").header(HOST, address).header(CONNECTION, "close");
    let request = request.body(Empty::<Bytes>::new())?;
    let socket = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
    let answer = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        if head.status.as_u16() == Code::Unavailable.status() {
            return Ok(None);
        }
        let body = Limited::new(body, STATUS_MAX_BYTES).collect().await?.to_bytes();
        let status = serde_json::from_slice(&body);
        Ok(Some(status.map_err(|_| format!("it answered {} and showed no cluster", head.status))?))
    };
    tokio::join!(answer, connection).0
}
