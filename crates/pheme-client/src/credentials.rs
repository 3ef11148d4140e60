//! How a client proves who it is, and checks who the server is.

use std::fmt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::HeaderValue;
use reqwest::{Certificate, ClientBuilder, Identity};

use crate::Error;

/// What a client logs in with.
#[derive(Clone)]
pub enum Credentials {
    /// A bearer token.
    Token(String),
    /// An account's password or generated secret, sent by basic authentication.
    Password {
        /// The account's name.
        account: String,
        /// Its password or secret.
        password: String,
    },
}

impl Credentials {
    pub(crate) fn header(&self) -> Result<HeaderValue, Error> {
        let text = match self {
            Self::Token(token) => format!("Bearer {token}"),
            Self::Password { account, password } => {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{account}:{password}")))
            }
        };
        let mut header = HeaderValue::try_from(text)
            .map_err(|_| Error::Invalid("a token is one line without control characters".to_owned()))?;
        header.set_sensitive(true);
        Ok(header)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Token(_) => formatter.write_str("Token(..)"),
            Self::Password { account, .. } => write!(formatter, "Password {{ account: {account:?}, .. }}"),
        }
    }
}

/// The PEM files for `https://` addresses.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// The only authorities to trust. Without it, the system's are.
    pub ca_file: Option<PathBuf>,
    /// A client certificate with its chain.
    pub certificate_file: Option<PathBuf>,
    /// That certificate's private key, unless it is in the same file.
    pub key_file: Option<PathBuf>,
}

impl Tls {
    pub(crate) fn configure(&self, mut builder: ClientBuilder) -> Result<ClientBuilder, Error> {
        if let Some(path) = &self.ca_file {
            let roots = Certificate::from_pem_bundle(&read(path)?).ok().filter(|roots| !roots.is_empty());
            let roots = roots.ok_or_else(|| Error::Invalid(format!("{path:?} holds no PEM certificate")))?;
            builder = builder.tls_certs_only(roots);
        }
        let paths: Vec<_> = self.certificate_file.iter().chain(&self.key_file).collect();
        if !paths.is_empty() {
            let files = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>()?;
            builder = builder.identity(Identity::from_pem(&files.join(&b'\n')).map_err(|_| {
                Error::Invalid(format!(
                    "{paths:?} must hold a PEM certificate and its unencrypted private key"
                ))
            })?);
        }
        Ok(builder)
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|error| Error::Invalid(format!("cannot read {path:?} ({error})")))
}
