//! TLS for the client listeners, from the settings, and what makes it reload.

use pheme_net::{ClientCertificates, Tls, TlsFiles};
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::Failure;
use crate::settings::Settings;

/// Loads the files, and from then on reloads them when they change and on SIGHUP.
pub(crate) fn start(settings: &Settings) -> Result<Option<Tls>, Failure> {
    let Some(files) = files(settings)? else { return Ok(None) };
    let tls = Tls::load(files)?;
    let mut hangups = signal(SignalKind::hangup()).map_err(Failure::Process)?;
    tokio::spawn(tls.clone().follow_files());
    let reloaded = tls.clone();
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            reloaded.reload().await;
        }
    });
    Ok(Some(tls))
}

/// clap cannot check that these flags come together, since some may be in the file.
fn files(settings: &Settings) -> Result<Option<TlsFiles>, Failure> {
    let lacking = |given, needed| Err(Failure::FlagLacking { given, needed });
    let clients = match (settings.tls_client_ca.clone(), settings.tls_require_client_cert) {
        (None, true) => return lacking("--tls-require-client-cert", "--tls-client-ca"),
        (file, are_required) => file.map(|authorities| ClientCertificates { authorities, are_required }),
    };
    match (settings.tls_cert.clone(), settings.tls_key.clone()) {
        (Some(certificate), Some(key)) => Ok(Some(TlsFiles { certificate, key, clients })),
        (Some(_), None) => lacking("--tls-cert", "--tls-key"),
        (None, Some(_)) => lacking("--tls-key", "--tls-cert"),
        (None, None) if clients.is_some() => lacking("--tls-client-ca", "--tls-cert and --tls-key"),
        (None, None) => Ok(None),
    }
}
