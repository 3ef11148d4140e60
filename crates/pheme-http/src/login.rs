//! Who is asking.

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use pheme_broker::Broker;
use pheme_broker::access::{Access, Action, LoginError, Origin, Principal, Resource};
use pheme_client::api::IDEMPOTENCY_KEY;
use pheme_net::Peer;

use crate::problem::{Code, Problem};
use crate::status::Ending;
use crate::{Phase, Status, guard};

/// What a node that is out of touch still serves, since an operator needs it to put that right.
const REPAIR_PATHS: [&str; 3] = ["/v1/cluster", "/v1/whoami", "/metrics"];

/// The one change to a cluster that needs no majority.
const TAKEOVER_PATH: &str = "/v1/cluster/takeover";

/// A client that is no stranger's web page, and that has logged in or need not.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) broker: Broker,
    pub(crate) principal: Principal,
    pub(crate) ending: Ending,
}

impl Caller {
    /// Refuses the request unless the caller may do this now.
    pub(crate) fn check(&self, action: Action, resource: Resource<'_>) -> Result<(), Problem> {
        self.principal.check(action, resource).map_err(|_| forbidden(&self.principal, action, resource))
    }
}

impl FromRequestParts<Status> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, status: &Status) -> Result<Self, Problem> {
        let peer = request.extensions.get::<Peer>().expect("the listener says who is connected");
        guard::refuse_other_sites(&request.headers, peer)?;
        // Before the login, which is then no older than this.
        let is_catching_up = !matches!(status.phase(), Phase::Serving | Phase::Stopping);
        let (broker, ending) = status.serving()?;
        let principal = match log_in(request, peer, status, &broker).await {
            // The account may be one that this node has yet to hear of.
            Err(refusal) if is_catching_up && refusal.code == Code::LoginFailed => return Err(out_of_touch()),
            outcome => outcome?,
        };
        let is_repair = || {
            let path = request.uri.path();
            // The cluster may have got its first account while this node was down.
            let is_trusted =
                !principal.name().is_empty() || request.method.is_safe() || path == TAKEOVER_PATH;
            is_trusted && REPAIR_PATHS.iter().any(|repair| path.starts_with(repair))
        };
        if (is_catching_up || principal.is_unconfirmed()) && !is_repair() {
            return Err(out_of_touch());
        }
        Ok(Self { broker, principal, ending })
    }
}

async fn log_in(
    request: &Parts,
    peer: &Peer,
    status: &Status,
    broker: &Broker,
) -> Result<Principal, Problem> {
    let access = broker.access();
    let origin = Origin { address: peer.address.ip(), is_loopback_listener: peer.is_loopback_listener };
    let Some(header) = request.headers.get(AUTHORIZATION) else {
        let principal = without_header(request, peer, &access, origin)?;
        guard::refuse_unknown_host(&request.headers, peer, status, broker)?;
        return Ok(principal);
    };
    let malformed =
        || Problem::new(Code::LoginFailed, "Authorization takes `Bearer SECRET`, or `Basic` credentials");
    let (scheme, value) = header.to_str().ok().and_then(|text| text.split_once(' ')).ok_or_else(malformed)?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Ok(access.with_token(origin, value.trim()).await?);
    }
    let pair =
        scheme.eq_ignore_ascii_case("basic").then(|| BASE64_STANDARD.decode(value.trim()).ok()).flatten();
    let pair = pair.as_deref().and_then(|pair| str::from_utf8(pair).ok()?.split_once(':'));
    let (name, password) = pair.ok_or_else(malformed)?;
    // A page could guess passwords at a server that is otherwise out of its author's reach.
    if peer.is_loopback_listener {
        guard::refuse_unknown_host(&request.headers, peer, status, broker)?;
    }
    Ok(access.with_password(origin, name, password).await?)
}

fn without_header(
    request: &Parts,
    peer: &Peer,
    access: &Access,
    origin: Origin,
) -> Result<Principal, LoginError> {
    let certified = peer.certificate_name.as_deref().filter(|_| access.has_accounts());
    let refusal = match certified.map(|name| access.with_certificate(origin, name)) {
        Some(Ok(principal)) => return Ok(principal),
        Some(Err(refusal)) => refusal,
        None => LoginError::Required,
    };
    let key = request.headers.get(IDEMPOTENCY_KEY).filter(|_| request.uri.path() == "/v1/accounts");
    let founder = key.and_then(|key| access.founder(origin, key.as_bytes()));
    founder.or_else(|| access.anonymous(origin).ok()).ok_or(refusal)
}

fn out_of_touch() -> Problem {
    let detail =
        "this node cannot vouch for a login until it hears from a majority of its cluster; try another";
    Problem::new(Code::Unavailable, detail)
}

/// Names the missing permission as `pheme account grant` takes it.
fn forbidden(principal: &Principal, action: Action, resource: Resource<'_>) -> Problem {
    if matches!(resource, Resource::Topic(name) if principal.check(action, Resource::RoutedTopic(name)).is_ok())
    {
        let detail =
            "this topic holds MQTT messages, so the login also needs MQTT permissions that cover its filters";
        return Problem::new(Code::Forbidden, detail);
    }
    let action = format!("{action:?}").to_lowercase();
    let permission = match resource {
        Resource::Topic(name) | Resource::RoutedTopic(name) => format!("{action}:topic:{name}"),
        Resource::Group(name) => format!("{action}:group:{name}"),
        Resource::Mqtt(filter) => format!("{action}:mqtt:{filter}"),
        Resource::Cluster => format!("{action}:cluster"),
        Resource::Accounts => "admin".to_owned(),
    };
    Problem::new(
        Code::Forbidden,
        format!("this login lacks the permission {permission:?}; an administrator can grant it"),
    )
}

impl From<LoginError> for Problem {
    fn from(error: LoginError) -> Self {
        match error {
            LoginError::Required => Self::new(
                Code::LoginRequired,
                format!("{error}; send a bearer token or basic credentials, or run `pheme login`"),
            ),
            LoginError::Failed | LoginError::Malformed => Self::new(Code::LoginFailed, error),
            LoginError::TooManyAttempts => Self::new(Code::TooManyLogins, error),
            LoginError::Busy => Self::new(Code::Unavailable, error),
        }
    }
}
