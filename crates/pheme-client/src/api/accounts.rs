//! Accounts and their permissions.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An operator, a service or a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Account {
    /// Its name.
    pub name: String,
    /// How it logs in.
    pub login: LoginKind,
    /// Whether it may do everything, which includes managing accounts.
    pub is_admin: bool,
    /// What it may do otherwise.
    pub permissions: Vec<Permission>,
    /// When it was created.
    pub created_at: i64,
}

/// How an account proves who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LoginKind {
    /// With a generated secret, as a bearer token or as a password.
    Secret,
    /// With a password that somebody chose.
    Password,
    /// With a client certificate that bears its name.
    Certificate,
}

/// Leave to do one thing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Permission {
    /// What.
    pub action: Action,
    /// To which kind of thing.
    pub resource: ResourceKind,
    /// A name, a prefix that ends in `*`, or an MQTT filter. The cluster has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 512, example = "orders.*")]
    pub name: Option<String>,
}

/// What a permission allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Seeing that it exists, and its settings and state. Each of the others implies this.
    Describe,
    /// Consuming.
    Read,
    /// Producing.
    Write,
    /// Creating, changing and deleting.
    Manage,
}

/// What a permission is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ResourceKind {
    /// Topics.
    Topic,
    /// Consumer groups and work queues.
    Group,
    /// MQTT topics.
    Mqtt,
    /// The nodes, their state and their metrics.
    Cluster,
}

/// A password or generated secret, which `Debug` does not show.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(format = Password, value_type = String)]
pub struct Secret(pub String);

/// The body of `POST /v1/accounts`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAccount {
    /// Its name.
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._@-]*$", max_length = 253, example = "billing")]
    pub name: String,
    /// How it logs in. Without this, by `password` if there is one, and otherwise by a generated secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<LoginKind>,
    /// Its password, of 8 to 1024 bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Secret>,
    /// Whether it may do everything. The first account may, whatever this says.
    #[serde(default)]
    pub is_admin: bool,
    /// What it may do otherwise.
    #[serde(default)]
    #[schema(max_items = 1000)]
    pub permissions: Vec<Permission>,
}

/// The body of `POST /v1/accounts/{account}/credential`. The default asks for a generated secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCredential {
    /// How it logs in. Without this, by `password` if there is one, and otherwise by a generated secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<LoginKind>,
    /// Its password, of 8 to 1024 bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Secret>,
}

/// An account that has just been given a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct IssuedAccount {
    /// The account.
    #[serde(flatten)]
    pub account: Account,
    /// Its secret, if one was generated. It is shown this once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

/// The body of `PATCH /v1/accounts/{account}`. All of it is done, or none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PermissionChange {
    /// Permissions to add, if it lacks them.
    #[schema(max_items = 1000)]
    pub grant: Vec<Permission>,
    /// Permissions that it has, to take away.
    #[schema(max_items = 1000)]
    pub revoke: Vec<Permission>,
    /// Whether it is an administrator from now on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_admin: Option<bool>,
}

/// The answer to `GET /v1/accounts`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AccountList {
    /// In order of name.
    pub accounts: Vec<Account>,
    /// If there are more, the `after` that gets them.
    pub next: Option<String>,
}

/// The answer to `GET /v1/whoami`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct WhoAmI {
    /// The caller's account, unless it is anonymous.
    pub account: Option<Account>,
    /// Whether any account exists.
    pub has_accounts: bool,
}

/// The answer to `GET /v1/identity`, by which a client knows a cluster before it sends a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ServerIdentity {
    /// The cluster's Ed25519 key.
    pub public_key_base64: String,
    /// Whether the node advertises the address that the client used.
    pub is_own_address: bool,
    /// Covers that, the address and the challenge.
    pub signature_base64: String,
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

impl fmt::Display for LoginKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Permission {
    /// Writes it as the command line takes it: `read:topic:orders.*`.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.action.serialize(&mut *formatter)?;
        formatter.write_str(":")?;
        self.resource.serialize(&mut *formatter)?;
        self.name.iter().try_for_each(|name| write!(formatter, ":{name}"))
    }
}
