use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};
use pheme_broker::access::{Access, LoginError, NewCredential, Principal, Scram, ScramHash, ScramStep};

use crate::{PASSWORD, REMOTE, founded, password, with_credential, with_secret};

const HASHES: [ScramHash; 2] = [ScramHash::Sha256, ScramHash::Sha512];

/// A client that has been challenged.
struct Exchange {
    server: Scram,
    hash: ScramHash,
    greeting: String,
    challenge: String,
}

impl Exchange {
    fn begin(access: &Access, hash: ScramHash, name: &str) -> Self {
        let (mut server, greeting) = (access.scram(REMOTE, hash), format!("n={name},r=mine"));
        let Ok(ScramStep::Challenge(challenge)) = server.step(format!("n,,{greeting}").as_bytes()) else {
            panic!("every name is challenged");
        };
        Self { server, hash, greeting, challenge: String::from_utf8(challenge).unwrap() }
    }

    fn attribute(&self, prefix: &str) -> &str {
        self.challenge.split(',').find_map(|attribute| attribute.strip_prefix(prefix)).unwrap()
    }

    fn finish(mut self, password: &str, before_nonce: &str) -> Result<Principal, LoginError> {
        let (signing, deriving) = match self.hash {
            ScramHash::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            ScramHash::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        };
        let sign = |key: &[u8], text: &str| {
            hmac::sign(&hmac::Key::new(signing, key), text.as_bytes()).as_ref().to_vec()
        };
        let (salt, mut salted) =
            (BASE64_STANDARD.decode(self.attribute("s=")).unwrap(), vec![0; signing.tag_len()]);
        pbkdf2::derive(
            deriving,
            self.attribute("i=").parse().unwrap(),
            &salt,
            password.as_bytes(),
            &mut salted,
        );
        let unproved = format!("c=biws,r={before_nonce}{}", self.attribute("r="));
        let (signed, key) =
            (format!("{},{},{unproved}", self.greeting, self.challenge), sign(&salted, "Client Key"));
        let mask = sign(digest::digest(signing.digest_algorithm(), &key).as_ref(), &signed);
        let proof =
            BASE64_STANDARD.encode(Vec::from_iter(key.iter().zip(mask).map(|(byte, mask)| byte ^ mask)));

        let last = format!("{unproved},p={proof}");
        let ScramStep::Done { principal, reply } = self.server.step(last.as_bytes())? else {
            panic!("not done")
        };
        let expected = format!("v={}", BASE64_STANDARD.encode(sign(&sign(&salted, "Server Key"), &signed)));
        assert_eq!(reply, expected.as_bytes());
        assert_eq!(self.server.step(last.as_bytes()).err(), Some(LoginError::Malformed));
        Ok(principal)
    }
}

#[tokio::test(start_paused = true)]
async fn a_password_and_a_secret_log_in_by_both_hashes_even_with_the_nonce_repeated() {
    let (_broker, access, _) = founded().await;
    with_credential(&access, "billing", password()).await;
    let secret = with_secret(&access, "sensor-1").await;

    for hash in HASHES {
        for (name, password, before_nonce) in [("billing", PASSWORD, ""), ("sensor-1", &secret, "mine")] {
            assert_eq!(
                Exchange::begin(&access, hash, name).finish(password, before_nonce).unwrap().name(),
                name
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_name_looks_like_a_wrong_password() {
    let (_broker, access, _) = founded().await;
    with_credential(&access, "sensor-1", NewCredential::Certificate).await;
    let mut salts = Vec::new();

    for (hash, name) in
        HASHES.into_iter().flat_map(|hash| ["admin", "sensor-1", "nobody"].map(|name| (hash, name)))
    {
        let [first, second] = [(); 2].map(|()| Exchange::begin(&access, hash, name));
        let salt = first.attribute("s=").to_owned();
        assert_eq!((second.attribute("s="), salt.len(), second.attribute("i=")), (&*salt, 24, "4096"));
        assert!(first.attribute("r=") != second.attribute("r=") && !salts.contains(&salt));
        assert_eq!(first.finish(PASSWORD, "").unwrap_err(), LoginError::Failed);
        salts.push(salt);
    }
}

#[tokio::test(start_paused = true)]
async fn a_credential_replaced_during_the_exchange_fails() {
    let (_broker, access, admin) = founded().await;
    with_credential(&access, "billing", password()).await;
    let exchange = Exchange::begin(&access, ScramHash::Sha256, "billing");

    access.set_credential(&admin, "billing", NewCredential::Secret, None).await.unwrap();
    assert_eq!(exchange.finish(PASSWORD, "").unwrap_err(), LoginError::Failed);
}

#[tokio::test(start_paused = true)]
async fn failures_pause_a_password_but_never_a_secret() {
    let (_broker, access, _) = founded().await;
    with_credential(&access, "billing", password()).await;
    let secret = with_secret(&access, "sensor-1").await;
    let log_in =
        |name, password| Exchange::begin(&access, ScramHash::Sha256, name).finish(password, "").err();

    for name in ["billing", "sensor-1"] {
        (0..10).for_each(|_| assert_eq!(log_in(name, "wrong"), Some(LoginError::Failed)));
        assert_eq!(log_in(name, "wrong"), Some(LoginError::TooManyAttempts));
    }
    assert_eq!(log_in("billing", PASSWORD), Some(LoginError::TooManyAttempts));
    assert_eq!(log_in("sensor-1", &secret), None);
}
