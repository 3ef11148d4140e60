//! Between the API's accounts and the broker's.

use pheme_broker::access::{self, AccountError, Scope};
use pheme_client::api::accounts::{
    Account, Action, IssuedAccount, LoginKind, NewCredential, Permission, ResourceKind, Secret,
};

use crate::problem::{Code, Problem};

pub(super) fn credential(new: NewCredential) -> Result<access::NewCredential, Problem> {
    match (new.login, new.password) {
        (None | Some(LoginKind::Secret), None) => Ok(access::NewCredential::Secret),
        (None | Some(LoginKind::Password), Some(password)) => {
            Ok(access::NewCredential::Password(password.0.into()))
        }
        (Some(LoginKind::Certificate), None) => Ok(access::NewCredential::Certificate),
        _ => Err(Problem::invalid("give a password if the login is by password, and not otherwise")),
    }
}

pub(super) fn permissions(given: Vec<Permission>) -> Result<Vec<access::Permission>, Problem> {
    let convert = |Permission { action, resource, name }| {
        let scope = match (resource, name) {
            (ResourceKind::Topic, Some(name)) => Scope::Topic(name.as_str().into()),
            (ResourceKind::Group, Some(name)) => Scope::Group(name.as_str().into()),
            (ResourceKind::Mqtt, Some(filter)) => Scope::Mqtt(filter),
            (ResourceKind::Cluster, None) => Scope::Cluster,
            _ => {
                return Err(Problem::invalid(
                    "a permission on the cluster has no name, and every other has one",
                ));
            }
        };
        let action = match action {
            Action::Describe => access::Action::Describe,
            Action::Read => access::Action::Read,
            Action::Write => access::Action::Write,
            Action::Manage => access::Action::Manage,
        };
        Ok(access::Permission { scope, action })
    };
    given.into_iter().map(convert).collect()
}

fn permission(granted: &access::Permission) -> Permission {
    let (resource, name) = match &granted.scope {
        Scope::Topic(pattern) => (ResourceKind::Topic, Some(pattern.to_string())),
        Scope::Group(pattern) => (ResourceKind::Group, Some(pattern.to_string())),
        Scope::Mqtt(filter) => (ResourceKind::Mqtt, Some(filter.clone())),
        Scope::Cluster => (ResourceKind::Cluster, None),
    };
    let action = match granted.action {
        access::Action::Describe => Action::Describe,
        access::Action::Read => Action::Read,
        access::Action::Write => Action::Write,
        access::Action::Manage => Action::Manage,
    };
    Permission { action, resource, name }
}

pub(super) fn account(account: &access::Account) -> Account {
    Account {
        name: account.name.clone(),
        login: match account.login {
            access::LoginKind::Secret => LoginKind::Secret,
            access::LoginKind::Password => LoginKind::Password,
            access::LoginKind::Certificate => LoginKind::Certificate,
        },
        is_admin: account.is_admin,
        permissions: account.permissions.iter().map(permission).collect(),
        created_at: account.created.0,
    }
}

pub(super) fn issued(issued: access::Issued) -> IssuedAccount {
    let secret = issued.secret.map(|secret| Secret(secret.expose().to_owned()));
    IssuedAccount { account: account(&issued.account), secret }
}

impl From<AccountError> for Problem {
    fn from(error: AccountError) -> Self {
        let code = match error {
            AccountError::Invalid(_) => Code::InvalidRequest,
            AccountError::Denied(_) => {
                return Self::new(Code::Forbidden, "only an administrator may do that");
            }
            AccountError::AlreadyExists => Code::AccountExists,
            AccountError::Unknown => Code::UnknownAccount,
            AccountError::NotGranted => Code::Conflict,
            AccountError::LastAdmin => Code::LastAdmin,
            AccountError::Full => Code::LimitReached,
            AccountError::Busy => Code::Unavailable,
            AccountError::Repeated(error) => return error.into(),
            AccountError::Unavailable(error) => return error.into(),
        };
        Self::new(code, error)
    }
}
