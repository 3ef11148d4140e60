//! Accounts and messages to set a test up with.

use pheme_broker::access::{Action, NewAccount, Permission, Scope};
use pheme_client::api::messages::Message;
use pheme_client::api::reading::Page;
use serde_json::json;

use super::{Call, TestNode};

pub(crate) fn on_topic(action: Action, name: &str) -> Permission {
    Permission { scope: Scope::Topic(name.into()), action }
}

/// The messages' values, which must be text.
pub(crate) fn values(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| str::from_utf8(message.value.as_ref().unwrap()).unwrap()).collect()
}

impl Call {
    pub(crate) fn with_token(self, token: &str) -> Self {
        Self(self.0.bearer_auth(token))
    }
}

impl TestNode {
    /// Creates an account and gives its token. The first is an administrator.
    pub(crate) async fn token_for(&self, name: &str, permissions: Vec<Permission>) -> String {
        let access = self.broker.access();
        let new = NewAccount { permissions, ..NewAccount::named(name) };
        let issued = access.create_account(&access.operator(), new, None).await.unwrap();
        issued.secret.unwrap().expose().to_owned()
    }

    /// Publishes these values to one partition of `orders`, through any failover.
    pub(crate) async fn put_orders(&self, partition: i32, values: &[&str]) {
        let messages: Vec<_> =
            values.iter().map(|value| json!({"partition": partition, "value": value})).collect();
        let call = self.post("/v1/topics/orders/batches").json(json!({ "messages": messages }));
        call.once(&format!("{:x}", fastrand::u128(..))).patiently().await.ok();
    }

    /// A page of `orders`.
    pub(crate) async fn get_orders(&self, query: &str) -> Page {
        self.get(&format!("/v1/topics/orders/messages?{query}")).patiently().await.parse()
    }
}
