//! The commands over TLS.

use crate::certificates::Authority;
use crate::run::Run;
use crate::support::{Home, Server};

const FLAGS: &str = "--tls-cert server.crt --tls-key server.key --tls-client-ca ca.crt";

fn secure(server: &Server) -> String {
    format!("--server https://{}", server.reported("http"))
}

#[test]
fn a_command_checks_the_servers_certificate_and_shows_its_own() {
    let (home, authority) = (Home::new(), Authority::new());
    authority.install(&home.path(""), false);
    let identity = authority.issue("billing");
    home.write("billing.crt", &identity.certificate);
    home.write("billing.key", &identity.key);
    home.write("other-ca.crt", &Authority::new().issue("other").certificate);
    let server = home.start(&format!("{FLAGS} --tls-require-client-cert"));
    let list = |flags: &str| home.pheme(&server, &format!("topic list {} {flags}", secure(&server)));

    list("--ca-file ca.crt --client-cert billing.crt --client-key billing.key").text();
    list("--ca-file ca.crt").failure().expect(20, &[]);
    list("--ca-file ca.crt --client-cert billing.crt").failure().expect(2, &["private key"]);
    list("--ca-file other-ca.crt").failure().expect(20, &["certificate"]);
    list("--ca-file billing.key").failure().expect(2, &["no PEM certificate"]);
}

#[test]
fn a_shell_forms_a_cluster_of_hosts_with_tls() {
    let home = Home::new();
    Authority::new().install(&home.path(""), false);
    let [s1, s2] = ["s1", "s2"].map(|name| home.start(&format!("--name {name} {FLAGS}")));
    let (_, port) = s2.reported("http").split_once(':').unwrap();
    let script = format!(
        "add (name=s2 ip=localhost port={port})\ncreate (topic=t partitions=2)\npublish (topic=t value=1)"
    );
    let put = home.pheme(&s1, &format!("shell one --ca-file ca.crt {}", secure(&s1))).given(script);
    assert!(put.contains("on s1") && put.contains("on s2"), "{put}");
}
