//! TLS on the client listeners.

#[path = "../../../pheme-net/tests/listener/certificates.rs"]
mod certificates;

use rustix::process::{Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio_rustls::client::TlsStream;

use self::certificates::{Authority, Identity};
use crate::support::{Home, Server, eventually};

const FLAGS: &str = "--tls-cert server.crt --tls-key server.key";

struct Clients(Runtime);

impl Clients {
    fn connect(
        &self,
        address: &str,
        authority: &Authority,
        identity: Option<&Identity>,
    ) -> Option<TlsStream<TcpStream>> {
        self.0.block_on(authority.connect(address.parse().unwrap(), &rustls::version::TLS12, identity)).ok()
    }

    fn is_ready(&self, mut client: TlsStream<TcpStream>) -> bool {
        let mut status_line = [0; 12];
        self.0.block_on(async {
            client.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
            client.read_exact(&mut status_line).await.unwrap();
        });
        status_line.ends_with(b"200")
    }
}

fn start(flags: &str) -> (Home, Authority, Server, Clients) {
    let (home, authority) = (Home::new(), Authority::new());
    authority.install(&home.path(""), false);
    // Half of the pair is in the file, to show that they need not come from one source.
    home.write("pheme.toml", "tls-key = 'server.key'");
    let server = home.start(&format!("--config pheme.toml --tls-cert server.crt {flags}"));
    (home, authority, server, Clients(Runtime::new().unwrap()))
}

#[test]
fn every_client_listener_speaks_only_tls_and_says_so() {
    let (_home, authority, server, clients) = start("");
    assert!(clients.is_ready(clients.connect(server.reported("http"), &authority, None).unwrap()));
    assert!(clients.connect(server.reported("kafka"), &authority, None).is_some());

    let refusal = server.get("/readyz");
    assert!(refusal.starts_with("HTTP/1.1 400 ") && refusal.contains("https://"), "{refusal}");
    assert_eq!(server.kafka().produce("orders", "key", "value"), None);
    assert!(server.stop().contains("plaintext to a TLS port; set its security.protocol"));
}

#[test]
fn a_client_certificate_can_be_required() {
    let (_home, authority, server, clients) = start("--tls-client-ca ca.crt --tls-require-client-cert");
    for listener in ["kafka", "http"].map(|label| server.reported(label)) {
        assert!(clients.connect(listener, &authority, None).is_none());
        assert!(clients.connect(listener, &authority, Some(&authority.issue("billing"))).is_some());
    }
}

#[test]
fn replacing_the_files_changes_the_certificate_and_drops_nobody() {
    let (home, authority, server, clients) = start("");
    let old = clients.connect(server.reported("http"), &authority, None).unwrap();
    let successor = Authority::new();
    successor.install(&home.path(""), false);
    eventually(|| clients.connect(server.reported("kafka"), &successor, None));
    assert!(clients.is_ready(old));
    assert!(server.stop().contains("reloaded the TLS files"));
}

#[test]
fn a_hangup_reads_the_files_even_if_they_have_not_changed() {
    let (_home, _, server, _) = start("");
    kill_process(server.pid(), Signal::HUP).unwrap();
    eventually(|| server.log().contains("reloaded the TLS files").then_some(()));
    server.stop();
}

#[test]
fn half_a_pair_or_a_bad_file_is_refused_before_a_store_is_made() {
    let home = Home::new();
    home.refusal("--tls-cert server.crt").expect(2, &["--tls-cert needs --tls-key"]);
    home.refusal("--tls-client-ca ca.crt").expect(2, &["needs --tls-cert"]);
    home.refusal(&format!("{FLAGS} --tls-require-client-cert")).expect(2, &["needs --tls-client-ca"]);
    home.refusal(FLAGS).expect(14, &["cannot read", "server.crt"]);

    Authority::new().install(&home.path(""), false);
    home.write("server.key", &Authority::new().issue("other").key);
    home.refusal(FLAGS).expect(14, &["server.key", "does not belong"]);
    assert!(!home.path("pheme-data").exists());
}
