//! Having a node prove which cluster it belongs to, before it is sent a credential.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use pheme_broker::access::Identity;
use pheme_client::{Address, Client, Error};

pub(super) struct Proof {
    pub(super) address: Address,
    pub(super) identity: Identity,
}

/// The client, connecting only to what has just given a proof by `key` that `is_enough`.
pub(super) fn require(
    client: Client,
    key: Vec<u8>,
    is_enough: impl Fn(&Proof) -> bool + Send + Sync + 'static,
) -> Result<Client, Error> {
    let asker = client.clone().without_credentials().with_patience(Duration::ZERO);
    let is_trusted = Arc::new(move |proof: &Proof| proof.identity.public_key == key && is_enough(proof));
    client.with_check(move |address| {
        let (asker, is_trusted) = (asker.clone(), is_trusted.clone());
        async move {
            let proof = prove(&asker, address.clone()).await?;
            let refusal = "it did not prove to be the cluster that the login is for";
            let is_passed = proof.is_some_and(|proof| proof.address == address && is_trusted(&proof));
            is_passed.then_some(()).ok_or_else(|| Error::Invalid(refusal.to_owned()))
        }
    })
}

/// `None` if the node answers, but with no genuine proof.
///
/// Without TLS, `localhost` may be one program at 127.0.0.1 and another at ::1, which could pass a challenge on to
/// the first. So the proof is of one of those two, and only its own address may be used afterwards.
pub(super) async fn prove(client: &Client, address: Address) -> Result<Option<Proof>, Error> {
    let place = address.host_and_port();
    let Some(port) = place.strip_prefix("localhost:").filter(|_| !address.is_tls()) else {
        return ask(client, address).await;
    };
    let at = |ip| address.sibling(&format!("{ip}:{port}")).expect("the port is that of an address");
    match ask(client, at("127.0.0.1")).await {
        Ok(Some(relayed)) if !relayed.identity.is_own_address => {
            let direct = ask(client, at("[::1]")).await.ok().flatten();
            let is_behind_it = |Proof { identity, .. }: &Proof| {
                identity.is_own_address && identity.public_key == relayed.identity.public_key
            };
            Ok(direct.filter(is_behind_it).or(Some(relayed)))
        }
        Err(silence @ Error::NoAnswer { .. }) => ask(client, at("[::1]")).await.map_err(|_| silence),
        answer => answer,
    }
}

async fn ask(client: &Client, address: Address) -> Result<Option<Proof>, Error> {
    let (challenge, dialled) = (uuid::Uuid::new_v4().simple().to_string(), address.host_and_port());
    let answer = match client.at([&address])?.server_identity(&challenge, &dialled).await {
        Err(Error::Refused(_)) => return Ok(None),
        answer => answer?,
    };
    let identity = Identity {
        public_key: BASE64_STANDARD.decode(answer.public_key_base64).unwrap_or_default(),
        is_own_address: answer.is_own_address,
        signature: BASE64_STANDARD.decode(answer.signature_base64).unwrap_or_default(),
    };
    Ok(identity.is_genuine(&challenge, &dialled).then_some(Proof { address, identity }))
}
