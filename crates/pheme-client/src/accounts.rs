//! The client's calls for accounts.

use reqwest::Method;

use crate::api::accounts::{
    Account, AccountList, IssuedAccount, NewAccount, NewCredential, PermissionChange, ServerIdentity, WhoAmI,
};
use crate::{Client, Error};

impl Client {
    /// The account that this client logs in as.
    pub async fn who_am_i(&self) -> Result<WhoAmI, Error> {
        self.request(Method::GET, &["whoami"]).fetch().await
    }

    /// All accounts, in order of name.
    pub async fn accounts(&self) -> Result<Vec<Account>, Error> {
        let (mut accounts, mut next) = (Vec::new(), Some(String::new()));
        while let Some(after) = next {
            let page: AccountList =
                self.request(Method::GET, &["accounts"]).query(&[("after", after)]).fetch().await?;
            accounts.extend(page.accounts);
            next = page.next;
        }
        Ok(accounts)
    }

    /// One account.
    pub async fn account(&self, name: &str) -> Result<Account, Error> {
        self.request(Method::GET, &["accounts", name]).fetch().await
    }

    /// Creates an account. The first one is an administrator, and ends anonymous access.
    pub async fn create_account(&self, account: &NewAccount) -> Result<IssuedAccount, Error> {
        self.request(Method::POST, &["accounts"]).json(account).fetch().await
    }

    /// Grants and revokes permissions.
    pub async fn change_permissions(&self, name: &str, change: &PermissionChange) -> Result<Account, Error> {
        self.request(Method::PATCH, &["accounts", name]).json(change).fetch().await
    }

    /// Replaces an account's credential, which ends its connections.
    pub async fn set_credential(
        &self,
        name: &str,
        credential: &NewCredential,
    ) -> Result<IssuedAccount, Error> {
        self.request(Method::POST, &["accounts", name, "credential"]).json(credential).fetch().await
    }

    /// Deletes an account, which ends its connections.
    pub async fn delete_account(&self, name: &str) -> Result<(), Error> {
        self.request(Method::DELETE, &["accounts", name]).fetch().await
    }

    /// Has a node sign `challenge` and the `HOST:PORT` at which it was reached. No token or password is sent.
    pub async fn server_identity(&self, challenge: &str, address: &str) -> Result<ServerIdentity, Error> {
        let (anonymous, query) =
            (self.clone().without_credentials(), [("challenge", challenge), ("address", address)]);
        anonymous.request(Method::GET, &["identity"]).query(&query).fetch().await
    }
}
