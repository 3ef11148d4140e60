//! The shell's connection to its cluster, which is made when there is one to make.

use std::time::Duration;

use pheme_client::api::Code;
use pheme_client::api::groups::Joining;
use pheme_client::{Address, Client, Error, Member};
use tokio::sync::watch;

use super::hosts;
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
        Self { name, target, followed: hosts::remembered(), client: watch::Sender::new(None), member: None }
    }

    /// Whether the user has ever said where a cluster is.
    pub(super) fn knows_cluster(&self) -> bool {
        !self.target.server.is_empty() || !hosts::remembered().is_empty()
    }

    /// Joins the cluster of `--server`, or else of the last `add`, or else at the default address.
    pub(super) async fn connect(&mut self) -> Result<(Client, &Member), CommandError> {
        self.follow_other_shells().await;
        let known = self.client.borrow().clone();
        let client = match known {
            Some(client) => client,
            None => self.target.login.apply(self.anonymous()?).await?,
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

    fn anonymous(&self) -> Result<Client, CommandError> {
        let (client, remembered) = (self.target.anonymous()?, hosts::remembered());
        Ok(if self.target.server.is_empty() && !remembered.is_empty() {
            client.at(remembered)?
        } else {
            client
        })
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

    /// Takes up what `add` or `delete` in another shell has changed, unless `--server` says where to go or
    /// that shell is at another cluster while this one's still serves.
    pub(super) async fn follow_other_shells(&mut self) {
        let (remembered, client) = (hosts::remembered(), self.client.borrow().clone());
        if let Some(client) = client
            && self.target.server.is_empty()
            && remembered != self.followed
            && (client.addresses().iter().any(|own| remembered.contains(own)) || !client.is_ready().await)
            && hosts::redirect(&self.target, &client, &remembered).await.is_ok()
        {
            self.followed = remembered;
        }
    }

    /// Grows the shell's cluster. If it has none that answers, the hosts form one.
    pub(super) async fn add(&mut self, items: &[Item]) -> Result<(), CommandError> {
        let hosts = hosts::meet(&self.target, &self.anonymous()?, items).await?;
        let client = match self.answering_cluster().await? {
            Some(client) => client,
            None => hosts::founder(&hosts).client.clone(),
        };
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
        Ok(Some(self.connect().await?.0))
    }

    pub(super) async fn close(self) {
        if let Some(member) = self.member {
            leave(member).await;
        }
    }
}
