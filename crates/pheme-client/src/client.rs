//! The client and its settings.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use reqwest::header::HeaderValue;

use crate::check::Check;
use crate::limits::PATIENCE_DEFAULT;
use crate::nodes::Nodes;
use crate::{Address, Credentials, Error, Tls};

/// A client of one cluster. Clones are cheap and share their connections.
///
/// A call goes to the node that answered last. If that one is down, hangs or cannot serve, the call is
/// repeated at the others in turn. A write acts once however often it is repeated.
#[derive(Clone, Debug)]
pub struct Client {
    route: Arc<RwLock<Route>>,
    tls: Arc<Tls>,
    pub(crate) patience: Duration,
}

/// Nodes and the credentials for them, which change only together.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) authorization: Option<HeaderValue>,
}

impl Client {
    /// A client of the nodes at these [addresses](Address). It connects at its first call.
    pub fn new(addresses: impl IntoIterator<Item = impl ToString>) -> Result<Self, Error> {
        Self::with_tls(addresses, Tls::default())
    }

    /// The same, with an authority to trust or a certificate to show.
    pub fn with_tls(addresses: impl IntoIterator<Item = impl ToString>, tls: Tls) -> Result<Self, Error> {
        let route = Route { nodes: Nodes::new(addresses, &tls, None)?.into(), authorization: None };
        Ok(Self { route: Arc::new(route.into()), tls: tls.into(), patience: PATIENCE_DEFAULT })
    }

    /// This client, logging in with `credentials`.
    pub fn with_credentials(self, credentials: &Credentials) -> Result<Self, Error> {
        Ok(self.by(Route { authorization: Some(credentials.header()?), ..self.route() }))
    }

    /// This client, connecting to an address only when `check` has just passed it: each time, so also after a
    /// connection has been closed. An address that fails is treated like a node that is down.
    pub fn with_check<F>(self, check: impl Fn(Address) -> F + Send + Sync + 'static) -> Result<Self, Error>
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let check = Check(Arc::new(move |address| Box::pin(check(address))));
        Ok(self.by(Route {
            nodes: Nodes::new(self.addresses(), &self.tls, Some(check))?.into(),
            ..self.route()
        }))
    }

    /// This client, sending no token or password, and so making no [check](Self::with_check).
    pub fn without_credentials(self) -> Self {
        let nodes = self.route().nodes;
        self.by(Route { nodes: nodes.unchecked().map_or(nodes, Arc::new), authorization: None })
    }

    /// This client, trying again for this long after a call's first failure instead of 30 seconds. With
    /// zero it asks each address once. A write is never repeated later than 90 seconds after it was sent.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// A client of other addresses, with this one's credentials, check and settings.
    pub fn at(&self, addresses: impl IntoIterator<Item = impl ToString>) -> Result<Self, Error> {
        let route = self.route();
        let nodes = Nodes::new(addresses, &self.tls, route.nodes.check.clone())?.into();
        Ok(self.by(Route { nodes, ..route }))
    }

    /// Gives this client and its clones the addresses and credentials of `other`, as when the cluster has
    /// gained or lost a node. Calls under way follow at their next attempt.
    pub fn switch_to(&self, other: &Self) {
        let route = other.route();
        *self.route.write() = route;
    }

    /// The addresses that it was given; at least one.
    pub fn addresses(&self) -> Vec<Address> {
        self.route().nodes.iter().map(|node| node.address.clone()).collect()
    }

    /// Whether it shows a client certificate.
    pub fn has_certificate(&self) -> bool {
        self.tls.certificate_file.is_some()
    }

    /// Whether any of its nodes serves clients now.
    pub async fn is_ready(&self) -> bool {
        for node in self.route().nodes.iter() {
            if node.probe().await.is_some_and(|status| status.is_success()) {
                return true;
            }
        }
        false
    }

    pub(crate) fn route(&self) -> Route {
        self.route.read().clone()
    }

    fn by(&self, route: Route) -> Self {
        Self { route: Arc::new(route.into()), ..self.clone() }
    }
}
