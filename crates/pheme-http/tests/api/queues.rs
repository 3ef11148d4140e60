//! Work queues.

use pheme_broker::Draft;
use pheme_broker::access::{Action, NewAccount, Permission, Scope};
use pheme_client::api::Code;
use pheme_client::api::queues::{DeadPage, Leases, Queue, QueueList};
use serde_json::{Value, json};

use crate::support::{Call, TestNode, eventually, until};

const QUEUE: &str = "/v1/topics/jobs/queues/mail";

impl TestNode {
    async fn with_jobs(count: usize) -> Self {
        let node = Self::start().await;
        node.topic("jobs", 1).await;
        node.add_jobs(count).await;
        node
    }

    async fn add_jobs(&self, count: usize) {
        let job = |number| Draft { value: Some(format!("job {number}").into()), ..Draft::default() };
        let topic = self.broker.topic("jobs").unwrap();
        self.broker.send(&topic, (0..count).map(job).collect(), None).await.unwrap();
    }

    fn on_queue(&self, verb: &str, body: Value) -> Call {
        self.post(&format!("{QUEUE}/{verb}")).json(body)
    }

    /// An `Authorization` header for a new account. The first is an administrator.
    async fn worker_login(&self, name: &str, permissions: &[(Scope, Action)]) -> String {
        let permissions = permissions.iter().cloned().map(|(scope, action)| Permission { scope, action });
        let account = NewAccount { permissions: permissions.collect(), ..NewAccount::named(name) };
        let access = self.broker.access();
        let created = access.create_account(&access.operator(), account, None).await.unwrap();
        format!("Bearer {}", created.secret.unwrap().expose())
    }
}

fn receipts(leases: &Leases) -> Vec<&str> {
    leases.messages.iter().map(|leased| &*leased.receipt).collect()
}

#[tokio::test]
async fn messages_are_leased_extended_returned_and_acknowledged() {
    let node = TestNode::with_jobs(4).await;
    node.get(QUEUE).await.problem(Code::UnknownQueue);

    let first: Leases = node.on_queue("lease", json!({"limit": 3, "lease_ms": 600_000})).await.parse();
    let ([a, b, c], leased) = (receipts(&first).try_into().unwrap(), &first.messages[2]);
    assert_eq!((leased.attempt, leased.message.offset, first.lease_ms), (1, 2, Some(600_000)));
    assert_eq!(leased.message.value.as_deref(), Some(&b"job 2"[..]));

    assert_eq!(node.on_queue("acknowledge", json!({"receipts": [a]})).await.ok(), json!({"lost": []}));
    node.on_queue("acknowledge", json!({"receipts": [a, a]})).await.problem(Code::LeaseLost);
    let extension = json!({"receipts": [a, b], "lease_ms": 600_000});
    assert_eq!(node.on_queue("extend", extension).await.ok(), json!({"lost": [a]}));
    node.on_queue("return", json!({"receipts": [c], "delay_ms": 600_000, "reason": "later"})).await.ok();
    let queue: Queue = node.get(QUEUE).await.parse();
    assert_eq!([queue.ready, queue.leased, queue.waiting, queue.dead], [1, 1, 1, 0]);
    assert_eq!(node.get("/v1/topics/jobs/queues").await.parse::<QueueList>().queues, [queue]);

    let second: Leases = node.on_queue("lease", json!({"acknowledge": [b, c]})).await.parse();
    assert_eq!((second.messages[0].message.offset, &second.lost[..]), (3, &[c.to_owned()][..]));

    assert_eq!(node.delete(QUEUE).await.status, 204);
    node.on_queue("lease", json!({"acknowledge": receipts(&second)})).await.problem(Code::UnknownQueue);
}

#[tokio::test]
async fn a_repeated_lease_gets_the_same_messages_even_after_a_restart() {
    let node = TestNode::with_jobs(6).await;
    let before: Leases = node.on_queue("lease", json!({"lease_ms": 600_000})).await.parse();
    let body = json!({"limit": 2, "lease_ms": 600_000, "acknowledge": receipts(&before)});
    let first = node.on_queue("lease", body.clone()).once("key").await.ok();

    let node = node.restart().await;
    assert_eq!(node.on_queue("lease", body).once("key").await.ok(), first);
    node.on_queue("lease", json!({"limit": 3})).once("key").await.problem(Code::IdempotencyMismatch);
    assert_eq!(node.get(QUEUE).await.ok()["leased"], 2);
}

#[tokio::test]
async fn a_long_poll_ends_with_the_first_message() {
    let node = TestNode::with_jobs(0).await;
    assert_eq!(node.on_queue("lease", json!({"wait_ms": 1})).await.ok()["messages"], json!([]));
    node.delete(QUEUE).await.ok();

    let waiting = tokio::spawn(node.on_queue("lease", json!({"wait_ms": 300_000, "limit": 9})).into_future());
    eventually(async || node.get(QUEUE).await.status == 200).await;
    node.add_jobs(1).await;
    assert_eq!(waiting.await.unwrap().ok()["messages"][0]["value"], "job 0");
}

#[tokio::test]
async fn dead_messages_are_listed_in_pages_and_sent_back() {
    let node = TestNode::with_jobs(3).await;
    let settings = node.put(QUEUE).json(json!({"max_attempts": 1, "lease_ms": 600_000})).await.ok();
    assert_eq!(settings["dead_letter_topic"], "jobs.mail.dead");
    let leases: Leases = node.on_queue("lease", json!({"limit": 3})).await.parse();
    node.on_queue("return", json!({"receipts": receipts(&leases), "reason": "no luck"})).await.ok();

    let first = until(async || {
        let page: DeadPage = node.get(&format!("{QUEUE}/dead?limit=2")).await.parse();
        page.messages[0].letter.is_some().then_some(page)
    });
    let rest = node.get(&format!("{QUEUE}/dead?cursor={}", first.await.cursor.unwrap())).await.ok();
    assert_eq!((&rest["cursor"], &rest["messages"][0]["offset"]), (&Value::Null, &json!(2)));
    assert_eq!(
        rest["messages"][0]["letter"],
        json!({"topic": "jobs.mail.dead", "partition": 0, "offset": 2})
    );

    let one = json!({"messages": [{"partition": 0, "offset": 1}]});
    for _ in 0..2 {
        assert_eq!(node.on_queue("dead/retry", one.clone()).once("key").await.ok()["count"], 1);
    }
    assert_eq!(node.on_queue("dead/retry", one).await.ok()["count"], 0);
    assert_eq!(node.on_queue("dead/discard", json!({"all": true})).await.ok()["count"], 2);
    let cleared = node.put(QUEUE).json(json!({"dead_letter_topic": null})).await.ok();
    assert_eq!((&cleared["dead_letter_topic"], &cleared["max_attempts"]), (&Value::Null, &json!(1)));
}

#[tokio::test]
async fn bad_requests_are_refused_with_the_reason_and_change_nothing() {
    let node = TestNode::with_jobs(1).await;
    for (call, words) in [
        (node.on_queue("lease", json!({"limit": 0})), "from 1 to 10000"),
        (node.on_queue("lease", json!({"lease_ms": 0})), "lease_ms"),
        (node.on_queue("lease", json!({"wait_ms": 300_001})), "wait_ms"),
        (node.on_queue("lease", json!({"count": 1})), "unknown field"),
        (node.on_queue("lease", json!({"acknowledge": ["0:0"]})), "receipt"),
        (node.on_queue("return", json!({"receipts": [], "delay_ms": u64::MAX})), "delay_ms"),
        (node.on_queue("dead/discard", json!({})), "either"),
        (node.get(&format!("{QUEUE}/dead?cursor=x")), "cursor"),
        (node.put(QUEUE).json(json!({"dead_letter_topic": "jobs"})), "own topic"),
        (node.put(QUEUE).json(json!({"dead_letter_topic": "a b"})), "ASCII"),
        (node.put("/v1/topics/jobs/queues/a%0Ab"), "control characters"),
    ] {
        let detail = call.await.problem(Code::InvalidRequest);
        assert!(detail.contains(words), "{detail}");
    }
    node.post("/v1/topics/none/queues/mail/lease").await.problem(Code::UnknownTopic);
    assert_eq!(node.get("/v1/topics/jobs/queues").await.ok(), json!({"queues": []}));
}

#[tokio::test]
async fn a_dead_letter_setting_gives_no_access_that_its_setter_lacks() {
    let node = TestNode::with_jobs(1).await;
    let secrets = node.topic("secrets", 1).await;
    node.broker.send(&secrets, vec![Draft::default()], None).await.unwrap();
    let (topic, group) = (|name: &str| Scope::Topic(name.into()), |name: &str| Scope::Group(name.into()));
    node.worker_login("admin", &[]).await;
    let reading = [(topic("jobs"), Action::Read), (group("mail"), Action::Read)];
    let worker = node.worker_login("worker", &reading).await;
    let more = [(group("mail"), Action::Manage), (topic("failed*"), Action::Write)];
    let billing = node.worker_login("billing", &[&reading[..], &more].concat()).await;
    let by = |login: &str, call: Call| call.header("authorization", login);
    let set = |login: &str, body: Value| by(login, node.put(QUEUE).json(body));

    let leases: Leases = by(&worker, node.on_queue("lease", json!({"lease_ms": 600_000}))).await.parse();
    assert_eq!(by(&worker, node.get(QUEUE)).await.ok()["settings"]["dead_letter_topic"], Value::Null);
    by(&worker, node.post("/v1/topics/jobs/queues/other/lease")).await.problem(Code::Forbidden);
    by(&worker, node.post("/v1/topics/secrets/queues/mail/lease")).await.problem(Code::Forbidden);
    by(&worker, node.on_queue("dead/discard", json!({"all": true}))).await.problem(Code::Forbidden);
    by(&worker, node.delete(QUEUE)).await.problem(Code::Forbidden);
    set(&worker, json!({"max_attempts": 1})).await.problem(Code::Forbidden);
    set(&billing, json!({"dead_letter_topic": "secrets"})).await.problem(Code::Forbidden);
    let detail = set(&billing, json!({"dead_letter_topic": "failed"})).await.problem(Code::InvalidRequest);
    assert!(detail.contains("create it first"), "{detail}");

    let failed = node.topic("failed", 1).await;
    node.broker.send(&failed, vec![Draft::default()], None).await.unwrap();
    set(&billing, json!({"dead_letter_topic": "failed", "max_attempts": 1})).await.ok();
    by(&worker, node.on_queue("return", json!({"receipts": receipts(&leases)}))).await.ok();
    // The listing has the queue's own letter, and nothing else of that topic.
    eventually(async || {
        let page: DeadPage = by(&worker, node.get(&format!("{QUEUE}/dead"))).await.parse();
        assert_eq!(page.messages.len(), 1);
        page.messages[0].letter.as_ref().is_some_and(|letter| letter.offset == 1)
    })
    .await;
    assert_eq!(node.broker.topics().len(), 3);
}
