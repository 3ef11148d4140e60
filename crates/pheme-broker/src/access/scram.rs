//! The server's side of SCRAM (RFC 5802 and RFC 7677), without channel binding.
//!
//! Passwords are taken as their UTF-8 bytes with no SASLprep, as Kafka and its clients take them.

use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use super::credential::{Salt, is_same, random};
use super::limits::{SCRAM_ITERATIONS, SCRAM_MESSAGE_MAX_BYTES};
use super::store::Entry;
use super::throttle::Client;
use super::{Access, LoginError, Origin, Principal};

/// Which SCRAM mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScramHash {
    /// SCRAM-SHA-256.
    Sha256,
    /// SCRAM-SHA-512.
    Sha512,
}

impl ScramHash {
    fn algorithms(self) -> (&'static digest::Algorithm, hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (&digest::SHA256, hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (&digest::SHA512, hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    fn digest(self, data: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0, data).as_ref().to_vec()
    }

    pub(super) fn sign(self, key: &[u8], data: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().1, key), data).as_ref().to_vec()
    }
}

/// What a server keeps of a password for one mechanism.
#[derive(Clone, prost::Message)]
#[prost(skip_debug)]
pub(super) struct Verifier {
    #[prost(bytes = "vec", tag = 1)]
    salt: Vec<u8>,
    #[prost(uint32, tag = 2)]
    iterations: u32,
    #[prost(bytes = "vec", tag = 3)]
    stored_key: Vec<u8>,
    #[prost(bytes = "vec", tag = 4)]
    server_key: Vec<u8>,
}

impl Verifier {
    pub(super) fn new(hash: ScramHash, password: &[u8], salt: Salt) -> Self {
        let (digest, _, derivation) = hash.algorithms();
        let mut salted = vec![0; digest.output_len()];
        let iterations = const { NonZeroU32::new(SCRAM_ITERATIONS).unwrap() };
        pbkdf2::derive(derivation, iterations, &salt, password, &mut salted);
        Self {
            salt: salt.to_vec(),
            iterations: SCRAM_ITERATIONS,
            stored_key: hash.digest(&hash.sign(&salted, b"Client Key")),
            server_key: hash.sign(&salted, b"Server Key"),
        }
    }

    /// For a name that has none. Like a real one's, its salt is the same each time and on every node.
    fn decoy(hash: ScramHash, cluster_key: &[u8], name: &str) -> Self {
        let mut salt = hash.sign(cluster_key, format!("salt of {name}").as_bytes());
        let nothing = vec![0; salt.len()];
        salt.truncate(size_of::<Salt>());
        Self { salt, iterations: SCRAM_ITERATIONS, stored_key: nothing.clone(), server_key: nothing }
    }
}

/// The client's first message.
struct Greeting<'a> {
    header: &'a str,
    bare: &'a str,
    /// Left escaped: no account's name has a character that needs it.
    name: &'a str,
    nonce: &'a str,
}

impl<'a> Greeting<'a> {
    fn parse(message: &'a str) -> Option<Self> {
        let (binding, rest) = message.split_once(',')?;
        let (acting_as, bare) = rest.split_once(',')?;
        let mut attributes = bare.split(',');
        let name = attributes.next()?.strip_prefix("n=")?;
        let nonce = attributes.next()?.strip_prefix("r=")?;
        let is_supported = matches!(binding, "n" | "y")
            && (acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name))
            && !nonce.is_empty();
        is_supported.then(|| Self {
            header: message.split_at(message.len() - bare.len()).0,
            bare,
            name,
            nonce,
        })
    }
}

/// What the server has asked, and how to judge the answer.
struct Challenge {
    hash: ScramHash,
    verifier: Verifier,
    binding: String,
    client_nonce: String,
    nonce: String,
    client_first: String,
    server_first: String,
}

impl Challenge {
    fn new(hash: ScramHash, verifier: Verifier, greeting: &Greeting<'_>, server_nonce: &str) -> Self {
        let nonce = format!("{}{server_nonce}", greeting.nonce);
        Self {
            server_first: format!(
                "r={nonce},s={},i={}",
                STANDARD.encode(&verifier.salt),
                verifier.iterations
            ),
            binding: STANDARD.encode(greeting.header),
            client_nonce: greeting.nonce.to_owned(),
            client_first: greeting.bare.to_owned(),
            hash,
            verifier,
            nonce,
        }
    }

    /// Whether the proof is right, and what to reply if so. `None` if the message is malformed.
    fn judge(&self, message: &str) -> Option<(bool, String)> {
        let (unproved, proof) = message.rsplit_once(",p=")?;
        let mut attributes = unproved.split(',');
        attributes.next()?.strip_prefix("c=").filter(|binding| *binding == self.binding)?;
        // librdkafka before 2.6.1 puts its own nonce in front a second time.
        let extra = attributes.next()?.strip_prefix("r=")?.strip_suffix(&self.nonce)?;
        let Verifier { stored_key, server_key, .. } = &self.verifier;
        let mut key = STANDARD.decode(proof).ok()?;
        if key.len() != stored_key.len() || !(extra.is_empty() || extra == self.client_nonce) {
            return None;
        }
        let signed = format!("{},{},{unproved}", self.client_first, self.server_first).into_bytes();
        key.iter_mut().zip(self.hash.sign(stored_key, &signed)).for_each(|(byte, mask)| *byte ^= mask);
        let reply = format!("v={}", STANDARD.encode(self.hash.sign(server_key, &signed)));
        Some((is_same(&self.hash.digest(&key), stored_key), reply))
    }
}

/// One client's SCRAM login.
pub struct Scram {
    access: Access,
    origin: Origin,
    stage: Stage,
}

enum Stage {
    New(ScramHash),
    Challenged { challenge: Box<Challenge>, client: Client, entry: Option<Entry> },
    Over,
}

/// What to send to the client.
pub enum ScramStep {
    /// Send this, and step again with the answer.
    Challenge(Vec<u8>),
    /// The client is logged in.
    Done {
        /// As whom.
        principal: Principal,
        /// The last message, by which the client knows the server.
        reply: Vec<u8>,
    },
}

impl Access {
    /// Begins a SCRAM login. An unknown name fails only at the end, as a wrong password does.
    pub fn scram(&self, origin: Origin, hash: ScramHash) -> Scram {
        Scram { access: self.clone(), origin, stage: Stage::New(hash) }
    }
}

impl Scram {
    /// Takes the client's next message. An error ends the exchange.
    pub fn step(&mut self, message: &[u8]) -> Result<ScramStep, LoginError> {
        let stage = std::mem::replace(&mut self.stage, Stage::Over);
        let message = str::from_utf8(message).ok().filter(|text| text.len() <= SCRAM_MESSAGE_MAX_BYTES);
        let step = match (stage, message) {
            (Stage::New(hash), Some(message)) => {
                Greeting::parse(message).map(|it| Ok(self.challenge(hash, &it)))
            }
            (Stage::Challenged { challenge, client, entry }, Some(message)) => {
                challenge.judge(message).map(|(is_right, reply)| {
                    let principal = self.access.settle_proof(self.origin, client, entry, is_right)?;
                    Ok(ScramStep::Done { principal, reply: reply.into_bytes() })
                })
            }
            _ => None,
        };
        step.unwrap_or(Err(LoginError::Malformed))
    }

    fn challenge(&mut self, hash: ScramHash, greeting: &Greeting<'_>) -> ScramStep {
        let (entry, cluster_key) = (self.access.entry(greeting.name), self.access.cluster_key());
        // It is made for every name, so that time tells nothing.
        let decoy = Verifier::decoy(hash, &cluster_key, greeting.name);
        let real = entry.as_ref().and_then(|entry| entry.credential.verifier(hash));
        let nonce = URL_SAFE_NO_PAD.encode(random::<24>());
        let challenge = Box::new(Challenge::new(hash, real.unwrap_or(&decoy).clone(), greeting, &nonce));
        let step = ScramStep::Challenge(challenge.server_first.clone().into_bytes());
        let client = self.access.core.access.throttle.client(self.origin.address, greeting.name);
        self.stage = Stage::Challenged { challenge, client, entry };
        step
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIENT_NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const SERVER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    /// The exchange in RFC 7677, as far as the client's last message.
    fn challenge(password: &str) -> Challenge {
        let salt = STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap().try_into().unwrap();
        let verifier = Verifier::new(ScramHash::Sha256, password.as_bytes(), salt);
        let greeting = format!("n,,n=user,r={CLIENT_NONCE}");
        Challenge::new(ScramHash::Sha256, verifier, &Greeting::parse(&greeting).unwrap(), SERVER_NONCE)
    }

    #[test]
    fn the_standard_s_example_logs_in_only_with_its_password() {
        let last = format!("c=biws,r={CLIENT_NONCE}{SERVER_NONCE},p={PROOF}");
        let reply = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=".to_owned();

        assert_eq!(challenge("pencil").judge(&last), Some((true, reply)));
        assert!(!challenge("crayon").judge(&last).unwrap().0);
    }

    #[test]
    fn a_last_message_must_echo_the_header_and_the_nonce() {
        let challenge = challenge("pencil");
        for last in [
            format!("c=eSws,r={CLIENT_NONCE}{SERVER_NONCE},p={PROOF}"),
            format!("c=biws,r={CLIENT_NONCE},p={PROOF}"),
            format!("c=biws,r=x{CLIENT_NONCE}{SERVER_NONCE},p={PROOF}"),
            format!("c=biws,r={CLIENT_NONCE}{SERVER_NONCE},p="),
            format!("c=biws,r={CLIENT_NONCE}{SERVER_NONCE}"),
        ] {
            assert_eq!(challenge.judge(&last), None, "{last}");
        }
    }

    #[test]
    fn a_greeting_may_have_extensions_but_no_channel_binding_or_other_identity() {
        for greeting in ["y,,n=a,r=b", "n,a=a,n=a,r=b", "n,,n=a,r=b,x=y"] {
            assert!(Greeting::parse(greeting).is_some(), "{greeting}");
        }
        for greeting in
            ["", "n,,", "p=tls-unique,,n=a,r=b", "n,a=admin,n=a,r=b", "n,,m=x,n=a,r=b", "n,,n=a,r="]
        {
            assert!(Greeting::parse(greeting).is_none(), "{greeting}");
        }
    }
}
