//! Who is asking.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use pheme_broker::Broker;
use pheme_broker::access::{Action, LoginError, Origin, Principal, Resource};
use pheme_net::Peer;

use crate::problem::{Code, Problem};
use crate::status::Ending;
use crate::{Status, guard};

/// A client that is no web page, and that has logged in or need not.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) broker: Broker,
    pub(crate) principal: Principal,
    pub(crate) ending: Ending,
}

impl Caller {
    /// Refuses the request unless the caller may do this now.
    pub(crate) fn check(&self, action: Action, resource: Resource<'_>) -> Result<(), Problem> {
        self.principal.check(action, resource).map_err(|denied| Problem::new(Code::Forbidden, denied))
    }
}

impl FromRequestParts<Status> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, status: &Status) -> Result<Self, Problem> {
        let peer = request.extensions.get::<Peer>().expect("the listener says who is connected");
        guard::refuse_web_pages(request, peer.is_loopback_listener)?;
        let (broker, ending) = status.serving()?;
        let origin = Origin { address: peer.address.ip(), is_loopback_listener: peer.is_loopback_listener };
        let principal = broker.access().anonymous(origin)?;
        Ok(Self { broker, principal, ending })
    }
}

impl From<LoginError> for Problem {
    fn from(error: LoginError) -> Self {
        Self::new(Code::LoginRequired, error)
    }
}
