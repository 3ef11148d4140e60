//! A listener as its clients see it, with a handler that names its peer and then echoes.

mod certificates;
mod log;

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use pheme_net::{Connection, ConnectionLimit, Listener, Protocol, Tls, TlsError};
use rustls::version::{TLS12, TLS13};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::certificates::Authority;
use self::log::take_warnings;

static ECHO: Protocol = Protocol { name: "echo", tls_advice: "turn TLS on", plaintext_refusal: b"use TLS" };

async fn start(tls: Option<Tls>, limit: ConnectionLimit) -> SocketAddr {
    log::capture();
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(Listener { socket, tls, limit }.serve(&ECHO, CancellationToken::new(), echo));
    address
}

/// Answers a `?` with the name in the client's certificate, and then sends back all that follows.
async fn echo(mut connection: Connection) {
    let name = format!("{:8}", connection.peer.certificate_name.as_deref().unwrap_or("nobody"));
    let (mut reader, mut writer) = connection.stream.split();
    if reader.read_u8().await.is_ok() && writer.write_all(name.as_bytes()).await.is_ok() {
        let _ = tokio::io::copy(&mut reader, &mut writer).await;
    }
}

async fn ask_name(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> std::io::Result<String> {
    let mut name = [0; 8];
    stream.write_all(b"?").await?;
    stream.read_exact(&mut name).await?;
    Ok(String::from_utf8_lossy(&name).trim_end().to_owned())
}

async fn eventually(mut is_so: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !is_so().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(60), waiting).await.expect("this should have happened by now");
}

async fn warned_of(cause: &str) {
    eventually(async || take_warnings().iter().any(|line| line.contains(cause))).await;
}

struct Secured {
    authority: Authority,
    folder: tempfile::TempDir,
    tls: Tls,
    address: SocketAddr,
}

async fn secured(are_certificates_required: bool) -> Secured {
    let (authority, folder) = (Authority::new(), tempfile::tempdir().unwrap());
    let tls = Tls::load(authority.install(folder.path(), are_certificates_required)).unwrap();
    let address = start(Some(tls.clone()), ConnectionLimit::default()).await;
    Secured { authority, folder, tls, address }
}

#[tokio::test]
async fn both_versions_of_tls_carry_bulk_and_tell_the_certificates_name() {
    let Secured { authority, address, .. } = secured(false).await;
    let billing = authority.issue("billing");
    for version in [&TLS12, &TLS13] {
        for (identity, name) in [(None, "nobody"), (Some(&billing), "billing")] {
            let mut client = authority.connect(address, version, identity).await.unwrap();
            assert_eq!(ask_name(&mut client).await.unwrap(), name);

            let (sent, mut received) =
                ((0..1 << 20).map(|n| (n % 251) as u8).collect::<Vec<_>>(), Vec::new());
            let (mut reader, mut writer) = tokio::io::split(client);
            let send = async { writer.write_all(&sent).await.and(writer.shutdown().await) };
            // Reading to the end fails unless the server takes its leave.
            tokio::try_join!(send, reader.read_to_end(&mut received)).unwrap();
            assert!(received == sent);
        }
    }
}

#[tokio::test]
async fn a_missing_or_foreign_certificate_is_refused_with_the_reason() {
    let foreign = Authority::new().issue("billing");
    for (are_required, identity, cause) in
        [(true, None, "requires a client certificate"), (false, Some(&foreign), "from the client CA")]
    {
        let Secured { authority, address, .. } = secured(are_required).await;
        for version in [&TLS12, &TLS13] {
            let asking = async { ask_name(&mut authority.connect(address, version, identity).await?).await };
            assert!(asking.await.is_err());
            warned_of(cause).await;
        }
    }
}

#[tokio::test]
async fn a_client_on_the_wrong_kind_of_port_is_logged_with_the_fix() {
    let Secured { authority, address, .. } = secured(false).await;
    let (mut client, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
    client.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    client.read_to_string(&mut answer).await.unwrap();
    assert_eq!(answer, "use TLS");
    warned_of("plaintext to a TLS port; turn TLS on").await;

    let plain = start(None, ConnectionLimit::default()).await;
    assert!(authority.connect(plain, &TLS13, None).await.is_err());
    warned_of("TLS handshake on a plain port").await;
}

#[tokio::test]
async fn stalled_handshakes_hold_up_nobody_and_are_given_up() {
    let Secured { authority, address, .. } = secured(false).await;
    let mut stalled = Vec::new();
    for start in [&[][..], &[0x16, 3, 1]] {
        stalled.push(TcpStream::connect(address).await.unwrap());
        stalled.last_mut().unwrap().write_all(start).await.unwrap();
    }
    ask_name(&mut authority.connect(address, &TLS13, None).await.unwrap()).await.unwrap();
    assert_eq!(take_warnings(), [""; 0]);

    tokio::time::pause();
    for mut client in stalled {
        assert!(client.read_u8().await.is_err());
    }
    warned_of("did not end within").await;
}

#[tokio::test]
async fn changed_files_serve_new_clients_and_drop_no_old_one() {
    let Secured { authority, folder, tls, address } = secured(false).await;
    tokio::spawn(tls.follow_files());
    let mut old = authority.connect(address, &TLS13, None).await.unwrap();
    let successor = Authority::new();
    successor.install(folder.path(), false);

    eventually(async || successor.connect(address, &TLS13, None).await.is_ok()).await;
    let mut new = successor.connect(address, &TLS13, Some(&successor.issue("billing"))).await.unwrap();
    assert_eq!(ask_name(&mut new).await.unwrap(), "billing");
    assert_eq!(ask_name(&mut old).await.unwrap(), "nobody");
}

#[tokio::test]
async fn unusable_files_keep_the_old_certificate_and_the_log_says_why() {
    let Secured { authority, folder, tls, address } = secured(false).await;
    let other = Authority::new().issue("server");
    for (file, content, cause) in [
        ("server.crt", other.certificate.as_str(), "does not belong to"),
        ("server.crt", &other.certificate[..200], "cut short"),
        ("server.crt", "", "none was found"),
        ("server.key", &other.key[..100], "no usable private key"),
        ("ca.crt", "", "ca.crt"),
    ] {
        let files = authority.install(folder.path(), false);
        fs::write(folder.path().join(file), content).unwrap();
        assert!(Tls::load(files).is_err());
        tls.reload().await;
        warned_of(cause).await;
        authority.connect(address, &TLS13, None).await.unwrap();
    }
    let files = authority.install(folder.path(), false);
    fs::remove_file(&files.key).unwrap();
    assert!(matches!(Tls::load(files), Err(TlsError::Unreadable(..))));
}

#[tokio::test]
async fn past_the_limit_a_client_waits_unless_its_listener_has_a_reserve() {
    let limit = ConnectionLimit::new(1);
    let crowded = start(None, limit.clone()).await;
    let mut first = TcpStream::connect(crowded).await.unwrap();
    ask_name(&mut first).await.unwrap();
    let mut second = TcpStream::connect(crowded).await.unwrap();
    let waiting = tokio::spawn(async move { ask_name(&mut second).await });

    let reserved = start(None, limit.with_reserve(2)).await;
    let mut third = TcpStream::connect(reserved).await.unwrap();
    ask_name(&mut third).await.unwrap();
    warned_of("further echo clients wait").await;
    assert!(!waiting.is_finished());

    drop(first);
    waiting.await.unwrap().unwrap();
}
