//! What a client sends, and when it gives up, seen from scripted servers.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use pheme_client::api::Code;
use pheme_client::{Client, Credentials, Error};

const DONE: &str = "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n";
const CUT_OFF: &str = "";

fn problem(status: u16, code: &str) -> String {
    let body = format!(r#"{{"code":"{code}","status":{status},"title":"","detail":"because"}}"#);
    format!("HTTP/1.1 {status} No\r\nConnection: close\r\n\r\n{body}")
}

/// Gives these answers, and then the last for ever. Returns its address and the requests' heads.
fn server(answers: &[&str]) -> (String, Receiver<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let answers: Vec<_> = answers.iter().map(|&answer| answer.to_owned()).collect();
    let (sender, heads) = mpsc::channel();
    thread::spawn(move || {
        for answer in answers.iter().chain(answers.last().into_iter().cycle()) {
            let (mut stream, _) = listener.accept().unwrap();
            let head =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let _ = sender.send(head.collect());
            let _ = stream.write_all(answer.as_bytes());
        }
    });
    (address, heads)
}

fn headers(heads: &Receiver<Vec<String>>, name: &str) -> Vec<String> {
    heads.try_iter().flatten().filter(|line| line.starts_with(name)).collect()
}

#[tokio::test]
async fn a_write_keeps_its_key_from_node_to_node_and_the_next_write_starts_at_the_node_that_answered() {
    let (first, at_first) = server(&[CUT_OFF]);
    let (second, at_second) = server(&[&problem(503, "unavailable"), DONE]);
    let client = Client::new([first, second]).unwrap();
    client.delete_topic("a").await.unwrap();
    client.delete_topic("a").await.unwrap();

    let (at_first, at_second) =
        (headers(&at_first, "idempotency-key"), headers(&at_second, "idempotency-key"));
    assert_eq!((at_first.len(), at_second.len()), (2, 3));
    assert_eq!(at_first, at_second[..2]);
    assert!(at_first[0] == at_first[1] && at_second[2] != at_first[0]);
}

#[tokio::test]
async fn a_refusal_is_final_and_names_and_credentials_arrive_as_given() {
    let (address, heads) = server(&[&problem(404, "unknown_topic")]);
    let credentials =
        Credentials::Password { account: "billing".to_owned(), password: "pass:word".to_owned() };
    let client = Client::new([address]).unwrap().with_credentials(&credentials).unwrap();
    assert_eq!(client.delete_topic("a/b?c").await.unwrap_err().code(), Some(Code::UnknownTopic));
    assert!(matches!(client.delete_topic("..").await, Err(Error::Invalid(_))));

    let [head] = &heads.try_iter().collect::<Vec<_>>()[..] else { panic!("not one request") };
    assert_eq!(head[0], "DELETE /v1/topics/a%2Fb%3Fc HTTP/1.1");
    assert!(head.contains(&"authorization: Basic YmlsbGluZzpwYXNzOndvcmQ=".to_owned()), "{head:?}");
    let shown = format!("{client:?} {credentials:?}");
    assert!(!shown.contains("pass:word") && !shown.contains("Ymls"), "{shown}");
}

#[tokio::test]
async fn a_client_gives_up_when_its_patience_ends_and_at_once_on_what_is_no_node() {
    let (address, heads) = server(&[&problem(503, "unavailable")]);
    let client = Client::new([address]).unwrap().with_patience(Duration::from_millis(100));
    assert!(matches!(client.topics().await, Err(Error::Unavailable(_))));
    assert!(heads.try_iter().count() > 1);

    let (address, heads) = server(&["HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n<html>"]);
    let error = Client::new([address]).unwrap().topics().await.unwrap_err();
    assert!(
        error.to_string().contains("something else answered") && heads.try_iter().count() == 1,
        "{error}"
    );
}

#[tokio::test]
async fn each_new_connection_is_checked_though_no_call_has_failed() {
    let (address, heads) = server(&[DONE]);
    let is_first = AtomicBool::new(true);
    let check = move |_| {
        let is_passed = is_first.swap(false, Ordering::Relaxed);
        async move { is_passed.then_some(()).ok_or(Error::Invalid("a stranger".to_owned())) }
    };
    let client = Client::new([&address]).unwrap().with_patience(Duration::ZERO).with_check(check).unwrap();
    client.delete_topic("a").await.unwrap();
    for client in [client.clone(), client.at([address]).unwrap()] {
        assert!(client.delete_topic("a").await.unwrap_err().to_string().contains("a stranger"));
    }
    assert_eq!(heads.try_iter().count(), 1);
    client.without_credentials().delete_topic("a").await.unwrap();
}
