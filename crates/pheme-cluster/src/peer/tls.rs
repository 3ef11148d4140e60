//! TLS 1.3 between holders of one secret.
//!
//! Every node derives the same Ed25519 key from the secret, presents it as a raw public key (RFC 7250),
//! and accepts no other. So there are no certificates to issue or renew, and no names to check.

use std::sync::Arc;

use aws_lc_rs::signature::Ed25519KeyPair;
use pheme_storage::MasterKey;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs as provider, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::TlsConnector;

pub(super) struct Tls {
    pub(super) connector: TlsConnector,
    pub(super) server: Arc<ServerConfig>,
}

impl Tls {
    pub(super) fn new(secret: &MasterKey) -> Self {
        Self::build(secret).expect("any 32 bytes are an Ed25519 seed, and the provider has TLS 1.3")
    }

    fn build(secret: &MasterKey) -> Result<Self, Box<dyn std::error::Error>> {
        let cipher_suites = vec![provider::cipher_suite::TLS13_AES_128_GCM_SHA256];
        let provider = Arc::new(CryptoProvider { cipher_suites, ..provider::default_provider() });
        let document =
            Ed25519KeyPair::from_seed_unchecked(&secret.derive_bytes("peer identity"))?.to_pkcs8v1()?;
        let key = provider
            .key_provider
            .load_private_key(PrivatePkcs8KeyDer::from(document.as_ref().to_vec()).into())?;
        let public_key = CertificateDer::from(key.public_key().ok_or("no public key")?.to_vec());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(SameKey { public_key: public_key.clone(), algorithms });
        let identity = Arc::new(CertifiedKey::new(vec![public_key], key));

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(identity.clone())));
        (client.resumption, client.enable_sni) = (Resumption::disabled(), false);
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity)));
        server.send_tls13_tickets = 0;
        Ok(Self { connector: Arc::new(client).into(), server: Arc::new(server) })
    }
}

/// Accepts a peer that has this node's own key.
#[derive(Debug)]
struct SameKey {
    public_key: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SameKey {
    fn check(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        if *presented == self.public_key { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// What the two sides' verifiers have in common, which rustls declares once for each.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(
                message,
                &self.public_key[..].into(),
                signature,
                &self.algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(presented).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(presented).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}
