//! How a node proves to a client, before it is sent a credential, that it belongs to the cluster that issued it.
//!
//! An address proves nothing: ports change hands, and a cluster has many. The proof covers the address that the client
//! used and whether that is the node's own, so a stranger gains nothing by passing the challenge on to a real node.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use super::{Access, ScramHash};

/// A node's answer to a challenge.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The cluster's Ed25519 key.
    pub public_key: Vec<u8>,
    /// Whether the node advertises the address that the client used. Behind a proxy it does not.
    pub is_own_address: bool,
    /// Covers that, the address and the challenge.
    pub signature: Vec<u8>,
}

impl Identity {
    /// Whether the holder of `public_key` gave this answer to this challenge.
    pub fn is_genuine(&self, challenge: &str, address: &str) -> bool {
        let statement = statement(challenge, address, self.is_own_address);
        UnparsedPublicKey::new(&ED25519, &self.public_key).verify(&statement, &self.signature).is_ok()
    }
}

impl Access {
    /// Answers a client that reached this node's HTTP listener at `address`, a host and port. The cluster has no key
    /// until it has an account.
    pub fn identity(&self, challenge: &str, address: &str) -> Option<Identity> {
        let cluster_key = Some(self.cluster_key()).filter(|key| !key.is_empty())?;
        let keys =
            Ed25519KeyPair::from_seed_unchecked(&ScramHash::Sha256.sign(&cluster_key, b"identity")).ok()?;
        let own = self.core.options.cluster.profile.clients.get("http");
        let is_own_address = own.is_some_and(|own| canonical(own) == canonical(address));
        let signature = keys.sign(&statement(challenge, address, is_own_address)).as_ref().to_vec();
        Some(Identity { public_key: keys.public_key().as_ref().to_vec(), is_own_address, signature })
    }
}

/// A client asks about `localhost` only over TLS, where the certificate tells it who answers. Without TLS it names
/// the IP address that it dialled, since 127.0.0.1 and ::1 can have different programs on one port.
fn canonical(address: &str) -> String {
    let address = address.to_ascii_lowercase();
    address.strip_prefix("localhost:").map(|port| format!("127.0.0.1:{port}")).unwrap_or(address)
}

fn statement(challenge: &str, address: &str, is_own_address: bool) -> Vec<u8> {
    format!("pheme identity\n{is_own_address}\n{}\n{address}{challenge}", address.len()).into_bytes()
}
