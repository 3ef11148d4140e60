//! Accounts on a test server, and clients that log in to them.

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use pheme_broker::access::{Action, NewAccount, NewCredential, Permission, PermissionChange, Scope};

use super::{Client, TestServer};

pub(crate) fn on_topic(action: Action, pattern: &str) -> Permission {
    Permission { action, scope: Scope::Topic(pattern.into()) }
}

pub(crate) fn on_group(action: Action, pattern: &str) -> Permission {
    Permission { action, scope: Scope::Group(pattern.into()) }
}

pub(crate) fn handshake_request(mechanism: &'static str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(mechanism.into())
}

impl TestServer {
    /// With the first account, which is always an administrator, so that later ones are not.
    pub(crate) async fn start_guarded() -> Self {
        let server = Self::start().await;
        server.account("admin", NewCredential::Secret, &[]).await;
        server
    }

    /// Its secret, if it has a generated one.
    pub(crate) async fn account(
        &self,
        name: &str,
        credential: NewCredential,
        permissions: &[Permission],
    ) -> String {
        let access = self.broker.access();
        let new = NewAccount { credential, permissions: permissions.to_vec(), ..NewAccount::named(name) };
        let issued = access.create_account(&access.operator(), new, None).await.unwrap();
        issued.secret.map(|secret| secret.expose().to_owned()).unwrap_or_default()
    }

    /// Replaces all that an account may do.
    pub(crate) async fn permit(&self, name: &str, permissions: &[Permission]) {
        let access = self.broker.access();
        let mut revoke = access.account(&access.operator(), name).unwrap().permissions.clone();
        revoke.retain(|held| !permissions.contains(held));
        let change = PermissionChange { grant: permissions.to_vec(), revoke, is_admin: None };
        access.change_permissions(&access.operator(), name, change, None).await.unwrap();
    }

    /// A client of a new account.
    pub(crate) async fn client_of(&self, name: &str, permissions: &[Permission]) -> Client {
        let secret = self.account(name, NewCredential::Secret, permissions).await;
        let mut client = self.client().await;
        assert_eq!(client.try_plain(format!("\0{name}\0{secret}")).await.error_code, 0);
        client
    }
}

impl Client {
    pub(crate) async fn try_plain(&mut self, token: impl Into<Bytes>) -> SaslAuthenticateResponse {
        assert_eq!(self.call(1, &handshake_request("PLAIN")).await.error_code, 0);
        self.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(token.into())).await
    }
}
