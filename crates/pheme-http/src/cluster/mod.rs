//! Looking at the cluster, and changing its nodes.

mod fresh_node;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use pheme_broker::access::{Action, Resource};
use pheme_broker::{NodeId, Once};
use pheme_client::api::cluster::{ChangedNode, ClusterStatus, NewNode};
use utoipa_axum::routes;

use crate::extract::{Change, Path};
use crate::limits::CLUSTER_BODY_MAX_BYTES;
use crate::login::Caller;
use crate::openapi::Routes;
use crate::problem::Problem;
use crate::reply::Json;

pub(crate) fn routes() -> Routes {
    Routes::tagged("cluster")
        .with(routes!(show))
        .with(routes!(add))
        .with(routes!(remove))
        .with(routes!(drain, undrain))
        .with(routes!(take_over))
}

/// Show the cluster
#[utoipa::path(get, path = "/v1/cluster", responses((status = OK, description = "The cluster as this node sees it", body = ClusterStatus)))]
async fn show(caller: Caller) -> Result<impl IntoResponse, Problem> {
    caller.check(Action::Describe, Resource::Cluster)?;
    Ok(Json(caller.broker.cluster().status()))
}

/// Add a fresh node
#[utoipa::path(
    post,
    path = "/v1/cluster/nodes",
    request_body = NewNode,
    responses((status = OK, description = "It is a member, and copies move to it in the background", body = ChangedNode))
)]
async fn add(
    Change { caller, body, once, .. }: Change<NewNode, CLUSTER_BODY_MAX_BYTES>,
) -> Result<Json<ChangedNode>, Problem> {
    let cluster = caller.broker.cluster();
    let adding = async {
        let peer = match body {
            NewNode::Peer(peer) => peer,
            NewNode::Http(address) => fresh_node::peer_address(&address, cluster).await?,
        };
        Ok(cluster.add(&peer).await?)
    };
    manage(&caller, once, adding).await
}

/// Remove a node, by its id, name or peer address
#[utoipa::path(
    delete,
    path = "/v1/cluster/nodes/{node}",
    responses((status = ACCEPTED, description = "It goes once its copies are made again elsewhere", body = ChangedNode))
)]
async fn remove(
    Path(node): Path<String>,
    Change { caller, once, .. }: Change,
) -> Result<impl IntoResponse, Problem> {
    let removing = async { Ok(caller.broker.cluster().remove(&node).await?) };
    Ok((StatusCode::ACCEPTED, manage(&caller, once, removing).await?))
}

/// Keep leaders off a node, which keeps its copies
#[utoipa::path(
    put,
    path = "/v1/cluster/nodes/{node}/drain",
    responses((status = ACCEPTED, description = "Its leaders move in the background", body = ChangedNode))
)]
async fn drain(Path(node): Path<String>, change: Change) -> Result<impl IntoResponse, Problem> {
    set_drained(&node, true, change).await
}

/// Let a drained node lead again
#[utoipa::path(
    delete,
    path = "/v1/cluster/nodes/{node}/drain",
    responses((status = ACCEPTED, description = "It gets its leaders back in the background", body = ChangedNode))
)]
async fn undrain(Path(node): Path<String>, change: Change) -> Result<impl IntoResponse, Problem> {
    set_drained(&node, false, change).await
}

async fn set_drained(
    node: &str,
    is_drained: bool,
    Change { caller, once, .. }: Change,
) -> Result<(StatusCode, Json<ChangedNode>), Problem> {
    let setting = async { Ok(caller.broker.cluster().drain(node, is_drained).await?) };
    Ok((StatusCode::ACCEPTED, manage(&caller, once, setting).await?))
}

/// Go on without the other node of two
///
/// There is no majority to keep an `Idempotency-Key`. A repeat takes nothing over, and is refused.
#[utoipa::path(
    post,
    path = "/v1/cluster/takeover",
    responses((status = ACCEPTED, description = "This node restarts, and then serves alone", body = ChangedNode))
)]
async fn take_over(Change { caller, .. }: Change) -> Result<impl IntoResponse, Problem> {
    let taking_over = async { Ok(caller.broker.cluster().take_over()?) };
    Ok((StatusCode::ACCEPTED, manage(&caller, None, taking_over).await?))
}

/// Makes a change if the caller may, unless this request has made it already.
async fn manage(
    caller: &Caller,
    once: Option<Once>,
    change: impl Future<Output = Result<NodeId, Problem>>,
) -> Result<Json<ChangedNode>, Problem> {
    caller.check(Action::Manage, Resource::Cluster)?;
    let broker = &caller.broker;
    if let Some(once) = once {
        // Without a majority the change itself fails, and says more about why.
        let _ = crate::topics::catch_up(broker).await;
        if let Some(node) = broker.recall(once)?.and_then(|reply| reply.first_chunk().copied()) {
            return Ok(Json(ChangedNode { node: i32::from_le_bytes(node) }));
        }
    }
    let NodeId(node) = change.await?;
    if let Some(once) = once {
        // The change is made, and making it again does no harm, so a failure here is none of the request's.
        let _ = broker.remember(once, node.to_le_bytes().to_vec().into()).await;
    }
    Ok(Json(ChangedNode { node }))
}
