//! The shell's connection to its cluster, which is made when there is one to make.

use std::time::Duration;

use pheme_client::api::Code;
use pheme_client::api::groups::Joining;
use pheme_client::{Address, Client, Error, Member};
use tokio::sync::watch;

use super::hosts::{self, Remembered};
use super::syntax::Item;
use crate::commands::ending::leave;
use crate::commands::{CommandError, Target};

/// All shells are members of this group, which makes their names unique and shares out the partitions.
const GROUP: &str = "shell";

pub(super) struct Link {
    pub(super) name: String,
    pub(super) target: Target,
    /// The remembered hosts, as this shell last took them up.
    followed: Vec<Address>,
    /// Completion reads it from the terminal's thread.
    pub(super) client: watch::Sender<Option<Client>>,
    pub(super) member: Option<Member>,
}

impl Link {
    pub(super) fn new(name: String, target: Target) -> Self {
        Self {
            name,
            target,
            followed: hosts::remembered().addresses,
            client: watch::Sender::new(None),
            member: None,
        }
    }

    /// Whether the user has ever said where a cluster is.
    pub(super) fn knows_cluster(&self) -> bool {
        !self.target.server.is_empty() || !hosts::remembered().addresses.is_empty()
    }

    /// Joins the cluster of `--server`, or else of the last `add`, or else at the default address.
    pub(super) async fn connect(&mut self) -> Result<(Client, &Member), CommandError> {
        self.follow_other_shells().await;
        let known = self.client.borrow().clone();
        let client = match known {
            Some(client) => client,
            None => self.log_in().await?,
        };
        let member = match self.member.take() {
            Some(member) => member,
            None => {
                let joining = Joining { name: Some(self.name.clone()), ..Joining::default() };
                client.member(GROUP, joining).await.map_err(|error| self.explain(error))?
            }
        };
        self.client.send_replace(Some(client.clone()));
        Ok((client, self.member.insert(member)))
    }

    async fn log_in(&self) -> Result<Client, CommandError> {
        let (login, remembered) = (&self.target.login, self.remembered());
        let client = match remembered {
            Some(Remembered { addresses, key }) => {
                if let Some(key) = key {
                    login.cluster_key.get_or_init(|| key);
                }
                login.apply_unnamed(self.target.anonymous()?.at(addresses)?).await?
            }
            None => self.target.client().await?,
        };
        login.learn_cluster_key(&client).await;
        Ok(client)
    }

    /// The remembered hosts, unless there are none or `--server` says where to go.
    fn remembered(&self) -> Option<Remembered> {
        Some(hosts::remembered()).filter(|hosts| self.target.server.is_empty() && !hosts.addresses.is_empty())
    }

    /// A client of where the shell is, or would go.
    fn anonymous(&self) -> Result<Client, CommandError> {
        let known = self.client.borrow().as_ref().map(Client::addresses);
        let (client, addresses) =
            (self.target.anonymous()?, known.or_else(|| Some(self.remembered()?.addresses)));
        Ok(addresses.map_or(Ok(client.clone()), |addresses| client.at(addresses))?)
    }

    fn explain(&self, error: Error) -> CommandError {
        match error {
            Error::NoAnswer { .. } => CommandError::NoAnswer(format!("{error}; name the hosts with `add`")),
            _ if error.code() == Some(Code::MemberExists) => CommandError::Refused(format!(
                "another client is called {}; start this one with another name",
                self.name
            )),
            _ => error.into(),
        }
    }

    /// Takes up what `add` or `delete` in another shell has changed, unless `--server` says where to go or that
    /// shell is at another cluster. A cluster without a key is left for another only once it no longer serves.
    pub(super) async fn follow_other_shells(&mut self) {
        let client = self.client.borrow().clone();
        let (Some(client), Some(Remembered { addresses, key })) = (client, self.remembered()) else { return };
        let own = client.addresses();
        if addresses != self.followed
            && self.target.login.cluster_key.get().is_none_or(|own| Some(own) == key.as_ref())
            && (addresses.iter().all(Address::is_tls) || !own.iter().any(Address::is_tls))
            && (own.iter().any(|own| addresses.contains(own)) || !client.is_ready().await)
            && hosts::redirect(&self.target, &client, &addresses).await.is_ok()
        {
            self.followed = addresses;
        }
    }

    /// Grows the shell's cluster. If it has none that answers, the hosts form one.
    pub(super) async fn add(&mut self, items: &[Item]) -> Result<(), CommandError> {
        let hosts = hosts::meet(&self.target, &self.anonymous()?, items).await?;
        let client = match self.answering_cluster().await? {
            Some(client) => client,
            None => {
                // The user has named these hosts, so they may be another cluster's.
                self.target.login.cluster_key.take();
                hosts::founder(&hosts).client.clone()
            }
        };
        self.target.login.learn_cluster_key(&client).await;
        let outcome = hosts::add(&self.target, &client, &hosts).await;
        // A member from before the servers were restarted on new ports keeps its subscriptions.
        let known = self.client.borrow().clone();
        match known {
            Some(known) => known.switch_to(&client),
            None => drop(self.client.send_replace(Some(client))),
        }
        outcome?;
        self.connect().await.map(drop)
    }

    async fn answering_cluster(&mut self) -> Result<Option<Client>, CommandError> {
        let is_named = self.member.is_some() || self.knows_cluster();
        let known = self.client.borrow().clone();
        let probe = known.map_or_else(|| self.anonymous(), Ok)?.with_patience(Duration::ZERO);
        if !is_named || matches!(probe.cluster().await, Err(Error::NoAnswer { .. })) {
            return Ok(None);
        }
        match self.connect().await {
            // What answers there has not proved to be the cluster.
            Err(CommandError::NoAnswer(_)) => Ok(None),
            outcome => Ok(Some(outcome?.0)),
        }
    }

    pub(super) async fn close(self) {
        if let Some(member) = self.member {
            leave(member).await;
        }
    }
}
