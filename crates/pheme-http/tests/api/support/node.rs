use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use pheme_broker::{Broker, BrokerOptions, NewTopic, Topic};
use pheme_http::{Phase, Status};
use pheme_storage::{StoreSetup, TestDisk};
use prometheus_client::registry::Registry;
use reqwest::Method;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Call, in_time, until};

/// A broker on a disk in memory, behind an HTTP listener on loopback.
pub(crate) struct TestNode {
    pub(crate) broker: Broker,
    pub(crate) status: Status,
    pub(crate) disk: TestDisk,
    pub(crate) address: SocketAddr,
    client: reqwest::Client,
    _serving: AbortOnDropHandle<()>,
}

pub(super) async fn bind() -> TcpListener {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap()
}

impl TestNode {
    pub(crate) async fn start() -> Self {
        Self::start_with(BrokerOptions::default()).await
    }

    pub(crate) async fn start_with(options: BrokerOptions) -> Self {
        Self::open(bind().await, TestDisk::new(1), options).await
    }

    pub(super) async fn open(listener: TcpListener, disk: TestDisk, options: BrokerOptions) -> Self {
        let broker = in_time(Broker::open(StoreSetup::in_memory(&disk), options)).await.unwrap();
        in_time(broker.cluster().ready()).await;
        let status = Status::new(Registry::with_prefix(Status::METRICS_PREFIX));
        status.attach(&broker);
        status.enter(Phase::Serving);
        let address = listener.local_addr().unwrap();
        let _serving = AbortOnDropHandle::new(tokio::spawn(pheme_http::serve(listener, status.clone())));
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { broker, status, disk, address, client, _serving }
    }

    /// Cuts the power, and gives the disk as it is found afterwards.
    pub(crate) async fn kill(self) -> TestDisk {
        self.disk.cut_power();
        self.status.detach();
        // Its last checkpoint fails, as it should.
        let _ = in_time(self.broker.close()).await;
        self.disk.reboot()
    }

    /// Cuts the power of a node that is alone, and starts it again on another port.
    pub(crate) async fn restart(self) -> Self {
        let options = self.broker.options().clone();
        Self::open(bind().await, self.kill().await, options).await
    }

    pub(crate) async fn topic(&self, name: &str, partitions: u32) -> Arc<Topic> {
        let topic = NewTopic { partitions: Some(partitions), ..NewTopic::named(name) };
        until(async || self.broker.create_topic(topic.clone()).await.ok().or_else(|| self.broker.topic(name)))
            .await
    }

    pub(crate) fn call(&self, method: Method, path: &str) -> Call {
        Call(self.client.request(method, format!("http://{}{path}", self.address)))
    }

    pub(crate) fn get(&self, path: &str) -> Call {
        self.call(Method::GET, path)
    }

    pub(crate) fn post(&self, path: &str) -> Call {
        self.call(Method::POST, path)
    }

    pub(crate) fn put(&self, path: &str) -> Call {
        self.call(Method::PUT, path)
    }

    pub(crate) fn delete(&self, path: &str) -> Call {
        self.call(Method::DELETE, path)
    }
}
