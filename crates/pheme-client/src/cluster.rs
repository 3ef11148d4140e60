//! The client's calls for the cluster and its nodes.

use reqwest::Method;

use crate::api::cluster::{ChangedNode, ClusterStatus, NewNode};
use crate::{Client, Error};

impl Client {
    /// The cluster, as the node that answers sees it.
    pub async fn cluster(&self) -> Result<ClusterStatus, Error> {
        self.request(Method::GET, &["cluster"]).fetch().await
    }

    /// Has a fresh node join, and returns once it is a member. Naming a member changes nothing.
    pub async fn add_node(&self, node: &NewNode) -> Result<ChangedNode, Error> {
        self.request(Method::POST, &["cluster", "nodes"]).json(node).fetch().await
    }

    /// Starts to remove the node with this id, name or peer address. It is listed until its copies are
    /// made elsewhere.
    pub async fn remove_node(&self, node: &str) -> Result<ChangedNode, Error> {
        self.request(Method::DELETE, &["cluster", "nodes", node]).fetch().await
    }

    /// Has a node's leaders move to the others and stay off it, or lets it lead again. It keeps its copies.
    pub async fn set_drained(&self, node: &str, is_drained: bool) -> Result<ChangedNode, Error> {
        let method = if is_drained { Method::PUT } else { Method::DELETE };
        self.request(method, &["cluster", "nodes", node, "drain"]).fetch().await
    }

    /// Lets the node that answers, one of two, go on without the other.
    pub async fn take_over(&self) -> Result<ChangedNode, Error> {
        self.request(Method::POST, &["cluster", "takeover"]).fetch().await
    }
}
