//! The commands for accounts.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::thread;

use crate::certificates::Authority;
use crate::run::{LINE_TIMEOUT, Run};
use crate::support::{BINARY, Home, Server};

const PASSWORD: &str = " correct horse ";

fn saved_logins(home: &Home) -> Vec<PathBuf> {
    fs::read_dir(home.path("config/pheme/logins"))
        .into_iter()
        .flatten()
        .map(|file| file.unwrap().path())
        .collect()
}

fn who(home: &Home, server: &Server) -> serde_json::Value {
    home.pheme(server, "whoami").json()["account"]["name"].clone()
}

#[test]
fn the_first_account_is_saved_and_manages_the_others() {
    let (home, stranger) = (Home::new(), Home::new());
    let server = home.start("");
    let run = |words| home.pheme(&server, words);
    run("account create admin --certificate").failure().expect(2, &["first account"]);
    let admin = run("account create admin").text();
    assert_eq!(fs::metadata(&saved_logins(&home)[0]).unwrap().permissions().mode() & 0o777, 0o600);
    stranger.pheme(&server, "account list").failure().expect(24, &["pheme login"]);

    let secret = run("account create billing --grant read,write:topic:orders.*").text();
    run("account grant billing describe:cluster").text();
    let shown = run("account revoke billing write:topic:orders.*").text();
    assert_eq!(shown, "billing logs in with a secret\n  read:topic:orders.*\n  describe:cluster\n");
    assert_eq!(run("whoami --token-file -").given(&secret), shown);
    assert_eq!(run("account show billing").text(), shown);
    assert!(run("account list").text().contains("admin    secret  admin\n"));
    run("account list").env("PHEME_TOKEN", secret.trim()).failure().expect(24, &["administrator"]);
    run("account revoke admin admin").failure().expect(21, &["last administrator"]);
    run("account delete billing").text();
    run("account show billing").failure().expect(25, &["does not exist"]);
    run("whoami").env("PHEME_TOKEN", secret.trim()).failure().expect(24, &["wrong"]);

    let log = server.stop();
    assert!(
        log.contains("a login failed") && !log.contains(admin.trim()) && !log.contains(secret.trim()),
        "{log}"
    );
}

#[test]
fn a_password_comes_from_a_file_standard_input_or_a_variable() {
    let (home, colleague) = (Home::new(), Home::new());
    let server = home.start("");
    home.pheme(&server, "account create admin --new-password-file -").given(format!("{PASSWORD}\r\n"));
    let run = |words| colleague.pheme(&server, words);
    colleague.write("password", PASSWORD);

    run("whoami --account admin").env("PHEME_PASSWORD", PASSWORD).text();
    run("login admin").failure().expect(2, &["--password-file"]);
    run("login admin --password-file -").feed(PASSWORD.trim()).0.expect(24, &["wrong"]);
    assert!(saved_logins(&colleague).is_empty());
    run("login admin --password-file password").text();
    assert_eq!(who(&colleague, &server), "admin");

    run("account reset admin").text();
    assert_eq!(who(&colleague, &server), "admin");
    home.pheme(&server, "whoami").failure().expect(24, &["wrong"]);
    assert_eq!(run("logout").text(), "logged out\n");
    run("whoami").failure().expect(24, &["needs a login"]);
    home.program(BINARY).args(["logout", "--all"]).text();
    assert!(saved_logins(&home).is_empty());
    assert!(!server.stop().contains(PASSWORD.trim()));
}

#[test]
fn a_saved_login_follows_its_cluster_to_new_ports_and_nodes_and_no_other() {
    let home = Home::new();
    let first = home.start("--name s1");
    home.pheme(&first, "account create admin").text();
    first.stop();

    let first = home.start("--name s1");
    let (second, apart) = (home.join(&first, "--name s2"), home.start("--name s3"));
    assert_eq!([who(&home, &first), who(&home, &second)], ["admin", "admin"]);
    assert!(who(&home, &apart).is_null());
    home.pheme(&apart, "account create operator").text();
    assert_eq!([who(&home, &apart), who(&home, &second)], ["operator", "admin"]);
}

/// Passes requests without a body on to `server`, and gives its address and the heads that it has seen.
fn relay(server: &Server, listener: TcpListener) -> (String, std::sync::mpsc::Receiver<String>) {
    let (address, behind) = (listener.local_addr().unwrap().to_string(), server.reported("http").to_owned());
    let (seen, heads) = std::sync::mpsc::channel();
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (mut client, mut server) = (listener.accept()?.0, TcpStream::connect(&behind)?);
            let lines =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head: String = lines.map(|line| line + "\r\n").collect();
            write!(server, "{head}connection: close\r\n\r\n")?;
            seen.send(head).map_err(io::Error::other)?;
            io::copy(&mut server, &mut client)?;
        }
    });
    (address, heads)
}

#[test]
fn a_saved_login_goes_through_a_proxy_only_after_a_login_there() {
    let home = Home::new();
    let server = home.start("");
    let secret = home.pheme(&server, "account create admin").text();
    let (proxy, heads) = relay(&server, TcpListener::bind("127.0.0.1:0").unwrap());
    let run = |words: &str| home.pheme(&server, &format!("{words} --server {proxy}"));

    run("whoami").failure().expect(24, &["needs a login"]);
    let seen = heads.try_iter().collect::<String>();
    assert!(seen.contains("/v1/whoami") && !seen.contains("authorization"), "{seen}");
    run("login --token-file -").given(secret);
    assert_eq!(run("whoami").json()["account"]["name"], "admin");
}

#[test]
fn at_localhost_a_login_goes_to_the_loopback_address_that_the_server_listens_on() {
    for (own, other) in [("127.0.0.1", "[::1]"), ("[::1]", "127.0.0.1")] {
        let home = Home::new();
        let server = home.start(&format!("--http {own}:0"));
        let secret = home.pheme(&server, "account create admin").text();
        let port = server.reported("http").rsplit_once(':').unwrap().1;
        let (_, heads) = relay(&server, TcpListener::bind(format!("{other}:{port}")).unwrap());
        let run = |words: &str| home.pheme(&server, &format!("{words} --server localhost:{port}"));

        assert_eq!(run("whoami").json()["account"]["name"], "admin");
        run("login --token-file -").given(secret);
        assert_eq!(run("whoami").json()["account"]["name"], "admin");
        assert!(!heads.try_iter().any(|head| head.contains("authorization")));
    }
}

#[test]
fn no_credential_goes_to_what_has_taken_the_port_of_a_running_command_or_of_a_remembered_host() {
    let home = Home::new();
    let server = home.start("--name s1");
    let secret = home.pheme(&server, "account create admin").text();
    let address = server.reported("http").to_owned();
    let shell = || {
        let mut command = home.program(BINARY);
        command.args(["shell", "a"]).env("PHEME_TOKEN", secret.trim());
        command
    };
    shell().given(format!("add (name=s1 ip=127.0.0.1 port={})", address.rsplit_once(':').unwrap().1));
    shell().given("create (topic=t)\npublish (topic=t value=1)");
    let mut consumer = home.pheme(&server, "consume t --follow").begin();
    assert_eq!(consumer.line(), "1");

    server.stop();
    let old_port = TcpListener::bind(address).unwrap();
    let server = home.start("--name s1");
    let (_, heads) = relay(&server, old_port);
    let mut seen: Vec<_> = (0..3).map(|_| heads.recv_timeout(LINE_TIMEOUT).unwrap()).collect();
    shell().feed("create (topic=u)").0.expect(20, &["did not prove"]);
    seen.extend(heads.try_iter());
    assert!(!seen.concat().contains("authorization"), "{seen:?}");
}

#[test]
fn over_tls_a_client_certificate_logs_in_to_its_account_in_place_of_the_saved_login() {
    let (home, authority) = (Home::new(), Authority::new());
    authority.install(&home.path(""), false);
    for name in ["sensor-1", "admin"] {
        let identity = authority.issue(name);
        home.write(&format!("{name}.pem"), &(identity.certificate + &identity.key));
    }
    let server = home.start("--tls-cert server.crt --tls-key server.key --tls-client-ca ca.crt");
    let flags = format!("--server https://{} --ca-file ca.crt", server.reported("http"));
    let run = |words: &str| home.pheme(&server, &format!("{words} {flags}"));
    run("account create admin").text();
    run("account create sensor-1 --certificate").text();

    assert_eq!(run("whoami --client-cert sensor-1.pem").json()["account"]["name"], "sensor-1");
    run("whoami --client-cert admin.pem").failure().expect(24, &["wrong"]);
}
