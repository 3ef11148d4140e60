//! The server's certificate and its clients' authorities, kept in step with their files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use crate::limits::{PEM_FILE_MAX_BYTES, RELOAD_INTERVAL};

/// The PEM files that TLS is set up from.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The server's certificate, then any intermediates.
    pub certificate: PathBuf,
    /// Its private key, not encrypted.
    pub key: PathBuf,
    /// Without this, clients are not asked for certificates.
    pub clients: Option<ClientCertificates>,
}

/// Which certificates clients may show.
#[derive(Clone, Debug)]
pub struct ClientCertificates {
    /// The authorities that sign them.
    pub authorities: PathBuf,
    /// Whether a client without one is refused.
    pub are_required: bool,
}

/// Why the files cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    /// It is missing, or closed to this user.
    #[error("cannot read {0:?} ({1}); check the path and its permissions")]
    Unreadable(PathBuf, io::ErrorKind),
    /// A certificate file is empty, cut short or something else.
    #[error("{0:?} holds no usable certificate ({1}); it must be PEM, and written in full")]
    Certificate(PathBuf, String),
    /// The same for the key.
    #[error("{0:?} holds no usable private key; it must be RSA, ECDSA or Ed25519 in PEM, and not encrypted")]
    Key(PathBuf),
    /// The key belongs to another certificate.
    #[error("the key in {0:?} does not belong to the first certificate in {1:?}; replace both together")]
    Mismatch(PathBuf, PathBuf),
}

/// The TLS settings of any number of listeners. Clones share them.
///
/// A reload applies to handshakes from then on, and leaves open connections alone.
#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    files: TlsFiles,
    config: RwLock<Arc<ServerConfig>>,
    /// What was last tried, so that a fault is logged once and not at every look.
    tried: Mutex<Contents>,
}

/// Contents are compared, since times and sizes miss a swapped link or a quick rewrite.
#[derive(Clone, PartialEq)]
struct Contents {
    certificate: Content,
    key: Content,
    authorities: Option<Content>,
}

type Content = Result<Vec<u8>, io::ErrorKind>;

impl Tls {
    /// Reads and checks the files.
    pub fn load(files: TlsFiles) -> Result<Self, TlsError> {
        let contents = files.read();
        let config = RwLock::new(files.configure(&contents)?);
        Ok(Self(Arc::new(Shared { files, config, tried: Mutex::new(contents) })))
    }

    /// Reads the files again now. If they cannot be used, the log says why and nothing changes.
    pub async fn reload(&self) {
        if let Some(contents) = self.read().await {
            self.apply(contents);
        }
    }

    /// Reloads whenever the files have changed and then stayed the same for a moment. Never returns.
    pub async fn follow_files(self) {
        let mut seen = None;
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let earlier = std::mem::replace(&mut seen, self.read().await);
            let settled = earlier.filter(|earlier| seen.as_ref() == Some(earlier));
            if let Some(contents) = settled.filter(|contents| *contents != *self.0.tried.lock()) {
                self.apply(contents);
            }
        }
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.0.config.read().clone().into()
    }

    /// `None` if the runtime is shutting down.
    async fn read(&self) -> Option<Contents> {
        let shared = self.0.clone();
        tokio::task::spawn_blocking(move || shared.files.read()).await.ok()
    }

    fn apply(&self, contents: Contents) {
        let mut tried = self.0.tried.lock();
        match self.0.files.configure(&contents) {
            // A new configuration has a new session cache, so nobody resumes under an authority that is gone.
            Ok(config) => {
                *self.0.config.write() = config;
                info!(certificate = ?self.0.files.certificate, "reloaded the TLS files");
            }
            Err(error) => warn!("keeping the TLS files that were loaded before: {error}"),
        }
        *tried = contents;
    }
}

impl TlsFiles {
    fn read(&self) -> Contents {
        let authorities = self.clients.as_ref().map(|clients| read(&clients.authorities));
        Contents { certificate: read(&self.certificate), key: read(&self.key), authorities }
    }

    fn configure(&self, contents: &Contents) -> Result<Arc<ServerConfig>, TlsError> {
        let chain = certificates(&self.certificate, &contents.certificate)?;
        let validity = x509_parser::parse_x509_certificate(&chain[0])
            .map(|(_, certificate)| certificate.validity().clone())
            .map_err(|error| unusable(&self.certificate, error))?;
        // The parser's errors may quote the file, so they are not passed on.
        let key = PrivateKeyDer::from_pem_slice(bytes(&self.key, &contents.key)?)
            .map_err(|_| TlsError::Key(self.key.clone()))?;
        let verifier = match self.clients.as_ref().zip(contents.authorities.as_ref()) {
            Some((clients, content)) => clients.verifier(content)?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the provider has TLS 1.2 and 1.3")
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => {
                    TlsError::Mismatch(self.key.clone(), self.certificate.clone())
                }
                rustls::Error::InvalidCertificate(_) => unusable(&self.certificate, error),
                _ => TlsError::Key(self.key.clone()),
            })?;
        if !validity.is_valid() {
            let (from, to) = (validity.not_before, validity.not_after);
            warn!("clients will refuse {:?}, which is valid only from {from} to {to}", self.certificate);
        }
        Ok(Arc::new(config))
    }
}

impl ClientCertificates {
    fn verifier(&self, content: &Content) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
        let mut roots = RootCertStore::empty();
        for authority in certificates(&self.authorities, content)? {
            roots.add(authority).map_err(|error| unusable(&self.authorities, error))?;
        }
        let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into());
        let builder = if self.are_required { builder } else { builder.allow_unauthenticated() };
        builder.build().map_err(|error| unusable(&self.authorities, error))
    }
}

fn read(path: &Path) -> Content {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(PEM_FILE_MAX_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > PEM_FILE_MAX_BYTES => Err(io::ErrorKind::FileTooLarge),
        Ok(_) => Ok(bytes),
        Err(error) => Err(error.kind()),
    }
}

fn bytes<'a>(path: &Path, content: &'a Content) -> Result<&'a [u8], TlsError> {
    content.as_deref().map_err(|&kind| TlsError::Unreadable(path.to_owned(), kind))
}

/// At least one.
fn certificates(path: &Path, content: &Content) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    match CertificateDer::pem_slice_iter(bytes(path, content)?).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if chain.is_empty() => Err(unusable(path, "none was found")),
        Ok(chain) => Ok(chain),
        Err(pem::Error::MissingSectionEnd { .. }) => Err(unusable(path, "it is cut short")),
        Err(_) => Err(unusable(path, "it is malformed")),
    }
}

fn unusable(path: &Path, cause: impl ToString) -> TlsError {
    TlsError::Certificate(path.to_owned(), cause.to_string())
}
