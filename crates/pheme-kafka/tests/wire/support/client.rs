use std::marker::PhantomData;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::in_time;

pub(crate) struct Client {
    pub(crate) socket: TcpStream,
    last_correlation_id: i32,
}

/// Stands for a reply that is yet to be read.
pub(crate) struct Ticket<R> {
    version: i16,
    correlation_id: i32,
    request: PhantomData<R>,
}

/// A request on the wire, with its length.
pub(crate) fn frame<R: Request>(version: i16, correlation_id: i32, request: &R) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some("test".into()));
    let mut frame = vec![0; 4];
    header.encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame
}

/// The start of a request that claims to be `length` long, up to an empty client id.
pub(crate) fn announcing(length: i32, key: i16, version: i16) -> Vec<u8> {
    [&length.to_be_bytes()[..], &key.to_be_bytes(), &version.to_be_bytes(), &[0; 6]].concat()
}

/// A request whose body is given as bytes.
pub(crate) fn framed(key: ApiKey, version: i16, body: &[u8]) -> Vec<u8> {
    [&announcing(10 + body.len() as i32, key as i16, version), body].concat()
}

impl Client {
    pub(crate) async fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket, last_correlation_id: 0 }
    }

    pub(crate) async fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let ticket = self.send(version, request).await;
        self.receive(ticket).await
    }

    pub(crate) async fn send<R: Request>(&mut self, version: i16, request: &R) -> Ticket<R> {
        self.last_correlation_id += 1;
        let correlation_id = self.last_correlation_id;
        self.send_bytes(&frame(version, correlation_id, request)).await;
        Ticket { version, correlation_id, request: PhantomData }
    }

    pub(crate) async fn send_bytes(&mut self, bytes: &[u8]) {
        in_time(self.socket.write_all(bytes)).await.unwrap();
    }

    /// Reads the next reply, which must be the ticket's and have no byte to spare.
    pub(crate) async fn receive<R: Request>(&mut self, ticket: Ticket<R>) -> R::Response {
        self.try_receive(ticket).await.expect("the connection was closed")
    }

    /// `None` if the server has closed the connection.
    pub(crate) async fn try_receive<R: Request>(&mut self, ticket: Ticket<R>) -> Option<R::Response> {
        let mut frame = self.receive_frame().await?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(ticket.version)).unwrap();
        assert_eq!(header.correlation_id, ticket.correlation_id);
        let response = R::Response::decode(&mut frame, ticket.version).unwrap();
        assert!(frame.is_empty(), "{} bytes follow the response", frame.len());
        Some(response)
    }

    /// `None` if the server has closed the connection.
    pub(crate) async fn receive_frame(&mut self) -> Option<Bytes> {
        in_time(async {
            let mut frame = vec![0; self.socket.read_u32().await.ok()? as usize];
            self.socket.read_exact(&mut frame).await.ok()?;
            Some(frame.into())
        })
        .await
    }

    pub(crate) async fn is_closed(&mut self) -> bool {
        self.receive_frame().await.is_none()
    }

    /// The versions of a call that the server advertises.
    pub(crate) async fn versions(&mut self, key: ApiKey) -> RangeInclusive<i16> {
        let apis = self.call(3, &ApiVersionsRequest::default()).await.api_keys;
        let api = apis.iter().find(|api| api.api_key == key as i16).expect("the call is not advertised");
        api.min_version..=api.max_version
    }
}
