//! Accounts and their permissions. The broker's calls check the caller themselves.

mod convert;

use std::marker::PhantomData;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use pheme_broker::Once;
use pheme_broker::access::{self, Retry};
use pheme_client::api::IDEMPOTENCY_KEY;
use pheme_client::api::accounts::{
    Account, AccountList, IssuedAccount, NewAccount, NewCredential, PermissionChange, ServerIdentity, WhoAmI,
};
use pheme_net::Peer;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::extract::{Change, Path, Query, Raw, parse_json};
use crate::login::Caller;
use crate::openapi::Routes;
use crate::problem::{Code, Problem};
use crate::reply::Json;
use crate::{Status, guard};

/// A page of the list takes no more accounts once it has this many accounts and permissions together.
const PAGE_ITEMS: usize = 5000;

/// A challenge, or the address that comes with it.
const CHALLENGE_MAX_CHARACTERS: usize = 300;

pub(crate) fn routes() -> Routes {
    Routes::tagged("accounts")
        .with(routes!(list, create))
        .with(routes!(show, change, delete))
        .with(routes!(set_credential))
        .with(routes!(who_am_i))
        .with(routes!(identity))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ListQuery {
    /// Start after this name: the `next` of the page before.
    #[serde(default)]
    after: String,
}

/// List the accounts
#[utoipa::path(
    get,
    path = "/v1/accounts",
    params(ListQuery),
    responses((status = OK, description = "A page of them", body = AccountList))
)]
async fn list(caller: Caller, Query(query): Query<ListQuery>) -> Result<Json<AccountList>, Problem> {
    let found = caller.broker.access().accounts(&caller.principal, &query.after, PAGE_ITEMS + 1)?;
    let (mut accounts, mut items) = (Vec::new(), 0);
    for account in &found {
        if items >= PAGE_ITEMS {
            break;
        }
        items += 1 + account.permissions.len();
        accounts.push(convert::account(account));
    }
    let next = accounts.last().filter(|_| accounts.len() < found.len()).map(|last| last.name.clone());
    Ok(Json(AccountList { accounts, next }))
}

/// Create an account
///
/// The first account is an administrator, and once it exists clients must log in.
#[utoipa::path(
    post,
    path = "/v1/accounts",
    request_body = NewAccount,
    responses((status = CREATED, description = "It can log in at every node", body = IssuedAccount))
)]
async fn create(
    Change { caller, body, once, .. }: Change<Raw>,
) -> Result<(StatusCode, Json<IssuedAccount>), Problem> {
    let NewAccount { name, login, password, is_admin, permissions } = parse_json(&body.bytes, PhantomData)?;
    let credential = convert::credential(NewCredential { login, password })?;
    let new =
        access::NewAccount { name, credential, is_admin, permissions: convert::permissions(permissions)? };
    let issued = caller.broker.access().create_account(&caller.principal, new, retry(once, &body)).await?;
    Ok((StatusCode::CREATED, Json(convert::issued(issued))))
}

/// Show an account
///
/// An account that is no administrator sees only itself.
#[utoipa::path(get, path = "/v1/accounts/{account}", responses((status = OK, description = "The account", body = Account)))]
async fn show(caller: Caller, Path(account): Path<String>) -> Result<Json<Account>, Problem> {
    let account = caller.broker.access().account(&caller.principal, &account)?;
    Ok(Json(convert::account(&account)))
}

/// Grant and revoke permissions
#[utoipa::path(
    patch,
    path = "/v1/accounts/{account}",
    request_body = PermissionChange,
    responses((status = OK, description = "The change holds on open connections too", body = Account))
)]
async fn change(
    Path(account): Path<String>,
    Change { caller, body, once, .. }: Change<PermissionChange>,
) -> Result<Json<Account>, Problem> {
    let (grant, revoke) = (convert::permissions(body.grant)?, convert::permissions(body.revoke)?);
    let change = access::PermissionChange { grant, revoke, is_admin: body.is_admin };
    let changed =
        caller.broker.access().change_permissions(&caller.principal, &account, change, once).await?;
    Ok(Json(convert::account(&changed)))
}

/// Delete an account
#[utoipa::path(
    delete,
    path = "/v1/accounts/{account}",
    responses((status = NO_CONTENT, description = "It is gone, and its connections are closed"))
)]
async fn delete(
    Path(account): Path<String>,
    Change { caller, once, .. }: Change,
) -> Result<StatusCode, Problem> {
    caller.broker.access().delete_account(&caller.principal, &account, once).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Replace an account's credential
///
/// An account that is no administrator may replace only its own password or secret.
#[utoipa::path(
    post,
    path = "/v1/accounts/{account}/credential",
    request_body = NewCredential,
    responses((status = OK, description = "The old one is refused, and its connections are closed", body = IssuedAccount))
)]
async fn set_credential(
    Path(account): Path<String>,
    Change { caller, body, once, .. }: Change<Raw>,
) -> Result<Json<IssuedAccount>, Problem> {
    let credential = convert::credential(parse_json(&body.bytes, PhantomData)?)?;
    let access = caller.broker.access();
    let issued = access.set_credential(&caller.principal, &account, credential, retry(once, &body)).await?;
    Ok(Json(convert::issued(issued)))
}

fn retry(once: Option<Once>, request: &Raw) -> Option<Retry<'_>> {
    Some(Retry { once: once?, key: request.head.headers.get(IDEMPOTENCY_KEY)?.as_bytes() })
}

/// Show the caller's own account
#[utoipa::path(get, path = "/v1/whoami", responses((status = OK, description = "Who the caller is", body = WhoAmI)))]
async fn who_am_i(caller: Caller) -> Json<WhoAmI> {
    let account = caller.principal.account().as_deref().map(convert::account);
    Json(WhoAmI { account, has_accounts: caller.broker.access().has_accounts() })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct IdentityQuery {
    /// Random text, new for each request.
    #[param(max_length = 300)]
    challenge: String,
    /// The `HOST:PORT` to which this request was sent.
    #[param(max_length = 300)]
    address: String,
}

/// Prove which cluster this node belongs to
///
/// It needs no login: the command line asks before it sends a saved credential.
#[utoipa::path(
    get,
    path = "/v1/identity",
    params(IdentityQuery),
    security(()),
    responses((status = OK, description = "The signed challenge", body = ServerIdentity))
)]
async fn identity(
    State(status): State<Status>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Query(IdentityQuery { challenge, address }): Query<IdentityQuery>,
) -> Result<Json<ServerIdentity>, Problem> {
    guard::refuse_other_sites(&headers, &peer)?;
    if [&challenge, &address].iter().any(|text| text.chars().count() > CHALLENGE_MAX_CHARACTERS) {
        return Err(Problem::invalid(format!(
            "a challenge or address has at most {CHALLENGE_MAX_CHARACTERS} characters"
        )));
    }
    let identity = status.serving()?.0.access().identity(&challenge, &address);
    let identity = identity
        .ok_or_else(|| Problem::new(Code::NotFound, "a cluster has no key until it has an account"))?;
    Ok(Json(ServerIdentity {
        public_key_base64: BASE64_STANDARD.encode(identity.public_key),
        is_own_address: identity.is_own_address,
        signature_base64: BASE64_STANDARD.encode(identity.signature),
    }))
}
