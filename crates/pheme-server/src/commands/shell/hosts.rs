//! Finding the cluster, and changing its hosts.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use pheme_client::api::Code;
use pheme_client::api::cluster::{ClusterStatus, Node, NodeState};
use pheme_client::{Address, Client, Error};
use tokio::time::{sleep, timeout};

use super::syntax::Item;
use super::wording::listed;
use crate::commands::cluster::changes::{self, POLL_INTERVAL};
use crate::commands::limits::SETTLE_TIMEOUT;
use crate::commands::{CommandError, Target, output};

const HOSTS_FILE: &str = "hosts";
const KEY_PREFIX: &str = "key ";

/// A file in the folder that this user's shells share, which is made if need be.
pub(super) fn shared_file(name: &str) -> io::Result<PathBuf> {
    let folder =
        dirs::config_dir().ok_or_else(|| io::Error::other("this user has no configuration folder"))?;
    let folder = folder.join("pheme/shell");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    Ok(folder.join(name))
}

/// What the last `add` or `delete` of any shell left.
pub(super) struct Remembered {
    pub(super) addresses: Vec<Address>,
    /// Their cluster's, unless it had no accounts.
    pub(super) key: Option<Vec<u8>>,
}

pub(super) fn remembered() -> Remembered {
    let text = shared_file(HOSTS_FILE).and_then(fs::read_to_string).unwrap_or_default();
    Remembered {
        addresses: text.lines().filter_map(|line| line.parse().ok()).collect(),
        key: text.lines().find_map(|line| BASE64_STANDARD.decode(line.strip_prefix(KEY_PREFIX)?).ok()),
    }
}

fn remember(addresses: &[Address], key: Option<&Vec<u8>>) -> io::Result<()> {
    let key = key.map(|key| format!("{KEY_PREFIX}{}", BASE64_STANDARD.encode(key)));
    let lines = addresses.iter().map(Address::to_string).chain(key);
    // Other shells read it at any moment.
    let draft = shared_file(&format!("{HOSTS_FILE}.{}", std::process::id()))?;
    fs::write(&draft, lines.map(|line| line + "\n").collect::<String>())?;
    fs::rename(draft, shared_file(HOSTS_FILE)?)
}

/// Moves a client and its clones to these addresses. It logs in anew, as they may be another cluster's.
pub(super) async fn redirect(
    target: &Target,
    client: &Client,
    addresses: &[Address],
) -> Result<(), CommandError> {
    if client.addresses() != addresses {
        client.switch_to(&target.login.apply_unnamed(client.at(addresses)?).await?);
    }
    Ok(())
}

/// A running server that `add` names.
pub(super) struct Host {
    name: String,
    address: Address,
    pub(super) client: Client,
    status: ClusterStatus,
    /// Whether it has accounts or topics.
    is_in_use: bool,
}

/// Asks each host who it is, before anything is changed. `known` gives the scheme and the TLS settings.
pub(super) async fn meet(target: &Target, known: &Client, items: &[Item]) -> Result<Vec<Host>, CommandError> {
    let mut hosts: Vec<Host> = Vec::new();
    for item in items {
        let (name, ip, port) =
            (item.text("name"), item.text("ip").trim_matches(['[', ']']), item.text("port"));
        let place = if ip.contains(':') { format!("[{ip}]:{port}") } else { format!("{ip}:{port}") };
        let address = known.addresses()[0].sibling(&place).map_err(|_| {
            CommandError::Usage(
                "ip takes a host name or an IP address, and port a number from 1 to 65535".to_owned(),
            )
        })?;
        let mut client = known.at([&address])?.without_credentials();
        let answer = client.cluster().await;
        let has_accounts = answer.is_err();
        let status = match answer {
            Err(error) if error.code() == Some(Code::LoginRequired) => {
                client = target.login.apply(client).await?;
                client.cluster().await?
            }
            Err(error @ Error::NoAnswer { .. }) => {
                return Err(CommandError::NoAnswer(format!(
                    "{error}; give the port that {name} printed at its start"
                )));
            }
            status => status?,
        };
        let own_name = status.nodes.iter().find(|node| node.id == status.node).map_or("", |node| &node.name);
        if own_name != name {
            let found =
                if own_name.is_empty() { "has no name".to_owned() } else { format!("is called {own_name}") };
            return Err(CommandError::Refused(format!(
                "the host at {place} {found}; a host is named by `pheme serve --name {name}`"
            )));
        }
        for other in &hosts {
            check_unique(name, &status, &other.status)?;
        }
        let is_in_use = has_accounts || client.topics().await.is_ok_and(|topics| !topics.is_empty());
        hosts.push(Host { name: name.to_owned(), address, client, status, is_in_use });
    }
    Ok(hosts)
}

/// Refuses the host whose status is `own` if `cluster` has another of its name.
fn check_unique(name: &str, own: &ClusterStatus, cluster: &ClusterStatus) -> Result<(), CommandError> {
    if own.cluster != cluster.cluster && cluster.nodes.iter().any(|node| node.name == name) {
        return Err(CommandError::Refused(format!(
            "another host is called {name}; each needs a name of its own"
        )));
    }
    Ok(())
}

/// The host that the others join. Only a fresh one can join, so it is the one with the most to lose.
pub(super) fn founder(hosts: &[Host]) -> &Host {
    let founder = hosts.iter().rev().max_by_key(|host| (host.status.nodes.len(), host.is_in_use));
    founder.expect("`add` names at least one host")
}

pub(super) async fn add(target: &Target, client: &Client, hosts: &[Host]) -> Result<(), CommandError> {
    let cluster = client.cluster().await?;
    hosts.iter().try_for_each(|host| check_unique(&host.name, &host.status, &cluster))?;
    let mut outcome = Ok(());
    for host in hosts.iter().filter(|host| host.status.cluster != cluster.cluster) {
        outcome = changes::add(client, &host.address).await.map(drop);
        if let Err(error) = outcome {
            outcome = Err(error.reworded(|cause| format!("cannot add {}: {cause}", host.name)));
            break;
        }
    }
    outcome.and(settle(target, client).await)
}

pub(super) async fn delete(target: &Target, client: &Client, name: &str) -> Result<(), CommandError> {
    let cluster = client.cluster().await?;
    if !cluster.nodes.iter().any(|node| node.name == name) {
        let names = listed(cluster.nodes.iter().map(|node| &node.name).filter(|name| !name.is_empty()));
        return Err(CommandError::NotFound(format!("there is no host {name}; the named hosts are: {names}")));
    }
    // The host that goes may be the only one that this shell has asked so far.
    redirect(target, client, &addresses(client, cluster.nodes.iter())).await?;
    let removed = changes::remove(client, name, |_| ()).await?;
    redirect(target, client, &addresses(client, cluster.nodes.iter().filter(|node| node.id != removed.node)))
        .await?;
    settle(target, client).await
}

/// Waits until each partition is led where it will stay, and tells later shells where the hosts are.
async fn settle(target: &Target, client: &Client) -> Result<(), CommandError> {
    let mut hosts = client.addresses();
    let is_settled = |status: &ClusterStatus| {
        let is_spread =
            status.is_settled && status.groups.iter().all(|group| group.leader == group.preferred_leader);
        is_spread || status.nodes.iter().any(|node| node.state == NodeState::Down)
    };
    let settled = async {
        // Each host must have heard of it, since any may be the next to answer.
        loop {
            hosts = addresses(client, client.cluster().await?.nodes.iter());
            redirect(target, client, &hosts).await?;
            let mut is_known_to_all = true;
            for address in client.addresses() {
                match client.at([address])?.with_patience(Duration::ZERO).cluster().await {
                    Ok(status) => is_known_to_all &= is_settled(&status),
                    Err(error) => is_known_to_all &= !matches!(error, Error::Unavailable(_)),
                }
            }
            if is_known_to_all {
                return Ok::<_, CommandError>(());
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    match timeout(SETTLE_TIMEOUT, settled).await {
        Ok(outcome) => outcome?,
        Err(_) => output::note("partitions are still moving between the hosts, in the background"),
    }
    remember(&hosts, target.login.cluster_key.get()).map_err(|error| {
        CommandError::Local(format!("cannot note the hosts for later shells ({error}); give those --server"))
    })
}

/// Where these nodes are, as far as they can be reached from here.
fn addresses<'a>(client: &Client, nodes: impl Iterator<Item = &'a Node>) -> Vec<Address> {
    let known = client.addresses();
    let is_here = known.iter().any(Address::is_loopback);
    let advertised = nodes.filter_map(|node| known[0].sibling(node.clients.get("http")?).ok());
    let usable: Vec<_> = advertised.filter(|address| is_here || !address.is_loopback()).collect();
    if usable.is_empty() { known } else { usable }
}
