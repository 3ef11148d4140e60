//! Passwords and secrets, and what is stored in their place.

use std::fmt;
use std::sync::Arc;

use argon2::{Algorithm, Argon2, Params, Version};
use aws_lc_rs::{constant_time, digest, hmac};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use pheme_storage::IoMode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::limits::{
    CONCURRENT_HASHES, HASH_MEMORY_KIB, HASH_PASSES, MAX_QUEUED_HASHES, PASSWORD_MAX_BYTES,
    PASSWORD_MIN_BYTES,
};
use super::scram::Verifier;
use super::{AccountError, LoginKind, ScramHash};

/// Lets scanners for leaked secrets find them, and logins tell them from passwords.
const SECRET_PREFIX: &str = "pheme_";
const SECRET_BYTES: usize = SECRET_PREFIX.len() + 43;

pub(super) type Salt = [u8; 16];

/// Stands for one password tried on one credential, in this process only.
pub(super) type Fingerprint = u128;

/// How an account is to log in.
#[derive(Clone, Debug)]
pub enum NewCredential {
    /// With a secret that the broker generates.
    Secret,
    /// With this password.
    Password(Secret),
    /// With a client certificate that bears its name.
    Certificate,
}

/// A password or generated secret, which `Debug` does not show.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The seed is stored and the key is not, so a retry gets the same secret while the store does not reveal it.
    pub(super) fn derive(key: &[u8], seed: &[u8]) -> Self {
        let bits = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, seed), key);
        Self(format!("{SECRET_PREFIX}{}", URL_SAFE_NO_PAD.encode(bits)))
    }

    /// Whether it may be an account's password.
    pub fn check_as_password(&self) -> Result<(), AccountError> {
        Err(AccountError::Invalid(match self.expose() {
            text if !(PASSWORD_MIN_BYTES..=PASSWORD_MAX_BYTES).contains(&text.len()) => {
                "a password has from 8 to 1024 bytes"
            }
            text if text.contains(char::is_control) => "a password has no control characters",
            text if looks_generated(text.as_bytes()) => {
                "a password cannot have the form of a generated secret"
            }
            _ => return Ok(()),
        }))
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Secret")
    }
}

pub(super) fn looks_generated(text: &[u8]) -> bool {
    text.len() == SECRET_BYTES && text.starts_with(SECRET_PREFIX.as_bytes())
}

/// A secret has 256 random bits, so a fast hash with no salt hides it.
pub(super) fn secret_digest(secret: &[u8]) -> digest::Digest {
    digest::digest(&digest::SHA256, secret)
}

pub(super) fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the system gives random numbers");
    bytes
}

pub(super) fn is_same(left: &[u8], right: &[u8]) -> bool {
    constant_time::verify_slices_are_equal(left, right).is_ok()
}

/// What is stored of a credential.
#[derive(Clone, prost::Message)]
#[prost(skip_debug)]
pub(super) struct Credential {
    #[prost(message, optional, tag = 1)]
    pub(super) password: Option<PasswordHash>,
    #[prost(bytes = "vec", optional, tag = 2)]
    pub(super) secret_digest: Option<Vec<u8>>,
    #[prost(bool, tag = 3)]
    pub(super) is_certificate: bool,
    #[prost(message, optional, tag = 4)]
    scram_sha256: Option<Verifier>,
    #[prost(message, optional, tag = 5)]
    scram_sha512: Option<Verifier>,
}

impl Credential {
    pub(super) fn of_certificate() -> Self {
        Self { is_certificate: true, ..Self::default() }
    }

    /// Takes milliseconds.
    pub(super) fn of_secret(secret: &Secret) -> Self {
        let digest = secret_digest(secret.0.as_bytes());
        Self { secret_digest: Some(digest.as_ref().to_vec()), ..Self::with_verifiers(secret) }
    }

    /// Takes tens of milliseconds.
    pub(super) fn of_password(password: &Secret) -> Self {
        let mut hash = PasswordHash::of_nothing();
        hash.hash = hash.compute(password.0.as_bytes()).expect("the costs are valid").to_vec();
        Self { password: Some(hash), ..Self::with_verifiers(password) }
    }

    fn with_verifiers(text: &Secret) -> Self {
        let verifier = |hash| Some(Verifier::new(hash, text.0.as_bytes(), random()));
        Self {
            scram_sha256: verifier(ScramHash::Sha256),
            scram_sha512: verifier(ScramHash::Sha512),
            ..Self::default()
        }
    }

    pub(super) fn verifier(&self, hash: ScramHash) -> Option<&Verifier> {
        match hash {
            ScramHash::Sha256 => self.scram_sha256.as_ref(),
            ScramHash::Sha512 => self.scram_sha512.as_ref(),
        }
    }

    pub(super) fn kind(&self) -> LoginKind {
        match self {
            Self { is_certificate: true, .. } => LoginKind::Certificate,
            Self { secret_digest: Some(_), .. } => LoginKind::Secret,
            _ => LoginKind::Password,
        }
    }
}

#[derive(Clone, prost::Message)]
#[prost(skip_debug)]
pub(super) struct PasswordHash {
    #[prost(bytes = "vec", tag = 1)]
    salt: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    hash: Vec<u8>,
    #[prost(uint32, tag = 3)]
    memory_kib: u32,
    #[prost(uint32, tag = 4)]
    passes: u32,
}

impl PasswordHash {
    /// No password matches it, and finding that out takes as long as with any other.
    pub(super) fn of_nothing() -> Self {
        let salt: Salt = random();
        Self { salt: salt.to_vec(), hash: Vec::new(), memory_kib: HASH_MEMORY_KIB, passes: HASH_PASSES }
    }

    pub(super) fn matches(&self, password: &[u8]) -> bool {
        self.compute(password).is_ok_and(|hash| is_same(&hash, &self.hash))
    }

    fn compute(&self, password: &[u8]) -> argon2::Result<[u8; 32]> {
        let costs = Params::new(self.memory_kib, self.passes, 1, None)?;
        let mut hash = [0; 32];
        Argon2::new(Algorithm::Argon2id, Version::V0x13, costs)
            .hash_password_into(password, &self.salt, &mut hash)?;
        Ok(hash)
    }
}

/// Rations slow hashes, and makes the fast ones that spare them.
pub(super) struct Hasher {
    queued: Semaphore,
    running: Arc<Semaphore>,
    key: hmac::Key,
}

/// Leave to run one slow hash.
pub(super) struct Turn(OwnedSemaphorePermit);

impl Hasher {
    pub(super) fn new() -> Self {
        Self {
            queued: Semaphore::new(MAX_QUEUED_HASHES),
            running: Arc::new(Semaphore::new(CONCURRENT_HASHES)),
            key: hmac::Key::new(hmac::HMAC_SHA256, &random::<32>()),
        }
    }

    /// `None` if too many wait already.
    pub(super) async fn turn(&self) -> Option<Turn> {
        let _place = self.queued.try_acquire().ok()?;
        self.running.clone().acquire_owned().await.ok().map(Turn)
    }

    /// Nobody outside knows the key, so comparing these need not take constant time.
    pub(super) fn fingerprint(&self, credential_serial: u64, password: &[u8]) -> Fingerprint {
        let mut context = hmac::Context::with_key(&self.key);
        context.update(&credential_serial.to_le_bytes());
        context.update(password);
        Fingerprint::from_le_bytes(*context.sign().as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
    }
}

impl Turn {
    /// Runs `work` off the I/O threads. The turn lasts until that ends, even if the caller has gone.
    pub(super) async fn run<T: Send + 'static>(
        self,
        io: IoMode,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let work = move || {
            let _permit = self.0;
            Ok(work())
        };
        io.run(work).await.ok()
    }
}
